"""Tiny environments, each option of which is a habit of real ones."""

import gymnasium
import numpy as np
from gymnasium import spaces

from goalrl_envs.common import goal_space, unbounded
from goalrl_envs.task_env import TaskEnv


class Point(gymnasium.Env):
    """A point in [-1, 1]² that must come within 0.15 of its goal. Action bounds are lopsided."""

    LOW, HIGH = np.float32([2, -30]), np.float32([3, 10])

    def __init__(
        self,
        reward="sparse",
        ends_on_success=False,
        crash_beyond=np.inf,
        effort_cost=0.0,
        success_key="is_success",
        goal_moves=None,
        dtype="float64",
        discrete=False,
    ):
        self.action_space = spaces.Discrete(9) if discrete else spaces.Box(self.LOW, self.HIGH)
        box = spaces.Box(-1, 1, (2,), dtype)
        self.observation_space = goal_space(box, box)
        self.reward, self.ends_on_success, self.crash_beyond = reward, ends_on_success, crash_beyond
        self.effort_cost, self.success_key, self.goal_moves = effort_cost, success_key, goal_moves
        # Changed in place and handed out without a copy, as simulators do.
        self.position, self.goal = np.zeros((2, 2), dtype)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.position[:], self.goal[:] = self.np_random.uniform(-0.7, 0.7, (2, 2))
        return self.observe(), {}

    def step(self, action):
        assert self.action_space.contains(action)
        if isinstance(self.action_space, spaces.Discrete):
            push = np.array(divmod(action, 3)) - 1.0
        else:
            push = 2 * (action - self.LOW) / (self.HIGH - self.LOW) - 1
        self.position[:] = np.clip(self.position + 0.2 * push, -1, 1)
        self.move_goal("before paying")
        info = {"effort": float(push @ push)}
        success = bool(np.linalg.norm(self.position - self.goal) < 0.15)
        reward = self.compute_reward(self.position, self.goal, info)
        self.move_goal("after paying")
        if self.success_key:
            info[self.success_key] = success
        terminated = bool(self.position[0] > self.crash_beyond) or (
            success and self.ends_on_success
        )
        return self.observe(), reward - self.effort_cost * info["effort"], terminated, False, info

    def compute_reward(self, achieved_goal, desired_goal, info):
        assert achieved_goal.dtype == desired_goal.dtype == self.goal.dtype
        distance = np.linalg.norm(achieved_goal - desired_goal, axis=-1)
        if self.reward == "reads info":
            effort = info["effort"] if isinstance(info, dict) else [row["effort"] for row in info]
            return (distance < 0.15) - 1.0 - 0.1 * np.asarray(effort)
        if self.reward == "unbatched":
            return 0.0 if np.linalg.norm(achieved_goal - desired_goal) < 0.15 else -1.0
        met = (distance < 0.15) * 1.0
        rewards = {"sparse": met - 1, "zero-one": met, "dense": -distance}
        return (rewards | {"positive": 3 - distance, "costly": -1 - distance})[self.reward]

    def move_goal(self, moment):
        if self.goal_moves == moment and self.np_random.random() < 0.3:
            self.goal[:] = self.np_random.uniform(-0.7, 0.7, 2)

    def observe(self):
        return {
            "observation": self.position,
            "achieved_goal": self.position,
            "desired_goal": self.goal,
        }


class Counter(gymnasium.Env):
    """No goals. Observes [episode, step], pays for the last action, and ends at random."""

    observation_space = spaces.Box(0, np.inf, (2,))
    action_space = spaces.Discrete(3, start=5)

    def __init__(self, longest=6):
        self.longest = longest

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.state = np.float32([self.np_random.integers(10**6), 0])
        self.length = self.np_random.integers(1, self.longest + 1)
        return self.state, {}

    def step(self, action):
        assert self.action_space.contains(action)
        self.state[1] += 1
        return self.state, float(action == 7), self.state[1] == self.length, False, {}


