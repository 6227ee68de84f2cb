"""A seven-joint torque arm over a table, as a robot or as a person, and the frames that show it."""

from collections import deque
from typing import Any, NamedTuple

import gymnasium
import mujoco
import numpy as np
from gymnasium import spaces

from goalrl_envs.common import Array, check_render_mode, unbounded

JOINTS = 7
TABLE = -0.325
_SUBSTEPS, _FRAMES, _FRAME_SIZE, _IMAGE_SIZE = 2, 4, 48, 480
_CAMERA = {
    "lookat": np.array([0.25, -0.2, -0.2]),
    "distance": 2.0,
    "elevation": -50.0,
    "azimuth": -90.0,
}
_X, _Y, _Z = np.eye(3)


class Build(NamedTuple):
    color: tuple[float, ...]
    upper_arm: float
    forearm: float
    thickness: float
    hand: list[tuple[tuple[float, float], tuple[float, float]]]
    """Its bars, each from and to an (x, y) of the wrist's frame."""
    hand_thickness: float
    tip: float
    """How far from the wrist the middle of a thing is that lies in the hand."""


BUILDS = {
    "robot": Build(
        (0.55, 0.58, 0.62, 1),
        0.4,
        0.32,
        0.05,
        [((0, -0.1), (0, 0.1)), ((0, -0.1), (0.1, -0.1)), ((0, 0.1), (0.1, 0.1))],
        0.02,
        0.07,
    ),
    "human": Build(
        (0.87, 0.67, 0.53, 1),
        0.37,
        0.35,
        0.042,
        [((0, 0), (0.11, -0.09)), ((0, 0), (0.11, 0.09))],
        0.028,
        0.12,
    ),
}


class TableArm(gymnasium.Env[Any, Array]):
    """There is no gravity. `thing` slides over the table, and should end up at `goal`.

    With `frames`, the observation is a dictionary of the `state` and the last four images.
    """

    metadata = {"render_modes": ["rgb_array"], "render_fps": 50}  # noqa: RUF012
    torque: float
    start_speed: float
    tolerance: float
    start: tuple[float, float]
    goal: tuple[float, float]

    def __init__(
        self, body: str = "robot", frames: bool = False, render_mode: str | None = None
    ) -> None:
        if body not in BUILDS:
            raise ValueError(f"body must be 'robot' or 'human', not {body!r}")
        self.render_mode = check_render_mode(render_mode)
        spec = _arm(BUILDS[body], body == "human", self.torque)
        thing = spec.worldbody.add_body(name="thing", pos=[*self.start, TABLE + 0.05])
        self.shape_thing(thing)
        self.shape_table(spec.worldbody)
        spec.worldbody.add_site(
            name="goal",
            type=mujoco.mjtGeom.mjGEOM_CYLINDER,
            pos=[*self.goal, TABLE],
            size=[self.tolerance, 0.002, 0],
            rgba=[0.85, 0.15, 0.15, 1],
        )
        self.model = spec.compile()
        self.data = mujoco.MjData(self.model)
        self.tip, self.thing = self.data.site("tip").xpos, self.data.body("thing").xpos
        self.target = np.array([*self.goal, TABLE + 0.05])
        self._renderer: Any = None
        self._frames: deque[Array] | None = deque(maxlen=_FRAMES) if frames else None
        self.action_space = spaces.Box(-self.torque, self.torque, (JOINTS,))
        self.observation_space = state = unbounded(len(self.state()))
        if frames:
            images = spaces.Box(0, 255, (_FRAME_SIZE, _FRAME_SIZE, 3 * _FRAMES), np.uint8)
            self.observation_space = spaces.Dict(state=state, frames=images)

    def shape_thing(self, body: Any) -> None:
        raise NotImplementedError

    def shape_table(self, world: Any) -> None:
        """By default it is bare."""

    def state(self) -> Array:
        return np.concatenate(
            [self.data.qpos[:JOINTS], self.data.qvel[:JOINTS], self.tip, self.thing]
        )

    def cost(self) -> float:
        """Beside that of the action."""
        raise NotImplementedError

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Any, dict[str, Any]]:
        super().reset(seed=seed)
        mujoco.mj_resetData(self.model, self.data)
        self.data.qvel[:JOINTS] = self.np_random.uniform(
            -self.start_speed, self.start_speed, JOINTS
        )
        mujoco.mj_forward(self.model, self.data)
        return self._observe(new_frames=_FRAMES), {}

    def step(self, action: Array) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        self.data.ctrl = torques = np.clip(action, -self.torque, self.torque)
        mujoco.mj_step(self.model, self.data, _SUBSTEPS)
        # mj_step leaves the bodies where they were before its last move.
        mujoco.mj_kinematics(self.model, self.data)
        reward = -self.cost() - 0.1 * float(torques @ torques)
        distance = float(np.linalg.norm(self.thing - self.target))
        return (
            self._observe(new_frames=1),
            reward,
            False,
            False,
            {"distance": distance, "is_success": distance <= self.tolerance},
        )

    def render(self) -> Any:
        return self.render_mode and self._image()

    def close(self) -> None:
        if self._renderer is not None:
            self._renderer.close()
            self._renderer = None

    def _observe(self, new_frames: int) -> Any:
        if self._frames is None:
            return self.state()
        block = _IMAGE_SIZE // _FRAME_SIZE
        small = self._image().reshape(_FRAME_SIZE, block, _FRAME_SIZE, block, 3).mean(axis=(1, 3))
        self._frames.extend([small.astype(np.uint8)] * new_frames)
        return {"state": self.state(), "frames": np.concatenate(self._frames, axis=-1)}

    def _image(self) -> Array:
        if self._renderer is None:
            from gymnasium.envs.mujoco.mujoco_rendering import MujocoRenderer

            self._renderer = MujocoRenderer(
                self.model, self.data, _CAMERA, _IMAGE_SIZE, _IMAGE_SIZE
            )
        return np.asarray(self._renderer.render("rgb_array"))


