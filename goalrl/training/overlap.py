"""The overlap of one cycle's updates with the next cycle's environment steps.

A round is one step in each of a rank's environments, and a cycle is `train.cycle_length` rounds.
"""

from collections.abc import Iterator

from goalrl.core.state import StateDict
from goalrl.rollout.policy import Policy

Updates = Iterator[int]
"""This samples all of a cycle's batches up to its first item, and makes an update for each further.

Each item is the number of updates that are left.
"""


class Overlap:
    """Spreads a cycle's updates over the next cycle's rounds, whose steps worker processes take.

    All of it happens in the calling thread. The next cycle acts with a copy of the policy from
    before the updates, and the batches are sampled before that cycle stores anything. So the result
    is the same whenever the updates are made: at once, spread out, or early for a checkpoint.

    Attributes:
        acting: The policy that collects. Where collecting needs the latest weights, it is the
            trained policy itself.
        rounds: The number of rounds over which updates are spread. With 0 they are made at once.
    """

    def __init__(
        self, policy: Policy, acting: Policy, rounds: int = 0, fixed_order: bool = False
    ) -> None:
        """Prepare to spread updates over so many `rounds`.

        With `fixed_order`, each update has its round even while there is no worker to wait for.
        """
        self.acting = acting
        self._policy = policy
        self.rounds = rounds
        self._fixed_order = fixed_order
        self._has_weights = False
        self._updates: Updates = iter(())
        self._rounds_left = self._updates_left = 0

    def refresh(self, *, only_first: bool = False) -> None:
        """Give the acting copy the policy's weights, or with `only_first` only if it has none."""
        if self.acting is not self._policy and not (only_first and self._has_weights):
            self.load_state_dict({"acting": self._policy.weights.state_dict()})

    def begin(self, updates: Updates) -> None:
        """Take on a cycle's updates. Those of the last cycle must be finished."""
        self._updates, self._rounds_left = updates, self.rounds
        if not self.rounds:
            self.finish()

    def advance(self, workers_are_busy: bool) -> None:
        """Do one round's share: sample in the first round, and finish in the last.

        The rounds between make updates only while workers are busy. Otherwise those would only take
        turns with the physics in the CPU's caches, and make MPI ranks wait for each other.
        """
        if not (rounds_left := self._rounds_left):
            return
        self._rounds_left -= 1
        if rounds_left == 1:
            self.finish()
        elif rounds_left == self.rounds:
            self._updates_left = next(self._updates, 0)
        elif workers_are_busy or self._fixed_order:
            # Rounding down leaves the last update, which changes the policy, to the last round.
            for _ in range(self._updates_left // rounds_left):
                self._updates_left = next(self._updates, 0)

    def finish(self) -> None:
        """Make all updates that are left."""
        self._rounds_left = 0
        for _ in self._updates:
            pass

    def state_dict(self) -> StateDict:
        """Return the acting copy's weights, if it has any. The updates must be finished."""
        assert not self._rounds_left
        return {"acting": self.acting.weights.state_dict() if self._has_weights else None}

    def load_state_dict(self, state: StateDict) -> None:
        """Restore the acting copy's weights, if the state has any and there is such a copy."""
        if state["acting"] is not None and self.acting is not self._policy:
            self.acting.weights.load_state_dict(state["acting"])
            self._has_weights = True
