"""A quick pushing task, and ways to hide or to fake its hand."""

import gymnasium
import numpy as np
from gymnasium import spaces

from goalrl.discovery.motion import RandomEpisode
from goalrl_envs.common import goal_space, unbounded

REACH = 0.15
HAND, PUCK, DECOY = [0, 1], [2, 3], [6, 7]


class Puck(gymnasium.Env):
    """A hand drags a puck once it has come within reach.

    It observes the hand, the puck, the hand's velocity, and a decoy: the hand's mirror image.
    """

    action_space = spaces.Box(-1, 1, (2,))

    def __init__(self, shown=tuple(range(8)), inertia=0.0, reach=REACH, noise=0.0, away=0.0):
        self.observation_space = goal_space(unbounded(len(shown)), unbounded(2))
        self.shown, self.inertia, self.reach = list(shown), inertia, reach
        self.noise, self.away = noise, away

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.hand, self.puck, self.goal = self.np_random.uniform(-1, 1, (3, 2))
        self.puck += self.away
        self.velocity, self.holding = np.zeros(2), False
        return self.observe(), {}

    def step(self, action):
        self.velocity = self.inertia * self.velocity + 0.2 * (1 - self.inertia) ** 0.5 * action
        self.hand = np.clip(self.hand + self.velocity, -1.2, 1.2)
        self.holding |= bool(np.linalg.norm(self.hand - self.puck) < self.reach)
        if self.holding:
            self.puck = self.hand
        seen = self.observe()
        reward = self.compute_reward(seen["achieved_goal"], self.goal, {})
        return seen, reward, False, False, {"is_success": reward == 0}

    def compute_reward(self, achieved_goal, desired_goal, info):
        return (np.linalg.norm(achieved_goal - desired_goal, axis=-1) < 0.2) - 1.0

    def observe(self):
        puck = self.puck + self.noise * self.np_random.normal(size=2)
        state = np.r_[self.hand, puck, self.velocity, -self.hand]
        return {"observation": state[self.shown], "achieved_goal": puck, "desired_goal": self.goal}


class Pucks(gymnasium.Env):
    """A hand drags the nearest puck in its reach while its third action is positive.

    The goal is each puck's position, or with `turning` its pose. A puck turns as it is dragged.
    """

    action_space = spaces.Box(-1, 1, (3,))
    TOLERANCE = 0.3

    def __init__(self, count=2, turning=False, reach=REACH):
        self.count, self.width, self.reach = count, 4 if turning else 2, reach
        size = count * self.width
        self.observation_space = goal_space(unbounded(2 + size + 2 * count), unbounded(size))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.hand = self.np_random.uniform(-1, 1, 2)
        self.pucks, goals = self.np_random.uniform(-1, 1, (2, self.count, 3))
        self.goal = self.poses(goals)
        return self.observe(), {}

    def step(self, action):
        distances = np.linalg.norm(self.pucks[:, :2] - self.hand, axis=1)
        move = np.clip(self.hand + 0.2 * action[:2], -1.2, 1.2) - self.hand
        self.hand = self.hand + move
        if action[2] > 0 and distances.min() < self.reach:
            self.pucks[distances.argmin()] += [*move, action[2] - 0.5]
        seen = self.observe()
        reward = self.compute_reward(seen["achieved_goal"], self.goal, {})
        return seen, reward, False, False, {"is_success": reward == 0}

    def compute_reward(self, achieved_goal, desired_goal, info):
        return (np.linalg.norm(achieved_goal - desired_goal, axis=-1) < self.TOLERANCE) - 1.0

    def poses(self, pucks):
        angles = pucks[:, 2:]
        return np.hstack([pucks[:, :2], np.cos(angles), np.sin(angles)])[:, : self.width].ravel()

    def observe(self):
        poses = self.poses(self.pucks)
        state = np.r_[self.hand, poses, (self.pucks[:, :2] - self.hand).ravel()]
        return {"observation": state, "achieved_goal": poses, "desired_goal": self.goal}


def relay_on(entries):
    return {
        "parts.hand": {"observation": entries, "tolerance": REACH},
        "parts.puck": {"goal": [0, 1]},
        "tasks.main.guide": "approach",
        "tasks.approach": {"parts": ["hand"], "toward": ["puck"], "hand_over": REACH / 2},
    }


def random_walks(environment, count):
    random, walks = np.random.default_rng(0), []
    for seed in range(count):
        seen, actions, ended = [environment.reset(seed=seed)[0]], [], False
        while not ended:
            actions.append(random.uniform(-1, 1, environment.action_space.shape))
            observation, _, *ends, _ = environment.step(actions[-1])
            seen.append(observation)
            ended = any(ends)
        keys = ("observation", "achieved_goal", "desired_goal")
        observations, goals, desired = (np.array([one[key] for one in seen]) for key in keys)
        walks.append(RandomEpisode(observations, goals, desired[:-1], np.array(actions)))
    return walks


gymnasium.register("Pucks-v0", Pucks, max_episode_steps=60, disable_env_checker=True)
gymnasium.register("Puck-v0", Puck, max_episode_steps=25, disable_env_checker=True)
