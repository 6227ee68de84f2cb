"""Returns to the rare episodes that moved an object toward its goal."""

from itertools import groupby

import gymnasium
import numpy as np
import pytest

import goalrl
from goalrl.core.data import Ending, Episode
from goalrl.goals.declarations import PartConfig, TaskConfig
from goalrl.goals.tasks import TaskSet
from goalrl.rollout.episode_archive import EpisodeArchive
from helpers import small_config
from pushing import HAND, Puck, relay_on
from resuming import stored_state

OPEN, APPROACH = range(2)
TASKS = TaskSet(
    {"handle": PartConfig(goal=(0,)), "hand": PartConfig(goal=(1,))},
    {
        "open": TaskConfig(parts=("handle",), guide="approach"),
        "approach": TaskConfig(parts=("hand",), toward=("handle",)),
    },
    observation_size=1,
    environment_goal_size=2,
)


def episode(*handle, success=0):
    """The goal is at 0, and each action is the number of its step."""
    states, zeros = np.column_stack([handle, handle]).astype(float), np.zeros(len(handle) - 1)
    steps = 0 * states[1:], np.arange(len(zeros))[:, None], zeros - 1, zeros, zeros + success
    return Episode(OPEN, states, states, *steps, {}, False, Ending.OPEN)


def drawn(archive):
    random = np.random.default_rng(0)
    return [route for _ in range(1000) if (route := archive.draw(OPEN, random))]


def test_a_route_goes_as_far_as_its_episode_made_progress():
    archive = EpisodeArchive(TASKS, 0.4)
    archive.add(episode(10, 10, 10, 9, 8.5, 8.5, 12), 7, 0, returned=False)
    routes = drawn(archive)
    assert len(routes) == pytest.approx(400, abs=40)
    assert {(route.seed, *route.actions[:, 0]) for route in routes} == {
        (7, *range(steps)) for steps in (2, 3, 4)
    }


@pytest.mark.parametrize(
    "useless",
    [episode(10, 10), episode(10, 15), episode(0, 1), episode(10, 0, success=1)],
    ids=["unmoved", "the wrong way", "met at the start", "a success"],
)
def test_nothing_returns_to_an_episode_that_leads_nowhere_new(useless):
    archive = EpisodeArchive(TASKS, 1)
    archive.add(useless, 0, 0, returned=False)
    assert not drawn(archive)


def test_only_the_best_episodes_are_kept_and_each_seed_once():
    archive = EpisodeArchive(TASKS, 1)
    for seed in (*range(20), 19, 19):
        archive.add(episode(100, 80 - seed), seed, 0, returned=True)
    assert {route.seed for route in drawn(archive)} == set(range(12, 20))


@pytest.mark.parametrize(("returned", "goes_on"), [(False, False), (True, True)])
def test_returns_end_once_the_other_episodes_make_progress(returned, goes_on):
    archive = EpisodeArchive(TASKS, 1)
    for seed in range(30):
        archive.add(episode(10, 5), seed, 0, returned)
    assert bool(drawn(archive)) == goes_on


class LoggedPuck(Puck):
    """Logs each episode's actions, and whether it moved the puck."""

    log = []  # noqa: RUF012

    def __init__(self, seeded=True):
        super().__init__(reach=0.06)
        self.seeded, self.resets = seeded, 0

    def reset(self, *, seed=None, options=None):
        self.resets += 1
        self.log.append(record := {"seed": seed, "actions": [], "moved": False})
        self.record = record
        return super().reset(seed=seed if self.seeded else self.resets + id(self))

    def step(self, action):
        result = super().step(action)
        self.record["actions"].append(action.tobytes())
        self.record["moved"] = self.holding
        return result


gymnasium.register("LoggedPuck-v0", LoggedPuck, max_episode_steps=25, disable_env_checker=True)
# With no guided step and only random actions, nothing but the returns can make a difference.
RANDOM = {"train.steps": 10_000, "train.warmup_steps": 10_000, "env.check": False}
RANDOM |= {"eval.interval": 10_000, "eval.episodes": 1}


def explored(folder, settings):
    LoggedPuck.log.clear()
    goalrl.train(small_config("LoggedPuck-v0", relay_on(HAND), RANDOM, settings), folder)
    return [record for record in LoggedPuck.log if len(record["actions"]) == 25]


pytestmark = pytest.mark.filterwarnings("ignore:the run made no update")


def test_returns_multiply_the_episodes_with_a_rare_contact(tmp_path):
    with_returns, without = (
        sum(record["moved"] for record in explored(tmp_path / name, settings))
        for name, settings in (("returns", {}), ("none", {"relay.return_share": 0}))
    )
    assert with_returns > 2 * without > 0


@pytest.mark.parametrize(
    ("settings", "repeats"),
    [({}, True), ({"env.one_instance": True}, False), ({"env.kwargs.seeded": False}, False)],
    ids=["a simulator", "a real robot", "an environment that ignores its seed"],
)
def test_actions_are_repeated_only_where_they_lead_to_the_same_place(tmp_path, settings, repeats):
    records = explored(tmp_path, settings | {"train.steps": 4000})
    firsts = sorted(record["actions"][0] for record in records)
    assert (max(len(list(same)) for _, same in groupby(firsts)) > 1) == repeats


def test_a_run_resumes_exactly_among_its_returns(tmp_path):
    def train(name, steps):
        config = small_config("LoggedPuck-v0", relay_on(HAND), RANDOM, {"train.steps": steps})
        goalrl.train(config, tmp_path / name, resume=True)

    train("whole", 4000)
    for steps in (3004, 3300, 3604, 4000):
        train("paused", steps)
    assert stored_state(tmp_path / "paused") == stored_state(tmp_path / "whole")
