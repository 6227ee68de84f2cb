"""These are the settings of a scene. Calibration fills in those that are left as None."""

import math
import os
from collections.abc import Iterable, Mapping
from difflib import get_close_matches
from typing import Annotated, Any, Final, Literal, Self

from pydantic import (
    BeforeValidator,
    Field,
    NonNegativeFloat,
    PositiveFloat,
    field_validator,
    model_validator,
)

from goalrl_envs.scene.frozen_settings import FrozenSettings, Point
from goalrl_envs.scene.vision_settings import CameraSettings, VisionSettings

Corner = Annotated[
    tuple[float, ...],
    Field(min_length=1, max_length=3),
    BeforeValidator(lambda given: (given,) if isinstance(given, int | float) else given),
]
"""A corner of a box is x, y and z. Without z, it lies at the height at which the body starts.

Where the goal is a joint's position, a corner is that one number.
"""
Range = tuple[float, float]
Factors = tuple[PositiveFloat, PositiveFloat]
Names = Annotated[tuple[str, ...], Field(min_length=1)]
Limit = PositiveFloat | Literal["off"]

OFF: Final = "off"
"""This value switches a limit off."""
BY_BODY = ("goal_low", "goal_high", "start_low", "start_high", "tolerance")
"""These keys take one value for all tasks, or a table with a value for each."""
TaskKind = Literal["reach", "push", "pick", "place", "stack", "open"]
LIFTING = ("pick", "place", "stack")
"""In these tasks the gripper bears an object's weight."""
GRASPING = (*LIFTING, "open")
"""In these tasks the policy drives the gripper, and turns the tool."""
Primitive = Literal["box", "cylinder", "sphere"]
SUPPORTS, MECHANISMS = ("platform", "bin"), ("drawer", "door", "button", "knob")
"""These ready-made objects stand still. Things go on a support, and a mechanism has a joint."""
UNITS = {"delay": "s", "position_noise": "m", "joint_offset": "rad"}
"""These randomized quantities are amounts with a unit. The others are factors."""
# These bounds catch milliseconds, millimeters and degrees.
_Seconds = Annotated[float, Field(ge=0, le=5)]
_Amount = Annotated[float, Field(ge=0, le=0.5)]
_Level = Annotated[float, Field(ge=0, le=1)]
_Count = Annotated[int, Field(ge=1, le=20)]
_SIZES = {"box": 3, "cylinder": 2, "platform": 3, "bin": 3}
_MAX_LISTED = 12


class SceneError(ValueError):
    """This error says that the model or its settings cannot make a scene."""


class ObjectSettings(FrozenSettings):
    """These settings describe an object that the scene adds to the model.

    Attributes:
        shape: A box, cylinder or sphere is a loose object. From a list of these, each episode draws
            one. The other shapes are ready-made objects that are fixed in place. An object with a
            `mesh` has the shape "mesh".
        mesh: The path of an STL or OBJ file, in place of `shape` and `size`. The object is loose,
            and collides as the mesh's convex hull.
        scale: The factor on the mesh's lengths, such as 0.001 for a file in millimeters.
        size: One half width or radius, or MuJoCo's list of half sizes, in meters. By default it
            suits the robot.
        mass: The mass in kilograms of what moves. By default a loose object is as dense as water,
            or lighter if the gripper has to hold it and could not.
        friction: The coefficient of sliding friction against all that the object touches.
        color: Its red, green and blue, from 0 to 1. By default objects are red, green, blue and
            yellow, in their order.
        position: Where the middle of a loose object lies, or of a fixed one's underside. By default
            calibration finds a place within the robot's reach.
        yaw: The angle by which a fixed object is turned about the vertical. At 0, its front looks
            toward lower x. By default it faces the robot, if its handle can be taken so.
    """

    shape: (
        Primitive
        | Literal["platform", "bin", "drawer", "door", "button", "knob", "mesh"]
        | Annotated[tuple[Primitive, ...], Field(min_length=1)]
    ) = "box"
    mesh: str | None = None
    scale: PositiveFloat | None = None
    size: PositiveFloat | tuple[PositiveFloat, ...] | None = None
    mass: PositiveFloat | None = None
    friction: PositiveFloat = 0.5
    color: tuple[_Level, _Level, _Level] | None = None
    position: Point | None = None
    yaw: float | None = None

    @property
    def shapes(self) -> tuple[str, ...]:
        """Return the shapes that the object may have, however they were given."""
        return (self.shape,) if isinstance(self.shape, str) else self.shape

    @property
    def is_loose(self) -> bool:
        """Return whether the object is free to move, and not fixed in place."""
        return self.shape not in (*SUPPORTS, *MECHANISMS)

    @model_validator(mode="before")
    @classmethod
    def _read_mesh(cls, given: Any) -> Any:
        """Give an object with a mesh the shape "mesh" by default, and read a path as text."""
        if not isinstance(given, Mapping) or (mesh := given.get("mesh")) is None:
            return given
        path = os.fspath(mesh) if isinstance(mesh, os.PathLike) else mesh
        return {"shape": "mesh", **given, "mesh": path}

    @model_validator(mode="after")
    def _check_mesh(self) -> Self:
        """Refuse a shape or a size beside a mesh, and the keys of a mesh without its file."""
        if self.mesh is not None and (self.shape != "mesh" or self.size is not None):
            raise ValueError("a mesh takes no shape and no size. To resize it, set its scale")
        if self.mesh is None and (self.shape == "mesh" or self.scale is not None):
            raise ValueError('a scale, or the shape "mesh", needs mesh, the path of a file')
        return self

    @model_validator(mode="after")
    def _check_shape(self) -> Self:
        """Refuse a list of sizes whose length does not fit the shape, or a loose object's yaw."""
        for shape in self.shapes:
            count = _SIZES.get(shape, 1)
            if isinstance(self.size, tuple) and len(self.size) not in (1, count):
                raise ValueError(f"a {shape}'s size is one number" + f", or {count}" * (count > 1))
        if self.is_loose and self.yaw is not None:
            raise ValueError("only a fixed object has a yaw. See scene.start_yaw for a loose one")
        return self


