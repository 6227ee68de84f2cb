"""This module defines the batches that learners receive for one update."""

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor

from goalrl.core.data import Array, Transitions
from goalrl.nn.policies.masks import mask_tensor


class ImitationBatch(NamedTuple):
    """These are the rows of a batch whose actions the policy should imitate."""

    features: Tensor
    actions: Tensor
    filtered: Tensor | None = None
    """Any rows marked here count only where their action beats the policy's (the Q-filter)."""
    returns: Tensor | None = None
    """For discrete actions, this is each filtered row's return-to-go under its original goal."""
    allowed: Tensor | None = None
    """These are the rows' action masks, if there are any."""


class Batch(NamedTuple):
    """This is a minibatch of transitions from the replay buffer, with one row for each.

    The features are normalized. The properties give the same rows in the environment's units.

    Attributes:
        features: The network's inputs for the states, with their goals and tasks.
        actions: The actions that were taken, as indices or as vectors in [-1, 1].
        rewards: The rewards, after any relabeling of the goals.
        discounts: The factors for the next states' values, which are 0 after a termination.
        next_features: The network's inputs for the states to bootstrap from.
        value_range: The lowest and the highest return that the rewards allow.
        imitated: The rows whose actions are to be imitated, if there are any.
        weights: The importance weights under prioritized replay, or else None.
        origin: The sampled transitions and this batch's slice of them. Few learners read the raw
            rows, so they become tensors only on request.
    """

    features: Tensor
    actions: Tensor
    rewards: Tensor
    discounts: Tensor
    next_features: Tensor
    value_range: tuple[float, float]
    imitated: ImitationBatch | None = None
    weights: Tensor | None = None
    origin: tuple[Transitions, slice] | None = None

    @property
    def observations(self) -> Tensor:
        """Return the flat observations, without images."""
        return self._raw(lambda rows: rows.state.observation)

    @property
    def next_observations(self) -> Tensor:
        """Return the flat observations of the next states, without images."""
        return self._raw(lambda rows: rows.next_state.observation)

    @property
    def achieved_goals(self) -> Tensor:
        """Return the achieved goals."""
        return self._raw(lambda rows: rows.state.achieved)

    @property
    def next_achieved_goals(self) -> Tensor:
        """Return the achieved goals of the next states."""
        return self._raw(lambda rows: rows.next_state.achieved)

    @property
    def desired_goals(self) -> Tensor:
        """Return the desired goals, after any relabeling."""
        return self._raw(lambda rows: rows.state.desired)

    @property
    def tasks(self) -> Tensor:
        """Return the index of each row's task."""
        return self._raw(lambda rows: rows.tasks).long()

    @property
    def allowed(self) -> Tensor | None:
        """Return the states' action masks, with a boolean for each choice, or None."""
        return self._masks(lambda rows: rows.state.allowed)

    @property
    def next_allowed(self) -> Tensor | None:
        """Return the action masks of the states in `next_features`, or None."""
        return self._masks(lambda rows: rows.next_state.allowed)

    def entry(self, key: str) -> Tensor:
        """Return the states' values under one key of the environment's observation."""
        return self._raw(lambda rows: rows.state.entry(key))

    def to_imitate(self, rows: slice = slice(None)) -> ImitationBatch:
        """Return these rows as actions to imitate, without a filter."""
        allowed = None if (masks := self.allowed) is None else masks[rows]
        return ImitationBatch(self.features[rows], self.actions[rows], allowed=allowed)

    def targets(self, next_values: Tensor, headroom: Tensor | float = 0.0) -> Tensor:
        """Return the temporal-difference targets, clipped to the range of possible returns.

        Args:
            next_values: The estimated value of each row's next state.
            headroom: An amount to add to the upper limit, for example for an entropy bonus.

        Returns:
            `rewards + discounts * next_values`, clipped to `value_range`.
        """
        low, high = self.value_range
        targets = torch.addcmul(self.rewards, self.discounts, next_values)
        return targets.clamp_min_(low).clamp_max_(high + headroom)

    def mean(self, losses: Tensor) -> Tensor:
        """Return the mean loss, with the importance weights if there are any.

        Args:
            losses: The losses, whose last axis runs over the batch's rows.

        Returns:
            A scalar tensor.
        """
        return (losses if self.weights is None else losses * self.weights).mean()

    def weighted(self, weights: Tensor) -> "Batch":
        """Return the batch with its importance weights multiplied by `weights`."""
        return self._replace(weights=weights if self.weights is None else self.weights * weights)

    def _masks(self, column: Callable[[Transitions], Array | None]) -> Tensor | None:
        """Return this batch's rows of a column of action masks as a tensor, or None."""
        if self.origin is None or (allowed := column(self.origin[0])) is None:
            return None
        return mask_tensor(allowed[self.origin[1]], self.features.device)

    def _raw(self, column: Callable[[Transitions], Array]) -> Tensor:
        """Return this batch's rows of a column of the transitions as a floating-point tensor."""
        assert self.origin is not None
        transitions, rows = self.origin
        values = torch.tensor(column(transitions)[rows], device=self.features.device)
        # Differences of unsigned integers would wrap around.
        return values if values.is_floating_point() else values.float()


