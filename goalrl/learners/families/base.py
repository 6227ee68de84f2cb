"""The base class of all families, with the parts and checks that most of them share.

A family builds the policy, collector and sampler for one kind of learner, such as on-policy. A
behavior is an object that chooses actions for a batch of episodes, with or without exploration.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from typing import Any, ClassVar, NamedTuple

import torch

from goalrl.core.data import Clock
from goalrl.core.errors import InputError
from goalrl.core.moved_objects import MovedObjects
from goalrl.core.protocols import Communicator, ExperienceSource, Problem, Sampler
from goalrl.core.random_streams import Streams
from goalrl.environments.problem import EnvironmentProblem
from goalrl.goals.environment_spec import EnvironmentSpec
from goalrl.imitation.feedback import FeedbackConfig
from goalrl.learners.base import AnyLearner, Networks
from goalrl.learners.families.network_factory import build_encoder, kernels_for, make_networks
from goalrl.learners.families.run_config import RunConfig
from goalrl.learners.registry import FEEDBACK_LEARNERS, TEAM_LEARNERS, find_learner
from goalrl.learners.values import Values
from goalrl.nn.encoders.encoder import Encoder
from goalrl.nn.encoders.next_object_encoder import NextObjectEncoder
from goalrl.nn.encoders.pretrained_encoder import PretrainedEncoder
from goalrl.nn.native.kernels import Kernels
from goalrl.nn.policies.behavior import ActorBehavior
from goalrl.replay.samplers.transitions import SamplerSetup
from goalrl.rollout.collector import Collector, CollectorParts
from goalrl.rollout.paced_collector import PacedCollector
from goalrl.rollout.policy import Policy
from goalrl.rollout.privileged_keys import PrivilegedKeys

Update = Callable[[Any], Mapping[str, Any]]
"""An update takes a sampler's batch, trains on it, and returns the scalars to log."""

_NETWORK_KEYS = (
    *("hidden_sizes", "layer_norm", "discount"),
    *("sees_achieved_goal", "common_goal_scale", "memory", "memory_size"),
    *("image_channels", "shared_encoder", "privileged"),
    *("image_encoder", "freeze_encoder", "encoder_architecture"),
)


class CollectorSetup(NamedTuple):
    """A family makes its collector from these."""

    parts: CollectorParts
    clock: Clock
    problem: EnvironmentProblem
    streams: Streams
    refresh_weights: Callable[[], Any] | None
    """A robot with a control period acts with a copy of the policy, which this call updates."""


