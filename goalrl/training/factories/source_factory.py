"""Functions that build what collects experience: environments, exploration and any tutor.

A behavior is an object that chooses actions for a batch of episodes, with or without exploration.
"""

import numpy as np
import torch

from goalrl.config.schema import Config
from goalrl.core.data import Clock
from goalrl.core.protocols import Behavior, EpisodeHooks, ExperienceSource
from goalrl.core.random_streams import Stream, Streams, draw_seed
from goalrl.environments.make_env import make_gymnasium
from goalrl.environments.problem import EnvironmentProblem
from goalrl.environments.trial import Player, uniform_player
from goalrl.environments.vector.independence_check import open_copies
from goalrl.environments.vector.make_batch import make_batch
from goalrl.environments.vector.parallel_batch import CorePlan
from goalrl.imitation.tutor import TutoredSource
from goalrl.learners.families.base import CollectorSetup
from goalrl.learners.families.registry import make_family
from goalrl.nn.generator import SavedGenerator
from goalrl.rollout.collector import CollectorParts
from goalrl.rollout.episode_archive import EpisodeArchive
from goalrl.rollout.exploration import NoisyBehavior
from goalrl.rollout.goal_choice import GoalChoiceBehavior
from goalrl.rollout.guided_exploration import GuidedBehavior
from goalrl.training.actors import Acting, ActorRank
from goalrl.training.factories.policy_factory import build_policy
from goalrl.training.guidance import Guidance
from goalrl.training.plugins import Plugins


def build_actor(
    config: Config,
    problem: EnvironmentProblem,
    rank: int,
    index: int,
    since: int,
    hooks: EpisodeHooks,
) -> ActorRank:
    """Return an actor rank, whose exploration depends on its `index` among the actors."""
    streams, clock = Streams(config.train.seed, rank, since), Clock()
    guidance = Guidance(config, problem.env_spec, streams[Stream.EXPLORATION], clock)
    place = index, config.train.actors
    exploration, learner = config.exploration.of_actor(*place), config.learner.of_actor(*place)
    actor_config = config.model_copy(update={"exploration": exploration, "learner": learner})
    policy, choice = (
        build_policy(actor_config, problem.env_spec),
        Plugins(config, problem.env_spec).goal_choice,
    )
    acting = Acting(clock, problem.spec, guidance, policy, choice, hooks)
    noise = seeded_generator("cpu", streams[Stream.TRAINING_EPISODES])
    return ActorRank(
        acting, build_source(actor_config, problem, acting, noise, streams, None), streams, noise
    )


def build_source(
    config: Config,
    problem: EnvironmentProblem,
    parts: Acting,
    actor_noise: SavedGenerator,
    streams: Streams,
    player: Player | None,
    plan: CorePlan | None = None,
) -> ExperienceSource:
    """Open this rank's environments, and return the source that explores in them.

    A `player` chooses the actions of the steps that check that the environments are independent.
    """
    policy, guidance, clock = parts.policy, parts.guidance, parts.clock
    environments = make_batch(problem, policy.behavior.info_keys, training=True, plan=plan)
    if not config.env.one_instance:
        trying = player or uniform_player(problem.env_spec.actions)
        open_copies(environments, config.env, config.train.environments, trying)
    env_spec, curriculum, random = (
        problem.env_spec,
        guidance.curriculum,
        streams[Stream.EXPLORATION],
    )
    # A robot acts while the policy is being updated, so it gets a copy.
    acting = build_policy(config, env_spec) if config.env.control_period else policy
    # A policy that is fine-tuned explores better than uniform actions do.
    uniform_until = config.train.warmup_steps * (config.init.run is None)
    sampling = acting.behavior.sampling(actor_noise.generator)
    guided: Behavior = GuidedBehavior(
        sampling, env_spec, guidance.relay, guidance.stones, random, clock, uniform_until
    )
    if parts.goal_choice is not None:
        guided = GoalChoiceBehavior(guided, parts.goal_choice, config.goal_choice.share, random)
    exploring = NoisyBehavior(
        guided, config.exploration, env_spec.actions, random, clock, uniform_until
    )
    tasks = env_spec.tasks
    # With one task there is nothing to choose, so only a mentor makes it worth any episodes.
    needs_competence = tasks.practiced.sum() > 1 or config.tutor.kind == "mentor"
    # A real robot should not repeat actions blindly.
    can_return = bool(guidance.relay.guides) and not config.env.one_instance
    collector_parts = CollectorParts(
        environments=environments,
        exploring=exploring,
        noise_free=acting.behavior,
        curriculum=curriculum,
        self_evaluation_share=config.curriculum.self_evaluation_share if needs_competence else 0,
        most_exploring_steps=config.exploration.max_episode_steps,
        random=streams[Stream.TRAINING_EPISODES],
        hooks=parts.hooks,
        archive=EpisodeArchive(tasks, config.relay.return_share) if can_return else None,
    )

    def refresh_weights() -> None:
        """Copy the trained policy's weights to the policy that acts."""
        acting.weights.load_state_dict(policy.weights.state_dict())

    refresh = None if acting is policy else refresh_weights
    setup = CollectorSetup(collector_parts, clock, problem, streams, refresh)
    source = make_family(config, env_spec).make_collector(setup)
    if config.tutor.kind != "none":
        environment, random = make_gymnasium(config.env, training=True), streams[Stream.TUTOR]
        source = TutoredSource(
            source, config.tutor, environment, problem, curriculum, clock, random
        )
    return source


def seeded_generator(device: str, random: np.random.Generator) -> SavedGenerator:
    """Return a torch generator that is seeded from `random`, and can be checkpointed."""
    return SavedGenerator(torch.Generator(device).manual_seed(draw_seed(random)))
