"""What the arm over the table does: strike a ball beyond its reach, or push an object within it."""

import math
from typing import Any

import mujoco
import numpy as np

from goalrl_envs.common import Array
from goalrl_envs.table_arm import TABLE, TableArm, add_slides

_STRIKING_DISTANCE = 0.1


class Striker(TableArm):
    torque, start_speed, tolerance = 3.0, 0.1, 0.1
    start, goal = (0.5, -0.175), (0.15, 0.3)

    def shape_thing(self, body: Any) -> None:
        add_slides(body, damping=0.1)
        body.add_geom(size=[0.05, 0, 0], mass=0.05, conaffinity=1, rgba=[1, 1, 1, 1])

    def shape_table(self, world: Any) -> None:
        """A V behind the goal catches a ball that would else roll on through it."""
        goal = complex(*self.goal)
        way = (goal - complex(*self.start)) / math.dist(self.goal, self.start)
        for side in (1j, -1j):
            ends = goal + 0.1 * way, goal + (0.13 * side - 0.03) * way
            world.add_geom(
                type=mujoco.mjtGeom.mjGEOM_CAPSULE,
                fromto=[one for end in ends for one in (end.real, end.imag, TABLE + 0.05)],
                size=[0.015, 0, 0],
                contype=1,
                rgba=[0.85, 0.15, 0.15, 1],
            )

    def state(self) -> Array:
        return np.concatenate([super().state(), self.target])

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Any, dict[str, Any]]:
        self._closest = math.inf
        self._struck_at: Array | None = None
        return super().reset(seed=seed, options=options)

    def cost(self) -> float:
        self._closest = min(self._closest, math.dist(self.thing, self.target))
        if self._struck_at is None and math.dist(self.tip, self.thing) < _STRIKING_DISTANCE:
            self._struck_at = self.thing.copy()
        near = math.dist(self.thing, self.tip if self._struck_at is None else self._struck_at)
        return 3 * self._closest + 0.5 * near


class Pusher(TableArm):
    torque, start_speed, tolerance = 2.0, 0.005, 0.08
    start, goal = (0.25, 0.125), (0.45, -0.05)

    def shape_thing(self, body: Any) -> None:
        add_slides(body, damping=0.5)
        body.add_geom(
            type=mujoco.mjtGeom.mjGEOM_CYLINDER,
            size=[0.05, 0.05, 0],
            mass=0.02,
            conaffinity=1,
            rgba=[1, 1, 1, 1],
        )

    def cost(self) -> float:
        to_goal, to_tip = (np.abs(self.thing - other).sum() for other in (self.target, self.tip))
        return float(1.25 * to_goal + 0.5 * to_tip)
