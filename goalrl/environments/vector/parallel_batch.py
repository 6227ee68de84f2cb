"""Batches whose environments step in worker processes, while this process does other work.

Unstable means that the physics simulation diverged, which ends the episode.
"""

import math
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, closing, contextmanager
from dataclasses import dataclass
from typing import Any, NamedTuple

from goalrl.core.data import Array, State
from goalrl.environments.goal_environment import Step
from goalrl.environments.vector.batch import BatchStep
from goalrl.environments.vector.environment_list import Member, SequentialBatch
from goalrl.environments.vector.repeatability import trial_digest
from goalrl.environments.vector.worker import Worker
from goalrl.environments.wrappers.stability import UnstableError
from goalrl.goals.task_spec import TaskSpec

# A worker takes about a second to start, and a request to it a twentieth of a millisecond.
_LEAST_PLANNED_SECONDS = 2.0
_LEAST_ROUND_SECONDS = 3e-4
_STEPS_TO_TIME = 20
# The weight of the latest round in the running means of times.
_SMOOTHING, _FORGETTING = 0.02, 0.002
_NOTICEABLE_WAIT = 1.05


@dataclass
class CorePlan:
    """How a batch may use the CPU's cores. None of this changes what its steps return.

    Attributes:
        cores: The most cores to use, this process's included.
        steps: About how many steps the batch is to take, over all of its environments.
        meanwhile: Any other work, which is called once in every step of the batch. It is told
            whether any workers are busy with that step.
    """

    cores: int = 1
    steps: int = 0
    meanwhile: Callable[[bool], None] | None = None


class Place(NamedTuple):
    """An environment's place is a worker, or None for this process, and its index there."""

    worker: Worker | None
    slot: int


class ParallelBatch(ABC):
    """An `EnvironmentBatch` that steps each environment in its place. A subclass chooses those."""

    def __init__(
        self, local: SequentialBatch, plan: CorePlan, info_keys: Sequence[str] | None
    ) -> None:
        """Set the batch up. Workers send the `info_keys` and the reward's, or all for None."""
        self._info_keys = None if info_keys is None else [*local.spec.info_keys, *info_keys]
        self.env_spec = local.env_spec
        self._local = local
        self._plan = plan
        self._places: list[Place] = []
        self._workers: list[Worker] = []

    def __len__(self) -> int:
        return len(self._places)

    @property
    def spec(self) -> TaskSpec:
        """Return the problem's goal spec."""
        return self._local.spec

    @abstractmethod
    def grow(self, count: int) -> None:
        """Make environments until there are at least `count`."""

    @abstractmethod
    def pair(self) -> AbstractContextManager[Sequence[Member]]:
        """Yield two environments. If there is only one, a spare stands for those of evaluation."""

    def reset(
        self, index: int, seed: int, task: int, options: Mapping[str, Any] | None = None
    ) -> tuple[State, dict[str, Any]]:
        """Start an episode in one environment, and return its first state and its `info`."""
        worker, slot = self._places[index]
        return (worker or self._local).reset(slot, seed, task, options)

    def step(self, indices: Sequence[int], actions: Array) -> BatchStep:
        """Start the workers' steps, do the other work and any steps here, and join the results."""
        if not self._workers:
            self._do_other_work(workers_are_busy=False)
            return self._step_here(indices, actions)
        rows_by_worker: dict[Worker | None, list[int]] = {}
        for row, index in enumerate(indices):
            rows_by_worker.setdefault(self._places[index].worker, []).append(row)
        local_rows, parts, began = rows_by_worker.pop(None, None), [], time.perf_counter()
        for worker, rows in rows_by_worker.items():
            assert worker is not None
            worker.request("step", [self._places[indices[row]].slot for row in rows], actions[rows])
        self._do_other_work(bool(rows_by_worker))
        if local_rows:
            parts.append(self._step_here([indices[row] for row in local_rows], actions[local_rows]))
        worked = time.perf_counter() - began
        for worker, rows in rows_by_worker.items():
            assert worker is not None
            index_of = {self._places[indices[row]].slot: indices[row] for row in rows}
            parts.append(worker.finish_step().renumbered(index_of))
        most_steps = max(map(len, rows_by_worker.values()), default=0)
        self._time_workers(most_steps, worked, time.perf_counter() - began)
        return BatchStep.join(parts)

    def gymnasium_environment(self, index: int) -> Any:
        """Return one Gymnasium environment, which must be in this process."""
        assert self._places[index].worker is None
        return self._local.gymnasium_environment(index)

    def close(self) -> None:
        """Close all environments, and end the workers."""
        for worker in self._workers:
            worker.close()
        self._local.close()

    def _do_other_work(self, workers_are_busy: bool) -> None:
        """Do this step's share of the plan's other work."""
        if self._plan.meanwhile is not None:
            self._plan.meanwhile(workers_are_busy)

    def _time_workers(self, steps: int, worked: float, seconds: float) -> None:  # noqa: B027
        """Take note that the busiest worker had taken its `steps` after so many `seconds`.

        This process has `worked` for the first part of that time, and waited for the rest.
        """

    def _step_here(self, indices: Sequence[int], actions: Array) -> BatchStep:
        """Step the environments of this process, whose slots are their indices."""
        return self._local.step(indices, actions)


