from functools import cache

import gymnasium
import numpy as np
import pytest

import goalrl_envs  # noqa: F401
from goalrl.discovery.declarations import GoalTarget, declare_relay
from goalrl.discovery.effector_detection import detect_effector
from goalrl.discovery.motion import Motion, RandomEpisode
from goalrl.goals.declarations import PartConfig, TaskConfig
from goalrl.goals.tasks import TaskSet
from pushing import HAND, REACH, random_walks

TURN = 1000 * np.array([[0.6, -0.8], [0.8, 0.6]])


@cache
def puck_walks(count=400, **options):
    return random_walks(gymnasium.make("Puck-v0", **options), count)


def detected(walks, needs_crossing_steps=False):
    return detect_effector(Motion(walks), needs_crossing_steps)


def seen_as(change, walks):
    return [walk._replace(observations=change(walk.observations)) for walk in walks]


def declared_distances(detection, walks):
    """From the goal to the effector, by the tables that a run would get."""
    size = walks[0].goals.shape[1]
    tables = declare_relay(GoalTarget(None, list(range(size)), ["main"]), detection)
    parts = {name: PartConfig(**part) for name, part in tables["parts"].items()}
    tasks = {name: TaskConfig(**task) for name, task in tables["tasks"].items()}
    observations, goals = (np.concatenate([walk[field] for walk in walks]) for field in (0, 1))
    effector = TaskSet(parts, tasks, observations.shape[1], size).observe(observations, goals)
    return np.linalg.norm(effector - goals, axis=1)


@pytest.mark.parametrize("options", [{}, {"inertia": 0.8}, {"noise": 0.005}], ids=str)
def test_the_hand_is_found_beside_its_mirror_image_and_its_velocity(options):
    detection = detected(puck_walks(150, **options))
    assert detection.sure
    assert detection.effector.entries.tolist() == HAND
    assert 0.5 * REACH < detection.contact < 1.5 * REACH
    part = declare_relay(GoalTarget(None, [0, 1], ["main"]), detection)["parts"]["effector"]
    assert part.keys() == {"observation", "tolerance"}


def padded_and_shuffled(values):
    noise = np.random.default_rng(int(1e6 * abs(values[0, 0]))).normal(size=(len(values), 242))
    return np.hstack([values, noise])[:, np.random.default_rng(0).permutation(250)]


@pytest.mark.parametrize(
    ("change", "error"),
    [
        (padded_and_shuffled, 1e-9),
        (lambda seen: np.hstack([seen[:, :2] @ TURN + 5e6, seen[:, 2:4] @ TURN + 5e6]), 1e-6),
        (lambda seen: np.hstack([seen[:, 2:6], 100 * (seen[:, 2:4] - seen[:, :2])]), 1e-6),
        (lambda seen: seen[:, :2] @ TURN * [1e-3, 1] + [7, -300], 0.15),
    ],
    ids=["among noise", "in another frame", "only the vector to it", "in units of its own"],
)
def test_the_declared_effector_is_as_far_from_the_goal_as_the_hand(change, error):
    plain = puck_walks()
    walks = seen_as(change, plain)
    detection = detected(walks)
    assert detection.sure
    true = np.concatenate(
        [np.linalg.norm(one.observations[:, :2] - one.goals, axis=1) for one in plain]
    )
    found = declared_distances(detection, walks)
    assert np.abs(found * true.mean() / found.mean() - true).mean() < error


def test_a_mirror_image_of_the_hand_will_do_once_it_is_fitted():
    detection = detected(seen_as(lambda seen: seen[:, 2:], puck_walks()))
    assert sorted(detection.effector.entries) == [4, 5]
    np.testing.assert_allclose(np.abs(detection.effector.slope.sum(axis=0)), 1, atol=0.15)


def test_driven_entries_that_only_stay_near_the_goal_are_no_effector():
    walks = []
    for walk in puck_walks(900):
        decoy = walk.goals[0] + 0.02 * np.vstack([[0, 0], walk.actions.cumsum(axis=0)])[:, ::-1]
        walks.append(walk._replace(observations=np.hstack([decoy, walk.goals])))
    assert detected(walks)[:3] == (True, "moves, but no end effector was found", None)


