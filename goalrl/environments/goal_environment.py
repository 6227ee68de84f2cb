"""The adapter that gives any Gymnasium environment tasks, flat goals and checked steps.

A scene is an environment that the config's `scene` table builds from a MuJoCo model file.
"""

import math
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from goalrl.core.data import Array, State
from goalrl.core.errors import EnvironmentApiError, InputError, NotFiniteError, suggest
from goalrl.environments.chosen_goals import INTERRUPTED, score_chosen_goal
from goalrl.environments.config import Environment
from goalrl.environments.published_entries import PublishedEntries
from goalrl.environments.wrappers.api_guard import as_scalar, success_of
from goalrl.goals.declarations import PartConfig, TaskConfig
from goalrl.goals.environment_spec import EnvironmentSpec
from goalrl.goals.layout import GOAL_KEYS, GoalLayout, has_goal_keys
from goalrl.spaces.flattener import layout_fault, value_fault
from goalrl_envs.common import published

DEFAULT_TASK = "main"


class Step(NamedTuple):
    """One step as the environment reports it, whatever the task."""

    state: State
    goal: Array
    """The reward was computed for this goal, which may differ from the next state's."""
    reward: float
    extra_reward: float
    success: float
    terminated: bool
    truncated: bool
    info: dict[str, Any]


