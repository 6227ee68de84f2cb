"""Progress and results for people."""

from __future__ import annotations

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import timedelta
from typing import TYPE_CHECKING

import rich.console
import rich.progress

if TYPE_CHECKING:
    from goalrl.training.loop import Progress
    from goalrl.training.report import Report


def describe_report(report: Report) -> str:
    lines = [_describe(report)]
    if len(report.tasks) > 1:
        width = max(map(len, report.tasks))
        lines += [f"  {name:{width}}  {_describe(task)}" for name, task in report.tasks.items()]
    return "\n".join(lines)


def _describe(report: Report) -> str:
    rest = f"mean return {report.mean_return:.2f}, {report.episodes} episodes"
    if report.success_interval is None:
        return f"success not reported by the environment, {rest}"
    low, high = report.success_interval
    return f"success rate {report.success_rate:.3f} (95% interval {low:.3f}-{high:.3f}), {rest}"


def _headline(report: Report) -> str:
    if report.success_rate is None:
        return f"return {report.mean_return:.1f}"
    return f"success {report.success_rate:.2f}"


@contextmanager
def progress_display() -> Iterator[Callable[[Progress], None]]:
    """A bar on a terminal, and elsewhere one plain line per evaluation, both on stderr."""
    console = rich.console.Console(stderr=True)
    bar = rich.progress.Progress(
        rich.progress.BarColumn(),
        rich.progress.TextColumn("{task.completed:,}/{task.total:,} steps  {task.description}"),
        console=console,
        refresh_per_second=2,
        disable=not console.is_terminal,
        redirect_stdout=False,
    )
    start, headline = 0.0, "success -"

    def show(progress: Progress) -> None:
        nonlocal start, headline
        done, total = progress.env_steps, progress.total_steps
        if not bar.tasks:
            start = time.monotonic() - progress.train_seconds
            bar.add_task("", total=total)
            bar.start()
        if progress.report is not None:
            headline = _headline(progress.report)
        left = timedelta(seconds=round((time.monotonic() - start) * max(total - done, 0) / done))
        bar.update(bar.task_ids[0], completed=done, description=f"{headline}  {left} left")
        if bar.disable and progress.report is not None:
            print(f"{done:,}/{total:,} steps  {headline}  {left} left", file=sys.stderr)

    try:
        yield show
    finally:
        if bar.live.is_started:
            bar.stop()
