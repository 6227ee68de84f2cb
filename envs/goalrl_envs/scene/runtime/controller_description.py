"""A scene's controller, observation and episodes are exported as data, for use without goalrl."""

import math
from typing import Any

import mujoco
import numpy as np

from goalrl_envs.scene.inspect.actuators import Actuator, bias_of, limits_of, standstill_forces
from goalrl_envs.scene.inspect.kinematic_tree import FREE
from goalrl_envs.scene.inspect.scene_model import SceneModel
from goalrl_envs.scene.runtime.controller import LEAD, POSTURE_GAIN, YAW_RANGE, Controller
from goalrl_envs.scene.runtime.goal_vector import GoalVector
from goalrl_envs.scene.runtime.observer import Observer
from goalrl_envs.scene.settings import BY_BODY, SceneSettings


def describe(
    scene: SceneModel, settings: SceneSettings, observer: Observer, goals: GoalVector, substeps: int
) -> dict[str, Any]:
    """Return all that a program needs to run an exported policy, in a form that JSON can hold."""
    model, data = scene.model, mujoco.MjData(scene.model)
    data.qpos = scene.start
    (controller := Controller(scene, settings)).reset(data)
    driven = controller.arm + controller.others
    return {
        "mujoco": mujoco.__version__,
        "control_period": settings.control_period,
        "substeps": substeps,
        "control": settings.control,
        "action": [f"tool {'xyz'[axis]}" for axis in controller.axes]
        + ["tool yaw"] * bool(settings.yaw_step)
        + [actuator.name for actuator in controller.others]
        + ["grip"] * bool(settings.grip),
        "grip": _grip(scene, settings, controller),
        "lead": LEAD,
        "ramp": controller.ramp.tolist(),
        "limiter": _limiter(controller),
        "limits": settings.limits.model_dump(mode="json"),
        "avoid": list(settings.avoid or ()),
        "tool": _tool(scene, settings, controller),
        "actuators": [_actuator(scene, settings, controller, actuator) for actuator in driven],
        "held_actuators": [
            _actuator(scene, settings, controller, actuator)
            for actuator in scene.actuators
            if actuator not in driven and actuator.name not in (settings.grip or ())
        ],
        "joint_limits": {
            model.joint(joint).name: _limits(model, "jnt", joint)
            | {"qpos": int(model.jnt_qposadr[joint]), "dof": int(model.jnt_dofadr[joint])}
            for joint in scene.tree.robot_joints
        },
        "tendon_limits": {
            model.tendon(tendon).name: _limits(model, "tendon", tendon)
            for tendon in range(model.ntendon)
        },
        "gravity_compensation": _compensation(scene),
        "coupled_joints": list(settings.coupled_joints or ()),
        "armature": dict(settings.armature or {}),
        "observation": list(map(observer.describe, observer.blocks)),
        "observation_names": observer.names,
        "goal_names": goals.indices,
        "release_distance": settings.release_distance,
        "randomize": settings.randomize.ranges,
        "start": {
            "qpos": scene.start.tolist(),
            "ctrl": data.ctrl.tolist(),
            "act": data.act.tolist(),
        },
        "joints": [model.joint(joint).name for joint in range(model.njnt)],
        "tasks": [
            {
                "name": keypoint.task,
                "site": keypoint.site,
                "kind": keypoint.kind,
                "goal": goals.of_task[keypoint.task].tolist(),
                "free_qpos": int(model.jnt_qposadr[keypoint.joints[0]])
                if model.jnt_type[keypoint.joints[0]] == FREE
                else None,
            }
            | {key: settings.of(key, keypoint.task) for key in BY_BODY}
            for keypoint in scene.moved
        ],
        "angle_tolerance": settings.angle_tolerance if settings.orientation else None,
    }


def _tool(scene: SceneModel, settings: SceneSettings, controller: Controller) -> dict[str, Any]:
    """Return the end effector's site and, under tool control, the parameters of differential IK."""
    tool = {"name": scene.tool.name, "offset": settings.tool_offset, "site": scene.tool.site}
    if (diff_ik := controller.diff_ik) is None:
        return tool
    arrays = {
        "axes": diff_ik.axes,
        "low": diff_ik.low,
        "high": diff_ik.high,
        "down": diff_ik.down,
        "heading": diff_ik.heading,
        "qpos": diff_ik.coordinates.entries,
        "dofs": diff_ik.coordinates.dofs,
    }
    return (
        tool
        | {key: values.tolist() for key, values in arrays.items()}
        | {
            "step": diff_ik.step,
            "damping": diff_ik.damping,
            "tilt_weight": diff_ik.tilt_weight,
            "posture_gain": POSTURE_GAIN,
            "yaw_step": diff_ik.yaw_step,
            "yaw_range": YAW_RANGE,
            "yields_at_limits": diff_ik.yields_at_limits,
        }
    )


def _grip(scene: SceneModel, settings: SceneSettings, controller: Controller) -> Any:
    """Return the step of any grip, and its actuators with their closed and open controls."""
    if controller.grip is None:
        return None
    actuators = [
        _actuator(scene, settings, controller, actuator)
        | dict(zip(("closed", "open"), settings.of("grip", actuator.name), strict=True))
        | {"ramped": actuator in controller.ramped}
        for actuator in controller.grip.actuators
    ]
    return {"step": controller.grip.step, "actuators": actuators}


