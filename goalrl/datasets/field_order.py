"""Measurement of the statistics by which the order of a dataset's fields can be checked.

The `sources` say which of a dataset's columns make up each field, such as the observation.
"""

from collections.abc import Iterable, Sequence

from goalrl.core.data import Array
from goalrl.datasets.demonstration import OBSERVATION
from goalrl.datasets.field_selection import FieldRequest, as_list
from goalrl.datasets.reader import checked_episodes, open_dataset
from goalrl.goals.environment_spec import EnvironmentSpec
from goalrl.goals.logged_fields import LoggedFields
from goalrl.replay.buffers import DemosConfig

_MAX_NUMBERS = 100_000


def logged_fields(
    demos: DemosConfig,
    env_spec: EnvironmentSpec,
    stated: bool,
    episodes: Iterable[tuple[Array, Array]],
) -> LoggedFields | None:
    """Return the evidence on field order in a dataset's first episodes, or None if it has none.

    Each of `episodes` is a pair of flat observations and achieved goals. `stated` says whether the
    user gave the order of the fields.
    """
    if not env_spec.observation_size or env_spec.goal_image is not None:
        return None
    sample, numbers = [], 0
    for observations, goals in episodes:
        # Discrete observations become one-hot codes, which shifts the dataset's entries.
        if observations.shape[1] != env_spec.observation_size:
            return None
        sample.append((observations, goals[:, : env_spec.environment_goal_size]))
        if (numbers := numbers + observations.size) >= _MAX_NUMBERS:
            break
    sizes = _source_sizes(
        demos, as_list(demos.fields.get(OBSERVATION, demos.fields.get("observations", ())))
    )
    # If the sizes differ, the observation has further fields, which are matched by name.
    if sum(size for _, size in sizes) != env_spec.observation_size:
        sizes = [(OBSERVATION, env_spec.observation_size)]
    return LoggedFields.of(sizes, stated, sample)


def _source_sizes(demos: DemosConfig, sources: Sequence[str]) -> list[tuple[str, int]]:
    """Return each of the `sources` with its number of entries."""
    if not sources:
        return []
    separate = {f"{OBSERVATION} {index}": source for index, source in enumerate(sources)}
    with open_dataset(
        str(demos.dataset), FieldRequest(list(separate), {**demos.fields, **separate})
    ) as dataset:
        first = next(checked_episodes(dataset))
    vectors = [key for key in separate if key not in dataset.camera_fields]
    return [(separate[key], first.observations[key][0].size) for key in vectors]
