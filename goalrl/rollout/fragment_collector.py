"""The collector for on-policy learners, which cannot wait for episodes to end.

When a run resumes with another number of ranks (MPI processes), `share` is the slice of the saved
episodes that this rank takes.
"""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from goalrl.core.data import CYCLE, Clock, Ending, Episode, Experience
from goalrl.core.state import StateDict
from goalrl.rollout.collector import Collector, CollectorParts, EndedEpisode
from goalrl.rollout.episode import OngoingEpisode


class FragmentCollector(Collector):
    """Yields fragments of episodes, so that each step is learned from in its cycle."""

    def __init__(
        self, parts: CollectorParts, clock: Clock, cycle_length: int, takes_turns: bool
    ) -> None:
        # An on-policy learner cannot learn from an older episode's actions.
        super().__init__(parts._replace(archive=None), takes_turns)
        self._clock = clock
        self._cycle_length = cycle_length

    def collect(self) -> Iterator[Experience]:
        """Take one step in every environment. At a cycle's end, yield unfinished episodes too."""
        yield from super().collect()
        if (self._clock.rounds + 1) % self._cycle_length == 0:
            yield from (
                Experience(self._fragment(ongoing)) for ongoing in self._episodes if ongoing
            )

    def resume(self, states: list[StateDict], share: slice | None) -> list[Episode]:
        """Restore a checkpoint. An episode that cannot go on has yielded nearly all its steps."""
        super().resume(states, share)
        return []

    def _steps_of(self, ended: EndedEpisode) -> Episode | None:
        """Return only the steps of an ended episode that belong to this cycle."""
        return self._fragment(ended.ongoing)

    def _steps_so_far(self, ongoing: OngoingEpisode) -> Episode | None:
        """Return this cycle's steps of an interrupted episode, or None if it has none yet."""
        return self._fragment(ongoing, 1) if self._clock.rounds % self._cycle_length else None

    def _fragment(self, ongoing: OngoingEpisode, rounds_ago: int = 0) -> Episode:
        """Return this cycle's steps of an episode, after any older ones that are their history.

        Its last step was in this round, or else `rounds_ago`.
        """
        cycle, earlier_rounds = divmod(self._clock.rounds - rounds_ago, self._cycle_length)
        steps = ongoing.finish(earlier_rounds + self._parts.exploring.history)
        cycles = np.where(np.arange(-len(steps), 0) < -earlier_rounds - 1, -1, cycle)
        # Replay cannot tell from a fragment's length that it ended only at the step limit.
        timed_out = len(ongoing) == self._spec.time_limit and self._spec.masks[steps.task].any()
        ending = Ending.OPEN if timed_out else steps.ending
        return replace(steps, extras=steps.extras | {CYCLE: cycles}, ending=ending)
