"""The problem that a dataset defines by itself, for offline training without an environment.

The `sources` say which of a dataset's columns make up each field, such as the observation.
"""

from collections.abc import Collection, Mapping
from typing import Any

import numpy as np
from gymnasium import spaces

from goalrl.core.data import Array
from goalrl.core.errors import InputError
from goalrl.core.masks import ACTION_MASK
from goalrl.datasets.action_range import Ranges, action_ranges, with_logged_bounds
from goalrl.datasets.cameras import is_observed, observed_cameras
from goalrl.datasets.column_names import OUTCOMES, is_action
from goalrl.datasets.demonstration import OBSERVATION, Demonstration, Spaces
from goalrl.datasets.field_order import logged_fields
from goalrl.datasets.field_selection import (
    FieldRequest,
    Sources,
    as_list,
    find_column,
    format_names,
    parse_known_slices,
    remaining_entries,
)
from goalrl.datasets.hidden_resets import refuse_hidden_resets
from goalrl.datasets.reader import checked_episodes, open_dataset
from goalrl.environments.config import EnvConfig
from goalrl.environments.goal_environment import DEFAULT_TASK
from goalrl.environments.wrappers.action_bounds import with_bounds
from goalrl.goals.declarations import PartConfig, TaskConfig
from goalrl.goals.environment_spec import EnvironmentSpec
from goalrl.goals.layout import GOAL_KEYS, has_goal_keys
from goalrl.goals.task_spec import TaskSpec
from goalrl.goals.tasks import TaskSet
from goalrl.replay.buffers import DemosConfig
from goalrl.spaces.images import image_of
from goalrl.spaces.nested import leaves, with_leaves

_WHOLE = "the whole goal"


class DatasetProblem:
    """A `Problem` without an environment, in which a goal is met within a tolerance.

    With a tolerance of 0, only the very step that a goal was taken from meets it. Such a goal
    cannot be held, so meeting it ends the episode.
    """

    # Only defaults depend on this. It is fixed because episodes may be short fragments of the task.
    horizon = 150

    def __init__(self, env_spec: EnvironmentSpec, tolerance: float) -> None:
        self.env_spec = env_spec
        declared = env_spec.tasks
        whole = PartConfig(goal=tuple(range(declared.environment_goal_size)), tolerance=tolerance)
        added = {_WHOLE: whole} if whole.goal else {}
        tasks = {
            name: task if task.parts else task.model_copy(update={"parts": tuple(added) or None})
            for name, task in zip(declared.names, declared.configs, strict=True)
        }
        scored = TaskSet(
            declared.parts | added,
            tasks,
            env_spec.observation_size,
            declared.environment_goal_size,
        )
        self.spec = TaskSpec(scored, None, np.ones(len(tasks), bool), ends_on_success=not tolerance)

    def published(self, name: str) -> Any:
        """Return None, since there is no environment to publish an attribute."""
        return None

    def close(self) -> None:
        """Do nothing, since there is no environment to close."""


def checks_whole_dataset(limits: EnvConfig) -> bool:
    """Return whether `infer_environment_spec` leaves nothing in the dataset to be checked.

    It has to read every action to find bounds, and none can then lie outside of those.
    """
    return not limits.exists and limits.action_low is None and limits.action_high is None


def infer_environment_spec(
    demos: DemosConfig,
    order_stated: bool,
    limits: EnvConfig,
    parts: Mapping[str, PartConfig],
    tasks: Mapping[str, TaskConfig],
) -> EnvironmentSpec:
    """Infer an environment spec from a dataset, with its action range for any missing bound.

    `order_stated` says whether the user has listed the fields of the observation.
    """
    name, tasks = str(demos.dataset), tasks or {DEFAULT_TASK: TaskConfig()}
    observed = OBSERVATION, *GOAL_KEYS, *filter(is_observed, demos.fields)
    with open_dataset(name, FieldRequest(observed, demos.fields)) as dataset:
        first = next(checked_episodes(dataset))
        is_bounded = limits.action_low is not None and limits.action_high is not None
        episodes = iter([first]) if is_bounded else checked_episodes(dataset)
        if checks_whole_dataset(limits):
            episodes = refuse_hidden_resets(episodes, dataset, demos.allow_mismatch)
        ranges = action_ranges(episodes)
        stored = dataset.spaces
        if stored is None or not _is_observed_whole(stored):
            observations = _observation_space(first, dataset.camera_fields, demos.image_sides)
            stored = Spaces(observations, _infer_action_space(ranges, limits, first))
        actions = _with_action_bounds(stored.actions, limits, ranges)
        env_spec = EnvironmentSpec(stored.observations, actions, parts, tasks)
        # Any other stored fields are matched by name, so their order needs no check.
        if first.observations.keys() - GOAL_KEYS != {OBSERVATION}:
            return env_spec
        flat = map(_flat_observations_and_goals, checked_episodes(dataset))
        env_spec.logged_fields = logged_fields(demos, env_spec, order_stated, flat)
    return env_spec


