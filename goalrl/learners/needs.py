"""What a learner declares about itself, so that checks and defaults never test its name."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from goalrl.replay.samplers.transitions import BatchPlan

__all__ = ["BatchPlan", "Footprint", "Inputs", "Needs"]


@dataclass(frozen=True)
class Needs:
    """A learner declares here what it needs and allows, whatever its hyperparameters."""

    any_actions: bool = False
    """If this is True, it takes both discrete and continuous actions."""
    takes_memory: bool = False
    """If this is True, it can have an LSTM."""
    shares_encoder: bool = False
    """If this is True, its networks can share one image encoder."""
    normalized_features: bool = True
    """If this is False, its features are not standardized."""
    takes_demonstrations: bool = False
    """If this is True, it has an `imitation_loss`."""
    required_settings: Mapping[str, Any] = field(default_factory=dict)
    """It works only with these values, by dotted key. A table stands for all its keys."""
    meaningless_keys: tuple[str, ...] = ()
    """It never reads these keys, so a user may not set them."""
    export_obstacle: str | None = None
    """This says why its policy cannot become an ONNX file, if it cannot."""
    expert_defaults: Mapping[str, Any] = field(default_factory=dict)
    """With these config tables, `goalrl expert` is known to train it steadily."""
    goal_defaults: Mapping[str, Any] = field(default_factory=dict)
    """These config tables override the usual defaults in an environment with goals."""
    stitching_defaults: Mapping[str, Any] = field(default_factory=dict)
    """These tables help it stitch a dataset's short episodes, where all goals are vectors."""


class Footprint(NamedTuple):
    """A footprint is a learner's use of memory, relative to an actor with twin critics."""

    weights: float = 1
    batch_rows: float = 1
    outputs: int = 1
    stored_for_an_action: int = 0
    """Each step in the replay buffer takes this many more bytes for each action."""

    def with_networks(self, count: int) -> "Footprint":
        """Return the footprint with `count` networks in place of the twin critics."""
        return self._replace(weights=max(count / 2, 1), batch_rows=max(count / 2, 1))


class Inputs(NamedTuple):
    """These facts about the networks' inputs let a config check its options."""

    observation_size: int
    """This size includes the history, and excludes images."""
    has_images: bool
    every_task_has_a_goal: bool
