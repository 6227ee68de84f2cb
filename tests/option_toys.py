"""Tasks so plain that the right values are known, and ways to read a learner's own."""

from functools import partial
from itertools import count

import gymnasium
import numpy as np
import torch
from gymnasium import spaces

from helpers import small_config, trained

CONTINUOUS, DISCRETE = spaces.Box(-1, 1, (1,)), spaces.Discrete(8)
# With these, most learners master the point in 200 updates.
BRISK = {
    "learner.learning_rate": 1e-2,
    "learner.batch_size": 128,
    "learner.target_rate": 0.2,
    "train.environments": 8,
    "train.cycle_length": 5,
    "train.policy_averaging": 20,
    "train.warmup_steps": 300,
    "train.steps": 700,
}


class Bandit(gymnasium.Env):
    """Pays `pay(number, seen, action)`, where `number` counts steps over all episodes.

    It shows `entries` random numbers, or else a constant. No action changes what comes next.
    """

    def __init__(self, pay, actions, entries):
        self.pay, self.action_space, self.entries, self.numbers = pay, actions, entries, count()
        self.observation_space = spaces.Box(-1, 1, (entries or 1,))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.steps = 0
        return self.observe(), {}

    def step(self, action):
        self.steps += 1
        reward = float(self.pay(next(self.numbers), self.seen, action))
        return self.observe(), reward, False, self.steps == 10, {}

    def observe(self):
        self.seen = np.float32(self.np_random.uniform(-1, 1, self.entries) if self.entries else [0])
        return self.seen


class Corridor(gymnasium.Env):
    """Shows which of its four steps is next, and pays 1 for the last, whatever the actions."""

    observation_space, action_space = spaces.Discrete(5), CONTINUOUS

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.place = 0
        return 0, {}

    def step(self, action):
        self.place += 1
        return self.place, float(self.place == 4), self.place == 4, False, {}


def bandit(pay, actions=CONTINUOUS, entries=0):
    return partial(Bandit, pay, actions, entries)


def fitted(environment, updates, *overrides):
    """A trainer that has collected at random, and then made so many updates on those steps.

    Its values are single rewards, unless `overrides` have a discount.
    """
    settings = {"env.check": False, "train.environments": 1, "learner.learning_rate": 1e-2}
    settings |= {"train.steps": 200, "train.warmup_steps": 10**6, "learner.discount": 0}
    trainer = trained(small_config(environment, settings, *overrides))
    if updates:
        trainer.learn(updates)
    return trainer


def some_features(trainer):
    return trainer.components.sampler.batches(1)[0].features


def values(trainer, batch=None):
    """What the learner expects of each row's action, by default in a fresh batch."""
    learner, batch = trainer.components.learner, batch or trainer.components.sampler.batches(1)[0]
    with torch.no_grad():
        if learner.discrete:
            table = learner.actor.action_values(batch.features)
            return table.gather(1, batch.actions[:, None])[:, 0]
        return learner.q_values(batch.features, batch.actions).mean(dim=0)
