"""Whether an action mask is one that a search can heed."""

from collections.abc import Iterator

from goalrl.core.errors import InputError
from goalrl.core.masks import ACTION_MASK, read_mask
from goalrl.environments.checks.finding import Finding
from goalrl.environments.trial import Environment, TrialStep
from goalrl.spaces.actions import ActionScale


def check_mask(environment: Environment, episodes: list[list[TrialStep]]) -> Iterator[Finding]:
    """It says nothing where there is none."""
    going_on = [one for steps in episodes for one in steps if not (one.terminated or one.truncated)]
    if any(ACTION_MASK in step.info for step in going_on):
        count = ActionScale(environment.action_space).size
        try:
            for step in going_on:
                read_mask(step.info.get(ACTION_MASK), count)
        except InputError as error:
            yield Finding("warning", f"{error} Only muzero reads it.")
        yield Finding("ok", "every step allows some action.")
