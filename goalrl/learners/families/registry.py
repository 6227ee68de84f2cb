"""The built-in families by name, and how to find a learner's family.

A family builds the policy, collector and sampler for one kind of learner, such as on-policy.
"""

from goalrl.core.errors import InputError, suggest
from goalrl.goals.environment_spec import EnvironmentSpec
from goalrl.learners.families.base import Family
from goalrl.learners.families.distillation import DistillationFamily
from goalrl.learners.families.feedback import FeedbackFamily
from goalrl.learners.families.off_policy import OffPolicyFamily
from goalrl.learners.families.on_policy import OnPolicyFamily
from goalrl.learners.families.run_config import RunConfig
from goalrl.learners.families.search import SearchFamily
from goalrl.learners.families.team import TeamFamily
from goalrl.learners.registry import find_learner

FAMILIES: dict[str, type[Family]] = {
    "off-policy": OffPolicyFamily,
    "feedback": FeedbackFamily,
    "on-policy": OnPolicyFamily,
    "search": SearchFamily,
    "team": TeamFamily,
    "distillation": DistillationFamily,
}


def find_family(learner_name: str) -> type[Family]:
    """Return the class that builds the named learner's policy, collector and sampler.

    This is its family: one of `FAMILIES`, or a user's `Family`.
    """
    family = find_learner(learner_name).family
    if not isinstance(family, str):
        return family
    if family not in FAMILIES:
        raise InputError(
            f"{learner_name} has the unknown family {family!r}. {suggest(family, FAMILIES)}"
        )
    return FAMILIES[family]


def make_family(config: RunConfig, env_spec: EnvironmentSpec) -> Family:
    """Return the object that builds this run's policy, learner, collector and sampler.

    This is the learner's family, which also checks that the config suits that kind of learner.
    """
    return find_family(config.learner.name)(config, env_spec)