def test_few_onsets_leave_it_unsure_and_none_leave_a_guess():
    assert not detected(puck_walks(150)[:8]).sure
    still = detected(seen_as(lambda seen: seen[:, 2:6], puck_walks(30, reach=0)))
    assert still[:3] == (False, "never moved", None)
    shift = np.array([0, 10])
    apart = [
        walk._replace(
            observations=walk.observations[:, :2] + shift,
            goals=walk.goals + shift,
            desired=walk.desired + shift,
        )
        for walk in puck_walks(30, reach=0)
    ]
    guess = detected(apart)
    assert (guess.sure, guess.effector.entries.tolist()) == (False, HAND)


def test_an_object_that_only_has_to_stay_does_not_prolong_the_search():
    walks = [walk._replace(desired=walk.goals[[0] * 25]) for walk in puck_walks(150)]
    assert detected(walks[:3])[:2] == (False, "starts at the desired goal")
    assert detected(walks[:20])[:2] == (True, "starts at the desired goal")


def test_a_torque_driven_arms_tip_is_found():
    detection = detected(random_walks(gymnasium.make("goalrl/ArmPush-v0"), 60))
    assert (detection.sure, detection.effector.entries.tolist()) == (True, [11, 12])
    assert detection.contact == pytest.approx(0.025 + 0.035, abs=0.015)


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        (lambda walk: walk.observations[:, :2], "is moved directly by the actions"),
        (lambda walk: np.cos(np.arange(26)[:, None] / [5, 7]), "moves all the time"),
    ],
)
def test_goals_that_need_no_relay_or_can_have_none(change, reason):
    walks = [
        walk._replace(goals=change(walk), desired=np.tile(walk.desired, change(walk).shape[1] // 2))
        for walk in puck_walks(150)[:20]
    ]
    assert detected(walks)[:3] == (True, reason, None)


def test_the_speed_of_a_driven_goal_is_measured_from_several_starts():
    angles = np.random.default_rng(0).uniform(0, 2 * np.pi, (7, 100))
    walks = []
    for actions in np.stack([np.cos(angles), np.sin(angles)], axis=-1):
        places = np.vstack([[0, 0], 0.01 * actions.cumsum(axis=0)])
        walks.append(RandomEpisode(places, places, np.tile([0.3, 0.4], (100, 1)), actions))
    assert [detected(walks[:count], True).sure for count in (6, 7)] == [False, True]
    assert detected(walks, True).crossing_steps == pytest.approx(0.5 / 0.01)
    unmeasured = detected(walks[:1])
    assert (unmeasured.sure, unmeasured.crossing_steps) == (True, np.inf)


@pytest.mark.parametrize(
    "change",
    [
        lambda values, _ages: np.pad(values, ((0, 0), (0, 1)), constant_values=0.4),
        lambda values, _ages: np.pad(values, ((0, 0), (0, 2)), constant_values=0.4),
        lambda values, ages: values + 0.0002 * ages,
    ],
    ids=["at a fixed height", "with two fixed entries", "creeping"],
)
def test_a_goal_that_is_not_quite_plain_has_its_effector(change):
    ages = np.arange(26)[:, None]
    walks = [
        walk._replace(goals=change(walk.goals, ages), desired=change(walk.desired, 0))
        for walk in puck_walks(150)
    ]
    detection = detected(walks)
    assert (detection.sure, detection.effector.entries.tolist()) == (True, HAND)
    seen, goals = walks[0][:2]
    true = np.linalg.norm(seen[:, :2] - goals[:, :2], axis=1)
    np.testing.assert_allclose(declared_distances(detection, walks[:1]), true)


@pytest.mark.parametrize(("cells", "reason"), [(5, "is discrete"), (1000, "")])
def test_whole_numbers_are_discrete_only_where_they_are_few(cells, reason):
    walks = [
        RandomEpisode(*(np.rint(cells * one) for one in walk[:3]), walk.actions)
        for walk in puck_walks(150)
    ]
    assert detected(walks)[:2] == (True, reason)


@pytest.mark.parametrize(
    ("speeds", "coasts"),
    [
        (0.9 ** np.arange(12), True),
        (np.linspace(1, 0, 25)[:12], True),
        (0.5 ** np.arange(12), False),
        (np.resize([1, 0.8, 0.9], 12), False),
        (1.2 ** np.arange(12), False),
    ],
    ids=["air", "ice", "felt", "dragged", "falling"],
)
def test_only_a_goal_that_slides_on_coasts(speeds, coasts):
    places = 0.02 * np.r_[np.zeros(20), speeds, np.zeros(20)].cumsum()[:, None]
    walk = RandomEpisode(places, places, np.ones((51, 1)), np.zeros((51, 1)))
    assert Motion([walk] * 3).coasts == coasts
