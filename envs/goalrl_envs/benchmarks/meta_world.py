"""Meta-World's tasks as goal environments.

See Yu et al. 2020, "Meta-World: A Benchmark and Evaluation for Multi-Task and Meta Reinforcement
Learning", and McLean et al. 2025, "Meta-World+: An Improved, Standardized, RL Benchmark".
"""

import math
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from copy import copy
from difflib import get_close_matches
from functools import cache, cached_property
from typing import Any

import gymnasium
import mujoco
import numpy as np
from gymnasium import spaces
from metaworld import env_dict
from metaworld.policies import ENV_POLICY_MAP

from goalrl_envs.benchmarks.meta_world_goals import GOALS, OBJECT
from goalrl_envs.common import Array, Expert, Observation, goal_space, unbounded
from goalrl_envs.task_env import TaskEnv
from goalrl_envs.task_suite import TaskSuite

SIMULATOR_STEPS = 500
"""An episode has at most so many of Meta-World's own steps."""
_HAND_STEP = 0.01
# From the hand to an object and on to its goal is about this far, in meters.
_USUAL_WAY = 0.7
# Axes are weighted about the middle of the table, so that all tasks' goals stay near each other.
_TABLE = np.array([0, 0.7, 0.1])
_FRAME = 18
_OBSERVED = {
    "hand.position": 3,
    "hand.opening": 1,
    "object.position": 3,
    "object.orientation": 4,
    "second_object.position": 3,
    "second_object.orientation": 4,
    "hand.move": 3,
    "hand.opening_move": 1,
    "object.move": 3,
    "object.from_hand": 3,
}
_PARTS = {
    "point": {"goal": [0, 1, 2], "tolerance": 0.05},
    "hand": {"goal": [0, 1, 2], "tolerance": 0.05},
    "condition": {"goal": [3], "tolerance": 0.5},
    "object": {"goal": [4, 5, 6], "tolerance": 0.05},
}


