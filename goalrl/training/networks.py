"""The networks that a learner is given: goalrl's own, or the user's."""

import torch
from torch import nn

from goalrl.core.errors import InputError
from goalrl.core.importing import import_named
from goalrl.learners.base import LearnerConfig, Networks
from goalrl.nn.kernels import Kernels, choose_kernels
from goalrl.nn.mlp import MLP
from goalrl.training.config import Config


def learner_kernels(config: Config) -> Kernels | None:
    learner, train = config.learner, config.train
    suitable = learner.tuned and not learner.network and (train.device, train.threads) == ("cpu", 1)
    return choose_kernels(learner.precision, suitable)


def make_networks(
    config: LearnerConfig,
    feature_size: int,
    action_size: int,
    kernels: Kernels | None = None,
    device: str = "cpu",
) -> Networks:
    def make(inputs: int, outputs: int) -> nn.Module:
        if config.network is None:
            return MLP([inputs, *config.hidden_sizes, outputs], kernels).to(device)
        return _own_network(config.network, inputs, config.hidden_sizes, outputs).to(device)

    return Networks(feature_size, action_size, make)


def _own_network(name: str, inputs: int, hidden_sizes: tuple[int, ...], outputs: int) -> nn.Module:
    try:
        network = import_named("learner.network", name)(inputs, hidden_sizes, outputs)
    except TypeError as error:
        raise InputError(
            f"learner.network: {name} must take (inputs, hidden_sizes, outputs): {error}"
        ) from error
    if not isinstance(network, nn.Module):
        raise InputError(f"learner.network: {name} must return a torch.nn.Module.")
    rows = torch.linspace(-1, 1, 8 * inputs).view(8, inputs)
    with torch.no_grad():
        together = network(rows)
        if together.shape != (8, outputs):
            raise InputError(
                f"learner.network: {name} must map 8 rows of {inputs} to 8 rows of {outputs}, "
                f"but gives the shape {tuple(together.shape)}."
            )
        if not torch.allclose(network(rows[:2]), together[:2], atol=1e-4):
            raise InputError(
                f"learner.network: {name} must give a row the same result every time, in any "
                "batch. Leave out dropout and batch normalization."
            )
    return network
