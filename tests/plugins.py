"""A user's own parts."""

import gymnasium
import torch
from torch import nn

import goalrl


class Renamed(goalrl.DDPG):
    pass


class Quiet(goalrl.DDPG):
    gives_errors = False


class Incomplete(goalrl.Learner):
    pass


def network(inputs, hidden_sizes, outputs):
    width = hidden_sizes[0]
    return nn.Sequential(nn.Linear(inputs, width), nn.SiLU(), nn.Linear(width, outputs))


def with_dropout(inputs, hidden_sizes, outputs):
    return nn.Sequential(nn.Dropout(), nn.Linear(inputs, outputs))


def spectral(inputs, hidden_sizes, outputs):
    return nn.utils.spectral_norm(nn.Linear(inputs, outputs))


class LooseScale(nn.Linear):
    def __init__(self, inputs, hidden_sizes, outputs):
        super().__init__(inputs, outputs)
        self.scale = torch.randn(inputs)

    def forward(self, rows):
        return super().forward(rows * self.scale)


def tied(inputs, hidden_sizes, outputs):
    shared = nn.Linear(inputs, inputs)
    return nn.Sequential(shared, nn.SiLU(), shared, nn.Linear(inputs, outputs))


def too_wide(inputs, hidden_sizes, outputs):
    return torch.nn.Linear(inputs, outputs + 1)


class InTurn(goalrl.Curriculum):
    """Another task after every `results` self-evaluations."""

    saved = ("count",)

    def build(self, results=1):
        self.results, self.count = results, 0

    def record(self, task, success):
        super().record(task, success)
        self.count += 1

    def weights(self):
        return [task == self.count // self.results % 3 for task in range(len(self.tasks))]


class Negative(goalrl.Curriculum):
    def weights(self):
        return [-1] * len(self.tasks)


class Offset(gymnasium.ObservationWrapper):
    def __init__(self, env, amount):
        super().__init__(env)
        self.amount = amount

    def observation(self, observation):
        return observation + self.amount
