"""The base of the actor-critic learners for continuous actions: critics and the update order."""

from abc import abstractmethod
from collections.abc import Iterator, Sequence
from typing import Annotated, Literal, Self, TypeVar

import torch
from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveInt, model_validator
from torch import Tensor, nn

from goalrl.core.errors import InputError
from goalrl.learners.base import Learner, Networks
from goalrl.learners.critics import Critic, Decomposed, Distance, MetricResidual
from goalrl.learners.imitation import cloning_loss
from goalrl.learners.needs import Footprint, Inputs, Needs
from goalrl.learners.values import CriticLoss, OffsetValues, ShareValues, Values, ValuesConfig
from goalrl.nn.batch import Batch, ImitationBatch
from goalrl.nn.targets import frozen

Group = Annotated[tuple[NonNegativeInt, ...], Field(min_length=1)]
_DISTANCE_CRITICS = {"metric-residual": OffsetValues, "distance": ShareValues}


class ActorCriticConfig(ValuesConfig):
    """These hyperparameters choose the kind and the number of the critics.

    Attributes:
        critic: The architecture of the critic. `"plain"` is an MLP, `"decomposed"` has one network
            for each group of observation entries, `"metric-residual"` is a metric residual network
            (MRN), and `"distance"` measures the distance between two embeddings.
        critic_groups: The groups of a `"decomposed"` critic, each as a list of indices into the
            observation, or of a scene's names for them.
        critics: The number of critics. With more than 2, the actor maximizes their mean, and MPO's
            actor uses the target value. Together with `train.updates_per_step` above 1, that gives
            REDQ (Chen et al. 2021).
        target_critics: A target is the minimum over this many target critics, which are drawn at
            random for each update.
        actor_interval: The number of critic updates for each update of the actor.
        goal_prediction_weight: The weight of an auxiliary loss, by which a shared image encoder
            learns to predict the achieved goal. It applies where goals are vectors.
    """

    critic: Literal["plain", "decomposed", "metric-residual", "distance"] = "plain"
    critic_groups: tuple[Group, ...] = ()
    critics: Annotated[int, Field(gt=0, le=100)] = 1
    target_critics: PositiveInt = 2
    actor_interval: PositiveInt = 1
    goal_prediction_weight: NonNegativeFloat = 5.0

    @model_validator(mode="after")
    def _check_critic(self) -> Self:
        """Refuse critic options that do not go together."""
        if (self.critic == "decomposed") != bool(self.critic_groups):
            raise ValueError(
                'critic = "decomposed" and critic_groups, such as [[0, 1], [2, 3]], go together.'
            )
        if self.target_critics > max(self.critics, 2):
            raise ValueError("target_critics cannot be more than critics.")
        if self.critic != "plain" and self.remembers:
            raise ValueError('memory needs critic = "plain", since the others split the features.')
        if self.critic in _DISTANCE_CRITICS and self.make_values().size > 1:
            raise ValueError(f'critic = "{self.critic}" gives one distance, so atoms must be 1.')
        return self

    def find_unused_keys(self) -> Iterator[tuple[str, Sequence[str]]]:
        yield from super().find_unused_keys()
        if self.critics == 1:
            yield "with one critic", ["target_critics"]
        if not self.shared_encoder:
            yield "without learner.shared_encoder", ["goal_prediction_weight"]

    def check_inputs(self, inputs: Inputs) -> None:
        if self.critic != "plain" and inputs.has_images:
            raise InputError(f"learner.critic = {self.critic!r} takes no images.")
        if self.critic in _DISTANCE_CRITICS and not inputs.every_task_has_a_goal:
            raise InputError(f"learner.critic = {self.critic!r} needs a goal for every task.")
        if (last := max(map(max, self.critic_groups), default=-1)) >= inputs.observation_size:
            raise InputError(
                f"learner.critic_groups has the index {last}, but the observation has "
                f"{inputs.observation_size} entries."
            )

    def estimate_footprint(self) -> Footprint:
        return super().estimate_footprint().with_networks(self.critics)


ConfigType = TypeVar("ConfigType", bound=ActorCriticConfig)


