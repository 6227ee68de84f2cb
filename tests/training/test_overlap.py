"""Updates overlap the steps that workers take, and the number of cores changes no result."""

import os
import signal
import threading
from copy import deepcopy
from unittest.mock import MagicMock, patch

import gymnasium
import pytest
from gymnasium_robotics.envs.fetch.fetch_env import MujocoFetchEnv

import goalrl
from goalrl.environments.vector import parallel_batch, worker_process
from goalrl.environments.vector.repeatability import is_self_contained
from goalrl.environments.vector.worker import Worker
from goalrl.runs.formats.checkpoint import Checkpoint
from goalrl.runs.start import resources
from goalrl.training.discovery import _Search
from goalrl.training.factories.trainer_factory import open_problem
from goalrl.training.overlap import Overlap
from helpers import (
    FETCH_RELAY,
    ROOT,
    make_trainer,
    metric_rows,
    on_policy_config,
    same_weights,
    small_config,
)
from resuming import read_state, stored_state
from toys import Point

IS_SURE = _Search.is_sure
BRIEF = {"env.max_episode_steps": 13, "eval.episodes": 0, "train.updates_per_step": 0.6}
CUBE = {"scene.move": "cube", "scene.tool": "palm", "relay.discovery_steps": 0}
CUBE |= {"scene.objects.cube": {"shape": "box", "size": 0.025}}
SETUPS = {
    "scene": lambda *more: small_config(
        ROOT / "examples/arm.xml", CUBE, BRIEF, {"eval.episodes": 7}, *more
    ),
    "priorities and plug-ins": lambda *more: small_config(
        "fetch-push",
        FETCH_RELAY | BRIEF | {"replay.prioritized": True},
        {"bonus.name": "rnd", "goal_choice.name": "frontier"},
        *more,
    ),
    "several samples in a cycle": lambda *more: small_config(
        "Hopper-v5", BRIEF, {"learner.batch_size": 1024}, *more
    ),
    "on-policy": lambda *more: on_policy_config("ppo", "Hopper-v5", {"eval.episodes": 0}, *more),
}


@pytest.fixture
def workers(monkeypatch):
    """Give runs four cores, use workers from the first chance on, and list one for each step."""
    stepped, finish_step = [], Worker.finish_step
    monkeypatch.setattr(resources, "share_machine", lambda ranks: (4, 1))
    monkeypatch.setattr(parallel_batch, "_LEAST_PLANNED_SECONDS", 0)
    monkeypatch.setattr(parallel_batch, "_LEAST_ROUND_SECONDS", 0)
    # How busy the machine is must not decide whether a test uses its workers.
    monkeypatch.setattr(parallel_batch.BalancedBatch, "_time_workers", lambda *timings: None)
    monkeypatch.setattr(Worker, "has_answered", lambda worker: True)
    monkeypatch.setattr(
        Worker, "finish_step", lambda worker: stepped.append(worker) or finish_step(worker)
    )
    return stepped


class Diary(goalrl.Callback):
    """Records all that a callback can see after each round."""

    def __init__(self):
        self.entries = []

    def on_progress(self, run, progress):
        sums = [values.sum().item() for values in run.policy.weights.state_dict().values()]
        self.entries.append((run.env_steps, run.updates, sums))


def returns(folder):
    return [(row["env_steps"], row.get("eval/mean_return")) for row in metric_rows(folder)]


@pytest.mark.slow
@pytest.mark.parametrize("name", SETUPS)
def test_the_number_of_cores_changes_no_result(tmp_path, workers, name):
    diaries = {1: Diary(), 3: Diary()}
    for cores, diary in diaries.items():
        assert not workers
        config = SETUPS[name]({"train.cores": cores})
        goalrl.train(config, tmp_path / str(cores), callbacks=[diary])
    # Training has at most two, so any more are those of evaluation.
    assert len(set(workers)) > (2 if config.eval.episodes else 0)
    assert stored_state(tmp_path / "3") == stored_state(tmp_path / "1")
    assert returns(tmp_path / "3") == returns(tmp_path / "1")
    assert diaries[3].entries == diaries[1].entries
    assert diaries[1].entries[-1][1] > 0


