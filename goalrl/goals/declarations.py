"""The `parts` and `tasks` tables that a config or an environment declares, and their validation.

A task's goal mask marks the entries of the goal vector that the task uses.
"""

from collections.abc import Mapping
from typing import Annotated, Literal

from pydantic import BeforeValidator, NonNegativeFloat

from goalrl.core.errors import InputError, suggest
from goalrl.core.settings import Settings

_Entries = Annotated[
    tuple[int | str, ...],
    BeforeValidator(lambda given: [given] if isinstance(given, str) else given),
]


class PartConfig(Settings):
    """A part is a group of entries of the environment's goal or observation, such as a position.

    Attributes:
        goal: The part's indices in the flattened goal, counted from 0, or the names that the
            environment has for them.
        observation: The part's indices in the flattened observation, counted from 0. In a scene
            they may be names, such as "tool.position" or, for x and y alone, "tool.position[0:2]".
        tolerance: The largest distance from the desired value that counts as success.
        distance: How that distance is measured. "angle" compares radians modulo a full turn, and
            "quaternion" gives the angle between two rotations.
        matrix: A change of frame or units. The part is then this matrix times its observation
            entries followed by its goal entries, plus `offset`.
        offset: The constant term of that change.
        noise: The standard deviation of the sensor's noise on each of its entries. Smaller changes
            do not count as motion. Discovery measures it.
    """

    goal: _Entries = ()
    observation: _Entries = ()
    tolerance: NonNegativeFloat = 0.05
    distance: Literal["euclidean", "angle", "quaternion"] = "euclidean"
    matrix: tuple[tuple[float, ...], ...] = ()
    offset: tuple[float, ...] = ()
    noise: NonNegativeFloat | None = None

    @property
    def size(self) -> int:
        """Return the number of entries that the part has, after any `matrix`."""
        return len(self.matrix) or len(self.goal) + len(self.observation)


class TaskConfig(Settings):
    """A task says which parts must reach their goals, and where those goals come from.

    Attributes:
        parts: The names of the parts. A step's reward is 0 if all of them are within their
            tolerance and -1 otherwise, plus any reward that the environment gives beyond
            `compute_reward`. Without parts, the task has the environment's goal and reward.
        tolerance: A tolerance that replaces each part's.
        toward: Other parts, of the same sizes, whose current values are the goal.
        low: The lower corner of a box that goals are drawn from, with one number for each entry of
            the parts.
        high: The upper corner of that box.
        guide: The task that explores for this one in a relay. For a goal of several objects, list
            a task with `toward` for each.
        hand_over: The distance from its goal at which this task, as a guide, stops acting. By
            default it is the task's tolerance.
        practice: Whether the task gets training episodes and is evaluated. By default it does,
            unless it has `toward`.
        separate: Whether the task has an environment of its own, so that it learns from no other
            task's episodes. `env.tasks` sets this.
    """

    parts: tuple[str, ...] | None = None
    tolerance: NonNegativeFloat | None = None
    toward: tuple[str, ...] | None = None
    low: tuple[float, ...] | None = None
    high: tuple[float, ...] | None = None
    guide: str | tuple[str, ...] | None = None
    hand_over: NonNegativeFloat | None = None
    practice: bool | None = None
    separate: bool = False

    @property
    def guides(self) -> tuple[str, ...]:
        """Return the names of the task's guides, however many it has."""
        return (self.guide,) if isinstance(self.guide, str) else self.guide or ()

    @property
    def practiced(self) -> bool:
        """Return whether the task gets training episodes.

        A task with `toward` exists to guide another, so by default it gets none.
        """
        return self.toward is None if self.practice is None else self.practice


def check_declarations(
    parts: Mapping[str, PartConfig],
    tasks: Mapping[str, TaskConfig],
    observation_size: int,
    goal_size: int,
) -> None:
    """Raise `InputError` for an invalid part or task, naming the first task that it affects."""
    for name, part in parts.items():
        if fault := _find_part_fault(part, observation_size, goal_size):
            affected = [task for task, config in tasks.items() if name in _parts_named_by(config)]
            prefix = f"task {affected[0]!r}: " if affected else ""
            raise InputError(f"{prefix}part {name!r} {fault}")
    for name, task in tasks.items():
        fault = (
            _find_mask_fault(task, parts)
            or _find_goal_source_fault(task, parts)
            or _find_guide_fault([name], tasks)
            or _find_guide_list_fault(task, tasks, parts)
        )
        if fault:
            raise InputError(f"task {name!r}: {fault}")
    if not any(task.practiced for task in tasks.values()):
        raise InputError(
            f"none of the tasks {', '.join(map(repr, tasks))} is practiced. "
            "Set practice = true on one, or add a task for them to guide."
        )


