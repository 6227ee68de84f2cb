"""What a critic's outputs stand for, and how they are fitted to targets.

A *prediction* is a value, or a distribution of returns, along the last axis.
"""

import warnings
from collections.abc import Mapping
from typing import Annotated, Any, NamedTuple, Self

import torch
from pydantic import Field, PositiveFloat, model_validator
from torch import Tensor, nn
from torch.nn import functional

from goalrl.learners.base import LearnerConfig
from goalrl.learners.needs import Footprint
from goalrl.nn.batch import Batch

Return = Annotated[float, Field(ge=-1e30, le=1e30)]


class ValuesConfig(LearnerConfig):
    """This is the config of a learner whose critic may use the Huber loss.

    Attributes:
        huber_delta: If this is set, the critic uses the Huber loss, which grows only linearly for
            errors beyond this size.
    """

    huber_delta: PositiveFloat | None = None

    def make_values(self) -> "Values":
        """Return the module that interprets the critic's outputs."""
        return Values(self.huber_delta)


class DistributionConfig(ValuesConfig):
    """This is the config of a learner whose critic may be categorical.

    Attributes:
        atoms: The number of atoms of the critic. Above 1, the critic is categorical, as in C51
            (Bellemare et al. 2017), and prioritized replay uses the KL divergence as a sample's
            error.
        support: The lowest and the highest atom of a categorical critic, as `[low, high]`, in
            returns after goalrl's reward scaling. By default the atoms span all possible returns.
            Set it if rare, large rewards would spread them too thinly.
    """

    atoms: Annotated[int, Field(gt=0, le=1001)] = 1
    support: tuple[Return, Return] | None = None

    @model_validator(mode="after")
    def _check_distribution(self) -> Self:
        """Refuse options that do not go with the number of atoms."""
        if self.atoms > 1 and self.huber_delta is not None:
            raise ValueError("huber_delta does not go with atoms, whose loss is a cross-entropy.")
        if self.support is not None and (self.atoms == 1 or self.support[0] >= self.support[1]):
            raise ValueError("support needs atoms above 1, and a low end below its high end.")
        return self

    def make_values(self) -> "Values":
        return super().make_values() if self.atoms == 1 else Distribution(self.atoms, self.support)

    def estimate_footprint(self) -> Footprint:
        return super().estimate_footprint()._replace(outputs=self.atoms)

    def architecture_keys(self, stored: Mapping[str, Any]) -> list[str]:
        return super().architecture_keys(stored) + ["support"] * (stored.get("atoms", 1) > 1)


class CriticLoss(NamedTuple):
    """This is a critic's loss on a batch, with the errors that become priorities."""

    mean: Tensor
    errors: Tensor
    """There is one for each row, after an axis for the critics if there are several."""

    def logged(self) -> dict[str, Tensor]:
        """Return the entries that `Learner.update` returns for the critic."""
        return {"critic_loss": self.mean, "errors": self.errors}


class Values(nn.Module):
    """This interprets a critic with one output, which is the value."""

    size = 1

    def __init__(self, huber_delta: float | None = None) -> None:
        super().__init__()
        self._huber_delta = huber_delta

    def forward(self, outputs: Tensor) -> Tensor:
        """Return the values that a critic's outputs stand for."""
        return self.mean(self.prediction(outputs))

    def set_range(self, value_range: tuple[float, float]) -> None:
        """Adapt to the range of possible returns. A learner calls this before each use."""

    def prediction(self, outputs: Tensor) -> Tensor:
        """Return the predictions that a critic's outputs stand for."""
        return outputs

    def mean(self, predictions: Tensor) -> Tensor:
        """Return each prediction's expected value."""
        return predictions.squeeze(-1)

    def pooled(self, outputs: Tensor) -> Tensor:
        """Reduce [rows, heads, size] to the outputs whose prediction is the heads' mean."""
        return outputs.mean(dim=1)

    def lowest(self, predictions: Tensor) -> Tensor:
        """Return, for each row, the prediction of the critic with the lowest value."""
        return predictions.amin(dim=0)

    def targets(self, batch: Batch, next_predictions: Tensor) -> Tensor:
        """Return the bootstrapped targets, given the predictions for the next states."""
        return batch.targets(self.mean(next_predictions))

    def loss(self, batch: Batch, outputs: Tensor, targets: Tensor) -> CriticLoss:
        """Return the loss of the outputs against the targets, with importance weights."""
        errors, delta = self(outputs) - targets, self._huber_delta
        if delta is None:
            return CriticLoss(batch.mean(errors.square()), errors)
        # Twice the usual form, so that small errors cost what they do without it.
        losses = 2 * functional.huber_loss(errors, torch.zeros_like(errors), "none", delta)
        return CriticLoss(batch.mean(losses), errors)


