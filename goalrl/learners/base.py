"""The base classes of all learners and of their configs.

A family builds the policy, collector and sampler for one kind of learner, such as on-policy.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Annotated, Any, ClassVar, Generic, Literal, Protocol, Self

import torch
from pydantic import Field, NonNegativeFloat, PositiveInt, model_validator
from torch import Tensor, nn
from typing_extensions import TypeVar

from goalrl.core.data import Image
from goalrl.core.protocols import Communicator
from goalrl.learners.needs import BatchPlan, Footprint, Inputs, Needs
from goalrl.nn.batch import Batch, ImitationBatch
from goalrl.nn.encoders.planning_encoder import FeatureLayout
from goalrl.nn.native.kernels import Precision
from goalrl.nn.networks.image_encoder import GoalPredictor, ImageEncoder
from goalrl.nn.networks.lstm import LSTMMemory
from goalrl.nn.optimizer import Optimizer, OptimizerConfig
from goalrl.nn.policies.actors import Actor
from goalrl.nn.policies.heads import Heads
from goalrl.nn.targets import TargetNetwork

Sizes = Annotated[tuple[PositiveInt, ...], Field(min_length=1, max_length=64)]


class LearnerConfig(OptimizerConfig):
    """This is the `learner` table. A subclass adds an algorithm's hyperparameters as fields.

    Attributes:
        name: The algorithm: the name of a built-in learner, or `module:Class` for your own subclass
            of `goalrl.Learner`.
        network: Your own function or class, as `module:Name`, that makes every network in place of
            the built-in MLP.
        hidden_sizes: The widths of each network's hidden layers, which have ReLU activations.
        layer_norm: Whether LayerNorm, without gain or bias, comes before each ReLU of the dense
            layers.
        image_channels: The number of channels of each convolutional layer, for observations with
            images.
        shared_encoder: Whether the actor and the critics share one CNN, which the critics' loss
            trains. Otherwise every network has its own.
        image_encoder: A pretrained network to use in place of the CNN: a name in timm, such as
            `timm/resnet18.a1_in1k`, or a folder with such a model's files.
        freeze_encoder: Whether that network's weights stay as they are. Each frame is then encoded
            only once. Otherwise it is fine-tuned as the shared encoder.
        encoder_architecture: goalrl sets this to timm's name for that network, so that a stored
            policy opens without its folder.
        privileged: The keys of the observation that hold a simulator's state. The critics then see
            the state in place of any images, and the actor sees neither these keys nor the achieved
            goal.
        batch_size: The number of transitions in a minibatch, which the MPI ranks share out. For an
            off-policy learner with an LSTM, it is the number of sequences.
        discount: The discount factor, gamma. It must be below 1, except for on-policy learners.
        target_rate: The Polyak coefficient, tau: the fraction of the way that a target network
            moves toward the trained network. With 1, it is a hard copy.
        target_interval: The number of updates between two moves of a target network.
        imitation_weight: The weight of the imitation loss on demonstrations.
        tuned: Whether networks may run on goalrl's compiled CPU kernels. With `false`, they run in
            PyTorch's float32 autograd.
        precision: The floating-point type in which the compiled kernels multiply in the hidden
            layers. `"auto"` uses bfloat16 where the CPU has instructions for it, and otherwise
            float32.
        sees_achieved_goal: Whether the networks see the achieved goal. HER uses it either way.
        common_goal_scale: Whether the coordinates of a position in the goal are normalized by one
            scale, which is that of the coordinate that varies most. Otherwise each has its own.
        memory: `"lstm"` gives the learner a recurrent network, for partially observable
            environments. `ddpg`, `td3`, `d4pg`, `sac`, `mpo`, `dqn`, `a2c` and `ppo` support it.
        memory_size: The number of units of the LSTM. Each takes 8 bytes for every step in the
            replay buffer.
        sequence_length: The number of consecutive steps that the LSTM is trained through.
        burn_in: The number of steps before a sequence that warm up the LSTM's state without
            gradients, for off-policy learners. It is capped at `learner.sequence_length`. A
            sequence at the start of an episode needs none.
        stored_state: Whether a sequence starts from the state that the LSTM had while acting. With
            `false`, it starts from zeros.
    """

    name: str
    network: str | None = None
    hidden_sizes: Sizes = (128, 128, 128)
    layer_norm: bool = False
    image_channels: Sizes = (16, 32, 32)
    shared_encoder: bool = False
    image_encoder: str | None = None
    freeze_encoder: bool = True
    encoder_architecture: str | None = None
    privileged: tuple[str, ...] = ()
    batch_size: Annotated[int, Field(gt=0, le=2**20)] = 256
    discount: Annotated[float, Field(ge=0, lt=1)] = 0.98
    target_rate: Annotated[float, Field(gt=0, le=1)] = 0.05
    target_interval: PositiveInt = 4
    imitation_weight: NonNegativeFloat = 10.0
    tuned: bool = True
    precision: Precision = "auto"
    sees_achieved_goal: bool = True
    common_goal_scale: bool = False
    memory: Literal["none", "lstm"] = "none"
    memory_size: Annotated[int, Field(gt=0, le=4096)] = 64
    sequence_length: Annotated[int, Field(gt=0, le=10_000)] = 40
    burn_in: Annotated[int, Field(ge=0, le=10_000)] = 20
    stored_state: bool = True

    @model_validator(mode="after")
    def _check_network(self) -> Self:
        """Refuse `layer_norm` together with a user's network."""
        if self.layer_norm and self.network:
            raise ValueError("layer_norm is for goalrl's own networks, so leave out network.")
        return self

    @property
    def remembers(self) -> bool:
        """Return whether the policy has an LSTM."""
        return self.memory != "none"

    @property
    def has_frozen_encoder(self) -> bool:
        """Return whether the features hold a pretrained network's embeddings, and no pixels."""
        return self.image_encoder is not None and self.freeze_encoder

    def find_unused_keys(self) -> Iterator[tuple[str, Sequence[str]]]:
        yield from super().find_unused_keys()
        if self.image_encoder is None:
            yield "without learner.image_encoder", ["freeze_encoder"]
        if not self.remembers:
            keys = "memory_size", "sequence_length", "burn_in", "stored_state"
            yield "without learner.memory", keys

    def plan_batches(self) -> BatchPlan:
        """Return the hyperparameters that shape minibatches, such as size and sequence length."""
        return BatchPlan(
            self.batch_size, self.sequence_length, self.burn_in, self.stored_state, self.memory_size
        )

    def of_actor(self, index: int, actors: int) -> Self:
        """Return the config with the exploration of actor rank `index`, out of `actors`."""
        return self

    def check_inputs(self, inputs: Inputs) -> None:
        """Raise InputError for a hyperparameter that does not suit the networks' inputs.

        `inputs` gives the observation's size, whether there are images, and whether every task has
        a goal.
        """

    def estimate_footprint(self) -> Footprint:
        """Return how much memory the learner uses, relative to an actor with twin critics."""
        return Footprint()

    def architecture_keys(self, stored: Mapping[str, Any]) -> list[str]:
        """Return the keys that fine-tuning must leave as in the `stored` learner table.

        Weights can have the same shapes and yet mean something else.
        """
        keys = ["hidden_sizes", "layer_norm", "network", "sees_achieved_goal", "memory"]
        return [*keys, "shared_encoder", "privileged"]

    def fixed_parameters(self) -> tuple[str, ...]:
        """Return the parameters that this config fixes, and that fine-tuning does not load."""
        return ()


