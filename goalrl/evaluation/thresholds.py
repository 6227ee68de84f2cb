"""Which evaluation is best, and which is good enough to stop at."""

import warnings

from goalrl.config.schema import TrainConfig
from goalrl.evaluation.report import Report


def merit(report: Report, train: TrainConfig) -> tuple[float, ...]:
    """Higher is better. What a threshold asks for comes first, on the weakest task."""
    weakest = [figure for figure, _ in _against_thresholds(report, train).values()]
    return good_enough(report, train), *weakest, report.success_rate or 0.0, report.mean_return


def good_enough(report: Report, train: TrainConfig) -> bool:
    """Whether there is a threshold, and every task meets every one."""
    rates = [task.success_rate for task in report.tasks.values()]
    if train.until_success is not None and None in rates:
        warnings.warn("without a success rate, until_success cannot stop the run.", stacklevel=1)
        return False
    pairs = _against_thresholds(report, train).values()
    return bool(pairs) and all(figure >= threshold for figure, threshold in pairs)


def describe_shortfall(best: Report, train: TrainConfig) -> str:
    if train.until_success is not None and best.success_rate is None:
        return "no episode had 'is_success' or 'success' in its info. Use --until-return"
    shortfall = " and ".join(
        f"the best {name} was {figure:.4g}, against {threshold:g}"
        for name, (figure, threshold) in _against_thresholds(best, train).items()
    )
    return f"{shortfall}. Raise --steps"


def _against_thresholds(report: Report, train: TrainConfig) -> dict[str, tuple[float, float]]:
    tasks, pairs = report.tasks.values(), {}
    if train.until_success is not None:
        pairs["success rate"] = min(task.success_rate or 0.0 for task in tasks), train.until_success
    if train.until_return is not None:
        pairs["mean return"] = min(task.mean_return for task in tasks), train.until_return
    return pairs
