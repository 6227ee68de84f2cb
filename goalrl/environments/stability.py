"""When MuJoCo goes unstable it resets itself, and returns finite but false observations."""

import sys
from functools import reduce
from types import ModuleType
from typing import Any, cast

import gymnasium
from gymnasium.envs.registration import EnvSpec

from goalrl.core.errors import TrainingError
from goalrl.core.state import StateDict

_RECENT_EPISODES = 100
_MOST_UNSTABLE = 20
_DEEPEST_DATA = 3


class UnstableError(TrainingError):
    """Raised by the step that went wrong. The environment can be reset."""


class StabilityWatch(gymnasium.Wrapper[Any, Any, Any, Any]):
    def __init__(self, env: gymnasium.Env[Any, Any], path: list[str]) -> None:
        super().__init__(env)
        self._path = path

    @property
    def spec(self) -> EnvSpec | None:  # type: ignore[override]
        """Datasets store the spec, and must open without goalrl."""
        return self.env.spec

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> Any:
        started = self.env.reset(seed=seed, options=options)
        # Looked up again each time, since a reset may build a new model.
        counts = reduce(getattr, self._path, cast(Any, self.unwrapped)).warning.number
        kinds = sys.modules["mujoco"].mjtWarning
        # Those for positions, velocities and accelerations lie side by side.
        self._fatal = counts[int(kinds.mjWARN_BADQPOS) : int(kinds.mjWARN_BADQACC) + 1]
        self._fatal[:] = 0
        return started

    def step(self, action: Any) -> Any:
        stepped = self.env.step(action)
        if any(self._fatal.tolist()):
            raise UnstableError("MuJoCo went unstable and reset itself.")
        return stepped


def watch_stability(environment: gymnasium.Env[Any, Any]) -> gymnasium.Env[Any, Any]:
    """Wherever it keeps its `MjData`: in an attribute, or a few levels further down."""
    if (mujoco := sys.modules.get("mujoco")) is None:
        return environment
    holders: list[tuple[list[str], Any]] = [([], environment.unwrapped)]
    for _ in range(_DEEPEST_DATA):
        holders = [
            ([*path, name], value)
            for path, holder in holders
            if not isinstance(holder, ModuleType | type)
            for name, value in getattr(holder, "__dict__", {}).items()
        ]
        paths = [path for path, value in holders if isinstance(value, mujoco.MjData)]
        if paths:
            # Others are likely to be scratch copies.
            return StabilityWatch(environment, min(paths, key=lambda path: path[-1] != "data"))
    return environment


class Stability:
    """Counts the dropped episodes, and stops a run that has many."""

    def __init__(self) -> None:
        self._recent: list[bool] = []

    def record(self, unstable: bool) -> None:
        self._recent = [*self._recent[1 - _RECENT_EPISODES :], unstable]
        if sum(self._recent) >= _MOST_UNSTABLE:
            raise too_unstable(sum(self._recent), len(self._recent))

    def state_dict(self) -> StateDict:
        return {"recent": self._recent}

    def load_state_dict(self, state: StateDict) -> None:
        self._recent = list(state["recent"])


def too_unstable(dropped: int, episodes: int) -> TrainingError:
    return TrainingError(
        f"MuJoCo went unstable in {dropped} of the last {episodes} episodes. Give the model a "
        "smaller time step, more damping or weaker actuators."
    )
