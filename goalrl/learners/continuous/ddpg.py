"""Deep deterministic policy gradient (DDPG) with goals. TD3 and D4PG are configs of it.

See Lillicrap et al. 2016, "Continuous Control with Deep Reinforcement Learning"; Fujimoto et al.
2018, "Addressing Function Approximation Error in Actor-Critic Methods"; and Barth-Maron et al.
2018, "Distributed Distributional Deterministic Policy Gradients".
"""

from typing import Annotated, Any, ClassVar

import torch
from pydantic import Field, NonNegativeFloat, PositiveInt
from torch import Tensor

from goalrl.learners.base import Networks
from goalrl.learners.continuous.actor_critic import ActorCritic, ActorCriticConfig
from goalrl.learners.values import DistributionConfig
from goalrl.nn.batch import Batch
from goalrl.nn.policies.actors import Actor, TanhActor

# As in TD3, whose noise of 0.2 is clipped at 0.5.
_MOST_DEVIATIONS = 2.5


class DDPGConfig(DistributionConfig, ActorCriticConfig):
    """These hyperparameters add an action penalty, gradient inversion and target smoothing.

    Attributes:
        action_l2: The weight of the L2 penalty on the mean squared action, in the actor's loss.
        inverted_gradients: Whether to scale the critic's gradient for each action entry by the
            fraction of the action range that is left in its direction. The actor keeps its tanh.
        target_noise: The standard deviation of the noise on the target action, for target policy
            smoothing. The noise is clipped at 2.5 standard deviations.
    """

    name: str = "ddpg"
    action_l2: NonNegativeFloat = 0.1
    inverted_gradients: bool = False
    target_noise: NonNegativeFloat = 0.0


class TD3Config(DDPGConfig):
    """TD3 defaults to twin critics, delayed actor updates and target policy smoothing."""

    name: str = "td3"
    critics: Annotated[int, Field(ge=2, le=100)] = 2
    actor_interval: PositiveInt = 2
    target_noise: NonNegativeFloat = 0.2


class D4PGConfig(DDPGConfig):
    """D4PG defaults to a categorical critic."""

    name: str = "d4pg"
    atoms: Annotated[int, Field(ge=2, le=1001)] = 51


class DDPG(ActorCritic[DDPGConfig]):
    """DDPG trains a deterministic actor, for continuous actions, to maximize its critic's value."""

    config_type = DDPGConfig
    defaults: ClassVar[dict[str, Any]] = {"exploration": {"noise": 0.2, "random_actions": 0.1}}

    @classmethod
    def make_actor(cls, config: DDPGConfig, networks: Networks) -> Actor:
        return TanhActor(networks.make(networks.feature_size, networks.action_size))

    def build(self, networks: Networks) -> None:
        super().build(networks)
        self.target_actor = self.make_target(self.actor)
        self.actor_optimizer = self.make_optimizer(self.actor.parameters())

    def critic_targets(self, batch: Batch) -> Tensor:
        actions = self.target_actor(batch.next_features)
        if self.config.target_noise:
            noise = torch.randn(actions.shape, generator=self.generator, device=actions.device)
            noise.clamp_(-_MOST_DEVIATIONS, _MOST_DEVIATIONS)
            actions = actions.add_(noise, alpha=self.config.target_noise).clamp_(-1, 1)
        return self.values.targets(batch, self.target_predictions(batch.next_features, actions))

    def actor_loss(self, batch: Batch) -> Tensor:
        """Return minus the value of the actor's actions, plus the L2 penalty on them."""
        actions = self.actor(batch.features)
        scored = _with_inverted_gradient(actions) if self.config.inverted_gradients else actions
        # The first of twins, as in TD3, or the mean of an ensemble.
        values = self.q_values(batch.features, scored, [0] if self.config.critics == 2 else None)
        return torch.sub(self.config.action_l2 * actions.square().mean(), values.mean())

    def update_actor(self, batch: Batch) -> dict[str, Tensor]:
        loss, imitation = self.actor_loss(batch), self.imitation_terms(batch)
        self.actor_optimizer.step(sum(imitation.values(), loss))
        return {"actor_loss": loss, **imitation}

    def update_targets(self) -> None:
        super().update_targets()
        self.target_actor.follow()


class TD3(DDPG):
    """TD3 is DDPG with twin critics, delayed actor updates and target policy smoothing."""

    config_type = TD3Config


class D4PG(DDPG):
    """D4PG is DDPG with a categorical critic, which learns the distribution of returns."""

    config_type = D4PGConfig


def _with_inverted_gradient(actions: Tensor) -> Tensor:
    """Return the actions, with each gradient scaled by the room left in its direction."""
    position = actions.detach()
    result = actions.clone()
    # The loss is -Q, so a negative gradient is a push upward.
    result.register_hook(
        lambda gradient: gradient * torch.where(gradient < 0, 1 - position, position + 1) / 2
    )
    return result
