import json
import shutil
import signal
import sys
from collections import Counter

import numpy as np
import pytest
from tensorboard.backend.event_processing.plugin_event_accumulator import EventAccumulator

import goalrl
from demos import performed, point_expert, saved
from goalrl.runs.formats.checkpoint import Checkpoint
from helpers import GOALRL, TESTS, metric_rows, run, same_weights, small_config
from resuming import SETUPS, read_state, setup_config, stored_state, whole_and_pieces
from toys import Point

pytestmark = pytest.mark.filterwarnings("ignore:the run made no update")
ON_TWO_RANKS = [name for name in SETUPS if "MuJoCo" not in name]


class CrashError(Exception):
    pass


def crash_at(steps):
    def watch(progress):
        if progress.env_steps >= steps:
            raise CrashError

    return watch


def stored_rows(folder):
    """The observations in every rank's replay."""
    stores = [rank["stores"]["replay"]["store"] for rank in read_state(folder)["ranks"]]
    return [tuple(row) for store in stores for row in store["columns"]["observation"]]


@pytest.mark.parametrize(
    "name", [pytest.param(name, marks=[pytest.mark.slow] * ("motley" in name)) for name in SETUPS]
)
@pytest.mark.slow
def test_a_run_in_pieces_equals_one_in_one_piece_bit_for_bit(tmp_path, name):
    whole, pieces = whole_and_pieces(name, tmp_path)
    assert int(whole["/shared/clock/updates"]) > 50
    assert pieces == whole


@pytest.fixture(scope="module")
def two_ranks(tmp_path_factory):
    folder = tmp_path_factory.mktemp("two-ranks")
    done = run(sys.executable, TESTS / "resuming.py", folder, *ON_TWO_RANKS, ranks=2)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


@pytest.mark.xdist_group("ranks")
@pytest.mark.parametrize("name", ON_TWO_RANKS)
@pytest.mark.slow
def test_a_run_in_pieces_equals_a_whole_one_on_two_ranks(two_ranks, name):
    whole, pieces = two_ranks[name]
    # These two make one update a cycle, and two ranks halve the cycles.
    assert int(whole["/shared/clock/updates"]) > (25 if name in ("a2c", "ppo") else 50)
    assert any(key.startswith("/ranks/1/") for key in whole)
    assert pieces == whole


def test_a_run_stopped_while_cloning_goes_on_exactly(tmp_path):
    def interrupt(_):
        signal.raise_signal(signal.SIGUSR1)

    demos = saved(tmp_path, performed("toys:Point-v0", point_expert, 3))
    config = small_config("toys:Point-v0", demos, {"demos.cloning_updates": 600})
    goalrl.train(config, tmp_path / "whole")
    with pytest.raises(goalrl.Stopped):
        goalrl.train(config, tmp_path / "pieces", on_progress=interrupt)
    assert 0 < Checkpoint(tmp_path / "pieces").read()["trainer"]["clock"]["updates"] < 600
    # The demonstrations are in the checkpoint.
    (tmp_path / "demos.npz").unlink()
    goalrl.resume(tmp_path / "pieces", trust_code=True)
    assert stored_state(tmp_path / "pieces") == stored_state(tmp_path / "whole")


def test_after_a_crash_no_step_is_reported_twice(tmp_path):
    settings = {"train.steps": 600, "eval.interval": 100, "train.checkpoint_interval": 250}
    config = small_config("toys:Point-v0", settings)
    goalrl.train(config, tmp_path / "whole")
    with pytest.raises(CrashError):
        goalrl.train(config, tmp_path / "run", resume=True, on_progress=crash_at(450))
    assert metric_rows(tmp_path / "run")[-1]["env_steps"] > Checkpoint(tmp_path / "run").env_steps
    with (tmp_path / "run" / "metrics.jsonl").open("a") as file:
        file.write('{"env_steps": 5')
    events = str(tmp_path / "run" / "tensorboard")
    watching = EventAccumulator(events, {"tensors": 0}).Reload()
    goalrl.train(config, tmp_path / "run", resume=True)

    whole, resumed = (
        [row | {"train_seconds": 0, "wall_time": 0} for row in metric_rows(tmp_path / name)]
        for name in ("whole", "run")
    )
    assert resumed == whole
    # One that was watching all along, and one that starts now.
    for reader in (watching, EventAccumulator(events, {"tensors": 0})):
        assert [event.step for event in reader.Reload().Tensors("updates")] == [
            *range(100, 700, 100)
        ]
    seconds = [row["train_seconds"] for row in metric_rows(tmp_path / "run")]
    assert seconds == sorted(seconds)
    best = (goalrl.load_policy(tmp_path / name, best=True).weights for name in ("whole", "run"))
    assert same_weights(*best)


