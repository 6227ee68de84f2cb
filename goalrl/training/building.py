"""The one place that wires components together."""

from dataclasses import dataclass
from typing import Any

import torch

from goalrl.core.errors import InputError
from goalrl.core.protocols import Communicator, Curriculum
from goalrl.core.seeding import Stream, draw_seed, random_stream
from goalrl.curriculum.competence import CompetenceProgress
from goalrl.goals.environment import GoalEnvironment
from goalrl.goals.interface import Interface
from goalrl.goals.making import make_gymnasium
from goalrl.goals.spec import TaskSpec
from goalrl.imitation.conversion import Converter
from goalrl.imitation.stores import ImitationStores
from goalrl.imitation.tutor import Tutor
from goalrl.learners.base import Learner, Networks
from goalrl.learners.registry import LEARNERS
from goalrl.nn.encoder import Encoder
from goalrl.nn.kernels import Kernels, choose_kernels
from goalrl.nn.mlp import MLP
from goalrl.replay.replay import Replay
from goalrl.replay.returns import Returns
from goalrl.rollout.collector import Collector
from goalrl.rollout.exploration import Exploration
from goalrl.rollout.policy import Policy
from goalrl.rollout.relay import Relay
from goalrl.training.config import Config
from goalrl.training.fit import check_fit


@dataclass(frozen=True)
class Components:
    environments: list[GoalEnvironment]
    spec: TaskSpec
    policy: Policy
    learner: Learner[Any]
    replay: Replay
    curriculum: Curriculum
    relay: Relay
    collector: Collector
    imitation: ImitationStores
    tutor: Tutor | None

    def close(self) -> None:
        for environment in self.environments:
            environment.close()
        if self.tutor is not None:
            self.tutor.environment.close()


def build(config: Config, communicator: Communicator) -> Components:
    seed, rank = config.train.seed, communicator.rank
    environments = [
        GoalEnvironment(make_gymnasium(config.env, training=True), config.parts, config.tasks)
        for _ in range(config.train.environments)
    ]
    check_fit(config, environments[0])
    interface, spec = environments[0].interface, environments[0].make_spec()
    policy = build_policy(config, interface)
    learner = _build_learner(config, policy, communicator)
    policy.actor.load_state_dict(learner.actor.state_dict())
    returns = Returns(config.learner.discount, config.replay.absorbing_endings)
    replay = Replay(config.replay, spec, returns, random_stream(seed, Stream.REPLAY, rank))
    imitation, tutor = build_imitation(config, environments[0], spec, returns, rank)
    curriculum = CompetenceProgress(config.curriculum, len(interface.tasks))
    random = random_stream(seed, Stream.EXPLORATION, rank)
    relay = Relay(config.relay, interface.tasks, random)
    exploration = Exploration(config.exploration, interface.actions, len(environments), random)
    # With one task there is nothing to choose, so only a mentor makes it worth any episodes.
    needs_competence = interface.tasks.practiced.sum() > 1 or config.tutor.kind == "mentor"
    collector = Collector(
        environments,
        spec,
        policy,
        curriculum,
        exploration,
        relay,
        config.curriculum.self_evaluation_share if needs_competence else 0,
        random_stream(seed, Stream.TRAINING_EPISODES, rank),
    )
    return Components(
        environments, spec, policy, learner, replay, curriculum, relay, collector, imitation, tutor
    )


def build_imitation(
    config: Config, environment: GoalEnvironment, spec: TaskSpec, returns: Returns, rank: int
) -> tuple[ImitationStores, Tutor | None]:
    """Every rank holds the whole dataset, and has a tutor of its own."""
    seed, demos, tasks = config.train.seed, config.demos, environment.interface.tasks
    random = random_stream(seed, Stream.DEMONSTRATIONS, rank)
    stores = ImitationStores(
        demos, config.self_imitation, config.replay, spec, tasks, returns, random
    )
    if demos.dataset is not None:
        converter = Converter(environment, spec)
        for episode in converter.read(demos.dataset, needs_rewards=not demos.cloning_only):
            stores.add_demonstration(episode)
        if not stores.demonstrations.stocked.any():
            raise InputError(
                f"{demos.dataset}: no episode achieves any of the tasks "
                f"{', '.join(tasks.practiced_names)}, so there is nothing to imitate."
            )
    if config.tutor.kind == "none":
        return stores, None
    own = make_gymnasium(config.env, training=True)
    random = random_stream(seed, Stream.TUTOR, rank)
    return stores, Tutor(config.tutor, own, tasks, Converter(environment, spec), random)


def build_policy(config: Config, interface: Interface) -> Policy:
    """With its own plain float32 actor, so that it acts alike wherever it was trained."""
    encoder = Encoder(interface.observation_size, interface.tasks.masks)
    networks = _networks(config, encoder.size, interface, None, torch.device("cpu"))
    # The caller's own torch stream stays as it was.
    with torch.random.fork_rng(devices=[]):
        actor = LEARNERS[config.learner.name].make_actor(config.learner, networks)
    return Policy(config.env, interface, encoder, actor)


def learner_kernels(config: Config) -> Kernels | None:
    suitable = config.learner.tuned and config.train.device == "cpu" and config.train.threads == 1
    return choose_kernels(config.learner.precision, suitable)


def _build_learner(config: Config, policy: Policy, communicator: Communicator) -> Learner[Any]:
    seed, device = config.train.seed, torch.device(config.train.device)
    kernels = learner_kernels(config)
    networks = _networks(config, policy.encoder.size, policy.interface, kernels, device)
    generator = torch.Generator(device)
    generator.manual_seed(draw_seed(random_stream(seed, Stream.LEARNER, communicator.rank)))
    with torch.random.fork_rng(devices=[]):
        # No rank in this stream: all ranks start from the same weights.
        torch.default_generator.manual_seed(draw_seed(random_stream(seed, Stream.WEIGHTS)))
        return LEARNERS[config.learner.name](config.learner, networks, communicator, generator)


def _networks(
    config: Config,
    feature_size: int,
    interface: Interface,
    kernels: Kernels | None,
    device: torch.device,
) -> Networks:
    def make(inputs: int, outputs: int) -> MLP:
        return MLP([inputs, *config.learner.hidden_sizes, outputs], kernels).to(device)

    return Networks(feature_size, interface.actions.size, make)
