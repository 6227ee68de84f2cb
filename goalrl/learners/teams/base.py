"""The base of the multi-agent learners. Each serves a *group* of agents with like spaces.

Its tensors are [members, samples, rows, entries], where either of the first two may have the size
1. *Ego* is the member from whose side a tensor is seen, and the *others* are the rest of the team.
"""

from abc import abstractmethod
from copy import deepcopy
from dataclasses import dataclass
from typing import Annotated, Any, ClassVar, NamedTuple, Self, TypeVar

import numpy as np
import torch
from pydantic import Field, PositiveFloat, PositiveInt
from torch import Tensor, nn

from goalrl.learners.base import Learner, LearnerConfig, NetworkFactory, Networks, Sizes
from goalrl.learners.needs import BatchPlan, Needs
from goalrl.nn.networks.stacks import Stack, broadcast_concat
from goalrl.nn.policies.action_vectors import ActionVectors
from goalrl.nn.policies.actors import Actor, choose_actions
from goalrl.nn.targets import frozen

TEAM = Needs(
    any_actions=True,
    required_settings={"replay.n_step": 1},
    meaningless_keys=("learner.imitation_weight",),
)


class TeamConfig(LearnerConfig):
    """All multi-agent learners share these hyperparameters.

    Attributes:
        shared_weights: Whether agents with the same spaces and learner share one network, which
            gets the agent's identity as an input.
        sign_batches: Whether to oversample rare rewards. Each minibatch then grows by half its size
            with steps that gave an agent a positive reward, and by a quarter with steps that gave
            one a negative reward.
    """

    hidden_sizes: Sizes = (64, 64)
    target_rate: Annotated[float, Field(gt=0, le=1)] = 0.01
    target_interval: PositiveInt = 1
    shared_weights: bool = False
    sign_batches: bool = False

    def plan_batches(self) -> BatchPlan:
        return super().plan_batches()._replace(sign_batches=self.sign_batches)

    def architecture_keys(self, stored: Any) -> list[str]:
        return [*super().architecture_keys(stored), "name", "shared_weights"]


class CoolingConfig(TeamConfig):
    """These hyperparameters anneal a temperature over the first updates.

    Attributes:
        temperature: The initial temperature, alpha, of the soft maximum over actions.
        final_temperature: The temperature at the end of its annealing.
        cooling_updates: The number of updates over which the temperature falls geometrically from
            `learner.temperature` to `learner.final_temperature`.
    """

    temperature: PositiveFloat = 10.0
    final_temperature: PositiveFloat = 0.1
    cooling_updates: PositiveInt = 2000


@dataclass(frozen=True, kw_only=True)
class GroupNetworks(Networks):
    """Here `make` gives a stack of networks, whose inputs begin with what a member observes."""

    ego: ActionVectors
    """This is the layout of a member's action."""
    others: ActionVectors
    """This is the layout of the other agents' actions, which is alike for every member."""
    others_sizes: list[int]
    central_size: int
    make_central: NetworkFactory
    """These networks' inputs begin with the whole team's features, the member's first."""


class GroupState(NamedTuple):
    """These are a batch's states, or its next states, as a group sees them."""

    seen: Tensor
    central: Tensor
    ego_present: Tensor
    others_present: Tensor
    """This is 1 for each action entry whose agent is present, and else 0."""
    ego_allowed: Tensor | None = None
    others_allowed: Tensor | None = None
    """This says whether the action masks allow each entry, if there are masks."""


class GroupBatch(NamedTuple):
    """This is a batch as a group sees it.

    Rewards, discounts and weights are [members, agents, rows], with each member itself first.
    """

    now: GroupState
    after: GroupState
    ego: Tensor
    others: Tensor
    rewards: Tensor
    discounts: Tensor
    critic_weights: Tensor
    value_range: tuple[float, float]

    @property
    def actor_weights(self) -> Tensor:
        """Return 1 for each row in which the member acted, and else 0."""
        return self.now.ego_present[..., 0]


class NextActions(NamedTuple):
    """These are the team's next actions, for a learner whose targets need them."""

    ego_next: Tensor
    others_next: Tensor


class GroupActor(Actor):
    """This actor maps each member's observation and action mask to its action, as a vector."""

    def __init__(self, network: nn.Module, ego: ActionVectors) -> None:
        super().__init__(network)
        self.ego = ego

    def only(self, member: int) -> Self:
        """Return a copy of the actor for one member."""
        copy = deepcopy(self)
        for name, stack in self.named_children():
            assert isinstance(stack, Stack)
            setattr(copy, name, stack.only(member))
        return copy


ConfigType = TypeVar("ConfigType", bound=TeamConfig)


