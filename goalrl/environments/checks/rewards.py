"""Checks on `compute_reward`, which relabelling calls with goals that the environment never set."""

import warnings
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from goalrl.environments.checks.trial import Environment, Finding, TrialStep, reward_of
from goalrl.environments.making import layers_of
from goalrl.goals.declarations import TaskConfig
from goalrl.goals.interface import GOAL_KEYS, Interface
from goalrl.goals.own_goal import OwnGoal
from goalrl.goals.spec import in_proportion

_PRECISION = 1e-5
_SAMPLES = 10


def check_purity(environment: Environment, episodes: list[list[TrialStep]]) -> Iterator[Finding]:
    if not environment.has_wrapper_attr("compute_reward"):
        yield Finding("fault", "add compute_reward(achieved_goal, desired_goal, info).")
        return
    steps = [step for episode in episodes for step in episode]
    steps = steps[:: max(len(steps) // _SAMPLES, 1)]

    def rewards() -> list[list[float]]:
        return [
            [reward_of(environment, *pair, step.info) for pair in _pairs(step)] for step in steps
        ]

    state = _attributes(environment)
    first = []
    for step in steps:
        for pair in _pairs(step):
            given = _plain(pair)
            first.append(reward_of(environment, *pair, step.info))
            if _plain(pair) != given:
                yield Finding("fault", "compute_reward changes its arguments. Work on copies.")
            now = _attributes(environment)
            if changed := [
                name for (depth, name), value in now.items() if state.get((depth, name)) != value
            ]:
                yield Finding(
                    "fault",
                    f"compute_reward changes the environment's state ({', '.join(changed)}), so "
                    "goals cannot be relabelled through it. Move that into step().",
                )
                return
    environment.reset(seed=len(episodes))
    again = np.array(rewards())
    # The far goals are made up, and may lie outside the reward's domain.
    if not np.isfinite(again[:, :2]).all():
        yield Finding(
            "fault",
            "compute_reward gives NaN or infinity. Keep it finite, also where both goals are "
            "equal, as in hindsight they often are.",
        )
    elif not np.allclose(first, again.ravel(), equal_nan=True):
        yield Finding(
            "fault",
            "compute_reward gives the same arguments another reward after a reset. Compute it from "
            "its arguments alone, not from self.goal or the simulator, and pass the rest in info.",
        )
    elif np.ptp(again, axis=1).max() == 0:
        yield Finding(
            "fault",
            "compute_reward pays the same whether or not the goals match. Compute it from "
            "achieved_goal and desired_goal, not from the environment's state or info's success.",
        )
    yield Finding("ok", "compute_reward depends on its arguments alone.")


def _pairs(step: TrialStep) -> list[tuple[Any, Any]]:
    """Goals as they were, met, and far apart."""
    pairs = [step.goals, (step.goals[1], step.goals[1])]
    if not isinstance(goal := step.goals[1], Mapping):
        goal = np.asarray(goal)
        whole = goal.dtype.kind != "f"
        far = (goal == 0) if whole else goal + np.linspace(7, 11, goal.size).reshape(goal.shape)
        pairs.append((far.astype(goal.dtype), goal))
    return pairs


def _attributes(environment: Environment) -> dict[tuple[int, str], Any]:
    return {
        (depth, name): _plain(value)
        for depth, layer in enumerate(layers_of(environment))
        for name, value in vars(layer).items()
    }


def _plain(value: Any, depth: int = 3) -> Any:
    """A copy that can be compared. Objects such as a simulator are left out."""
    match value:
        case np.ndarray() | np.generic():
            return value.tobytes()
        case np.random.Generator():
            return repr(value.bit_generator.state)
        case int() | float() | str():
            return repr(value)
        case Mapping() if depth:
            return [(key, _plain(item, depth - 1)) for key, item in value.items()]
        case list() | tuple() | set() if depth:
            return [_plain(item, depth - 1) for item in value]
    return None


def check_batches(environment: Environment, _: list[list[TrialStep]]) -> Iterator[Finding]:
    spaces = environment.observation_space, environment.action_space
    with warnings.catch_warnings(action="ignore"):
        own_goal = OwnGoal(environment, Interface(*spaces, {}, {"main": TaskConfig()}))
    if not own_goal.batched:
        yield Finding(
            "warning",
            "compute_reward does not give a batch the rewards of its rows, so it is called row "
            "by row, slowly. Use axis=-1, and np.where instead of if; info is then an array of "
            "dictionaries.",
        )
    yield Finding("ok", "compute_reward takes batches.")


def check_agreement(environment: Environment, episodes: list[list[TrialStep]]) -> Iterator[Finding]:
    steps = [step for episode in episodes for step in episode]
    paid = np.array([step.reward for step in steps])
    # Some environments move the goal before they pay, and some after.
    candidates = np.array(
        [
            [
                reward_of(environment, step.goals[0], observation[GOAL_KEYS[1]], step.info)
                for observation in (step.before, step.after)
            ]
            for step in steps
        ]
    )
    nearest = np.abs(candidates - paid[:, None]).argmin(axis=1)
    computed = candidates[np.arange(len(paid)), nearest]
    extra = paid - computed
    differs = np.abs(extra) > _PRECISION
    distances = np.array([np.linalg.norm(np.subtract(*one.goals, dtype=float)) for one in steps])
    if differs.any():
        row = differs.argmax()
        example = f"step() paid {paid[row]:.4g} where compute_reward gives {computed[row]:.4g}"
        tied = in_proportion(extra, computed) or _follows(extra, distances)
        if tied or (np.ptp(extra) > _PRECISION and _follows(paid, distances)):
            yield Finding(
                "fault",
                f"{example}, and the difference depends on the goal, so hindsight would pay the "
                "wrong rewards. Let step() return compute_reward's result.",
            )
        else:
            yield Finding(
                "warning",
                f"{example}. The difference is kept under every goal, which suits a cost of "
                "effort. If it depends on the goal, move it into compute_reward.",
            )
    yield Finding("ok", "step() pays what compute_reward gives.")


def _follows(values: Any, distances: Any) -> bool:
    """Whether they only rise, or only fall, with the distance to the goal."""
    changes = np.diff(values[np.argsort(distances)])
    changes = changes[np.abs(changes) > _PRECISION]
    return len(changes) > 0 and bool((changes > 0).all() or (changes < 0).all())
