import numpy as np
import pytest

from goalrl.core.data import State
from goalrl.goals.declarations import PartConfig, TaskConfig
from goalrl.goals.tasks import TaskSet
from goalrl.parallel.communicator import SingleProcess
from goalrl.rollout.relay import Relay, RelayConfig
from goalrl.training.building import build_trainer
from helpers import small_config, success_after_training

STACK, CARRY, APPROACH = range(3)
TASKS = TaskSet(
    {"cube": PartConfig(goal=(0,)), "hand": PartConfig(goal=(1,))},
    {
        "stack": TaskConfig(guide="carry"),
        "carry": TaskConfig(parts=("cube",), guide="approach"),
        "approach": TaskConfig(parts=("hand",), toward=("cube",), hand_over=0.3),
    },
    observation_size=1,
    environment_goal_size=2,
)
MAGNET = {
    "parts.hand": {"observation": [0, 1, 2]},
    "parts.puck": {"goal": [0, 1, 2]},
    "tasks.carry.guide": "approach",
    "tasks.approach": {"parts": ["hand"], "toward": ["puck"], "tolerance": 0.15},
}


def make_relay(**settings):
    return Relay(RelayConfig(**settings), TASKS, np.random.default_rng(0))


@pytest.mark.parametrize(
    ("task", "cube", "hand", "shares"),
    [
        (CARRY, 1.0, 0.6, [0, 0.4, 0.6]),
        (CARRY, 1.0, 0.8, [0, 1, 0]),
        (STACK, 1.0, 0.6, [0.4, 0, 0.6]),
        (STACK, 1.0, 0.8, [0.4, 0.6, 0]),
        (STACK, 0.0, 0.8, [1, 0, 0]),
    ],
)
def test_a_guide_acts_until_its_hand_over(task, cube, hand, shares):
    achieved = np.tile([cube, hand], (5000, 1))
    acting = make_relay().acting_tasks(State(achieved, achieved, 0 * achieved), np.full(5000, task))
    assert np.bincount(acting, minlength=3) / 5000 == pytest.approx(shares, abs=0.02)


def test_guides_get_their_share_of_replay_once_they_have_steps():
    chosen, has_samples = np.array([1.0, 0, 0]), np.ones(3, bool)
    assert make_relay().replay_probabilities(chosen, has_samples) == pytest.approx(
        [0.8, 0.16, 0.04]
    )
    assert make_relay().replay_probabilities(chosen, chosen > 0) == pytest.approx(chosen)
    assert make_relay(enabled=False).replay_probabilities(chosen, has_samples) == pytest.approx(
        chosen
    )


@pytest.mark.parametrize(("steps", "left"), [(0, 1), (750, 0.25), (1000, 0), (5000, 0)])
def test_a_fading_guide_acts_and_is_replayed_ever_less(steps, left):
    relay, achieved = make_relay(fade_steps=1000), np.tile([1.0, 0.6], (5000, 1))
    relay.fade(steps)
    acting = relay.acting_tasks(State(achieved, achieved, 0 * achieved), np.full(5000, CARRY))
    assert (acting == APPROACH).mean() == pytest.approx(0.6 * left, abs=0.02)
    shares = relay.replay_probabilities(np.array([0, 1.0, 0]), np.ones(3, bool))
    assert shares == pytest.approx([0, 1 - 0.2 * left, 0.2 * left])


@pytest.mark.parametrize(
    ("fade_steps", "ranks", "share"), [(100, 1, 0), (200, 2, 0.1), ("none", 1, 0.2)]
)
def test_training_fades_the_relay_by_a_ranks_own_steps(fade_steps, ranks, share):
    config = small_config("toys:Magnet-v0", MAGNET, {"relay.fade_steps": fade_steps})
    communicator = SingleProcess()
    trainer = build_trainer(config, communicator)
    communicator.size = ranks
    # The last of these begins after 100 steps.
    for _ in range(100 // config.train.environments + 1):
        trainer.step()
    shares = trainer.components.sampler.setup.with_guides(np.array([1.0, 0]), np.ones(2, bool))
    assert shares[1] == pytest.approx(share)


@pytest.mark.slow
def test_relay_finds_an_object_that_plain_exploration_misses():
    settings = MAGNET | {
        "relay.guide_probability": 0.9,
        "learner.hidden_sizes": [64, 64],
        "learner.discount": 0.9,
        "train.steps": 14_000,
    }
    assert success_after_training(small_config("toys:Magnet-v0", settings)) >= 0.6
    control = small_config("toys:Magnet-v0", settings, {"relay.enabled": False})
    assert success_after_training(control) <= 0.2
