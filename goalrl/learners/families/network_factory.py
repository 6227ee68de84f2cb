"""Functions that make encoders and networks as a learner's config asks, built-in or the user's."""

from collections.abc import Callable, Sequence
from copy import deepcopy
from functools import partial

import torch
from torch import nn

from goalrl.core.data import Image
from goalrl.core.errors import InputError
from goalrl.core.user_code.imports import import_named
from goalrl.goals.environment_spec import EnvironmentSpec
from goalrl.learners.base import LearnerConfig, NetworkFactory, Networks
from goalrl.learners.families.run_config import TrainTable
from goalrl.nn.encoders.encoder import Encoder
from goalrl.nn.native.kernels import Kernels, choose_kernels
from goalrl.nn.networks.backbone import Backbone
from goalrl.nn.networks.column_filter import ColumnFilter
from goalrl.nn.networks.convolution import CNN
from goalrl.nn.networks.image_encoder import LATENT_SIZE, GoalPredictor, ImageEncoder
from goalrl.nn.networks.lstm import LSTMMemory
from goalrl.nn.networks.mlp import MLP
from goalrl.nn.networks.noisy_mlp import NoisyMLP
from goalrl.spaces.actions import ActionScale


def build_encoder(
    env_spec: EnvironmentSpec,
    history: int,
    sees_achieved: bool,
    normalizing: bool = True,
    kind: Callable[..., Encoder] = Encoder,
    common_goal_scale: bool = False,
) -> Encoder:
    """Return an encoder of the `kind` for these spaces, and so many stacked observations."""
    return kind(
        history * env_spec.observation_size,
        env_spec.tasks.masks,
        history * env_spec.images,
        env_spec.goal_image,
        normalizing,
        sees_achieved and env_spec.sensed_goal != [],
        env_spec.sensed_goal or (),
        env_spec.tasks.positions if common_goal_scale and env_spec.goal_image is None else (),
    )


def kernels_for(learner: LearnerConfig, train: TrainTable) -> Kernels | None:
    """Return the C kernels for the learner's networks, or None if they run in plain torch."""
    standard = learner.tuned and not learner.network
    return choose_kernels(
        learner.precision, standard and (train.device, train.threads) == ("cpu", 1)
    )


def network_maker(
    config: LearnerConfig, images: Sequence[Image], kernels: Kernels | None, device: str
) -> NetworkFactory:
    """Return a factory of networks whose input rows begin with these images."""

    def make(
        inputs: int, outputs: int, hidden_sizes: Sequence[int] = (), *, noisy: bool = False
    ) -> nn.Module:
        hidden = tuple(hidden_sizes or config.hidden_sizes)

        def dense(size: int) -> nn.Module:
            if config.network is not None:
                return _user_network(config.network, size, hidden, outputs)
            kind = NoisyMLP if noisy else MLP
            return kind([size, *hidden, outputs], kernels, config.layer_norm)

        if not images:
            return dense(inputs).to(device)
        return CNN(images, config.image_channels, inputs, dense).to(device)

    return make


def make_networks(
    config: LearnerConfig,
    encoder: Encoder,
    actions: ActionScale,
    kernels: Kernels | None,
    device: str,
    privileged: Sequence[int] = (),
) -> Networks:
    """Return the sizes, factories and shared networks from which a learner builds its own.

    The actor does not see the `privileged` features.
    """
    make, size = network_maker(config, encoder.images, kernels, device), encoder.size
    make_for_actor = image_encoder = goal_predictor = None
    if privileged:
        make_for_actor = _without(privileged, make)
    if privileged and encoder.image_features and not encoder.goal_is_image:
        make = _without(range(encoder.image_features), network_maker(config, (), kernels, device))
    if config.shared_encoder:
        image_encoder = _make_image_encoder(config, encoder, kernels).to(device)
        make = network_maker(config, (), kernels, device)
        size += LATENT_SIZE - encoder.image_features
        if goal_size := len(encoder.goal_origin):
            goal_predictor = GoalPredictor(goal_size, encoder.normalized_goals).to(device)

    def apart(features: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        # A target network would copy a bound method, and with it the encoder as it is now.
        return encoder.apart(features)

    memory = _make_memory(config, encoder, privileged).to(device) if config.remembers else None
    return Networks(
        size + (memory.size if memory else 0),
        actions.size,
        make,
        encoder.observation_size,
        actions.heads,
        memory,
        apart,
        image_encoder=image_encoder,
        goal_predictor=goal_predictor,
        make_for_actor=make_for_actor,
    )


def _without(hidden: Sequence[int], make: NetworkFactory) -> NetworkFactory:
    """Return a factory of networks that take the same rows, but never see the `hidden` columns."""

    def make_filtered(
        inputs: int, outputs: int, hidden_sizes: Sequence[int] = (), *, noisy: bool = False
    ) -> nn.Module:
        return ColumnFilter(
            inputs, hidden, lambda size: make(size, outputs, hidden_sizes, noisy=noisy)
        )

    return make_filtered


def _make_image_encoder(
    config: LearnerConfig, encoder: Encoder, kernels: Kernels | None
) -> ImageEncoder:
    """Return the shared encoder: a small CNN, a pretrained one, or a layer behind a frozen one."""
    project, pixels = partial(nn.Linear, out_features=LATENT_SIZE), encoder.image_features
    if config.has_frozen_encoder:
        return ImageEncoder(project(pixels), pixels, centered=False)
    if config.encoder_architecture is None:
        bfloat16 = kernels is not None and kernels.bfloat16
        network = CNN(encoder.images, config.image_channels, pixels, project, bfloat16)
        return ImageEncoder(network, pixels, centered=True)
    backbone = Backbone(config.encoder_architecture, encoder.images)
    embedded = len(encoder.images) * backbone.image_size
    return ImageEncoder(nn.Sequential(backbone, project(embedded)), pixels, centered=False)


def _make_memory(config: LearnerConfig, encoder: Encoder, privileged: Sequence[int]) -> LSTMMemory:
    """Return an LSTM over the observation, behind convolutions if that has images."""
    observed, size = encoder.observed_features(), config.memory_size
    # The actor reads the LSTM's output.
    observed = observed[~torch.isin(observed, torch.tensor(privileged, dtype=torch.long))]
    if not (images := encoder.observed_images):
        return LSTMMemory(observed, nn.Identity(), len(observed), size)
    front = CNN(images, config.image_channels, len(observed), partial(nn.Linear, out_features=size))
    return LSTMMemory(observed, front, size, size)


def _user_network(name: str, inputs: int, hidden_sizes: tuple[int, ...], outputs: int) -> nn.Module:
    """Return the network that `learner.network` names, once it is checked to be repeatable."""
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