class MetaWorldTask(TaskEnv):
    """This is one task with a sparse reward, and an episode ends when the benchmark calls it done.

    Args:
        env_name: The task's name in Meta-World, such as "push-v3".
        action_repeat: The number of Meta-World's steps for which each action is held.
        num_goals: The number of fixed starts and goals that episodes draw from.
        seed: The seed from which those are made.
        render_mode: None, or "rgb_array" for images.
    """

    metadata = {"render_modes": ["rgb_array"], "render_fps": 20}  # noqa: RUF012
    ends_on_success = True

    def __init__(
        self,
        env_name: str,
        action_repeat: int = 4,
        num_goals: int = 50,
        seed: int = 0,
        render_mode: str | None = None,
    ) -> None:
        if env_name not in GOALS:
            near = ", ".join(get_close_matches(str(env_name), GOALS, n=4, cutoff=0.4) or GOALS)
            raise ValueError(f"Meta-World has no task {env_name!r}. The nearest are {near}")
        numbers = (
            ("action_repeat", action_repeat, 1),
            ("num_goals", num_goals, 1),
            ("seed", seed, 0),
        )
        for name, value, least in numbers:
            if not (isinstance(value, int) and value >= least):
                raise ValueError(
                    f"{name} must be a whole number of at least {least}, not {value!r}"
                )
        self._goal, self._repeat, self._layout_seed = GOALS[env_name], action_repeat, seed
        self.goalrl_num_goals = num_goals
        parts = ["point" if self._goal.moves_object else "hand"]
        parts += ["condition"] * (self._goal.condition is not None)
        task = {"parts": parts, "tolerance": self._goal.tolerance}
        super().__init__(_PARTS, {env_name: task}, None, render_mode)
        ends = np.cumsum(list(_OBSERVED.values())).tolist()
        self.observation_names = {
            name: list(range(end - size, end))
            for (name, size), end in zip(_OBSERVED.items(), ends, strict=True)
        }
        self.goal_names = {name: part["goal"] for name, part in _PARTS.items()}
        self.observation_space = goal_space(unbounded(ends[-1]), unbounded(7))
        self.action_space = spaces.Box(-1, 1, (4,), np.float32)
        self.step_limit, self._is_done = math.ceil(SIMULATOR_STEPS / action_repeat), False
        self.dense_reward = 0.0
        """This is the sum of the benchmark's own rewards during the last step."""

    @cached_property
    def simulator(self) -> Any:
        """Return Meta-World's environment, which is built only when the task is first played."""
        return _make_simulator(self.task, self.render_mode)

    @property
    def data(self) -> Any:
        """Return the simulator's MuJoCo data."""
        return self.simulator.data

    def start_episode(self) -> None:
        self.simulator._last_rand_vec = _layout(self.task, self._layout_seed, self.goal_index)
        self.simulator.reset()
        # Some tasks set a joint last, and would show their object where it was before that.
        mujoco.mj_forward(self.simulator.model, self.data)
        self.simulator._prev_obs = self.simulator._get_curr_obs_combined_no_goal()
        self.benchmark_observation = self.simulator._get_obs()
        self._is_done = False

    def advance(self, action: Any) -> None:
        self.dense_reward = 0.0
        for _ in range(self._repeat):
            if self.is_out_of_time:
                break
            self.benchmark_observation, reward, _, _, info = self.simulator.step(action)
            self.dense_reward += float(reward)
            self._is_done |= bool(info["success"])
            if self._is_done and self.ends_on_success:
                break

    @property
    def is_out_of_time(self) -> bool:
        """Return whether the episode has had all the steps that the benchmark allows."""
        return bool(self.simulator.curr_path_length >= SIMULATOR_STEPS)

    def observe(self) -> Observation:
        simulator, seen, goal = self.simulator, self.benchmark_observation, self._goal
        hand, moves = simulator.tcp_center, seen[: OBJECT.stop] - seen[_FRAME:][: OBJECT.stop]
        holds = goal.condition is None or goal.condition(simulator, seen)
        point, target = (
            _TABLE + np.multiply(goal.weights, read(simulator, seen) - _TABLE)
            for read in (goal.point, goal.target)
        )
        return {
            "observation": np.concatenate([hand, seen[3:_FRAME], moves, seen[OBJECT] - hand]),
            "achieved_goal": np.concatenate([point, [holds], seen[OBJECT]]),
            "desired_goal": np.concatenate([target, [1], target]),
        }

    def judge(self, goal_is_met: bool) -> tuple[bool, bool]:
        """Go by the benchmark's own flag for success, and by its own count of steps."""
        return self._is_done, self.is_out_of_time

    def goal_effectors(self) -> dict[str, dict[str, Any]]:
        """Return where the hand is observed, which is alike in all tasks."""
        steps = _USUAL_WAY / (_HAND_STEP * self._repeat)
        facts = {"observation": ["hand.position"], "toward": "object", "contact": 0.04}
        return {"point": facts | {"crossing_steps": steps, "grasps": True}}

    def scripted_expert(self) -> Expert:
        """Return the benchmark's scripted policy."""
        policy = ENV_POLICY_MAP[self.task]()

        def ask(observation: Array) -> Array:
            # The scripts warn whenever they ask for more than full speed.
            with warnings.catch_warnings(action="ignore"):
                return np.asarray(np.clip(policy.get_action(observation.copy()), -1, 1))

        def act(_: Observation) -> Array:
            # A script overshoots if its action is held, so this is the mean of its next actions.
            actions = [ask(self.benchmark_observation)]
            with _undone(self.simulator):
                for _step in range(self._repeat - 1):
                    actions.append(ask(self.simulator.step(actions[-1])[0]))
            return np.asarray(np.mean(actions, axis=0), np.float32)

        return Expert(act, (self.task,))

    def render(self) -> Any:
        return None if self.render_mode is None else self.simulator.render()[::-1].copy()

    def close(self) -> None:
        if "simulator" in vars(self):
            self.simulator.close()
            # A renderer that is collected as the interpreter shuts down fails to free itself.
            self.simulator.mujoco_renderer = None


