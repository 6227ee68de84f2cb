"""These checks test `compute_reward`, which HER calls with goals that the environment never set."""

import warnings
from collections.abc import Iterator, Mapping
from copy import deepcopy
from typing import Any

import numpy as np

from goalrl.environments.checks.finding import Finding
from goalrl.environments.config import Environment
from goalrl.environments.trial import TrialStep, goal_rewards, reward_of
from goalrl.environments.wrappers.user_wrappers import layers_of
from goalrl.goals.audit import RewardAudit, reward_samples
from goalrl.goals.declarations import TaskConfig
from goalrl.goals.environment_goal import EnvironmentGoal, RewardSample
from goalrl.goals.environment_spec import EnvironmentSpec
from goalrl.goals.layout import GOAL_KEYS, GoalLayout
from goalrl_envs.common import published

_SAMPLES = 10
_MOST_SAMPLES = 200


def check_side_effects(environment: Environment, samples: list[RewardSample]) -> Iterator[Finding]:
    """Check that `compute_reward` changes neither its arguments nor the environment."""
    state, layout = _attributes(environment), _layout(environment)
    for sample in samples:
        for pair in _goal_pairs(sample, layout):
            given = _snapshot(pair)
            reward_of(environment, *pair, sample.info)
            if _snapshot(pair) != given:
                yield Finding("fault", "compute_reward changes its arguments. Work on copies.")
            now = _attributes(environment)
            if changed := [
                name for (depth, name), value in now.items() if state.get((depth, name)) != value
            ]:
                yield Finding(
                    "fault",
                    f"compute_reward changes the environment's state ({', '.join(changed)}), so "
                    "goals cannot be relabeled through it. Move that into step().",
                )