@pytest.mark.slow
def test_a_run_that_a_signal_stops_amid_its_updates_resumes_exactly_on_other_cores(
    tmp_path, workers
):
    def interrupt(progress):
        if progress.env_steps == 332:
            signal.raise_signal(signal.SIGUSR1)

    setup = SETUPS["priorities and plug-ins"]
    goalrl.train(setup({"train.cores": 1}), tmp_path / "whole")
    with pytest.raises(goalrl.Stopped):
        goalrl.train(setup({"train.cores": 2}), tmp_path / "pieces", on_progress=interrupt)
    assert workers
    assert all(worker._process.poll() is not None for worker in workers)
    goalrl.train(setup({"train.cores": 1}), tmp_path / "pieces", resume=True)
    assert stored_state(tmp_path / "pieces") == stored_state(tmp_path / "whole")


@pytest.mark.slow
def test_a_worker_that_is_killed_ends_the_run_saved(tmp_path, workers):
    def kill(progress):
        if progress.env_steps == 252:
            os.kill(workers[-1]._process.pid, signal.SIGKILL)

    config = small_config("FetchReach-v4", BRIEF, {"train.cores": 2})
    with pytest.raises(goalrl.TrainingError, match=r"ended with SIGKILL. The run is saved at step"):
        goalrl.train(config, tmp_path, on_progress=kill)
    assert Checkpoint(tmp_path).env_steps >= 252
    assert goalrl.resume(tmp_path).env_steps == 400


@pytest.mark.slow
def test_a_class_that_a_script_has_patched_stays_in_its_process(tmp_path, workers, monkeypatch):
    stock, closed, close = MujocoFetchEnv._sample_goal, [], Worker.close
    monkeypatch.setattr(MujocoFetchEnv, "_sample_goal", lambda self: stock(self) + 0.01)
    monkeypatch.setattr(Worker, "close", lambda *it, **how: closed.append(close(*it, **how)))
    goalrl.train(small_config("FetchReach-v4", BRIEF, {"train.cores": 2}), tmp_path)
    assert len(closed) == 1
    assert not workers


def test_a_callback_that_prepares_episodes_keeps_their_environments_here(tmp_path, workers):
    class Preparing(goalrl.Callback):
        def on_episode_start(self, run, environment):
            environment.unwrapped.model.opt.gravity[2] = -run.random.uniform(9, 10)

    config = small_config("InvertedPendulum-v5", {"eval.episodes": 0, "train.steps": 160})
    goalrl.train(config, tmp_path, callbacks=[Preparing()])
    assert not workers


def test_a_short_run_starts_no_worker(tmp_path, monkeypatch):
    monkeypatch.setattr(resources, "share_machine", lambda ranks: (4, 1))
    monkeypatch.delattr(parallel_batch, "Worker")
    assert goalrl.train(small_config("InvertedPendulum-v5"), tmp_path).env_steps == 400


@pytest.mark.parametrize(
    ("target", "settings", "moves"),
    [
        ("Hopper-v5", {}, True),
        ("Hopper-v5", {"env.kwargs.render_mode": "rgb_array"}, False),
        ("Hopper-v5", {"env.wrappers": [{"name": "gymnasium.wrappers:ClipAction"}]}, False),
        ("Hopper-v5", {"env.one_instance": True}, False),
        (lambda: gymnasium.make("Hopper-v5"), {}, False),
        ("toys:Point-v0", {}, False),
    ],
)
def test_only_an_unchanged_simulator_that_goalrl_knows_may_move(target, settings, moves):
    problem = open_problem(small_config(target, settings))
    assert is_self_contained(problem) == moves
    problem.close()


def test_a_user_environment_is_stepped_only_by_the_thread_that_made_it(tmp_path, workers):
    steppers = set()

    class Bound(Point):
        def step(self, action):
            steppers.add((os.getpid(), threading.get_ident()))
            return super().step(action)

    goalrl.train(small_config(Bound, {"env.max_episode_steps": 15}), tmp_path)
    assert steppers == {(os.getpid(), threading.get_ident())}
    assert not workers


