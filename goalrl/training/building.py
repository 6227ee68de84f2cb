"""The one place that wires components together."""

from dataclasses import dataclass
from typing import Any

import torch

from goalrl.config.checks import check_fit
from goalrl.config.schema import Config
from goalrl.core.errors import InputError
from goalrl.core.protocols import Communicator
from goalrl.core.seeding import Stream, Streams, draw_seed, random_stream
from goalrl.core.state import Stateful
from goalrl.curriculum.base import Curriculum
from goalrl.curriculum.registry import make_curriculum
from goalrl.datasets.conversion import Converter
from goalrl.environments.goal_environment import GoalEnvironment
from goalrl.environments.making import make_gymnasium
from goalrl.environments.pool import Pool
from goalrl.goals.interface import Interface
from goalrl.goals.spec import TaskSpec
from goalrl.imitation.feedback import Feedback
from goalrl.imitation.tutor import Tutor
from goalrl.learners.base import Learner
from goalrl.learners.registry import find_learner
from goalrl.learners.values import Values
from goalrl.nn.encoder import Encoder
from goalrl.nn.generator import SavedGenerator
from goalrl.replay.replay import Replay
from goalrl.replay.returns import Returns
from goalrl.replay.stores import ImitationStores
from goalrl.rollout.collector import Collector
from goalrl.rollout.exploration import Exploration
from goalrl.rollout.policy import Policy
from goalrl.rollout.relay import Relay
from goalrl.training.networks import learner_kernels, make_networks


@dataclass
class Components(Stateful):
    """Its state is what differs between ranks."""

    saved = ("streams", "learner_noise", "spec", "replay", "imitation", "tutor", "collector")

    pool: Pool
    streams: Streams
    learner_noise: SavedGenerator
    spec: TaskSpec
    policy: Policy
    learner: Learner[Any]
    replay: Replay
    curriculum: Curriculum
    relay: Relay
    collector: Collector
    imitation: ImitationStores
    tutor: Tutor | None
    feedback: Feedback | None

    def close(self) -> None:
        self.pool.close()
        if self.tutor is not None:
            self.tutor.environment.close()
        if self.feedback is not None:
            self.feedback.close()


def build(config: Config, communicator: Communicator, since: int | None = None) -> Components:
    """`since` is the step of the checkpoint that will be loaded into them, if one will."""
    streams = Streams(config.train.seed, communicator.rank, since or 0)
    first = GoalEnvironment(make_gymnasium(config.env, training=True), config.parts, config.tasks)
    check_fit(config, first)
    pool = Pool(config.env, first, training=True)
    interface, spec, environments = first.interface, pool.spec, pool.grow(config.train.environments)
    policy = build_policy(config, interface)
    noise = torch.Generator(config.train.device).manual_seed(draw_seed(streams[Stream.LEARNER]))
    learner = build_learner(config, policy, communicator, noise)
    policy.actor.load_state_dict(learner.actor.state_dict())
    returns = Returns(
        config.learner.discount, config.replay.absorbing_endings, config.replay.reward_clip
    )
    replay = Replay(config.replay, spec, returns, streams[Stream.REPLAY])
    imitation, tutor = build_imitation(config, first, spec, returns, streams, since is None)
    curriculum = make_curriculum(config.curriculum, interface.tasks.names)
    random = streams[Stream.EXPLORATION]
    relay = Relay(config.relay, interface.tasks, random)
    exploration = Exploration(config.exploration, interface.actions, len(environments), random)
    # With one task there is nothing to choose, so only a mentor makes it worth any episodes.
    needs_competence = interface.tasks.practiced.sum() > 1 or config.tutor.kind == "mentor"
    collector = Collector(
        pool,
        policy,
        curriculum,
        exploration,
        relay,
        config.curriculum.self_evaluation_share if needs_competence else 0,
        streams[Stream.TRAINING_EPISODES],
    )
    feedback = None
    if learner.takes_feedback:
        if config.feedback.tutor == "keyboard" and communicator.size > 1:
            raise InputError('feedback.tutor = "keyboard" needs a run with one rank.')
        feedback = Feedback(config.feedback, interface.tasks, streams[Stream.TUTOR])
    return Components(
        pool,
        streams,
        SavedGenerator(noise),
        spec,
        policy,
        learner,
        replay,
        curriculum,
        relay,
        collector,
        imitation,
        tutor,
        feedback,
    )


def build_imitation(
    config: Config,
    environment: GoalEnvironment,
    spec: TaskSpec,
    returns: Returns,
    streams: Streams,
    read_dataset: bool = True,
) -> tuple[ImitationStores, Tutor | None]:
    """Every rank holds the whole dataset, and has a tutor of its own."""
    demos, tasks = config.demos, environment.interface.tasks
    random = streams[Stream.DEMONSTRATIONS]
    stores = ImitationStores(
        demos, config.self_imitation, config.replay, spec, tasks, returns, random
    )
    if demos.dataset is not None and read_dataset:
        converter = Converter(environment, spec)
        stores.add_dataset(converter.read(demos.dataset, needs_rewards=not demos.cloning_only))
        if not stores.demonstrations.stocked.any():
            raise InputError(
                f"{demos.dataset}: no episode achieves any of the tasks "
                f"{', '.join(tasks.practiced_names)}, so there is nothing to imitate."
            )
    if config.tutor.kind == "none":
        return stores, None
    own = make_gymnasium(config.env, training=True)
    random = streams[Stream.TUTOR]
    return stores, Tutor(config.tutor, own, tasks, Converter(environment, spec), random)


def build_policy(config: Config, interface: Interface) -> Policy:
    """With its own plain float32 actor, so that it acts alike wherever it was trained."""
    learner, history = find_learner(config.learner.name), config.replay.history
    encoder = Encoder(
        history * interface.observation_size,
        interface.tasks.masks,
        history * interface.images,
        interface.goal_image,
        learner.normalized,
    )
    networks = make_networks(config.learner, encoder, interface.actions.size)
    # The caller's own torch stream stays as it was.
    with torch.random.fork_rng(devices=[]):
        actor = learner.make_actor(config.learner, networks)
    return Policy(config.env, interface, encoder, actor, history, config.exploration.noop_action)


def build_learner(
    config: Config, policy: Policy, communicator: Communicator, noise: torch.Generator
) -> Learner[Any]:
    actions, device = policy.interface.actions.size, config.train.device
    networks = make_networks(
        config.learner, policy.encoder, actions, learner_kernels(config), device
    )
    with torch.random.fork_rng(devices=[]):
        # No rank in this stream: all ranks start from the same weights.
        random = random_stream(config.train.seed, Stream.WEIGHTS)
        torch.default_generator.manual_seed(draw_seed(random))
        learner = find_learner(config.learner.name)(config.learner, networks, communicator, noise)
    for part in learner.modules():
        if isinstance(part, Values):
            part.to(device)
    return learner
