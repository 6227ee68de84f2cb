"""A scripted controller for scenes that are driven at the tool, to show that they can be solved."""

import numpy as np

from goalrl_envs.common import Array
from goalrl_envs.scene.controller import Steering
from goalrl_envs.scene.posing import shortened

_ALIGNED, _STILL_ALIGNED = 0.3, 0.7
_ARC = 0.7


def reach(steering: Steering, goal: Array) -> Array:
    return _action(steering, goal - steering.point)


def push(
    steering: Steering, tool: Array, body: Array, goal: Array, radius: float, tolerance: float
) -> Array:
    """Circles the body at `radius` until it is behind it, and then pushes toward the goal."""
    way, offset = (goal - body)[:2], (tool - body)[:2]
    distance, gap = np.linalg.norm(way), np.linalg.norm(offset)
    behind, present = np.arctan2(-way[1], -way[0]), np.arctan2(offset[1], offset[0])
    turn = (behind - present + np.pi) % (2 * np.pi) - np.pi
    if distance < tolerance / 2:
        wanted = tool[:2]
    elif abs(turn) < (_STILL_ALIGNED if gap < 0.9 * radius else _ALIGNED):
        ahead = min(steering.step, distance / 2)
        wanted = body[:2] + way / distance * (ahead - gap * np.cos(turn))
    else:
        angle = present + np.clip(turn, -_ARC, _ARC) * (gap > 0.85 * radius)
        wanted = body[:2] + 1.1 * radius * np.array([np.cos(angle), np.sin(angle)])
    return _action(steering, np.append(wanted - steering.point[:2], 0))


def _action(steering: Steering, move: Array) -> Array:
    return shortened(move[steering.axes] / steering.step, 1)
