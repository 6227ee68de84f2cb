"""This sampler augments minibatches with mirror images of stored transitions.

The idea is that of Lin et al., 2020, "Invariant Transform Experience Replay: Data Augmentation for
Deep Reinforcement Learning". Here the symmetries are found in the data.

A task's goal mask marks the entries of the goal vector that the task uses.
"""

import math
import sys
from collections.abc import Callable
from itertools import accumulate

import numpy as np

from goalrl.core.data import Array, Ending, Transitions
from goalrl.core.mirror import Mirror, MirrorSamples
from goalrl.core.state import StateDict
from goalrl.replay.samplers.transitions import SamplerSetup, TransitionSampler

_FIRST_SEARCH = 1000
_MAX_SEARCH_STEPS = 6000
# Rounding may move this share of the mirrored steps across the goal's tolerance.
_MAX_CHANGED_REWARDS = 0.01
_STEPS_AHEAD = 5
_REWARD_DECIMALS = 5


class MirroringSampler(TransitionSampler):
    """This sampler mirrors a share of its transitions, by the symmetries that it has found.

    It searches the stored steps for symmetries, and again whenever their number has doubled. The
    ranks pool their steps for that, so that several find a symmetry as early as one does.
    """

    def __init__(
        self,
        setup: SamplerSetup,
        find: Callable[[MirrorSamples, np.random.Generator], list[Mirror]],
        until: int,
    ) -> None:
        """Set the sampler up to search with `find`, and to mirror for the first `until` steps."""
        super().__init__(setup)
        self.mirrors: list[Mirror] = []
        self._find, self._until = find, until
        self._next_search, self._checked = _FIRST_SEARCH, 0

    def state_dict(self) -> StateDict:
        return super().state_dict() | {
            "mirrors": [mirror._asdict() for mirror in self.mirrors],
            "next_search": self._next_search,
        }

    def load_state_dict(self, state: StateDict) -> None:
        super().load_state_dict(state)
        self.mirrors = [Mirror(**fields) for fields in state["mirrors"]]
        self._next_search = state["next_search"]

    def _sample_replay(self, count: int) -> Transitions:
        """Sample transitions, and mirror an equal share by each combination of the mirrors."""
        if self.setup.clock.env_steps >= self._until:
            self.mirrors = []
        else:
            self._renew_mirrors()
        rows = super()._sample_replay(count)
        images: list[Mirror] = []
        for mirror in self.mirrors:
            images += [mirror, *(image.then(mirror) for image in images)]
        state, next_state = rows.state, rows.next_state
        goal, action = np.cumsum([state.observation.shape[1], state.achieved.shape[1]]).tolist()
        columns = [(state.desired, goal), (rows.actions, action)]
        # Both states share one array as their desired goal, unless there are several objects.
        columns += [(next_state.desired, goal)] * (next_state.desired is not state.desired)
        for side in (state, next_state):
            columns += [(side.observation, 0), (side.achieved, goal)]
        # The rows are in random order, so each minibatch gets its share of every image.
        for index, image in enumerate(images):
            for values, start in columns:
                image.reflect(values[index :: len(images) + 1], start)
        return rows

    def _renew_mirrors(self) -> None:
        """Search for mirrors if that is due, or give them up for good after a failure."""
        local = self._has_new_failure(), self._store.end, self._next_search
        failures, ends, next_searches = zip(*self.setup.communicator.gather(local), strict=True)
        if any(failures):
            # Failures are too rare to check a mirror on, and too costly to mirror wrongly.
            self.mirrors, self._next_search = [], sys.maxsize
        elif sum(ends) >= max(next_searches):
            self._next_search = 2 * sum(ends)
            self._search()

    def _has_new_failure(self) -> bool:
        """Return whether a step that was stored since the last call ended in failure."""
        store = self._store
        steps, self._checked = store.steps_since(self._checked), store.end
        return bool((store.read("ending", steps) == Ending.FAILURE).any())

    def _search(self) -> None:
        """Search a sample of the stored steps for mirrors, and keep those that preserve rewards."""
        store, random, communicator = self._store, self.setup.random, self.setup.communicator
        most = math.ceil(_MAX_SEARCH_STEPS / communicator.size)
        steps = np.sort(random.permutation(store.steps_since(0))[:most])
        # The mirror image of an integer need not be an integer.
        if {store.kind(name).kind for name in ("observation", "achieved")} == {"f"}:
            found = self._find(_pooled(communicator.gather(self._mirror_samples(steps))), random)
            self.mirrors = [mirror for mirror in found if self._preserves_rewards(mirror, steps)]

    def _mirror_samples(self, steps: Array) -> MirrorSamples:
        """Return the stored steps in the form that the search for mirrors takes."""
        read, spec = self._store.read, self.setup.spec
        before, after = (
            np.hstack([read("observation", rows), read("achieved", rows)], dtype=np.float64)
            for rows in (steps, steps + 1)
        )
        # Extra rewards are computed as differences, so they carry rounding errors.
        extra_rewards = read("extra_reward", steps).round(_REWARD_DECIMALS)
        episodes = np.unique(steps - read("steps_before", steps), return_inverse=True)[1]
        pursued = (spec.masks & ~spec.follows_a_part[:, None])[read("task", steps)]
        desired = np.where(pursued, read("desired", steps), np.nan).astype(np.float64)
        return MirrorSamples(before, read("action", steps), after, extra_rewards, episodes, desired)

    def _preserves_rewards(self, mirror: Mirror, steps: Array) -> bool:
        """Return whether mirroring leaves nearly all of these steps' rewards unchanged.

        It is checked under the original goals, and under nearby achieved goals such as HER selects.
        """
        read, info = self._store.read, self._store.read_info(steps)
        achieved, tasks = read("achieved", steps + 1), read("task", steps)
        later = steps + np.minimum(read("steps_left", steps), _STEPS_AHEAD)
        start = read("observation", steps[:1]).shape[1]
        for goals in (read("desired", steps), read("achieved", later)):
            images = (mirror.of(goal, start).astype(goal.dtype) for goal in (achieved, goals))
            real, mirrored = (
                self.setup.spec.evaluate(here, there, tasks, info).reward
                for here, there in ((achieved, goals), images)
            )
            if (np.abs(real - mirrored) > 1e-3 * np.ptp(real)).mean() > _MAX_CHANGED_REWARDS:
                return False
        return True


def _pooled(samples: list[MirrorSamples]) -> MirrorSamples:
    """Return the ranks' samples as one, in which the episodes are numbered throughout."""
    firsts = accumulate((part.episodes.max() + 1 for part in samples[:-1]), initial=0)
    parts = [
        part._replace(episodes=part.episodes + first)
        for part, first in zip(samples, firsts, strict=True)
    ]
    return MirrorSamples._make(map(np.concatenate, zip(*parts, strict=True)))
