"""MuZero with reanalysis and with goals.

See Schrittwieser et al. 2020, "Mastering Atari, Go, Chess and Shogi by Planning with a Learned
Model". The consistency loss is from Ye et al. 2021, "Mastering Atari Games with Limited Data".
"""

import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Annotated, Any, ClassVar, NamedTuple, Self

import torch
from pydantic import Field, NonNegativeFloat, PositiveFloat, PositiveInt
from torch import Tensor
from torch.nn import functional

from goalrl.core.settings import Share
from goalrl.learners.base import Learner, LearnerConfig, Networks, Sizes
from goalrl.learners.muzero.behavior import ModelActor, draw_noise
from goalrl.learners.muzero.model import Model
from goalrl.learners.muzero.search import Selection, Settings, search
from goalrl.learners.needs import BatchPlan, Footprint, Needs
from goalrl.nn.batch import UnrollBatch
from goalrl.nn.policies.behavior import MOST_SIMULATIONS


class MuZeroConfig(LearnerConfig):
    """These hyperparameters set the model's size, the unroll length and the search.

    Attributes:
        latent_size: The size of the learned latent state, not counting the achieved goal.
        atoms: The number of atoms of the categorical values and rewards. They span the possible
            returns on a square-root scale.
        unroll_steps: The number of steps for which the model is unrolled in an update.
        consistency_weight: The weight of the consistency loss, which is the squared distance
            between an unrolled latent state and that of the real observation.
        reanalyzed_share: The fraction of each minibatch that is reanalyzed, which means searched
            again with the target networks. A lower value is faster.
        simulations: The number of simulations of the tree search, for each action and each
            reanalyzed state. It is at most 10,000.
        selection: The search algorithm. `"gumbel"` is Gumbel search with sequential halving
            (Danihelka et al. 2022), which needs few simulations. `"puct"` is pUCT with Dirichlet
            noise at the root, which needs about 50.
        considered_actions: The largest number of actions that Gumbel search tries at the root. The
            search looks more than one step ahead only if there are more simulations than actions to
            try.
        temperature: The exploration temperature. It scales the Gumbel noise, and pUCT samples
            actions in proportion to visits^(1/temperature). With several actor processes, their
            temperatures are spread evenly from this value down to a tenth of it.
    """

    name: str = "muzero"
    hidden_sizes: Sizes = (128, 128)
    batch_size: Annotated[int, Field(gt=0, le=2**20)] = 64
    target_interval: PositiveInt = 1
    gradient_clip: PositiveFloat | None = 10.0
    latent_size: Annotated[int, Field(ge=2, le=4096)] = 32
    atoms: Annotated[int, Field(ge=2, le=1001)] = 31
    unroll_steps: Annotated[int, Field(gt=0, le=100)] = 5
    consistency_weight: NonNegativeFloat = 2.0
    reanalyzed_share: Share = 1.0
    simulations: Annotated[int, Field(gt=0, le=MOST_SIMULATIONS)] = 8
    selection: Selection = "gumbel"
    considered_actions: Annotated[int, Field(ge=2, le=1024)] = 8
    temperature: NonNegativeFloat = 1.0

    def find_unused_keys(self) -> Iterator[tuple[str, Sequence[str]]]:
        yield from super().find_unused_keys()
        if self.selection != "gumbel":
            yield "without Gumbel selection", ["considered_actions"]

    def of_actor(self, index: int, actors: int) -> Self:
        """Return the config with a temperature that falls to a tenth over the actor ranks."""
        share = 1 - 0.9 * index / max(actors - 1, 1)
        return self.model_copy(update={"temperature": share * self.temperature})

    def plan_batches(self) -> BatchPlan:
        return super().plan_batches()._replace(sequence_length=self.unroll_steps)

    def estimate_footprint(self) -> Footprint:
        # A node of a tree takes about a tenth of what a row takes in the networks.
        return Footprint(
            batch_rows=(self.unroll_steps + 1) * (1 + self.simulations / 10), stored_for_an_action=5
        )

    def architecture_keys(self, stored: Mapping[str, Any]) -> list[str]:
        return [*super().architecture_keys(stored), "latent_size", "atoms"]


class Targets(NamedTuple):
    """These targets are [positions, rows, ...]. A policy of zeros gives no gradient."""

    policies: Tensor
    values: Tensor


