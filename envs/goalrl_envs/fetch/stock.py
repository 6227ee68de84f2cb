"""These subclasses of the stock Fetch environments give the same results with less Python."""

import math
from typing import Any

import mujoco
import numpy as np
from gymnasium_robotics.envs.fetch.fetch_env import MujocoFetchEnv
from gymnasium_robotics.envs.fetch.pick_and_place import MujocoFetchPickAndPlaceEnv
from gymnasium_robotics.envs.fetch.push import MujocoFetchPushEnv
from gymnasium_robotics.envs.fetch.reach import MujocoFetchReachEnv
from gymnasium_robotics.envs.fetch.slide import MujocoFetchSlideEnv

from goalrl_envs.batch_stepper import BatchStepper
from goalrl_envs.common import Array
from goalrl_envs.fetch.arm import Arm, difference


class _FastFetch(BatchStepper, MujocoFetchEnv):  # type: ignore[misc]
    """This steps in batches, and looks up no names in the model while it does."""

    @property
    def _substeps(self) -> int:
        return int(self.n_substeps)

    def _apply_action(self, action: Array) -> None:
        self._set_action(action.clip(-1, 1))

    def _after_physics(self) -> None:
        self._step_callback()

    def _step_result(self) -> tuple[Any, ...]:
        """Return the step's result, with the stock reward computed in plain floats."""
        observation = self._get_obs()
        distance = math.dist(observation["achieved_goal"].tolist(), self.goal.tolist())
        sparse = -np.float32(distance > self.distance_threshold)
        reward = sparse if self.reward_type == "sparse" else -distance
        success = np.float32(distance < self.distance_threshold)
        return observation, reward, False, False, {"is_success": success}

    def compute_reward(self, achieved_goal: Array, goal: Array, info: Any) -> Any:
        """Return the stock reward. A batch is summed by axis, since NumPy is slow on short rows."""
        if achieved_goal.ndim != 2 or achieved_goal.shape != goal.shape:
            return super().compute_reward(achieved_goal, goal, info)
        offsets = np.subtract(achieved_goal.T, goal.T, order="C")
        distances = np.sqrt(np.add.reduce(offsets * offsets))
        if self.reward_type == "sparse":
            return -(distances > self.distance_threshold).astype(np.float32)
        return -distances

    def _initialize_simulation(self) -> None:
        """Build the stock simulation, and look up the arm and the object once."""
        super()._initialize_simulation()
        self._arm = Arm(self.model, self.data, self.dt)
        self._object_site = self.model.site("object0").id if self.has_object else None

    def _set_action(self, action: Array) -> None:
        """Set the gripper's targets from an action that is already clipped."""
        self._arm.command(action[:3], 0.0 if self.block_gripper else action[3])

    def _step_callback(self) -> None:
        """Hold a blocked gripper shut, and update the positions that are observed."""
        if self.block_gripper:
            self._arm.fingers[:] = 0
            # The stock environment calls mj_forward. Observations need only its first stages,
            # and the next mj_step does the rest again anyway.
            mujoco.mj_kinematics(self.model, self.data)
            mujoco.mj_comPos(self.model, self.data)

    def _get_obs(self) -> dict[str, Any]:
        """Return the same observation as the stock environment."""
        grip, grip_velocity, fingers, finger_velocities = self._arm.gripper()
        if self._object_site is None:
            achieved, state = grip, grip + fingers
        else:
            achieved, angles, velocity, spin = self._arm.cube(self._object_site)
            state = grip + achieved + difference(achieved, grip) + fingers
            state += angles + difference(velocity, grip_velocity) + spin
        return {
            "observation": np.array(state + grip_velocity + finger_velocities),
            "achieved_goal": np.array(achieved),
            "desired_goal": self.goal.copy(),
        }


class FastFetchReach(_FastFetch, MujocoFetchReachEnv):  # type: ignore[misc]
    """This is FetchReach with batched steps. It takes the stock environment's arguments."""


class FastFetchPush(_FastFetch, MujocoFetchPushEnv):  # type: ignore[misc]
    """This is FetchPush with batched steps. It takes the stock environment's arguments."""


class FastFetchSlide(_FastFetch, MujocoFetchSlideEnv):  # type: ignore[misc]
    """This is FetchSlide with batched steps. It takes the stock environment's arguments."""


class FastFetchPickAndPlace(_FastFetch, MujocoFetchPickAndPlaceEnv):  # type: ignore[misc]
    """This is FetchPickAndPlace with batched steps. It takes the stock one's arguments."""
