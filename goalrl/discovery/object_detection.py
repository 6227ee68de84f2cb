"""Detection of the objects' positions within a goal that is more than one position.

Such a goal may be an object's pose, or be about several objects. Each run of two or three
consecutive entries is tried as a position. An *onset* is a step that sets a resting one in motion.
"""

from collections.abc import Callable, Sequence

import numpy as np

from goalrl.core.data import Array
from goalrl.discovery.effector_detection import MARGIN, Detection, detect_effector
from goalrl.discovery.effectors import propose_absolute_effectors
from goalrl.discovery.motion import Motion, RandomEpisode

Objects = dict[range, Detection]
"""This has the detection of each object, under the goal's entries that hold its position."""
# Entries belong to one body if it is moving at over this share of their onsets.
_SAME_BODY = 0.7
# Among so many runs of entries, a wrong one may fit a few onsets by chance.
_MIN_ONSETS = 12
_PROBED_GOALS = 8
# These are fractions of the initial distance to the goal.
_PROBED_RADII = np.geomspace(0.01, 1, 50)


def detect_objects(episodes: Sequence[RandomEpisode]) -> Objects:
    """Return the objects that one end effector moves, in the order of their entries.

    They share one contact distance, and are `sure` only once no further object is likely to appear.
    """
    size = episodes[0].goals.shape[1]
    motions = {
        entries: Motion([episode.of_entries(entries) for episode in episodes])
        for length in (3, 2)
        for entries in (range(start, start + length) for start in range(size - length + 1))
        if length < size
    }
    tried = {
        entries: detect_effector(motion, propose=propose_absolute_effectors)
        for entries, motion in motions.items()
    }
    # Two axes of a position in space score nearly as well as all three.
    first = max(tried, key=lambda entries: tried[entries].surprise * MARGIN ** len(entries))
    if (effector := tried[first].effector) is None or not tried[first].surprise:
        return {}
    others = {
        entries: detect_effector(motion, propose=lambda *_: iter([[effector]]))
        for entries, motion in motions.items()
        if len(entries) == len(first) and motion.goal_distance
    }
    objects = {first: tried[first]}
    sure = tried[first].sure and len(motions[first].onsets) >= _MIN_ONSETS
    for entries in sorted(others, key=lambda entries: -others[entries].surprise):
        if not any(
            set(entries) & set(known) or _moves_with(motions[entries], motions[known])
            for known in objects
        ):
            sure &= others[entries].sure
            objects |= {entries: others[entries]} if others[entries].surprise else {}
    return {
        entries: objects[entries]._replace(
            sure=sure, contact=tried[first].contact, noise=motions[entries].noise
        )
        for entries in sorted(objects, key=min)
    }


def shared_tolerance(
    episodes: Sequence[RandomEpisode], objects: Objects, is_success: Callable[[Array, Array], Array]
) -> float:
    """Return how far all objects may be from their goals at once, with the whole goal still met.

    `is_success` judges rows of achieved and desired goals. If it accepts no distance at all, as
    with a dense reward, the result is the contact distance.
    """
    desired = np.array([episode.desired[0] for episode in episodes[:_PROBED_GOALS]], float)
    gaps = np.array([episode.goals[0] for episode in episodes[:_PROBED_GOALS]]) - desired
    directions, longest = np.zeros_like(gaps), 0.0
    for entries in objects:
        lengths = np.linalg.norm(gaps[:, entries], axis=1, keepdims=True)
        directions[:, entries] = gaps[:, entries] / np.where(lengths, lengths, 1)
        longest = max(longest, lengths.max())
    radii = longest * _PROBED_RADII
    met = [radius for radius in radii if is_success(desired + radius * directions, desired).all()]
    return float(max(met, default=next(iter(objects.values())).contact))


def _moves_with(motion: Motion, body: Motion) -> bool:
    """Return whether some entries start to move only with a body, as its orientation would."""
    return bool(len(motion.onsets) and body.is_moving[motion.onsets].mean() > _SAME_BODY)
