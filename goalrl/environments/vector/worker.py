"""A worker is a subprocess that holds some copies of an environment, and steps them on request."""

import math
import os
import pickle
import select
import signal
import subprocess
import sys
import threading
import time
import traceback
import warnings
from collections.abc import Callable, Mapping, Sequence
from contextlib import closing, suppress
from multiprocessing.connection import Connection
from typing import Any

import cloudpickle

from goalrl.core.data import Array, State
from goalrl.core.errors import InputError, TrainingError
from goalrl.core.signals import STOP_SIGNALS, wait_for_exit_of
from goalrl.core.user_code.error_origin import note_environment_error
from goalrl.environments.vector.batch import BatchStep, EnvironmentBatch
from goalrl.environments.vector.repeatability import trial_digest
from goalrl.environments.vector.worker_process import simulating_process, start_process
from goalrl.goals.environment_spec import EnvironmentSpec

_CLOSING_SECONDS = 5
_WAKEFUL_SECONDS, _DISPLACED_SECONDS, _BACK_OFF_SECONDS = 0.02, 0.001, 0.1


class Worker:
    """A proxy for the batch of environments that `make` builds in a new process.

    Each request gets one answer, and the answers come in the order of the requests.
    """

    def __init__(
        self,
        make: Callable[[], EnvironmentBatch],
        env_spec: EnvironmentSpec,
        info_keys: Sequence[str] | None,
        self_contained: bool = False,
    ) -> None:
        """Start the process, without waiting for it.

        Args:
            make: The function that makes the batch. It is pickled.
            env_spec: The spaces and tasks that its environments have.
            info_keys: The entries of `info` to send back, or None for all.
            self_contained: Whether the environments are self-contained simulators. Their worker
                has a core to itself.
        """
        self.env_spec = env_spec
        try:
            recipe = cloudpickle.dumps(make)
        except Exception as error:  # Pickling an object may raise any exception.
            raise InputError(
                f"env.subprocesses cannot send the factory to another process: {error}. "
                "Let it open its files and connections itself."
            ) from error
        self._process, self._connection = (
            simulating_process() if self_contained else start_process(simulates=False)
        )
        self._receive = _Receiver(self._connection, self_contained)
        self._send(recipe, info_keys, self_contained)

    def request(self, method: str, *arguments: Any) -> None:
        """Ask for a call of one of `_Server`'s methods, without waiting for its result."""
        self._method = method
        self._send(method, *arguments)

    def has_answered(self) -> bool:
        """Return whether `answer` would return or raise at once."""
        return self._connection.poll()

    def answer(self) -> Any:
        """Wait for the result of the last request, and return it or raise its exception."""
        try:
            answer = self._receive()
        except (EOFError, OSError):
            code = self._process.wait()
            cause = f"exit code {code}" if code >= 0 else signal.Signals(-code).name
            answer = TrainingError(f"an environment's subprocess ended with {cause}.")
            note_environment_error(answer, self._method)
        if isinstance(answer, Exception):
            raise answer
        return answer

    def reset(
        self, index: int, seed: int, task: int, options: Mapping[str, Any] | None
    ) -> tuple[State, dict[str, Any]]:
        """Start an episode in one of its environments, and return the first state and `info`."""
        self.request("reset", index, seed, task, options)
        state, info = self.answer()
        return state._replace(layout=self.env_spec.layout), info

    def finish_step(self) -> BatchStep:
        """Wait for the step that was requested. Any exception is returned as its `error`."""
        try:
            batch: BatchStep = self.answer()
        except Exception as error:
            return BatchStep.stack({}, (), error)
        return batch._replace(states=batch.states._replace(layout=self.env_spec.layout))

    def close(self, seconds: float = _CLOSING_SECONDS) -> None:
        """Hang up, give the process some seconds to close its environments, and then kill it."""
        self._connection.close()
        with suppress(subprocess.TimeoutExpired):
            self._process.wait(seconds)
        self._process.kill()
        self._process.wait()

    def _send(self, *message: Any) -> None:
        """Send a message to the process."""
        # If the process is gone, the next answer says so.
        with suppress(OSError):
            self._connection.send_bytes(pickle.dumps(message))