class GoalEnvironment:
    """Wraps a Gymnasium environment so that it takes tasks and returns `State`s.

    The parts and tasks that the user declares add to, and amend, those that the environment
    publishes.
    """

    def __init__(
        self,
        environment: Environment,
        parts: Mapping[str, PartConfig],
        tasks: Mapping[str, TaskConfig],
    ) -> None:
        self.gymnasium = environment
        self.declared = parts, tasks
        published = self.attribute("goal_tasks") or {}
        all_parts = _amend(
            self.attribute("goal_parts") or _parts_from_goal_keys(environment, parts, tasks), parts
        )
        all_tasks = _amend(published, tasks) or {DEFAULT_TASK: {}}
        _check_new_tasks(published, tasks)
        self.entries = PublishedEntries.of(environment)
        self.env_spec = EnvironmentSpec(
            environment.observation_space,
            environment.action_space,
            {name: self._part(name, table) for name, table in all_parts.items()},
            {name: TaskConfig(**task) for name, task in all_tasks.items()},
            self.attribute("goalrl_team"),
            sensed_goal=self.entries.sensed_goal,
        )
        self._published = set(published)
        self.native = np.array([self._is_native(name, published) for name in all_tasks])
        """This marks the tasks whose reward and success come from the environment itself."""
        self._compute_reward = self.attribute("compute_reward")
        if self.env_spec.goal_space is not None and self._compute_reward is None:
            raise InputError(
                "the environment has goals but no compute_reward(achieved_goal, desired_goal, "
                "info), which HER needs. Add that method."
            )
        self._goal_overrides: dict[int, float] = {}
        self._judged_task: int | None = None
        """This is the native task, while its goal is one that the environment did not set."""
        self._allowed: Array | None = None
        """This is the action mask of the present state."""
        self._desired = np.zeros(0)
        self._given_goal = np.zeros(0)
        """This is the desired goal as the environment gave it, before any override."""

    @property
    def step_limit(self) -> int:
        """Return the number of steps after which the environment truncates an episode."""
        return int(self.attribute("_max_episode_steps"))

    def is_scene_task(self, task: int) -> bool:
        """Return whether the environment itself accepts a chosen goal for this task."""
        return bool(self.native[task]) and self.attribute("checked_goal") is not None

    def reset(
        self, seed: int, task: int, options: Mapping[str, Any] | None = None
    ) -> tuple[State, dict[str, Any]]:
        """Start an episode of a task, and return its first state and its `info`.

        `options` are passed on to a scene. Their `goal` works in any environment, as the task's
        goal.
        """
        name, options = self.env_spec.tasks.names[task], dict(options or {})
        goal = None if "goal" not in options or self.is_scene_task(task) else options.pop("goal")
        options |= {"task": name} if name in self._published else {}
        observation, info = self.gymnasium.reset(seed=seed, options=options or None)
        self._goal_overrides = self._draw_goals(seed, task)
        self._judged_task = task if goal is not None and self.native[task] else None
        if goal is not None:
            self._goal_overrides |= dict(zip(self.env_spec.tasks.entries[task], goal, strict=True))
        return self._with_mask(self._read(observation), observation, info, ended=False), info

    def step(self, action: Array, scaled: Any = None) -> Step:
        """Take one step with an action in the learner's units, restricted to any action mask.

        `scaled` is the same action in the environment's units, if the caller has it already.
        """
        return self.read_step(self.gymnasium.step(self.action_to_send(action, scaled)))

    def action_to_send(self, action: Array, scaled: Any = None) -> Any:
        """Return the action that `step` would give the environment."""
        if scaled is None or self._allowed is not None:
            return self.env_spec.actions.to_environment(action, self._allowed)
        return scaled

    @staticmethod
    def compute_goal_rewards(
        observations: Mapping["GoalEnvironment", Any],
    ) -> dict["GoalEnvironment", float]:
        """Return the goal reward of each environment's new observation, from one batched call.

        Use it only where goals are arrays, and `compute_reward` depends on nothing but them.
        """
        first = next(iter(observations), None)
        if first is None or (layout := first.env_spec.goal_layout) is None:
            return {}
        achieved = np.array([observation[GOAL_KEYS[0]] for observation in observations.values()])
        goals = np.array([environment._given_goal for environment in observations])
        rewards = first._compute_reward(achieved, layout.as_given(goals), {})
        return dict(zip(observations, rewards.tolist(), strict=True))

    def read_step(self, result: tuple[Any, ...], goal_reward: float | None = None) -> Step:
        """Return the `Step` for what the Gymnasium environment's `step` has just returned.

        `goal_reward` is the result of `compute_reward` for it, if the caller has that already.
        """
        goal, given_goal, layout = self._desired, self._given_goal, self.env_spec.goal_layout
        observation, given_reward, terminated, truncated, info = result
        state = self._read(observation)
        reward = extra_reward = _finite("its reward", given_reward)
        if layout is not None:
            achieved = observation[GOAL_KEYS[0]]
            if goal_reward is None:
                goal_reward = self._compute_reward(achieved, layout.as_given(given_goal), info)
            extra_reward -= _finite("the result of compute_reward", goal_reward)
            if extra_reward and not np.array_equal(given_goal, self._given_goal):
                # Some environments move the goal before computing the reward, and some after.
                expected = np.asarray(
                    self._compute_reward(achieved, observation[GOAL_KEYS[1]], info)
                )
                if abs(reward - expected.item()) < abs(extra_reward):
                    goal, extra_reward = state.desired, reward - expected.item()
        success = success_of(info)
        if self._judged_task is not None:
            judged = score_chosen_goal(
                self.env_spec, self.attribute, self._judged_task, state, info
            )
            if terminated and success > 0 and not (judged[1] or truncated):
                info = info | {INTERRUPTED: True}
            reward, success = judged[0] + extra_reward, float(judged[1])
            terminated = terminated or judged[2]
        state = self._with_mask(state, observation, info, ended=terminated or truncated)
        return Step(
            state, goal, reward, extra_reward, success, bool(terminated), bool(truncated), info
        )

    def attribute(self, name: str) -> Any:
        """Return an attribute from the outermost wrapper that has it, or None."""
        return published(self.gymnasium, name)

    def close(self) -> None:
        """Close the Gymnasium environment."""
        self.gymnasium.close()

    def _read(self, observation: Any) -> State:
        """Return an observation as a finite `State` with any goal overrides, and note its goals."""
        state = read_observation(self.env_spec, observation)
        # A sum is finite only if every term is, and this runs on every step.
        numbers = np.concatenate(state[:3]) if len(state.achieved) else state.observation
        if not math.isfinite(np.add.reduce(numbers, dtype=np.float64)):
            for name, values in zip(("observation", *GOAL_KEYS), state[:3], strict=True):
                names = self.entries.goal if name in GOAL_KEYS else self.entries.observation
                for index, value in enumerate(values):
                    _finite(f"{names.label(index)} of its {name}", value)
        if self._goal_overrides:
            state.desired[list(self._goal_overrides)] = list(self._goal_overrides.values())
        self._desired = state.desired
        if self.env_spec.goal_layout is not None:
            self._given_goal = self.env_spec.goal_layout.flat(observation[GOAL_KEYS[1]])
        return state

    def _with_mask(
        self, state: State, observation: Any, info: Mapping[str, Any], ended: bool
    ) -> State:
        """Return the state with any action mask, which then holds for the next step."""
        self._allowed = self.env_spec.masks.read(observation, info, ended)
        return state if self._allowed is None else state._replace(allowed=self._allowed)

    def _draw_goals(self, seed: int, pursued: int) -> dict[int, float]:
        """Draw goals for the tasks that have `low` and `high`, and return them by goal entry.

        Replay needs goals for the other tasks too. They are drawn where they replace neither the
        environment's goal nor that of the `pursued` task.
        """
        tasks = self.env_spec.tasks
        # This must not be the stream that the environment itself starts from this seed.
        random = np.random.default_rng([seed, 1])
        goals: dict[int, float] = {}
        for task in sorted(range(len(tasks)), key=lambda task: task == pursued):
            config = tasks.configs[task]
            if config.low is not None and config.high is not None:
                values = random.uniform(config.low, config.high)
                for entry, value in zip(tasks.entries[task], values, strict=True):
                    if task == pursued or entry >= self.env_spec.environment_goal_size:
                        goals[entry] = value
        return goals

    def _part(self, name: str, table: Mapping[str, Any]) -> PartConfig:
        """Return the part that a table describes, with indices for any entries that it names."""
        return self.entries.with_indices(name, PartConfig(**table))

    def _is_native(self, name: str, published: Mapping[str, Any]) -> bool:
        """Return whether a task still means what the environment means by it."""
        tasks = self.env_spec.tasks
        task = tasks.configs[tasks.index(name)]
        if task.parts is None or name not in published:
            return task.parts is None
        original, original_parts = TaskConfig(**published[name]), self.attribute("goal_parts")
        meaning = {"parts", "tolerance", "toward", "low", "high"}
        return task.model_dump(include=meaning) == original.model_dump(include=meaning) and all(
            tasks.parts[part].model_dump(exclude={"noise"})
            == self._part(part, original_parts[part]).model_dump(exclude={"noise"})
            for part in task.parts
        )


