"""The names of metrics that have the user's own names in them."""

from collections.abc import Iterable

_AGENTS = "agents/"


def of_agent(agent: str, metric: str) -> str:
    return f"{_AGENTS}{agent}/{metric}"


def agent_metrics(names: Iterable[str], metric: str) -> dict[str, str]:
    """`agents/AGENT/eval/mean_return` by agent, for `eval/mean_return`."""
    return _between(names, _AGENTS, f"/{metric}")


def task_metrics(names: Iterable[str], metric: str) -> dict[str, str]:
    """`eval/TASK/success_rate` by task, for `eval/success_rate`."""
    kind, _, figure = metric.partition("/")
    if metric.startswith(_AGENTS):
        return {}
    return _between((name for name in names if name != metric), f"{kind}/", f"/{figure}")


def is_success_rate(metric: str) -> bool:
    """Whatever any task or agent in it is called."""
    return metric.startswith(("eval/", "train/")) and "success" in metric.rpartition("/")[2]


def _between(names: Iterable[str], start: str, end: str) -> dict[str, str]:
    fitting = (name for name in names if name.startswith(start) and name.endswith(end))
    return {name[len(start) : -len(end)]: name for name in fitting}