class Randomization(FrozenSettings):
    """Domain randomization gives each episode other physics, another delay and other sensor errors.

    The first six keys take the lowest and the highest factor on the model's own values, which are
    left alone by default. The last three take a range to draw from, or one number for all episodes.
    They are on by default, and 0 switches one off.

    Attributes:
        mass: The factors on every body's mass and inertia.
        friction: The factors on the friction of every contact and joint.
        damping: The factors on the damping of every joint, tendon and actuator.
        gain: The factors on every actuator's gain and bias, except for muscles.
        object_mass: The factors on the mass of the added loose objects alone.
        object_size: The factors on their lengths. Their mass stays as it is.
        delay: The seconds by which commands reach the motors late. By default it is up to 0.1,
            and at most two control periods, or 0.3 of one if a command is a speed or a torque.
        position_noise: The standard deviation of the noise on each coordinate of an object's
            observed position, in meters. Each episode adds a bias of up to that size. By default
            it is up to a third of the tolerance, and at most 0.005.
        joint_offset: The most by which the zero of each of the arm's hinges is off, in radians. By
            default it is up to 0.005, or less where that would move the tool by more than about a
            tenth of the tolerance.
    """

    mass: Factors | None = None
    friction: Factors | None = None
    damping: Factors | None = None
    gain: Factors | None = None
    object_mass: Factors | None = None
    object_size: Factors | None = None
    delay: _Seconds | tuple[_Seconds, _Seconds] | None = None
    position_noise: _Amount | tuple[_Amount, _Amount] | None = None
    joint_offset: _Amount | tuple[_Amount, _Amount] | None = None

    @property
    def ranges(self) -> dict[str, Range]:
        """Return the range of each quantity that is randomized, or has one amount above 0."""
        given = {name: ends for name, ends in self if ends is not None}
        ranges = {
            name: ends if isinstance(ends, tuple) else (ends, ends) for name, ends in given.items()
        }
        return {name: ends for name, ends in ranges.items() if any(ends)}

    @model_validator(mode="after")
    def _check_order(self) -> Self:
        """Refuse a range whose lower factor comes second."""
        for name, (low, high) in self.ranges.items():
            if low > high:
                kind = "number" if name in UNITS else "factor"
                raise ValueError(f"{name} runs from {low} to {high}. Put the lower {kind} first")
        return self


