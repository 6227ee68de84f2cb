"""Tabular Q-learning from a replay buffer (Watkins and Dayan 1992, "Q-learning")."""

from collections.abc import Iterator, Sequence
from typing import Annotated, Any, ClassVar, Self

import numpy as np
import torch
from pydantic import Field, model_validator
from torch import Tensor

from goalrl.learners.base import Learner, LearnerConfig, Networks
from goalrl.learners.needs import Needs
from goalrl.learners.values import CriticLoss
from goalrl.nn.batch import Batch
from goalrl.nn.networks.table import Table, digests
from goalrl.nn.policies.actors import Actor, ValueActor
from goalrl.nn.policies.masks import masked

_FOR_NETWORKS = ("network", "layer_norm", "gradient_clip", "weight_decay", "schedule")


class TabularConfig(LearnerConfig):
    """These hyperparameters set the step size, and how many states the table holds.

    Attributes:
        step_size: The step size of Q-learning, which takes the place of `learner.learning_rate`.
        table_size: The number of rows of the table, one for each distinct state, goal and task. The
            run stops if it needs more.
    """

    name: str = "tabular"
    step_size: Annotated[float, Field(gt=0, le=1)] = 0.5
    table_size: Annotated[int, Field(gt=0, le=10**7)] = 50_000

    @model_validator(mode="after")
    def _check_options(self) -> Self:
        """Refuse options that only a network can use."""
        for key in _FOR_NETWORKS:
            if getattr(self, key) != LearnerConfig.model_fields[key].default:
                raise ValueError(f"{key} is for networks, and tabular has none.")
        return self

    def find_unused_keys(self) -> Iterator[tuple[str, Sequence[str]]]:
        yield from super().find_unused_keys()
        yield "in a table", ("hidden_sizes", "learning_rate", "schedule_warmup")
        yield "in a table", ("target_rate", "target_interval")


class Tabular(Learner[TabularConfig]):
    """This learner keeps action values in a table, with a row for each distinct input."""

    config_type = TabularConfig
    discrete = multi_discrete = True
    gives_errors = True
    needs = Needs(
        normalized_features=False,
        required_settings={"train.device": "cpu"},
        export_obstacle="a tabular policy looks up digests of its states, which ONNX cannot.",
    )
    defaults: ClassVar[dict[str, Any]] = {"exploration": {"random_actions": 0.2}}

    @classmethod
    def make_actor(cls, config: TabularConfig, networks: Networks) -> Actor:
        table = Table(config.table_size, networks.action_size)
        return ValueActor(table, networks.heads, temperature=0)

    def build(self, networks: Networks) -> None:
        self._heads = networks.heads

    def update(self, batch: Batch) -> dict[str, Tensor]:
        """Move each entry `step_size` of the way to the weighted mean of its rows' targets."""
        table, heads = self.actor.network, self._heads
        assert isinstance(table, Table)
        targets = batch.targets(
            heads.highest(masked(table(batch.next_features), batch.next_allowed))
        )
        errors = targets - heads.chosen(present := table(batch.features), batch.actions)
        if heads.count > 1:
            batch = batch.weighted(heads.relevance(masked(present, batch.allowed), batch.actions))
        weights = torch.ones_like(errors) if batch.weights is None else batch.weights
        taken = heads.columns(batch.actions)
        local = digests(batch.features), *(row.numpy() for row in (taken, errors, weights))
        # Every rank makes every rank's changes, which is less to send than a whole table.
        keys, columns, all_errors, all_weights = (
            np.concatenate(column) for column in zip(*self._communicator.gather(local), strict=True)
        )
        places = table.rows(keys.tolist()).numpy()[:, None] * table.values.shape[1] + columns
        entries, groups = np.unique(places.ravel(), return_inverse=True)
        all_errors, all_weights = all_errors.repeat(heads.count), all_weights.repeat(heads.count)
        means = np.bincount(groups, all_errors * all_weights) / np.bincount(groups, all_weights)
        table.values.numpy().reshape(-1)[entries] += self.config.step_size * means
        return CriticLoss(batch.mean(errors.square()), errors).logged()
