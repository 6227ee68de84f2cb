"""Vector environments, each with the plain environment that it stands for."""

import gymnasium
import numpy as np
from gymnasium.vector import AutoresetMode, VectorEnv
from gymnasium.vector.utils import batch_space

from toys import Point

HABITS = {"ends_on_success": True, "crash_beyond": 0.9}
LIMIT = 15


class FreshPoint(Point):
    """Gives new arrays each time, as Gymnasium asks."""

    def observe(self):
        return {key: values.copy() for key, values in super().observe().items()}


class Points(VectorEnv):
    """FreshPoint with its HABITS, as arrays with a row for each point, changed in place."""

    def __init__(self, num_envs=4, mode="NextStep", heeds_mask=True, max_episode_steps=LIMIT):
        self.num_envs, self.mode, self.heeds_mask = num_envs, AutoresetMode(mode), heeds_mask
        self.metadata, self.max_episode_steps = {"autoreset_mode": self.mode}, max_episode_steps
        self.single_observation_space = Point().observation_space
        self.single_action_space = Point().action_space
        self.observation_space = batch_space(self.single_observation_space, num_envs)
        self.action_space = batch_space(self.single_action_space, num_envs)
        self.position, self.goal = np.zeros((2, num_envs, 2))
        self.steps, self.ended = np.zeros(num_envs, int), np.zeros(num_envs, bool)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        mask = (options or {}).get("reset_mask") if self.heeds_mask else None
        self.restart(np.ones(self.num_envs, bool) if mask is None else mask)
        return self.observe(), {}

    def restart(self, mask):
        self.position[mask], self.goal[mask] = self.np_random.uniform(-0.7, 0.7, (2, mask.sum(), 2))
        self.steps[mask], self.ended[mask] = 0, False

    def step(self, actions):
        assert self.action_space.contains(actions)
        assert self.mode == AutoresetMode.NEXT_STEP or not self.ended.any()
        push, due = 2 * (actions - Point.LOW) / (Point.HIGH - Point.LOW) - 1, self.ended.copy()
        self.position[:] = np.clip(self.position + 0.2 * push, -1, 1)
        self.steps += 1
        self.restart(due)
        rewards = self.compute_reward(self.position, self.goal, {}) * ~due
        success = (rewards == 0) & ~due
        terminated = success | (self.position[:, 0] > HABITS["crash_beyond"])
        self.ended = terminated | (truncated := self.steps >= self.max_episode_steps)
        infos = {"is_success": success}
        if self.mode == AutoresetMode.SAME_STEP and self.ended.any():
            final = {key: values.copy() for key, values in self.observe().items()}
            infos = {"final_obs": final, "_final_obs": self.ended.copy(), "final_info": infos}
            infos |= {"_final_info": self.ended.copy(), "is_success": success & ~self.ended}
            self.restart(self.ended.copy())
        return self.observe(), rewards, terminated, truncated, infos

    def compute_reward(self, achieved_goal, desired_goal, info):
        return (np.linalg.norm(achieved_goal - desired_goal, axis=-1) < 0.15) - 1.0

    def observe(self):
        goals = {"achieved_goal": self.position, "desired_goal": self.goal}
        return {"observation": self.position} | goals


def listed(name, mode, kind="sync", count=4, **options):
    keywords = {"autoreset_mode": AutoresetMode(mode)} | options
    return gymnasium.make_vec(name, count, kind, vector_kwargs=keywords)


gymnasium.register("FreshPoint-v0", FreshPoint, max_episode_steps=LIMIT, kwargs=HABITS)
gymnasium.register("Points-v0", vector_entry_point=Points, max_episode_steps=LIMIT)
