"""A team's trained actors, which take and give dictionaries by agent."""

from collections.abc import Mapping
from typing import Any

from numpy.typing import ArrayLike

from goalrl.core.errors import InputError
from goalrl.goals.team import Agent
from goalrl.rollout.policy import Policy
from goalrl.spaces.flattening import layout_fault, value_fault

# PettingZoo lets an environment add this to its agents' observations.
_FOR_ALL = "common"


class TeamPolicy(Policy):
    def reset(self, max_steps: int | None = None) -> None:
        super().reset(max_steps)
        self._present: set[Agent] = set()
        self._left: set[Agent] = set()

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
        if not (
            isinstance(observation, Mapping) and observation.keys() <= {*team.agents, _FOR_ALL}
        ):
            raise InputError(
                f"a team's policy takes a dictionary of observations for {team.agents}."
            )
        if self.behavior.history > 1:
            self._check_whole_steps(set(observation))
        present = [agent in observation for agent in team.agents]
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

    def _check_whole_steps(self, present: set[Agent]) -> None:
        """No agent comes back within an episode, so one that does was asked for by itself."""
        if present & self._left:
            raise InputError(
                "a policy with a history counts each call as a step. Pass all agents at once, or "
                "load a policy for each, and call policy.reset() as each episode starts."
            )
        self._left |= self._present - present
        self._present = present
