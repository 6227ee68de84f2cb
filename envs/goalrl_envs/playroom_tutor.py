"""Playroom's scripted tutor."""

import math
from collections import deque
from functools import cache

from goalrl_envs.common import Array
from goalrl_envs.playroom_map import MOVES, OBJECT_AT, OBJECTS, SIZE, TOUCH, WALLS, Cell, read

_LEGEND = "@@ is the agent; k, d and c are keys, doors and chests, in capitals once touched."


def tutor_action(observation: Array, task: str) -> int:
    """Walk a shortest path to the task's first unmet need, or else to its object, and touch it."""
    return _plan(observation, task)[2]


class Commentator:
    """What a tutor that says + and - knows of the room."""

    def work_left(self, observation: Array, task: str) -> tuple[int, float] | None:
        """The objects still to touch, and the steps to the first. Less is better."""
        return _plan(observation, task)[:2] if task in OBJECTS else None

    def as_text(self, observation: Array, task: str) -> str:
        """The room, for a terminal."""
        position, flags = read(observation)
        signs = dict.fromkeys(WALLS, "##")
        for name, thing in OBJECTS.items():
            signs[thing.cell] = (name[0].upper() if name in flags else name[0]) + name[-1]
        signs[position] = "@@"
        rows = (
            "".join(signs.get((x, y), " .") for x in range(SIZE)) for y in reversed(range(SIZE))
        )
        return "\n".join([*rows, _LEGEND, f"The task is to touch {task}."])


def _plan(observation: Array, task: str) -> tuple[int, float, int]:
    position, flags = read(observation)
    untouched = [name for name in (*OBJECTS[task].needs, task) if name not in flags]
    target = OBJECTS[next(iter(untouched), task)].cell
    closed = frozenset(
        cell for cell, name in OBJECT_AT.items() if name.startswith("door") and name not in flags
    )
    # Caught in a closed door, there is no path, and touching is all that is left.
    return len(untouched), *_paths(target, closed).get(position, (math.inf, TOUCH))


@cache
def _paths(target: Cell, closed: frozenset[Cell]) -> dict[Cell, tuple[float, int]]:
    """The distance and the best action, for every cell from which the target can be reached."""
    paths: dict[Cell, tuple[float, int]] = {target: (0, TOUCH)}
    frontier = deque([target])
    while frontier:
        x, y = frontier.popleft()
        for action, (right, up) in MOVES.items():
            cell = (x - right, y - up)
            free = min(cell) >= 0 and max(cell) < SIZE and cell not in WALLS and cell not in closed
            if free and cell not in paths:
                paths[cell] = paths[x, y][0] + 1, action
                frontier.append(cell)
    return paths
