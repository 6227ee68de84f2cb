"""These checks test how episodes end, and how the environment reports success."""

from collections.abc import Iterator

import numpy as np
from gymnasium.utils.env_checker import data_equivalence

from goalrl.environments.checks.finding import Finding
from goalrl.environments.checks.observations import has_goals
from goalrl.environments.config import Environment
from goalrl.environments.trial import TrialStep, reward_of
from goalrl.goals.layout import GOAL_KEYS


def check_termination(
    environment: Environment, episodes: list[list[TrialStep]]
) -> Iterator[Finding]:
    """Check for time limits reported as terminations, and for inconsistent endings on success."""
    last_steps = [episode[-1] for episode in episodes]
    wins = sum(last.terminated and last.success == 1 for last in last_steps)
    failures = [
        len(episode) for episode in episodes if episode[-1].terminated and episode[-1].success != 1
    ]
    continued_after_success = any(
        step.success == 1 for episode in episodes for step in episode[:-1]
    )
    if (
        len(failures) >= 3
        and len(set(failures)) == 1
        and failures[0] > 1
        and len(failures) + wins >= len(last_steps) - 1
    ):
        yield Finding(
            "fault",
            f"episodes terminate after exactly {failures[0]} steps, which looks like a time "
            "limit. At a time limit, return truncated=True and terminated=False.",
        )
    if wins and continued_after_success:
        yield Finding(
            "warning",
            "some successes end the episode and some do not. goalrl will assume that success "
            "never ends an episode. Terminate on every success, or on none.",
        )
    yield Finding(
        "ok",
        f"of {len(last_steps)} random episodes, {wins} terminated with success, "
        f"{len(failures)} terminated without, and {len(last_steps) - wins - len(failures)} were "
        "truncated.",
    )


def check_success(environment: Environment, episodes: list[list[TrialStep]]) -> Iterator[Finding]:
    """Check that `info` reports success as a boolean that agrees with the reward."""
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
        # If the goal moved during a step, success may refer to either goal, so skip that step.
        steps = [
            step
            for step in steps
            if data_equivalence(step.goals[1], step.before[GOAL_KEYS[1]], exact=True)
        ]
        successes = np.array([step.success for step in steps])
        gaps = np.array(
            [
                reward_of(environment, step.goals[1], step.goals[1], step.info)
                - reward_of(environment, *step.goals, step.info)
                for step in steps
            ]
        )
        if gaps.max(where=successes == 1, initial=0) >= gaps.min(
            where=successes == 0, initial=np.inf
        ):
            yield Finding(
                "warning",
                "a step without success got as high a reward as a success. HER uses the reward "
                "and evaluation uses info['is_success'], so compute both from the same test.",
            )
    yield Finding("ok", "info reports success.")
