"""Builds and calls one rank's callbacks, and keeps their state and the values that they log.

When a run resumes with another number of ranks (MPI processes), `share` is the slice of the saved
episodes that this rank takes.
"""

import warnings
from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import numpy as np

from goalrl.config.schema import Config
from goalrl.core.data import Clock, Episode
from goalrl.core.errors import InputError, suggest
from goalrl.core.protocols import Communicator
from goalrl.core.random_streams import Stream, random_stream
from goalrl.core.state import StateDict
from goalrl.core.user_code import episode as public_episode
from goalrl.core.user_code.imports import import_named
from goalrl.core.user_code.plugins import PluginError, check_keywords, numbers
from goalrl.core.user_code.saved_attributes import restore_saved, saved_state
from goalrl.evaluation.report import Report
from goalrl.rollout.policy import Policy
from goalrl.runs.callbacks import Callback, OnProgress, Progress, RunHandle

_RESERVED_METRICS = ("env_steps", "wall_time", "train_seconds")


class CallbackList:
    """One rank's callbacks: first those that the config names, and then the `given` ones.

    Attributes:
        prepare_episodes: Whether any callback overrides `on_episode_start`.
        stopping: Whether a callback has asked to end the run.
        fault: A message, if a callback has logged a bad name or value, which ends the run.
    """

    def __init__(
        self,
        config: Config,
        given: Iterable[Callback] = (),
        on_progress: Callable[[Progress], None] | None = None,
    ) -> None:
        progress = [] if on_progress is None else [OnProgress(on_progress)]
        self._all = _by_name([*_built_from(config), *_checked(given), *progress])
        self._start_hooks = self._overriding("on_episode_start")
        self._end_hooks = self._overriding("on_episode_end")
        self.prepare_episodes = bool(self._start_hooks)
        _check_episode_hooks(config, self._start_hooks, self._end_hooks)
        self.stopping, self._started, self._is_actor = False, False, False
        self.fault: str | None = None
        self._caller = ""
        self._logged: dict[str, list[float]] = {}
        """This holds the sum and count of each metric since the last row."""
        self._unsent_reports: list[Report] = []
        """These evaluations have yet to be sent to the actors."""
        self._absent_states: StateDict = {}
        """The states of callbacks that this job was not given are kept for a later job."""

    @property
    def modules(self) -> set[str]:
        """Return the names of the modules that define the callbacks."""
        return {type(callback).__module__ for callback in self._all.values()}

    def adapt_config(self, config: Config) -> Config:
        """Return the config, without the fast stepper if a callback prepares episodes.

        That stepper has one model for all environments, and skips what a callback may change.
        """
        if not self.prepare_episodes:
            return config
        return config.with_env(config.env.model_copy(update={"fast_stepper": False}))

    def attach(
        self, config: Config, folder: Path, world: Communicator, policy: Policy, clock: Clock
    ) -> None:
        """Create the `RunHandle` that the hooks receive. This must come before any of them."""
        random = random_stream(config.train.seed, Stream.CALLBACKS, world.rank)
        arguments = config, folder, world.rank, world.size
        self._run = RunHandle(*arguments, policy, random, clock, self._log, self._stop)
        self._clock = clock
        self._is_actor = world.rank >= world.size - config.train.actors

    def start(self) -> None:
        """Call `on_start`, unless this job has already done so."""
        if not self._started:
            self._started = True
            self._call(self._all, "on_start", self._run)

    def start_episode(self, environment: Any, seed: int) -> StateDict:
        """Call `on_episode_start`, and return the state that `repeat_start` needs to repeat it."""
        self.start()
        before = {"own": self._states(self._start_hooks), "clock": self._clock.state_dict()}
        self._call_start_hooks(self._run, environment, seed)
        return before

    def repeat_start(self, environment: Any, seed: int, stored: StateDict) -> None:
        """Call `on_episode_start` again for a resumed episode, with the state that it had then.

        Logged values and stops are dropped, and the callbacks get their present state back.
        """
        self.start()
        present = self._states(self._start_hooks)
        self._restore(stored["own"])
        clock = Clock()
        clock.load_state_dict(stored["clock"])
        muted = replace(
            self._run,
            _clock=clock,
            _on_log=lambda *_: None,
            _on_stop=lambda: None,
        )
        self._call_start_hooks(muted, environment, seed)
        self._restore(present)

    def end_episode(self, episode: Episode) -> None:
        """Call `on_episode_end` with the public view of the episode."""
        if self._end_hooks:
            self._call(
                self._end_hooks, "on_episode_end", self._run, public_episode.Episode.of(episode)
            )

    def evaluated(self, report: Report) -> None:
        """Call `on_evaluation`, and queue the report for this learner's actors."""
        self._call(self._all, "on_evaluation", self._run, report)
        if self._run.config.train.actors and not self._is_actor:
            self._unsent_reports.append(report)

    def progressed(self, progress: Progress) -> None:
        """Call `on_progress`."""
        self._call(self._all, "on_progress", self._run, progress)

    def end_round(self) -> None:
        """Call `on_progress` on an actor rank, which does not measure training time."""
        run = self._run
        total = run.config.train.budget
        self.progressed(Progress(run.env_steps, total, 0.0, run.policy, None, run.updates))

    def close(self) -> None:
        """Call `on_end`, if `on_start` has been called."""
        if self._started:
            self._call(self._all, "on_end", self._run)

    def pop_metrics(self, learners: Communicator, reserved: Iterable[str]) -> dict[str, float]:
        """Return the mean of each logged metric over all ranks since the last call.

        All learner ranks must call this. A name among goalrl's `reserved` ones is a fault.
        """
        local, self._logged = self._logged, {}
        for logged in learners.gather(local):
            self._add_logged(logged)
        means = {name: total / count for name, (total, count) in self._logged.items()}
        self._logged = {}
        for name in sorted(means.keys() & {*reserved, *_RESERVED_METRICS}):
            self.fault = f"a callback logged {name!r}, a metric of goalrl's. Choose another name."
            del means[name]
        return means

    def pop_messages(self) -> StateDict:
        """Return a learner's new reports for its actors, or an actor's logs, stop and fault."""
        if not self._is_actor:
            reports, self._unsent_reports = self._unsent_reports, []
            return {"reports": reports}
        logged, self._logged = self._logged, {}
        return {"logged": logged, "stopping": self.stopping, "fault": self.fault}

    def receive_messages(self, messages: StateDict) -> None:
        """Take in what `pop_messages` returned at the other end of an actor's link."""
        if self._is_actor:
            self.start()
            for report in messages["reports"]:
                self.evaluated(report)
        else:
            self._add_logged(messages["logged"])
            self.stopping, self.fault = (
                self.stopping or messages["stopping"],
                self.fault or messages["fault"],
            )

    def state_dict(self) -> StateDict:
        """Return the callbacks' saved attributes, logged values and random state."""
        states = self._absent_states | self._states(self._all)
        return {
            "own": states,
            "preparing": sorted(self._start_hooks),
            "logged": self._logged,
            "random": self._run.random.bit_generator.state if states else None,
            "untold": list(map(asdict, self._unsent_reports)),
        }

    def load_state_dict(self, state: StateDict) -> None:
        """Restore the callbacks. Refuse to go on without one that prepared episodes."""
        if missing := [name for name in state["preparing"] if name not in self._all]:
            raise InputError(
                f"the callback {missing[0]} set up this run's episodes, so the environment would "
                "differ without it. Resume from Python with callbacks=[...], or start a new run "
                "with --init."
            )
        self._restore(state["own"])
        self._absent_states = {
            name: saved for name, saved in state["own"].items() if name not in self._all
        }
        if self._absent_states and self._run.rank == 0:
            warnings.warn(
                f"the run goes on without {', '.join(self._absent_states)}, which it had as a "
                "callback. To have it, resume from Python with callbacks=[...].",
                stacklevel=1,
            )
        self._logged, self._unsent_reports = (
            state["logged"],
            list(map(Report.from_dict, state["untold"])),
        )
        if state["random"] is not None:
            self._run.random.bit_generator.state = state["random"]

    def resume(self, states: list[StateDict], share: slice | None) -> None:
        """Restore the callbacks from the `states` of the saved ranks that this rank reads.

        With another number of ranks, each gets one saved rank's callbacks and a new random stream.
        """
        if share is None:
            return self.load_state_dict(*states)
        self.load_state_dict(states[0] | {"logged": {}, "random": None})
        run = self._run
        run.random = random_stream(run.config.train.seed, Stream.CALLBACKS, run.rank, run.env_steps)
        for state in states if share.start == 0 else ():
            self._add_logged(state["logged"])
        return None

    def _call_start_hooks(self, run: RunHandle, environment: Any, seed: int) -> None:
        """Call `on_episode_start` with a random generator that is seeded from the episode."""
        seeded_run = replace(run, random=np.random.default_rng([seed, Stream.CALLBACKS]))
        self._call(self._start_hooks, "on_episode_start", seeded_run, environment)

    def _call(self, callbacks: Mapping[str, Callback], method: str, *arguments: Any) -> None:
        """Call a hook of each callback, and remember whose turn it is for error messages."""
        for self._caller, callback in callbacks.items():
            getattr(callback, method)(*arguments)

    def _log(self, name: str, value: float) -> None:
        """Add a logged value to its metric, or record a fault if the name or value is bad."""
        try:
            if not isinstance(name, str) or not name or name.startswith("eval/"):
                raise PluginError("must give it a name of text, outside eval/.")
            self._add_logged({name: [float(numbers(value, (), "one number")), 1]})
        except PluginError as error:
            self.fault = self.fault or f"logging {name!r}, the callback {self._caller} {error}"

    def _stop(self) -> None:
        """Record that a callback has asked to end the run."""
        self.stopping = True

    def _add_logged(self, logged: Mapping[str, list[float]]) -> None:
        """Add sums and counts of logged values to this rank's."""
        for name, (total, count) in logged.items():
            before = self._logged.get(name, [0, 0])
            self._logged[name] = [before[0] + total, before[1] + count]

    def _overriding(self, method: str) -> dict[str, Callback]:
        """Return the callbacks whose class overrides a hook, by name."""
        return {
            name: callback
            for name, callback in self._all.items()
            if getattr(type(callback), method) is not getattr(Callback, method)
        }

    def _states(self, callbacks: Mapping[str, Callback]) -> StateDict:
        """Return the saved attributes of each of the user's callbacks, by name."""
        kept = {
            name: callback
            for name, callback in callbacks.items()
            if not isinstance(callback, OnProgress)
        }
        return {name: saved_state(callback) for name, callback in kept.items()}

    def _restore(self, states: StateDict) -> None:
        """Set the saved attributes of each callback that has an entry in `states`."""
        for name in states.keys() & self._all.keys():
            restore_saved(self._all[name], states[name], name)


