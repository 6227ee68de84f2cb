"""The family of on-policy learners, which train on the rollouts of their current policy.

A family builds the policy, collector and sampler for one kind of learner, such as on-policy.
"""

from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any

from goalrl.core.errors import InputError
from goalrl.core.protocols import ExperienceSource, Problem, Sampler
from goalrl.goals.environment_spec import EnvironmentSpec
from goalrl.learners.base import AnyLearner
from goalrl.learners.families.base import CollectorSetup, Family, Update
from goalrl.learners.on_policy.direct import DirectStep
from goalrl.learners.on_policy.ppo import PPO
from goalrl.nn.policies.behavior import StochasticBehavior
from goalrl.replay.samplers.rollouts import RolloutSampler
from goalrl.replay.samplers.transitions import SamplerSetup
from goalrl.rollout.fragment_collector import FragmentCollector


class OnPolicyFamily(Family):
    """On-policy learners get the last cycle's steps as a `TrajectoryBatch`."""

    behavior_type = StochasticBehavior
    # The presets were tuned for learning from replay, and discovery's steps are off-policy.
    presets = frozenset()
    overlaps = False
    phase_before_updates = "two cycles of train.cycle_length steps in every environment"

    def make_collector(self, setup: CollectorSetup) -> ExperienceSource:
        """Return a collector that hands over each cycle's steps, even of unfinished episodes."""
        length, takes_turns = self.config.train.cycle_length, self.config.env.one_instance
        return FragmentCollector(setup.parts, setup.clock, length, takes_turns)

    def make_sampler(self, setup: SamplerSetup) -> Sampler[Any]:
        return RolloutSampler(setup)

    def make_update(self, learner: AnyLearner) -> Update:
        """Return the learner's update, with hand-written gradients where PPO has them."""
        if isinstance(learner, PPO) and DirectStep.suits(learner):
            return partial(learner.update_with, DirectStep(learner))
        return learner.update

    def check_config(self, problem: Problem[EnvironmentSpec]) -> None:
        """Raise InputError for a setting that needs older steps, or would lose the newest."""
        config, name = self.config, self.config.learner.name
        if config.replay.prioritized:
            raise InputError(f"replay.prioritized has no meaning for {name}, which is on policy.")
        if config.train.actors:
            raise InputError(
                f"actors have no meaning for {name}, which learns from its present policy's steps. "
                "Use --workers, whose ranks all collect and learn."
            )
        if config.env.control_period is not None:
            raise InputError(
                f"{name} learns in the midst of episodes, for which a robot with "
                "env.control_period cannot wait. Choose an off-policy learner."
            )
        rows = config.train.environments * config.train.cycle_length * (config.replay.history + 1)
        if config.replay.capacity < rows:
            raise InputError(f"replay.capacity must be at least {rows}, to hold a cycle's steps.")
        super().check_config(problem)

    def find_plugin_obstacles(self) -> Iterator[tuple[str, str]]:
        learner = self.config.learner
        if not learner.plan_batches().hindsight_goals:
            yield "relabeling", "with learner.hindsight_goals = 0"
        yield "goal_choice", f"for {learner.name}, which must act on the goal that it learns for"

    def find_priority_obstacle(self) -> str | None:
        return f"{self.config.learner.name} is on-policy"

    def find_unused_keys(self) -> Iterator[tuple[str, Sequence[str]]]:
        if self.env_spec.actions.discrete:
            yield "with discrete actions", ["deviation"]
        if not self.env_spec.tasks.goal_size:
            yield "without goals", ["hindsight_goals"]

    @classmethod
    def inherits(cls, key: str) -> bool:
        """Return True for the learner's name too, since no default learner has such an actor."""
        return key == "name" or super().inherits(key)
