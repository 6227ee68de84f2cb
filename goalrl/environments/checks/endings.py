"""Checks on how episodes end, and on who says that they succeeded."""

from collections.abc import Iterator

import numpy as np
from gymnasium.utils.env_checker import data_equivalence

from goalrl.environments.checks.finding import Finding
from goalrl.environments.checks.observations import has_goals
from goalrl.environments.trial import Environment, TrialStep, reward_of
from goalrl.goals.layout import GOAL_KEYS


def check_termination(
    environment: Environment, episodes: list[list[TrialStep]]
) -> Iterator[Finding]:
    lasts = [episode[-1] for episode in episodes]
    won = sum(last.terminated and last.success == 1 for last in lasts)
    lost = [len(one) for one in episodes if one[-1].terminated and one[-1].success != 1]
    went_on = any(step.success == 1 for episode in episodes for step in episode[:-1])
    if len(lost) >= 3 and len(set(lost)) == 1 and lost[0] > 1 and len(lost) + won >= len(lasts) - 1:
        yield Finding(
            "fault",
            f"episodes terminate after exactly {lost[0]} steps, which goalrl takes for a time "
            "limit only once it has seen several. At a time limit, return truncated=True and "
            "terminated=False.",
        )
    if won and went_on:
        yield Finding(
            "warning",
            "some successes end the episode and some do not. goalrl will take it that none "
            "does, so terminate on every success or on none.",
        )
    yield Finding(
        "ok",
        f"of {len(lasts)} random episodes, {won} ended by success, {len(lost)} otherwise, "
        f"and {len(lasts) - won - len(lost)} were cut off.",
    )


def check_success(environment: Environment, episodes: list[list[TrialStep]]) -> Iterator[Finding]:
    steps = [step for episode in episodes for step in episode]
    successes = np.array([step.success for step in steps])
    if np.isnan(successes).all():
        yield Finding(
            "fault" if has_goals(environment) else "warning",
            "no step had 'is_success' or 'success' in its info, so there is no success rate. "
            "Set info['is_success'] on every step.",
        )
    elif not np.isin(successes[~np.isnan(successes)], (0, 1)).all():
        yield Finding("fault", "info's success is not always 0 or 1. Make it a boolean.")
    elif has_goals(environment):
        # Where the goal moved, either one may have been judged.
        steps = [
            one
            for one in steps
            if data_equivalence(one.goals[1], one.before[GOAL_KEYS[1]], exact=True)
        ]
        successes = np.array([step.success for step in steps])
        gaps = np.array(
            [
                reward_of(environment, one.goals[1], one.goals[1], one.info)
                - reward_of(environment, *one.goals, one.info)
                for one in steps
            ]
        )
        if gaps.max(where=successes == 1, initial=0) >= gaps.min(
            where=successes == 0, initial=np.inf
        ):
            yield Finding(
                "warning",
                "a step without success was paid as well as a success. Relabelling follows the "
                "reward and evaluation the success key, so use one test for both.",
            )
    yield Finding("ok", "info reports success.")
