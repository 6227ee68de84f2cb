"""Every learner of a team learns, and each mechanism beats its control."""

import numpy as np
import pytest

import goalrl
from goalrl.learners.registry import TEAM_LEARNERS
from helpers import NO_HINDSIGHT, success_after_training, team_config, trained

BRISK = {"train.updates_per_step": 0.25, "learner.discount": 0.5, "learner.learning_rate": 0.01}


@pytest.mark.parametrize(
    "learner",
    [
        *({"name": name} for name in TEAM_LEARNERS),
        pytest.param({"name": "pr2", "level": 3, "poisson_mix": True}, marks=pytest.mark.slow),
    ],
    ids=lambda learner: " ".join(map(str, learner.values())),
)
def test_it_learns_a_number_and_a_choice(learner):
    if learner["name"] not in ("maddpg", "independent-ddpg"):
        learner = learner | {"temperature": 0.3, "cooling_updates": 100, "particles": 4}
    policy = trained(team_config("Echo", BRISK, {"learner": learner, "train.steps": 1000})).policy
    # Chance gets -7.
    assert goalrl.evaluate(policy, episodes=20).mean_return > -1.2


@pytest.mark.slow
def test_a_central_critic_sees_through_what_the_others_do():
    def miss(name, seed):
        settings = {"learner.name": name, "train.steps": 3000, "learner.discount": 0}
        policy = trained(team_config("Drowned", BRISK, settings, {"train.seed": seed})).policy
        cues = np.linspace(-1, 1, 9, dtype=np.float32)[:, None]
        return np.mean([abs(policy({"quiet": cue})["quiet"] - cue / 2) for cue in cues])

    # An independent critic learns only noise here, so one seed's miss is a matter of chance.
    independent = np.median([miss("independent-ddpg", seed) for seed in range(3)])
    assert miss("maddpg", 0) < 0.15 < 0.3 < independent


@pytest.mark.parametrize("shared", [False, pytest.param(True, marks=pytest.mark.slow)])
def test_a_team_needs_hindsight(shared):
    settings = {
        "train.steps": 4000 if shared else 1500,
        "train.updates_per_step": 0.3,
        "learner.shared_weights": shared,
    }
    settings["learner.hidden_sizes"] = [64, 64]
    assert success_after_training(team_config("Plotter", settings)) >= 0.8
    assert success_after_training(team_config("Plotter", settings, NO_HINDSIGHT)) < 0.2
