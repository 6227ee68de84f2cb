import os
import signal

import pytest

import goalrl
from goalrl.runs.formats.checkpoint import Checkpoint
from helpers import small_config
from resuming import stored_state
from toys import Point

TWO = {"env.subprocesses": True, "train.environments": 2, "eval.episodes": 1}


@pytest.mark.slow
def test_subprocesses_change_nothing_that_is_learned(tmp_path):
    settings = TWO | {"env.kwargs": {"reward": "reads info", "ends_on_success": True}}
    here = small_config("toys:Point-v0", settings, {"env.subprocesses": False})
    goalrl.train(here, tmp_path / "here")
    goalrl.train(small_config("toys:Point-v0", settings), tmp_path / "there")
    assert stored_state(tmp_path / "there") == stored_state(tmp_path / "here")


def test_they_step_at_the_same_time(tmp_path):
    parent = os.getpid()

    class Meeting(Point):
        """Its first step returns only once another process has begun one."""

        def step(self, action):
            if os.getpid() != parent:
                (tmp_path / f"{os.getpid()}.here").touch()
                while len(list(tmp_path.glob("*.here"))) < 2:
                    os.sched_yield()
            return super().step(action)

    # The check steps one at a time.
    config = small_config(Meeting, TWO, {"env.max_episode_steps": 15, "env.check": False})
    assert goalrl.train(config, tmp_path / "run").env_steps == 400


@pytest.mark.parametrize(
    ("fault", "error", "message"),
    [
        (lambda: 1 / 0, RuntimeError, r"(?s)in <lambda>.*ZeroDivisionError"),
        (lambda: signal.raise_signal(signal.SIGKILL), goalrl.TrainingError, "ended with SIGKILL"),
    ],
)
def test_a_failure_there_is_reported_here_and_saves_the_run(tmp_path, fault, error, message):
    parent = os.getpid()

    class Failing(Point):
        taken = 0

        def step(self, action):
            self.taken += os.getpid() != parent
            return super().step(action) if self.taken < 90 else fault()

    with pytest.raises(error, match=message):
        goalrl.train(small_config(Failing, TWO), tmp_path)
    assert Checkpoint(tmp_path).env_steps > 100
