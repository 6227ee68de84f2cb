"""Other packages' environments whose tasks need saying."""

from typing import Any

import gymnasium


def adapted(environment: gymnasium.Env[Any, Any]) -> gymnasium.Env[Any, Any]:
    # By name, because importing the class would load MuJoCo.
    kinds = {f"{kind.__module__}.{kind.__name__}" for kind in type(environment.unwrapped).__mro__}
    kitchen = "gymnasium_robotics.envs.franka_kitchen.kitchen_env.KitchenEnv"
    if kitchen not in kinds or environment.has_wrapper_attr("goal_tasks"):
        return environment
    from goalrl_envs.kitchen import KitchenTasks

    return KitchenTasks(environment)
