"""This module applies the user's wrappers, and refuses those under which goalrl cannot learn."""

from itertools import pairwise

import gymnasium

from goalrl.core.errors import InputError
from goalrl.core.user_code.imports import import_named
from goalrl.environments.config import Environment, WrapperConfig
from goalrl.environments.vector.slot_environment import SlotEnvironment
from goalrl.goals.layout import has_goal_keys
from goalrl.spaces.masks import observed_masks

_TENSOR_REASON = "goalrl takes NumPy arrays, and makes tensors of them itself."
_ACTION_REPEAT_REASON = (
    "It sums the rewards of several steps, which compute_reward cannot tell from the last. Repeat "
    "the action inside your step(), and call compute_reward once."
)
# The keys are names of classes in gymnasium.wrappers, some of which need other packages to import.
_ALWAYS_REFUSED = {
    "NormalizeObservation": "Its statistics would not be saved with the policy, and goalrl "
    "normalizes observations itself.",
    "NormalizeReward": "Its scale drifts, so stored rewards would go stale.",
    "HumanRendering": "It holds every step to its frame rate. Watch with goalrl eval --live.",
    "NumpyToTorch": _TENSOR_REASON,
    "JaxToTorch": f"{_TENSOR_REASON} Use JaxToNumpy.",
}
_REFUSED_OVER_GOALS = {
    "FrameStackObservation": "It stacks the goals too. Set replay.history to its stack_size.",
    "DelayObservation": "It delays the goals, so they no longer match the rewards. Delay only the "
    "'observation' entry in a wrapper of your own, and set replay.history.",
    "MaxAndSkipObservation": _ACTION_REPEAT_REASON,
    "RepeatAction": _ACTION_REPEAT_REASON,
}
_REFUSED_OVER_MASKS = {
    "FrameStackObservation": "It stacks the action mask too. Set replay.history to its stack_size.",
    "DelayObservation": "It delays the action mask, which then no longer fits the state.",
}
_TO_KEEP_GOALS = {
    "FlattenObservation": "Leave it out: goalrl flattens observations itself.",
    "TimeAwareObservation": "Give it flatten = false.",
    "FilterObservation": "Add both to its filter_keys.",
    "AddRenderObservation": "Give it render_only = false.",
}


def layers_of(environment: Environment) -> list[Environment]:
    """Return an environment's wrappers, outermost first, followed by the environment itself."""
    if isinstance(environment, SlotEnvironment):
        return [environment, *environment.layers]
    inner = layers_of(environment.env) if isinstance(environment, gymnasium.Wrapper) else []
    return [environment, *inner]


def wrap(environment: Environment, config: WrapperConfig) -> Environment:
    """Apply the wrapper that a config names, or raise an InputError that says why it cannot be."""
    if config.name.startswith("gymnasium.wrappers:"):
        _refuse(config.name.partition(":")[2], environment)
    wrapper = import_named("env.wrappers", config.name, gymnasium.Wrapper)
    if issubclass(wrapper, gymnasium.wrappers.TimeLimit):
        raise InputError(f"env.wrappers: instead of {config.name}, set env.max_episode_steps.")
    try:
        wrapped: Environment = wrapper(environment, **config.kwargs)
    except Exception as error:
        stock = wrapper.__module__.startswith("gymnasium.")
        if not (stock or isinstance(error, TypeError | ValueError | AssertionError)):
            raise
        raise InputError(
            f"env.wrappers: {config.name} refuses {config.kwargs}, or this environment: "
            f"{str(error) or type(error).__name__}"
        ) from error
    return wrapped


def check_wrappers(environment: Environment, may_hide_goals: bool) -> None:
    """Refuse unsupported wrappers and, unless `may_hide_goals`, any that removes the goal keys."""
    # An outer wrapper may add goals again.
    may_hide_goals |= has_goal_keys(environment.observation_space)
    for inner, outer in pairwise(reversed(layers_of(environment))):
        kinds = [
            base.__name__
            for base in type(outer).__mro__
            if base.__module__.startswith("gymnasium.")
        ]
        for kind in kinds:
            _refuse(kind, inner)
        hides = has_goal_keys(inner.observation_space) and not has_goal_keys(
            outer.observation_space
        )
        if hides and not may_hide_goals:
            cure = next(filter(None, map(_TO_KEEP_GOALS.get, kinds)), "Let it pass both on.")
            raise InputError(
                f"{type(outer).__name__} hides achieved_goal or desired_goal, so there would be no "
                f"hindsight. {cure} To learn without goals, set env.check = false."
            )


def _refuse(kind: str, inner: Environment) -> None:
    """Raise an InputError if the Gymnasium wrapper named `kind` may not be applied to `inner`."""
    over_goals = _REFUSED_OVER_GOALS if has_goal_keys(inner.observation_space) else {}
    over_masks = _REFUSED_OVER_MASKS if observed_masks(inner.observation_space) else {}
    if (reason := (_ALWAYS_REFUSED | over_masks | over_goals).get(kind)) is not None:
        raise InputError(f"leave out {kind}. {reason}")
