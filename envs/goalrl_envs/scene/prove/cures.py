"""These are the usual cures for a scene that fails its proof. None changes what the user set."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from goalrl_envs.scene.calibrate.rounding import round_point
from goalrl_envs.scene.inspect.inverse_kinematics import IKSolver
from goalrl_envs.scene.inspect.scene_model import SceneModel
from goalrl_envs.scene.inspect.workspace import Workspace
from goalrl_envs.scene.prove.finding import GRASP, SCRIPT, Finding
from goalrl_envs.scene.prove.mechanism import UNSTABLE, Mechanism
from goalrl_envs.scene.settings import SceneSettings

# Calibration stops at half of these seconds, which is too short for a very slow arm.
_LONGEST_PERIOD = 1.0
_POSES_TRIED = 40
_TIMESTEPS = (0.002, 0.001)
# An object is moved this fraction of the way toward the arm's base.
_NEARER = 0.2


class Cure(NamedTuple):
    """A cure is a change of settings, with a clause that says what it is."""

    changes: dict[str, Any]
    description: str


def find_cures(
    given: SceneSettings, measured: SceneSettings, scene: SceneModel, problem: Finding
) -> Iterator[Cure]:
    """Yield the cures that may help with a problem, given the user's and the complete settings."""
    if problem.jamming is not None and given.exclude is None:
        first, second = problem.jamming
        yield Cure(
            {"exclude": (*(measured.exclude or ()), problem.jamming)},
            f"{first!r} and {second!r} do not collide (scene.exclude)",
        )
    if measured.grasps and (problem.name == GRASP or UNSTABLE in problem.message):
        yield from _shorter_timestep(given, measured)
    if problem.name == SCRIPT:
        yield from () if measured.grasps else _another_tool(given, scene)
        yield from _longer_period(given, measured)
    if problem.name in (SCRIPT, "strength") or problem.jamming is not None:
        yield from _another_start(given, measured, scene)


def _another_tool(given: SceneSettings, scene: SceneModel) -> Iterator[Cure]:
    """Yield another point of the hand to push with: its outermost site, or else its body."""
    if given.tool or given.tool_offset or _reaches(scene) or scene.working_arm is None:
        return
    model, arm, data = scene.model, scene.working_arm, IKSolver(scene, 1).forward(scene.start)
    hand = scene.tree.subtree(model.jnt_bodyid[arm.joints[-1]])
    sites = [model.site(site) for site in np.flatnonzero(np.isin(model.site_bodyid, hand))]
    sites = [site for site in sites if site.name and not site.name.startswith("goalrl/")]
    wrist = data.xanchor[arm.joints[-1]]
    sites.sort(key=lambda site: -np.linalg.norm(data.site_xpos[site.id] - wrist))
    names = [*(site.name for site in sites), model.body(arm.hand).name]
    for name in [name for name in names if name != scene.tool.name][:1]:
        yield Cure({"tool": name}, f"the tool is {name!r} (scene.tool)")


def _reaches(scene: SceneModel) -> bool:
    """Return whether the tool's own position is a goal."""
    return any(keypoint is scene.tool for keypoint in scene.moved)


def _shorter_timestep(given: SceneSettings, measured: SceneSettings) -> Iterator[Cure]:
    """Yield shorter time steps, at which a held object slips less."""
    for timestep in _TIMESTEPS if given.timestep is None else ():
        if timestep < (measured.timestep or 0):
            yield Cure({"timestep": timestep}, f"the time step is {timestep:g} s (scene.timestep)")


def _longer_period(given: SceneSettings, measured: SceneSettings) -> Iterator[Cure]:
    """Yield twice the control period, in which slow servos catch up and impacts are softer."""
    assert measured.control_period is not None
    if given.control_period is None and measured.control_period < _LONGEST_PERIOD:
        period = round(2 * measured.control_period, 9)
        yield Cure({"control_period": period}, f"a step takes {period:g} s (scene.control_period)")


def _another_start(
    given: SceneSettings, measured: SceneSettings, scene: SceneModel
) -> Iterator[Cure]:
    """Yield a place for the objects nearer to the base, or a start pose that the arm can hold."""
    if given.start_pose or given.start_low or given.goal_low or scene.tool.kind != "driven":
        return
    solver = IKSolver(scene, 3 * min(scene.tolerances.values()))
    if _reaches(scene) and not measured.grasps:
        mechanism, tree = Mechanism(scene, measured), scene.tree
        workspace = Workspace(solver, scene.tool, scene.start)
        # An arm that is blocked in every pose has no workspace.
        poses = workspace.most_dexterous(_POSES_TRIED) if workspace.size else []
        others = (pose for pose in poses if not np.allclose(pose, scene.start))
        if (pose := next((pose for pose in others if not mechanism.overload(pose)), None)) is None:
            return
        start = {
            scene.model.joint(joint).name: np.squeeze(pose[tree.positions(joint)]).round(4).tolist()
            for joint in scene.tool.joints
        }
        yield Cure({"start_pose": start}, "the arm starts in another pose (scene.start_pose)")
    elif measured.objects and all(added.position is None for added in given.objects.values()):
        base = solver.forward(scene.start).xanchor[scene.tool.joints[0]]
        objects = {}
        for name, added in measured.objects.items():
            position = np.array(added.position)
            position[:2] += _NEARER * (base - position)[:2]
            objects[name] = added.model_copy(update={"position": round_point(position)})
        yield Cure({"objects": objects}, "objects start nearer to the arm's base (scene.objects)")
