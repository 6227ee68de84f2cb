"""A report summarizes the episodes of an evaluation.

Unstable means that the physics simulation diverged, which ends the episode. A scene is an
environment that the config's `scene` table builds from a MuJoCo model file.
"""

import json
import math
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from pathlib import PurePath
from statistics import NormalDist, fmean, median, mode
from typing import Any, NamedTuple, Self

import numpy as np

from goalrl.core.data import AgentOutcomes, Episode, EpisodeScore
from goalrl.core.metric_names import agent_metric_name
from goalrl.environments.config import LIMITS
from goalrl.environments.wrappers.stability import too_unstable
from goalrl_envs.scene.settings import UNITS

_LOGGED = (
    "success_rate",
    "success_rate_any_step",
    "mean_return",
    "return_deviation",
    "dropped_episodes",
)


class EvaluatedEpisode(NamedTuple):
    """This record holds the outcome of one evaluation episode."""

    task: str
    seed: int
    steps: int
    score: EpisodeScore
    worst_reward: float
    """This is the episode's lowest reward, or infinity if it took no step."""
    lost_steps: int
    """This many steps were left when the simulation went unstable, or 0 if it did not."""
    goal: tuple[float, ...] = ()
    motion: dict[str, Any] | None = None
    """These are a scene's measurements of the robot's motion, if they were requested."""
    agents: Mapping[str, float] = {}
    """This maps each agent of a team to its return."""

    @classmethod
    def of(
        cls,
        task: str,
        seed: int,
        steps: Episode | None,
        lost_steps: int,
        agents: Sequence[str] = (),
    ) -> Self:
        """Return the outcome of an episode. `steps` is None if its first step was unstable."""
        if steps is None:
            zeros = dict.fromkeys(agents, 0.0)
            return cls(
                task, seed, 0, EpisodeScore(0.0, None, None), math.inf, lost_steps, agents=zeros
            )
        returns = AgentOutcomes.of_steps(steps.info).rewards.sum(axis=0).tolist() if agents else []
        agent_returns = dict(zip(agents, returns, strict=True))
        return cls(
            task,
            seed,
            len(steps),
            EpisodeScore.of(steps),
            steps.rewards.min(),
            lost_steps,
            agents=agent_returns,
        )

    def with_broken_limit(self, horizon: int) -> Self:
        """Return the episode as a failure, in which the steps that a crash cut off count too.

        Each of those gets the episode's lowest reward, so that a crash never has a better return.
        """
        penalty = max(horizon - self.steps, 0) * min(float(self.worst_reward), 0)
        return self._replace(score=EpisodeScore(self.score.total_reward + penalty, False, False))