@pytest.mark.parametrize(
    ("make_config", "lags"),
    [
        (lambda: small_config(), True),
        (lambda: small_config("toys:Point-v0", {"env.one_instance": True}), False),
        (lambda: on_policy_config("a2c", "toys:Point-v0"), False),
    ],
)
def test_a_cycle_acts_with_the_weights_from_before_the_last_updates_only_where_it_may(
    make_config, lags
):
    trainer, by_cycle = make_trainer(make_config()), []
    while trainer.time < 200:
        trainer.step()
        if trainer.between_cycles:
            by_cycle.append(deepcopy(trainer.policy.weights))
    assert not same_weights(*by_cycle[-2:])
    behavior = trainer.components.source._parts.noise_free
    assert same_weights(behavior.actor, by_cycle[-2 if lags else -1]["actor"])


@pytest.mark.parametrize(
    ("busy", "fixed_order", "expected"),
    [
        (True, False, ["s", "uu", "uu", "uuup"]),
        (False, True, ["s", "uu", "uu", "uuup"]),
        (False, False, ["s", "", "", "uuuuuuup"]),
    ],
)
def test_the_first_round_samples_and_the_last_changes_the_policy(busy, fixed_order, expected):
    def updates():
        rounds[-1] += "s"
        for left in range(7, 0, -1):
            yield left
            rounds[-1] += "u"
        rounds[-1] += "p"

    overlap, rounds = Overlap(None, None, 4, fixed_order), []
    overlap.begin(updates())
    for _ in expected:
        rounds.append("")
        overlap.advance(busy)
    assert rounds == expected


@pytest.mark.slow
def test_eval_uses_a_worker_that_stood_by_and_reports_the_same(
    tmp_path, workers, goalrl_command, monkeypatch
):
    config = small_config("Hopper-v5", BRIEF, {"train.cores": 1, "train.steps": 160})
    goalrl.train(config, tmp_path / "run")
    started, start, printed = [], worker_process.start_process, []
    monkeypatch.setattr(
        worker_process, "start_process", lambda **how: started.append(start(**how)) or started[-1]
    )
    for ahead, cores in ((1, 1), (3, 2)):
        monkeypatch.setattr("goalrl.cli.evaluate.available_cores", lambda ahead=ahead: ahead)
        monkeypatch.setattr("goalrl.evaluation.evaluate.available_cores", lambda cores=cores: cores)
        printed.append(goalrl_command("eval", tmp_path / "run", "--episodes=20", "--json")[:2])
    assert printed[1] == printed[0]
    assert {worker._process for worker in workers} == {started[-1].process}
    assert [item.process.poll() is not None for item in started] == [True, True]


@pytest.mark.slow
def test_a_run_that_gets_more_environments_after_discovery_counts_its_steps_and_repeats(tmp_path):
    # Discovery then ends on a number of steps that eight environments cannot take together.
    settings = {"train.cycle_length": 1, "train.steps": 1200, "eval.episodes": 0, "train.cores": 1}
    settings |= {"train.updates_per_step": 0.1, "replay.mirror_steps": 0}
    first = small_config("FetchPush-v4", settings)
    with (
        patch("goalrl.training.discovery.MOST_STEPS", 1100),
        patch(
            "goalrl.training.discovery._Search.is_sure",
            lambda search, episodes, rounds, last: last and IS_SURE(search, episodes, rounds, last),
        ),
    ):
        goalrl.train(first, tmp_path / "first")
    stored = goalrl.load_config(tmp_path / "first/config.toml")
    assert (first.train.environments, stored.train.environments) == (4, 8)
    assert stored.relay.discovery_steps == 1100
    assert read_state(tmp_path / "first")["trainer"]["clock"]["env_steps"] == 1200
    goalrl.train(stored, tmp_path / "again")
    assert stored_state(tmp_path / "again") == stored_state(tmp_path / "first")


@pytest.mark.parametrize(("worker_step", "in_worker"), [(1, 4), (3, 2), (20, 0)])
def test_environments_come_back_from_a_worker_that_is_slow(worker_step, in_worker):
    batch = parallel_batch.BalancedBatch(MagicMock(), parallel_batch.CorePlan(), None)
    batch.grow(8)
    batch._workers, batch._slots, batch._timed_steps, batch._timed_seconds = ["worker"], 8, 1, 1
    for _ in range(300):
        batch._time_workers(4, worked=1, seconds=4 * worker_step)
    for index in range(8):
        batch._places[index] = batch._least_busy_place(index)
    assert [place.worker for place in batch._places].count("worker") == in_worker