class MuZero(Learner[MuZeroConfig, UnrollBatch]):
    """MuZero learns a latent model of rewards and values, and acts by tree search in it."""

    config_type = MuZeroConfig
    discrete = gives_errors = True
    family = "search"
    needs = Needs(
        # Discovery's steps have no search.
        required_settings={"relay.discovery_steps": 0},
        meaningless_keys=("learner.imitation_weight",),
        goal_defaults={"replay": {"n_step": 1}},
    )
    defaults: ClassVar[dict[str, Any]] = {
        "exploration": {"random_actions": 0.05},
        "replay": {"n_step": 5},
        "train": {"updates_per_step": 0.2, "environments": 8},
    }
    actor: ModelActor

    @classmethod
    def make_actor(cls, config: MuZeroConfig, networks: Networks) -> ModelActor:
        model = Model(networks, config.latent_size, config.atoms, config.discount)
        settings = Settings(config.simulations, config.selection, config.considered_actions)
        return ModelActor(model, settings, config.temperature)

    def build(self, networks: Networks) -> None:
        self.target = self.make_target(self.actor.network)
        self.optimizer = self.make_optimizer(self.actor.parameters())

    def targets(self, batch: UnrollBatch) -> Targets:
        """Return the policy and value targets, with `reanalyzed_share` of them searched anew.

        Stored actions and searches were for the step's original goal. This runs without gradients.
        """
        model: Any = self.target.network
        ahead = batch.ahead.flatten(0, 1)
        returns = model.predict(model.represent(ahead), model.goal_features(ahead)).returns
        later = model.expected(returns[:, 0]).view_as(batch.returns)
        values = torch.addcmul(batch.returns, batch.ahead_discounts, later)
        policies = batch.policies * batch.same_goal[..., None]
        if rows := math.ceil(self.config.reanalyzed_share * values.shape[1]):
            features, allowed = batch.features[:, :rows].flatten(0, 1), None
            if batch.allowed is not None:
                allowed = batch.allowed[:, :rows].flatten(0, 1).cpu().numpy()
            shape = len(features), model.choices
            noise = draw_noise(self.generator, shape, self.config.temperature)
            roots, dynamics = model.for_search(features)
            found = search(roots, dynamics, self.actor.settings, allowed, noise)
            fresh, searched = (
                torch.from_numpy(array).to(values).unflatten(0, (-1, rows)) for array in found[1:]
            )
            policies[:, :rows] = fresh
            values[:, :rows] = values[:, :rows].where(batch.same_goal[:, :rows], searched)
        return Targets(policies * batch.acted[..., None], values * batch.acted)

    def losses(self, batch: UnrollBatch, targets: Targets) -> dict[str, Tensor]:
        """Unroll the model, and return each loss as [positions, rows], with the rows' errors."""
        model, shape = self.actor.network, batch.acted.shape
        states = [model.represent(batch.features[0])]
        for actions in batch.actions:
            # Half of the gradient passes on, so that its size does not grow with the unroll.
            states.append(model.advance((states[-1] + states[-1].detach()) / 2, actions))
        imagined, goal_features = torch.cat(states), model.goal_features(batch.features[0])
        policy, returns, goes_on = model.predict(imagined, goal_features.repeat(len(states), 1))
        with torch.no_grad():
            seen = model.represent(batch.features.flatten(0, 1))
            atoms = model.as_atoms(torch.stack([targets.values, batch.rewards], dim=-1))
            errors = model.expected(returns[: shape[1], 0]) - targets.values[0]
        value, reward = -(atoms.view_as(returns) * returns.log_softmax(dim=-1)).sum(dim=-1).T
        ending = functional.binary_cross_entropy_with_logits(
            goes_on, batch.goes_on.ravel(), reduction="none"
        )
        achieved, learned = (imagined - seen).square().tensor_split([model.goal_size], dim=1)
        drift = achieved.sum(dim=1) + learned.mean(dim=1)
        # The last state of an episode that was cut off has no known value.
        valued = batch.acted | (batch.arrived & (batch.goes_on == 0))
        return {
            "actor_loss": -(targets.policies * policy.log_softmax(dim=1).view(*shape, -1)).sum(-1),
            "critic_loss": value.view(shape) * valued,
            "reward_loss": (reward + ending).view(shape) * batch.arrived,
            "consistency_loss": drift.view(shape) * batch.arrived,
            "errors": errors,
        }

    def update(self, batch: UnrollBatch) -> dict[str, Tensor]:
        target: Any = self.target.network
        self.actor.network.widen(batch.value_range)
        target.support.copy_(self.actor.network.support)
        with torch.no_grad():
            targets = self.targets(batch)
        losses = self.losses(batch, targets)
        errors = losses.pop("errors")
        means = {name: (loss * batch.weights).mean() for name, loss in losses.items()}
        weights = {"consistency_loss": self.config.consistency_weight}
        self.optimizer.step(
            torch.stack([weights.get(name, 1) * means[name] for name in means]).sum()
        )
        self.target.follow()
        return means | {"errors": errors}
