"""The seams between packages."""

from typing import Protocol, TypeVar

from goalrl.core.data import Array, Info, Outcome

Item = TypeVar("Item")


class GoalSpec(Protocol):
    """What a goal means, for batches of steps and without a simulator."""

    @property
    def masks(self) -> Array:
        """Which goal entries count, one row per task."""

    def evaluate(self, achieved: Array, desired: Array, tasks: Array, info: Info) -> Outcome:
        """Reward, success and termination for arriving at `achieved`."""

    def task_goals(self, achieved: Array, desired: Array, tasks: Array) -> Array:
        """The goal that each task pursues in a state. A guide's follows the object."""


class Curriculum(Protocol):
    """Chooses tasks. Every rank's copy is told the same results in the same order."""

    @property
    def competence(self) -> Array:
        """Each task's present chance of success."""

    def record(self, task: int, success: bool) -> None:
        """Take note of one noise-free episode."""

    def probabilities(self, available: Array) -> Array:
        """A distribution over all tasks that is zero outside the boolean mask `available`."""

    def metrics(self) -> dict[str, Array]:
        """Figures to log, each with one entry per task."""


class Communicator(Protocol):
    """Collective operations. All ranks must call them in the same order."""

    @property
    def rank(self) -> int: ...

    @property
    def size(self) -> int: ...

    def average(self, values: Array) -> None:
        """Replace a contiguous float array by its mean over ranks."""

    def gather(self, item: Item) -> list[Item]:
        """Every rank's item, in rank order, on every rank."""
