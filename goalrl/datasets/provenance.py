"""Checks that a dataset comes from the environment and the tasks that it is used to train.

The `sources` say which of a dataset's columns make up each field, such as the observation. A
practiced task is one that gets training episodes.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from inspect import signature
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from goalrl.core.data import Array, Episode
from goalrl.core.errors import InputError, suggest
from goalrl.datasets.checks import field_far_out_of_bounds, info_fault
from goalrl.datasets.column_names import OUTCOMES
from goalrl.datasets.conversion import has_extra_reward
from goalrl.datasets.demonstration import (
    OBSERVATION,
    Dataset,
    Demonstration,
    EnvironmentOrigin,
    Spaces,
    action_fields,
    fields,
)
from goalrl.datasets.field_order import logged_fields
from goalrl.datasets.field_selection import FieldRequest, Sources, as_list
from goalrl.datasets.problem import DatasetProblem
from goalrl.datasets.reader import checked_episodes, open_dataset
from goalrl.environments.problem import EnvironmentProblem
from goalrl.goals.logged_fields import without_prefix
from goalrl.goals.tasks import TaskSet
from goalrl.replay.buffers import DemosConfig
from goalrl_envs import SCENE_ID
from goalrl_envs.scene.settings import UNITS

_LATER_SCENE_KEYS = ("observe", "limits", "speed_fraction")
_OVERRIDE_HINT = "If that is intended, set demos.allow_mismatch = true."
# These are thresholds on the R² of actions: within each sample, and from one sample to the other.
_WELL_EXPLAINED = 0.8
_POORLY_EXPLAINED = 0.3
_ROWS_FOR_EACH_COEFFICIENT = 4
_MIN_VARIETY = 0.05
_MIN_EPISODES = 5
_OPPOSED_CORRELATION = -0.5


@contextmanager
def open_dataset_for(
    demos: DemosConfig, problem: EnvironmentProblem | DatasetProblem, *, decodes: bool = True
) -> Iterator[tuple[Dataset, Iterator[Demonstration]]]:
    """Open a dataset, and yield it with its episodes, which are checked against the problem.

    Unless it `decodes`, which is slow, the frames of cameras are black.
    """
    env_spec = problem.env_spec
    wanted = Spaces(env_spec.observation_space, env_spec.actions.space)
    leaves = fields(wanted.observations)
    observed = list(leaves)
    sources = _without_redundant_observation(demos.fields, observed)
    known = [*observed, *action_fields(wanted.actions), *OUTCOMES]
    for field in sources.keys() - set(known):
        raise InputError(f"demos.fields: unknown field {field!r}. {suggest(field, known)}")
    request = FieldRequest(observed, sources, leaves, decodes)
    with open_dataset(str(demos.dataset), request) as dataset:
        if isinstance(problem, EnvironmentProblem):
            yield dataset, _matching_episodes(dataset, wanted, demos, problem)
        else:
            # The problem took its spaces from the dataset, apart from the action bounds.
            dataset = dataset._replace(spaces=None)
            # Without an environment, nothing tells what its rewards and endings were for.
            episodes = checked_episodes(dataset, wanted)
            yield dataset, (episode.without_outcomes(terminated=False) for episode in episodes)


def _without_redundant_observation(sources: Sources, observed: list[str]) -> Sources:
    """Drop the source of `observation` if it only joins fields that the environment has by name."""
    joined = set(map(without_prefix, as_list(sources.get(OBSERVATION, ()))))
    if OBSERVATION in observed or not joined <= set(map(without_prefix, observed)):
        return sources
    return {field: source for field, source in sources.items() if field != OBSERVATION}


def _matching_episodes(
    dataset: Dataset, wanted: Spaces, demos: DemosConfig, problem: EnvironmentProblem
) -> Iterator[Demonstration]:
    """Yield a dataset's episodes, and raise `InputError` if they do not suit the environment."""
    needs_rewards = not demos.cloning_only and has_extra_reward(problem)
    recorded_tasks: set[str | None] = set()
    for demonstration in checked_episodes(dataset, wanted):
        if fault := info_fault(demonstration, problem.spec.info_keys):
            raise InputError(f"episode {demonstration.number}: {fault}")
        if demonstration.rewards is None and needs_rewards:
            raise InputError(
                "'rewards' is missing, and this environment's cannot be computed from "
                "goals. Add it, or set demos.cloning_only = true."
            )
        if not demos.allow_mismatch and (field := field_far_out_of_bounds(demonstration, wanted)):
            raise InputError(
                f"episode {demonstration.number}: {field!r} lies far outside the environment's "
                f"bounds, as it would in other units. {_OVERRIDE_HINT}"
            )
        if not (recorded_tasks or demos.allow_mismatch):
            _check_origin(dataset.origin, problem)
        recorded_tasks.add(demonstration.task)
        yield demonstration
    if not demos.allow_mismatch:
        _check_tasks(recorded_tasks, problem.env_spec.tasks)