class ActorCritic(Learner[ConfigType]):
    """An update trains the critics, then the actor if it is due, then the target networks."""

    gives_errors = True
    needs = Needs(takes_demonstrations=True, takes_memory=True, shares_encoder=True)

    def build(self, networks: Networks) -> None:
        config = self.config
        kind = _DISTANCE_CRITICS.get(config.critic)
        self.values: Values = kind(config.huber_delta) if kind else config.make_values()
        self.critic = Critic(self._make_critic(networks) for _ in range(config.critics))
        self.target_critic = self.make_target(self.critic)
        self.goal_predictor = networks.goal_predictor if config.goal_prediction_weight else None
        trained = nn.ModuleList(filter(None, (self.critic, self.goal_predictor)))
        self.critic_optimizer = self.make_optimizer(self.with_shared(trained))

    @abstractmethod
    def critic_targets(self, batch: Batch) -> Tensor:
        """Return the critics' regression targets. This runs without gradients."""

    @abstractmethod
    def update_actor(self, batch: Batch) -> dict[str, Tensor]:
        """Take one gradient step for the actor, and return the scalars to log."""

    def update_targets(self) -> None:
        """Move the target networks toward the trained ones."""
        self.target_critic.follow()

    def update(self, batch: Batch) -> dict[str, Tensor]:
        loss, auxiliary = self.critic_loss(batch), self._goal_prediction_terms(batch)
        self.critic_optimizer.step(sum(auxiliary.values(), loss.mean))
        if batch.features.requires_grad:
            batch = batch._replace(features=batch.features.detach())
        metrics = self.update_actor(batch) if self.actor_is_due else {}
        self.update_targets()
        return loss.logged() | auxiliary | metrics

    def critic_loss(self, batch: Batch) -> CriticLoss:
        """Return the critics' temporal-difference loss, and each row's error."""
        self.values.set_range(batch.value_range)
        with torch.no_grad():
            targets = self.critic_targets(batch)
        return self.values.loss(batch, self.critic(batch.features, batch.actions), targets)

    @property
    def actor_is_due(self) -> bool:
        """Return whether the actor trains in this update, given `actor_interval`."""
        interval = self.config.actor_interval
        return interval == 1 or self.critic_optimizer.count % interval == 0

    def draw_target_critics(self) -> list[int] | None:
        """Return a random subset of the target critics, or None for all.

        This follows REDQ (Chen et al. 2021, "Randomized Ensembled Double Q-Learning").
        """
        count, wanted = self.config.critics, self.config.target_critics
        if count <= wanted:
            return None
        order = torch.randperm(count, generator=self.generator, device=self.generator.device)
        return order[:wanted].tolist()

    def target_predictions(self, features: Tensor, actions: Tensor) -> Tensor:
        """Return the lowest prediction among `target_critics` of the target networks."""
        outputs = self.target_critic(features, actions, chosen=self.draw_target_critics())
        predictions = self.values.prediction(outputs)
        return predictions[0] if self.config.critics == 1 else self.values.lowest(predictions)

    def q_values(
        self, features: Tensor, actions: Tensor, chosen: list[int] | None = None
    ) -> Tensor:
        """Return the critics' values as [members, rows], with gradients for actions alone."""
        with frozen(self.critic):
            values: Tensor = self.values(self.critic(features, actions, chosen=chosen))
        return values

    def estimate_values(self, batch: Batch) -> Tensor:
        return self.q_values(batch.features, batch.actions).mean(dim=0)

    def imitation_loss(self, imitated: ImitationBatch) -> Tensor:
        return cloning_loss(imitated, self.actor(imitated.features), self.q_values)

    def held_out_losses(self, batch: Batch) -> dict[str, Tensor]:
        return super().held_out_losses(batch) | {"critic_loss": self.critic_loss(batch).mean}

    def _goal_prediction_terms(self, batch: Batch) -> dict[str, Tensor]:
        """Return the weighted loss of predicting the achieved goal by name, or nothing."""
        if self.goal_predictor is None:
            return {}
        loss = self.goal_predictor(batch.features, batch.achieved_goals)
        return {"goal_prediction_loss": self.config.goal_prediction_weight * loss}

    def _make_critic(self, networks: Networks) -> nn.Module:
        """Return one critic network of the kind that `learner.critic` names."""
        config, outputs = self.config, self.values.size
        if config.critic == "plain":
            return networks.make(networks.feature_size + networks.action_size, outputs)
        if config.critic == "metric-residual":
            return MetricResidual(networks)
        if config.critic == "distance":
            return Distance(networks, networks.action_size)
        return Decomposed(networks, config.critic_groups, config.hidden_sizes, outputs)
