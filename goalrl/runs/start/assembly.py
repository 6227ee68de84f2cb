"""Step 5 of a start: build the trainer, the evaluator and the history, and load their state."""

from collections.abc import Callable
from contextlib import closing
from functools import partial

from goalrl.config.schema import Config
from goalrl.environments.problem import EnvironmentProblem
from goalrl.evaluation.evaluator import Evaluator
from goalrl.nn.encoders.pretrained_encoder import PretrainedEncoder
from goalrl.parallel.communicator import sharing_input_errors
from goalrl.rollout.policy import Policy
from goalrl.runs.actor_ranks import start_actors
from goalrl.runs.fine_tuning import start_from_policy, start_learner
from goalrl.runs.formats.unfinished_episodes import recover_observations
from goalrl.runs.history import EvaluationHistory
from goalrl.runs.pretrained_weights import load_pretrained_weights
from goalrl.runs.run import Run
from goalrl.runs.start.job import LearnerJob
from goalrl.runs.start.restoration import SavedRun
from goalrl.training.datasets import AnyProblem
from goalrl.training.discovery import Discovery
from goalrl.training.factories.trainer_factory import build_trainer


def build_run(
    config: Config,
    problem: AnyProblem,
    discovery: Discovery | None,
    saved: SavedRun | None,
    job: LearnerJob,
    cores: int,
) -> Run:
    """Build a run from scratch, from the `saved` state, or from the policy that `--init` names.

    Its config includes what `discovery` found. Nothing is written to the folder.
    """
    config = config if discovery is None else discovery.config
    folder, learners, callbacks = job.folder, job.learners, job.callbacks
    resumed_at = None if saved is None else saved.checkpoint.env_steps
    load_policy = _policy_loader(config, saved)
    start_actors(job.actors, config, folder, resumed_at or 0)
    with sharing_input_errors(learners):
        trainer = build_trainer(
            config,
            learners,
            resumed_at,
            load_policy,
            discovery,
            problem,
            job.actors,
            callbacks,
            cores,
        )
        job.resources.enter_context(closing(trainer))
        policy, evaluator = trainer.policy, None
        callbacks.attach(config, folder, job.world, policy, trainer.components.clock)
        if config.eval.episodes:
            evaluator = Evaluator(policy, config.env, cores=cores)
            job.resources.enter_context(closing(evaluator))
        history = job.resources.enter_context(closing(EvaluationHistory(folder, config, policy)))
        pace_metrics = problem.published("take_pace_metrics") or dict
        run = Run(config, folder, trainer, history, evaluator, learners, pace_metrics, callbacks)
        if saved is not None:
            if isinstance(problem, EnvironmentProblem):
                recover_observations(saved.state["ranks"], problem, policy.behavior)
            saved.restore_run(run)
        elif config.init.run is not None:
            start_learner(config, policy, trainer.components.learner)
        else:
            load_pretrained_weights(config, policy, trainer.components.learner)
        if isinstance(policy.encoder, PretrainedEncoder):
            policy.encoder.keep_embeddings()
    return run


def _policy_loader(config: Config, saved: SavedRun | None) -> Callable[[Policy], None] | None:
    """Return the function that gives the policy its weights, or None if they start at random."""
    if saved is not None:
        return saved.restore_policy
    return None if config.init.run is None else partial(start_from_policy, config)
