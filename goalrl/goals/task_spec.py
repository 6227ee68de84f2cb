"""The goal spec of a set of tasks: their rewards, successes and terminations under any goal.

A task's goal mask marks the entries of the goal vector that the task uses.
"""

from collections.abc import Mapping

import numpy as np

from goalrl.core.data import Array, Ending, Episode, GoalOutcome, Info
from goalrl.core.errors import InputError
from goalrl.core.moved_objects import MovedObjects
from goalrl.core.state import StateDict
from goalrl.goals.audit import RewardAudit, reward_samples
from goalrl.goals.endings import EndingRules
from goalrl.goals.environment_goal import EnvironmentGoal
from goalrl.goals.tasks import TaskSet, rows_at, rows_by_task

_USUAL_REWARDS = (0.02, 20)


class TaskSpec:
    """The `GoalSpec` of a `TaskSet`, which calibrates itself on the environment's episodes.

    A task with parts has the sparse reward 0 within tolerance and -1 outside. A task without parts
    has the environment's reward.
    """

    def __init__(
        self,
        tasks: TaskSet,
        environment_goal: EnvironmentGoal | None,
        native: Array,
        ends_on_success: bool,
    ) -> None:
        self._tasks = tasks
        self._environment_goal = environment_goal
        self.native = native
        """This marks the tasks that the environment knows. Only those can terminate on success."""
        self.follows_a_part = np.array([task.toward is not None for task in tasks.configs])
        """This marks the tasks whose goal is the current value of other parts."""
        self.separate = np.array([task.separate for task in tasks.configs])
        """This marks the tasks that learn only from their own episodes."""
        self.objects: Mapping[int, MovedObjects] = {}
        """A run sets this to the objects of each task that it learns to move one at a time."""
        self._endings = EndingRules(len(tasks), ends_on_success)
        self._audit = RewardAudit()
        self._audit_rows: list[Array] = []
        """These are this rank's steps for the reward audit, since the ranks last synchronized."""
        self.info_keys = environment_goal.info_keys if environment_goal else []
        self.dense = environment_goal is not None and environment_goal.dense
        """With a dense reward, only the environment can say which steps are successes."""

    @property
    def surplus(self) -> Array:
        """Return what `step` adds for each unit of `compute_reward`, and for a success."""
        return self._audit.likely_surplus

    @property
    def time_limit(self) -> int | None:
        """Return the time limit that the environment reports as `terminated`, if it has one."""
        return self._endings.time_limit

    @property
    def goal_moves(self) -> bool:
        """Return whether the desired goal has ever changed within an episode."""
        return self._endings.goal_moves

    @property
    def reward_unit(self) -> float:
        """Return the scale of the goal's reward if it is too extreme for the learners, else 1."""
        scale, bonus = self.surplus
        size = (1 + scale) * (
            self._environment_goal.reward_size if self._environment_goal else 1
        ) + bonus
        return 1.0 if _USUAL_REWARDS[0] <= size <= _USUAL_REWARDS[1] or size <= 0 else float(size)

    @property
    def step_cost(self) -> float:
        """Return the penalty per step for a dense reward whose goal ends the episode, else 0.

        Such a reward makes it almost free to wait beside the goal. A penalty as large as the cost
        of an initial state makes it worth backing off for another attempt.
        """
        if self._environment_goal is None or not (
            self.dense and self._endings.ends_on_success.any()
        ):
            return 0.0
        return float((1 + self.surplus[0]) * self._environment_goal.reward_size)

    @property
    def masks(self) -> Array:
        """Return which entries of the goal vector count, with one row per task."""
        return self._tasks.masks

    def task_goals(self, achieved: Array, desired: Array, tasks: Array) -> Array:
        """Return the goal that each row's task pursues. That of a guide follows the object."""
        return self._tasks.task_goals(achieved, desired, tasks)

    def steadied(self, achieved: Array) -> Array:
        """Return an episode's achieved goals without the changes that are only a sensor's."""
        return self._tasks.steadied(achieved)

    def is_lost(self, achieved: Array) -> Array:
        """Return for each row whether a sensor had lost sight of its object."""
        return self._tasks.is_lost(achieved)

    def evaluate(self, achieved: Array, desired: Array, tasks: Array, info: Info) -> GoalOutcome:
        """Return the reward, success and termination of each step that arrives at `achieved`."""
        reward, success = np.zeros(len(tasks)), np.zeros(len(tasks), bool)
        for task, rows in rows_by_task(tasks):
            goals = rows_at(achieved, rows), rows_at(desired, rows)
            if self._tasks.configs[task].parts is not None:
                met = self._tasks.within(task, *goals)
                reward[rows], success[rows] = met - 1.0, met
            elif self._environment_goal is not None:
                task_info = {key: values[rows] for key, values in info.items()}
                reward[rows], success[rows] = self._environment_goal.evaluate(*goals, task_info)
        ends = self.native & self._endings.ends_on_success
        return GoalOutcome(reward, success, success & ends[tasks])

    def unmet_rewards(self, outcome: GoalOutcome, tasks: Array) -> Array:
        """Return the rewards that these steps would get if they had just missed their goals."""
        environment_drop = (
            0.0
            if self._environment_goal is None or self.dense
            else self._environment_goal.reward_size
        )
        drops = np.array(
            [environment_drop if task.parts is None else 1.0 for task in self._tasks.configs]
        )
        rewards: Array = outcome.reward - outcome.success * drops[tasks]
        return rewards

    def calibrate(self, episode: Episode) -> None:
        """Update the termination rules and the threshold of success from a real episode."""
        self._endings.goal_moves |= bool((episode.desired != episode.desired[0]).any())
        if not self.native[episode.task]:
            return
        self._endings.observe(episode)
        if self._environment_goal is not None and self._tasks.configs[episode.task].parts is None:
            if self.dense and episode.terminated and np.isnan(episode.successes[-1]):
                raise InputError(
                    "an episode ended, and with a dense reward goalrl cannot tell success from a "
                    "crash. Make step() set info['is_success'] on every step."
                )
            self._environment_goal.calibrate(
                episode.achieved[1:], episode.desired, episode.info, episode.successes
            )

    def audit(self, steps: Episode) -> None:
        """Queue the rewards of real steps, for the audit in the next `sync_across_ranks`."""
        if steps.goal_terms is None:
            return
        replayed, entries = np.full(len(steps), np.nan), self.masks[steps.task]
        if not self.native[steps.task]:
            entries = np.arange(len(entries)) < self._tasks.environment_goal_size
        elif self._environment_goal is not None and self._tasks.configs[steps.task].parts is None:
            rows = np.array([steps.goal_terms[:, 0].argmax(), len(steps) - 1])
            info = {key: values[rows] for key, values in steps.info.items()}
            pairs = steps.achieved[rows + 1], steps.desired[rows]
            replayed[rows] = self._environment_goal.unbatched_rewards(*pairs, info)
        achieved, goals = steps.achieved[:, entries], steps.desired[:, entries]
        after_and_before = achieved[1:], achieved[:-1]
        samples = reward_samples(
            steps.extra_rewards, steps.goal_terms, replayed, after_and_before, goals, steps.actions
        )
        # The penalty for a crash has nothing to do with the goal.
        self._audit_rows.append(samples[: len(steps) - (steps.ending is Ending.FAILURE)])

    def measurements(self) -> StateDict:
        """Return this rank's calibration and queued steps, for `sync_across_ranks`."""
        return {
            "own_goal": self._environment_goal and self._environment_goal.state_dict(),
            "endings": self._endings.state_dict(),
            "payments": self._audit_rows,
        }

    def sync_across_ranks(self, measurements: list[StateDict]) -> str | None:
        """Pool all ranks' `measurements`, and return a message for any fault in the reward.

        Afterwards all ranks have the same spec.
        """
        if self._environment_goal is not None:
            self._environment_goal.sync_across_ranks([rank["own_goal"] for rank in measurements])
        self._endings.sync_across_ranks([rank["endings"] for rank in measurements])
        rows, self._audit_rows = [rows for rank in measurements for rows in rank["payments"]], []
        return self._audit.check(
            rows, self._environment_goal.met_reward if self._environment_goal else None
        )

    def state_dict(self) -> StateDict:
        """Return the calibration and the audit's state, for a checkpoint."""
        return self.measurements() | {"audit": self._audit.state_dict()}

    def load_state_dict(self, state: StateDict) -> None:
        """Restore the calibration and the audit's state from a checkpoint."""
        if self._environment_goal is not None:
            self._environment_goal.load_state_dict(state["own_goal"])
        self._endings.load_state_dict(state["endings"])
        self._audit.load_state_dict(state["audit"])
        self._audit_rows = list(state["payments"])