class _Server:
    """The worker's side: it calls the batch, and trims each result to what needs sending."""

    def __init__(self, batch: EnvironmentBatch, info_keys: Sequence[str] | None) -> None:
        self._batch = batch
        self._info_keys = info_keys

    def reset(self, *arguments: Any) -> tuple[State, dict[str, Any]]:
        """Reset one environment, and return its first state and `info`."""
        state, info = self._batch.reset(*arguments)
        return state._replace(layout=None), self._wanted(info)

    def step(self, indices: Sequence[int], actions: Array) -> BatchStep:
        """Step some environments, and return their steps."""
        batch = self._batch.step(indices, actions)
        return batch._replace(
            states=batch.states._replace(layout=None),
            infos=list(map(self._wanted, batch.infos)),
            error=batch.error and _sendable(batch.error, "step"),
        )

    def trial_digest(self) -> int:
        """Play the trial steps in the first environment, and return their checksum."""
        return trial_digest(self._batch, 0)

    def _wanted(self, info: dict[str, Any]) -> dict[str, Any]:
        """Return the wanted entries, since the rest may be large or impossible to send."""
        keys = self._info_keys
        return info if keys is None else {key: info[key] for key in keys if key in info}


def serve() -> None:
    """Run in the subprocess, and answer the parent's requests until it hangs up or dies."""
    # A scheduler signals every process of a job, and the parent needs this one until it has saved.
    for number in STOP_SIGNALS:
        signal.signal(number, signal.SIG_IGN)
    threading.Thread(target=_end_with_parent, args=[os.getppid()], daemon=True).start()
    with Connection(int(sys.argv[1])) as connection, suppress(EOFError, ConnectionError):
        recipe, info_keys, wakeful = pickle.loads(connection.recv_bytes())
        try:
            # The parent has made the same environment, and shown its warnings.
            with warnings.catch_warnings(action="ignore"):
                batch = cloudpickle.loads(recipe)()
        except Exception as error:
            connection.recv_bytes()
            return connection.send_bytes(pickle.dumps(_sendable(error, "__init__")))
        with closing(batch):
            server, receive = _Server(batch, info_keys), _Receiver(connection, wakeful)
            while True:
                method, *arguments = receive()
                try:
                    answer = getattr(server, method)(*arguments)
                except Exception as error:
                    answer = _sendable(error, method)
                connection.send_bytes(pickle.dumps(answer))


class _Receiver:
    """Waits for a connection's messages, and with `wakeful` stays awake for a while as it does.

    Waking a process takes a tenth of a step, and the scheduler may move it to the sender's core.
    """

    def __init__(self, connection: Connection, wakeful: bool) -> None:
        self._connection = connection
        self._poller = select.poll()
        self._poller.register(connection, select.POLLIN)
        self._sleeps_until = 0.0 if wakeful else math.inf

    def __call__(self) -> Any:
        """Return the next message."""
        now = began = time.monotonic()
        while self._sleeps_until < now < began + _WAKEFUL_SECONDS and not self._poller.poll(0):
            os.sched_yield()
            before, now = now, time.monotonic()
            # Another program wants this core. A sleeper gets it back sooner than one that yields.
            if now - before > _DISPLACED_SECONDS:
                self._sleeps_until = now + _BACK_OFF_SECONDS
        return pickle.loads(self._connection.recv_bytes())


def _end_with_parent(parent: int) -> None:
    """Exit soon after the parent has died, which a simulator that hangs would never notice."""
    wait_for_exit_of(parent)
    time.sleep(_CLOSING_SECONDS)
    os._exit(1)


def _sendable(error: BaseException, method: str) -> Exception:
    """Return an exception of goalrl's as it is, and any other as one that quotes its traceback.

    A user's exception may be impossible to pickle, and pickling would lose its traceback anyway.
    """
    if isinstance(error, InputError | TrainingError):
        return error
    # The new exception gets the note that names the environment's method.
    error.__notes__ = []
    lines = "".join(traceback.format_exception(error))
    quoted = RuntimeError(f"in an environment's subprocess:\n{lines}")
    note_environment_error(quoted, method)
    return quoted
