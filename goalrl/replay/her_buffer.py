"""This module implements the replay buffer for hindsight experience replay (HER).

Andrychowicz et al., 2017, "Hindsight Experience Replay". Each episode is stored once. Goals are
relabeled and rewards recomputed when transitions are sampled, for many minibatches at a time.

When a run resumes with another number of ranks (MPI processes), `share` is the slice of the saved
episodes that this rank takes. A task's goal mask marks the entries of the goal vector that the task
uses.
"""

from dataclasses import replace
from typing import Annotated

import numpy as np
from pydantic import Field, NonNegativeInt, PositiveFloat

from goalrl.core.data import Array, Episode, Transitions
from goalrl.core.observation_layout import ObservationLayout
from goalrl.core.protocols import GoalSpec
from goalrl.core.settings import Share
from goalrl.core.state import StateDict
from goalrl.core.user_code import episode as public_episode
from goalrl.core.user_code.plugins import PluginError, numbers
from goalrl.replay.episode_store import EpisodeStore
from goalrl.replay.goal_selection import Relabeling
from goalrl.replay.n_step import NStepReturns
from goalrl.replay.priorities import EPISODE_PRIORITY, Priorities, PrioritiesConfig
from goalrl.replay.redistribution import redistribute_episodes
from goalrl.replay.region import GoalRegion
from goalrl.replay.relabeler import RelabelConfig, Relabeler, WeightedStrategy
from goalrl.replay.reward_processor import RewardProcessor
from goalrl.replay.subgoals import replayed_outcome, subgoals
from goalrl.replay.useful_steps import useful_steps

# If this many rounds of rejection sampling are not enough, nearly all goals were already met.
_MAX_REJECTION_ROUNDS = 8
_MAX_GOAL_DRAWS = 3
# This keeps sampling possible while every episode has the priority 0.
_MIN_EPISODE_PRIORITY = 1e-30


class ReplayConfig(PrioritiesConfig):
    """These hyperparameters of the replay buffer are the config's `replay` table.

    Attributes:
        capacity: The size of the replay buffer in rows, over all MPI ranks. An episode of T steps
            takes T + 1 rows.
        relabel: The fraction of the samples that each goal selection strategy of hindsight
            experience replay (HER) relabels. The other samples keep their goal.
        keep_met: The probability of keeping a sample whose goal was already met before the action.
            Such samples teach little, so the others are drawn again.
        keep_stray: The probability of keeping a sample that lies far outside all starts and desired
            goals, such as one whose object has fallen off the table.
        mirror_steps: For this many first steps of the run, samples are augmented with their mirror
            images, along any axis in which the environment is found to be symmetric. With 0,
            nothing is mirrored.
        n_step: The number of rewards that are summed before a target bootstraps. An n-step return
            stays under one goal and within one episode.
        history: The number of recent observations that the networks see, as in frame stacking.
        image_shift: The most pixels by which a replayed image is shifted at random, along each of
            its axes. This is data augmentation, as in DrQ.
        reward_clip: If this is set, the learner sees each reward clipped to plus or minus this
            value. Reported returns are unchanged.
        absorbing_endings: Whether a termination leads to an absorbing state, so that the agent
            gains nothing by crashing early or by delaying a success.
    """

    capacity: Annotated[int, Field(gt=0, le=10**15)] = 1_000_000
    relabel: RelabelConfig = RelabelConfig()
    keep_met: Share = 0.3
    keep_stray: Share = 1.0
    mirror_steps: NonNegativeInt = 0
    n_step: Annotated[int, Field(gt=0, le=1000)] = 1
    history: Annotated[int, Field(gt=0, le=100)] = 1
    image_shift: Annotated[int, Field(ge=0, le=64)] = 0
    reward_clip: PositiveFloat | None = None
    absorbing_endings: bool = True


