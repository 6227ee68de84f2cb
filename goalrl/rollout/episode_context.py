"""The per-episode input and memory of a behavior, and acting on several episodes at once.

A behavior is an object that chooses actions for a batch of episodes, with or without exploration.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NoReturn

import numpy as np

from goalrl.core.data import Columns, Info, PolicyInput, PolicyOutput, State, stack_states
from goalrl.core.errors import InputError
from goalrl.core.protocols import Behavior


class EpisodeContext:
    """Holds one episode's latest state with its history, and the behavior's memory."""

    def __init__(self, behavior: Behavior, memory: Columns) -> None:
        self.memory = memory
        self._history = behavior.history
        self._info_keys = behavior.info_keys
        self._earlier: list[State] = []
        self.info: Info = {}

    def restart(self, memory: Columns) -> None:
        """Forget all that was observed, and go back to this memory."""
        self.memory, self._earlier = dict(memory), []

    def observe(self, state: State, task: int, info: Mapping[str, Any]) -> None:
        """Take the state and the `info` that a reset or a step has just returned."""
        self.state, self.task = state, task
        # These are copies, because an environment may reuse its arrays.
        self.info = {key: np.array(info[key]) for key in self._info_keys if key in info}
        if self._history > 1:
            # The first observation stands in for those before it.
            earlier = self._earlier or [state] * (self._history - 1)
            self.state, self._earlier = state.with_past(earlier), [state, *earlier[:-1]]


class _BatchInfo(Info):
    """Entries of `info` with a row for each episode. A missing key raises an InputError.

    A behavior that can do without an entry reads it with `get`.
    """

    @classmethod
    def of(cls, rows: Sequence[Info]) -> Info:
        """Stack the episodes' entries, and refuse one that they do not all have in one shape."""
        for key in {key for row in rows for key in row}:
            if len({row[key].shape if key in row else None for row in rows}) > 1:
                raise InputError(f"info[{key!r}] must be there after every reset and step, alike.")
        return cls(stack_rows(rows))

    def __missing__(self, key: str) -> NoReturn:
        raise InputError(f"the policy acts on info[{key!r}], which is missing.")


def act_on_contexts(
    act: Callable[[PolicyInput, Columns], PolicyOutput], contexts: Sequence[EpisodeContext]
) -> PolicyOutput:
    """Call a behavior's `act` once for all episodes, and give each context its new memory."""
    policy_input = PolicyInput(
        stack_states([context.state for context in contexts]),
        np.array([context.task for context in contexts]),
        _BatchInfo.of([context.info for context in contexts]),
    )
    decision = act(policy_input, stack_rows([context.memory for context in contexts]))
    for name, values in decision.memory.items():
        for context, row in zip(contexts, values, strict=True):
            context.memory[name] = row
    return decision


def stack_rows(rows: Sequence[Columns]) -> Columns:
    """Return an array for each name, with a row from each of the dictionaries."""
    return {name: np.array([row[name] for row in rows]) for name in rows[0]}


class BehaviorWrapper:
    """The base class of behaviors that change the input or the output of another behavior."""

    def __init__(self, inner: Behavior) -> None:
        self.inner = inner
        self.history = inner.history
        self.info_keys = inner.info_keys

    def initial_memory(self) -> Columns:
        """Return the memory that the inner behavior starts an episode with."""
        return self.inner.initial_memory()
