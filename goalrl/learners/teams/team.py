"""The learner and the actor of a whole team, which join those of its groups."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from goalrl.learners.base import Learner
from goalrl.learners.teams.base import (
    TEAM,
    GroupActor,
    GroupBatch,
    GroupLearner,
    GroupState,
    NextActions,
    TeamConfig,
)
from goalrl.nn.batch import TeamBatch
from goalrl.nn.policies.actors import Actor, choose_actions
from goalrl.nn.policies.heads import Heads


class AgentSlices(nn.Module):
    """These indices locate a group's members in the team's agents, features and actions."""

    seen: Tensor
    central: Tensor
    ego: Tensor
    others: Tensor
    everyone: Tensor
    """Each row has a member, and then the other agents in the order of their actions."""

    def __init__(self, members: Sequence[int], **columns: Any) -> None:
        """Keep `columns`, which have a row for each member. Acting needs `seen` and `ego`."""
        super().__init__()
        self.members = list(members)
        for name, rows in columns.items():
            self.register_buffer(name, torch.from_numpy(np.array(rows, np.int64)), persistent=False)


def gathered(rows: Tensor, columns: Tensor) -> Tensor:
    """Return each member's columns of the rows, as [members, 1, rows, entries]."""
    picked = rows.index_select(1, columns.flatten()).view(rows.shape[0], 1, *columns.shape)
    return picked.transpose(0, 2)


def gathered_masks(allowed: Tensor | None, columns: Tensor) -> Tensor | None:
    """Return those entries of the team's action masks, if there are any, laid out as `gathered`."""
    return None if allowed is None else gathered(allowed, columns)


class TeamActor(Actor):
    """This actor gives the joint action: a vector or, with `heads`, the indices of its choices."""

    order: Tensor

    def __init__(
        self,
        actors: Sequence[GroupActor],
        agent_slices: Sequence[AgentSlices],
        heads: Sequence[int],
    ) -> None:
        super().__init__(nn.ModuleList(actors))
        self.groups = list(zip(actors, agent_slices, strict=True))
        self.agent_slices = nn.ModuleList(agent_slices)
        self._heads = Heads(heads) if heads else None
        order = torch.cat([slices.ego.flatten() for slices in agent_slices]).argsort()
        self.register_buffer("order", order, persistent=False)

    def forward(self, features: Tensor, allowed: Tensor | None = None) -> Tensor:
        return self._choose(features, allowed, None)

    def sample(
        self, features: Tensor, generator: torch.Generator, allowed: Tensor | None = None
    ) -> Tensor:
        return self._choose(features, allowed, generator)

    def joined(self, actions: Sequence[Tensor]) -> Tensor:
        """Return the joint action as [rows, entries], given the actions of each group."""
        rows = [group.transpose(0, 2).flatten(1) for group in actions]
        return torch.cat(rows, dim=1).index_select(1, self.order)

    def _choose(
        self, features: Tensor, allowed: Tensor | None, generator: torch.Generator | None
    ) -> Tensor:
        """Return the joint action, which is sampled if there is a generator."""
        actions = [
            choose_actions(
                actor,
                gathered(features, agent_slices.seen),
                gathered_masks(allowed, agent_slices.ego),
                generator,
            )
            for actor, agent_slices in self.groups
        ]
        vectors = self.joined(actions)
        return vectors if self._heads is None else self._heads.best(vectors)


class TeamLearner(Learner[TeamConfig, TeamBatch]):
    """This learner updates every group. Its metrics, GROUP/NAME, have a value for each member."""

    family = "team"
    needs = TEAM
    actor: TeamActor
    owners: Tensor

    def __init__(
        self, learners: Sequence[GroupLearner[Any]], actor: TeamActor, owners: Sequence[int]
    ) -> None:
        """Join the groups' learners. `owners` has the agent of each entry of the joint action."""
        nn.Module.__init__(self)
        self.actor, self.memory, self.image_encoder = actor, None, None
        self.learners = nn.ModuleList(learners)
        self.groups = [
            (learner, slices) for learner, (_, slices) in zip(learners, actor.groups, strict=True)
        ]
        self.register_buffer("owners", torch.tensor(owners), persistent=False)

    @property
    def agent_groups(self) -> Sequence[Sequence[int]]:
        return [slices.members for _, slices in self.groups]

    @classmethod
    def make_actor(cls, config: TeamConfig, networks: Any) -> Actor:
        raise NotImplementedError("each group makes its own")

    def build(self, networks: Any) -> None:
        raise NotImplementedError("each group builds its own")

    def update(self, batch: TeamBatch) -> dict[str, Tensor]:
        group_batches = self.group_batches(batch)
        metrics: dict[str, Tensor] = {}
        errors = []
        for number, ((learner, _), group_batch, next_joint) in enumerate(
            zip(self.groups, group_batches, self.next_actions(group_batches), strict=True)
        ):
            losses = learner.update(group_batch, next_joint)
            errors.append(losses.pop("errors"))
            metrics |= {f"{number}/{name}": values.detach() for name, values in losses.items()}
        return metrics | {"errors": torch.cat(errors)}

    def group_batches(self, batch: TeamBatch) -> list[GroupBatch]:
        """Return the batch as each group sees it."""
        steps = batch.steps
        weights = batch.counted if steps.weights is None else batch.counted * steps.weights
        sides = [
            (features, present.index_select(0, self.owners).T, allowed)
            for features, present, allowed in (
                (steps.features, batch.acted, steps.allowed),
                (steps.next_features, batch.stayed, steps.next_allowed),
            )
        ]
        by_agent = torch.stack([steps.rewards, steps.discounts, weights])
        group_batches = []
        for _, slices in self.groups:
            now, after = (
                GroupState(
                    gathered(features, slices.seen),
                    gathered(features, slices.central),
                    gathered(present, slices.ego),
                    gathered(present, slices.others),
                    gathered_masks(allowed, slices.ego),
                    gathered_masks(allowed, slices.others),
                )
                for features, present, allowed in sides
            )
            ego, others = (
                gathered(steps.actions, slices.ego),
                gathered(steps.actions, slices.others),
            )
            columns = by_agent[:, slices.everyone]
            group_batches.append(
                GroupBatch._make((now, after, ego, others, *columns, steps.value_range))
            )
        return group_batches

    @torch.no_grad()
    def next_actions(self, group_batches: Sequence[GroupBatch]) -> list[NextActions | None]:
        """Return each group's view of the next joint action, before any group is updated."""
        if not any(learner.needs_next_actions for learner, _ in self.groups):
            return [None] * len(group_batches)
        pairs = zip(self.groups, group_batches, strict=True)
        joint = self.actor.joined(
            [
                learner.next_actions(group_batch.after.seen, group_batch.after.ego_allowed)
                for (learner, _), group_batch in pairs
            ]
        )
        return [
            NextActions(gathered(joint, slices.ego), gathered(joint, slices.others))
            for _, slices in self.groups
        ]
