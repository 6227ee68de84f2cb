"""Guided exploration, in which an easier task acts for a part of an episode.

A stepping stone is another practiced task, which the episode pursues until it is met. A guide is
the task that the relay lets act first, such as moving the end effector to the object.

A practiced task is one that gets training episodes. A behavior is an object that chooses actions
for a batch of episodes, with or without exploration. A task's goal mask marks the entries of the
goal vector that the task uses.
"""

import numpy as np

from goalrl.core.data import NO_TASK, Array, Clock, Columns, PolicyInput, PolicyOutput, State
from goalrl.core.protocols import Behavior
from goalrl.core.sensor_noise import usual_change
from goalrl.curriculum.stepping_stones import SteppingStones
from goalrl.goals.environment_spec import EnvironmentSpec
from goalrl.goals.tasks import TaskSet, rows_by_task
from goalrl.rollout.episode_context import BehaviorWrapper
from goalrl.rollout.relay import Relay

# A guide has set its object moving if it came within the first distance, and the object moves by
# the second in a step. Both are multiples of the guide's hand-over distance.
_TOUCHING = 4.0
_MOVING = 0.08
# A noisy part moves if it is this share of its sensor's usual change from its recent average.
_OF_THE_NOISE, _AVERAGING = 0.8, 0.3
# Such a sensor shows slow motion only now and then, and a guide that missed it would push the
# object away. So the object counts as moving for this many steps.
_STEPS_IN_MOTION = 3


def possible_stones(tasks: TaskSet, relay: Relay) -> Array:
    """Return a mask whose entry [task, stone] says whether `stone` may be a stepping stone.

    A stone is a practiced task whose parts the task does not share. A task with a guide needs none.
    """
    apart = ~(tasks.masks[:, None] & tasks.masks).any(axis=2)
    has_parts = np.array([task.parts is not None for task in tasks.configs])
    unguided = np.array([task not in relay.guides for task in range(len(tasks))])
    possible: Array = apart & (tasks.practiced & has_parts) & unguided[:, None]
    return possible


class GuidedBehavior(BehaviorWrapper):
    """Shows the inner behavior the task that acts: a stepping stone, a guide or the episode's.

    An episode's stone and guide are drawn at its first step. Before the step `idle_until`, episodes
    get neither.
    """

    def __init__(
        self,
        inner: Behavior,
        env_spec: EnvironmentSpec,
        relay: Relay,
        stones: SteppingStones,
        random: np.random.Generator,
        clock: Clock,
        idle_until: int,
    ) -> None:
        super().__init__(inner)
        self._tasks = tasks = env_spec.tasks
        self._actions = env_spec.actions
        self._relay = relay
        self._stones = stones
        self._random = random
        self._clock = clock
        self._idle_until = idle_until
        self._needed = bool(relay.guides) or tasks.practiced.sum() > 1
        self._plan_keys = list(self._unplanned())

    def initial_memory(self) -> Columns:
        """Add an empty plan to the inner behavior's memory, if any task can help another."""
        return self.inner.initial_memory() | (self._unplanned() if self._needed else {})

    def act(self, policy_input: PolicyInput, memory: Columns) -> PolicyOutput:
        """Return the inner behavior's output for the task that acts in each episode."""
        if not self._needed:
            return self.inner.act(policy_input, memory)
        state, tasks, info = policy_input
        plan = {name: memory[name].copy() for name in self._plan_keys}
        for row in (~plan["planned"]).nonzero()[0]:
            self._plan(plan, int(row), int(tasks[row]), state.achieved[row])
        self._leave_met_stones(plan, state)
        pursued = np.where(plan["on_stone"], plan["stone"], tasks)
        guided = plan["guided"] & ~self._keeps_it_moving(plan, state, pursued)
        acting = self._relay.acting_tasks(state, pursued, guided)
        actions, carried, extras = self.inner.act(PolicyInput(state, acting, info), memory)
        # Beyond its stone, a task that was never influenced has no policy worth following.
        if (lost := (plan["stone"] != NO_TASK) & ~plan["on_stone"]).any():
            lost &= ~self._stones.believed[tasks]
            actions = actions.copy()
            actions[lost] = self._actions.uniform_for(self._random, lost, state.allowed)
        return PolicyOutput(actions, carried | plan, extras)

    def _unplanned(self) -> Columns:
        """Return this wrapper's memory for an episode whose stone and guide are not drawn yet."""
        flags = dict.fromkeys(("planned", "on_stone", "guided", "touched"), np.array(False))
        flags |= {"steps_in_motion": np.array(0)} if self._tasks.noisy_parts else {}
        return flags | {"stone": np.array(NO_TASK), "achieved": np.zeros(self._tasks.goal_size)}

    def _plan(self, plan: Columns, row: int, task: int, achieved: Array) -> None:
        """Draw one episode's stepping stone and whether it is guided, into its row of `plan`."""
        plan["planned"][row], plan["achieved"][row] = True, achieved
        if self._clock.env_steps >= self._idle_until:
            plan["stone"][row] = stone = self._stones.choose(task, self._random)
            plan["on_stone"][row] = stone != NO_TASK
            plan["guided"][row] = self._relay.chooses_guide(task if stone == NO_TASK else stone)

    def _leave_met_stones(self, plan: Columns, state: State) -> None:
        """Mark in `plan` the episodes that have just met their stepping stone."""
        for row in plan["on_stone"].nonzero()[0]:
            stone, achieved = plan["stone"][row, None], state.achieved[row, None]
            goals = self._tasks.task_goals(achieved, state.desired[row, None], stone)
            plan["on_stone"][row] = not self._tasks.within(stone[0], achieved, goals)[0]

    def _keeps_it_moving(self, plan: Columns, state: State, pursued: Array) -> Array:
        """Return a mask of the episodes whose object is moving after the guide has reached it.

        There the task should act, and not the guide.
        """
        before, plan["achieved"] = plan["achieved"], state.achieved.astype(np.float64)
        now = plan["achieved"].copy()
        for entries, noise in self._tasks.noisy_parts:
            readings, average = now[:, entries], before[:, entries]
            readings = np.where(readings.any(axis=1, keepdims=True), readings, average)
            gaps = np.linalg.norm(readings - average, axis=1, keepdims=True)
            rests = gaps < _OF_THE_NOISE * usual_change(noise, len(entries))
            now[:, entries] = np.where(rests, average, readings)
            averaged = average + _AVERAGING * (readings - average)
            plan["achieved"][:, entries] = np.where(rests, averaged, readings)
        moving = np.zeros(len(pursued), bool)
        for task, rows in rows_by_task(pursued) if plan["guided"].any() else ():
            achieved, desired = state.achieved[rows], state.desired[rows]
            for guide, is_next in self._relay.next_guides(task, achieved, desired):
                if guide not in self._tasks.toward:
                    continue
                touches = self._relay.has_arrived(guide, achieved, desired, _TOUCHING)
                plan["touched"][rows] |= is_next & touches
                # To measure the object's motion, put the guide where the object was a step ago.
                entries, targets = self._tasks.entries[guide], self._tasks.toward[guide]
                earlier = now[rows].copy()
                earlier[:, entries] = before[rows][:, targets]
                moving[rows] |= is_next & ~self._relay.has_arrived(guide, earlier, desired, _MOVING)
        if self._tasks.noisy_parts:
            left = np.where(moving, _STEPS_IN_MOTION, np.maximum(plan["steps_in_motion"] - 1, 0))
            plan["steps_in_motion"], moving = left, left > 0
        return moving & plan["touched"]
