"""Formats results and shows progress for a person at the terminal.

A scene is an environment that the config's `scene` table builds from a MuJoCo model file.
"""

from __future__ import annotations

import sys
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from datetime import timedelta
from typing import TYPE_CHECKING

import rich.console
import rich.progress

if TYPE_CHECKING:
    from goalrl.evaluation.report import Report
    from goalrl.runs.callbacks import Progress


def aligned(rows: Sequence[tuple[str, str]], indent: str = "") -> list[str]:
    """Return a line for each name and its text, with the texts starting in one column."""
    width = max((len(name) for name, _ in rows), default=0)
    return [f"{indent}{name:{width}}  {text}" for name, text in rows]


def describe_report(report: Report) -> str:
    """Return an evaluation's result, with a line for each task and each agent."""
    lines = [_describe_scores(report)]
    if len(report.tasks) > 1:
        tasks = [(name, _describe_scores(task)) for name, task in report.tasks.items()]
        lines += aligned(tasks, indent="  ")
    # A name may hold line breaks, or a terminal's escape codes.
    agents = [
        (name if name.isprintable() else repr(name), f"mean return {scores['mean_return']:.2f}")
        for name, scores in (report.agents or {}).items()
    ]
    return "\n".join(lines + aligned(agents, indent="  "))


def describe_evaluated_environment(report: Report) -> str:
    """Return a line that says on which environment the evaluation ran."""
    from goalrl.evaluation.report import describe_environment

    assert report.environment is not None
    return f"on {describe_environment(report.environment)}"


def describe_details(report: Report) -> Iterator[str]:
    """Yield lines on the chosen goals, and on a scene's motion and domain randomization."""
    for goal in report.goals or ():
        distance = goal.get("mean_final_distance")
        yield (
            f"goal {', '.join(format(value, 'g') for value in goal['goal'])}: success "
            f"{goal['success_rate']:.2f} in {goal['episodes']} episodes"
        ) + ("" if distance is None else f", mean final distance {distance:.3g} m")
    if (motion := report.motion) is not None:
        yield "final distance: median {median:.3g} m, at most {max:.3g} m".format(
            **motion["final_distance"]
        )
        speeds = (f"{joint} {speed:.3g}" for joint, speed in motion["peak_joint_speeds"].items())
        yield f"peak joint speeds, in rad/s or m/s: {', '.join(speeds) or 'no joints'}"
        yield f"peak tool speed: {motion['peak_tool_speed']:.3g} m/s"
        others = {"floor": "the floor and fixtures", "self": "itself", "object": "objects"}
        for kind, other in others.items():
            contacts = motion[f"{kind}_contacts"]
            force = f", with up to {contacts['peak_force']:.3g} N" * bool(contacts["episodes"])
            yield f"the robot touched {other} in {contacts['episodes']} of the episodes{force}"
        if overlaps := motion["overlaps"]:
            yield (
                "links that the model keeps from colliding passed through each other in {episodes} "
                "of the episodes, most often {cause}".format(**overlaps)
            )
        for name, task in report.tasks.items():
            stages = (task.motion or {}).get("failures", {})
            counts = ", ".join(f"{count} {stage}" for stage, count in stages.items())
            yield from [
                f"failed episodes{f' of {name}' * (len(report.tasks) > 1)}: {counts}"
            ] * bool(counts)
        for limit, broken in motion["broken_limits"].items():
            key = limit if limit == "avoid" else f"limits.{limit}"
            yield (
                f"{broken['episodes']} of the episodes failed by breaking scene.{key}, most often "
                f"at {broken['cause']}"
            )
    from goalrl_envs.scene.settings import UNITS

    for name, levels in (report.ranges or {}).items():
        rates = ", ".join(
            f"{level['success_rate']:.2f} at {level['factor']:.3g}" for level in levels
        )
        quantity = f"{name} ({UNITS[name]})" if name in UNITS else f"{name} factor"
        yield f"success rate by {quantity}, in {levels[0]['episodes']} episodes each: {rates}"


def _describe_scores(report: Report) -> str:
    """Return one line with a report's success rate, mean return and number of episodes."""
    rest = f"mean return {report.mean_return:.2f}, {report.episodes} episodes"
    if report.dropped_episodes:
        rest += f", of which {report.dropped_episodes} failed because the simulation went unstable"
    if report.success_interval is None:
        return f"success not reported by the environment, {rest}"
    low, high = report.success_interval
    return f"success rate {report.success_rate:.3f} (95% interval {low:.3f}-{high:.3f}), {rest}"


def _headline(report: Report, show_return: bool) -> str:
    """Return the success rate or the mean return, for the progress bar."""
    if show_return or report.success_rate is None:
        return f"return {report.mean_return:.4g}"
    return f"success {report.success_rate:.2f}"


def _make_bar() -> rich.progress.Progress:
    """Return a progress bar on stderr, which is disabled unless that is a terminal."""
    console = rich.console.Console(stderr=True)
    return rich.progress.Progress(
        rich.progress.BarColumn(),
        rich.progress.TextColumn(
            "{task.completed:,}/{task.total:,} {task.fields[unit]}  {task.description}"
        ),
        console=console,
        refresh_per_second=2,
        disable=not console.is_terminal,
        redirect_stdout=False,
    )


@contextmanager
def counting_display(total: int, unit: str) -> Iterator[Callable[[int], None]]:
    """Show a bar if stderr is a terminal, and yield the function that sets its count."""
    with _make_bar() as bar:
        task = bar.add_task("", total=total, unit=unit)
        yield lambda done: bar.update(task, completed=done)


@contextmanager
def progress_display(*, show_return: bool = False) -> Iterator[Callable[[Progress], None]]:
    """Yield an `on_progress` that shows a bar on a terminal, or else a line per evaluation."""
    bar = _make_bar()
    start, first, headline = 0.0, 0, "not yet evaluated"

    def show(progress: Progress) -> None:
        nonlocal start, first, headline
        done, total, unit = progress.env_steps, progress.total_steps, "steps"
        if progress.total_updates is not None:
            done, total, unit = progress.updates, progress.total_updates, "updates"
        if not bar.tasks:
            start, first = time.monotonic(), done
            bar.add_task("", total=total, unit=unit)
            bar.start()
        if progress.report is not None:
            headline = _headline(progress.report, show_return)
        description = headline
        # Cloning is evaluated before the first step, when there is no pace yet.
        if first < done < total:
            seconds = (time.monotonic() - start) * (total - done) / (done - first)
            description += f"  {timedelta(seconds=round(seconds))} left"
        bar.update(bar.task_ids[0], completed=done, description=description)
        if bar.disable and progress.report is not None:
            print(f"{done:,}/{total:,} {unit}  {description}", file=sys.stderr)

    try:
        yield show
    finally:
        if bar.live.is_started:
            bar.stop()
