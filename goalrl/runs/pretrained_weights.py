"""A new run may start with weights from elsewhere: a pretrained image encoder's, or a teacher's."""

from dataclasses import replace

from goalrl.config.draft import Draft
from goalrl.config.schema import Config
from goalrl.config.tables import merge
from goalrl.config.value_sources import IMPLIED
from goalrl.learners.base import AnyLearner
from goalrl.learners.continuous.dagger import DAgger
from goalrl.nn.encoders.pretrained_encoder import PretrainedEncoder
from goalrl.nn.networks.backbone import Backbone, find_architecture
from goalrl.rollout.policy import Policy
from goalrl.runs.teacher import start_from_teacher
from goalrl.storage.paths import user_path


def with_encoder_architecture(draft: Draft) -> Draft:
    """Return the draft with the timm model that `learner.image_encoder` stands for."""
    learner = draft.table.get("learner", {})
    if not isinstance(source := learner.get("image_encoder"), str):
        return draft
    if (folder := user_path(source)).is_dir():
        source = str(folder.resolve())
    # With --init, the weights are the earlier run's, and their folder may be gone.
    kept = learner.get("encoder_architecture") if draft.config.init.run else None
    found = {"image_encoder": source, "encoder_architecture": kept or find_architecture(source)}
    sources = {"learner.encoder_architecture": IMPLIED} | draft.sources
    return replace(draft, table=merge(draft.table, {"learner": found}), sources=sources)


def load_pretrained_weights(config: Config, policy: Policy, learner: AnyLearner) -> None:
    """Give a new run's policy and learner any weights that its config names."""
    if isinstance(learner, DAgger):
        start_from_teacher(config, policy, learner)
    elif isinstance(policy.encoder, PretrainedEncoder):
        policy.encoder.load_pretrained(str(config.learner.image_encoder))
    for backbone in (part for part in learner.modules() if isinstance(part, Backbone)):
        backbone.load_pretrained(str(config.learner.image_encoder))
    policy.acting.load_state_dict(learner.acting.state_dict())