class NetworkFactory(Protocol):
    """A network factory makes a network of the kind that the config asks for."""

    def __call__(
        self, inputs: int, outputs: int, hidden_sizes: Sequence[int] = (), *, noisy: bool = False
    ) -> nn.Module:
        """Return a network whose inputs begin with the features, by default of `hidden_sizes`."""


@dataclass(frozen=True)
class Networks:
    """A learner makes its networks from these sizes and this factory.

    Attributes:
        feature_size: The length of a row of features, which encodes a state, a goal and a task.
        action_size: The length of a continuous action, or the number of all discrete choices.
        make: `make(inputs, outputs)` returns a new network from float32 rows to rows.
    """

    feature_size: int
    action_size: int
    make: NetworkFactory
    observation_size: int
    """Without images, so many of the first features are the observation."""
    action_choices: tuple[int, ...] = ()
    """With discrete actions, this has each dimension's count, and `action_size` is the sum."""
    memory: LSTMMemory | None = None
    """If there is an LSTM, its output is the last part of the features."""
    apart: Callable[[Tensor], tuple[Tensor, Tensor]] | None = None
    """Without images or an LSTM, this splits features into the state's and the goal's."""
    layout: tuple[FeatureLayout, Callable[[Sequence[Image]], NetworkFactory]] | None = None
    """For search, this has the features' layout, and gives a factory for any list of images."""
    image_encoder: ImageEncoder | None = None
    """If one is shared, the features are its output, and `make` gives networks without a CNN."""
    goal_predictor: GoalPredictor | None = None
    """This trains any shared image encoder to predict the achieved goal, if that is a vector."""
    make_for_actor: NetworkFactory | None = None
    """If some features are privileged, this makes the networks that do not see them."""

    @property
    def for_actor(self) -> Self:
        """Return the sizes and the factory that `Learner.make_actor` gets."""
        return replace(self, make=self.make_for_actor or self.make)

    @property
    def heads(self) -> Heads:
        """Return the layout of the discrete action dimensions in a network's outputs."""
        return Heads(self.action_choices or [self.action_size])


