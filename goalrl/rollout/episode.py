"""Episodes in progress: recording their steps, and stepping several of them as one batch.

Unstable means that the physics simulation diverged, which ends the episode.
"""

import zlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from goalrl.core.data import Array, Columns, Episode, State, ending_of, stack_masks, stack_states
from goalrl.core.state import StateDict
from goalrl.environments.goal_environment import Step
from goalrl.environments.vector.batch import EnvironmentBatch
from goalrl.rollout.episode_context import EpisodeContext, stack_rows


class OngoingEpisode:
    """The record of an episode in progress, in one environment of a batch.

    Making one resets its environment, so no recorded step spans two episodes.
    """

    def __init__(
        self,
        environments: EnvironmentBatch,
        index: int,
        task: int,
        seed: int,
        context: EpisodeContext,
        sense: Callable[[State], State] = lambda state: state,
        options: Mapping[str, Any] | None = None,
    ) -> None:
        """Reset the environment `index`. The `context` observes `sense(state)` for every state."""
        self.index = index
        self.task = task
        self.seed = seed
        self.context = context
        self.step_limit: int | None = None
        """If this is set, the episode is truncated after so many steps."""
        self.ended = False
        """This is true once a step has terminated or truncated the episode."""
        self.unstable = False
        """This is true once the simulator has gone unstable. That step is not recorded."""
        self._env_spec = environments.env_spec
        self._spec = environments.spec
        self._sense = sense
        self._first_memory = dict(context.memory)
        self.begin(*environments.reset(index, seed, task, options))
        self._actions: list[Array] = []
        self._extras: list[Columns] = []
        self._steps: list[Step] = []

    def __len__(self) -> int:
        return len(self._steps)

    def begin(self, state: State, info: dict[str, Any]) -> None:
        """Take the episode's first state, in place of any stand-in for it."""
        self.info, self._states = info, [state]
        self.context.restart(self._first_memory)
        self.context.observe(self._sense(state), self.task, info)

    def state_dict(self) -> StateDict:
        """Return what it takes to replay the episode, since a simulator cannot be stored."""
        return {
            "task": self.task,
            "seed": self.seed,
            "actions": np.array(self._actions),
            "extras": stack_rows(self._extras or [{}]),
            "memory": {name: np.asarray(row) for name, row in self.context.memory.items()},
            "digests": list(map(digest_of, self._states)),
            "so_far": self.finish().state_dict() if self._steps else None,
        }

    @property
    def start_digest(self) -> int:
        """Return a digest of the state that the episode began with."""
        return digest_of(self._states[0])

    @property
    def state(self) -> State:
        """Return the latest state."""
        return self._states[-1]

    @property
    def goal_met(self) -> bool:
        """Return whether the goal spec counts the latest state as a success.

        Before the first step this is false if the reward needs a step's `info`.
        """
        uses_compute_reward = self._env_spec.tasks.configs[self.task].parts is None
        if uses_compute_reward and self._spec.info_keys and not self._steps:
            return False
        _, achieved, desired, *_ = stack_states(self._states[-1:])
        tasks, info = np.array([self.task]), {}
        if self._steps:
            desired, info = self._steps[-1].goal[None], stack_rows([self._steps[-1].info])
        goals = self._spec.task_goals(achieved, desired, tasks)
        return bool(self._spec.evaluate(achieved, goals, tasks, info).success[0])

    def record(self, step: Step, action: Array, extras: Columns) -> None:
        """Append a step with the action that led to it, and show its state to the context."""
        self.info = step.info
        self.context.observe(self._sense(step.state), self.task, step.info)
        # These are copies, because an environment may reuse its arrays.
        info = {key: np.array(step.info[key], np.float64) for key in self._spec.info_keys}
        self._states.append(step.state)
        self._actions.append(action)
        self._extras.append(extras)
        self._steps.append(Step(*step[:-1], info))
        at_limit = self.step_limit is not None and len(self._steps) >= self.step_limit
        self.ended = step.terminated or step.truncated or at_limit

    def finish(self, most: int | None = None) -> Episode:
        """Return the steps so far, or the last `most` of them, as an episode."""
        first = 0 if most is None else max(len(self._steps) - most, 0)
        steps, last = self._steps[first:], self._steps[-1]
        states = stack_states(self._states[first:])
        achieved = states.achieved
        desired = np.array([step.goal for step in steps])
        info = stack_rows([step.info for step in steps])
        rewards, extra_rewards, successes = np.array(
            [(step.reward, step.extra_reward, step.success) for step in steps]
        ).T
        tasks = np.full(len(steps), self.task)
        goals = self._spec.task_goals(achieved[:-1], desired, tasks)
        outcome = self._spec.evaluate(achieved[1:], goals, tasks, info)
        has_goals = self._env_spec.goal_space is not None
        terms = np.column_stack([rewards - extra_rewards, successes == 1]) if has_goals else None
        if not self._spec.native[self.task]:
            # In an environment without goals, all of the reward is for some other purpose.
            extra_rewards = extra_rewards * has_goals
            rewards, successes = outcome.reward + extra_rewards, outcome.success.astype(float)
        return Episode(
            task=self.task,
            observations=states.observation,
            achieved=achieved,
            desired=desired,
            actions=np.array(self._actions[first:]),
            rewards=rewards,
            extra_rewards=extra_rewards,
            successes=successes,
            info=info,
            terminated=last.terminated,
            ending=ending_of(last.terminated, last.success, has_goals, outcome.success[-1]),
            images=states.packed_images(),
            goal_terms=terms,
            extras=stack_rows(self._extras[first:]),
            allowed=stack_masks([state.allowed for state in self._states[first:]]),
        )


def step_episodes(
    environments: EnvironmentBatch,
    episodes: Sequence[OngoingEpisode],
    actions: Array,
    extras: Sequence[Columns] | None = None,
) -> Iterator[OngoingEpisode]:
    """Step the episodes' environments as one batch, and yield each that stepped or went unstable.

    `actions` and `extras` have a row for each episode. If an environment raises an exception, it
    is raised here only after the episodes of the others have been yielded.
    """
    batch = environments.step([episode.index for episode in episodes], actions)
    steps = batch.unstack()
    for row, episode in enumerate(episodes):
        if (step := steps.get(episode.index)) is not None:
            episode.record(step, actions[row], {} if extras is None else extras[row])
            yield episode
        elif episode.index in batch.unstable:
            episode.unstable = True
            yield episode
        elif (start := batch.starts.get(episode.index)) is not None:
            episode.begin(*start)
    if batch.error is not None:
        raise batch.error


def digest_of(state: State) -> int:
    """Return a checksum of a state's observation, goals and images."""
    observed = state.observation, state.achieved, state.desired, state.packed_images()
    return zlib.crc32(b"".join(part.tobytes() for part in observed if part is not None))
