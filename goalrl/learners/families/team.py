"""The family of multi-agent learners, which train all agents of a team from the same batches.

A family builds the policy, collector and sampler for one kind of learner, such as on-policy.
"""

from typing import Any

import torch

from goalrl.core.errors import InputError, suggest
from goalrl.core.protocols import Communicator, Problem, Sampler
from goalrl.curriculum.base import CurriculumConfig
from goalrl.goals.environment_spec import EnvironmentSpec
from goalrl.learners.base import AnyLearner
from goalrl.learners.families.agent_groups import Group, groups_of
from goalrl.learners.families.agent_slices import dimensions_of, presence_of
from goalrl.learners.families.base import Family, not_a_team
from goalrl.learners.families.network_factory import kernels_for
from goalrl.learners.registry import find_learner
from goalrl.learners.teams.base import ModelingLearner
from goalrl.learners.teams.team import TeamActor, TeamLearner
from goalrl.nn.encoders.encoder import Encoder
from goalrl.nn.policies.action_vectors import ActionVectors
from goalrl.replay.samplers.teams import TeamSampler
from goalrl.replay.samplers.transitions import SamplerSetup
from goalrl.rollout.policy import Policy
from goalrl.rollout.relay import RelayConfig
from goalrl.rollout.team_policy import TeamPolicy

SHARED_KEYS = (
    *("batch_size", "discount", "sign_batches"),
    *("sees_achieved_goal", "common_goal_scale", "memory"),
)
"""These `learner` keys shape the batches, so they have one value for all agents."""


class TeamFamily(Family):
    """A team gets a `TeamBatch`, and has one learner for each group of like agents."""

    # A team has no relay to discover.
    presets = Family.presets - {"discovery"}

    def make_policy(self) -> Policy:
        """Return a policy that acts for all agents."""
        config, env_spec = self.config, self.env_spec
        groups = groups_of(config, env_spec)
        actors = [
            find_learner(group.config.name).make_actor(group.config, group.networks(None, "cpu"))
            for group in groups
        ]
        behavior = self.behavior_type(
            self.make_encoder(),
            self._join_actors(actors, groups),
            env_spec.tasks.goal_sources,
            config.replay.history,
        )
        return TeamPolicy(config.env, env_spec, behavior, config.exploration.noop_action)

    def make_learner(
        self, encoder: Encoder, communicator: Communicator, noise: torch.Generator
    ) -> AnyLearner:
        """Return a learner that holds and updates the learners of all groups."""
        groups, train = groups_of(self.config, self.env_spec), self.config.train
        learners: list[Any] = [
            find_learner(group.config.name)(
                group.config,
                group.networks(kernels_for(group.config, train), train.device),
                communicator,
                noise,
            )
            for group in groups
        ]
        actor = self._join_actors([learner.actor for learner in learners], groups)
        owners = [agent for agent, layout in enumerate(groups[0].layouts) for _ in layout.entries]
        return TeamLearner(learners, actor, owners).to(train.device)

    def make_sampler(self, setup: SamplerSetup) -> Sampler[Any]:
        vectors = ActionVectors(dimensions_of(self.env_spec.actions))
        return TeamSampler(setup, vectors, presence_of(self.env_spec))

    @classmethod
    def check_agents(cls, name: str, env_id: str, env_spec: EnvironmentSpec, agents: Any) -> None:
        if env_spec.team is None:
            raise not_a_team(f"learner {name!r}", env_id, env_spec)

    def check_config(self, problem: Problem[EnvironmentSpec]) -> None:
        """Raise InputError for a table that is for one agent, or for agents that do not agree."""
        config, team = self.config, self.env_spec.team
        assert team is not None
        # Values are compared, since a stored config states every default.
        defaults: dict[str, list[Any]] = {
            "parts": [{}],
            "tasks": [{}],
            "relay": [RelayConfig(), RelayConfig(discovery_steps=0)],
            "curriculum": [CurriculumConfig()],
        }
        for table, allowed in defaults.items():
            if getattr(config, table) not in allowed:
                raise InputError(f"the {table} table has no meaning for a team. Leave it out.")
        for agent, learner in config.agents.items():
            if agent not in team.names:
                raise InputError(f"unknown agent {agent!r}. {suggest(agent, team.names)}")
            if config.states(f"agents.{agent}.imitation_weight"):
                raise InputError(f"imitation_weight has no meaning for {agent!r}. Leave it out.")
            for key in SHARED_KEYS:
                if getattr(learner, key) != getattr(config.learner, key):
                    raise InputError(
                        f"a team has one {key}. Set it as learner.{key}, not for {agent!r}."
                    )
        for learner in (config.learner, *config.agents.values()):
            if len(team.names) == 1 and issubclass(find_learner(learner.name), ModelingLearner):
                raise InputError(
                    f"{learner.name} models the other agents, and there are none. Use maddpg."
                )
        super().check_config(problem)

    @classmethod
    def inherits(cls, key: str) -> bool:
        """Return True for every key but `network`, since only the user may name code to run."""
        return key != "network"

    def _join_actors(self, actors: list[Any], groups: list[Group]) -> TeamActor:
        """Return the actor of the whole team, given the actor of each group."""
        return TeamActor(actors, [group.places() for group in groups], self.env_spec.actions.heads)