ConfigType = TypeVar("ConfigType", bound=LearnerConfig)
BatchType = TypeVar("BatchType", default=Batch)
Result = TypeVar("Result")


class Learner(nn.Module, ABC, Generic[ConfigType, BatchType]):
    """A learner is an algorithm's actor and losses.

    A subclass defines `make_actor`, `build` and `update`. Hindsight experience replay (HER), n-step
    returns, MPI, checkpoints and saved policies come with it.

    Attributes:
        config: This run's `learner` table.
        actor: The actor that is being trained.
        generator: The source of all the learner's random numbers, so that runs repeat.
        config_type: The subclass of `LearnerConfig` whose fields are the `learner` table's keys.
        discrete: Whether the learner takes discrete actions, and not continuous ones.
        gives_errors: Whether `update` also returns "errors", which prioritized replay needs.
        defaults: The defaults that suit the algorithm, for tables other than `learner`.
    """

    config_type: ClassVar[type[LearnerConfig]] = LearnerConfig
    discrete: ClassVar[bool] = False
    multi_discrete: ClassVar[bool] = False
    """If this is True, its discrete actions may have several dimensions."""
    gives_errors: ClassVar[bool] = False
    family: ClassVar[str | type[Any]] = "off-policy"
    """Its family builds the parts that it trains with: a key of `FAMILIES`, or a `Family` class."""
    needs: ClassVar[Needs] = Needs()
    defaults: ClassVar[dict[str, Any]] = {}

    def __init__(
        self,
        config: ConfigType,
        networks: Networks,
        communicator: Communicator,
        generator: torch.Generator,
    ) -> None:
        super().__init__()
        self.config = config
        self.generator = generator
        self._communicator = communicator
        self.actor = self.make_actor(config, networks.for_actor)
        self.memory, self.image_encoder = networks.memory, networks.image_encoder
        if type(self).needs.takes_demonstrations:
            cloned = nn.ModuleList(filter(None, (self.actor, self.image_encoder)))
            self._cloning_optimizer = self.make_optimizer(cloned.parameters())
        self.build(networks)

    @property
    def agent_groups(self) -> Sequence[Sequence[int]]:
        """Return the agents' indices, in groups whose networks are trained as one."""
        return [[0]]

    @property
    def learns_beside_actor(self) -> bool:
        """Return whether it trains more than the actor, unlike DQN, whose actor is its critic."""
        learned = {parameter for parameter in self.parameters() if parameter.requires_grad}
        return bool(learned - set(self.acting.parameters()))

    @property
    def acting(self) -> nn.Module:
        """Return the networks of which a policy has copies: the actor, and what it reads from."""
        return nn.ModuleList(filter(None, (self.actor, self.memory, self.image_encoder)))

    @classmethod
    @abstractmethod
    def make_actor(cls, config: ConfigType, networks: Networks) -> Actor:
        """Return a new actor, which is all that a saved policy needs of the learner.

        Args:
            config: The `learner` table.
            networks: The sizes of features and actions, and the factory of networks.

        Returns:
            An actor that gives actions in [-1, 1], or indices if the learner is `discrete`.
        """

    @abstractmethod
    def build(self, networks: Networks) -> None:
        """Make the critics, target networks and optimizers.

        Checkpoints hold every torch module, parameter and buffer, but no plain attribute.

        Args:
            networks: The sizes of features and actions, and the factory of networks.
        """

    @abstractmethod
    def update(self, batch: BatchType) -> dict[str, Tensor]:
        """Take one gradient step on each loss.

        Args:
            batch: A minibatch from the family's sampler, by default a `Batch` of transitions.

        Returns:
            Scalars to log as `train/NAME` and, with `gives_errors`, each row's "errors".
        """

    def estimate_values(self, batch: Batch) -> Tensor | None:
        """Return the critic's value for each row, or None. Only the diagnosis reads this."""
        return None

    def imitation_loss(self, imitated: ImitationBatch) -> Tensor:
        """Return the loss on demonstrated rows, in a learner that takes demonstrations."""
        raise NotImplementedError

    def imitation_terms(self, batch: Batch) -> dict[str, Tensor]:
        """Return the weighted imitation loss by name, or nothing if no row is demonstrated."""
        if batch.imitated is None:
            return {}
        return {
            "imitation_loss": self.config.imitation_weight * self.imitation_loss(batch.imitated)
        }

    def clone(self, batch: Batch) -> dict[str, Tensor]:
        """Take one step of behavioral cloning, on the imitation loss alone."""
        assert batch.imitated is not None
        loss = self.imitation_loss(batch.imitated)
        self._cloning_optimizer.step(loss)
        return {"cloning_loss": loss}

    def held_out_losses(self, batch: Batch) -> dict[str, Tensor]:
        """Return the losses on held-out transitions, without training on them."""
        return {"cloning_loss": self.imitation_loss(batch.to_imitate())}

    def make_optimizer(self, parameters: Iterable[nn.Parameter]) -> Optimizer:
        """Return an Adam optimizer, through which every learned value must be updated.

        Args:
            parameters: The parameters to train.

        Returns:
            An optimizer whose `step(loss)` averages the gradients over all ranks.
        """
        return Optimizer(parameters, self.config, self._communicator)

    def with_shared(self, network: nn.Module) -> list[nn.Parameter]:
        """Return the network's parameters, and those of any LSTM or shared image encoder."""
        trained = nn.ModuleList(filter(None, (network, self.memory, self.image_encoder)))
        return list(trained.parameters())

    def encoding_images(self, use: Callable[[Batch], Result]) -> Callable[[Batch], Result]:
        """Return a function of a batch that first passes it through any shared image encoder."""
        if (encoder := self.image_encoder) is None:
            return use

        def encode_and_use(batch: Batch) -> Result:
            features, following = encoder(batch.features), batch.next_features
            # Cloning never looks at the next state.
            if self.learns_beside_actor and use != self.clone:
                with torch.no_grad():
                    following = encoder(following)
            if (imitated := batch.imitated) is not None:
                imitated = imitated._replace(features=features[-len(imitated.actions) :])
            return use(
                batch._replace(features=features, next_features=following, imitated=imitated)
            )

        return encode_and_use

    def set_progress(self, share: float) -> None:
        """Tell the learning-rate schedules what fraction of the run's budget is used."""
        for part in self.modules():
            if isinstance(part, Optimizer):
                part.progress = share

    def make_target(self, network: nn.Module) -> TargetNetwork:
        """Return a target network.

        Args:
            network: The network to copy.

        Returns:
            A copy without gradients, which moves by `learner.target_rate` as you call `follow()`.
        """
        return TargetNetwork(network, self.config.target_rate, self.config.target_interval)


AnyLearner = Learner[Any, Any]
