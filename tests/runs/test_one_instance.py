"""A robot that exists once."""

import errno
import os
import signal
import threading
from contextlib import closing
from itertools import groupby

import pytest
from gymnasium.wrappers import TimeLimit

import goalrl
from goalrl.core.signals import stop_requested
from goalrl.environments.wrappers import control_rate
from goalrl.runs.formats.checkpoint import Checkpoint
from goalrl.training.trainer import AgentTrainer
from helpers import SMALL, metric_rows, set_flags, small_config, wait_for
from resuming import read_state
from socket_robot import Server
from toys import Point

PACED = {"env.control_period": 0.001}
NO_DISCOVERY = {"relay.discovery_steps": 0}
either_way = pytest.mark.parametrize("pace", [{}, PACED], ids=["unpaced", "paced"])


class Logged(Point):
    """Its log has the seed of each reset, and None for each step."""

    _max_episode_steps = 15

    def __init__(self, on_step=lambda steps: None):
        super().__init__()
        self.log, self.on_step = [], on_step

    def reset(self, *, seed=None, options=None):
        self.log.append(seed)
        return super().reset(seed=seed)

    def step(self, action):
        self.on_step(self.log.count(None))
        self.log.append(None)
        return super().step(action)

    def close(self):
        self.log.append("closed")

    def lengths(self):
        return [len(list(steps)) for seed, steps in groupby(self.log) if seed is None]


@pytest.fixture
def server(request):
    with closing(Server(TimeLimit(Point(), 15), getattr(request, "param", ()))) as running:
        yield running


def on(server):
    return {"env.kwargs": {"port": server.port, "tolerance": 0.15}}


def stored_steps(folder):
    (rank,) = read_state(folder)["ranks"]
    unfinished = sum(len(episode["actions"]) for episode in rank["source"]["unfinished"] if episode)
    return unfinished + (rank["stores"]["replay"]["store"]["columns"]["steps_left"] > 0).sum()


@either_way
def test_one_object_is_learned_in_whole_episodes_and_left_open(pace, tmp_path):
    robot = Logged()
    settings = {"train.steps": 2000, "eval.interval": 700}
    result = goalrl.train(small_config(robot, settings, pace, NO_DISCOVERY), tmp_path)
    assert [row["env_steps"] for row in metric_rows(tmp_path)] == [705, 1410, 2010]
    # After the trial, nothing was cut short, and no reset came without steps.
    assert robot.lengths() == [5, 5] + [15] * (2010 // 15 + 3 * 5)
    assert robot.log[-1] is None
    assert goalrl.evaluate(result.policy, episodes=40).success_rate >= 0.95
    assert goalrl.resume(tmp_path, steps=2100, env=robot).env_steps == 2100
    assert {finding.level for finding in goalrl.check_env(robot, steps=100).values()} == {"ok"}
    assert "closed" not in robot.log


def test_train_takes_the_object_itself(tmp_path):
    def interrupt(_):
        os.kill(os.getpid(), signal.SIGUSR1)

    with pytest.raises(goalrl.Stopped):
        goalrl.train(Logged(), tmp_path, on_progress=interrupt)
    assert Checkpoint(tmp_path).read()["config"]["env"]["one_instance"]


def test_evaluation_can_be_off(goalrl_command, tmp_path):
    flags = set_flags(SMALL | {"eval.episodes": 0})
    code, output, _ = goalrl_command("train", "toys:Point-v0", "--out=run", *flags)
    assert (code, "success" in output) == (0, False)
    rows = metric_rows(tmp_path / "run")
    assert [row["env_steps"] for row in rows] == [200, 400]
    assert all("train/success_rate" in row and "eval/success_rate" not in row for row in rows)
    assert goalrl.resume("run", steps=600, trust_code=True).report is None
    assert goalrl_command("eval", "run", "--best", "--trust-code", "--episodes=2")[0] == 0
    assert goalrl_command("compare", "run")[0] == 2
    assert goalrl_command("compare", "run", "--metric=train/success_rate")[0] == 0


def test_nobody_else_gets_the_robot_during_a_run(tmp_path):
    def meddle(progress):
        goalrl.evaluate(progress.policy, episodes=1)

    with pytest.raises(goalrl.InputError, match="a run is using it"):
        goalrl.train(small_config(Logged()), tmp_path, on_progress=meddle)


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"train.environments": 2}, "train.environments must be 1"),
        ({"env.subprocesses": True}, "env.subprocesses must be false"),
        ({"env.kwargs.reward": "dense"}, "already made"),
        ({"eval.episodes": 0, "train.until_success": 0.9}, "cannot be 0"),
    ],
)
def test_what_needs_more_is_refused(settings, cause):
    with pytest.raises(goalrl.InputError, match=cause):
        small_config(Logged(), settings)


