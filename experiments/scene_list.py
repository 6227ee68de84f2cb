"""The scenes that are measured.

MENAGERIE names a clone of google-deepmind/mujoco_menagerie. PUBLISHED_ARMS names a folder that
holds the unpacked wheels `so101_nexus`, `robosuite` and `ogbench`, each in a folder of that name,
and a clone of TheRobotStudio/SO-ARM100.
"""

import os
from pathlib import Path

EXAMPLES = Path(__file__).parent.parent / "examples"
MENAGERIE = Path(os.environ.get("MENAGERIE", "mujoco_menagerie"))
UR5E = MENAGERIE / "universal_robots_ur5e" / "ur5e.xml"
PANDA = MENAGERIE / "franka_emika_panda" / "panda.xml"
SO_ARM100 = MENAGERIE / "trs_so_arm100" / "so_arm100.xml"
CUBE = {"move": "cube", "objects": {"cube": {"shape": "box", "size": 0.025}}}

# Each with the steps that it gets.
SCENES = {
    "ur5e-reach": (UR5E, {"move": "attachment_site"}, 10_000),
    "ur5e-push": (UR5E, CUBE | {"tool": "attachment_site"}, 100_000),
    "panda-push": (PANDA, CUBE | {"tool": "hand"}, 100_000),
    "arm-cube": (EXAMPLES / "arm.xml", CUBE | {"tool": "palm"}, 100_000),
    "push-arm": (EXAMPLES / "arm.xml", {"task": "push"}, 40_000),
    "gantry": (EXAMPLES / "gantry.xml", {"move": "puck"}, 40_000),
    "planar-arm": (EXAMPLES / "planar_arm.xml", {"move": "puck"}, 100_000),
    "rover": (EXAMPLES / "rover.xml", {"move": "base"}, 60_000),
}

PUBLISHED = Path(os.environ.get("PUBLISHED_ARMS", "published_arms"))
SO101 = PUBLISHED / "SO-ARM100/Simulation/SO101"
ROBOSUITE = PUBLISHED / "robosuite/robosuite/models/assets/robots"
# These get no setting but the task.
PUBLISHED_ARMS = {
    "panda": PANDA,
    "ur5e": UR5E,
    "so101-menagerie": PUBLISHED / "so101_nexus/so101_nexus/assets/SO101_menagerie/so101.xml",
    "so101-mjcf": SO101 / "so101_new_calib.xml",
    "so101-urdf": SO101 / "so101_new_calib.urdf",
    "so100": SO_ARM100,
    **{
        name: ROBOSUITE / name / "robot.xml"
        for name in ("kinova3", "iiwa", "sawyer", "jaco", "xarm7")
    },
}
SCENES |= {
    f"{task}-{name}": (file, {"task": task}, steps)
    for task, steps in (("reach", 5_000), ("push", 40_000))
    for name, file in PUBLISHED_ARMS.items()
}

ROBOTIQ = PUBLISHED / "ogbench/ogbench/manipspace/descriptions/robotiq_2f85/2f85.xml"
GRASPING_ARMS = {
    "arm": (EXAMPLES / "arm.xml", {}),
    "jaw-arm": (EXAMPLES / "jaw_arm.xml", {}),
    "ur5e": (UR5E, {"gripper": str(ROBOTIQ)}),
    **{name: (file, {}) for name, file in PUBLISHED_ARMS.items() if name[:3] in ("pan", "so1")},
}
# Boxes and cylinders from 2 to 6 cm.
ASSORTED = {
    "objects": {"item": {"shape": ["box", "cylinder"], "size": 0.02, "friction": 0.8}},
    "randomize": {"object_size": [0.5, 1.5]},
}
TOWER = {"objects": {name: {"friction": 0.8} for name in ("bottom", "middle", "top")}}
GRASPING_TASKS = {
    "pick": ({"task": "pick"}, 40_000),
    "place": ({"task": "place"}, 60_000),
    "stack": ({"task": "stack"}, 200_000),
    "drawer": ({"task": "open", "move": "drawer"}, 40_000),
    "door": ({"task": "open", "move": "door"}, 40_000),
    "four-tasks": ({"task": ["reach", "push", "pick", "stack"]}, 200_000),
    "assorted": ({"task": "pick"} | ASSORTED, 100_000),
    "tower": ({"task": "stack"} | TOWER, 200_000),
}
SCENES |= {
    f"{task}-{name}": (file, settings | mounted, steps)
    for task, (settings, steps) in GRASPING_TASKS.items()
    for name, (file, mounted) in GRASPING_ARMS.items()
}


def scene_settings(name, **more):
    _, settings, steps = SCENES[name]
    return {"scene": settings | more, "train.steps": steps}