def _check_origin(origin: EnvironmentOrigin | None, problem: EnvironmentProblem) -> None:
    """Raise `InputError` if a dataset names another environment, options or wrappers."""
    environment = problem.environment.gymnasium
    if origin is None or (spec := environment.spec) is None:
        return
    current = EnvironmentOrigin.of(
        spec.id, spec.kwargs, [vars(wrapper) for wrapper in spec.additional_wrappers]
    )
    # An option that is left out equals one that is given its default value.
    parameters = signature(type(environment.unwrapped)).parameters
    defaults = {name: parameter.default for name, parameter in parameters.items()}
    if spec.id == SCENE_ID and "observe" not in origin.options:
        origin = origin._replace(options=_with_later_scene_keys(origin.options, current.options))
    if origin.with_defaults(defaults) != current.with_defaults(defaults):
        if origin.id == current.id == SCENE_ID:
            # Among its forty settings, nobody would find the one that differs.
            origin, current = origin.without_shared(current), current.without_shared(origin)
        raise InputError(f"it was recorded on {origin}, and this is {current}. {_OVERRIDE_HINT}")


def _with_later_scene_keys(recorded: dict[str, Any], current: dict[str, Any]) -> dict[str, Any]:
    """Return the options of a scene from release 0.2, with the current values of the newer keys."""
    options = {key: current[key] for key in _LATER_SCENE_KEYS if key in current} | recorded
    if amounts := {
        name: ends for name, ends in current.get("randomize", {}).items() if name in UNITS
    }:
        options["randomize"] = amounts | recorded.get("randomize", {})
    return options


def _check_tasks(recorded: set[str | None], tasks: TaskSet) -> None:
    """Raise `InputError` if the run practices none of the tasks that were recorded."""
    if None not in recorded and recorded.isdisjoint(tasks.practiced_names):
        raise InputError(
            f"it was recorded for {', '.join(sorted(map(str, recorded)))}, and the run practices "
            f"{', '.join(tasks.practiced_names)}. {_OVERRIDE_HINT}"
        )


def check_same_order(
    demos: DemosConfig, problem: EnvironmentProblem, episodes: list[Episode]
) -> None:
    """Raise `InputError` if a dataset orders its observation entries unlike the environment."""
    sample = ((episode.observations, episode.achieved) for episode in episodes)
    if (logged := logged_fields(demos, problem.env_spec, True, sample)) is None:
        return
    steps = problem.steps
    later = [step for last, step in pairwise(steps) if step.before is not last.after]
    starts = [problem.env_spec.read(step.before) for step in steps[:1] + later]
    if fault := problem.env_spec.order_fault(logged, starts):
        raise InputError(
            f"its observation is {', '.join(logged.names)}, and {fault}. List its fields in the "
            f"environment's order, in demos.fields.{OBSERVATION}. {_OVERRIDE_HINT}"
        )