class Family(ABC):
    """A family builds the policy, learner, collector, sampler and update function of one run.

    A subclass must make a sampler. By default it collects whole episodes, with the relay and
    discovery. Discovery stores random steps that no behavior chose, so they have no extras. A
    family whose sampler cannot use such steps leaves "discovery" out of its `presets`.
    """

    behavior_type: ClassVar[type[ActorBehavior]] = ActorBehavior
    """The policy acts through a behavior of this class."""
    encoder_type: ClassVar[type[Encoder]] = Encoder
    """An encoder of this class turns states into the networks' features."""
    presets: ClassVar[frozenset[str]] = frozenset({"continuous-goals", "memory", "discovery"})
    """Some presets in `config/presets.py` apply only to a family that lists their tag here."""
    overlaps: ClassVar[bool] = True
    """If this is true, a cycle may be collected with the weights from before the last updates."""
    phase_before_updates: ClassVar[str] = "train.warmup_steps or its first episodes"
    """This describes the start of a run, for the warning that it ended without an update."""

    def __init__(self, config: RunConfig, env_spec: EnvironmentSpec) -> None:
        """Prepare to build and check a run with this config, for these spaces and tasks."""
        self.config = config
        self.env_spec = env_spec
        self.learner_type = find_learner(config.learner.name)

    @property
    def objects_in_turn(self) -> Mapping[int, MovedObjects]:
        """Return each task's objects, if the encoder and replay are to take them one at a time."""
        return {}

    def make_encoder(self) -> Encoder:
        """Return a new encoder, which the policy and the sampler share."""
        kind: Callable[..., Encoder] = self.encoder_type
        learner = self.config.learner
        if learner.has_frozen_encoder:
            kind = partial(PretrainedEncoder, str(learner.encoder_architecture))
        elif self.objects_in_turn:
            kind = partial(NextObjectEncoder, self.objects_in_turn)
        return build_encoder(
            self.env_spec,
            self.config.replay.history,
            learner.sees_achieved_goal,
            self.learner_type.needs.normalized_features,
            kind,
            learner.common_goal_scale,
        )

    def make_networks(self, encoder: Encoder, kernels: Kernels | None, device: str) -> Networks:
        """Return the sizes and factories from which the learner makes its networks."""
        config, env_spec = self.config.learner, self.env_spec
        privileged = encoder.privileged_features(env_spec.layout, config.privileged)
        return make_networks(config, encoder, env_spec.actions, kernels, device, privileged)

    def make_policy(self) -> Policy:
        """Return a policy with a plain float32 actor, which acts alike wherever it was trained."""
        config, env_spec, encoder = self.config, self.env_spec, self.make_encoder()
        networks = self.make_networks(encoder, None, "cpu")
        actor = self.learner_type.make_actor(config.learner, networks.for_actor)
        behavior = self.behavior_type(
            encoder, actor, env_spec.tasks.goal_sources, config.replay.history, networks.memory
        )
        behavior.image_encoder = networks.image_encoder
        obstacle = self.learner_type.needs.export_obstacle
        policy = Policy(config.env, env_spec, behavior, config.exploration.noop_action, obstacle)
        policy.declared = config.parts, config.tasks
        policy.privileged = PrivilegedKeys(env_spec, config.learner.privileged)
        return policy

    def make_learner(
        self, encoder: Encoder, communicator: Communicator, noise: torch.Generator
    ) -> AnyLearner:
        """Return a learner on the training device, for the features of the policy's encoder."""
        config, train = self.config.learner, self.config.train
        networks = self.make_networks(encoder, kernels_for(config, train), train.device)
        learner = self.learner_type(config, networks, communicator, noise)
        for module in learner.modules():
            if isinstance(module, Values):
                module.to(train.device)
        return learner

    def make_collector(self, setup: CollectorSetup) -> ExperienceSource:
        """Return the source of experience that steps this rank's environments."""
        if setup.refresh_weights is not None:
            return PacedCollector(setup.parts, setup.refresh_weights)
        return Collector(setup.parts, takes_turns=self.config.env.one_instance)

    @abstractmethod
    def make_sampler(self, setup: SamplerSetup) -> Sampler[Any]:
        """Return the sampler that turns the replay buffer into the learner's batches."""

    def make_update(self, learner: AnyLearner) -> Update:
        """Return the function that the trainer calls on each of the sampler's batches."""
        return learner.update

    @classmethod
    def check_agents(cls, name: str, env_id: str, env_spec: EnvironmentSpec, agents: Any) -> None:
        """Raise InputError unless the learner `name` is for as many agents as the environment has.

        This runs before the config is complete. `agents` is its table of that name, if it has one.
        """
        if env_spec.team is not None:
            raise InputError(
                f"{env_id} is a team, and learner {name!r} is for one agent. Set learner.name to "
                f"one of: {', '.join(TEAM_LEARNERS)}."
            )
        if agents:
            raise not_a_team("the agents table", env_id, env_spec)

    def check_config(self, problem: Problem[EnvironmentSpec]) -> None:
        """Raise InputError for a setting that this family cannot train with."""
        if self.config.feedback != FeedbackConfig():
            raise InputError(
                f"{self.config.learner.name} takes no feedback, and the recipe or config has a "
                f"feedback table. Set learner.name to {' or '.join(FEEDBACK_LEARNERS)}, or train "
                "one without."
            )

    def find_plugin_obstacles(self) -> Iterator[tuple[str, str]]:
        """Yield the table of each plug-in that this run would never call, with the reason."""
        table = "demos" if self.config.offline else "replay"
        if not getattr(self.config, table).relabel.future:
            yield "relabeling", f"with {table}.relabel.future = 0"

    def find_priority_obstacle(self) -> str | None:
        """Return why a relabeling plug-in cannot give episodes priorities, or None if it can."""
        return "an offline run collects no episodes" if self.config.offline else None

    def find_mirror_obstacle(self) -> str | None:
        """Return why the sampler cannot replay mirror images of steps, or None if it can."""
        return f"with {self.config.learner.name}"

    def find_unused_keys(self) -> Iterator[tuple[str, Sequence[str]]]:
        """Yield the `learner` keys that do nothing in this environment, after the reason."""
        return iter(())

    @classmethod
    def inherits(cls, key: str) -> bool:
        """Return whether fine-tuning a run of this family takes over this `learner` key."""
        return key in _NETWORK_KEYS


def not_a_team(cause: str, env_id: str, env_spec: EnvironmentSpec) -> InputError:
    """Return the error for a setting that needs a team, in an environment with one agent."""
    usual = "dqn" if env_spec.actions.discrete else "ddpg or sac"
    return InputError(
        f"{cause} is for a team, and {env_id} has one agent. Use a learner such as {usual}, or "
        "name a team as pettingzoo:MODULE."
    )
