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


class Communicator(Protocol):
    """Collective operations. All ranks must call them in the same order."""

    patience: float
    """How many seconds to wait for another rank."""

    @property
    def rank(self) -> int: ...

    @property
    def size(self) -> int: ...

    def average(self, values: Array) -> None:
        """Replace a contiguous float array by its mean over ranks."""

    def gather(self, item: Item) -> list[Item]:
        """Every rank's item, in rank order, on every rank."""