class Sliders(TaskEnv):
    """Three sliders, one task each. Actions 2i and 2i + 1 move slider i down and up."""

    swapped = False
    """Set on the class to swap the two actions of slider a."""

    def __init__(self):
        parts = {name: {"goal": [index], "tolerance": 0.5} for index, name in enumerate("abc")}
        super().__init__(parts, {name: {"parts": [name]} for name in parts}, None, None)
        self.action_space = spaces.Discrete(6)
        self.observation_space = goal_space(unbounded(3), unbounded(3))
        self.ends_on_success = True

    def start_episode(self):
        self.positions = self.np_random.integers(-2, 3, 3).astype(float)
        self.goal = self.positions + self.np_random.choice([-2, -1, 1, 2], 3)

    def advance(self, action):
        slider, up = divmod(action, 2)
        self.positions[slider] += 1 if up != (self.swapped and slider == 0) else -1

    def observe(self):
        keys = ("observation", "achieved_goal", "desired_goal")
        return dict(zip(keys, np.array([self.positions, self.positions, self.goal]), strict=True))


class Magnet(gymnasium.Env):
    """A hand that carries a puck once it has come very near. Chance alone seldom gets there."""

    observation_space = goal_space(unbounded(10), unbounded(3))
    action_space = spaces.Box(-1, 1, (3,))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.hand, self.puck, self.goal = self.np_random.uniform(-1, 1, (3, 3))
        self.holding = False
        return self.observe(), {}

    def step(self, action):
        self.hand = np.clip(self.hand + 0.25 * action, -1.5, 1.5)
        self.holding |= bool(np.linalg.norm(self.hand - self.puck) < 0.15)
        if self.holding:
            self.puck = self.hand
        reward = self.compute_reward(self.puck, self.goal, {})
        return self.observe(), reward, False, False, {"is_success": reward == 0}

    def compute_reward(self, achieved_goal, desired_goal, info):
        return (np.linalg.norm(achieved_goal - desired_goal, axis=-1) < 0.25) - 1.0

    def observe(self):
        state = np.r_[self.hand, self.puck, self.puck - self.hand, self.holding]
        return {"observation": state, "achieved_goal": self.puck, "desired_goal": self.goal}


class Cue(gymnasium.Env):
    """Shows -1 or 1, then nothing. The third action earns 1 if it names the cue."""

    observation_space = spaces.Box(-1, 1, (1,))

    def __init__(self, discrete=True):
        self.action_space = spaces.Discrete(2) if discrete else spaces.Box(-1, 1, (1,))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.cue, self.steps = self.np_random.integers(2), 0
        return np.float32([2 * self.cue - 1]), {}

    def step(self, action):
        self.steps += 1
        ended = self.steps == 3
        return np.float32([0]), float(ended and np.all(action > 0) == self.cue), ended, False, {}


class Lock(gymnasium.Env):
    """Eight times action 1 earns 1. Action 0 ends the episode."""

    observation_space, action_space = spaces.Discrete(9), spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.turns = 0
        return 0, {}

    def step(self, action):
        self.turns += action
        return self.turns, float(self.turns == 8), not action or self.turns == 8, False, {}


class Doors(gymnasium.Env):
    """Door k pays k. Some are locked, which only the mask tells, and trying one is an error."""

    observation_space = spaces.Box(0, 1, (1,))
    action_space = spaces.Discrete(4, start=1)

    def __init__(self, mask=None):
        self.mask = mask

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.steps = 0
        return self.show()

    def step(self, action):
        assert self.open[action - 1] or (self.mask is not None and len(self.mask) != 4)
        self.steps += 1
        observation, info = self.show()
        ended = self.steps == 3
        return (
            observation,
            float(action),
            ended,
            False,
            {"action_mask": 0 * self.open} if ended else info,
        )

    def show(self):
        self.open = self.np_random.permutation(np.int8([1, 1, 0, 0]))
        return np.zeros(1, np.float32), {
            "action_mask": self.open if self.mask is None else self.mask
        }


gymnasium.register("Doors-v0", Doors, max_episode_steps=3)
gymnasium.register("Cue-v0", Cue)
gymnasium.register("Lock-v0", Lock)
gymnasium.register("Point-v0", Point, max_episode_steps=15, disable_env_checker=True)
gymnasium.register("Counter-v0", Counter, disable_env_checker=True)
gymnasium.register("Sliders-v0", Sliders, max_episode_steps=5)
gymnasium.register("Magnet-v0", Magnet, max_episode_steps=25)