def _built_from(config: Config) -> Iterable[Callback]:
    """Import and build each callback that the config names."""
    for named in config.callbacks:
        kind = import_named("callbacks", named.name, Callback)
        check_keywords("kwargs", named.name, kind, **named.kwargs)
        yield kind(**named.kwargs)


def _checked(given: Iterable[Callback]) -> list[Callback]:
    """Return the `callbacks` argument as a list, and refuse anything but `Callback` objects."""
    listed = list(given) if isinstance(given, Iterable) else None
    if listed is None or not all(isinstance(item, Callback) for item in listed):
        raise InputError(
            f"callbacks takes a list of goalrl.Callback objects, as in [Mine()], not {given!r}."
        )
    return listed


def _by_name(callbacks: list[Callback]) -> dict[str, Callback]:
    """Return the callbacks by the names of their stored states. Refuse unknown hooks."""
    named, counts = {}, Counter[str]()
    for callback in callbacks:
        counts[name := type(callback).__name__] += 1
        named[name if counts[name] == 1 else f"{name} {counts[name]}"] = callback
        # A mistyped hook would never be called.
        for hook in dir(type(callback)):
            if hook.startswith("on_") and not hasattr(Callback, hook):
                known = suggest(
                    hook, (method for method in dir(Callback) if method.startswith("on_"))
                )
                raise InputError(f"the callback {name} has {hook}, which is no hook. {known}")
    return named


def _check_episode_hooks(
    config: Config, start_hooks: Mapping[str, Callback], end_hooks: Mapping[str, Callback]
) -> None:
    """Refuse `on_episode_start` with subprocesses, and warn of episode hooks in an offline run."""
    if config.env.subprocesses and start_hooks:
        raise InputError(
            f"{min(start_hooks)} has an on_episode_start, which cannot reach an environment in "
            "another process. Set env.subprocesses = false, or use one of env.wrappers."
        )
    if config.offline and (idle := {*start_hooks, *end_hooks}):
        warnings.warn(f"an offline run has no episodes to tell {min(idle)} of.", stacklevel=1)