@dataclass(frozen=True)
class Report:
    """A report holds the statistics of an evaluation.

    The success fields are None, never 0, if the environment does not report success.

    Attributes:
        episodes: The number of episodes.
        success_rate: The fraction of episodes that succeed at their last step.
        success_rate_any_step: The fraction of episodes that succeed at any step.
        success_interval: The 95% Wilson confidence interval of `success_rate`.
        mean_return: The mean undiscounted return.
        return_deviation: The standard deviation of the return over episodes.
        tasks: The report of each task, by name.
        dropped_episodes: The number of episodes in which the simulation went unstable. They count
            as failures.
        environment: The id, arguments, wrappers and step limit of the evaluated environment. It is
            None in the report of a task.
        motion: For a scene, the final distances, peak speeds, contacts and broken limits, and the
            stages at which episodes failed. An episode that breaks a limit counts as a failure.
        ranges: For a scene with domain randomization, the success at several levels of each
            randomized quantity.
        goals: The success at each goal, if goals were given.
        agents: For a team, each agent's `mean_return` and `return_deviation`.
    """

    episodes: int
    success_rate: float | None
    success_rate_any_step: float | None
    success_interval: tuple[float, float] | None
    mean_return: float
    return_deviation: float
    tasks: dict[str, "Report"] = field(default_factory=dict)
    dropped_episodes: int = 0
    environment: dict[str, Any] | None = field(default=None, compare=False)
    motion: dict[str, Any] | None = None
    ranges: dict[str, list[dict[str, Any]]] | None = None
    goals: list[dict[str, Any]] | None = None
    agents: dict[str, dict[str, float]] | None = None

    @classmethod
    def from_dict(cls, table: dict[str, Any]) -> Self:
        """Return the report that `to_dict` turned into this dictionary."""
        tasks = {name: Report.from_dict(task) for name, task in table.get("tasks", {}).items()}
        interval = table["success_interval"] and tuple(table["success_interval"])
        return replace(cls(**table), tasks=tasks, success_interval=interval)

    def to_dict(self) -> dict[str, Any]:
        """Return the report as a dictionary that can be written as JSON.

        Returns:
            The fields by name. `motion`, `ranges`, `goals` and `agents` are left out if None.
        """
        table = asdict(self)
        for task in table["tasks"].values():
            del task["tasks"], task["environment"]
        for report in (table, *table["tasks"].values()):
            for key in ("motion", "ranges", "goals", "agents"):
                if report[key] is None:
                    del report[key]
        return table

    def to_metrics(self) -> dict[str, float | None]:
        """Return the logged statistics under their metric names, such as `eval/success_rate`."""
        reports = {"eval": self}
        if len(self.tasks) > 1:
            reports |= {f"eval/{name}": task for name, task in self.tasks.items()}
        return {
            f"{prefix}/{statistic}": getattr(report, statistic)
            for prefix, report in reports.items()
            for statistic in _LOGGED
        } | {
            agent_metric_name(agent, f"eval/{statistic}"): value
            for agent, statistics in (self.agents or {}).items()
            for statistic, value in statistics.items()
        }


def with_failures_scored(attempts: list[EvaluatedEpisode]) -> list[EvaluatedEpisode]:
    """Return the episodes with scores that account for instability and unreported success.

    An episode in which the simulation went unstable is a failure, and each of its lost steps gets
    the lowest reward seen, if that is negative. Some environments set the success key only on
    success, so if any episode reports it, those that do not are failures.
    """
    if (worst := min(attempt.worst_reward for attempt in attempts)) == math.inf:
        raise too_unstable(len(attempts), len(attempts))
    reported = any(attempt.score.success is not None for attempt in attempts)

    def counted(attempt: EvaluatedEpisode) -> EvaluatedEpisode:
        total, *successes = attempt.score
        penalty = attempt.lost_steps * min(float(worst), 0)
        last, ever = (
            bool(success and not attempt.lost_steps) if reported else None for success in successes
        )
        agents = {name: agent_return + penalty for name, agent_return in attempt.agents.items()}
        return attempt._replace(score=EpisodeScore(total + penalty, last, ever), agents=agents)

    return list(map(counted, attempts))


def summarize(attempts: list[EvaluatedEpisode], environment: dict[str, Any]) -> Report:
    """Return the report over all episodes, with a report for each task."""
    attempts = with_failures_scored(attempts)
    names = dict.fromkeys(attempt.task for attempt in attempts)
    tasks = {
        name: _report([attempt for attempt in attempts if attempt.task == name]) for name in names
    }
    returns = {name: [attempt.agents[name] for attempt in attempts] for name in attempts[0].agents}
    agents = {
        name: {"mean_return": fmean(values), "return_deviation": float(np.std(values))}
        for name, values in returns.items()
    }
    return replace(_report(attempts), tasks=tasks, environment=environment, agents=agents or None)


def _report(attempts: list[EvaluatedEpisode]) -> Report:
    """Return the statistics of these episodes, without a breakdown by task or agent."""
    totals, successes, any_steps = zip(*(attempt.score for attempt in attempts), strict=True)
    count, dropped = len(attempts), sum(attempt.lost_steps > 0 for attempt in attempts)
    returns = fmean(totals), float(np.std(totals))
    if None in successes:
        return Report(count, None, None, None, *returns, dropped_episodes=dropped)
    rate = fmean(successes)
    interval = wilson_interval(rate, count)
    report = Report(count, rate, fmean(any_steps), interval, *returns, dropped_episodes=dropped)
    return replace(
        report, motion=_summarize_motion([attempt.motion for attempt in attempts if attempt.motion])
    )


