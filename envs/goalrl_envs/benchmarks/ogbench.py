"""OGBench's mazes and manipulation tasks as goal environments.

See Park et al. 2025, "OGBench: Benchmarking Offline Goal-Conditioned RL". A goal consists of those
entries of the benchmark's observation that its success condition judges, in their own units.
"""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

import gymnasium
import mujoco
import numpy as np
import ogbench  # noqa: F401 (it registers the ids)
from numpy.random import mtrand

from goalrl_envs.common import Array, Observation, goal_space, unbounded
from goalrl_envs.task_env import TaskEnv

# In the manipulation tasks, these entries of the robot come first, and then a block for each thing.
_ROBOT_ENTRIES, _CUBE_ENTRIES, _BUTTON_ENTRIES = 19, 9, 4
_EFFECTOR = [12, 13, 14]
_ORIGIN, _POSITION_SCALE = np.array([0.425, 0, 0]), 10
_SLIDE_SCALES = {"drawer": 18, "window": 15}
_TOLERANCE = 0.04
_BALL_COORDINATES = 7
_CUBE_WIDTH = 0.04
# The end effector moves 2 cm in a step, and it is about 60 cm to a cube and on to its goal.
_CROSSING_STEPS = 30


class _Part(NamedTuple):
    """This is one thing that has to be at its target."""

    start: int
    """This is its first entry in the observation."""
    target: Array
    tolerance: float