def test_a_sweep_takes_turns_and_ranks_are_refused(tmp_path):
    for flags, cause in (({"jobs": 2}, "at most 1"), ({"workers": 2}, "cannot serve 2 ranks")):
        with pytest.raises(goalrl.InputError, match=cause):
            goalrl.sweep("fetch-reach", tmp_path, overrides=PACED, **flags)


def test_a_device_that_opens_once_is_named_and_then_opened_once(server, goalrl_command, tmp_path):
    command = ["train", "socket_robot:SocketRobot-v0", "--out=run", *set_flags(SMALL)]
    command += set_flags(
        {f"env.kwargs.{key}": value for key, value in on(server)["env.kwargs"].items()}
    )
    code, _, errors = goalrl_command(*command)
    assert (code, "env.one_instance = true" in errors) == (2, True)
    assert not (tmp_path / "run").exists()
    server.clients = 0
    assert goalrl_command(*command, "--set=env.one_instance=true")[0] == 0
    assert goalrl_command("eval", "run", "--floor", "--episodes=2", "--trust-code")[0] == 0
    assert server.clients == 2


@either_way
@pytest.mark.parametrize("server", [[30, 200, 330]], indirect=True)
def test_a_lost_connection_saves_the_run_which_resumes(server, pace, tmp_path):
    """In discovery, in training and in an evaluation."""
    config = small_config(
        "socket_robot:SocketRobot-v0", on(server), {"env.one_instance": True}, pace
    )
    saved_at = []
    for _ in server.drops:
        with pytest.raises(goalrl.TrainingError, match=r"lost its connection.*is saved"):
            goalrl.train(config, tmp_path, resume=True)
        saved_at.append(Checkpoint(tmp_path).env_steps)
        assert stored_steps(tmp_path) == saved_at[-1]
    assert saved_at[:2] == [19, 159]
    assert not (tmp_path / "metrics.jsonl").exists()
    assert goalrl.resume(tmp_path, trust_code=True).env_steps >= 400


@pytest.mark.parametrize(("pace", "goes_on"), [(PACED, True), ({}, False)])
def test_only_a_paced_robot_goes_on_during_an_update(pace, goes_on, tmp_path, monkeypatch):
    learn, updating, stepped, seen = (
        AgentTrainer._begin_updates,
        threading.Event(),
        threading.Event(),
        [],
    )

    def on_step(steps):
        # The first update is at step 100, which is 110 with the trial's, and within an episode.
        if steps == 110 and goes_on:
            updating.wait(60)
        if steps == 114:
            stepped.set()

    def slow_learn(trainer, count):
        if not updating.is_set():
            updating.set()
            seen.append(stepped.wait(60 if goes_on else 0.2))
        learn(trainer, count)

    monkeypatch.setattr(AgentTrainer, "_begin_updates", slow_learn)
    goalrl.train(small_config(Logged(on_step), pace, NO_DISCOVERY), tmp_path)
    assert seen == [goes_on]


def test_a_signal_halts_a_paced_robot_and_keeps_every_step(tmp_path):
    robot = Logged(lambda steps: steps == 142 and os.kill(os.getpid(), signal.SIGUSR1))
    with pytest.raises(goalrl.Stopped) as stop:
        goalrl.train(small_config(robot, PACED, NO_DISCOVERY), tmp_path)
    assert stop.value.env_steps == stored_steps(tmp_path) == robot.log.count(None) - 10 <= 135
    assert "goalrl robot" not in [thread.name for thread in threading.enumerate()]


