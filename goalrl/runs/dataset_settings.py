"""The settings that a run takes from its dataset, where the user has left them out."""

import math

from goalrl.config.schema import Config
from goalrl.config.value_sources import DATASET, attribute_changes
from goalrl.datasets.action_range import action_ranges, ranges_of, with_logged_bounds
from goalrl.datasets.cameras import is_observed
from goalrl.datasets.demonstration import OBSERVATION, fields
from goalrl.datasets.field_selection import Sources, find_column
from goalrl.datasets.hidden_resets import refuse_hidden_resets
from goalrl.datasets.problem import checks_whole_dataset, with_default_observation
from goalrl.datasets.provenance import open_dataset_for
from goalrl.datasets.reader import open_dataset
from goalrl.goals.layout import GOAL_KEYS
from goalrl.training.datasets import AnyProblem


def with_logged_observation(config: Config, only_clones: bool) -> Config:
    """Return the config of a run without an environment, with the fields that it observes."""
    if config.env.exists:
        return config
    name, sources = str(config.demos.dataset), config.demos.fields
    return with_fields(config, with_default_observation(name, sources, not only_clones))


def with_published_fields(config: Config, problem: AnyProblem) -> Config:
    """Return the config with the `dataset_fields` that its environment publishes, if they apply.

    They say how to read a benchmark's own files, which have no column of achieved goals.
    """
    demos, published = config.demos, problem.published("dataset_fields")
    if demos.dataset is None or not published or demos.fields:
        return config
    with open_dataset(demos.dataset) as dataset:
        is_plain = dataset.spaces is None and find_column(GOAL_KEYS[0], dataset.columns) is None
    return with_fields(config, published) if is_plain else config


def with_fields(config: Config, sources: Sources) -> Config:
    """Return the config with other `demos.fields`, which do not count as the user's."""
    demos = config.demos.model_copy(update={"fields": sources})
    return _from_dataset(config, config.model_copy(update={"demos": demos}))


def _from_dataset(before: Config, after: Config) -> Config:
    """Return `after` with the dataset as the source of the values in which it differs."""
    changed = attribute_changes(before.model_dump(), after.model_dump(), DATASET)
    return after.with_value_sources(changed | after.value_sources)


def frame_memory(config: Config, problem: AnyProblem) -> dict[str, float]:
    """Return the bytes that a rank needs for the frames of the dataset's cameras, by cause."""
    demos, env_spec = config.demos, problem.env_spec
    if demos.dataset is None or not (env_spec.images or env_spec.goal_image):
        return {}
    leaves = fields(env_spec.observation_space)
    with open_dataset_for(demos, problem, decodes=False) as (dataset, _):
        pixels = sum(math.prod(leaves[field].shape) for field in dataset.camera_fields)
    size = demos.model_dump(mode="json")["image_size"]
    cause = "the environment's image size" if config.env.exists else f"demos.image_size = {size}"
    return {f"{cause} for a dataset of {dataset.rows:,} rows": dataset.rows * pixels}


def with_checked_dataset(config: Config, problem: AnyProblem) -> Config:
    """Check the whole dataset, and return the config with the cameras that it reads.

    An offline config also gets the dataset's action bounds.
    """
    if config.demos.dataset is None:
        return config
    with open_dataset_for(config.demos, problem, decodes=False) as (dataset, episodes):
        for camera in dict.fromkeys(dataset.camera_fields.values()):
            dataset.cameras[camera].check()
        if checks_whole_dataset(config.env):
            ranges = ranges_of(problem.env_spec.actions.space)
        else:
            trusted = config.demos.allow_mismatch
            ranges = action_ranges(refuse_hidden_resets(episodes, dataset, trusted))
    # The dataset's digest covers the videos that the config names.
    config = with_fields(config, {**dataset.camera_fields, **config.demos.fields})
    # A trained policy's outputs are scaled to the bounds that it learned with, so those stay.
    if not config.offline or (config.init.run is not None and config.env.exists):
        return config
    env = with_logged_bounds(config.env, problem.env_spec.actions.space, ranges)
    return _from_dataset(config, config.with_env(env))


def with_stored_dataset_settings(config: Config, stored: Config) -> Config:
    """Return the config with the action bounds and observed fields that a `stored` run had.

    Those that the user has set stay as they are.
    """
    if config.offline:
        keys = [key for key in ("action_low", "action_high") if not config.states(f"env.{key}")]
        bounds = {key: getattr(stored.env, key) for key in keys}
        config = config.with_env(config.env.model_copy(update=bounds))
    if config.env.exists or config.states(f"demos.fields.{OBSERVATION}"):
        return config

    def is_default(key: str) -> bool:
        return is_observed(key) and not config.states(f"demos.fields.{key}")

    others = {key: source for key, source in config.demos.fields.items() if not is_default(key)}
    observed = {key: source for key, source in stored.demos.fields.items() if is_default(key)}
    return with_fields(config, observed | others)
