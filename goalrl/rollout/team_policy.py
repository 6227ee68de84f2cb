"""A team's trained actors, which take and give dictionaries by agent."""

from collections.abc import Mapping
from typing import Any

from numpy.typing import ArrayLike

from goalrl.core.errors import InputError
from goalrl.goals.team import Agent
from goalrl.rollout.policy import Policy
from goalrl.spaces.flattening import layout_fault, value_fault


class TeamPolicy(Policy):
    def __call__(
        self,
        observation: Any,
        task: str | None = None,
        goal: ArrayLike | None = None,
        *,
        info: Mapping[str, Any] | None = None,
    ) -> dict[Agent, Any]:
        """An action for each agent that has an observation, and from that one alone."""
        team = self.interface.team
        assert team is not None
        is_table = isinstance(observation, Mapping)
        present = [is_table and agent in observation for agent in team.agents]
        if not any(present) and not (is_table and not observation):
            raise InputError(
                f"a team's policy takes a dictionary of observations for {team.agents}."
            )
        for agent, space in zip(team.agents, team.spaces, strict=True):
            if agent in observation and (
                fault := layout_fault(space, observation[agent])
                or value_fault(space, observation[agent])
            ):
                raise InputError(f"{agent!r} cannot act: its {fault}.")
        actions = super().__call__(team.joined(observation, present), task, goal, info=info)
        return {
            agent: own
            for agent, own in zip(team.agents, actions, strict=True)
            if agent in observation
        }
