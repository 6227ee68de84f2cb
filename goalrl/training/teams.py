"""Building a team's networks and policy, in groups of agents that can learn as one."""

from collections.abc import Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import nn

from goalrl.config.schema import Config
from goalrl.core.data import Image
from goalrl.core.protocols import Communicator
from goalrl.goals.interface import Interface
from goalrl.learners.base import Maker
from goalrl.learners.registry import find_learner
from goalrl.learners.teams.base import GroupActor, GroupNetworks, TeamConfig
from goalrl.learners.teams.team import Seats, Team, TeamActor
from goalrl.nn.behavior import ActorBehavior
from goalrl.nn.encoder import Encoder
from goalrl.nn.kernels import Kernels
from goalrl.nn.stacks import make_stack
from goalrl.nn.vectors import Vectors
from goalrl.rollout.policy import Policy
from goalrl.rollout.team_policy import TeamPolicy
from goalrl.training.making import build_encoder, kernels_for, network_maker
from goalrl.training.seating import Seat, seats_of


class Group(NamedTuple):
    config: TeamConfig
    agents: list[int]
    seats: list[Seat]

    def networks(self, encoder: Encoder, kernels: Kernels | None, device: str) -> GroupNetworks:
        first = self.seats[0]

        def stacks(images: Sequence[Image]) -> Maker:
            one = network_maker(self.config, images, kernels, device)

            def make(
                inputs: int, outputs: int, hidden_sizes: Sequence[int] = (), *, noisy: bool = False
            ) -> nn.Module:
                member = partial(one, outputs=outputs, hidden_sizes=hidden_sizes, noisy=noisy)
                return make_stack(member, inputs, len(self.agents), self.config.shared_weights)

            return make

        return GroupNetworks(
            len(first.seen),
            len(first.own),
            stacks(first.images),
            first.interface.observation_size,
            own=Vectors(first.dimensions),
            others=Vectors(first.others_dimensions),
            central_size=encoder.size,
            make_central=stacks(encoder.images),
        )


def groups_of(config: Config, interface: Interface) -> list[Group]:
    assert interface.team is not None
    groups: dict[str, Group] = {}
    for agent, seat in enumerate(seats_of(interface, config.replay.history)):
        own: Any = config.agents.get(interface.team.names[agent], config.learner)
        key = repr((own, len(seat.seen), seat.images, seat.dimensions))
        group = groups.setdefault(key, Group(own, [], []))
        group.agents.append(agent)
        group.seats.append(seat)
    return list(groups.values())


def build_team(
    config: Config, policy: Policy, communicator: Communicator, noise: torch.Generator
) -> Team:
    groups, device = groups_of(config, policy.interface), config.train.device
    learners: list[Any] = [
        find_learner(group.config.name)(
            group.config,
            group.networks(policy.encoder, kernels_for(group.config, config.train), device),
            communicator,
            noise,
        )
        for group in groups
    ]
    actor = _team_actor([learner.actor for learner in learners], groups, policy.interface)
    owners = np.zeros(policy.interface.actions.size, int)
    for group in groups:
        for agent, seat in zip(group.agents, group.seats, strict=True):
            owners[seat.own] = agent
    return Team(learners, actor, owners.tolist()).to(device)


def build_team_policy(config: Config, interface: Interface, encoder: Encoder) -> TeamPolicy:
    groups, history = groups_of(config, interface), config.replay.history
    actors: list[Any] = [
        find_learner(group.config.name).make_actor(
            group.config, group.networks(encoder, None, "cpu")
        )
        for group in groups
    ]
    actor = _team_actor(actors, groups, interface)
    behavior = ActorBehavior(encoder, actor, interface.tasks.goal_sources, history)
    return TeamPolicy(config.env, interface, behavior, config.exploration.noop_action)


def members_of(policy: Policy) -> dict[str, Policy]:
    """Copies, each of which acts for one agent from that agent's own observation."""
    interface, history, members = policy.interface, policy.behavior.history, {}
    assert interface.team is not None
    assert isinstance(policy.actor, TeamActor)
    seats = seats_of(interface, history)
    for actor, places in policy.actor.groups:
        for member, agent in enumerate(places.members):
            own, seat = seats[agent].interface, seats[agent]
            encoder = build_encoder(own, history, policy.encoder.sees_achieved)
            encoder.take_columns(policy.encoder, seat.numbers)
            alone = seat._replace(
                seen=np.arange(len(seat.seen)), own=np.arange(len(seat.own)), others=np.arange(0)
            )
            team = TeamActor([actor.only(member)], [_seats([0], [alone])], own.actions.heads)
            behavior = ActorBehavior(encoder, team, own.tasks.goal_sources, history)
            members[agent] = Policy(policy.env_config, own, behavior)
            members[agent].goal_moves.copy_(policy.goal_moves)
    return {name: members[agent] for agent, name in enumerate(interface.team.names)}


def _team_actor(actors: list[GroupActor], groups: list[Group], interface: Interface) -> TeamActor:
    return TeamActor(
        actors, [_seats(group.agents, group.seats) for group in groups], interface.actions.heads
    )


def _seats(agents: list[int], seats: list[Seat]) -> Seats:
    seen, own, others = map(
        np.array, zip(*((one.seen, one.own, one.others) for one in seats), strict=True)
    )
    return Seats(agents, seen, own, others)
