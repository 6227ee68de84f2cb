"""The commands `goalrl plot` and `goalrl compare` summarize finished runs."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

import goalrl
from goalrl.core.errors import InputError, suggest

Runs = Annotated[list[Path], Argument(help="Run folders, or folders that contain them.")]
By = Annotated[
    list[str] | None,
    Option(metavar="KEY", help="Group by this config key, not by all keys that differ."),
]


def plot(
    runs: Runs,
    out: Annotated[Path, Option(metavar="FILE", help="The .png, .svg or .pdf file to write.")],
    metric: Annotated[
        list[str] | None,
        Option(metavar="NAME", help="A metric to draw. By default, the success rate."),
    ] = None,
    x: Annotated[str, Option(metavar="AXIS", help="The x axis: steps or time.")] = "steps",
    by: By = None,
    band: Annotated[
        str, Option(metavar="KIND", help="The band over seeds: quartiles, range or bootstrap.")
    ] = "quartiles",
    per_task: Annotated[bool, Option("--per-task", help="Draw a panel for each task.")] = False,
    per_agent: Annotated[bool, Option("--per-agent", help="Draw a panel for each agent.")] = False,
    curriculum: Annotated[
        bool, Option("--curriculum", help="Draw how the curriculum chose among the tasks.")
    ] = False,
    title: Annotated[str | None, Option(help="The title above the panels.")] = None,
    width: Annotated[
        float | None, Option(metavar="INCHES", help="The width of the figure.")
    ] = None,
) -> None:
    """Draw learning curves, with a median and a band over seeds."""
    goalrl.plot(
        runs,
        out,
        metrics=metric or (),
        x=x,
        by=by or (),
        band=band,
        per_task=per_task,
        per_agent=per_agent,
        curriculum=curriculum,
        title=title,
        width=width,
    )
    print(f"saved {out}")


def compare(
    runs: Runs,
    metric: Annotated[
        str | None,
        Option(
            metavar="NAME",
            help="The metric to compare; higher is better. By default, success rate or return.",
        ),
    ] = None,
    threshold: Annotated[
        float | None,
        Option(
            metavar="VALUE", help="Count the steps to this value. For success, the default is 0.9."
        ),
    ] = None,
    by: By = None,
    baseline: Annotated[
        str | None,
        Option(metavar="GROUP", help="Print each group's probability of beating this one."),
    ] = None,
    style: Annotated[
        str,
        Option("--format", metavar="KIND", help="The output: table, markdown, latex, csv or json."),
    ] = "table",
) -> None:
    """Compare groups of runs: final success, and steps to a threshold."""
    from goalrl.analysis.tables import FORMATS

    if style not in FORMATS:
        raise InputError(f"unknown format {style!r}. {suggest(style, FORMATS)}")
    rows = goalrl.compare(runs, metric=metric, threshold=threshold, by=by or (), baseline=baseline)
    print(FORMATS[style](rows), end="")
