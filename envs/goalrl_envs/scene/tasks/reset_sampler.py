"""The reset sampler draws an episode's start state and goals, by rejection sampling."""

from collections.abc import Collection
from typing import Any

import mujoco
import numpy as np

from goalrl_envs.common import Array
from goalrl_envs.scene.inspect.inverse_kinematics import IKSolver, Pose
from goalrl_envs.scene.inspect.kinematic_tree import FREE
from goalrl_envs.scene.inspect.object_shape import Shape
from goalrl_envs.scene.inspect.scene_model import Keypoint, SceneModel
from goalrl_envs.scene.runtime.proximity import pairs_to_keep_apart
from goalrl_envs.scene.settings import SceneError, SceneSettings

_TRIES = 200
_TRIES_TOGETHER = 20
_SINKING = 0.02
# This is in tolerances. Nearer goals would be achieved by doing nothing, or by the first nudge.
MIN_GOAL_DISTANCE = 1.5
_LENGTH_IN_TOLERANCES = 3
# Objects to be grasped start this many widths from each other's sides.
_ROOM_TO_GRASP = 2


class ResetSampler:
    """This samples collision-free starts and reachable goals from the settings' boxes."""

    def __init__(
        self, scene: SceneModel, settings: SceneSettings, given: Collection[str] = ()
    ) -> None:
        """Check the boxes. Messages name only the `given` keys, which the user has set."""
        self.scene, self.settings, self._given = scene, settings, given
        moved = [keypoint for keypoint in scene.moved if keypoint.goal_joint is None]
        widths = [np.ptp(self.box("goal", keypoint), axis=0).max() for keypoint in moved]
        length = _LENGTH_IN_TOLERANCES * min(scene.tolerances.values())
        self._solver = solver = IKSolver(scene, max(length, min(widths, default=0) / 2))
        self._bases = [base for base in scene.bases if base.name not in settings.moved]
        placed = [*moved, *self._bases]
        self._widths = {
            keypoint.name: Shape.of(solver, scene.start, keypoint).width * settings.size_factors[1]
            for keypoint in placed
            if keypoint.kind == "object" and settings.grasps
        }
        """These objects start far enough from each other for the gripper to take any of them."""
        self._heights = {base.name: solver.point(scene.start, base)[2] for base in self._bases}
        solver.ignore_overlaps(
            set(filter(scene.may_overlap_by_design, solver.overlaps(scene.start)))
        )
        self._too_near = {
            keypoint.name: pairs_to_keep_apart(
                scene,
                scene.tree.subtree(scene.model.jnt_bodyid[keypoint.joints[0]]),
                scene.tolerances[keypoint.task] / 2,
            )
            for keypoint in placed
        }
        """Each moved body, with all that carries it, keeps clear of what is to be avoided."""
        self._resting = {keypoint.name for keypoint in placed if self._rests(scene.start, keypoint)}
        """These bodies must stay over their floor or table."""
        for keypoint in scene.moved:
            tolerance = settings.of("tolerance", keypoint.task)
            spans = np.abs(self.box("goal", keypoint) - self.box("start", keypoint)[::-1]).max(
                axis=0
            )
            if np.linalg.norm(spans) <= tolerance and not settings.orientation:
                key = "scene.tolerance" if "tolerance" in given else "a tolerance of"
                raise SceneError(
                    f"with {key} {tolerance}, {keypoint.name!r} starts at every goal within "
                    f"{self._describe('goal', keypoint)}."
                )
        self._down = solver.downward(scene.start, scene.tool) if settings.upright else None
        self.upright = {
            keypoint.name: solver.quaternion(scene.start, keypoint)
            for keypoint in (*scene.moved, *self._bases)
        }
        self._turns = {
            keypoint.name: self._turning_axes(keypoint)
            for keypoint in scene.moved
            if settings.orientation
        }
        # A keypoint that moves on a curve or a surface gets the nearest point of that as its goal.
        self._is_constrained = {
            keypoint.task: keypoint.freedom
            < np.count_nonzero(np.ptp(self.box("goal", keypoint), axis=0))
            for keypoint in moved
        }

    def box(self, key: str, keypoint: Keypoint) -> Array:
        """Return the low and high corners of a keypoint's "start" or "goal" box.

        A base has no task of its own, and starts below the goals of what is set on it.
        """
        is_base = keypoint.name not in self.settings.moved
        keys = (f"{'goal' if is_base else key}_{end}" for end in ("low", "high"))
        box = np.array([self.settings.of(name, keypoint.task) for name in keys])
        if is_base:
            box[:, 2] = self._heights[keypoint.name]
        return box

    def start(self, random: np.random.Generator, moved: list[Keypoint]) -> Array:
        """Return all of `qpos`, with each of the bodies, and each base, in its start box."""
        moved = [*(keypoint for keypoint in moved if keypoint.goal_joint is None), *self._bases]
        for _ in range(_TRIES_TOGETHER):
            qpos: Array | None = self.scene.start
            for number, keypoint in enumerate(moved):
                if qpos is not None:
                    qpos = self._place_randomly(random, keypoint, qpos, moved[:number])
            if qpos is not None and not self._solver.overlaps(qpos):
                return qpos
        # Many bodies seldom all miss each other by chance.
        return self._start_in_turn(random, moved)

    def with_tool_shifted(self, random: np.random.Generator, qpos: Array) -> Array:
        """Return the pose with the tool moved by up to a step and a half, if it has room there."""
        solver, settings, tool = self._solver, self.settings, self.scene.tool
        if settings.tool_step is None:
            return qpos
        point = solver.point(qpos, tool) + 1.5 * settings.tool_step * random.uniform(-1, 1, 3)
        point = np.clip(point, settings.tool_low, settings.tool_high)
        turn = solver.quaternion(qpos, tool) if settings.yaw_step else None
        pose = solver.solve(qpos, tool, point, self._down, turn)
        return qpos if pose.angle_error > 0.05 or solver.overlaps(pose.qpos) else pose.qpos

    def posed(self, qpos: Array, keypoint: Keypoint, pose: Array) -> Array:
        """Return `qpos` with a keypoint at a position, which a quaternion may follow."""
        return self._solve(qpos, keypoint, pose[:3], pose[3:] if len(pose) > 3 else None).qpos

    def forward(self, qpos: Array) -> Any:
        """Return an `MjData` with the bodies in this pose, which is valid until the next call."""
        return self._solver.forward(qpos)

    def goal(self, random: np.random.Generator, keypoint: Keypoint, start: Array) -> Array:
        """Return a goal point, followed by a quaternion if orientation counts.

        If possible, the goal is not already achieved in the pose `start`.
        """
        tolerance, found = self.settings.of("tolerance", keypoint.task), None
        start_point = self._solver.point(start, keypoint)
        for _ in range(_TRIES):
            point, quaternion = (
                self._sample_point(random, "goal", keypoint),
                self._sample_orientation(random, keypoint),
            )
            pose = self._solve(start, keypoint, point, quaternion)
            missed = (
                np.linalg.norm(pose.point - point) > tolerance / 2
                and not self._is_constrained[keypoint.task]
            )
            if (
                missed
                or not self._is_inside(pose.point, "goal", keypoint, tolerance / 2)
                or self._is_blocked(pose, keypoint)
                or self._falls(pose.qpos, "goal", keypoint)
                or self._is_near_avoided(pose.qpos, keypoint)
            ):
                continue
            point = pose.point.clip(*self.box("goal", keypoint))
            found = (
                point
                if quaternion is None
                else np.append(point, self.orientation(self._solver.forward(pose.qpos), keypoint))
            )
            if np.linalg.norm(point - start_point) >= MIN_GOAL_DISTANCE * tolerance:
                break
        if found is None:
            raise SceneError(
                f"{keypoint.name!r} can get to no point within {self._describe('goal', keypoint)}. "
                f"It starts at {start_point.round(3).tolist()}; without z, goals lie at that "
                "height."
            )
        return found

    def orientation(self, data: Any, keypoint: Keypoint) -> Array:
        """Return a keypoint's quaternion: of q and -q, the one nearer to that at the start."""
        mujoco.mju_mat2Quat(quaternion := np.empty(4), data.site_xmat[keypoint.site])
        return quaternion if quaternion @ self.upright[keypoint.name] >= 0 else -quaternion

    def _start_in_turn(self, random: np.random.Generator, moved: list[Keypoint]) -> Array:
        """Move one body after another to a free place. One that finds none stays where it is."""
        qpos, solver = self.scene.start, self._solver
        for number, keypoint in enumerate(moved):
            slack = self.settings.of("tolerance", keypoint.task) / 2
            inside = self._is_inside(solver.point(qpos, keypoint), "start", keypoint, slack)
            may_stay = (
                inside
                and not self._obstacles(qpos, keypoint)
                and not self._falls(qpos, "start", keypoint)
            )
            obstacles: list[int] = []
            for _ in range(_TRIES_TOGETHER if may_stay else _TRIES):
                if (pose := self._place_randomly(random, keypoint, qpos, moved[:number])) is None:
                    continue
                if not (obstacles := self._obstacles(pose, keypoint)):
                    qpos = pose
                    break
            else:
                if not may_stay:
                    raise self._no_start_error(keypoint, obstacles)
        if pairs := solver.overlaps(qpos):
            model = self.scene.model
            first, second = (model.body(model.geom_bodyid[geom]).name for geom in min(pairs))
            raise SceneError(f"{second!r} would start inside {first!r}. Give it another position.")
        return qpos

    def _place_randomly(
        self, random: np.random.Generator, keypoint: Keypoint, qpos: Array, others: list[Keypoint]
    ) -> Array | None:
        """Return the pose with the body at a random start, or None if it cannot be there."""
        point = self._point_apart(random, keypoint, qpos, others)
        slack = self.settings.of("tolerance", keypoint.task) / 2
        turns = self.settings.start_yaw and self.scene.model.jnt_type[keypoint.joints[0]] == FREE
        if turns:
            qpos = self._turned(random, keypoint, qpos)
        if np.linalg.norm(self._solver.point(qpos, keypoint) - point) <= 0.01 * slack:
            return qpos
        quaternion = None if keypoint.kind == "driven" or turns else self.upright[keypoint.name]
        qpos, found, _ = self._solve(qpos, keypoint, point, quaternion)
        possible = self._is_inside(found, "start", keypoint, slack)
        possible = possible and not self._is_near_avoided(qpos, keypoint)
        return qpos if possible and not self._falls(qpos, "start", keypoint) else None

    def _point_apart(
        self, random: np.random.Generator, keypoint: Keypoint, qpos: Array, others: list[Keypoint]
    ) -> Array:
        """Return a start point with room for the gripper beside the others, or else the most."""
        others = [other for other in others if other.name in self._widths]
        if keypoint.name not in self._widths or not others:
            return self._sample_point(random, "start", keypoint)
        low, high = self.box("start", keypoint)
        points = random.uniform(low, high, (_TRIES, 3))
        places = self._solver.forward(qpos).site_xpos[[other.site for other in others]]
        widths = np.array([self._widths[other.name] for other in others])
        width = self._widths[keypoint.name]
        needed = (widths + width) / 2 + _ROOM_TO_GRASP * np.minimum(widths, width)
        spare = (np.linalg.norm(points[:, None] - places, axis=2) - needed).min(axis=1)
        return np.asarray(points[spare.clip(max=0).argmax()])

    def _turned(self, random: np.random.Generator, keypoint: Keypoint, qpos: Array) -> Array:
        """Return the pose with a free body turned about the vertical by a random angle."""
        qpos, entries = qpos.copy(), self.scene.tree.positions(keypoint.joints[0])
        half = random.uniform(-1, 1) * (self.settings.start_yaw or 0) / 2
        turn = np.array([np.cos(half), 0, 0, np.sin(half)])
        mujoco.mju_mulQuat(qpos[entries][3:], turn, self.scene.start[entries][3:])
        return qpos

    def _is_near_avoided(self, qpos: Array, keypoint: Keypoint) -> bool:
        """Return whether a pose has a moved body within half a tolerance of something avoided."""
        pairs = self._too_near[keypoint.name]
        return bool(self.settings.avoid and pairs.near(self._solver.forward(qpos)))

    def _obstacles(self, qpos: Array, keypoint: Keypoint) -> list[int]:
        """Return the bodies that the keypoint's body, or one that moves with it, penetrates."""
        model = self.scene.model
        moving = self.scene.tree.subtree(model.jnt_bodyid[keypoint.joints[0]])
        pairs = (model.geom_bodyid[list(pair)] for pair in sorted(self._solver.overlaps(qpos)))
        return [other for pair in pairs for body, other in (pair, pair[::-1]) if body in moving]

    def _no_start_error(self, keypoint: Keypoint, obstacles: list[int]) -> SceneError:
        """Return the error for a body for which no start was found."""
        cause = "it cannot get there, or would fall"
        if obstacles:
            cause = f"it would be inside {self.scene.model.body(obstacles[0]).name!r}"
        return SceneError(
            f"found no start for {keypoint.name!r} within {self._describe('start', keypoint)}: "
            f"{cause}."
        )

    def _describe(self, key: str, keypoint: Keypoint) -> str:
        """Return a box's corners for a message, with its keys if the user set them."""
        low, high = self.box(key, keypoint).tolist()
        named = f"scene.{key}_low and scene.{key}_high, " * (f"{key}_low" in self._given)
        return f"{named}{low} to {high}"

    def _rests(self, qpos: Array, keypoint: Keypoint) -> bool:
        """Return whether a free object would touch something fixed if it sank a little."""
        model, tree = self.scene.model, self.scene.tree
        if keypoint.kind != "object" or model.jnt_type[keypoint.joints[0]] != FREE:
            return False
        sunk = qpos.copy()
        sunk[model.jnt_qposadr[keypoint.joints[0]] + 2] -= _SINKING * self._solver.length
        mujoco.mj_collision(model, data := self._solver.forward(sunk))
        bodies = model.geom_bodyid[data.contact.geom]
        is_object = np.isin(bodies, tree.subtree(model.jnt_bodyid[keypoint.joints[0]]))
        return bool((is_object & tree.static[bodies[:, ::-1]]).any())

    def _falls(self, qpos: Array, key: str, keypoint: Keypoint) -> bool:
        """Return whether an object that should rest on a surface has nothing below it."""
        level = not np.ptp(self.box(key, keypoint)[:, 2])
        return level and keypoint.name in self._resting and not self._rests(qpos, keypoint)

    def _sample_point(self, random: np.random.Generator, key: str, keypoint: Keypoint) -> Array:
        """Return a uniformly random point in a keypoint's "start" or "goal" box."""
        low, high = self.box(key, keypoint)
        return np.asarray(random.uniform(low, high))

    def _solve(
        self, qpos: Array, keypoint: Keypoint, point: Array, quaternion: Array | None
    ) -> Pose:
        """Solve IK for a keypoint, and keep the tool upright if the settings ask for that."""
        return self._solver.solve(
            qpos, keypoint, point, self._down if keypoint is self.scene.tool else None, quaternion
        )

    def _is_inside(self, point: Array, key: str, keypoint: Keypoint, slack: float) -> bool:
        """Return whether a point is within `slack` of a keypoint's "start" or "goal" box."""
        return bool(np.linalg.norm(point - point.clip(*self.box(key, keypoint))) <= slack)

    def _is_blocked(self, pose: Pose, keypoint: Keypoint) -> bool:
        """Return whether a goal pose is in collision. For an object, only fixed bodies count."""
        tree = self.scene.tree
        if keypoint.kind == "object":
            return self._solver.collides(pose.qpos, ~(tree.robot | tree.static), tree.static)
        return self._solver.is_blocked(pose.qpos)

    def _turning_axes(self, keypoint: Keypoint) -> Array:
        """Return the axes that a goal may turn about. What rests on a surface only yaws."""
        able = np.abs(self._solver.jacobian(self.scene.start, keypoint)[3:]).max(axis=1) > 1e-6
        axes = (
            able & [False, False, True]
            if keypoint.kind != "driven" and len(keypoint.dofs) > 1
            else able
        )
        if not axes.any():
            raise SceneError(f"scene.orientation is set, but nothing can turn {keypoint.name!r}.")
        return np.asarray(axes)

    def _sample_orientation(self, random: np.random.Generator, keypoint: Keypoint) -> Array | None:
        """Return a random goal orientation, or None if orientation does not count."""
        if keypoint.name not in self._turns:
            return None
        axis = random.normal(size=3) * self._turns[keypoint.name]
        turn, quaternion = np.empty(4), np.empty(4)
        mujoco.mju_axisAngle2Quat(
            turn, axis / np.linalg.norm(axis), random.uniform(0, self.settings.turn)
        )
        mujoco.mju_mulQuat(quaternion, turn, self.upright[keypoint.name])
        return quaternion