@either_way
@pytest.mark.parametrize("moment", [1, 25, 231], ids=["trial", "discovery", "evaluation"])
def test_nothing_is_sent_after_a_signal(pace, moment, tmp_path):
    def on_step(steps):
        if steps == moment:
            os.kill(os.getpid(), signal.SIGUSR1)
            wait_for(stop_requested)

    with pytest.raises(goalrl.Stopped):
        goalrl.train(small_config(robot := Logged(on_step), pace), tmp_path)
    assert (robot.log.count(None), robot.log[-1]) == (moment + 1, None)


def test_a_signal_saves_beside_a_robot_that_never_answers_and_it_gets_no_more(tmp_path):
    def on_step(steps):
        if steps == 142:
            os.kill(os.getpid(), signal.SIGUSR1)
            answered.wait(60)

    answered = threading.Event()
    with pytest.raises(goalrl.Stopped):
        goalrl.train(small_config(robot := Logged(on_step), PACED, NO_DISCOVERY), tmp_path)
    assert stored_steps(tmp_path) == 132
    answered.set()
    wait_for(lambda: "goalrl robot" not in [thread.name for thread in threading.enumerate()])
    assert robot.log.count(None) == 143


@pytest.mark.parametrize("error", [RuntimeError("protective stop"), OSError(errno.EBADF, "my log")])
def test_the_users_own_exception_in_discovery_keeps_its_type_and_the_run(error, tmp_path):
    def on_step(steps):
        if steps == 25:
            raise error

    with pytest.raises(type(error), match="still in discovery"):
        goalrl.train(small_config(Logged(on_step)), tmp_path)
    assert goalrl.resume(tmp_path, env=Logged()).env_steps >= 400


def test_fine_tuning_keeps_the_robots_limits(tmp_path):
    limits = PACED | {"env.action_low": [2.2, -20], "train.steps": 160}
    old = goalrl.train(small_config("toys:Point-v0", limits), tmp_path).policy.env_config
    assert small_config("toys:Point-v0", {"init.run": str(tmp_path)}).env == old


def test_an_objects_own_step_limit_stays_as_it_was():
    robot = TimeLimit(Point(), 15)
    assert small_config(robot, {"env.max_episode_steps": 5}).env.max_episode_steps == 5
    assert small_config(robot).env.max_episode_steps == 15
    with pytest.raises(goalrl.InputError, match="TimeLimit of 15"):
        small_config(robot, {"env.max_episode_steps": 20})


class Clock:
    now = 0.0

    def monotonic(self):
        return self.now

    def sleep(self, seconds):
        self.now += seconds


@pytest.mark.parametrize(
    ("stepping", "thinking", "starts", "late"),
    [
        (0.2, [0.1] * 4, [0, 1, 2, 3], 0),
        (1.0, [0.06] * 4, [0, 1.06, 2.12, 3.18], 0),
        (0.2, [0.1, 2.3, 0.1, 0.1], [0, 1, 3.5, 4.5], 1),
        (1.5, [0] * 4, [0, 1.5, 3, 4.5], 3),
    ],
)
def test_steps_keep_their_period(stepping, thinking, starts, late, monkeypatch, caplog):
    monkeypatch.setattr(control_rate, "time", clock := Clock())
    seen = []
    robot = control_rate.ControlRate(
        Logged(lambda _: (seen.append(clock.now), clock.sleep(stepping))), 1.0
    )
    robot.reset()
    for seconds in thinking:
        robot.step(Point.LOW)
        clock.sleep(seconds)
    assert seen == pytest.approx(starts)
    assert robot.take_pace_metrics() == {"paced_steps": 4, "late_steps": late}
    assert robot.take_pace_metrics() == {"paced_steps": 0, "late_steps": 0}
    robot.close()
    assert f"{late} of 4 steps were late" in caplog.text
    assert ("step() itself took longer" in caplog.text) == (stepping > 1)