class SequenceBatch(NamedTuple):
    """This is a batch of sequences for a recurrent learner."""

    steps: Batch
    """These are the transitions to learn from, whose features still lack the LSTM's output."""
    features: Tensor
    """These have the shape [sequences, steps, entries], and are padded at the end."""
    states: Tensor
    """These are the LSTM's states at the start of the burn-in or, without one, of `features`."""
    warmed: Tensor
    """These are the indices of the sequences that have a burn-in."""
    warm_up: Tensor
    """These are the features of the burn-in steps that precede those sequences."""
    places: Tensor
    """This [2, rows] tensor indexes each row's state and next state in the flattened sequences."""


class TrajectoryBatch(NamedTuple):
    """This is a batch of concatenated trajectories, for an on-policy learner.

    Each trajectory ends in a row that holds only its final state. The same steps may appear several
    times, under different tasks and goals.
    """

    features: Tensor
    rewards: Array
    discounts: Array
    positions: Array
    """This is each row's index within its trajectory."""
    final: Array
    """This marks the last row of each trajectory."""
    drawn: Array
    """This marks the rows whose action the policy sampled for this task, and nothing replaced."""
    hindsight: Array
    """This marks the rows whose goal was relabeled."""
    draws: Tensor
    distributions: Tensor
    """These are the distributions that the `draws` were sampled from."""
    value_range: tuple[float, float]
    states: Tensor | None = None
    """These are the LSTM's states, if there is an LSTM."""
    allowed: Tensor | None = None
    """These are the states' action masks, if there are any."""


class TeamBatch(NamedTuple):
    """This is a batch of transitions for a multi-agent learner."""

    steps: Batch
    """Its actions are vectors, and its rewards and discounts have the shape [agents, rows]."""
    acted: Tensor
    """This [agents, rows] tensor is 1 where the agent took part in the step, and otherwise 0."""
    stayed: Tensor
    """This marks the agents that could act in the next state."""
    counted: Tensor
    """This marks the agents whose critics learn from the row."""


class UnrollBatch(NamedTuple):
    """This holds consecutive states under one goal, over which MuZero unrolls its model.

    Tensors have the shape [positions, rows, ...], unless stated otherwise.
    """

    features: Tensor
    actions: Tensor
    """These are the actions between the positions, so there is one fewer of them."""
    arrived: Tensor
    """This marks the positions that a step led to, so not the first or any past the end."""
    rewards: Tensor
    """This is the reward of the step that led to the position."""
    goes_on: Tensor
    """This is 0 if the step that led to the position terminated the episode, and otherwise 1."""
    acted: Tensor
    """This marks the positions at which a step began."""
    returns: Tensor
    """This is the discounted sum of the rewards of the n steps from the position."""
    ahead: Tensor
    """These are the features of the state after those n steps, to bootstrap from."""
    ahead_discounts: Tensor
    """This is the factor for the value of the state in `ahead`."""
    policies: Tensor
    """This is the policy that the search returned when the step was collected."""
    same_goal: Tensor
    """This marks the positions at which that search was for the row's task and goal."""
    weights: Tensor
    """These are the importance weights of prioritized replay, with the shape [rows]."""
    value_range: tuple[float, float]
    allowed: Tensor | None = None
    """These are the states' action masks, if there are any."""
