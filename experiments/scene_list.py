"""The scenes that are measured. MENAGERIE names a clone of google-deepmind/mujoco_menagerie."""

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
    "panda-reach": (PANDA, {"move": "hand"}, 10_000),
    "so-arm100-reach": (SO_ARM100, {"move": "Fixed_Jaw"}, 10_000),
    "ur5e-push": (UR5E, CUBE | {"tool": "attachment_site"}, 100_000),
    "panda-push": (PANDA, CUBE | {"tool": "hand"}, 100_000),
    "arm-cube": (EXAMPLES / "arm.xml", CUBE | {"tool": "palm"}, 100_000),
    "gantry": (EXAMPLES / "gantry.xml", {"move": "puck"}, 40_000),
    "planar-arm": (EXAMPLES / "planar_arm.xml", {"move": "puck"}, 100_000),
    "rover": (EXAMPLES / "rover.xml", {"move": "base"}, 60_000),
}


def scene_settings(name, **more):
    _, settings, steps = SCENES[name]
    return {"scene": settings | more, "train.steps": steps}
