"""Scripted control of the Fetch arm. Each action follows from the present state alone."""

from typing import NamedTuple

import numpy as np

from goalrl_envs.common import Array

_GAIN = 15.0
_OPEN, _CLOSED = 1.0, -1.0
_UP = np.array([0.0, 0.0, 1.0])
# The height above a cube's center at which the fingertips pass over it.
_CLEARANCE = 0.06
# A cube is 0.05 wide.
_WIDEST_GRASP = 0.056


class Scene(NamedTuple):
    gripper: Array
    opening: float
    """The distance between the fingers."""
    cube: Array
    goal: Array


def reach(scene: Scene) -> Array:
    return _move(scene.goal - scene.gripper, _CLOSED)


def push(scene: Scene) -> Array:
    """Get behind the cube, over it if need be, and shove it along the line to the goal."""
    ahead = _level(scene.goal - scene.cube)
    distance = float(np.linalg.norm(ahead))
    if distance < 0.02:
        return _move(np.zeros(3), _CLOSED)
    direction, offset = ahead / distance, scene.gripper - scene.cube
    behind, height = -float(offset @ direction), float(offset[2])
    aside = _level(offset) + behind * direction
    if behind > 0.02 and np.linalg.norm(aside) < 0.025 and height < 0.02:
        speed = min(0.5 * distance + max(behind - 0.045, 0), 0.035)
        return _move(speed * direction - 1.5 * aside - height * _UP, _CLOSED)
    to_start = -0.065 * direction - offset
    if behind > 0.045:
        return _move(to_start, _CLOSED)
    passing = height > 0.04 or np.linalg.norm(_level(offset)) > 0.09
    return _move(passing * _level(to_start) + (_CLEARANCE - height) * _UP, _CLOSED)


def pick_and_place(scene: Scene) -> Array:
    return _move(scene.goal - scene.cube, _CLOSED) if _holds(scene) else _grasp(scene)


def stack(scene: Scene) -> Array:
    """Carry the cube in an arc, so that it comes down on the other from above, and let go."""
    ahead = scene.goal - scene.cube
    distance = float(np.linalg.norm(ahead))
    if distance < (0.006 if _holds(scene) else 0.02):
        rising = scene.opening > 0.08
        return _move(rising * (scene.cube + _CLEARANCE * _UP - scene.gripper), _OPEN)
    if not _holds(scene):
        return _grasp(scene)
    apart = float(np.linalg.norm(_level(ahead)))
    blocked = ahead[2] > 0.005 and 0.02 < apart < 0.1
    return _move((not blocked) * _level(ahead) + (ahead[2] + min(apart, 0.03)) * _UP, _CLOSED)


def _holds(scene: Scene) -> bool:
    near = np.linalg.norm(scene.cube - scene.gripper) < 0.03
    return bool(near and 0.04 < scene.opening < _WIDEST_GRASP)


def _grasp(scene: Scene) -> Array:
    offset = scene.cube - scene.gripper
    if np.linalg.norm(offset) < 0.015 and scene.opening > 0.04:
        return _move(offset, _CLOSED)
    # A funnel: the nearer the gripper is to above the cube, the lower it may go.
    height = np.clip(2 * (np.linalg.norm(_level(offset)) - 0.01), 0, _CLEARANCE)
    return _move(offset + height * _UP, _OPEN)


def _level(vector: Array) -> Array:
    return np.array([vector[0], vector[1], 0.0])


def _move(displacement: Array, fingers: float) -> Array:
    """Too long a move is shortened as a whole, so that it keeps its direction."""
    movement = _GAIN * displacement
    return np.append(movement / max(np.abs(movement).max(), 1), fingers).astype(np.float32)