def test_resuming_a_finished_run_changes_nothing(point_run, tmp_path):
    folder = shutil.copytree(point_run.folder, tmp_path / "moved")
    result = goalrl.train(small_config(), folder, resume=True)
    assert (result.env_steps, result.report) == (400, point_run.report)
    assert metric_rows(folder) == metric_rows(point_run.folder)


def test_an_environment_that_does_not_repeat_starts_afresh_and_loses_no_step(tmp_path, monkeypatch):
    goalrl.train(small_config("toys:Point-v0", {"train.steps": 100}), tmp_path)
    before, reset = stored_rows(tmp_path), Point.reset
    monkeypatch.setattr(Point, "reset", lambda self, seed=0, **_: reset(self, seed=seed + 1))
    goalrl.resume(tmp_path, steps=400, trust_code=True)
    assert stored_rows(tmp_path)[: len(before)] == before
    store = read_state(tmp_path)["ranks"][0]["stores"]["replay"]["store"]
    rows, (steps,) = store["columns"]["observation"], np.nonzero(store["useful"][0])
    # No step leaps, as one would from one episode into another.
    assert np.abs(rows[steps + 1] - rows[steps]).max() < 0.201
    unfinished = read_state(tmp_path)["ranks"][0]["source"]["unfinished"]
    assert len(steps) + sum(len(episode["actions"]) for episode in unfinished) == 400


@pytest.mark.xdist_group("ranks")
@pytest.mark.slow
def test_another_number_of_ranks_keeps_all_experience(tmp_path):
    settings = {"train.steps": 200, "replay.capacity": 600}
    goalrl.train(small_config("toys:Point-v0", settings), tmp_path)
    first = stored_rows(tmp_path)
    done = run(GOALRL, "resume", tmp_path, "--steps=400", "--workers=2", "--trust-code")
    assert done.returncode == 0, done.stderr
    second = stored_rows(tmp_path)
    assert Checkpoint(tmp_path).ranks == 2
    assert Counter(first) <= Counter(second)

    goalrl.resume(tmp_path, steps=404, trust_code=True)
    third = stored_rows(tmp_path)
    assert len(third) > settings["replay.capacity"] / 2
    assert set(second) <= set(third)
    # Discovery's last episode and 4 + 4 more were cut short. With the rest they hold all steps.
    episodes = Checkpoint(tmp_path).read()["trainer"]["statistics"]["episodes"]
    assert len(third) == 400 + episodes + 9
    resumed = json.loads((tmp_path / "run.json").read_text())["resumed"]
    assert [(job["env_steps"], job["ranks"]) for job in resumed] == [(200, 2), (400, 1)]


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"train.seed": 1}, "train.seed = 0, not 1"),
        ({"learner.name": "sac"}, 'learner.name = "ddpg", not "sac"'),
        ({"env.kwargs.reward": "dense"}, "env.kwargs.reward"),
        ({"train.steps": 200}, "cannot end at 200"),
    ],
)
def test_another_run_cannot_take_over_a_folder(point_run, tmp_path, settings, message):
    folder = shutil.copytree(point_run.folder, tmp_path / "run")
    with pytest.raises(goalrl.InputError, match=message):
        goalrl.train(small_config("toys:Point-v0", settings), folder, resume=True)
    for name in ("config.toml", "run.json", "checkpoint.json", "metrics.jsonl"):
        assert (folder / name).read_bytes() == (point_run.folder / name).read_bytes()


def test_other_versions_warn(tmp_path):
    goalrl.train(setup_config("relay on MuJoCo", 8), tmp_path)
    description = json.loads((tmp_path / "run.json").read_text())
    description["versions"]["mujoco"] = "3.3.7"
    (tmp_path / "run.json").write_text(json.dumps(description))
    with pytest.warns(UserWarning, match=r"mujoco.*3\.3\.7"):
        goalrl.resume(tmp_path, steps=12)
    policy = goalrl.load_policy(tmp_path)
    policy.versions["mujoco"] = "3.3.7"
    with pytest.warns(UserWarning, match=r"mujoco.*3\.3\.7"):
        goalrl.evaluate(policy, episodes=1)