class OGBench(TaskEnv):
    """Each episode has one of the benchmark's five evaluation goals, and ends on reaching it.

    Args:
        name: The environment's id in OGBench, such as "cube-single-v0".
        task_id: The number of the one goal to use, from 1 to 5. By default each episode draws one.
        render_mode: None, or "rgb_array" for images.

    Attributes:
        dataset_fields: Which columns of the benchmark's dataset files make up each field.
    """

    metadata = {"render_modes": ["rgb_array"], "render_fps": 20}  # noqa: RUF012
    ends_on_success = True

    def __init__(
        self, name: str, task_id: int | None = None, render_mode: str | None = None
    ) -> None:
        with _without_precision_warnings():
            simulator: Any = gymnasium.make(name, disable_env_checker=True).unwrapped
            self.action_space = simulator.action_space
        self.simulator = simulator
        self._is_maze, self._task_id = hasattr(self.simulator, "maze_map"), task_id
        if task_id not in (None, *range(1, self.simulator.num_tasks + 1)):
            raise ValueError(f"task_id must be from 1 to {self.simulator.num_tasks}")
        self.goalrl_num_goals = simulator.num_tasks
        self.start_episode()
        parts, self._entries = {}, list[int]()
        for part_name, (start, target, tolerance) in self._parts().items():
            first = len(self._entries)
            self._entries += range(start, start + len(target))
            parts[part_name] = {
                "goal": list(range(first, len(self._entries))),
                "tolerance": tolerance,
            }
        super().__init__(parts, {"main": {"parts": list(parts)}}, None, render_mode)
        self.observation_space = goal_space(
            unbounded(len(self._seen)), unbounded(len(self._entries))
        )
        self.observation_names = {} if self._is_maze else {"effector.position": _EFFECTOR}
        self.goal_names = {part_name: part["goal"] for part_name, part in parts.items()}
        self.dataset_fields = {
            "achieved_goal": tuple(
                f"observations[{start}:{start + len(target)}]"
                for start, target, _ in self._parts().values()
            ),
            # The benchmark's flag marks where a recording stops, and no goal or crash.
            "truncations": "terminals",
        }

    @property
    def data(self) -> Any:
        """Return the simulator's MuJoCo data."""
        return self.simulator.data

    def start_episode(self) -> None:
        simulator, seed = self.simulator, int(self.np_random.integers(2**31))
        task_id = self._task_id or self.goal_index + 1
        self._bits = np.random.MT19937(seed)
        if self._is_maze:
            simulator.action_space.seed(seed)
        with _global_random(self._bits), _without_precision_warnings():
            self._seen, _ = simulator.reset(seed=seed, options={"task_id": task_id})
        if not self._is_maze:
            self._forget_trial_steps()
        self._target = np.concatenate([part.target for part in self._parts().values()])

    def advance(self, action: Any) -> None:
        with _global_random(self._bits):
            self._seen, _, _, _, info = self.simulator.step(action)
        self._is_done = bool(info["success"])

    def observe(self) -> Observation:
        return {
            "observation": self._seen.copy(),
            "achieved_goal": self._seen[self._entries],
            "desired_goal": self._target.copy(),
        }

    def judge(self, goal_is_met: bool) -> tuple[bool, bool]:
        """Go by the benchmark's own flag for success."""
        return self._is_done, False

    def goal_effectors(self) -> dict[str, dict[str, Any]]:
        """Return where the gripper that moves the cubes is observed."""
        facts = {"observation": ["effector.position"], "contact": _CUBE_WIDTH * _POSITION_SCALE}
        facts |= {"crossing_steps": _CROSSING_STEPS, "grasps": True}
        return {name: facts for name in self.goal_names if name.startswith("cube")}

    def render(self) -> Any:
        return None if self.render_mode is None else self.simulator.render()

    def close(self) -> None:
        # OGBench leaves its renderers open, and they fail to free themselves at shutdown.
        for renderer in vars(self.simulator).values():
            if isinstance(renderer, mujoco.Renderer):
                renderer.close()
        self.simulator.close()

    def _forget_trial_steps(self) -> None:
        """Clear what is left of the unseeded steps that a manipulation task takes as it resets."""
        model, data = self.simulator.model, self.simulator.data
        data.qacc_warmstart = data.ctrl = data.time = 0
        mujoco.mj_forward(model, data)
        mujoco.mj_rnePostConstraint(model, data)
        self._seen = self.simulator.compute_observation()

    def _parts(self) -> dict[str, _Part]:
        """Return the things that the episode's goal is about, by name."""
        simulator = self.simulator
        if self._is_maze:
            has_ball = hasattr(simulator, "get_agent_ball_xy")
            start = simulator.model.nq - _BALL_COORDINATES if has_ball else 0
            part = _Part(start, np.array(simulator.cur_goal_xy, float), simulator._goal_tol)
            return {"ball" if has_ball else "position": part}
        parts, start = {}, _ROBOT_ENTRIES
        for cube, marker in enumerate(getattr(simulator, "_cube_target_mocap_ids", ())):
            target = (simulator.data.mocap_pos[marker] - _ORIGIN) * _POSITION_SCALE
            parts[f"cube{cube}"] = _Part(start, target, _TOLERANCE * _POSITION_SCALE)
            start += _CUBE_ENTRIES
        for button, state in enumerate(getattr(simulator, "_target_button_states", ())):
            # A button's state is one-hot, so the second entry tells all.
            parts[f"button{button}"] = _Part(start + 1, np.array([state], float), 0.5)
            start += _BUTTON_ENTRIES
        for name, scale in _SLIDE_SCALES.items():
            if (target := getattr(simulator, f"_target_{name}_pos", None)) is not None:
                parts[name] = _Part(start, np.array([target * scale]), _TOLERANCE * scale)
                start += 2
        return parts


@contextmanager
def _without_precision_warnings() -> Iterator[None]:
    """Silence the warning that OGBench causes whenever it makes its action space anew."""
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".*precision lowered")
        yield


@contextmanager
def _global_random(bits: np.random.BitGenerator) -> Iterator[None]:
    """Have NumPy's global functions, which OGBench draws from, use these bits within the block."""
    previous = mtrand.get_bit_generator()
    mtrand.set_bit_generator(bits)
    try:
        yield
    finally:
        mtrand.set_bit_generator(previous)
