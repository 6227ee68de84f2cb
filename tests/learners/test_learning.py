import pytest
import torch

import goalrl
from helpers import small_config, success_after_training, trained

needs_cuda = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
POINT = {"train.steps": 2000}


@pytest.mark.parametrize(
    "settings",
    [
        {"learner.name": "ddpg"},
        {"learner.inverted_gradients": True, "exploration.noise_kind": "ornstein-uhlenbeck"},
        {"learner.tuned": False},
        {"learner.precision": "bfloat16"},
        {"learner.name": "sac"},
        {"learner.name": "sac", "learner.entropy_in_target": False},
        pytest.param({"learner.name": "ddpg", "train.device": "cuda"}, marks=needs_cuda),
        pytest.param({"learner.name": "sac", "train.device": "cuda"}, marks=needs_cuda),
    ],
    ids=str,
)
def test_continuous_learners_reach_goals(settings):
    assert success_after_training(small_config("toys:Point-v0", POINT, settings)) >= 0.9


def test_an_untrained_policy_does_not():
    assert success_after_training(small_config("toys:Point-v0", {"train.steps": 1})) < 0.3


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=needs_cuda)])
def test_dqn_flips_bits_with_hindsight_and_not_without(device):
    settings = {"env.kwargs.bits": 14, "learner.hidden_sizes": [128], "train.steps": 6000}
    settings["train.device"] = device
    assert success_after_training(small_config("bit-flip", settings)) >= 0.9
    control = small_config("bit-flip", settings, {"replay.relabel.future": 0})
    assert success_after_training(control) < 0.1


def test_an_environment_without_goals_learns_from_its_own_reward():
    config = small_config("toys:Counter-v0", {"env.kwargs.longest": 1})
    assert goalrl.evaluate(trained(config).components.policy, episodes=20).mean_return == 1


@pytest.mark.parametrize(("widening", "gap"), [(0, 1), (0.75, 4)])
def test_advantage_learning_widens_the_gap_to_the_best_action(widening, gap):
    settings = {"env.kwargs.longest": 1, "learner.advantage_learning": widening}
    settings |= {"learner.target_rate": 0.5, "train.steps": 1000}
    trainer = trained(small_config("toys:Counter-v0", settings))
    values = trainer.components.learner.actor.network(trainer.batches.mixed(1)[0].features).mean(
        dim=0
    )
    assert (values[2] - values[:2]).tolist() == pytest.approx([gap, gap], rel=0.1)
