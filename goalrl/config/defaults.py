"""Completing a draft with the defaults that follow from its problem's spaces and horizon."""

from functools import reduce

from goalrl.config.limits import row_bytes
from goalrl.config.reading import Draft
from goalrl.config.schema import Config
from goalrl.config.validation import Table, merge, validate
from goalrl.core.errors import InputError
from goalrl.core.protocols import Problem
from goalrl.environments.making import find_spec
from goalrl.goals.interface import Interface
from goalrl.learners.registry import find_learner
from goalrl.replay.replay import ReplayConfig

# A cloned policy explores better than uniform actions do.
_WITH_DEMONSTRATIONS = {"train": {"warmup_steps": 0}}
_EXPERT_SUCCESS = 0.9
_MOST_REPLAY_BYTES = 4 * 10**9


def with_defaults(draft: Draft, problem: Problem[Interface], expert: bool) -> Config:
    name = draft.table.get("learner", {}).get("name", _default_learner(problem.interface, expert))
    learner = find_learner(name)
    layers = [_problem_defaults(problem), learner.defaults]
    if expert:
        tuned = {} if draft.names_its_learner else learner.needs.expert_defaults
        layers.append(_expert_defaults(draft.config, problem, dict(tuned)))
    if draft.config.demos.dataset is not None:
        layers.append(_WITH_DEMONSTRATIONS)
    config = validate(reduce(merge, [*layers, {"learner": {"name": name}}, draft.table]))
    return config.with_source(draft.factory)


def _default_learner(interface: Interface, expert: bool) -> str:
    if interface.actions.discrete:
        return "dqn"
    return "ddpg" if interface.tasks.goal_size and not expert else "sac"


def _problem_defaults(problem: Problem[Interface]) -> Table:
    horizon = problem.horizon
    # A goal as far off as a whole episode should still be worth something.
    discount = round(min(max(1 - 1 / horizon, 0.9), 0.99), 3)
    fitting = max(_MOST_REPLAY_BYTES // row_bytes(problem.interface), 2 * horizon)
    return {
        "env": {"max_episode_steps": horizon},
        "learner": {"discount": discount if problem.interface.tasks.goal_size else 0.99},
        "replay": {"capacity": min(ReplayConfig().capacity, fitting)},
    }


def _expert_defaults(draft: Config, problem: Problem[Interface], tuned: Table) -> Table:
    """A threshold, beside any settings that are `tuned` for the learner."""
    train = _default_threshold(draft, problem)
    if not tuned:
        return {"train": train}
    # Ten episodes tell a mean return well enough, but not a success rate.
    by_success = "until_success" in train or draft.train.until_success is not None
    return merge(tuned, {"train": train, "eval": {"episodes": 50 if by_success else 10}})


def _default_threshold(draft: Config, problem: Problem[Interface]) -> Table:
    if draft.train.until_return is not None or draft.train.until_success is not None:
        return {}
    if problem.interface.tasks.goal_size:
        return {"until_success": _EXPERT_SUCCESS}
    registered = None if draft.env.factory else find_spec(draft.env.id)
    changed = draft.env.kwargs or draft.env.wrappers
    if (
        registered is None
        or registered.reward_threshold is None
        or changed
        or problem.horizon != registered.max_episode_steps
    ):
        raise InputError(
            f"an expert needs a threshold, and {draft.env.id} as set up here registers none. "
            "Give --until-return or --until-success."
        )
    return {"until_return": registered.reward_threshold}
