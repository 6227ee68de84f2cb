"""The multi-task Fetch model is built from the installed assets of gymnasium-robotics."""

from importlib.util import find_spec
from pathlib import Path
from typing import Any

import mujoco

from goalrl_envs.mujoco_versions import delete

CUBE_SIZE = 0.05
CUBES = ("cube1", "cube2")
# Distractors slide about on a shelf beyond the table, where the arm cannot reach.
DISTRACTOR_CENTER = (2.2, 0.75, 0.425)

_TIMESTEP = 0.004
_CUBE_COLORS = ((0.85, 0.2, 0.15, 1), (0.15, 0.35, 0.85, 1))
# The rest of the robot hardly ever touches anything, and its meshes are slow to check.
_COLLIDING_LINKS = ("gripper_link", "l_gripper_finger_link", "r_gripper_finger_link")


def build_model(distractors: int) -> Any:
    """Return the pick-and-place model with two cubes, goal markers and the distractors' shelf."""
    package = find_spec("gymnasium_robotics")
    assert package is not None
    assert package.origin is not None
    assets = Path(package.origin).parent / "envs" / "assets" / "fetch"
    spec = mujoco.MjSpec.from_file(str(assets / "pick_and_place.xml"))
    spec.option.timestep = _TIMESTEP
    world, box = spec.worldbody, mujoco.mjtGeom.mjGEOM_BOX
    half_cube = [CUBE_SIZE / 2] * 3

    delete(spec, spec.body("object0"))
    delete(spec, spec.site("target0"))
    for body in spec.bodies:
        if body.name.startswith("robot0:") and body.name[7:] not in _COLLIDING_LINKS:
            for geom in body.geoms:
                geom.contype = geom.conaffinity = 0
    for name, color in zip(CUBES, _CUBE_COLORS, strict=True):
        cube = world.add_body(name=name)
        cube.add_joint(name=name, type=mujoco.mjtJoint.mjJNT_FREE)
        cube.add_geom(type=box, size=half_cube, mass=2, rgba=color)
        cube.add_site(name=name)
    for name, color in zip(("effector", *CUBES), ((0.2, 0.8, 0.3, 1), *_CUBE_COLORS), strict=True):
        world.add_site(name=f"{name}:goal", size=[0.02] * 3, rgba=[*color[:3], 0.5])
    # Distractors are sites, not bodies: nothing can touch them, so they need no physics.
    for number in range(1, distractors + 1):
        world.add_site(
            name=f"distractor{number}", type=box, size=half_cube, rgba=[0.5, 0.5, 0.5, 1]
        )
        world.add_site(name=f"distractor{number}:goal", size=[0.02] * 3, rgba=[0.3, 0.3, 0.3, 0.5])
    if distractors:
        x, y, _ = DISTRACTOR_CENTER
        world.add_site(type=box, pos=[x, y, 0.2], size=[0.18, 0.35, 0.2], rgba=[0.9, 0.9, 0.9, 1])

    model = spec.compile()
    for name in CUBES:
        first = model.joint(name).dofadr[0]
        model.dof_damping[first : first + 6] = 0.01
    # The weld holds the wrist on the mocap body itself, not at their offset in the file.
    model.eq_data[0, :7] = [0, 0, 0, 0, 0, 0, 1]
    return model