def _parts_named_by(task: TaskConfig) -> tuple[str, ...]:
    """Return the names of all parts that a task refers to, in `parts` or in `toward`."""
    return (*(task.parts or ()), *(task.toward or ()))


def _find_part_fault(part: PartConfig, observation_size: int, goal_size: int) -> str | None:
    """Return what is wrong with a part, as the rest of a sentence about it, or None."""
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
            if isinstance(index, str):
                return f"names the entry {index!r}, but only an environment has names for them."
            if not 0 <= index < size:
                return f"has index {index}, outside the {source}'s {size} entries (counted from 0)."
            if indices.count(index) > 1:
                return f"lists index {index} twice."
    if part.distance == "quaternion" and part.size != 4:
        return f"has {part.size} entries, but a quaternion has 4."
    return None


def _find_mask_fault(task: TaskConfig, parts: Mapping[str, PartConfig]) -> str | None:
    """Return what is wrong with a task's list of parts, or None."""
    if task.parts is None:
        for key in ("tolerance", "toward", "low", "high", "hand_over"):
            if getattr(task, key) is not None:
                return f"`{key}` needs `parts`. Without them the task is the environment's goal."
        return None
    if not task.parts:
        return "`parts` is empty. Name a part, or leave the key out to use the environment's goal."
    for name in _parts_named_by(task):
        if name not in parts:
            return f"unknown part {name!r}. {suggest(name, parts)}"
        if task.parts.count(name) > 1:
            return f"part {name!r} is listed twice."
    return None


def _find_goal_source_fault(task: TaskConfig, parts: Mapping[str, PartConfig]) -> str | None:
    """Return what is wrong with where a task's goals come from, or None."""
    task_parts = [parts[name] for name in task.parts or ()]
    has_box = task.low is not None or task.high is not None
    if task.toward is not None:
        sizes, targets = (
            [part.size for part in task_parts],
            [parts[name].size for name in task.toward],
        )
        if has_box:
            return "goals come from `toward` or from `low` and `high`, not from both."
        if sizes != targets:
            return f"parts of unequal size: `parts` have {sizes} entries, `toward` {targets}."
    elif has_box:
        size = sum(part.size for part in task_parts)
        if task.low is None or task.high is None or {len(task.low), len(task.high)} != {size}:
            return f"`low` and `high` need {size} numbers each, one per entry of its parts."
        if any(low > high for low, high in zip(task.low, task.high, strict=True)):
            return "`low` exceeds `high`."
    elif any(part.observation for part in task_parts):
        return "parts of the observation need a source of goals. Set `low` and `high`, or `toward`."
    return None


def _find_guide_fault(chain: list[str], tasks: Mapping[str, TaskConfig]) -> str | None:
    """Return what is wrong with the guides that follow on a chain of tasks, or None."""
    for guide in tasks[chain[-1]].guides:
        if guide not in tasks:
            # Farther down the chain, the task that names it reports it.
            return f"unknown guide {guide!r}. {suggest(guide, tasks)}" if len(chain) == 1 else None
        if guide in chain:
            return f"circular guide: {' -> '.join([*chain, guide])}."
        if tasks[guide].parts is None:
            return f"its guide {guide!r} needs `parts`, to measure when it hands over."
        if len(tasks[guide].guides) > 1:
            return f"its guide {guide!r} has several guides, which only the guided task may have."
        if fault := _find_guide_fault([*chain, guide], tasks):
            return fault
    return None


def _find_guide_list_fault(
    task: TaskConfig, tasks: Mapping[str, TaskConfig], parts: Mapping[str, PartConfig]
) -> str | None:
    """Return what is wrong with a task's guides if it has several, or None."""
    if len(task.guides) < 2:
        return None
    sizes = set()
    for name in task.guides:
        guide = tasks[name]
        if task.guides.count(name) > 1:
            return f"guide {name!r} is listed twice."
        objects = [parts[part] for part in guide.toward or () if part in parts]
        if guide.guides or len(objects) != 1 or objects[0].observation:
            return (
                f"{name!r} is one of several guides, so it needs `toward` with one part of the "
                "goal, and no guide of its own."
            )
        sizes.add(objects[0].size)
    return "its guides lead to parts of different sizes." if len(sizes) > 1 else None
