"""The family of off-policy learners for which a tutor's feedback takes the place of rewards.

A family builds the policy, collector and sampler for one kind of learner, such as on-policy.
"""

from collections.abc import Iterator

from goalrl.core.errors import InputError
from goalrl.core.protocols import ExperienceSource, Problem
from goalrl.core.random_streams import Stream
from goalrl.goals.environment_spec import EnvironmentSpec
from goalrl.imitation.feedback import COMMENTATOR, FeedbackSource
from goalrl.learners.families.base import CollectorSetup
from goalrl.learners.families.off_policy import OffPolicyFamily
from goalrl.rollout.collector import Collector


class FeedbackFamily(OffPolicyFamily):
    """A scripted or human tutor labels the steps of these learners as they are collected."""

    # Nobody comments on discovery's random steps.
    presets = OffPolicyFamily.presets - {"discovery"}
    # A tutor must see the effect of its comments as soon as possible.
    overlaps = False

    def make_collector(self, setup: CollectorSetup) -> ExperienceSource:
        """Return a collector whose steps carry the tutor's labels."""
        collector = super().make_collector(setup)
        assert isinstance(collector, Collector)
        commentator, random = setup.problem.published(COMMENTATOR), setup.streams[Stream.TUTOR]
        tasks = self.env_spec.tasks
        return FeedbackSource(collector, self.config.feedback, commentator, tasks, random)

    def check_config(self, problem: Problem[EnvironmentSpec]) -> None:
        """Raise InputError unless a tutor can follow the episodes and comment on them."""
        config = self.config
        if config.env.control_period is not None:
            raise InputError("feedback sets its own pace. Leave out env.control_period.")
        if problem.published(COMMENTATOR) is None:
            raise InputError(
                f"{config.learner.name} learns from a tutor's feedback, and {config.env.id} "
                f"publishes no `{COMMENTATOR}` for a tutor to follow it by. Choose another learner."
            )
        for key, required in (("environments", 1), ("actors", 0)):
            if config.feedback.tutor == "keyboard" and getattr(config.train, key) != required:
                raise InputError(f"with the keyboard, train.{key} must be {required}.")

    def find_plugin_obstacles(self) -> Iterator[tuple[str, str]]:
        yield from super().find_plugin_obstacles()
        yield "bonus", f"for {self.config.learner.name}, which learns from feedback"
