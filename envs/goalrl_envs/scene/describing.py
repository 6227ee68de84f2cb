"""A scene's controller, observation and episodes as plain data, for use without goalrl."""

import math
from typing import Any

import mujoco

from goalrl_envs.scene.actuators import Actuator
from goalrl_envs.scene.anatomy import FREE, HINGE
from goalrl_envs.scene.controller import LEAD, POSTURE_GAIN, Controller
from goalrl_envs.scene.observing import Observer
from goalrl_envs.scene.rig import Rig
from goalrl_envs.scene.settings import BY_BODY, SceneSettings


def describe(
    rig: Rig, settings: SceneSettings, controller: Controller, observer: Observer, substeps: int
) -> dict[str, Any]:
    model, data = rig.model, mujoco.MjData(rig.model)
    data.qpos = rig.start
    Controller(rig, settings).begin(data)
    actuators = [
        _actuator(rig, settings, controller, one) for one in controller.arm + controller.others
    ]
    return {
        "mujoco": mujoco.__version__,
        "control_period": settings.control_period,
        "substeps": substeps,
        "control": settings.control,
        "action": [f"tool {'xyz'[axis]}" for axis in controller.axes]
        + [one.name for one in controller.others],
        "lead": LEAD,
        "tool": _tool(rig, settings, controller),
        "actuators": actuators,
        "observation": [block._asdict() for block in observer.blocks],
        "start": {"qpos": rig.start.tolist(), "ctrl": data.ctrl.tolist(), "act": data.act.tolist()},
        "joints": [model.joint(joint).name for joint in range(model.njnt)],
        "tasks": [
            {
                "name": spot.name,
                "site": spot.site,
                "kind": spot.kind,
                "free_qpos": int(model.jnt_qposadr[spot.joints[0]])
                if model.jnt_type[spot.joints[0]] == FREE
                else None,
            }
            | {key: settings.of(key, spot.name) for key in BY_BODY}
            for spot in rig.moved
        ],
        "angle_tolerance": settings.angle_tolerance if settings.orientation else None,
    }


def _tool(rig: Rig, settings: SceneSettings, controller: Controller) -> dict[str, Any]:
    tool = {"name": rig.tool.name, "offset": settings.tool_offset, "site": rig.tool.site}
    if (steering := controller.steering) is None:
        return tool
    arrays = {
        "axes": steering.axes,
        "low": steering.low,
        "high": steering.high,
        "down": steering.down,
        "qpos": steering.positions,
        "dofs": steering.dofs,
    }
    return (
        tool
        | {key: values.tolist() for key, values in arrays.items()}
        | {
            "step": steering.step,
            "damping": steering.damping,
            "tilt_weight": steering.tilt_weight,
            "posture_gain": POSTURE_GAIN,
        }
    )


def _actuator(
    rig: Rig, settings: SceneSettings, controller: Controller, actuator: Actuator
) -> dict[str, Any]:
    joint = actuator.joint
    turns = joint is not None and rig.model.jnt_type[joint] == HINGE
    table = {
        "name": actuator.name,
        "index": actuator.number,
        "kind": actuator.kind,
        "joint": None if joint is None else rig.model.joint(joint).name,
        "unit": None if joint is None else "rad" if turns else "m",
        "control_range": _ends(actuator.low, actuator.high),
        "gear": actuator.gear,
        "scale": actuator.scale,
        "offset": actuator.offset,
        "servo": settings.of("servos", actuator.name),
    }
    if actuator not in controller.servos:
        return table
    own = controller.servos.index(actuator)
    return table | {
        "step": float(controller.steps[own]),
        "limits": _ends(controller.low[own], controller.high[own]),
    }


def _ends(*ends: float) -> list[float | None]:
    """JSON has no infinity."""
    return [float(end) if math.isfinite(end) else None for end in ends]
