"""The point, driven through every kind of action space."""

import gymnasium
import numpy as np
from gymnasium import spaces

from toys import Point

AXIS = spaces.Box(-5, 5, (1,))
SIGN = spaces.Discrete(3, start=-1)


def sign(push):
    return np.where(np.abs(push) > 0.5, np.sign(push), 0).astype(int)


# Each has a space, a function from its action to a push in [-1, 1]², and one back.
KINDS = {
    "multi-discrete": (spaces.MultiDiscrete([3, 3]), lambda a: a - 1, lambda push: sign(push) + 1),
    "uneven": (
        spaces.MultiDiscrete([[3], [5]], np.int32, start=[[-1], [-2]]),
        lambda a: a.ravel() / [1, 2],
        lambda push: np.int32([[sign(push[0])], [round(2 * push[1])]]),
    ),
    "multi-binary": (
        spaces.MultiBinary(4),
        lambda a: a[:2] - a[2:],
        lambda push: np.int8([*(push > 0.5), *(push < -0.5)]),
    ),
    "choices": (spaces.Tuple([SIGN, SIGN]), np.array, lambda push: tuple(sign(push).tolist())),
    "boxes": (
        spaces.Dict(x=AXIS, rest=spaces.Tuple([spaces.Box(0, 1, ())])),
        lambda a: np.array([a["x"][0] / 5, 2 * a["rest"][0] - 1]),
        lambda push: {"x": np.float32(5 * push[:1]), "rest": (np.float32((push[1] + 1) / 2),)},
    ),
    "mixed": (
        spaces.Dict(x=AXIS, y=SIGN),
        lambda a: np.array([a["x"][0] / 5, a["y"]]),
        lambda push: {"x": np.float32(5 * push[:1]), "y": int(sign(push[1]))},
    ),
    "whole-box": (spaces.Box(-1, 1, (2,), np.int8), np.array, lambda push: np.int8(sign(push))),
    "switches": (
        spaces.Box(0, 1, (4,), bool),
        lambda a: 1.0 * a[:2] - a[2:],
        lambda push: np.array([*(push > 0.5), *(push < -0.5)]),
    ),
    "far": (
        spaces.Box(5e6, 5e6 + 2, (2,), float),
        lambda a: a - 5e6 - 1,
        lambda push: push + 5e6 + 1,
    ),
    "unbounded": (
        spaces.Box(-np.inf, np.inf, (2,)),
        lambda a: a / 50,
        lambda p: np.float32(50 * p),
    ),
}


class Driven(Point):
    def __init__(self, kind):
        super().__init__()
        self.action_space, self.to_push, self.from_push = KINDS[kind]

    def step(self, action):
        assert self.action_space.contains(action)
        self.position[:] = np.clip(self.position + 0.2 * self.to_push(action), -1, 1)
        reward = self.compute_reward(self.position, self.goal, {})
        return self.observe(), reward, False, False, {"is_success": reward == 0}

    def expert(self, seen):
        return self.from_push(np.clip(5 * (seen["desired_goal"] - seen["observation"]), -1, 1))


class Parted(Point):
    """Its goal is a dictionary."""

    def __init__(self):
        super().__init__()
        goals = spaces.Dict(x=spaces.Box(-1, 1, (1,), float), y=spaces.Box(-1, 1, (), float))
        self.observation_space["achieved_goal"] = self.observation_space["desired_goal"] = goals

    def compute_reward(self, achieved, desired, info):
        if isinstance(achieved, dict):
            achieved, desired = (
                np.stack([one["x"][..., 0], one["y"]], -1) for one in (achieved, desired)
            )
        return super().compute_reward(achieved, desired, info)

    def observe(self):
        seen = super().observe()
        parts = {key: {"x": own[:1], "y": own[1]} for key, own in seen.items() if "goal" in key}
        return seen | parts


for toy in (Driven, Parted):
    gymnasium.register(f"{toy.__name__}-v0", toy, max_episode_steps=15, disable_env_checker=True)
