"""A comparison as text."""

import json
import re
from collections.abc import Callable

from goalrl.analysis.comparison import Row
from goalrl.analysis.counting import unfinished_notes
from goalrl.core.metric_names import is_success_rate
from goalrl.storage.outputs import csv_text


def _cells(rows: list[Row]) -> list[list[str]]:
    heading = ["Group", "Runs", f"Final {rows[0]['metric']}", "IQM (95% interval)"]
    if "threshold" in rows[0]:
        heading += [f"Reached {rows[0]['threshold']:g}", _count(rows[0]).title(), "Seconds"]
    return [heading, *map(_line, rows)]


def _count(row: Row) -> str:
    return "updates" if "updates_median" in row else "steps"


def _line(row: Row) -> list[str]:
    def spread(name: str, style: str, absent: str) -> str:
        return _ranged([row[f"{name}_{end}"] for end in ("median", "min", "max")], style, absent)

    style = ".3f" if is_success_rate(row["metric"]) else ",.5g"
    notes = unfinished_notes(row["unfinished"], row["crashed"])
    cells = [
        " ".join(row["group"].splitlines()),
        f"{row['runs']} ({', '.join(notes)})" if notes else str(row["runs"]),
        spread("final", style, "none"),
        _ranged([row["iqm"], row["iqm_low"], row["iqm_high"]], style, "none"),
    ]
    if "threshold" in row:
        cells.append(f"{row['reached']} of {row['runs']}")
        cells += [spread(_count(row), ",.0f", "never"), spread("seconds", ",.1f", "never")]
    return cells


def _ranged(values: list[float | None], style: str, absent: str) -> str:
    middle, low, high = (absent if value is None else format(value, style) for value in values)
    return middle if low == high else f"{middle} ({low} to {high})"


def _scored(rows: list[Row]) -> str:
    return " ".join(
        f"On {'; '.join(dict.fromkeys(row['environment'] for row in rows))}.".splitlines()
    )


def _aligned(rows: list[Row]) -> str:
    lines = _cells(rows)
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    table = "".join("  ".join(map(str.ljust, line, widths)).rstrip() + "\n" for line in lines)
    return f"{table}\n{_scored(rows)}\n"


def _markdown(rows: list[Row]) -> str:
    # An underscore within a word means nothing to Markdown.
    marks = re.compile(r"[\\`*\[\]<>|$~&]|(?<![^\W_])_|_(?![^\W_])")
    heading, *lines = ([marks.sub(r"\\\g<0>", cell) for cell in line] for line in _cells(rows))
    table = "".join(
        f"| {' | '.join(line)} |\n" for line in (heading, ["---"] * len(heading), *lines)
    )
    return table + "\n" + marks.sub(r"\\\g<0>", _scored(rows)) + "\n"


FORMATS: dict[str, Callable[[list[Row]], str]] = {
    "table": _aligned,
    "markdown": _markdown,
    "csv": csv_text,
    "json": lambda rows: json.dumps(rows, indent=2) + "\n",
}