class GroupLearner(Learner[ConfigType, GroupBatch]):
    """This learner trains a group. Each member's loss depends on its networks alone."""

    family = "team"
    needs = TEAM
    multi_discrete = True
    gives_errors = True
    central: ClassVar[bool] = True
    """If this is True, its critics see the whole team."""
    needs_next_actions: ClassVar[bool] = False
    """If this is True, its targets need the next actions of all agents."""
    actor: GroupActor
    value_scale: Tensor

    def build(self, networks: Any) -> None:
        self.ego, self.others = networks.ego, networks.others
        if self.central:
            inputs = networks.central_size + self.ego.size + self.others.size
            self.critic = networks.make_central(inputs, self.estimates)
        else:
            self.critic = networks.make(networks.feature_size + self.ego.size, 1)
        self.register_buffer("value_scale", torch.ones(()))
        self.target_critic = self.make_target(self.critic)
        self.critic_optimizer = self.make_optimizer(self.critic.parameters())

    @property
    def estimates(self) -> int:
        """Return how many values a critic gives: the member's, and perhaps the others'."""
        return 1

    @abstractmethod
    def next_actions(self, seen: Tensor, allowed: Tensor | None = None) -> Tensor:
        """Return the actions that the team's targets assume of it. This takes no gradients."""

    @abstractmethod
    def critic_targets(self, batch: GroupBatch, next_joint: NextActions | None) -> Tensor:
        """Return the targets as [members, estimates, rows]. This runs without gradients."""

    @abstractmethod
    def update_actors(self, batch: GroupBatch) -> dict[str, Tensor]:
        """Take one gradient step for the actors, and return each member's losses."""

    def update(self, batch: GroupBatch, next_joint: NextActions | None = None) -> dict[str, Tensor]:
        batch = self.as_estimated(batch)
        if not self.critic_optimizer.count and self.value_scale == 1:
            self._measure_scale(batch.rewards)
        with torch.no_grad():
            targets = self.critic_targets(batch, next_joint)
        errors = (
            by_estimate(self.all_values(self.critic, batch.now, batch.ego, batch.others)) - targets
        )
        loss = by_member(errors.square(), batch.critic_weights)
        self.critic_optimizer.step(loss.sum())
        with frozen(self.critic):
            figures = self.update_actors(batch)
        self.target_critic.follow()
        return {
            "critic_loss": loss,
            "errors": (errors * (batch.critic_weights > 0))[:, 0],
            **figures,
        }

    def as_estimated(self, batch: GroupBatch) -> GroupBatch:
        """Return the batch with only the rewards of the agents whose values it estimates."""
        columns = batch.rewards, batch.discounts, batch.critic_weights
        rewards, discounts, weights = (column[:, : self.estimates] for column in columns)
        return batch._replace(rewards=rewards, discounts=discounts, critic_weights=weights)

    def values(self, critic: nn.Module, state: GroupState, ego: Tensor, others: Tensor) -> Tensor:
        """Return each member's value of the joint action."""
        return self.all_values(critic, state, ego, others)[..., 0]

    def all_values(
        self, critic: nn.Module, state: GroupState, ego: Tensor, others: Tensor
    ) -> Tensor:
        """Return the values with a last axis of estimates. An absent agent's action is zero."""
        ego = ego * state.ego_present
        parts = (
            (state.central, ego, others * state.others_present)
            if self.central
            else (state.seen, ego)
        )
        outputs: Tensor = critic(broadcast_concat(*parts))
        return outputs * self.value_scale

    def _measure_scale(self, rewards: Tensor) -> None:
        """Scale the critics by the rewards' deviation, since networks grow slowly to large ones."""
        deviation, mean = rewards.std(correction=0).item(), rewards.mean().item()
        moments = np.array([deviation**2, mean, mean**2])
        self._communicator.average(moments)
        within_ranks, between_ranks = moments[0], moments[2] - moments[1] ** 2
        self.value_scale.fill_(max(within_ranks + between_ranks, 1) ** 0.5)


CoolingType = TypeVar("CoolingType", bound=CoolingConfig)


class ModelingLearner(GroupLearner[CoolingType]):
    """This learner has a model of the other agents, and a temperature that it anneals."""

    @property
    def warmth(self) -> float:
        """Return the fraction of the annealing that is still to come."""
        return max(1 - self.critic_optimizer.count / self.config.cooling_updates, 0)

    @property
    def temperature(self) -> float:
        """Return the current temperature, which falls geometrically."""
        first, last = self.config.temperature, self.config.final_temperature
        return float(last * (first / last) ** self.warmth)

    def next_actions(self, seen: Tensor, allowed: Tensor | None = None) -> Tensor:
        return choose_actions(self.actor, seen, allowed, self.generator)


def by_estimate(values: Tensor) -> Tensor:
    """Return the values of the only sample as [members, estimates, rows]."""
    return values[:, 0].transpose(1, 2)


def by_member(losses: Tensor, weights: Tensor) -> Tensor:
    """Return each member's weighted mean loss."""
    return (losses * weights).mean(dim=(1, 2))
