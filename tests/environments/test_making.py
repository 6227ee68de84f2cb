import pytest

import goalrl
from goalrl.environments.config import EnvConfig
from goalrl.environments.making import find_spec, make_gymnasium


@pytest.mark.parametrize(
    "wrong", ["FetchPush-v1", "FetchPush-v2", "FetchPush-v9", "FetchPush", "fetchpsuh-v4"]
)
def test_a_stale_or_mistyped_id_names_the_right_one(wrong):
    with pytest.raises(goalrl.InputError, match="Did you mean 'FetchPush-v4'"):
        find_spec(wrong)


def test_a_missing_module_is_named():
    with pytest.raises(goalrl.InputError, match="cannot import 'no_such_robot'"):
        find_spec("no_such_robot:Arm-v0")


@pytest.mark.parametrize(
    ("training", "fast_stepper", "package"),
    [
        (True, True, "goalrl_envs"),
        (True, False, "gymnasium_robotics"),
        (False, True, "gymnasium_robotics"),
    ],
)
def test_only_training_gets_the_fast_stepper(training, fast_stepper, package):
    config = EnvConfig(id="FetchReach-v4", fast_stepper=fast_stepper)
    assert type(make_gymnasium(config, training=training).unwrapped).__module__.startswith(package)
