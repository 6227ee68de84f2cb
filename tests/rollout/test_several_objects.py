"""A task with several objects moves them one at a time."""

from types import SimpleNamespace

import numpy as np
import pytest
import torch

import goalrl
from goalrl.core.data import Clock, Ending, Episode, State
from goalrl.core.moved_objects import MovedObjects
from goalrl.goals.declarations import PartConfig, TaskConfig
from goalrl.goals.task_spec import TaskSpec
from goalrl.goals.tasks import TaskSet
from goalrl.nn.encoders.encoder import Encoder
from goalrl.nn.encoders.next_object_encoder import NextObjectEncoder
from goalrl.replay.her_buffer import HerReplayBuffer, ReplayConfig
from goalrl.replay.reward_processor import RewardProcessor
from goalrl.rollout.evidence import _promptness
from goalrl.rollout.relay import Relay, RelayConfig
from helpers import make_trainer, small_config

ALL = np.ones(3, bool)
ARRANGE, TO_RED, TO_BLUE = range(3)
OBJECT_PARTS = {
    name: PartConfig(goal=(entry,), tolerance=0.5)
    for entry, name in enumerate(["red", "blue", "hand"])
}
OBJECT_TASKS = {
    "arrange": TaskConfig(parts=("red", "blue"), guide=("to-red", "to-blue")),
    **{
        f"to-{name}": TaskConfig(parts=("hand",), toward=(name,), hand_over=0.3)
        for name in ("red", "blue")
    },
}


def relay_of_objects():
    tasks = TaskSet(OBJECT_PARTS, OBJECT_TASKS, 1, 3)
    return Relay(RelayConfig(guide_probability=1), tasks, np.random.default_rng(0), Clock())


@pytest.mark.parametrize(
    ("red_blue_hand", "acting"),
    [
        ([3, 7, 4], TO_RED),
        ([3, 7, 6], TO_BLUE),
        ([3, 7, 3.1], ARRANGE),
        ([0.4, 7, 0.4], TO_BLUE),
        ([0.4, 0.2, 5], ARRANGE),
    ],
)
def test_the_nearest_object_that_is_not_at_its_goal_is_next(red_blue_hand, acting):
    relay, achieved = relay_of_objects(), np.array([red_blue_hand] * 2, float)
    arguments = State(achieved, achieved, 0 * achieved), np.zeros(2, int), np.array([True, False])
    assert relay.acting_tasks(*arguments).tolist() == [acting, ARRANGE]


@pytest.mark.parametrize("kind", [np.array, torch.tensor])
@pytest.mark.parametrize(
    ("far_object", "near_goal", "chosen"),
    [([9, 0, 0], [5, 5, 1], 1), ([5, 5, 0], [5, 5, 1], 0), ([9, 0, 0], [5, 7, 1], 0)],
    ids=["stacked", "its support is in place", "higher but elsewhere"],
)
def test_a_stack_is_built_from_the_bottom_up(kind, far_object, near_goal, chosen):
    entries = np.arange(9).reshape(3, 3)
    objects = MovedObjects(entries[:2], entries[[2, 2]], np.full(2, 0.5))
    achieved = kind([[1.0, 0, 0, *far_object, 0, 0, 0]])
    assert objects.next(achieved, kind([[*near_goal, 5.0, 5, 0, 0, 0, 0]])).tolist() == [chosen]


def test_the_encoder_gives_the_ways_to_the_next_object_and_its_goal_in_place_of_all_goals():
    tasks = TaskSet(OBJECT_PARTS, OBJECT_TASKS, 1, 3)
    achieved = np.array([[4, 3, 5], [1.4, 3, 0], [4, 3, 5]])
    state = State(achieved[:, :1], achieved, np.ones((3, 3)))
    acting = np.array([ARRANGE, ARRANGE, TO_RED])
    features = NextObjectEncoder(tasks.objects, 1, tasks.masks)(state, acting)
    assert features[:2, 1:7].tolist() == [[0, 0, -3, 0, 0, -1], [0, 0, -2, 0, 0, 3]]
    assert torch.equal(features[2], Encoder(1, tasks.masks)(state, acting)[2])


