"""This table restates the success condition of each of Meta-World's tasks as a goal.

A goal is a point that has to come within a tolerance of a target. The tests check it against the
benchmark's own success flag.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from goalrl_envs.common import Array

Reading = Callable[[Any, Array], Any]
"""A reading is a function of a task's simulator and of its observation."""
OBJECT, SECOND_OBJECT = slice(4, 7), slice(11, 14)
_X, _Y, _Z = (1, 0, 0), (0, 1, 0), (0, 0, 1)
_MARGIN = 0.02


def _hand(simulator: Any, _: Array) -> Any:
    """Return the point between the fingertips."""
    return simulator.tcp_center


def _site(name: str) -> Reading:
    """Return a reading of a site's position."""
    return lambda simulator, _: simulator.data.site(name).xpos


def _joint(simulator: Any, name: str) -> float:
    """Return a joint's position."""
    return float(simulator.data.joint(name).qpos[0])


def _holds_stick(simulator: Any, observation: Array) -> bool:
    """Return whether the gripper has lifted the stick."""
    is_lifted = observation[OBJECT][2] - 0.01 > simulator.stick_init_pos[2]
    return bool(is_lifted and observation[3] > 0 and simulator.touching_main_object)


def _is_inserted(simulator: Any, observation: Array) -> bool:
    """Return whether the stick is through the handle."""
    end = simulator.data.site("stick_end").xpos
    return bool(simulator._stick_is_inserted(observation[SECOND_OBJECT], end))


class Goal(NamedTuple):
    """This says when a task is done.

    Attributes:
        tolerance: The largest distance between the point and the target that is a success.
        weights: The factor on each axis of that distance. An axis with 0 does not count.
        point: The point that is judged.
        target: Where it has to be.
        condition: Anything else that has to hold.
    """

    tolerance: float
    weights: tuple[float, float, float] = (1, 1, 1)
    point: Reading = lambda _, observation: observation[OBJECT]
    target: Reading = lambda simulator, _: simulator._target_pos
    condition: Reading | None = None

    @property
    def moves_object(self) -> bool:
        """Return whether the task is about an object, and not about the hand itself."""
        return self.point is not _hand


def _beyond(axis: tuple[int, int, int], value: Reading, threshold: Reading) -> Goal:
    """Return the goal that a number exceeds a threshold, by any amount."""

    def target(simulator: Any, observation: Array) -> Array:
        return np.full(3, threshold(simulator, observation) + _MARGIN)

    def point(simulator: Any, observation: Array) -> Array:
        return np.asarray(np.minimum(value(simulator, observation), target(simulator, observation)))

    return Goal(_MARGIN, axis, point, target)


def _second_object(_: Any, observation: Array) -> Array:
    """Return the position of the object that a tool is used on."""
    return observation[SECOND_OBJECT]


_NEAR_TARGET = {
    0.03: "drawer-open",
    0.05: "bin-picking hand-insert push sweep",
    0.065: "drawer-close",
    0.07: """dial-turn faucet-close peg-unplug-side pick-out-of-hole pick-place pick-place-wall
        plate-slide plate-slide-back plate-slide-back-side plate-slide-side push-back push-wall
        shelf-place""",
    0.08: "box-close door-close handle-pull-side",
}
_GOALS = {name: Goal(limit) for limit, names in _NEAR_TARGET.items() for name in names.split()} | {
    "assembly": Goal(
        0.02,
        (1, 1, 0),
        _site("RoundNut"),
        condition=lambda simulator, _: (
            simulator.data.site("RoundNut").xpos[2] < simulator._target_pos[2]
        ),
    ),
    "basketball": Goal(
        0.08, (1, 1, 2), target=lambda simulator, _: np.append(simulator._target_pos[:2], 0.3)
    ),
    "button-press": Goal(0.02, _Y),
    "button-press-topdown": Goal(0.024, _Z),
    "button-press-topdown-wall": Goal(0.024, _Z),
    "button-press-wall": Goal(0.03, _Y),
    "coffee-button": Goal(0.02, _Y),
    "coffee-pull": Goal(0.07),
    "coffee-push": Goal(0.07),
    "disassemble": _beyond(
        _Z, lambda _, seen: seen[OBJECT][2], lambda simulator, _: simulator._target_pos[2]
    ),
    "door-lock": Goal(0.02, _Z),
    "door-open": Goal(0.08, _X),
    "door-unlock": Goal(0.02, _X),
    "faucet-open": Goal(0.07, point=lambda _, seen: np.add(seen[OBJECT], [-0.04, 0, 0.03])),
    "hammer": _beyond(
        _Y, lambda simulator, _: _joint(simulator, "NailSlideJoint"), lambda *_: 0.09
    ),
    "handle-press": Goal(0.02, _Z),
    "handle-press-side": Goal(0.02, _Z),
    "handle-pull": Goal(0.05, _Z),
    # The lever is 0.2 m long, so these are lengths of arc.
    "lever-pull": Goal(
        0.2 * np.pi / 24,
        _Z,
        lambda simulator, _: np.full(3, -0.2 * _joint(simulator, "LeverAxis")),
        lambda *_: np.full(3, 0.2 * np.pi / 2),
    ),
    "peg-insert-side": Goal(0.07, (1, 2, 2), _site("pegHead")),
    "reach": Goal(0.05, point=_hand),
    "reach-wall": Goal(0.05, point=_hand),
    "soccer": Goal(0.07),
    "stick-pull": Goal(0.12, point=_second_object, condition=_is_inserted),
    "stick-push": Goal(0.12, point=_second_object, condition=_holds_stick),
    "sweep-into": Goal(0.05, (1, 1, 0)),
    "window-close": Goal(0.05, _X),
    "window-open": Goal(0.05, _X),
}
GOALS = {f"{name}-v3": goal for name, goal in sorted(_GOALS.items())}