def with_default_observation(name: str, sources: Sources, needs_goal: bool) -> Sources:
    """Return `sources` with a default observation: the dataset's cameras and vectors except goals.

    Raises:
        InputError: If the run `needs_goal`, and neither the dataset nor `sources` has one.
    """
    if {OBSERVATION, GOAL_KEYS[0]} <= sources.keys():
        return sources
    step_sources = {key: sources[key] for key in sources if is_action(key) or key in OUTCOMES}
    with open_dataset(name, FieldRequest(None, step_sources)) as dataset:
        if (stored := dataset.spaces) and not sources and _is_observed_whole(stored, needs_goal):
            return sources
        first = next(checked_episodes(dataset))
        present = first.observations
        goals = [find_column(key, present) for key in GOAL_KEYS]
        achieved = sources.get(GOAL_KEYS[0]) or goals[0]
        if needs_goal and achieved is None:
            example = f"{next(iter(present), 'name')}[0:3]"
            raise InputError(
                "'achieved_goal' is missing from episode 0. Name the column or slice that goals "
                "refer to, such as the end effector's position, as in "
                f"--set 'demos.fields.achieved_goal={example}'. To imitate the actions without a "
                "goal, set learner.name=bc. "
                f"The columns are: {format_names([*present, *first.unused_beside(())])}."
            )
        cameras = observed_cameras(dataset, sources)
    # The logged goal would contradict relabeled goals, and an action is not known in advance.
    hidden = [
        text
        for key, source in sources.items()
        if key == GOAL_KEYS[1] or is_action(key)
        for text in as_list(source)
    ]
    vectors = [
        source
        for field, values in sorted(present.items())
        if field not in goals and values.ndim <= 2
        for source in remaining_entries(field, values[0].size, parse_known_slices(hidden, present))
    ]
    observation = tuple(vectors) or achieved
    return {**({OBSERVATION: observation} if observation else {}), **cameras, **sources}


def _is_observed_whole(stored: Spaces, needs_goal: bool = False) -> bool:
    """Return whether a policy gets a dataset's own observations, which have goals or images."""
    has_images = any(image_of(leaf) for _, leaf in leaves(stored.observations))
    return has_goal_keys(stored.observations) or (has_images and not needs_goal)


def _flat_observations_and_goals(episode: Demonstration) -> tuple[Array, Array]:
    """Return an episode's observations and achieved goals as flat rows. Goals may be empty."""
    observations = episode.observations[OBSERVATION]
    rows = len(observations)
    goals = episode.observations.get(GOAL_KEYS[0], np.zeros((rows, 0)))
    return observations.reshape(rows, -1), goals.reshape(rows, -1)


def _observation_space(
    episode: Demonstration, cameras: Collection[str], sides: tuple[int, int]
) -> spaces.Dict:
    """Return unbounded boxes for the episode's observation and goals, and an image per camera."""
    for field in GOAL_KEYS:
        if field in cameras:
            raise InputError(f"demos.fields.{field}: a goal that is an image needs an environment.")
    shapes = {field: values.shape[1:] or (1,) for field, values in episode.observations.items()}
    if OBSERVATION not in shapes and not cameras:
        raise InputError(f"{OBSERVATION!r} is missing. Name it with demos.fields.{OBSERVATION}.")
    achieved, desired = GOAL_KEYS
    if achieved in shapes:
        shapes.setdefault(desired, shapes[achieved])
    elif desired in shapes:
        raise InputError(f"{achieved!r} is missing. Name it with demos.fields.{achieved}.")
    kind = np.result_type(np.float32, *(values.dtype for values in episode.observations.values()))
    boxes: dict[str, spaces.Space[Any]] = {
        field: spaces.Box(-np.inf, np.inf, shapes[field], kind.type)
        for field in (OBSERVATION, *GOAL_KEYS)
        if field in shapes
    }
    boxes |= {field: spaces.Box(0, 255, (*sides, 3), np.uint8) for field in cameras}
    return spaces.Dict(boxes)


def _infer_action_space(
    ranges: Ranges, limits: EnvConfig, first: Demonstration
) -> spaces.Space[Any]:
    """Return a discrete space for scalar integer actions without given bounds, and else a box."""
    if len(ranges) > 1:
        raise InputError("its actions have several parts. Join them with demos.fields.actions.")
    ((low, high),) = ranges.values()
    unbounded = limits.action_low is None and limits.action_high is None
    if low.dtype.kind in "iu" and low.ndim == 0 and unbounded:
        # A mask has an entry for every choice, also for those that were never taken.
        mask = first.infos.get(ACTION_MASK)
        if mask is not None and mask.ndim == 2 and 0 <= low <= high < mask.shape[1]:
            return spaces.Discrete(mask.shape[1])
        return spaces.Discrete(int(high) - int(low) + 1, start=int(low))
    return spaces.Box(-np.inf, np.inf, low.shape or (1,))


def _with_action_bounds(
    space: spaces.Space[Any], limits: EnvConfig, ranges: Ranges
) -> spaces.Space[Any]:
    """Return the action space with its bounds replaced by the user's, or else the dataset's."""

    def unbounded(leaf: Any) -> Any:
        is_continuous = isinstance(leaf, spaces.Box) and np.dtype(leaf.dtype).kind == "f"
        return spaces.Box(-np.inf, np.inf, leaf.shape, leaf.dtype.type) if is_continuous else leaf

    limits = with_logged_bounds(limits, space, ranges)
    if limits.action_low is None and limits.action_high is None:
        return space
    return with_bounds(with_leaves(space, (unbounded(leaf) for _, leaf in leaves(space))), limits)
