"""A task with several objects moves them one at a time."""

from types import SimpleNamespace

import numpy as np
import pytest
import torch

import goalrl
from goalrl.core.data import Clock, State
from goalrl.core.moved_objects import MovedObjects
from goalrl.goals.declarations import PartConfig, TaskConfig
from goalrl.goals.tasks import TaskSet
from goalrl.nn.encoders.encoder import Encoder
from goalrl.nn.encoders.next_object_encoder import NextObjectEncoder
from goalrl.rollout.evidence import _promptness
from goalrl.rollout.relay import Relay, RelayConfig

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
