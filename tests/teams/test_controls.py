"""Each option of a team's learners gains where it is meant to."""

import numpy as np
import pytest

import goalrl
from helpers import team_config, trained

pytestmark = pytest.mark.slow


def played(recipe, settings):
    policy = trained(goalrl.load_config(recipe, settings)).policy
    return np.ravel(list(policy(dict.fromkeys(policy.agents, np.zeros(1, np.float32))).values()))


def test_pr2_finds_the_narrow_hill_only_by_spreading_its_own_action():
    assert played("two-quadratics", {}) == pytest.approx([5, 5], abs=0.7)
    assert played("two-quadratics", {"learner.spread": 0}).min() < 0


def test_rommeo_climbs_to_the_best_cell_only_by_cooling():
    assert played("climbing", {}).tolist() == [0, 0]
    assert played("climbing", {"learner.temperature": 0.1}).tolist() != [0, 0]


def test_rivals_reach_the_equilibrium_only_if_modeled_by_their_own_values():
    rising = {"env.kwargs.p": 1.1}
    assert played("beauty-contest", rising).min() > 95
    assert played("beauty-contest", rising | {"learner.model_values": "own"}).min() < 90


def test_sign_batches_learn_from_rare_rewards():
    def miss(by_sign):
        learner = {"sign_batches": by_sign, "discount": 0, "batch_size": 16, "output_l2": 0}
        settings = {"learner": learner, "train.warmup_steps": 9000, "train.steps": 10_000}
        policy = trained(team_config("Lottery", settings, {"train.updates_per_step": 0.5})).policy
        cues = np.linspace(-1, 1, 9)
        return np.mean([abs(policy({"a": np.float32([cue, 1])})["a"] - cue / 2) for cue in cues])

    assert miss(True) < 0.15 < 0.25 < miss(False)