def read_observation(env_spec: EnvironmentSpec, observation: Any) -> State:
    """Return an observation as a `State`, or raise an error that says how it left its space.

    The cause is looked for only once reading has failed, since this runs on every step.
    """
    try:
        state, goal_size = env_spec.read(observation), env_spec.tasks.goal_size
        if tuple(map(len, state[:3])) == (env_spec.observation_size, goal_size, goal_size):
            return state
        cause = "it has other sizes"
    except (KeyError, IndexError, TypeError, ValueError) as error:
        cause = str(error).rstrip(".")
    space = env_spec.observation_space
    fault = layout_fault(space, observation) or value_fault(space, observation) or cause
    agents = "" if env_spec.team is None else f" The agents are {env_spec.team.agents}."
    raise EnvironmentApiError(f"the environment left its observation space: {fault}.{agents}")


def _finite(source: str, value: Any) -> float:
    """Return a value as a float, and raise an error that names its `source` if it is not finite."""
    if not math.isfinite(number := as_scalar(source, value)):
        raise NotFiniteError(f"the environment gave {number} as {source}.")
    return number


def _parts_from_goal_keys(
    environment: Environment,
    parts: Mapping[str, PartConfig],
    tasks: Mapping[str, TaskConfig],
) -> dict[str, dict[str, Any]]:
    """Return a part for each key of a dictionary goal that is named without any entries."""
    space: Any = environment.observation_space
    if not has_goal_keys(space):
        return {}
    named = {
        name for task in tasks.values() for name in (*(task.parts or ()), *(task.toward or ()))
    }
    return {
        name: {"goal": list(entries)}
        for name, entries in GoalLayout(*(space[key] for key in GOAL_KEYS)).entries.items()
        if (not parts[name].size if name in parts else name in named)
    }


def _amend(
    published: Mapping[str, dict[str, Any]], declared: Mapping[str, PartConfig | TaskConfig]
) -> dict[str, dict[str, Any]]:
    """Return the published parts or tasks, updated with the fields that the user declared."""
    changes = {name: item.model_dump(exclude_unset=True) for name, item in declared.items()}
    return {
        name: {**published.get(name, {}), **changes.get(name, {})}
        for name in {**published, **changes}
    }


def _check_new_tasks(published: Mapping[str, Any], declared: Mapping[str, TaskConfig]) -> None:
    """Refuse a second task without parts, which is most likely a mistyped name.

    Only one task can stand for the environment's goal.
    """
    taken = list(published)
    for name, task in declared.items():
        if task.parts is None and name not in published:
            if taken:
                raise InputError(
                    f"task {name!r} is new, so it needs `parts`. {suggest(name, taken)}"
                )
            taken.append(name)