def check_purity(environment: Environment, episodes: list[list[TrialStep]]) -> Iterator[Finding]:
    """Check that `compute_reward` is finite, and depends on the goals and on no hidden state."""
    if not environment.has_wrapper_attr("compute_reward"):
        yield Finding("fault", "add compute_reward(achieved_goal, desired_goal, info).")
        return
    samples = [step.sample for episode in episodes for step in episode]
    samples = samples[:: max(len(samples) // _SAMPLES, 1)]
    layout = _layout(environment)

    def rewards() -> list[list[float]]:
        return [
            [reward_of(environment, *pair, sample.info) for pair in _goal_pairs(sample, layout)]
            for sample in samples
        ]

    if fault := next(check_side_effects(environment, samples), None):
        yield fault
        return
    first = np.ravel(rewards())
    environment.reset(seed=len(episodes))
    again = np.array(rewards())
    # The far goals are made up, and may lie outside the reward's domain.
    if not np.isfinite(again[:, :2]).all():
        yield Finding(
            "fault",
            "compute_reward gives NaN or infinity. Keep it finite, also where both goals are "
            "equal, which HER often makes them.",
        )
    elif not np.allclose(first, again.ravel(), atol=0, equal_nan=True):
        yield Finding(
            "fault",
            "compute_reward returns a different reward for the same arguments after a reset. "
            "Compute it from its arguments alone, not from self.goal or the simulator. Pass "
            "anything else that it needs in info.",
        )
    elif np.ptp(again, axis=1).max() == 0:
        yield Finding(
            "fault",
            "compute_reward is the same whether or not the goals match. Compute it from "
            "achieved_goal and desired_goal, not from the environment's state or info's success.",
        )
    yield Finding("ok", "compute_reward depends on its arguments alone.")


def _layout(environment: Environment) -> GoalLayout:
    """Return the layout of the environment's achieved and desired goals."""
    return GoalLayout(*(environment.observation_space[key] for key in GOAL_KEYS))  # type: ignore[index]


def _goal_pairs(sample: RewardSample, layout: GoalLayout) -> list[tuple[Any, Any]]:
    """Return three (achieved, desired) pairs: as sampled, with the goal reached, and far apart."""
    achieved, goal = layout.flat(sample.achieved), layout.flat(sample.desired)
    # Scale the distance to the goal's units, as far as the sample reveals them.
    size = max(float(np.abs(np.subtract(achieved, goal, dtype=float)).max()), 1)
    far = (goal == 0) if goal.dtype.kind != "f" else goal + np.linspace(7, 11, len(goal)) * size
    return [
        deepcopy(sample[:2]),
        (deepcopy(sample.desired), deepcopy(sample.desired)),
        (layout.as_given(far), layout.as_given(goal)),
    ]


def _attributes(environment: Environment) -> dict[tuple[int, str], Any]:
    """Return a snapshot of the environment's and its wrappers' attributes, by depth and name."""
    return {
        (depth, name): _snapshot(value)
        for depth, layer in enumerate(layers_of(environment))
        for name, value in vars(layer).items()
    }


def _snapshot(value: Any, depth: int = 3) -> Any:
    """Return a copy of a value that can be compared, or None for an object such as a simulator."""
    match value:
        case np.ndarray() | np.generic():
            return value.tobytes()
        case np.random.Generator():
            return repr(value.bit_generator.state)
        case int() | float() | str():
            return repr(value)
        case Mapping() if depth:
            return [(key, _snapshot(item, depth - 1)) for key, item in value.items()]
        case list() | tuple() | set() if depth:
            return [_snapshot(item, depth - 1) for item in value]
    return None


def check_batches(environment: Environment, episodes: list[list[TrialStep]]) -> Iterator[Finding]:
    """Check that `compute_reward` is vectorized, unless the tasks never need it."""
    tasks = published(environment, "goal_tasks")
    if tasks and all(task.get("parts") for task in tasks.values()):
        yield Finding("ok", "all tasks have parts, so HER does not need compute_reward.")
        return
    spaces = environment.observation_space, environment.action_space
    with warnings.catch_warnings(action="ignore"):
        samples = [step.sample for episode in episodes for step in episode][:_MOST_SAMPLES]
        env_spec = EnvironmentSpec(*spaces, {}, {"main": TaskConfig()})
        environment_goal = EnvironmentGoal(
            environment.get_wrapper_attr("compute_reward"), env_spec, samples
        )
    if not environment_goal.batched:
        yield Finding(
            "warning",
            "compute_reward does not work on a batch of goals, so it is called row by row, which "
            "is slow. Use axis=-1, and np.where instead of if. For a batch, info is an array of "
            "dictionaries.",
        )
    yield Finding("ok", "compute_reward works on a batch of goals.")


def check_agreement(environment: Environment, episodes: list[list[TrialStep]]) -> Iterator[Finding]:
    """Check that `step`'s rewards agree with `compute_reward`, up to terms that HER can keep."""
    steps = [step for episode in episodes for step in episode]
    step_rewards = np.array([step.reward for step in steps])
    # Some environments move the goal before they compute the reward, and some after.
    candidates = np.array([goal_rewards(environment, step) for step in steps])
    nearest = np.abs(candidates - step_rewards[:, None]).argmin(axis=1)
    computed = candidates[np.arange(len(step_rewards)), nearest]
    extra, layout = step_rewards - computed, _layout(environment)
    actions = np.array([np.ravel(step.action) for step in steps], float)
    achieved, desired, before = (
        np.array([layout.flat(getattr(step, side)[key]) for step in steps])
        for side, key in (
            ("after", GOAL_KEYS[0]),
            ("after", GOAL_KEYS[1]),
            ("before", GOAL_KEYS[0]),
        )
    )
    terms = np.column_stack([computed, [step.success == 1 for step in steps]])
    rows = reward_samples(
        extra, terms, np.full(len(steps), np.nan), (achieved, before), desired, actions
    )
    crashed = np.array([step.terminated and step.success != 1 for step in steps])
    at_goal = reward_of(environment, steps[0].goals[1], steps[0].goals[1], steps[0].info)
    audit = RewardAudit()
    if not crashed.all() and (fault := audit.check([rows[~crashed]], at_goal, now=True)):
        yield Finding("fault", f"{fault}.")
    elif audit.surplus.any():
        scale, bonus = audit.surplus
        yield Finding(
            "ok",
            f"step()'s reward is {1 + scale:.4g} times what compute_reward gives, and {bonus:.4g} "
            "more for a success. Relabeled rewards are computed in the same way.",
        )
    elif np.abs(extra).max() > 1e-5 * np.abs(step_rewards).max():
        row = np.abs(extra).argmax()
        yield Finding(
            "warning",
            f"step()'s reward was {step_rewards[row]:.4g} where compute_reward gives "
            f"{computed[row]:.4g}. HER adds the difference to every relabeled reward, which is "
            "right for a cost of effort. If it depends on the goal, move it into compute_reward.",
        )
    yield Finding("ok", "step() and compute_reward give the same reward.")
