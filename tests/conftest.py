import hypothesis
import pytest
import torch

import goalrl
from helpers import small_config

torch.set_num_threads(1)
hypothesis.settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40)
hypothesis.settings.load_profile("seeded")


@pytest.fixture(scope="session")
def point_run(tmp_path_factory):
    return goalrl.train(small_config(), tmp_path_factory.mktemp("point"))


@pytest.fixture(scope="session")
def sliders_run(tmp_path_factory):
    return goalrl.train(small_config("toys:Sliders-v0"), tmp_path_factory.mktemp("sliders"))