class Limits(FrozenSettings):
    """These limits keep a robot's motion gentle. Set one to "off" to lift it, or `limits` for all.

    The controller holds the speeds, and a harder contact ends the episode. An evaluated episode
    that breaks a limit is a failure. A mobile robot has no limits by default.

    Attributes:
        tool_speed: The tool's top speed, in meters a second. By default it is 0.25.
        joint_speed: The top speed for all driven joints or by joint, in radians or meters a second.
            By default an arm's hinges get 1 to 2, by its length, or less if its URDF says so.
        contact_force: The largest force of the robot on itself, a fixture or an object, in newtons.
            By default it is the arm's weight or the force of its grip, within 20 to 100, or more
            for a heavy object.
    """

    tool_speed: Limit | None = None
    joint_speed: Limit | Mapping[str, Limit] | None = None
    contact_force: Limit | None = None

    def of(self, key: str, joint: str = "") -> float:
        """Return a limit as a number, which is infinite if there is none."""
        value = getattr(self, key)
        value = value.get(joint) if isinstance(value, Mapping) else value
        return math.inf if value in (None, OFF) else float(value)

    @model_validator(mode="before")
    @classmethod
    def _read_off(cls, given: Any) -> Any:
        """Read "off" in place of the table as "off" for each limit."""
        return dict.fromkeys(cls.model_fields, OFF) if given == OFF else given