def _summarize_motion(episodes: list[dict[str, Any]]) -> dict[str, Any] | None:
    """Aggregate a scene's motion measurements over episodes, or return None if there are none."""
    if not episodes:
        return None
    distances = [episode["distance"] for episode in episodes]
    motion: dict[str, Any] = {
        "final_distance": {
            "median": median(distances),
            "mean": fmean(distances),
            "max": max(distances),
        },
        "peak_joint_speeds": {
            joint: max(episode["joint_speeds"][joint] for episode in episodes)
            for joint in episodes[0]["joint_speeds"]
        },
        "peak_tool_speed": max(episode["tool_speed"] for episode in episodes),
    }
    for kind in ("floor", "self", "object"):
        forces = [episode[f"{kind}_force"] for episode in episodes]
        motion[f"{kind}_contacts"] = {
            "episodes": sum(force > 0 for force in forces),
            "peak_force": max(forces),
        }
    causes: dict[str, list[str]] = {}
    for episode in episodes:
        for key, cause in episode["broken_limits"].items():
            causes.setdefault(key, []).append(cause)
    overlaps = [episode["overlap"] for episode in episodes if episode["overlap"]]
    return motion | {
        "broken_limits": {key: _count(listed) for key, listed in causes.items()},
        "overlaps": _count(overlaps) if overlaps else None,
        "failures": dict(
            Counter(filter(None, (episode["failure"] for episode in episodes))).most_common()
        ),
    }


def _count(causes: list[str]) -> dict[str, Any]:
    """Return the number of episodes that each have one of these causes, and the most common."""
    return {"episodes": len(causes), "cause": mode(causes)}


def wilson_interval(rate: float, count: int) -> tuple[float, float]:
    """Return the 95% Wilson score interval of a success rate over `count` episodes."""
    prior = NormalDist().inv_cdf(0.975) ** 2 / count
    center = (rate + prior / 2) / (1 + prior)
    radius = (prior * rate * (1 - rate) + prior**2 / 4) ** 0.5 / (1 + prior)
    return max(center - radius, 0.0), min(center + radius, 1.0)


def describe_environment(table: Mapping[str, Any]) -> str:
    """Return a one-line description of an `env` table."""

    def call(name: str, keywords: Mapping[str, Any] | None) -> str:
        given = (
            f"{key}={json.dumps(value, default=str)}" for key, value in (keywords or {}).items()
        )
        return f"{name}({', '.join(given)})" if keywords else name

    def rounded(limit: Any) -> Any:
        # Bounds that come from a dataset have sixteen digits.
        if isinstance(limit, list | tuple):
            return [rounded(entry) for entry in limit]
        return float(f"{limit:.4g}")

    scene = table.get("scene")
    listed = ", ".join(
        call(task["id"], task.get("kwargs")) for task in table.get("tasks", {}).values()
    )
    name = PurePath(scene["file"]).name if scene else listed or table["id"]
    words = [call(name, table.get("kwargs"))]
    if scene:
        words += [f"moving {json.dumps(scene['move'], ensure_ascii=False)}"]
        # Every scene has delay and noise, so they are named only where they were changed.
        ranges = scene.get("randomize", {})
        physics = {name: ranges[name] for name in ranges if name not in UNITS}
        shown = {"tolerance": scene.get("tolerance"), "randomize": physics}
        shown |= table.get("changed", {})
        given = {key: value for key, value in shown.items() if value not in (None, {})}
        words += [call("", given)] if given else []
    words += [
        f"in {call(wrapper['name'], wrapper.get('kwargs'))}"
        for wrapper in table.get("wrappers", ())
    ]
    words += [f"giving {table['made']}"] if "made" in table else []
    if limits := [f"{key}={rounded(table[key])}" for key in LIMITS if key in table]:
        words.append(f"with {' and '.join(limits)}")
    limit = table.get("max_episode_steps")
    return " ".join(words) + (f", at most {limit} steps" if limit else "")
