"""Functions that open a run's problem, and wire the components of its trainer together.

A family builds the policy, collector and sampler for one kind of learner, such as on-policy.
"""

from collections.abc import Callable, Sequence
from contextlib import ExitStack

from goalrl.config.combinations import check_config
from goalrl.config.rank_share import share_of_rank
from goalrl.config.schema import Config
from goalrl.core.data import Clock, Episode, EpisodeResult, EpisodeScore, Experience, stack_masks
from goalrl.core.errors import InputError
from goalrl.core.protocols import Communicator, EpisodeHooks, ExperienceSource, Link
from goalrl.core.random_streams import Stream, Streams
from goalrl.core.user_code.imports import module_of
from goalrl.datasets.demonstration import OBSERVATION
from goalrl.datasets.problem import DatasetProblem, infer_environment_spec
from goalrl.environments.goal_environment import GoalEnvironment
from goalrl.environments.make_env import make_gymnasium
from goalrl.environments.problem import EnvironmentProblem
from goalrl.environments.vector.make_batch import can_use_workers
from goalrl.environments.vector.parallel_batch import CorePlan
from goalrl.goals.environment_spec import EnvironmentSpec
from goalrl.learners.families.registry import make_family
from goalrl.parallel.gpus import device_of_rank
from goalrl.replay.samplers.transitions import DemonstrationSampler, SamplerSetup
from goalrl.rollout.compatibility import check_field_order
from goalrl.rollout.evidence import evidence_of
from goalrl.rollout.policy import Policy
from goalrl.training.actors import Acting, RemoteCollectors
from goalrl.training.components import Components
from goalrl.training.datasets import AnyProblem, add_dataset, build_stores
from goalrl.training.diagnosis import Diagnosis
from goalrl.training.discovery import Discovery
from goalrl.training.factories.policy_factory import build_learner, build_policy
from goalrl.training.factories.source_factory import build_source, seeded_generator
from goalrl.training.guidance import Guidance
from goalrl.training.offline import OfflineSource, OfflineTrainer
from goalrl.training.overlap import Overlap
from goalrl.training.plugins import Plugins
from goalrl.training.team_trainer import TeamTrainer
from goalrl.training.trainer import AgentTrainer, Pretraining
from goalrl.training.trials import policy_player, try_environment


def open_problem(config: Config, known: EnvironmentSpec | None = None) -> AnyProblem:
    """Return the run's environment as a checked problem, or its dataset if it has none.

    A run without an environment whose spaces and tasks are `known` does not read its dataset.
    """
    if not config.env.exists:
        return dataset_problem(config, known)
    with ExitStack() as unless_refused:
        made = unless_refused.enter_context(make_gymnasium(config.env, training=True))
        problem = EnvironmentProblem(config.env, GoalEnvironment(made, config.parts, config.tasks))
        check_config(config, problem)
        unless_refused.pop_all()
    return problem


def dataset_problem(config: Config, known: EnvironmentSpec | None = None) -> DatasetProblem:
    """Return the problem of a run without an environment, from its dataset or a `known` spec."""
    demos = config.demos
    stated = config.states(f"demos.fields.{OBSERVATION}")
    env_spec = known or infer_environment_spec(
        demos, stated, config.env, config.parts, config.tasks
    )
    return DatasetProblem(env_spec, demos.tolerance)


