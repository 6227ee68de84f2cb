"""What a dataset holds."""

from dataclasses import dataclass

import numpy as np

from goalrl.datasets.demonstration import FRAMES, action_fields, fields
from goalrl.datasets.reading import checked_episodes, reading


@dataclass(frozen=True)
class Summary:
    """A figure is None where the dataset does not record it."""

    episodes: int
    steps: int
    shortest: int
    longest: int
    success_rate: float | None
    mean_return: float | None
    return_deviation: float | None
    spaces: dict[str, str]
    """For plain arrays, each step's number type and shape."""


def summarize_dataset(name: str) -> Summary:
    lengths, successes, returns = [], [], []
    with reading(name) as dataset:
        for _, episode in checked_episodes(dataset):
            lengths.append(len(episode))
            logged = episode.untrimmed or episode
            successes.append(logged.successes[-1])
            if logged.rewards is not None:
                returns.append(logged.rewards.sum())
    arrays = episode.observations | episode.actions
    if FRAMES in episode.infos:
        arrays[FRAMES] = episode.infos[FRAMES]
    spaces = {key: f"{values.dtype} {values.shape[1:]}" for key, values in arrays.items()}
    if dataset.spaces is not None:
        stored = fields(dataset.spaces.observations) | action_fields(dataset.spaces.actions)
        spaces.update({key: " ".join(str(space).split()) for key, space in stored.items()})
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
    )
