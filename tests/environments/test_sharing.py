import pytest

import goalrl
from helpers import make_trainer, small_config


@pytest.mark.parametrize("homing", [True, False])
def test_clients_of_one_simulator_are_refused(homing):
    settings = {"env.kwargs.homing": homing}
    with pytest.raises(goalrl.InputError, match="share one simulator or robot"):
        make_trainer(small_config("twins:Client-v0", settings))
    make_trainer(small_config("twins:Client-v0", settings, {"env.kwargs.shared": False}))


@pytest.mark.parametrize("slip", [0.01, 0.1, 1])
def test_noise_is_not_taken_for_sharing(slip):
    for _ in range(10):
        assert make_trainer(small_config("twins:Robot-v0", {"env.kwargs.slip": slip})).time == 0