class SceneSettings(FrozenSettings):
    """These are the keys of a config's `scene` table, and the arguments of `Scene`.

    Lengths are in meters, angles in radians and positions in the world's frame. The keys from
    `goal_low` to `tolerance` also take a table with a value for each task.

    Attributes:
        file: The path of the MJCF or URDF file, or of a run's archive of it, or `menagerie:NAME`.
        gripper: A gripper's model, given as `file` is, to mount on the arm's bare flange. The names
            of its parts then begin with `gripper/`.
        sha256: The digest of both with their includes and assets, and of the objects' meshes.
            Another model is refused.
        task: What the robot is to do: "reach", "push", "pick", "place", "stack" or "open". A list
            of these trains one policy for all. An object is added if the task needs one and the
            model has none. By default the task follows from `move` and the goals.
        move: The body, site, geom or joint whose position is the goal, or several, with a task for
            each.
        on: The body or geom to place or stack the object on, for all tasks or by task.
        move_offsets: The point whose position counts, by moved body and in its frame. It is set
            to the middle of an object's geoms if those are away from its origin.
        tool: The end effector: the site, geom or body that does the work.
        tool_offset: The tool's point, in the tool's frame.
        objects: The objects to add, by name.
        floor: Whether to add a floor.
        floor_height: The height of the added floor.
        exclude: The pairs of bodies that do not collide. By default these are the robot's links
            that overlap by design, which would jam a joint.
        timestep: The seconds that one step of the physics simulates. By default it is the model's,
            and for grasping at least 0.004 if the grasp holds at that.
        firm_contacts: Whether friction cones are elliptic and objects are hard, so that a grasp
            neither creeps nor sinks in. By default they are, for grasping.
        rolling_friction: Whether those contacts also resist rolling. By default they do if fingers
            that are only meshes have to lift an object, which would rock between them.
        convex_pieces: The number of pieces to cut a concave mesh into, along its x, y and z, by
            mesh. MuJoCo would collide with its convex hull. By default jaws and containers are cut.
        gravity_compensation: Whether the motors hold up the links' weight, within their limits.
        goal_low: The lower corner of the box in which goals lie.
        goal_high: The upper corner of that box.
        start_low: The lower corner of the box in which the moved body starts.
        start_high: The upper corner of that box.
        tolerance: The distance within which a goal is achieved.
        release_distance: How far the tool has to move away from an object that it has set down.
        start_yaw: The largest angle by which a loose object starts turned about the vertical. By
            default it is any angle for grasping, and otherwise none.
        orientation: Whether a goal also has a quaternion (w, x, y, z).
        turn: The largest angle between the start's orientation and the goal's.
        angle_tolerance: The angle within which an orientation is achieved.
        start_pose: The joint positions at the start, by joint.
        control: Whether actions move the tool, through inverse kinematics, or the joints.
        control_period: The seconds that a step simulates, a multiple of the model's time step.
        actuators: The actuators that the policy drives. The others hold the start pose, or idle.
        coupled_joints: The joints that inverse kinematics solves together, through their equality
            constraints, tendons or other transmissions. An ordinary arm has none.
        control_ranges: The lowest and highest control by actuator, within the model's range.
        joint_steps: The most that a step changes a servo's target, for all or by actuator.
        tool_step: How far a full action moves the tool.
        yaw_step: How far a full action turns the tool about the vertical. With 0, no action does.
        grip: The controls that close and open the gripper, by actuator. One action drives them all.
        tool_low: The lower corner of the box that the tool's target stays in.
        tool_high: The upper corner of that box. An axis on which both are equal has no action.
        upright: Whether the tool keeps the tilt of its start pose.
        servos: The stiffness and damping of a PD controller, by torque motor.
        armature: The inertia to give to joints, by joint.
        limits: The limits of speed and contact force.
        speed_fraction: The fraction of the speed limits at which targets move. The rest is for
            servos that overshoot.
        avoid: The bodies or geoms that neither the robot nor an object may touch. A touch ends the
            episode as a failure.
        exploring_starts: The fraction of training episodes that start further along the way. By
            default it is 0.3 for grasping, and 0.7 if something avoided stands in the way.
        observe: The named entries of the observation, in order, such as "tool.position". By default
            they describe the task, and under joint control the robot's joints too.
        sensors: The model's sensors that the entry "sensors" holds. By default there are none under
            tool control, and otherwise all that do not read an object.
        cameras: The cameras to add, by name. They cost nothing unless `vision` uses them.
        vision: With this table, or `true` for its defaults, the policy sees images in place of
            the objects' positions.
        randomize: The ranges for domain randomization.
        proof: The verdict of the checks and the scripted trial that a new scene has to pass before
            training. It is not tried again while it has its `sha256`, and "off" skips the proof.
        notes: This is calibration's record of what it changed, in sentences. It has no effect.
    """

    file: str
    gripper: str | None = None
    sha256: Annotated[str, Field(pattern="^[0-9a-f]{64}$")] | None = None
    task: TaskKind | Annotated[tuple[TaskKind, ...], Field(min_length=1)] | None = None
    move: str | Names | None = None
    on: str | Mapping[str, str] | None = None
    move_offsets: Mapping[str, Point] | None = None
    tool: str | None = None
    tool_offset: Point | None = None
    objects: Mapping[str, ObjectSettings] = Field(default_factory=dict)
    floor: bool | None = None
    floor_height: float | None = None
    exclude: tuple[tuple[str, str], ...] | None = None
    timestep: Annotated[float, Field(ge=1e-5, le=0.05)] | None = None
    firm_contacts: bool | None = None
    rolling_friction: bool | None = None
    convex_pieces: Mapping[str, tuple[_Count, _Count, _Count]] | None = None
    gravity_compensation: bool = True

    goal_low: Corner | Mapping[str, Corner] | None = None
    goal_high: Corner | Mapping[str, Corner] | None = None
    start_low: Corner | Mapping[str, Corner] | None = None
    start_high: Corner | Mapping[str, Corner] | None = None
    tolerance: PositiveFloat | Mapping[str, PositiveFloat] | None = None
    release_distance: PositiveFloat | None = None
    start_yaw: Annotated[float, Field(ge=0, le=3.1416)] | None = None
    orientation: bool = False
    turn: Annotated[float, Field(gt=0, le=3.1416)] = 0.8
    angle_tolerance: PositiveFloat = 0.25
    start_pose: Mapping[str, float | tuple[float, ...]] | None = None

    control: Literal["tool", "joints"] | None = None
    control_period: Annotated[float, Field(gt=0, le=10)] | None = None
    actuators: Names | None = None
    coupled_joints: tuple[str, ...] | None = None
    control_ranges: Mapping[str, Range] | None = None
    joint_steps: PositiveFloat | Mapping[str, PositiveFloat] | None = None
    tool_step: PositiveFloat | None = None
    yaw_step: NonNegativeFloat | None = None
    grip: Mapping[str, Range] | None = None
    tool_low: Point | None = None
    tool_high: Point | None = None
    upright: bool | None = None
    servos: Mapping[str, Factors] | None = None
    armature: Mapping[str, PositiveFloat] | None = None
    limits: Limits = Limits()
    speed_fraction: Annotated[float, Field(gt=0, le=1)] | None = None
    avoid: tuple[str, ...] | None = None
    exploring_starts: Annotated[float, Field(ge=0, le=1)] | None = None
    observe: Names | None = None
    sensors: tuple[str, ...] | None = None
    cameras: Mapping[str, CameraSettings] | None = None
    vision: VisionSettings | None = None
    randomize: Randomization = Randomization()
    proof: Literal["passed", "cured", "unscripted", "doubtful", "off"] | None = None
    notes: tuple[str, ...] | None = None

    @field_validator("avoid", mode="before")
    @classmethod
    def _read_one_name(cls, given: Any) -> Any:
        """Read a single name as a list of one."""
        return (given,) if isinstance(given, str) else given

    @field_validator("vision", mode="before")
    @classmethod
    def _read_switch(cls, given: Any) -> Any:
        """Read true as the table with its defaults, and false as none."""
        return ({} if given else None) if isinstance(given, bool) else given

    @field_validator("grip")
    @classmethod
    def _check_grip_moves(cls, grip: Any) -> Any:
        """Refuse a grip that has the same control for closed and open."""
        for name, (closed, opened) in (grip or {}).items():
            if closed == opened:
                raise ValueError(f"{name!r} needs one control to close and another to open")
        return grip

    @property
    def moved(self) -> tuple[str, ...]:
        """Return the names in `move` as a tuple, however they were given."""
        return (self.move,) if isinstance(self.move, str) else self.move or ()

    @field_validator("task")
    @classmethod
    def _check_tasks_differ(cls, task: Any) -> Any:
        """Refuse a list that has a task twice."""
        if isinstance(task, tuple) and len(set(task)) < len(task):
            raise ValueError("it lists a task twice")
        return task

    @property
    def kinds(self) -> tuple[str, ...]:
        """Return the values in `task` as a tuple, however they were given."""
        return (self.task,) if isinstance(self.task, str) else self.task or ()

    @property
    def task_names(self) -> tuple[str, ...]:
        """Return the names of the tasks: those that `task` lists, or else the moved bodies'."""
        return self.task if isinstance(self.task, tuple) else self.moved

    @property
    def grasps(self) -> bool:
        """Return whether any task is one for the gripper."""
        return any(kind in GRASPING for kind in self.kinds)

    @property
    def lifts(self) -> bool:
        """Return whether the gripper has to lift an object in any task."""
        return any(kind in LIFTING for kind in self.kinds)

    @property
    def loose_objects(self) -> dict[str, ObjectSettings]:
        """Return those of the added objects that are free to move."""
        return {name: added for name, added in self.objects.items() if added.is_loose}

    @property
    def meshes(self) -> dict[str, str]:
        """Return the path of the mesh file, by added object that has one."""
        return {name: added.mesh for name, added in self.objects.items() if added.mesh is not None}

    @model_validator(mode="after")
    def _check_meshes_keep_their_size(self) -> Self:
        """Refuse to randomize the size of a mesh, since a renderer would not show the change."""
        if self.meshes and self.randomize.object_size is not None:
            names = list_names(list(self.meshes))
            raise ValueError(f"randomize.object_size cannot resize an object with a mesh: {names}")
        return self

    @property
    def size_factors(self) -> Range:
        """Return the lowest and the highest factor on the lengths of the added loose objects."""
        return self.randomize.object_size or (1.0, 1.0)

    def placed(self, name: str, position: Iterable[float], yaw: float | None = None) -> Self:
        """Return a copy in which an added object has a position, and a fixed one a yaw too."""
        added = self.objects[name].model_copy(update={"position": tuple(position), "yaw": yaw})
        return self.model_copy(update={"objects": {**self.objects, name: added}})

    def of(self, key: str, name: str) -> Any:
        """Return a key's value for `name`, whether the key holds one value or a table by name."""
        value = getattr(self, key)
        return value.get(name) if isinstance(value, Mapping) else value

    def filled(self, **values: Any) -> Self:
        """Return a copy that has the `values` for those keys that are still None."""
        unset = {key: value for key, value in values.items() if getattr(self, key) is None}
        return self.model_copy(update=unset)

    def noted(self, *sentences: str) -> Self:
        """Return a copy with further notes, which `train` prints when a run starts."""
        notes = tuple(dict.fromkeys((*(self.notes or ()), *sentences)))
        return self.model_copy(update={"notes": notes or None})


def unknown_name_error(key: str, kind: str, name: str, known: Iterable[str]) -> SceneError:
    """Return the error for a name that the model lacks, with similar names as a hint."""
    return SceneError(f"scene.{key}: unknown {kind} {name!r}. {name_hint(name, known)}.")


def name_hint(name: str, known: Iterable[str]) -> str:
    """Return the known names that are similar to `name`, or else the first few, as a sentence."""
    known = list(dict.fromkeys(known))
    alike = [candidate for candidate in known if name.lower() in candidate.lower()]
    near = list(dict.fromkeys([*get_close_matches(name, known, n=5, cutoff=0.5), *alike]))
    return f"Near names: {list_names(near)}" if near else f"There is: {list_names(known) or 'none'}"


def list_names(names: list[str]) -> str:
    """Return the first few names, quoted, and the number of the others."""
    rest = len(names) - _MAX_LISTED
    return ", ".join(map(repr, names[:_MAX_LISTED])) + f" and {rest} more" * (rest > 0)
