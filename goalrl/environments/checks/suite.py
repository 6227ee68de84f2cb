"""This module runs the checks: all of them for `check-env`, or the essential ones for training."""

import traceback
import warnings
from collections.abc import Callable, Iterator
from contextlib import suppress
from copy import deepcopy
from typing import NamedTuple

from goalrl.core.errors import InputError, TrainingError
from goalrl.core.masks import MaskError
from goalrl.environments.checks.endings import check_success, check_termination
from goalrl.environments.checks.finding import Finding
from goalrl.environments.checks.masks import check_mask
from goalrl.environments.checks.observations import (
    check_seeding,
    check_spaces,
    describe_hidden_goal,
    has_goals,
    limit_steps_by_memory,
)
from goalrl.environments.checks.rewards import (
    check_agreement,
    check_batches,
    check_purity,
    check_side_effects,
)
from goalrl.environments.config import Environment
from goalrl.environments.trial import TrialStep, trial
from goalrl.goals.environment_goal import RewardSample
from goalrl.goals.layout import GOAL_KEYS


class Check(NamedTuple):
    """A check has a name for the user, and a function that yields its findings."""

    name: str
    run: Callable[[Environment, list[list[TrialStep]]], Iterator[Finding]]
    needs_goals: bool = False


# No run can do without these, and the other checks assume them.
_ESSENTIAL = (
    Check("spaces", check_spaces),
    Check("pure reward", check_purity, needs_goals=True),
    Check("action mask", check_mask),
)
_ADDITIONAL = (
    Check("batched reward", check_batches, needs_goals=True),
    Check("agreement with step", check_agreement, needs_goals=True),
    Check("termination", check_termination),
    Check("seeding", check_seeding),
    Check("success key", check_success),
)


def run_all_checks(
    environment: Environment, steps: int, real: bool = False
) -> Iterator[tuple[str, Finding]]:
    """Yield each check's name with its most severe finding, from about `steps` random steps.

    The seeding check is skipped for a `real` robot, which no seed makes repeatable.
    """
    if (affordable := limit_steps_by_memory(environment, steps)) < steps:
        yield "stepping", Finding("ok", f"observations are large, so it took {affordable} steps.")
    try:
        episodes = trial(environment, affordable)
    except Exception as error:  # The user's code can fail in any way.
        yield "action mask" if isinstance(error, MaskError) else "stepping", _fault_from(error)
        return
    additional = tuple(check for check in _ADDITIONAL if not (real and check.run is check_seeding))
    for group in (_ESSENTIAL, additional):
        findings = _run_checks(group, environment, episodes)
        yield from findings
        if any(finding.level == "fault" for _, finding in findings):
            return


def run_essential_checks(environment: Environment, episodes: list[list[TrialStep]]) -> None:
    """Run the essential checks on trial episodes, and raise an InputError if any finds a fault."""
    _refuse(_run_checks(_ESSENTIAL, environment, episodes))
    if hidden := describe_hidden_goal(environment, episodes):
        warnings.warn(hidden, stacklevel=1)


def check_at_rest(environment: Environment) -> None:
    """Check `compute_reward` for side effects, without resetting or stepping the environment."""
    if not has_goals(environment):
        return
    space = deepcopy(environment.observation_space[GOAL_KEYS[1]])  # type: ignore[index]
    space.seed(0)
    findings: list[Finding] = []
    # Its reward may need a reset, or a step's info. If so, the trial will tell.
    with suppress(Exception), warnings.catch_warnings(action="ignore"):
        findings.extend(
            check_side_effects(environment, [RewardSample(space.sample(), space.sample(), {})])
        )
    _refuse([("pure reward", finding) for finding in findings[:1]])


def _refuse(findings: list[tuple[str, Finding]]) -> None:
    """Raise an InputError that lists the faults among the findings, if there are any."""
    if faults := [
        f"{name}: {finding.message}" for name, finding in findings if finding.level == "fault"
    ]:
        raise InputError(f"the environment fails goalrl check-env. {' '.join(faults)}")


def _run_checks(
    checks: tuple[Check, ...], environment: Environment, episodes: list[list[TrialStep]]
) -> list[tuple[str, Finding]]:
    """Run the checks that apply, and return each one's name with its most severe finding."""
    findings = []
    for check in checks:
        if check.needs_goals and not has_goals(environment):
            continue
        try:
            found = list(check.run(environment, episodes))
        except Exception as error:  # The user's code can fail in any way.
            found = [_fault_from(error)]
        found.sort(key=lambda finding: ("fault", "warning", "ok").index(finding.level))
        findings += [(check.name, worst) for worst in found[:1]]
    return findings


def _fault_from(error: Exception) -> Finding:
    """Return a fault that describes an exception, with its location if it was unexpected."""
    if isinstance(error, InputError | TrainingError):
        return Finding("fault", str(error))
    frame = traceback.extract_tb(error.__traceback__)[-1]
    return Finding(
        "fault", f"{type(error).__name__} in {frame.filename}, line {frame.lineno}: {error}"
    )