class SubprocessBatch(ParallelBatch):
    """Steps each environment in a worker of its own, like Stable-Baselines3's SubprocVecEnv.

    Each worker calls the `compute_reward` of its environment. The problem's environment stays in
    this process and is never stepped here: it only computes the rewards of relabeled goals.
    """

    def grow(self, count: int) -> None:
        while len(self) < count:
            self._workers.append(self._new_worker())
            self._places.append(Place(self._workers[-1], 0))

    @contextmanager
    def pair(self) -> Iterator[Sequence[Member]]:
        if len(self) > 1:
            yield list(map(_WorkerEnvironment, self._workers[:2]))
        else:
            with closing(self._new_worker()) as spare:
                yield list(map(_WorkerEnvironment, [*self._workers, spare]))

    def _new_worker(self) -> Worker:
        """Start a worker with one environment."""
        return Worker(self._local.recipe(1), self.env_spec, self._info_keys)


class BalancedBatch(ParallelBatch):
    """Spreads self-contained environments over this process and workers, wherever that saves time.

    All start here. If their steps prove slow enough, workers are started, and are used once they
    are ready. Each episode then runs in the place that has the least to do. An episode follows from
    its seed and actions, so neither the timing nor the place changes it.
    """

    def __init__(
        self, local: SequentialBatch, plan: CorePlan, info_keys: Sequence[str] | None
    ) -> None:
        super().__init__(local, plan, info_keys)
        self._places = [Place(None, index) for index in range(len(local))]
        self._may_start = plan.cores > 1
        self._starting: list[Worker] = []
        self._slots = 0
        """Each worker has so many environments."""
        self._timed_steps, self._timed_seconds, self._other_seconds = 0, 0.0, 0.0
        self._slowness = 1.0
        """A step takes so many times as long in a worker, which may have to share its core."""

    def grow(self, count: int) -> None:
        self._local.grow(count)
        self._places += [Place(None, index) for index in range(len(self), count)]

    def pair(self) -> AbstractContextManager[Sequence[Member]]:
        return self._local.pair()

    def reset(
        self, index: int, seed: int, task: int, options: Mapping[str, Any] | None = None
    ) -> tuple[State, dict[str, Any]]:
        """Choose the place of an environment's next episode, and start the episode there."""
        for worker in [worker for worker in self._starting if worker.has_answered()]:
            self._starting.remove(worker)
            if self._passes_trial(worker, index):
                self._workers.append(worker)
            else:
                worker.close(seconds=0)
        if self._workers:
            self._places[index] = self._least_busy_place(index)
        return super().reset(index, seed, task, options)

    def close(self) -> None:
        """Close all environments. These workers hold nothing that needs an orderly end."""
        for worker in (*self._starting, *self._workers):
            worker.close(seconds=0)
        self._local.close()

    def _do_other_work(self, workers_are_busy: bool) -> None:
        began = time.perf_counter()
        super()._do_other_work(workers_are_busy)
        self._other_seconds += _SMOOTHING * (time.perf_counter() - began - self._other_seconds)

    def _step_here(self, indices: Sequence[int], actions: Array) -> BatchStep:
        began = time.perf_counter()
        stepped = super()._step_here(indices, actions)
        self._timed_seconds += time.perf_counter() - began
        self._timed_steps += len(indices)
        if self._may_start and self._workers_would_pay():
            self._start_workers()
        return stepped

    def _time_workers(self, steps: int, worked: float, seconds: float) -> None:
        if not steps:
            # Workers that were left idle get another chance in time.
            self._slowness += _FORGETTING * (1 - self._slowness)
            return
        slowness = seconds / steps / self._step_seconds
        # Without a wait, the workers may have finished long ago.
        if seconds > _NOTICEABLE_WAIT * worked or slowness < self._slowness:
            self._slowness += _SMOOTHING * (slowness - self._slowness)

    @property
    def _step_seconds(self) -> float:
        """Return the mean time of one environment's step in this process."""
        return self._timed_seconds / self._timed_steps

    def _workers_would_pay(self) -> bool:
        """Return whether the steps are slow and many enough to be worth sending to workers."""
        return (
            self._timed_steps >= _STEPS_TO_TIME
            and self._step_seconds * len(self) >= _LEAST_ROUND_SECONDS
            and self._step_seconds * self._plan.steps >= _LEAST_PLANNED_SECONDS
        )

    def _start_workers(self) -> None:
        """Start as few workers as give each the smallest possible number of environments."""
        # Without other work, this process always takes its share of the environments.
        helps = self._plan.meanwhile is None
        self._may_start, self._slots = False, math.ceil(len(self) / (self._plan.cores - 1 + helps))
        for _ in range(math.ceil(len(self) / self._slots) - helps):
            recipe = self._local.recipe(self._slots)
            self._starting.append(
                Worker(recipe, self.env_spec, self._info_keys, self_contained=True)
            )
            self._starting[-1].request("trial_digest")

    def _passes_trial(self, worker: Worker, index: int) -> bool:
        """Return whether a new worker's trial matches that of the idle environment `index` here."""
        try:
            digest: int = worker.answer()
        except (
            Exception
        ):  # Whatever has kept the worker from starting, this process can do without.
            return False
        return digest == trial_digest(self._local, index)

    def _least_busy_place(self, index: int) -> Place:
        """Return the free place for an environment whose process would finish a step soonest."""
        taken = set(self._places) - {self._places[index]}
        costs: dict[Worker | None, float] = {None: self._step_seconds}
        costs |= dict.fromkeys(self._workers, self._slowness * self._step_seconds)
        loads = costs | {None: costs[None] + self._other_seconds}
        for worker, _ in taken:
            loads[worker] += costs[worker]
        slots = (Place(worker, slot) for worker in self._workers for slot in range(self._slots))
        free = [place for place in (*slots, Place(None, index)) if place not in taken]
        return min(free, key=lambda place: loads[place.worker])


class _WorkerEnvironment:
    """The one environment of a worker, with the methods of a `GoalEnvironment`."""

    def __init__(self, worker: Worker) -> None:
        self.env_spec = worker.env_spec
        self._worker = worker

    def reset(
        self, seed: int, task: int, options: Mapping[str, Any] | None = None
    ) -> tuple[State, dict[str, Any]]:
        """Start an episode, and return its first state and its `info`."""
        return self._worker.reset(0, seed, task, options)

    def step(self, action: Array) -> Step:
        """Take one step with an action in the learner's units."""
        self._worker.request("step", [0], action[None])
        if not (stepped := self._worker.finish_step()).indices:
            raise stepped.error or UnstableError("MuJoCo went unstable and reset itself.")
        return stepped.unstack()[0]