def add_slides(body: Any, damping: float) -> None:
    for axis in (_X, _Y):
        body.add_joint(type=mujoco.mjtJoint.mjJNT_SLIDE, axis=axis, damping=damping)


def _arm(build: Build, is_human: bool, torque: float) -> Any:
    """Only the hand touches the table and the thing."""
    spec, kinds = mujoco.MjSpec(), mujoco.mjtGeom
    spec.option.timestep, spec.option.gravity, spec.compiler.degree = 0.01, [0, 0, 0], False
    spec.visual.global_.offwidth = spec.visual.global_.offheight = _IMAGE_SIZE
    spec.default.geom.condim, spec.default.geom.density = 1, 300
    spec.default.geom.contype = spec.default.geom.conaffinity = 0
    spec.worldbody.add_light(pos=[0, 0, 3], dir=[0, 0, -1], castshadow=False)
    spec.worldbody.add_geom(
        type=kinds.mjGEOM_PLANE,
        pos=[0, 0.3, TABLE],
        size=[1.2, 1.3, 0.1],
        rgba=[0.45, 0.5, 0.45, 1],
        conaffinity=1,
    )

    def bar(body: Any, start: Any, end: Any, radius: float, **others: Any) -> None:
        body.add_geom(
            type=kinds.mjGEOM_CAPSULE,
            fromto=[*start, *end],
            size=[radius, 0, 0],
            rgba=build.color,
            **others,
        )

    link = spec.worldbody.add_body(pos=[0, -0.6, 0])
    bar(link, [0, 0, -0.3], [0, 0, 0.08], 0.1)
    head = (kinds.mjGEOM_SPHERE, [0.1] * 3) if is_human else (kinds.mjGEOM_BOX, [0.07, 0.11, 0.05])
    link.add_geom(type=head[0], size=head[1], pos=[0, 0, 0.26], rgba=build.color, density=0)
    # Each joint's place on the link before, its axis, range and damping, and its link's length.
    joints = (
        (0, _Z, (-2.3, 1.7), 1.0, 0.1),
        (0.1, _Y, (-0.5, 1.4), 1.0, 0.02),
        (0, _X, (-1.5, 1.7), 0.1, build.upper_arm),
        (build.upper_arm, _Y, (-2.3, 0), 0.1, 0.02),
        (0, _X, (-1.5, 1.5), 0.1, build.forearm - 0.03),
        (build.forearm, _Y, (-1.1, 0), 0.1, 0.01),
        (0, _X, (-1.5, 1.5), 0.1, 0),
    )
    for number, (place, axis, limits, damping, length) in enumerate(joints):
        link = link.add_body(pos=[place, 0, 0])
        link.add_joint(
            name=f"joint {number}", axis=axis, range=limits, damping=damping, armature=0.04
        )
        if length:
            bar(
                link,
                [0, 0, 0],
                [length, 0, 0],
                build.thickness * (1.2 if number < 3 else 1 if number < 5 else 0.6),
            )
        motor = spec.add_actuator(target=f"joint {number}", trntype=mujoco.mjtTrn.mjTRN_JOINT)
        motor.ctrlrange = -torque, torque
    for start, end in build.hand:
        bar(link, [*start, 0], [*end, 0], build.hand_thickness, contype=1)
    link.add_site(name="tip", pos=[build.tip, 0, 0], rgba=[0, 0, 0, 0])
    return spec