@pytest.mark.parametrize(
    ("red", "blue", "promptness"),
    [
        ([3] * 11, [7, 9, 9.5, *[9.5] * 8], 0),
        ([3] * 6 + [1] * 5, [7] * 11, 0.25),
        ([0.2] * 11, [7] * 6 + [1] * 5, 0.5),
    ],
    ids=["settling is no move", "one of two", "the other was at its goal"],
)
def test_each_object_that_had_to_move_counts_for_the_guides(red, blue, promptness):
    achieved = np.column_stack([red, blue, np.zeros(11)])
    tasks, episode = TaskSet(OBJECT_PARTS, OBJECT_TASKS, 1, 3), SimpleNamespace(task=ARRANGE)
    assert _promptness(episode, achieved, np.zeros(3), tasks) == promptness


def test_the_guides_of_several_objects_split_one_share_of_replay():
    shares = relay_of_objects().replay_probabilities(np.array([1.0, 0, 0]), ALL)
    assert shares == pytest.approx([0.3, 0.35, 0.35])


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"arrange": TaskConfig(guide=("to-red", "to-red"))}, "'to-red' is listed twice"),
        ({"arrange": TaskConfig(guide=("to-red", "to-bleu"))}, "unknown guide 'to-bleu'"),
        ({"to-red": TaskConfig(parts=("red",))}, "'to-red' is one of several guides"),
        ({"more": TaskConfig(guide="arrange")}, "'arrange' has several guides"),
    ],
)
def test_a_faulty_list_of_guides_is_refused(changes, message):
    with pytest.raises(goalrl.InputError, match=message):
        TaskSet(OBJECT_PARTS, OBJECT_TASKS | changes, 1, 3)


def replay_of(path, n_step=1):
    """The environment's reward is for a distance of 1 over both objects, and ends the episode."""
    tables = OBJECT_TASKS | {"arrange": TaskConfig(guide=("to-red", "to-blue"))}
    tasks = TaskSet(OBJECT_PARTS, tables, 1, 3)

    def evaluate(achieved, desired, _info):
        met = np.linalg.norm((achieved - desired)[:, :2], axis=1) < 1
        return met - 1.0, met

    goal = SimpleNamespace(evaluate=evaluate, info_keys=[], dense=False, reward_size=1.0)
    spec = TaskSpec(tasks, goal, np.array([True, False, False]), ends_on_success=True)
    spec.objects = tasks.objects
    replay = HerReplayBuffer(
        ReplayConfig(capacity=100, n_step=n_step), spec, RewardProcessor(0.9, True), None
    )
    states, zeros = np.array(path, float), np.zeros(len(path) - 1)
    steps = np.zeros((len(zeros), 3)), zeros[:, None], zeros - 1, zeros, zeros
    replay.add(Episode(ARRANGE, states[:, :1], states, *steps, {}, False, Ending.OPEN))
    return replay.transitions(np.array([0]), np.zeros((1, 3)), np.array([ARRANGE]))


@pytest.mark.parametrize(
    ("after", "reward"),
    [([0.4, 7, 1], 0), ([0.8, 7, 1], -1), ([0.4, 7.25, 1], -1), ([2, 9, 1], -3)],
    ids=["placed", "within the whole goal's tolerance", "the other nudged", "the other knocked"],
)
def test_replay_rewards_placing_the_next_object_and_leaving_the_other_alone(after, reward):
    sample = replay_of([[3, 7, 3], after])
    assert sample.state.desired[0, :2].tolist() == [0, 7]
    assert sample.next_state.desired[0, :2].tolist() == [0, after[1]]
    assert (sample.rewards[0], sample.discounts[0]) == pytest.approx((reward, 0.9))


def test_a_subgoal_lasts_for_all_steps_of_an_n_step_return():
    sample = replay_of([[3, 7, 3], [2, 7, 6], [0.4, 7, 6]], n_step=3)
    assert sample.next_state.desired[0, :2].tolist() == [0, 7]
    assert (sample.rewards[0], sample.discounts[0]) == pytest.approx((-1, 0.81))


@pytest.mark.parametrize("sees_objects", [True, False])
def test_subgoals_are_replayed_only_for_a_policy_that_is_shown_the_next_object(sees_objects):
    settings = {"learner.sees_achieved_goal": sees_objects, "parts.hand.observation": [0, 1]}
    settings["tasks.main.guide"] = ["to-red", "to-blue"]
    for name, entries in (("red", [0, 1]), ("blue", [2, 3])):
        settings[f"parts.{name}.goal"] = entries
        settings[f"tasks.to-{name}"] = {"parts": ["hand"], "toward": [name]}
    setup = make_trainer(small_config("pushing:Pucks-v0", settings)).components.sampler.setup
    assert isinstance(setup.encoder, NextObjectEncoder) == bool(setup.spec.objects) == sees_objects
