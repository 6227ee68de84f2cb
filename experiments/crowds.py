"""What an update costs for ten agents and for two. `speed.py teams` runs it."""

import numpy as np
from gymnasium import spaces

import goalrl
from goalrl.learners.registry import TEAM_LEARNERS
from goalrl_envs.teams.base import FixedTeam

FEATURES, ENTRIES = 40, 10


class Crowd(FixedTeam):
    """However many they are, a central critic gets as many inputs."""

    def __init__(self, count):
        # One more feature says whether an agent is there.
        observed = spaces.Box(-1, 1, (FEATURES // count - 1,))
        names = [f"agent_{number}" for number in range(count)]
        super().__init__(names, observed, spaces.Box(-1, 1, (ENTRIES // count,)), 25, None)

    def start_episode(self):
        pass

    def advance(self, actions):
        return -np.square(actions).sum(axis=1), {}

    def observe(self):
        shapes = {name: self.observation_space(name).shape for name in self.possible_agents}
        return {name: self.np_random.random(shape, np.float32) for name, shape in shapes.items()}


parallel_env = Crowd


def crowd_configs():
    return {
        f"{name}, {count}": goalrl.load_config(
            "pettingzoo:crowds", {"learner.name": name, "env.kwargs.count": count}
        )
        for name in TEAM_LEARNERS
        for count in (2, 10)
    }
