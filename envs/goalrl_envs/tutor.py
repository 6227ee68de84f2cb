"""Playroom's scripted tutor."""

from collections import deque
from functools import cache

from goalrl_envs.playroom import MOVES, OBJECT_AT, OBJECTS, SIZE, TOUCH, WALLS, Cell, Playroom


def tutor_action(playroom: Playroom) -> int:
    """Walk a shortest path to the task's first unmet need, or else to its object, and touch it."""
    needs = (name for name in OBJECTS[playroom.task].needs if not playroom.is_set(name))
    target = OBJECTS[next(needs, playroom.task)].cell
    closed = frozenset(
        cell
        for cell, name in OBJECT_AT.items()
        if name.startswith("door") and not playroom.is_set(name)
    )
    # Caught in a closed door, there is no path, and touching is all that is left.
    return _first_moves(target, closed).get(playroom.position, TOUCH)


@cache
def _first_moves(target: Cell, closed: frozenset[Cell]) -> dict[Cell, int]:
    """The best action in every cell from which the target can be reached."""
    actions, frontier = {target: TOUCH}, deque([target])
    while frontier:
        x, y = frontier.popleft()
        for action, (right, up) in MOVES.items():
            cell = (x - right, y - up)
            free = min(cell) >= 0 and max(cell) < SIZE and cell not in WALLS and cell not in closed
            if free and cell not in actions:
                actions[cell] = action
                frontier.append(cell)
    return actions
