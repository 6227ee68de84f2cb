"""Checks of the settings that say how networks see images, and what the actor may not see."""

from goalrl.config.schema import Config
from goalrl.core.errors import InputError
from goalrl.learners.families.base import Family
from goalrl.learners.families.distillation import DistillationFamily
from goalrl.learners.families.off_policy import OffPolicyFamily
from goalrl.nn.encoders.encoder import Encoder
from goalrl.rollout.privileged_keys import PrivilegedKeys


def check_image_settings(config: Config, family: Family) -> None:
    """Refuse an image encoder, shifts or privileged keys that this run could not use."""
    learner, env_spec, name = config.learner, family.env_spec, config.learner.name
    has_images = bool(env_spec.images or env_spec.goal_image)
    is_plain = family.encoder_type is Encoder and env_spec.team is None
    is_fine_tuned = learner.image_encoder is not None and not learner.freeze_encoder
    replays_steps = isinstance(family, OffPolicyFamily) or config.offline
    obstacles: dict[str, tuple[object, dict[str, object]]] = {
        "learner.privileged": (learner.privileged, {f"with {name}": not is_plain}),
        "learner.image_encoder": (
            learner.image_encoder,
            {
                "without images": not has_images,
                f"with {name}": not is_plain,
                "with learner.memory": learner.remembers,
                "unless it is frozen or shared": is_fine_tuned and not learner.shared_encoder,
            },
        ),
        "learner.shared_encoder": (
            learner.shared_encoder,
            {
                "without images": not has_images,
                f"with {name}": not family.learner_type.needs.shares_encoder,
                "with learner.memory": learner.remembers,
                "with learner.privileged, where the critics see no images": learner.privileged,
            },
        ),
        "replay.image_shift": (
            config.replay.image_shift,
            {
                "without images": not has_images,
                f"with {name}": not replays_steps,
                "with learner.memory": learner.remembers,
                "with a frozen encoder, which sees each frame once": learner.has_frozen_encoder,
            },
        ),
    }
    for key, (is_set, reasons) in obstacles.items():
        if is_set and (reason := next(filter(reasons.get, reasons), None)):
            raise InputError(f"{key} cannot be used {reason}.")
    PrivilegedKeys(env_spec, learner.privileged)
    _check_goal_picture(config, family)


def _check_goal_picture(config: Config, family: Family) -> None:
    """Refuse hindsight goals where the goal is a scene's picture, which would not follow them."""
    vision = config.scene and config.scene.vision
    if not (vision and vision.goal_picture):
        return
    relabels = any(share for _, share in config.replay.relabel)
    if relabels or not isinstance(family, DistillationFamily):
        raise InputError(
            "scene.vision.goal_picture does not go with HER, since a hindsight goal has no "
            "picture. Train without it, and then run goalrl distill RUN --goal-picture."
        )
