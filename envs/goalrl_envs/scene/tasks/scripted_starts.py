"""Some training episodes start further along, where the task's script has led the robot.

Chance seldom closes a gripper on an object, and hindsight learns only from objects that move. From
starts with the gripper around the object or holding it, the policy learns what a grasp is good for.
"""

from collections.abc import Callable

import numpy as np

from goalrl_envs.common import Array
from goalrl_envs.scene.tasks.staged_script import Stage, StagedScript

# This share of the starts has the gripper open around the object. In the others, the script goes
# on for up to so many steps.
_AROUND, _MOST_FURTHER = 0.35, 12
_MOST_STEPS_PER_OBJECT = 50


def advance_by_script(
    script: StagedScript, goal: Array, advance: Callable[[Array], bool], random: np.random.Generator
) -> bool:
    """Play a script up to a random point before its end, and return whether all went well.

    `advance` simulates an action, and returns False for a crash.
    """
    level = int(random.integers(script.levels))
    further = 0 if random.random() < _AROUND else random.integers(2, _MOST_FURTHER + 1)
    for _ in range(_MOST_STEPS_PER_OBJECT * script.levels):
        action = script(goal)
        further -= script.progress >= (level, Stage.CLOSING)
        if further < 0 or script.progress >= (level, Stage.FINISHING):
            return True
        if not advance(action):
            break
    return False
