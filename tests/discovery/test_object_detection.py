"""Goals that are a pose, or are about several objects."""

from functools import cache

import gymnasium
import numpy as np
import onnxruntime
import pytest

import goalrl
from goalrl.discovery.effector_detection import detect_effector
from goalrl.discovery.motion import Motion
from goalrl.discovery.object_detection import detect_objects, shared_tolerance
from goalrl.nn.encoders.encoder import Encoder
from goalrl.nn.encoders.next_object_encoder import NextObjectEncoder
from helpers import metric_rows, small_config
from pushing import HAND, Pucks, random_walks

pytestmark = pytest.mark.filterwarnings("ignore:the run made no update")


@cache
def walks(**options):
    return random_walks(gymnasium.make("Pucks-v0", **options), 250)


def positions(episodes):
    assert detect_effector(Motion(episodes)).may_hold_positions
    objects = detect_objects(episodes)
    assert all(item.sure and item.effector.entries.tolist() == HAND for item in objects.values())
    return [list(entries) for entries in objects]


@pytest.mark.parametrize(
    ("options", "order", "expected"),
    [
        ({"count": 2}, [0, 1, 2, 3], [[0, 1], [2, 3]]),
        ({"count": 3}, range(6), [[0, 1], [2, 3], [4, 5]]),
        ({"count": 1, "turning": True}, [0, 1, 2, 3], [[0, 1]]),
        ({"count": 1, "turning": True}, [3, 2, 0, 1], [[2, 3]]),
        ({"count": 2, "turning": True}, range(8), [[0, 1], [4, 5]]),
        ({"count": 1}, [0, 1, 0, 1], [[0, 1]]),
    ],
    ids=["two", "three", "a pose", "the angle first", "two poses", "two points of one body"],
)
def test_each_objects_position_is_found(options, order, expected):
    assert positions([walk.of_entries(list(order)) for walk in walks(**options)]) == expected


def test_an_object_that_has_not_moved_yet_leaves_it_unsure():
    still = [
        walk._replace(
            goals=np.hstack([walk.goals[:, :2], 0 * walk.goals[:, 2:] + walk.goals[0, 2:]])
        )
        for walk in walks(count=2)
    ]
    assert {entries: item.sure for entries, item in detect_objects(still).items()} == {
        range(2): False
    }


def test_without_the_hand_among_the_entries_there_are_no_objects():
    blind = [walk._replace(observations=walk.goals) for walk in walks(count=2)]
    assert detect_objects(blind) == {}


@pytest.mark.parametrize("count", [2, 3])
def test_objects_share_the_goals_tolerance(count):
    episodes = walks(count=count)
    objects = detect_objects(episodes)
    tolerance = shared_tolerance(
        episodes, objects, lambda *goals: Pucks().compute_reward(*goals, {}) == 0
    )
    assert 0.9 < tolerance * count**0.5 / Pucks.TOLERANCE <= 1
    never = shared_tolerance(episodes, objects, lambda achieved, _: np.zeros(len(achieved), bool))
    assert never == objects[range(2)].contact


def discovered(folder, settings):
    long = {"train.steps": 8000, "train.warmup_steps": 8000, "eval.interval": 8000}
    goalrl.train(small_config("pushing:Pucks-v0", long, settings), folder)
    return goalrl.load_config(folder / "config.toml")


def test_a_run_declares_a_guide_for_each_object_and_its_config_repeats_it(tmp_path, caplog):
    config = discovered(tmp_path / "first", {})
    assert config.tasks["main"].guide == ("approach-object1", "approach-object2")
    assert [config.parts[f"object{number}"].goal for number in (1, 2)] == [(0, 1), (2, 3)]
    assert (
        "each of the position at goal entries [0, 1], the position at goal entries [2, 3] is moved"
        in caplog.text
    )
    goalrl.train(config, tmp_path / "second")
    assert goalrl.load_config(tmp_path / "second/config.toml") == config


@pytest.mark.slow
def test_an_exported_policy_points_out_the_next_object_as_the_policy_does(tmp_path):
    discovered(tmp_path, {"train.steps": 8200, "eval.interval": 8200})
    goalrl.export(policy := goalrl.load_policy(tmp_path, trust_code=True), tmp_path / "a.onnx")
    starts = [Pucks().reset(seed=seed)[0] for seed in range(30)]
    for start in starts[::2]:
        start["desired_goal"][:2] = start["achieved_goal"][:2]
    inputs = {key: np.float32([start[key] for start in starts]) for key in starts[0]}
    (actions,) = onnxruntime.InferenceSession(tmp_path / "a.onnx").run(None, inputs)
    np.testing.assert_allclose(actions, [policy(start) for start in starts], atol=1e-4)


def test_a_run_leads_to_the_position_within_a_pose(tmp_path):
    config = discovered(tmp_path, {"env.kwargs": {"count": 1, "turning": True}})
    assert (config.tasks["main"].guide, config.parts["object"].goal) == ("approach", (0, 1))


def last_row(folder, options, settings):
    common = {"env.kwargs": options, "eval.interval": 2500, "eval.episodes": 50}
    goalrl.train(goalrl.load_config("pushing:Pucks-v0", common | settings), folder)
    return metric_rows(folder)[-1]


@pytest.mark.slow
@pytest.mark.parametrize(
    "options", [{"count": 2}, {"count": 1, "turning": True, "reach": 0.08}], ids=["two", "a pose"]
)
def test_the_relay_learns_what_plain_exploration_does_not(tmp_path, options):
    last = last_row(
        tmp_path / "relay", options, {"train.steps": 60_000, "train.until_success": 0.7}
    )
    assert last["eval/success_rate"] >= 0.7
    settings = {"train.steps": last["env_steps"], "relay.enabled": False}
    assert last_row(tmp_path / "none", options, settings)["eval/success_rate"] <= 0.3


@pytest.mark.slow
def test_guides_alone_do_not_teach_which_object_is_next(tmp_path, monkeypatch):
    monkeypatch.setattr(NextObjectEncoder, "forward", Encoder.forward)
    assert last_row(tmp_path, {"count": 2}, {"train.steps": 30_000})["eval/success_rate"] <= 0.3