def check_same_dynamics(problem: EnvironmentProblem, episodes: list[Episode]) -> None:
    """Raise `InputError` if a dataset's actions have other effects than the environment's.

    An observation entry that follows the actions in both must follow them in the same way. This
    needs no metadata, so it works for any dataset.
    """
    env_spec, steps = problem.env_spec, problem.steps
    before, after = (
        np.array([env_spec.read(getattr(step, side)).observation for step in steps], float)
        for side in ("before", "after")
    )
    vectors = env_spec.actions.as_vectors
    environment_steps = _Steps(vectors(np.array([step.action for step in steps])), before, after)
    dataset_steps = _Steps(
        vectors(np.concatenate([episode.actions for episode in episodes])),
        np.concatenate([episode.observations[:-1] for episode in episodes], dtype=float),
        np.concatenate([episode.observations[1:] for episode in episodes], dtype=float),
    )
    # The state after a termination may be a stand-in for one that was not logged.
    known = np.concatenate(
        [np.arange(len(episode)) < len(episode) - episode.terminated for episode in episodes]
    )
    dataset_steps = _Steps._make(column[known] for column in dataset_steps)
    # Momentum hides what an action does, until the state is controlled for.
    for entries in (0, env_spec.observation_size):
        mismatched = _mismatched_entries(environment_steps, dataset_steps, entries, len(episodes))
        if mismatched.any():
            entry = problem.environment.entries.observation.label(int(mismatched.argmax()))
            raise InputError(
                f"its actions move {entry} of the observation "
                "differently than this environment's do, so it is from another environment, or in "
                f"other units. {_OVERRIDE_HINT}"
            )


class _Steps(NamedTuple):
    """A sample of transitions: the actions, and the observations before and after them."""

    actions: Array
    before: Array
    after: Array

    def residuals(self, entries: int) -> tuple[Array, Array]:
        """Return the actions and state changes, minus their linear fit to the first `entries`.

        With `entries` of 0 they are only centered.
        """
        state = self.before[:, :entries] - self.before[:, :entries].mean(axis=0)
        sizes = np.abs(state).max(axis=0).clip(np.finfo(float).tiny)
        known = np.column_stack([state / sizes, np.ones(len(state))])
        actions, changes = (
            values - known @ np.linalg.lstsq(known, values, rcond=1e-6)[0]
            for values in (self.actions, self.after - self.before)
        )
        return actions, changes


def _mismatched_entries(
    environment_steps: _Steps, dataset_steps: _Steps, entries: int, episodes: int
) -> Array:
    """Return a mask of the entries that the actions move differently in the two samples.

    The first `entries` of the observation are controlled for. The mask is empty if the samples are
    too small, or their actions too uniform, to compare.
    """
    rows = min(len(environment_steps.actions), len(dataset_steps.actions))
    if rows < _ROWS_FOR_EACH_COEFFICIENT * (entries + environment_steps.actions.shape[1] + 1):
        return np.zeros(0, bool)
    local, logged = environment_steps.residuals(entries), dataset_steps.residuals(entries)
    local_covariance, logged_covariance = (
        actions.T @ actions / len(actions) for actions, _ in (local, logged)
    )
    # The environment's sample may lack some directions of action, and a controller's logged actions
    # may follow from the state alone. Either way, the effects cannot be compared.
    untried = np.linalg.eigvalsh(local_covariance - _MIN_VARIETY * logged_covariance).min() < -1e-9
    if (
        untried
        or logged_covariance.trace() < _MIN_VARIETY * dataset_steps.actions.var(axis=0).sum()
    ):
        return np.zeros(0, bool)
    effects, logged_effects = (np.linalg.lstsq(*data, rcond=1e-6)[0] for data in (local, logged))
    driven = np.minimum(_r_squared(*local, effects), _r_squared(*logged, logged_effects))
    driven = driven > _WELL_EXPLAINED
    mismatched: Array = driven & (_r_squared(*logged, effects) < _POORLY_EXPLAINED)
    if 2 * mismatched.sum() >= driven.sum() and episodes >= _MIN_EPISODES:
        return mismatched
    # Holding an object weakens what actions do to a few entries, but it reverses nothing.
    # In a few episodes, that may be most of what is seen.
    expected, found = logged[0] @ effects, logged[1]
    opposed = (
        _OPPOSED_CORRELATION * np.linalg.norm(expected, axis=0) * np.linalg.norm(found, axis=0)
    )
    reversed_entries: Array = mismatched & ((expected * found).sum(axis=0) < opposed)
    return reversed_entries


def _r_squared(inputs: Array, changes: Array, coefficients: Array) -> Array:
    """Return the R² of a linear model for each entry, which is NaN for one that never changes."""
    with np.errstate(all="ignore"):
        shares: Array = 1 - (changes - inputs @ coefficients).var(axis=0) / changes.var(axis=0)
    return shares
