"""Which evaluation is best, and which ends a run. Runs and their analysis both ask here."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Self

from goalrl.core.metric_names import task_metrics
from goalrl.storage.tables import dotted

SUCCESS = "eval/success_rate"
RETURN = "eval/mean_return"
UPDATES = "updates"
_KEYS = {SUCCESS: "train.until_success", RETURN: "train.until_return"}
_WORDS = {SUCCESS: "success rate", RETURN: "mean return"}

Metrics = Mapping[str, Any]
"""One evaluation's figures, by their names in metrics.jsonl."""


@dataclass(frozen=True)
class StoppingRule:
    budget: int
    thresholds: dict[str, float]
    """By metric. Every task must meet every one."""
    clock: str = "env_steps"
    """The metric that the budget limits."""

    @classmethod
    def of(cls, config: Mapping[str, Any]) -> Self:
        """From a run's config as tables, so that none of its code need be imported."""
        settings = dict(dotted(config))
        thresholds = {name: settings[key] for name, key in _KEYS.items() if key in settings}
        if settings.get("train.offline") or settings.get("demos.cloning_only"):
            updates = settings.get("train.updates") or settings["demos.cloning_updates"]
            return cls(updates, thresholds, UPDATES)
        return cls(settings.get("train.steps", 0), thresholds)

    @property
    def unit(self) -> str:
        return UPDATES if self.clock == UPDATES else "steps"

    def reached(self, metrics: Metrics) -> bool:
        """Whether there is a threshold, and all are met."""
        met = [meets(metrics, name, least) for name, least in self.thresholds.items()]
        return bool(met) and all(met)

    def finished(self, time: int, metrics: Metrics) -> bool:
        return time >= self.budget or self.reached(metrics)

    def sort_key(self, metrics: Metrics) -> tuple[float, ...]:
        """Higher is better. What a threshold asks for comes first, on the weakest task."""
        weakest = [_weakest(metrics, name) or 0.0 for name in self.thresholds]
        return self.reached(metrics), *weakest, metrics[SUCCESS] or 0.0, metrics[RETURN]

    def describe_shortfall(self, best: Metrics) -> str:
        if SUCCESS in self.thresholds and best[SUCCESS] is None:
            return "no episode had 'is_success' or 'success' in its info. Use --until-return"
        shortfall = " and ".join(
            f"the best {_WORDS[name]} was {_weakest(best, name):.4g}, against {least:g}"
            for name, least in self.thresholds.items()
        )
        return f"{shortfall}. Raise --{self.unit}"


def meets(metrics: Metrics, name: str, threshold: float) -> bool:
    """On every task."""
    return (weakest := _weakest(metrics, name)) is not None and weakest >= threshold


def _weakest(metrics: Metrics, name: str) -> float | None:
    values = [metrics.get(one) for one in (name, *task_metrics(metrics, name).values())]
    known: list[float] = [value for value in values if value is not None]
    return min(known) if len(known) == len(values) else None