def _limiter(controller: Controller) -> dict[str, Any] | None:
    """Return what holds the arm's targets to the speed limits and above the floor, if anything."""
    if (limiter := controller.limiter) is None:
        return None
    return {
        "servos": controller.limited.tolist(),
        "qpos": limiter.coordinates.entries.tolist(),
        "dofs": limiter.coordinates.dofs.tolist(),
        "tool_move": _json_range(limiter.tool_move)[0],
        "lowest": limiter.lowest,
        "lift_damping": limiter.lift_damping,
        "bodies": limiter.bodies.tolist(),
        "outlines": limiter.outlines.tolist(),
    }


def _actuator(
    scene: SceneModel, settings: SceneSettings, controller: Controller, actuator: Actuator
) -> dict[str, Any]:
    """Return what an actuator drives, what its control means, and its limits."""
    joint = actuator.joint
    table = {
        "name": actuator.name,
        "index": actuator.number,
        "kind": actuator.kind,
        "joint": None if joint is None else scene.model.joint(joint).name,
        "unit": None if joint is None else "rad" if actuator.turns else "m",
        "control_range": _json_range(actuator.low, actuator.high),
        "gear": actuator.gear,
        "scale": actuator.scale,
        "offset": actuator.offset,
        "servo": settings.of("servos", actuator.name),
        **_forces(scene, actuator),
        "activation": _activation(scene.model, actuator.number),
        "motor": _motor(scene, actuator),
    }
    if actuator in controller.ranges:
        return table | {"action_range": list(controller.ranges[actuator])}
    if actuator not in controller.servos:
        return table
    index = controller.servos.index(actuator)
    return table | {
        "step": float(controller.steps[index]),
        "move": _json_range(controller.moves[index])[0],
        "lead": float(controller.leads[index]),
        "ramped": actuator in controller.ramped,
        "limits": _json_range(controller.low[index], controller.high[index]),
    }


def _forces(scene: SceneModel, actuator: Actuator) -> dict[str, Any]:
    """Return an actuator's force law and limits, in the units of its joint or tendon."""
    model, number, gear = scene.model, actuator.number, actuator.gear
    forces = limits_of(model, "actuator_force", number)
    if actuator.kind == "torque" and actuator.joint is not None:
        forces = standstill_forces(model, actuator).clip(*forces)
    alone = total = np.sort(forces * gear)
    tendon = None
    if actuator.joint is not None:
        total = alone.clip(*limits_of(model, "jnt_actfrc", actuator.joint))
    elif model.actuator_trntype[number] == mujoco.mjtTrn.mjTRN_TENDON.value:
        tendon = model.tendon(model.actuator_trnid[number, 0])
        # MuJoCo applies a tendon's limit before the gear.
        total = np.sort(limits_of(model, "tendon_actfrc", tendon.id).clip(*forces) * gear)
    linear = actuator.kind != "other"
    return {
        "tendon": None if tendon is None else tendon.name,
        "force_range": _json_range(*total),
        "actuator_force_range": _json_range(*alone),
        "gain": gear * model.actuator_gainprm[number, 0].item() if linear else None,
        "bias": (bias_of(model, number) * [gear, gear**2, gear**2]).tolist() if linear else None,
    }


def _activation(model: Any, number: int) -> dict[str, Any] | None:
    """Return the state that lies between an actuator's control and its force, if it has one."""
    if model.actuator_actadr[number] < 0:
        return None
    dynamics = mujoco.mjtDyn(model.actuator_dyntype[number]).name.removeprefix("mjDYN_").lower()
    filters = dynamics.startswith("filter")
    return {
        "index": int(model.actuator_actadr[number]),
        "dynamics": dynamics,
        "time_constant": model.actuator_dynprm[number, 0].item() if filters else None,
        "range": _json_range(*limits_of(model, "actuator_act", number)),
    }


def _motor(scene: SceneModel, actuator: Actuator) -> dict[str, Any] | None:
    """Return how to command a torque motor, which the scene may have given a PD controller."""
    motor, original = scene.motors[actuator.number], scene.assembly.model
    if motor.kind != "torque":
        return None
    inputs = np.clip([motor.low, motor.high], *limits_of(original, "actuator_act", motor.number))
    return {
        "control_range": _json_range(*inputs),
        "gain": motor.gear * original.actuator_gainprm[motor.number, 0].item(),
        "bias": motor.gear * bias_of(original, motor.number)[0].item(),
    }


def _limits(model: Any, kind: str, number: int) -> dict[str, Any]:
    """Return the limits of a joint or tendon: of its position, and of all its actuators' force."""
    return {
        "range": _json_range(*limits_of(model, f"{kind}_", number)),
        "force_range": _json_range(*limits_of(model, f"{kind}_actfrc", number)),
    }


def _compensation(scene: SceneModel) -> dict[str, Any] | None:
    """Return the weight that the simulation held up, and which joints held it in which way."""
    model, added = scene.model, scene.assembly.compensation
    bodies = np.flatnonzero(model.body_gravcomp * scene.tree.robot).tolist()
    if not bodies or model.opt.disableflags & mujoco.mjtDisableBit.mjDSBL_GRAVITY.value:
        return None
    joints = added.joints or sorted({joint for body in bodies for joint in scene.tree.chain(body)})
    by_motors = {model.joint(joint).name: model.jnt_actgravcomp[joint] for joint in joints}
    return {
        "source": "scene" if added.joints else "model",
        "gravity": model.opt.gravity.tolist(),
        "masses": {
            model.body(body).name: float(model.body_mass[body] * model.body_gravcomp[body])
            for body in bodies
        },
        "motor_joints": [name for name, motorized in by_motors.items() if motorized],
        "passive_joints": [name for name, motorized in by_motors.items() if not motorized],
    }


def _json_range(*ends: float) -> list[float | None]:
    """Return the ends of a range, with None for an infinite one, since JSON has no infinity."""
    return [float(end) if math.isfinite(end) else None for end in ends]
