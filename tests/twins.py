"""The point again, each time with one trait that could make a figure wrong or a robot move."""

from typing import ClassVar

import gymnasium
import numpy as np
from gymnasium import spaces

from goalrl_envs.common import goal_space
from toys import Point

KEYS = ("observation", "achieved_goal", "desired_goal")


class Measured(Point):
    """Reports each coordinate in its own unit, and from its own origin."""

    def __init__(self, unit=1.0, origin=0.0, declared="float64", **options):
        super().__init__(**options)
        self.unit, self.origin = np.array(unit), np.array(origin)
        box = spaces.Box(-np.inf, np.inf, (2,), declared)
        self.observation_space = goal_space(box, box)

    def observe(self):
        return {key: self.origin + self.unit * own for key, own in super().observe().items()}

    def step(self, action):
        push = 2 * (action - self.LOW) / (self.HIGH - self.LOW) - 1
        self.position[:] = np.clip(self.position + 0.2 * push, -1, 1)
        seen = self.observe()
        reward = self.compute_reward(seen["achieved_goal"], seen["desired_goal"], {})
        return seen, reward, False, False, {"is_success": reward == 0}

    def compute_reward(self, achieved_goal, desired_goal, info):
        return (np.linalg.norm((achieved_goal - desired_goal) / self.unit, axis=-1) < 0.15) - 1.0


class Glitching(Point):
    """So many readings of all its life are far off."""

    def __init__(self, moment, keys=KEYS[:1], count=1):
        super().__init__()
        self.left, self.keys, self.count = moment, keys, count

    def step(self, action):
        seen, *rest = super().step(action)
        self.left -= 1
        keys = self.keys if -self.count < self.left <= 0 else ()
        return seen | dict.fromkeys(keys, np.full(2, 1000.0 - 50 * self.left)), *rest


class Sensed(Point):
    """Pays for its true position, and shows it with noise."""

    def __init__(self, noise, **options):
        super().__init__(**options)
        self.noise = noise

    def observe(self):
        sensed = self.np_random.normal(self.position, self.noise).clip(-1, 1)
        return super().observe() | dict.fromkeys(KEYS[:2], sensed)


class Paying(Point):
    """`step` pays otherwise than `compute_reward`, once all copies have taken `after` steps."""

    taken = 0

    def __init__(self, scale=1, bonus=0, offset=0, shaping=0, first=0, after=0, **options):
        super().__init__(**options)
        self.terms, self.after = (scale, bonus, offset, shaping, first), after

    def reset(self, **arguments):
        self.successes = 0
        return super().reset(**arguments)

    def step(self, action):
        seen, reward, *endings, info = super().step(action)
        Paying.taken += 1
        if Paying.taken > self.after:
            distance = np.linalg.norm(self.position - self.goal)
            self.successes += (success := info["is_success"])
            first = success and self.successes == 1
            reward = np.dot(self.terms, [reward, success, 1, -distance, first])
        return seen, reward, *endings, info


class Stateful(Point):
    """Once all copies have taken `after` steps, it only ever judges its own position."""

    taken = 0

    def __init__(self, after):
        super().__init__(reward="dense")
        self.after = after

    def step(self, action):
        Stateful.taken += 1
        return super().step(action)

    def compute_reward(self, achieved_goal, desired_goal, info):
        judged = self.position if Stateful.taken > self.after else achieved_goal
        return super().compute_reward(judged, desired_goal, info)


class Client(Point):
    """All copies drive one simulator."""

    simulator = np.zeros(2)

    def __init__(self, homing=True, shared=True):
        super().__init__()
        self.homing = homing
        self.position = Client.simulator if shared else np.zeros(2)

    def reset(self, **arguments):
        here = self.position.copy()
        super().reset(**arguments)
        self.position[:] = self.position if self.homing else here
        return self.observe(), {}


class Heavy(Point):
    """Its actions only change its speed, which it shows."""

    def __init__(self):
        super().__init__()
        self.observation_space["observation"] = spaces.Box(-1, 1, (4,), np.float64)

    def reset(self, **arguments):
        self.push = np.zeros(2)
        return super().reset(**arguments)

    def step(self, action):
        self.push = 0.6 * self.push + 0.4 * (2 * (action - self.LOW) / (self.HIGH - self.LOW) - 1)
        return super().step(np.float32(self.LOW + (self.push + 1) / 2 * (self.HIGH - self.LOW)))

    def observe(self):
        return super().observe() | {"observation": np.r_[self.position, self.push]}


class Mirrored(Point):
    def step(self, action):
        return super().step(np.clip(self.LOW + self.HIGH - action, self.LOW, self.HIGH))


class Robot(Point):
    """No seed fixes its start or its slipping. Its camera shows white at the goal.

    It logs each reset as None, and each step as the position and the action taken there.
    """

    metadata: ClassVar = {"render_modes": ["rgb_array"], "render_fps": 10}
    world = np.random.default_rng(0)
    log: ClassVar = []

    def __init__(self, render_mode=None, slip=0.06):
        super().__init__()
        self.render_mode, self.slip = render_mode, slip

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.position[:] = self.world.uniform(-0.7, 0.7, 2)
        self.log.append(None)
        return self.observe(), {}

    def step(self, action):
        self.log.append(({key: own.copy() for key, own in self.observe().items()}, action))
        self.position += self.world.normal(0, self.slip, 2)
        return super().step(action)

    def render(self):
        met = np.linalg.norm(self.position - self.goal) < 0.15
        return np.full((16, 16, 3), 255 * met, np.uint8)


class ScaledGoals(gymnasium.wrappers.TransformObservation):
    def __init__(self, env, factor):
        def scaled(seen):
            return seen | {key: factor * seen[key] for key in KEYS[1:]}

        super().__init__(env, scaled, env.observation_space)


for twin in (Measured, Glitching, Sensed, Paying, Stateful, Client, Heavy, Mirrored, Robot):
    gymnasium.register(f"{twin.__name__}-v0", twin, max_episode_steps=15, disable_env_checker=True)
