"""These checks find angles and lengths that look as if they were written in another unit."""

from pathlib import Path

import mujoco
import numpy as np

from goalrl_envs.scene.inspect.kinematic_tree import HINGE, SLIDE, TURN_AS_DEGREES, KinematicTree
from goalrl_envs.scene.inspect.scene_model import TOOL_SITE, Assembly
from goalrl_envs.scene.load.spec_loader import open_model
from goalrl_envs.scene.prove.finding import Finding

# Read as radians, a limit in degrees lies between these. Larger ones stand for no limit at all.
_DEGREES_AS_RADIANS = (20, 360)
# No arm is this many meters long, and even a small one is longer if its millimeters count as such.
_TOO_LONG = 50


def check_units(assembly: Assembly, file: str) -> Finding:
    """Return a fault if the sizes or the ranges of the tool's joints are in the wrong unit."""
    model = assembly.model
    tree, tool = KinematicTree(model), int(model.site(TOOL_SITE).bodyid[0])
    joints = [joint for joint in tree.chain(tool) if model.jnt_limited[joint]]
    joints = [joint for joint in joints if joint in tree.driven_joints]
    cause = _wrong_length(tree, assembly, joints) or _wrong_angle(tree, joints, file)
    if cause is None:
        return Finding("units", "ok", "lengths look like meters, and ranges like their unit.")
    return Finding("units", "fault", cause)


def _wrong_length(tree: KinematicTree, assembly: Assembly, joints: list[int]) -> str | None:
    """Return why the model seems to be in millimeters, or None."""
    model, data = tree.model, mujoco.MjData(tree.model)
    data.qpos = assembly.home
    mujoco.mj_kinematics(model, data)
    size = float(np.ptp(tree.outline(data, tree.robot_bodies), axis=0).max())
    if size > _TOO_LONG:
        spacing = np.ptp(data.xanchor[tree.robot_joints], axis=0).max()
        if spacing < size / _TOO_LONG and model.nmesh:
            return (
                f"the robot's geoms span {size:,.0f} m, and its joints {spacing:.2g} m, so its "
                'meshes seem to be in millimeters. Give them scale="0.001 0.001 0.001".'
            )
        return (
            f"the robot is {size:,.0f} m long, so its lengths seem to be in millimeters. Write "
            "them in meters."
        )
    for joint in (joint for joint in joints if model.jnt_type[joint] == SLIDE):
        if (stroke := np.ptp(model.jnt_range[joint])) > _TOO_LONG * max(size, 1):
            return (
                f"the slide {model.joint(joint).name!r} runs over {stroke:,.0f} m on a robot of "
                f"{size:.2g} m, so its range seems to be in millimeters. Write it in meters."
            )
    return None


def _wrong_angle(tree: KinematicTree, joints: list[int], file: str) -> str | None:
    """Return why most of the hinges' ranges seem to be in the other unit of angle, or None."""
    model = tree.model
    hinges = np.array([joint for joint in joints if model.jnt_type[joint] == HINGE], int)
    ends = np.abs(model.jnt_range[hinges]).max(axis=1)
    least, most = _DEGREES_AS_RADIANS
    narrow, wide = hinges[ends < TURN_AS_DEGREES], hinges[(ends >= least) & (ends <= most)]
    if 2 * len(suspects := max(narrow, wide, key=len)) <= len(hinges):
        return None
    with open_model(Path(file)) as robot:
        in_degrees, is_urdf = robot.spec.compiler.degree and not robot.is_urdf, robot.is_urdf
    joint = model.joint(suspects[0])
    count = f"{len(suspects)} of the arm's {len(hinges)} hinges with a range"
    if suspects is narrow and in_degrees:
        low, high = np.degrees(joint.range)
        return (
            f"{count} turn by only a few degrees, such as {joint.name!r} from {low:.3g} to "
            f"{high:.3g}. The ranges seem to be radians, and MJCF reads degrees by default. Add "
            '<compiler angle="radian"/> to the model.'
        )
    if suspects is wide and not in_degrees:
        low, high = joint.range
        cure = "A URDF takes radians." if is_urdf else 'Write radians, or set angle="degree".'
        return (
            f"{count} make many turns, such as {joint.name!r} from {low:.3g} to {high:.3g} "
            f"radians. The ranges seem to be degrees. {cure}"
        )
    return None