class OffsetValues(Values):
    """This interprets one output as the value minus the highest possible return."""

    ceiling: Tensor

    def __init__(self, huber_delta: float | None = None) -> None:
        super().__init__(huber_delta)
        self.register_buffer("ceiling", torch.zeros(()))

    def set_range(self, value_range: tuple[float, float]) -> None:
        self.ceiling.fill_(value_range[1])

    def prediction(self, outputs: Tensor) -> Tensor:
        return outputs + self.ceiling


class ShareValues(OffsetValues):
    """This interprets one output as that same offset, as a fraction of the range of returns."""

    span: Tensor

    def __init__(self, huber_delta: float | None = None) -> None:
        super().__init__(huber_delta)
        self.register_buffer("span", torch.ones(()))

    def set_range(self, value_range: tuple[float, float]) -> None:
        super().set_range(value_range)
        self.span.fill_(value_range[1] - value_range[0])

    def prediction(self, outputs: Tensor) -> Tensor:
        return super().prediction(self.span * outputs)


class Distribution(Values):
    """This interprets the outputs as logits of evenly spaced returns, as in C51.

    See Bellemare et al. 2017, "A Distributional Perspective on Reinforcement Learning".
    """

    support: Tensor

    def __init__(self, atoms: int, fixed: tuple[float, float] | None) -> None:
        super().__init__()
        self.size = atoms
        self._fixed = fixed
        low, high = fixed or (-1, 0)
        self.register_buffer("support", torch.linspace(low, high, atoms))

    def set_range(self, value_range: tuple[float, float]) -> None:
        low, high = value_range
        if self._fixed is None and low < high:
            torch.linspace(low, high, self.size, out=self.support)
        elif self._fixed and low < high and (self._fixed[0] >= high or self._fixed[1] <= low):
            warnings.warn(
                "learner.support lies outside the returns that the learner has seen, which are "
                "shifted so that delaying the end gains nothing. Leave it out to follow them.",
                stacklevel=1,
            )

    def prediction(self, outputs: Tensor) -> Tensor:
        return outputs.softmax(dim=-1)

    def mean(self, predictions: Tensor) -> Tensor:
        return predictions @ self.support

    def pooled(self, outputs: Tensor) -> Tensor:
        return outputs.log_softmax(dim=-1).logsumexp(dim=1)

    def lowest(self, predictions: Tensor) -> Tensor:
        return predictions[self.mean(predictions).argmin(dim=0), torch.arange(predictions.shape[1])]

    def targets(self, batch: Batch, next_predictions: Tensor) -> Tensor:
        """Project each atom's bootstrapped return onto the two atoms beside it."""
        low, high, last = self.support[0], self.support[-1], self.size - 1
        returns = torch.addcmul(batch.rewards[:, None], batch.discounts[:, None], self.support)
        places = ((returns - low) * (last / (high - low))).clamp_(0, last)
        below = places.floor().clamp_max_(last - 1)
        upward, indices = next_predictions * (places - below), below.long()
        targets = torch.zeros_like(next_predictions).scatter_add_(
            1, indices, next_predictions - upward
        )
        return targets.scatter_add_(1, indices + 1, upward)

    def loss(self, batch: Batch, outputs: Tensor, targets: Tensor) -> CriticLoss:
        losses = -(targets * outputs.log_softmax(dim=-1)).sum(dim=-1)
        # Less the target's own entropy, an error is zero where there is nothing left to learn.
        return CriticLoss(
            batch.mean(losses), losses.detach() - torch.special.entr(targets).sum(dim=-1)
        )