class HerReplayBuffer:
    """This replay buffer stores whole episodes, and samples transitions with HER."""

    def __init__(
        self,
        config: ReplayConfig,
        spec: GoalSpec,
        returns: RewardProcessor,
        random: np.random.Generator,
        imitated: bool = False,
        rule: WeightedStrategy | None = None,
        layout: ObservationLayout | None = None,
    ) -> None:
        """Create an empty buffer.

        Args:
            config: The buffer's hyperparameters.
            spec: The goal spec, which recomputes rewards for new goals.
            returns: The processing of rewards. Several buffers may share it, so the caller saves
                its state.
            random: The generator for all sampling.
            imitated: Whether the learner imitates the actions in this buffer.
            rule: The goal selection strategy of the config's `relabeling` table, if any.
            layout: The layout of the observations, with which states can be read by key.
        """
        self.store = EpisodeStore(config.capacity, len(spec.masks), layout)
        self.priorities = None
        ranks_episodes = (
            rule is not None and not imitated and rule.guarded.overrides("priority", Relabeling)
        )
        self._priority_strategy = rule.guarded if rule and ranks_episodes else None
        if config.prioritized or ranks_episodes:
            self.priorities = Priorities(config, self.store, len(spec.masks))
        self.history = config.history
        self._keep_met = config.keep_met
        self._keep_stray = config.keep_stray
        self._region = GoalRegion(spec.masks.shape[1])
        self.n_step = config.n_step
        self._spec = spec
        self._random = random
        self.relabeler = Relabeler(
            config.relabel, self.store, spec, random, self.priorities, imitated, rule
        )
        self._returns = returns
        self.n_step_returns = NStepReturns(self.store, spec, self._returns)

    @property
    def has_samples(self) -> Array:
        """Return a mask of the tasks that have steps to sample."""
        tasks = range(len(self._spec.masks))
        return np.array([len(self.store.useful_steps(task)) > 0 for task in tasks])

    def add(
        self, episode: Episode, tasks: Array | None = None, influenced: Array | None = None
    ) -> None:
        """Store an episode, and record for which tasks each of its steps may be sampled.

        Args:
            episode: The episode to store.
            tasks: A mask of tasks. If given, all steps are sampled for these and for no others.
            influenced: A mask of the tasks whose goal entries the agent may be able to change.
                Without `tasks`, a step is sampled for the episode's task, and for any of these
                whose achieved goal changes later in the episode.
        """
        if tasks is None:
            useful = useful_steps(self._steadied(episode), self._spec, influenced)
            lost = self._spec.is_lost(episode.achieved)
            useful[:, lost[:-1] | lost[1:]] = False
        else:
            useful = np.repeat(tasks[:, None], len(episode), axis=1)
        self.store.add(self._with_episode_priority(episode), useful)
        if self.priorities is not None:
            self.priorities.add(useful)
        self._returns.observe(episode.rewards)
        self._region.observe(episode)

    def sample(
        self, count: int, task_probabilities: Array, *, with_returns: bool = False
    ) -> Transitions:
        """Sample relabeled transitions in random order, so that any slice is a minibatch.

        Args:
            count: The number of transitions.
            task_probabilities: The probability of each task, which must be 0 for a task without
                samples.
            with_returns: Whether to compute each transition's return-to-go as well.
        """
        counts = self._random.multinomial(count, task_probabilities)
        drawn = [self._sample_task(task, int(rows)) for task, rows in enumerate(counts) if rows]
        order = self._random.permutation(count)
        steps, goals = (
            np.concatenate(column).take(order, 0) for column in zip(*drawn, strict=True)
        )
        tasks = np.repeat(np.arange(len(counts)), counts)[order]
        transitions = self.transitions(steps, goals, tasks)
        if with_returns:
            return replace(
                transitions, returns=self.n_step_returns.returns_to_go(steps, goals, tasks)
            )
        return transitions

    def relabel_steps(self, steps: Array, tasks: Array) -> Array:
        """Return relabeled goals for fixed steps, such as those of a sequence.

        The steps cannot be rejected as in `sample`, so most uninformative goals are redrawn
        instead.
        """
        goals = self.store.read("desired", steps)
        for task in np.flatnonzero(self._spec.masks.any(axis=1)).tolist():
            rows = self._random.permutation(np.flatnonzero(tasks == task))
            for _ in range(_MAX_GOAL_DRAWS):
                if len(rows):
                    goals[rows] = self.relabeler.draw_goals(task, steps[rows])
                    keep = self._keep_probabilities(task, steps[rows], goals[rows])
                    rows = self._random.permutation(rows[self._random.random(len(rows)) >= keep])
        return goals

    def transitions(self, steps: Array, goals: Array, tasks: Array) -> Transitions:
        """Return stored steps as n-step transitions under the given goals and tasks."""
        next_goals, penalties = goals, None
        if self._spec.objects:
            ends = steps + np.minimum(self.store.read("steps_left", steps), self.n_step)
            before, after = (self.store.read("achieved", rows) for rows in (steps, ends))
            goals, next_goals, penalties = subgoals(self._spec, before, after, goals, tasks)
        rewards, discounts, last = self.n_step_returns.unroll(steps, next_goals, tasks, self.n_step)
        rewards = rewards if penalties is None else rewards - penalties
        state = self.store.read_state(steps, goals, self.history)
        next_state = self.store.read_state(last + 1, next_goals, self.history)
        actions, value_range = self.store.read("action", steps), self._returns.value_range
        return Transitions(
            state, next_state, tasks, actions, rewards, discounts, value_range, steps=steps
        )

    def state_dict(self) -> StateDict:
        """Return the stored episodes, the goal region and the priorities, for a checkpoint."""
        return {
            "store": self.store.state_dict(),
            "region": self._region.state_dict(),
            "priorities": self.priorities and self.priorities.state_dict(),
        }

    def load_state_dict(self, state: StateDict) -> None:
        """Restore the buffer from the result of `state_dict`."""
        self.store.load_state_dict(state["store"])
        self._region.load_state_dict(state["region"])
        if self.priorities is not None:
            self.priorities.load_state_dict(state["priorities"])

    def redistribute(
        self, states: list[StateDict], share: slice, common: int = 0, spare: int = 0
    ) -> None:
        """Fill the empty buffer from a checkpoint that a different number of ranks wrote.

        Args:
            states: The buffer's state on each of those ranks.
            share: Which of each state's episodes this rank takes.
            common: The number of leading episodes that all states have, and all ranks keep.
            spare: The number of rows to leave free.
        """
        self._region.load_state_dict(states[0]["region"])
        redistribute_episodes(
            self.store, [state["store"] for state in states], share, common, spare
        )
        if self.priorities is not None:
            self.priorities.redistribute(states[0]["priorities"])

    def _steadied(self, episode: Episode) -> Episode:
        """Return the episode without the changes of its achieved goal that are only a sensor's."""
        return replace(episode, achieved=self._spec.steadied(episode.achieved))

    def _with_episode_priority(self, episode: Episode) -> Episode:
        """Return the episode with its priority among its extras, if the strategy gives one."""
        if self._priority_strategy is None:
            return episode

        def ask(strategy: Relabeling) -> float:
            steady = public_episode.Episode.of(self._steadied(episode))
            given = float(numbers(strategy.priority(steady), (), "one priority"))
            if given < 0:
                raise PluginError(f"gave the priority {given}. It must be at least 0.")
            return given

        per_step = max(
            (self._priority_strategy.ask(ask) or 0) / len(episode), _MIN_EPISODE_PRIORITY
        )
        return replace(
            episode, extras=episode.extras | {EPISODE_PRIORITY: np.full(len(episode), per_step)}
        )

    def _sample_task(self, task: int, count: int) -> tuple[Array, Array]:
        """Return steps and relabeled goals for a task, rejecting most uninformative pairs."""
        steps, goals = [], []
        missing, acceptance = count, 1.0
        for rounds_left in reversed(range(_MAX_REJECTION_ROUNDS)):
            # Asking for more than is missing makes a third round rare.
            requested = int(missing / acceptance * 1.1) + 1
            new_steps = self.relabeler.draw_steps(task, requested)
            new_goals = self.relabeler.draw_goals(task, new_steps)
            keep = self._keep_probabilities(task, new_steps, new_goals) if rounds_left else 1.0
            accepted = np.flatnonzero(self._random.random(requested) < keep)
            acceptance = max(len(accepted) / requested, 0.1)
            # The relabeler groups rows by strategy, so the surplus must be dropped at random.
            accepted = self._random.permutation(accepted)[:missing]
            steps.append(new_steps[accepted])
            goals.append(new_goals.take(accepted, axis=0))
            missing -= len(accepted)
            if missing == 0:
                break
        return np.concatenate(steps), np.concatenate(goals)

    def _keep_probabilities(self, task: int, steps: Array, goals: Array) -> Array:
        """Return the probability of keeping each sample.

        It is lower if the goal was met before the action, or lies far outside the goal region, or
        the achieved goal does. Such samples teach little.
        """
        achieved, tasks = self.store.read("achieved", steps), np.full(len(steps), task)
        met = replayed_outcome(
            self._spec, achieved, goals, tasks, self.store.read_info(steps)
        ).success
        keep = np.where(met, self._keep_met, 1.0)
        if self._keep_stray < 1:
            mask = self._spec.masks[task]
            inside = self._region.contains(achieved, mask) & self._region.contains(goals, mask)
            keep[~inside] *= self._keep_stray
        return keep
