"""The figures of an evaluation."""

from dataclasses import asdict, dataclass, field, replace
from statistics import NormalDist, fmean
from typing import Any, Self

import numpy as np

from goalrl.core.data import Score
from goalrl.environments.stability import too_unstable

_LOGGED = ("success_rate", "success_rate_any_step", "mean_return", "return_deviation")


@dataclass(frozen=True)
class Report:
    """Success is None, never 0, where the environment does not report it."""

    episodes: int
    success_rate: float | None
    """At each episode's last step."""
    success_rate_any_step: float | None
    success_interval: tuple[float, float] | None
    """The 95% Wilson interval of `success_rate`."""
    mean_return: float
    return_deviation: float
    """The standard deviation over episodes."""
    tasks: dict[str, "Report"] = field(default_factory=dict)
    dropped_episodes: int = 0
    """Those in which the simulator went unstable. No other figure counts them."""

    @classmethod
    def from_dict(cls, table: dict[str, Any]) -> Self:
        tasks = {name: Report.from_dict(task) for name, task in table.get("tasks", {}).items()}
        interval = table["success_interval"] and tuple(table["success_interval"])
        return replace(cls(**table), tasks=tasks, success_interval=interval)

    def to_dict(self) -> dict[str, Any]:
        table = asdict(self)
        for task in table["tasks"].values():
            del task["tasks"]
        return table

    def to_metrics(self) -> dict[str, float | None]:
        """Under the names of a row of metrics."""
        reports = {"eval": self}
        if len(self.tasks) > 1:
            reports |= {f"eval/{name}": task for name, task in self.tasks.items()}
        return {
            f"{prefix}/{figure}": getattr(report, figure)
            for prefix, report in reports.items()
            for figure in _LOGGED
        }


def summarize(scores: dict[str, list[Score | None]]) -> Report:
    """All tasks pooled, and each by itself. None stands for a dropped episode."""
    tasks = {name: _report(task_scores, {}) for name, task_scores in scores.items()}
    return _report([score for task_scores in scores.values() for score in task_scores], tasks)


def _report(attempts: list[Score | None], tasks: dict[str, Report]) -> Report:
    scores, dropped = [score for score in attempts if score is not None], attempts.count(None)
    if dropped > len(attempts) // 2:
        raise too_unstable(dropped, len(attempts))
    count, totals = len(scores), [score.total_reward for score in scores]
    returns = fmean(totals), float(np.std(totals))
    unreported = any(task.success_rate is None for task in tasks.values())
    if unreported or all(score.success is None for score in scores):
        return Report(count, None, None, None, *returns, tasks, dropped)
    # Some environments set the key only on success, so beside those episodes silence is failure.
    rate = fmean(bool(score.success) for score in scores)
    any_step = fmean(bool(score.success_any_step) for score in scores)
    return Report(count, rate, any_step, wilson_interval(rate, count), *returns, tasks, dropped)


def wilson_interval(rate: float, count: int) -> tuple[float, float]:
    prior = NormalDist().inv_cdf(0.975) ** 2 / count
    center = (rate + prior / 2) / (1 + prior)
    radius = (prior * rate * (1 - rate) + prior**2 / 4) ** 0.5 / (1 + prior)
    return max(center - radius, 0.0), min(center + radius, 1.0)
