"""The main loop of a rank that only collects experience, and the messages that start and end it."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple, NoReturn

from goalrl.config.schema import Config
from goalrl.config.tables import Table
from goalrl.config.validation import validate_whole
from goalrl.core.errors import InputError, Stopped
from goalrl.core.protocols import Communicator, Link
from goalrl.core.state import StateDict
from goalrl.environments.problem import EnvironmentProblem
from goalrl.goals.environment_spec import EnvironmentSpec
from goalrl.parallel.communicator import SharedInputError
from goalrl.runs.callback_list import CallbackList
from goalrl.runs.result import Result
from goalrl.training.actors import ActorRank, ActorRequest
from goalrl.training.factories.policy_factory import build_policy
from goalrl.training.factories.source_factory import build_actor
from goalrl.training.factories.trainer_factory import open_problem
from goalrl.training.trials import try_environment


class ActorJob(NamedTuple):
    """An actor rank's view of its job: all ranks, the link to its learner, and its callbacks."""

    world: Communicator
    learner: Link
    callbacks: CallbackList


class _StartMessage(NamedTuple):
    """The message on which an actor builds its environments and its policy."""

    config: Table
    """The config includes what the learners have discovered or restored."""
    folder: Path
    resumed_at: int


class _ResultMessage(NamedTuple):
    """A run's result, with the policy in pieces because its environment may not pickle."""

    config: Table
    env_spec: StateDict
    weights: StateDict
    result_fields: dict[str, Any]


def run_actor(given: Config, job: ActorJob) -> Result:
    """Answer the learner's requests until the run ends, and return or raise as the learner does."""
    world, learner, callbacks = job
    actor: ActorRank | None = None
    with closing(callbacks), ExitStack() as stack:
        while True:
            match learner.receive():
                case _StartMessage(table, folder, resumed_at):
                    config = _with_local_environment(table, given, folder)
                    problem = open_problem(callbacks.adapt_config(config))
                    stack.enter_context(closing(problem))
                    assert isinstance(problem, EnvironmentProblem)
                    try_environment(problem, None, for_dataset=False)
                    index = world.rank - (world.size - config.train.actors)
                    actor = build_actor(config, problem, world.rank, index, resumed_at, callbacks)
                    callbacks.attach(config, folder, world, actor.acting.policy, actor.acting.clock)
                    stack.callback(actor.source.close)
                case ActorRequest(method, arguments):
                    learner.send(getattr(actor, method)(*arguments))
                case _ResultMessage(table, env_spec, weights, result_fields):
                    config = _with_local_environment(table, given, result_fields["folder"])
                    policy = build_policy(config, EnvironmentSpec.from_description(env_spec))
                    policy.weights.load_state_dict(weights)
                    return replace(Result(**result_fields), policy=policy)
                case error:
                    raise_forwarded(error)


def start_actors(actors: Sequence[Link], config: Config, folder: Path, resumed_at: int) -> None:
    """Send a learner's actors the run's final config, and the step at which the job begins."""
    _send(actors, _StartMessage(config.to_table(), folder, resumed_at))


def send_result(actors: Sequence[Link], config: Config, result: Result) -> None:
    """Send a learner's actors the run's result, which ends their loop."""
    if actors:
        env_spec, weights = result.policy.env_spec.describe(), result.policy.weights.state_dict()
        fields = vars(result) | {"policy": None}
        _send(actors, _ResultMessage(config.to_table(), env_spec, weights, fields))


@contextmanager
def forwarding_errors(actors: Sequence[Link], learners: Communicator) -> Iterator[None]:
    """Pass a stop, or an input error that all learners share, on to the actors.

    Any other exception aborts the whole job, and the actors with it.
    """
    try:
        yield
    except Stopped as stop:
        _send(actors, (stop.folder, stop.env_steps))
        raise
    except InputError as error:
        if not (actors and (learners.size == 1 or isinstance(error, SharedInputError))):
            raise
        _send(actors, str(error))
        raise SharedInputError(str(error)) from error


def raise_forwarded(message: str | tuple[Path, int]) -> NoReturn:
    """Raise the exception that `forwarding_errors` has passed on as this message."""
    raise SharedInputError(message) if isinstance(message, str) else Stopped(*message)


def _send(actors: Sequence[Link], message: object) -> None:
    """Send the same message to each actor."""
    for link in actors:
        link.send(message)


def _with_local_environment(table: Table, given: Config, folder: Path) -> Config:
    """Return the learner's config with this rank's environment, which no message can carry."""
    config = validate_whole(table)
    return config.with_env(given.env.with_scene(config.scene)).with_model_in(folder)
