"""What comes between a policy and its environment: noise, and delay."""

import math
from collections import deque
from dataclasses import dataclass

import numpy as np

from goalrl.core.data import Array, State
from goalrl.core.errors import InputError
from goalrl.core.seeding import Stream, random_stream
from goalrl.rollout.policy import Policy, latest


@dataclass(frozen=True)
class Conditions:
    observation_noise: float = 0.0
    action_noise: float = 0.0
    action_delay: int = 0
    do_nothing: bool = False

    def check(self, policy: Policy) -> None:
        policy.interface.actions.check_noise(self.action_noise)
        if not 0 <= self.observation_noise < math.inf:
            raise InputError(f"the observation noise cannot be {self.observation_noise}.")
        if not (isinstance(self.action_delay, int) and self.action_delay >= 0):
            raise InputError(f"the delay is a number of steps, not {self.action_delay}.")


UNDISTURBED = Conditions()


class Disturbance:
    """One episode's. Its noise depends on the episode's seed alone."""

    def __init__(self, conditions: Conditions, policy: Policy, seed: int) -> None:
        self._conditions = conditions
        self._policy = policy
        self._random = random_stream(seed, Stream.DISTURBANCE)
        self._seen: deque[State] = deque(maxlen=policy.history)
        self._pending: deque[Array] = deque()

    def sensed(self, state: State) -> State:
        """What the policy acts on, its history included. Call it once for each step."""
        self._seen.append(self._blurred(state) if self._conditions.observation_noise else state)
        return latest(self._seen, self._policy.history)

    def done(self, chosen: Array) -> Array:
        """The action that reaches the environment on this step."""
        conditions, action = self._conditions, self._policy.idle_action
        self._pending.append(chosen)
        if len(self._pending) > conditions.action_delay and not conditions.do_nothing:
            action = self._pending.popleft()
        if not conditions.action_noise:
            return action
        return self._policy.interface.actions.noisy(action, conditions.action_noise, self._random)

    def _blurred(self, state: State) -> State:
        """The desired goal is an order, not a measurement, so it stays exact."""
        interface = self._policy.interface
        observation = self._noisy(state.observation, pixels=False).astype(np.float32)
        achieved = self._noisy(state.achieved, pixels=interface.goal_image is not None)
        achieved[interface.environment_goal_size :] = observation[interface.tasks.observed]
        images = None if state.images is None else self._noisy(state.images, pixels=True)
        return State(observation, achieved, state.desired, images)

    def _noisy(self, values: Array, pixels: bool) -> Array:
        noise = self._random.normal(0, self._conditions.observation_noise, values.shape)
        return (values + 255 * noise).clip(0, 255) if pixels else values + noise
