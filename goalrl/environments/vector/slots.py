"""Episodes that start and end one by one, in a vector environment that steps all at once.

A slot is one of its sub-environments. Where single slots can be reset, by Gymnasium's `reset_mask`
option, goalrl resets each with a seed and a task, whatever the autoreset mode. Otherwise an episode
waits until the vector environment has reset its slot by itself.
"""

from collections.abc import Collection, Mapping
from copy import deepcopy
from typing import Any
from weakref import WeakKeyDictionary

import gymnasium
import numpy as np
from gymnasium.utils.env_checker import data_equivalence
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, SyncVectorEnv

from goalrl.core.errors import EnvironmentApiError, InputError
from goalrl.environments.vector.autoreset import (
    RESET_MASK,
    Vector,
    autoreset_mode,
    has_sub_environments,
    reset_some,
)
from goalrl.environments.vector.rows import batch_of, info_row, observation_rows
from goalrl.spaces.actions import ActionScale
from goalrl.spaces.masks import MaskReader

Start = tuple[Any, dict[str, Any]]
# Training and evaluation take turns on a user's object, and each has `Slots` of its own.
_LAST_USER: WeakKeyDictionary[Vector, object] = WeakKeyDictionary()


class Slots:
    """Resets and steps a vector environment, and knows which of its slots are in an episode."""

    def __init__(self, vector: Vector) -> None:
        self.vector, self.count, self.mode = vector, vector.num_envs, autoreset_mode(vector)
        self.name = type(base := vector.unwrapped).__name__
        self.copies: list[gymnasium.Env[Any, Any]] = []
        """These have each slot's attributes. For subprocesses, one local copy stands for all."""
        if isinstance(base, SyncVectorEnv):
            self.copies = list(base.envs)
        elif isinstance(base, AsyncVectorEnv):
            self.copies = [base.env_fns[0]()] * self.count
        self.are_local = isinstance(base, SyncVectorEnv)
        self.waiting: set[int] = set()
        """These slots were asked for an episode that has not begun yet."""
        self.results: dict[int, tuple[Any, ...]] = {}
        """These are the results of the last step that have not been read yet."""
        self.action_space = vector.single_action_space
        """Any trial action is from this space, to which a config's bounds are applied later."""
        self._masks = MaskReader(vector.single_action_space, vector.single_observation_space)
        self._resets_singly: bool | None = None
        self._running: set[int] = set()
        self._unstarted: set[int] = set()
        """The present state of these slots is the first of an episode."""
        self._ended: set[int] = set()
        self._observations: list[Any] = []
        self._infos: dict[int, dict[str, Any]] = {}
        self._token = object()

    @property
    def were_taken(self) -> bool:
        """Return whether something else has used the vector environment since these slots did."""
        return _LAST_USER.get(self.vector.unwrapped) is not self._token

    @property
    def ready(self) -> set[int]:
        """Return the waiting slots whose episode can now begin."""
        return self.waiting & self._unstarted

    def reset(self, index: int, seed: int | None, options: Mapping[str, Any] | None) -> Start:
        """Start an episode in a slot. If the slot is then `waiting`, the result is a stand-in."""
        if self._resets_singly is None:
            self._refuse_lost_final_observations()
            self._resets_singly = self.count == 1 or self._heeds_reset_mask()
        if options and not self._resets_singly:
            raise InputError(
                f"{self.name} cannot reset one sub-environment with {options}, as its tasks need. "
                f"Make its reset() heed options[{RESET_MASK!r}]."
            )
        was_ready, was_taken = index in self.ready, self.were_taken
        self._running.discard(index)
        self.waiting.discard(index)
        self.results.pop(index, None)
        if was_taken:
            self._running, self.waiting = set(), set()
        alone = self.count == 1 or not (self._resets_singly or self._running or was_ready)
        if was_taken or alone:
            self._reset_all(seed, options if alone else None)
        if self._resets_singly and not alone:
            self._note_reset([index], reset_some(self.vector, [index], seed, options))
        if index not in self._unstarted:
            self.waiting.add(index)
            return self._stand_in
        self._running.add(index)
        return self._observations[index], self._infos[index]

    def step(self, actions: Mapping[int, Any]) -> None:
        """Step all slots, and keep the `results` of those with an action that are not waiting.

        The episodes of the others are given up. They get one of the same actions.
        """
        if self._ended and self.mode == AutoresetMode.DISABLED:
            self._note_reset(self._ended, reset_some(self.vector, list(self._ended), None))
        self.waiting &= actions.keys()
        self._running = actions.keys() - self.waiting
        spare = next(iter(actions.values()))
        sent = [
            actions[index] if index in self._running else self._allowed(spare, index)
            for index in range(self.count)
        ]
        batch = batch_of(self.vector.single_action_space, sent)
        observations, rewards, terminated, truncated, infos = self.vector.step(batch)
        rewards, terminated, truncated = map(np.asarray, (rewards, terminated, truncated))
        self._note_states(range(self.count), observations, infos)
        ended = set(np.flatnonzero(np.logical_or(terminated, truncated)).tolist())
        same_step = self.mode == AutoresetMode.SAME_STEP
        finals = self._final_states(infos, ended & self._running)
        self._unstarted, self._ended = (ended, set()) if same_step else (self._ended, ended)
        self.results = {}
        for index in self._running:
            seen, info = finals.get(index) or (self._observations[index], self._infos[index])
            flags = bool(terminated[index]), bool(truncated[index])
            self.results[index] = seen, rewards[index], *flags, info
        self._running -= ended

    def close(self) -> None:
        """Close the vector environment, and any local copy of a sub-environment."""
        self.vector.close()
        if self.copies and not self.are_local:
            self.copies[0].close()

    def _reset_all(self, seed: int | None, options: Mapping[str, Any] | None = None) -> None:
        """Reset every slot."""
        started = self.vector.reset(seed=seed, options=dict(options) if options else None)
        self._note_reset(range(self.count), started)
        self._stand_in: Start = deepcopy((self._observations[0], self._infos[0]))
        _LAST_USER[self.vector.unwrapped] = self._token

    def _note_reset(self, indices: Collection[int], started: Any) -> None:
        """Take the result of a reset of these slots."""
        self._note_states(indices, *started)
        self._unstarted = self._unstarted.union(indices)
        self._ended = self._ended.difference(indices)

    def _note_states(self, indices: Collection[int], observations: Any, infos: Any) -> None:
        """Take the observations of all slots, and the infos of these."""
        self._observations = observation_rows(self.vector.single_observation_space, observations)
        if len(self._observations) != self.count:
            raise EnvironmentApiError(
                f"{self.name} gave {len(self._observations)} observations, and its num_envs is "
                f"{self.count}. Return one for each sub-environment, also after a {RESET_MASK}."
            )
        self._infos |= {index: info_row(infos, index, self.count) for index in indices}

    def _final_states(self, infos: Any, ended: set[int]) -> dict[int, Start]:
        """Return the last observation and `info` of the ended slots that have been reset since."""
        finals, space = {}, self.vector.single_observation_space
        batched = ended and isinstance(infos, Mapping) and "final_obs" in infos
        rows = observation_rows(space, infos["final_obs"]) if batched else None
        for index in ended:
            info = self._infos[index]
            if ("final_obs" in info) != (self.mode == AutoresetMode.SAME_STEP):
                raise EnvironmentApiError(
                    f"the autoreset mode of {self.name} is {self.mode.name}, but an episode ended "
                    f"{'with' if 'final_obs' in info else 'without'} info['final_obs']. That "
                    "holds the last observation in the mode SAME_STEP, and in no other."
                )
            if "final_obs" in info:
                final = info.pop("final_obs")
                finals[index] = final if rows is None else rows[index], info.pop("final_info", info)
        return finals

    def _allowed(self, action: Any, index: int) -> Any:
        """Return an action for a slot that is in no episode of goalrl's, within any action mask."""
        return self._restricted(action, self._observations[index], self._infos[index])

    def _restricted(self, action: Any, observation: Any, info: Mapping[str, Any]) -> Any:
        """Return the action with an allowed choice in place of each that the state forbids."""
        if (allowed := self._masks.read(observation, info, ended=True)) is None:
            return action
        scale = ActionScale(self.action_space)
        return scale.to_environment(scale.from_environment(action), allowed)

    def _heeds_reset_mask(self) -> bool:
        """Return whether a reset of one slot leaves the others as they are, by trying it."""
        if has_sub_environments(self.vector):
            return True
        self._reset_all(0)
        starts = deepcopy(self._observations[1:])
        self.step({0: self._allowed(_fixed_sample(self.action_space), 0)})
        before = deepcopy(self._observations[1:])
        try:
            self._note_reset([0], reset_some(self.vector, [0], 1))
            heeds = data_equivalence(before, self._observations[1:], exact=True)
        except (AssertionError, NotImplementedError, ValueError):
            heeds = False
        if heeds and data_equivalence(before, starts, exact=True):
            # Nothing has moved, so a reset of all would show only if starts vary.
            self._reset_all(1)
            heeds = not data_equivalence(before, self._observations[1:], exact=True)
        del _LAST_USER[self.vector.unwrapped]
        if not heeds and self.mode == AutoresetMode.DISABLED:
            raise InputError(
                f"{self.name} never resets by itself, and a reset of one sub-environment changes "
                f"the others' observations. Make its reset() heed options[{RESET_MASK!r}]."
            )
        return heeds

    def _refuse_lost_final_observations(self) -> None:
        """Refuse sub-environments whose reset overwrites the observation that a step returned."""
        if not self.copies or self.mode != AutoresetMode.SAME_STEP:
            return
        environment = self.copies[0]
        first, info = environment.reset(seed=0)
        is_unchanged = environment.action_space == self.vector.single_action_space
        action = _fixed_sample(self.action_space if is_unchanged else environment.action_space)
        kept = deepcopy(last := environment.step(self._restricted(action, first, info))[0])
        environment.reset(seed=1)
        if not data_equivalence(last, kept, exact=True):
            raise InputError(
                f"{type(environment.unwrapped).__name__} reuses its observation's arrays, so in "
                "the autoreset mode SAME_STEP each final observation is lost. Return copies, or "
                "choose another autoreset_mode."
            )


def _fixed_sample(space: gymnasium.Space[Any]) -> Any:
    """Return a random value of a space, which is always the same."""
    space = deepcopy(space)
    space.seed(0)
    return space.sample()
