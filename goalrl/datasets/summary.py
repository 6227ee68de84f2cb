"""The summary of a dataset that `goalrl demos show` prints."""

from dataclasses import dataclass

import numpy as np

from goalrl.datasets.cameras import observed_cameras
from goalrl.datasets.column_names import canonical_names, describe_columns
from goalrl.datasets.demonstration import FRAMES, INFOS, action_fields, fields
from goalrl.datasets.field_selection import FieldRequest
from goalrl.datasets.hidden_resets import refuse_hidden_resets
from goalrl.datasets.reader import checked_episodes, open_dataset
from goalrl.environments.wrappers.api_guard import SUCCESS_KEYS
from goalrl.replay.buffers import DemosConfig

_DEFAULTS = DemosConfig()


@dataclass(frozen=True)
class Summary:
    """The statistics and columns of a dataset. A statistic is None if its data is not recorded."""

    episodes: int
    steps: int
    shortest: int
    longest: int
    success_rate: float | None
    mean_return: float | None
    return_deviation: float | None
    spaces: dict[str, str]
    """This describes the observations and actions: by space, or by dtype and shape per step."""
    other_columns: dict[str, str]
    """This describes all other columns in the same way."""
    unused: list[str]
    """Training reads these columns only if `demos.fields` or the reward asks for them."""
    repairs: list[str]


def summarize_dataset(name: str, demos: DemosConfig = _DEFAULTS) -> Summary:
    """Validate and summarize the dataset `name`, read with the fields that `demos` selects."""
    lengths, successes, returns = [], [], []
    infos: dict[str, str] = {}
    unused: dict[str, None] = {}
    with open_dataset(name, FieldRequest(None, demos.fields)) as dataset:
        cameras = {name: field for field, name in observed_cameras(dataset, demos.fields).items()}
        for camera in cameras:
            dataset.cameras[camera].check()
        episodes = checked_episodes(dataset)
        for episode in refuse_hidden_resets(episodes, dataset, demos.allow_mismatch):
            lengths.append(len(episode))
            logged = episode.untrimmed or episode
            successes.append(logged.successes[-1])
            if logged.rewards is not None:
                returns.append(logged.rewards.sum())
            infos |= describe_columns(
                {INFOS + key: values for key, values in episode.infos.items()}
            )
            unused |= dict.fromkeys(episode.unused_beside(SUCCESS_KEYS))
    arrays = episode.observations | episode.actions
    if FRAMES in episode.infos:
        arrays[FRAMES] = episode.infos[FRAMES]
    spaces = describe_columns(arrays)
    if dataset.spaces is not None:
        stored = fields(dataset.spaces.observations) | action_fields(dataset.spaces.actions)
        spaces.update({key: " ".join(str(space).split()) for key, space in stored.items()})
    columns = dataset.columns or infos
    spaces |= {name: f"{columns[name]}, observed as {field}" for name, field in cameras.items()}
    shown = {*spaces, INFOS + FRAMES} if FRAMES in spaces else spaces
    return Summary(
        len(lengths),
        sum(lengths),
        min(lengths),
        max(lengths),
        # Some environments set the key only on success.
        None if np.isnan(successes).all() else float(np.mean(np.array(successes) > 0)),
        float(np.mean(returns)) if returns else None,
        float(np.std(returns)) if returns else None,
        spaces,
        {
            name: columns[name]
            for name, canonical in canonical_names(columns).items()
            if canonical not in shown
        },
        [name for name in unused if name not in cameras],
        list(dataset.repairs),
    )
