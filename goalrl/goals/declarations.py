"""Parts and tasks as users and environments declare them, and the checks on them."""

from collections.abc import Mapping
from typing import Literal

from pydantic import NonNegativeFloat

from goalrl.core.errors import InputError, suggest
from goalrl.core.settings import Settings


class PartConfig(Settings):
    """A piece of the goal: entries of the environment's goal, or of its observation.

    With a `matrix`, it is that times its observation's and then its goal's entries, plus `offset`.
    """

    goal: tuple[int, ...] = ()
    observation: tuple[int, ...] = ()
    tolerance: NonNegativeFloat = 0.05
    distance: Literal["euclidean", "angle", "quaternion"] = "euclidean"
    matrix: tuple[tuple[float, ...], ...] = ()
    offset: tuple[float, ...] = ()

    @property
    def size(self) -> int:
        return len(self.matrix) or len(self.goal) + len(self.observation)


class TaskConfig(Settings):
    """A mask over parts and a source of goals. Without `parts`, the environment's own goal."""

    parts: tuple[str, ...] | None = None
    tolerance: NonNegativeFloat | None = None
    toward: tuple[str, ...] | None = None
    low: tuple[float, ...] | None = None
    high: tuple[float, ...] | None = None
    guide: str | None = None
    hand_over: NonNegativeFloat | None = None
    practice: bool | None = None

    @property
    def practiced(self) -> bool:
        """Tasks that follow another part exist to guide, so by default they get no episodes."""
        return self.toward is None if self.practice is None else self.practice


def check_declarations(
    parts: Mapping[str, PartConfig],
    tasks: Mapping[str, TaskConfig],
    observation_size: int,
    goal_size: int,
) -> None:
    """Refuse a faulty declaration, by the name of the first task that it affects."""
    for name, part in parts.items():
        if fault := _part_fault(part, observation_size, goal_size):
            users = [task for task, config in tasks.items() if name in _parts_named_by(config)]
            owner = f"task {users[0]!r}: " if users else ""
            raise InputError(f"{owner}part {name!r} {fault}")
    for name, task in tasks.items():
        fault = _mask_fault(task, parts) or _source_fault(task, parts) or _guide_fault(name, tasks)
        if fault:
            raise InputError(f"task {name!r}: {fault}")
    if not any(task.practiced for task in tasks.values()):
        raise InputError(
            f"none of the tasks {', '.join(map(repr, tasks))} is practiced. "
            "Set practice = true on one, or add a task for them to guide."
        )


def _parts_named_by(task: TaskConfig) -> tuple[str, ...]:
    return (*(task.parts or ()), *(task.toward or ()))


def _part_fault(part: PartConfig, observation_size: int, goal_size: int) -> str | None:
    if not (sources := len(part.goal) + len(part.observation)):
        return "is empty. List its entries under `goal` or `observation`."
    if part.matrix or part.offset:
        if not part.observation or {len(row) for row in part.matrix} != {sources}:
            return f"needs `observation` entries, and a `matrix` whose rows have {sources} numbers."
        if len(part.offset) not in (0, part.size):
            return f"needs one number in `offset` for each of the {part.size} rows of its `matrix`."
    elif part.goal and part.observation:
        return "has both `goal` and `observation` entries. Make two parts of it."
    for source, size in (("goal", goal_size), ("observation", observation_size)):
        for index in (indices := getattr(part, source)):
            if not 0 <= index < size:
                return f"has index {index}, outside the {source}'s {size} entries (counted from 0)."
            if indices.count(index) > 1:
                return f"lists index {index} twice."
    if part.distance == "quaternion" and part.size != 4:
        return f"has {part.size} entries, but a quaternion has 4."
    return None


def _mask_fault(task: TaskConfig, parts: Mapping[str, PartConfig]) -> str | None:
    if task.parts is None:
        for key in ("tolerance", "toward", "low", "high", "hand_over"):
            if getattr(task, key) is not None:
                return f"`{key}` needs `parts`. Without them the environment judges the task."
        return None
    if not task.parts:
        return "its mask is empty. Name a part, or leave `parts` out for the environment's goal."
    for name in _parts_named_by(task):
        if name not in parts:
            return f"unknown part {name!r}. {suggest(name, parts)}"
        if task.parts.count(name) > 1:
            return f"part {name!r} is listed twice."
    return None


def _source_fault(task: TaskConfig, parts: Mapping[str, PartConfig]) -> str | None:
    own = [parts[name] for name in task.parts or ()]
    has_box = task.low is not None or task.high is not None
    if task.toward is not None:
        sizes, targets = [part.size for part in own], [parts[name].size for name in task.toward]
        if has_box:
            return "goals come from `toward` or from `low` and `high`, not from both."
        if sizes != targets:
            return f"parts of unequal size: `parts` have {sizes} entries, `toward` {targets}."
    elif has_box:
        size = sum(part.size for part in own)
        if task.low is None or task.high is None or {len(task.low), len(task.high)} != {size}:
            return f"`low` and `high` need {size} numbers each, one per entry of its parts."
        if any(low > high for low, high in zip(task.low, task.high, strict=True)):
            return "`low` exceeds `high`."
    elif any(part.observation for part in own):
        return "observation entries need a source of goals. Give `low` and `high`, or `toward`."
    return None


def _guide_fault(name: str, tasks: Mapping[str, TaskConfig]) -> str | None:
    chain = [name]
    while (guide := tasks[chain[-1]].guide) is not None:
        if guide not in tasks:
            # Farther down the chain, the task that names it reports it.
            return f"unknown guide {guide!r}. {suggest(guide, tasks)}" if len(chain) == 1 else None
        if guide in chain:
            return f"circular guide: {' -> '.join([*chain, guide])}."
        if tasks[guide].parts is None:
            return f"its guide {guide!r} needs `parts`, to measure when it hands over."
        chain.append(guide)
    return None