def build_trainer(
    config: Config,
    communicator: Communicator,
    since: int | None = None,
    load_policy: Callable[[Policy], None] | None = None,
    discovery: Discovery | None = None,
    problem: AnyProblem | None = None,
    actors: Sequence[Link] = (),
    hooks: EpisodeHooks | None = None,
    cores: int = 1,
) -> AgentTrainer:
    """Return the trainer of one rank, with the parts that the learner's family makes.

    Args:
        config: The run's complete config, of which this rank takes its share.
        communicator: The ranks that learn together.
        since: The step of the checkpoint that will be loaded into the trainer, if one will.
        load_policy: A function that loads the policy's weights. That policy then chooses every
            action from the first.
        discovery: The result of discovery, with its environment, already tried, and its steps.
        problem: The problem, if it is already open.
        actors: The links to this rank's actor ranks.
        hooks: The callbacks that collecting calls.
        cores: The most cores on which to collect and update.
    """
    streams, clock = Streams(config.train.seed, communicator.rank, since or 0), Clock()
    problem = (problem or open_problem(config)) if discovery is None else discovery.problem
    config = share_of_rank(config, communicator.size, problem.horizon)
    config = config.with_train(device=device_of_rank(config.train.device, communicator))
    policy, player = build_policy(config, problem.env_spec), None
    learner_noise = seeded_generator(config.train.device, streams[Stream.LEARNER])
    learner = build_learner(config, policy, communicator, learner_noise.generator)
    if load_policy is None:
        policy.acting.load_state_dict(learner.acting.state_dict())
    else:
        load_policy(policy)
        player = policy_player(policy)
    reads_dataset = config.demos.dataset is not None and since is None
    if discovery is None and isinstance(problem, EnvironmentProblem):
        if expected := problem.env_spec.expected_fields:
            environment = problem.environment.gymnasium
            check_field_order(expected, problem.env_spec, environment, config.env.id)
        try_environment(problem, player, reads_dataset)
    if load_policy is None and isinstance(problem, EnvironmentProblem):
        # An offline run, or one that ends within its first episode, sees no other steps of it.
        policy.masks.note(stack_masks([step.allowed for step in problem.steps]))
    plugins = Plugins(config, problem.env_spec)
    stores = build_stores(config, problem, streams, plugins)
    held_out = None
    if reads_dataset:
        held_out = add_dataset(config, problem, stores, plugins, announces=communicator.rank == 0)
    if (demonstrated := stores.demonstrations.store.all_masks()) is not None:
        policy.masks.note(demonstrated)
    guidance = Guidance(config, problem.env_spec, streams[Stream.EXPLORATION], clock)
    curriculum, relay = guidance.curriculum, guidance.relay
    actor_noise = seeded_generator("cpu", streams[Stream.TRAINING_EPISODES])
    source: ExperienceSource = OfflineSource(held_out, problem.env_spec.layout)
    overlap = _build_overlap(config, problem, policy)
    if not config.offline:
        assert isinstance(problem, EnvironmentProblem)
        if config.feedback.tutor == "keyboard" and communicator.size > 1:
            raise InputError('feedback.tutor = "keyboard" needs a run with one rank.')
        acting = Acting(clock, problem.spec, guidance, overlap.acting, plugins.goal_choice, hooks)
        if actors:
            source = RemoteCollectors(actors, config.train, acting)
        else:
            # A callback that prepares episodes needs their environments in this process.
            usable = 1 if hooks is not None and hooks.prepare_episodes else cores
            steps = (config.budget - (since or 0)) // communicator.size
            plan = CorePlan(usable, steps, overlap.advance if overlap.rounds else None)
            source = build_source(config, problem, acting, actor_noise, streams, player, plan)
    train, round_steps = config.train, config.train.round_steps(communicator.size)
    setup = SamplerSetup(
        stores=stores,
        encoder=policy.encoder,
        clock=clock,
        communicator=communicator,
        task_shares=curriculum.replay_probabilities,
        with_guides=relay.replay_probabilities,
        plan=config.learner.plan_batches(),
        spec=problem.spec,
        random=streams[Stream.REPLAY],
        horizon=problem.horizon,
        device=train.device,
        discrete=problem.env_spec.actions.discrete,
        warmup_steps=train.warmup_steps,
        updates_per_cycle=train.updates_per_step * round_steps * train.cycle_length,
        cycle_length=train.cycle_length,
        cycle_steps=round_steps * train.cycle_length,
        image_shift=config.replay.image_shift,
        goal_image=problem.env_spec.goal_image,
    )
    pretraining = None
    if config.demos.dataset is not None and not config.demos.cloning_only:
        sampler, updates = DemonstrationSampler(setup), config.demos.cloning_updates
        pretraining = Pretraining(sampler, learner.encoding_images(learner.clone), updates)
    family = make_family(config, problem.env_spec)
    components = Components(
        clock=clock,
        streams=streams,
        learner_noise=learner_noise,
        actor_noise=actor_noise,
        spec=problem.spec,
        source=source,
        stores=stores,
        sampler=DemonstrationSampler(setup) if config.offline else family.make_sampler(setup),
        learner=learner,
        update=family.make_update(learner),
        policy=policy,
        overlap=overlap,
        guidance=guidance,
        diagnosis=Diagnosis(config, problem.env_spec, clock),
        plugins=plugins,
    )
    # Until the ranks first meet, it knows only the dataset, which they all have.
    stores.returns.sync_across_ranks(
        [stores.returns.measurements()], problem.spec.reward_unit, problem.spec.step_cost
    )
    if config.offline:
        return OfflineTrainer(config, components, communicator, pretraining)
    assert isinstance(problem, EnvironmentProblem)
    environment_description = problem.describe_layers() if config.env.check else None
    kind = AgentTrainer if problem.env_spec.team is None else TeamTrainer
    trainer = kind(config, components, communicator, pretraining, environment_description)
    if discovery is not None:
        trainer.take(
            (_first_experience(episode, problem) for episode in discovery.episodes),
            discovery.rounds,
        )
    return trainer


def _build_overlap(config: Config, problem: AnyProblem, policy: Policy) -> Overlap:
    """Return the run's overlap of updates with steps. The number of cores has no part in it.

    Whether the acting policy lags does not depend on where the environments are stepped either, so
    that `env.subprocesses` changes no result. Actor ranks have a lag of their own.
    """
    alone = config.offline or config.env.one_instance or config.train.actors
    if alone or not make_family(config, problem.env_spec).overlaps:
        return Overlap(policy, policy)
    assert isinstance(problem, EnvironmentProblem)
    rounds = config.train.cycle_length if can_use_workers(problem) else 0
    # A user's learner or network may share state with other code, such as torch's global generator.
    learners = config.learner, *config.agents.values()
    runs_user_code = any(module_of(learner.name) or learner.network for learner in learners)
    return Overlap(policy, build_policy(config, problem.env_spec), rounds, runs_user_code)


def _first_experience(episode: Episode | None, problem: EnvironmentProblem) -> Experience:
    """Return one of discovery's episodes as the collector would have handed it over."""
    if episode is None:
        return Experience(result=EpisodeResult(0, None, None))
    problem.spec.calibrate(episode)
    problem.spec.audit(episode)
    if not episode.terminated and len(episode) < problem.horizon:
        return Experience(episode)
    evidence = evidence_of(episode, {}, problem.env_spec, problem.spec)
    return Experience(
        episode, result=EpisodeResult(episode.task, EpisodeScore.of(episode), None, evidence)
    )
