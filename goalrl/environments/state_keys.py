"""Finds the keys of an observation that hold a simulator's state, beside images of that state."""

from gymnasium import spaces
from gymnasium.wrappers import AddRenderObservation

from goalrl.core.protocols import Problem
from goalrl.environments.problem import EnvironmentProblem
from goalrl.environments.wrappers.user_wrappers import layers_of
from goalrl.goals.environment_spec import EnvironmentSpec
from goalrl.goals.layout import GOAL_KEYS
from goalrl.spaces.images import image_of


def state_keys(problem: Problem[EnvironmentSpec]) -> list[str]:
    """Return the keys that the environment publishes as its `privileged_keys`.

    Under Gymnasium's AddRenderObservation, every vector that is no goal is the state. A vector
    beside any other image may be all that the robot knows of itself, so it is not hidden unasked.
    """
    space = problem.env_spec.observation_space
    if not (isinstance(problem, EnvironmentProblem) and isinstance(space, spaces.Dict)):
        return []
    vectors = [
        key
        for key, leaf in space.items()
        if isinstance(leaf, spaces.Box) and image_of(leaf) is None
    ]
    if published := problem.published("privileged_keys"):
        # A wrapper may have dropped some.
        return [key for key in published if key in vectors]
    layers = layers_of(problem.environment.gymnasium)
    is_rendered = any(isinstance(layer, AddRenderObservation) for layer in layers)
    return [key for key in vectors if key not in GOAL_KEYS] if is_rendered else []
