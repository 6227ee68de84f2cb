"""Building a policy and a learner, on goalrl's own networks or the user's."""

from collections.abc import Sequence
from copy import deepcopy
from functools import partial
from typing import Any

import torch
from torch import nn

from goalrl.config.schema import Config
from goalrl.core.errors import InputError
from goalrl.core.importing import import_named
from goalrl.core.protocols import Communicator
from goalrl.core.seeding import Stream, draw_seed, random_stream
from goalrl.goals.interface import Interface
from goalrl.learners.base import Learner, LearnerConfig, Networks
from goalrl.learners.registry import find_learner
from goalrl.learners.values import Values
from goalrl.nn.convolution import Convolutional
from goalrl.nn.encoder import Encoder
from goalrl.nn.kernels import Kernels, choose_kernels
from goalrl.nn.memory import Memory
from goalrl.nn.mlp import MLP
from goalrl.nn.noisy import NoisyMLP
from goalrl.rollout.policy import Policy
from goalrl.spaces.actions import ActionScale


def build_policy(config: Config, interface: Interface) -> Policy:
    """With its own plain float32 actor, so that it acts alike wherever it was trained."""
    learner, history = find_learner(config.learner.name), config.replay.history
    encoder = Encoder(
        history * interface.observation_size,
        interface.tasks.masks,
        history * interface.images,
        interface.goal_image,
        learner.needs.normalized_features,
        config.learner.sees_achieved_goal,
    )
    # The caller's own torch stream stays as it was.
    with torch.random.fork_rng(devices=[]):
        networks = _make_networks(config.learner, encoder, interface.actions)
        actor = learner.make_actor(config.learner, networks)
    behavior = learner.needs.behavior(
        encoder, actor, interface.tasks.goal_sources, history, networks.memory
    )
    noop_action, obstacle = config.exploration.noop_action, learner.needs.export_obstacle
    policy = Policy(config.env, interface, behavior, noop_action, obstacle)
    policy.declared = config.parts, config.tasks
    return policy


def build_learner(
    config: Config, policy: Policy, communicator: Communicator, noise: torch.Generator
) -> Learner[Any]:
    actions, device = policy.interface.actions, config.train.device
    with torch.random.fork_rng(devices=[]):
        # No rank in this stream: all ranks start from the same weights.
        random = random_stream(config.train.seed, Stream.WEIGHTS)
        torch.default_generator.manual_seed(draw_seed(random))
        networks = _make_networks(
            config.learner, policy.encoder, actions, learner_kernels(config), device
        )
        learner = find_learner(config.learner.name)(config.learner, networks, communicator, noise)
    for part in learner.modules():
        if isinstance(part, Values):
            part.to(device)
    return learner


def learner_kernels(config: Config) -> Kernels | None:
    learner, train = config.learner, config.train
    standard = learner.tuned and not (learner.network or learner.layer_norm)
    return choose_kernels(
        learner.precision, standard and (train.device, train.threads) == ("cpu", 1)
    )


def _make_networks(
    config: LearnerConfig,
    encoder: Encoder,
    actions: ActionScale,
    kernels: Kernels | None = None,
    device: str = "cpu",
) -> Networks:
    def make(
        inputs: int, outputs: int, hidden_sizes: Sequence[int] = (), *, noisy: bool = False
    ) -> nn.Module:
        hidden = tuple(hidden_sizes or config.hidden_sizes)

        def dense(size: int) -> nn.Module:
            if config.network is not None:
                return _own_network(config.network, size, hidden, outputs)
            kind = NoisyMLP if noisy else MLP
            return kind([size, *hidden, outputs], kernels, config.layer_norm)

        if not encoder.images:
            return dense(inputs).to(device)
        return Convolutional(encoder.images, config.image_channels, inputs, dense).to(device)

    def apart(features: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        # A target network would copy a bound method, and with it the encoder as it is now.
        return encoder.apart(features)

    memory = _make_memory(config, encoder).to(device) if config.remembers else None
    size = encoder.size + (memory.size if memory else 0)
    return Networks(
        size, actions.size, make, encoder.observation_size, actions.heads, memory, apart
    )


def _make_memory(config: LearnerConfig, encoder: Encoder) -> Memory:
    observed, size = encoder.observed_features(), config.memory_size
    if not (images := encoder.observed_images):
        return Memory(observed, nn.Identity(), len(observed), size)
    front = Convolutional(
        images, config.image_channels, len(observed), partial(nn.Linear, out_features=size)
    )
    return Memory(observed, front, size, size)


def _own_network(name: str, inputs: int, hidden_sizes: tuple[int, ...], outputs: int) -> nn.Module:
    try:
        make = import_named("learner.network", name)
        network = make(inputs, hidden_sizes, outputs)
        with torch.random.fork_rng(devices=[]):
            twin = make(inputs, hidden_sizes, outputs)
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
        twin.load_state_dict(state := deepcopy(network.state_dict()))
        alike = torch.allclose(network(rows[:2]), together[:2], atol=1e-4)
        if not (alike and all(map(torch.equal, state.values(), network.state_dict().values()))):
            raise InputError(
                f"learner.network: {name} must give a row the same result every time, in any "
                "batch. Leave out dropout, and batch or spectral normalization."
            )
        if not torch.allclose(twin(rows), together, atol=1e-4):
            raise InputError(
                f"learner.network: {name} has random values that would not be saved. Keep them "
                "with register_buffer."
            )
    return network