class DenseMetaWorldTask(gymnasium.Env[Array, Array]):
    """This is one task with the benchmark's dense reward, which allows no relabeling of goals.

    The goal is a part of the observation. An episode goes on after its success, since its rewards
    are positive, and stays a success.
    """

    metadata = MetaWorldTask.metadata

    def __init__(self, env_name: str, **options: Any) -> None:
        self.sparse = MetaWorldTask(env_name, **options)
        self.sparse.ends_on_success, self.render_mode = False, self.sparse.render_mode
        self.observation_space = unbounded(sum(_OBSERVED.values()) + 3)
        self.action_space, self.step_limit = self.sparse.action_space, self.sparse.step_limit
        self.goalrl_num_goals = self.sparse.goalrl_num_goals

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> Any:
        observation, _ = self.sparse.reset(seed=seed)
        return self._flat(observation), {}

    def step(self, action: Array) -> Any:
        observation, _, _, truncated, info = self.sparse.step(action)
        info = {"is_success": info["is_success"]}
        return self._flat(observation), self.sparse.dense_reward, False, truncated, info

    def scripted_expert(self) -> Expert:
        """Return the benchmark's scripted policy."""
        return Expert(self.sparse.scripted_expert().act)

    def render(self) -> Any:
        return self.sparse.render()

    def close(self) -> None:
        self.sparse.close()

    def _flat(self, observation: Observation) -> Array:
        """Return the observed entries, followed by the target."""
        return np.concatenate([observation["observation"], observation["desired_goal"][:3]])


def make_task(
    env_name: str | None = None, reward: str = "sparse", **options: Any
) -> gymnasium.Env[Any, Any]:
    """Return one task, as `Meta-World/MT1` does. `reward` is "sparse" or "dense"."""
    if env_name is None:
        raise ValueError("MT1 needs the name of a task, as in env.kwargs.env_name=push-v3")
    if reward not in ("sparse", "dense"):
        raise ValueError(f"reward must be 'sparse' or 'dense', not {reward!r}")
    return (MetaWorldTask if reward == "sparse" else DenseMetaWorldTask)(env_name, **options)


def make_suite(size: int, **options: Any) -> TaskSuite:
    """Return the tasks of MT10, MT25 or MT50 as one environment."""
    if "env_name" in options:
        raise ValueError(f"MT{size} has {size} tasks. For one of them, train on Meta-World/MT1")
    names = getattr(env_dict, f"MT{size}_V3")
    return TaskSuite({name: make_task(name, **options) for name in names})


def _make_simulator(name: str, render_mode: str | None) -> Any:
    """Return Meta-World's environment for a task, set up as its multi-task benchmarks do."""
    simulator = env_dict.ALL_V3_ENVIRONMENTS[name](render_mode=render_mode, camera_name="corner2")
    simulator._set_task_called, simulator._partially_observable = True, False
    # The space was worked out for a hidden goal, and observations are clipped to it.
    del simulator.sawyer_observation_space
    return simulator


@contextmanager
def _undone(simulator: Any) -> Iterator[None]:
    """Let a simulator take trial steps within the block, on a copy of its state."""
    attributes = dict(vars(simulator))
    simulator.data, simulator.curr_path_length = copy(simulator.data), 0
    try:
        yield
    finally:
        vars(simulator).update(attributes)


@cache
def _layout_sampler(name: str) -> Any:
    """Return a simulator that draws a new layout in each reset."""
    simulator = _make_simulator(name, None)
    simulator._freeze_rand_vec, simulator.seeded_rand_vec = False, True
    # Where the hand is has no effect on the layout, and moving it takes nearly all of a reset.
    simulator._reset_hand = lambda *_: setattr(simulator, "init_tcp", simulator.tcp_center)
    return simulator


@cache
def _layout(name: str, seed: int, index: int) -> Array:
    """Return the numbers from which Meta-World places the objects and the goal of one episode."""
    sampler = _layout_sampler(name)
    sampler.np_random = np.random.default_rng([seed, index])
    sampler.reset_model()
    return np.asarray(sampler._last_rand_vec)
