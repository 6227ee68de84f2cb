"""Goals from a file, as NumPy or a spreadsheet saves them."""

import csv
import re
from pathlib import Path

import numpy as np

from goalrl.core.data import Array
from goalrl.core.errors import InputError

_COLUMNS = ("x", "y", "z", "qw", "qx", "qy", "qz")
_NUMBER = re.compile(r"[-+]?(\d+[.,]?\d*|[.,]\d+)(e[-+]?\d+)?|[-+]?(nan|inf\w*)", re.IGNORECASE)
Row = tuple[str, list[str]]
"""Where it is, and its cells."""


def read_goals(path: Path) -> list[tuple[str, Array]]:
    """Each goal, after where it is."""
    try:
        if path.suffix.lower() == ".npy":
            return numbered_goals(np.load(path, allow_pickle=False), str(path))
        if path.suffix.lower() in (".xlsx", ".xls", ".ods", ".numbers", ".npz"):
            raise InputError(f"{path} is no CSV or .npy file. Save it as one.")
        return _from_text(path, path.read_text(encoding="utf-8-sig"))
    except InputError:
        raise
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}.") from error
    except UnicodeDecodeError as error:
        raise InputError(f"{path} is not UTF-8 text. Save it as CSV in UTF-8.") from error
    except (ValueError, EOFError, csv.Error) as error:
        raise InputError(f"{path} is damaged, or holds no plain numbers: {error}") from error


def numbered_goals(values: object, source: str) -> list[tuple[str, Array]]:
    try:
        goals = np.atleast_2d(np.asarray(values)).astype(float, casting="same_kind")
    except (TypeError, ValueError) as error:
        raise InputError(f"{source} must be rows of numbers, all of one length.") from error
    if goals.ndim != 2 or not goals.size:
        raise InputError(f"{source} must have a row for each goal, not the shape {goals.shape}.")
    return [(f"{source}, row {number}", goal) for number, goal in enumerate(goals, start=1)]


def _from_text(path: Path, text: str) -> list[tuple[str, Array]]:
    if "\0" in text:
        raise InputError(f"{path} is not UTF-8 text. Save it as CSV in UTF-8.")
    rows = _rows(path, text.replace("\u2212", "-").replace("\u00a0", " "))
    named = False
    if rows and not any(
        _NUMBER.fullmatch(cell) or re.match(r"[-+]?[.,]?\d", cell) for cell in rows[0][1]
    ):
        named, rows = any(map(_axis, rows[0][1])), _named_columns(rows[0], rows[1:])
    if not rows:
        raise InputError(f"{path} has no goals. Write one on each line, as in 0.4,0.1,0.2.")
    used = [
        at
        for at in range(max(len(cells) for _, cells in rows))
        if named or any(any(cells[at : at + 1]) for _, cells in rows)
    ]
    rows = [(where, [cells[at] if at < len(cells) else "" for at in used]) for where, cells in rows]
    for where, cells in rows:
        for number, cell in enumerate(cells, start=1):
            if not _NUMBER.fullmatch(cell):
                fault = (
                    f"{cell[:40]!r} is no number"
                    if cell
                    else f"value {number} of {len(used)} is missing"
                )
                raise InputError(f"{where}: {fault}.")
    marked = {mark: where for where, cells in rows[::-1] for mark in ".," if mark in "".join(cells)}
    if len(marked) > 1:
        raise InputError(
            f"{marked['.']} has a decimal point and {marked[','].rpartition(', ')[2]} a decimal "
            "comma, so either may mark thousands. Use one of them throughout."
        )
    return [
        (where, np.array([float(cell.replace(",", ".")) for cell in cells]))
        for where, cells in rows
    ]


def _rows(path: Path, text: str) -> list[Row]:
    """Those that are not empty."""
    lines = [_without_notes(line) for line in text.splitlines()]
    first = next(filter(None, map(str.strip, lines)), "")
    words = first.split()
    numbers = len(words) > 1 and all(_NUMBER.fullmatch(one) and one[-1] != "," for one in words)
    spaced = numbers or "," not in first
    delimiter = next((mark for mark in ";\t" if mark in first), " " if spaced else ",")
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True)
    rows = [
        (f"{path}, line {reader.line_num}", [cell.strip() for cell in cells]) for cells in reader
    ]
    return [(where, cells) for where, cells in rows if any(cell.strip(",;") for cell in cells)]


def _without_notes(line: str) -> str:
    """Excel notes its delimiter. NumPy writes a header as a comment."""
    if re.fullmatch(r'"?sep=."?\s*', line):
        return ""
    # A spreadsheet's errors, such as #N/A, begin as a comment does.
    if not line.startswith("#") or re.match(r"#([A-Z]{2,}|N/A|#{2,}[,;\t])", line):
        return line
    titles = re.split(r"[\s,;]+", line.lstrip("# "))
    is_header = {"x", "y"} <= set(map(_axis, titles)) and all(map(_axis, filter(None, titles)))
    return line.lstrip("# ") if is_header else ""


def _axis(title: str) -> str:
    """The one that a title such as "Goal X (m)" or "pos_x" names, if any."""
    named = [word for word in re.findall(r"[a-z]+", title.lower()) if word in _COLUMNS]
    return named[0] if len(named) == 1 else ""


def _named_columns(header: Row, rows: list[Row]) -> list[Row]:
    """A header that names axes chooses the columns, in whatever order and beside whatever else."""
    where, titles = header
    names = list(map(_axis, titles))
    for place, cells in rows:
        if any(cells[len(names) :]):
            raise InputError(
                f"{place} has more values than the header's {len(names)}. If its commas are "
                "decimal commas, separate the values with semicolons."
            )
    if not any(names):
        return rows
    if skipped := [one for one, then in ("xy", "yz") if then in names and one not in names]:
        raise InputError(f"{where}: no column is named {skipped[0]}. Add it.")
    if twice := [name for name in _COLUMNS if names.count(name) > 1]:
        raise InputError(f"{where}: two columns are named {twice[0]}. Keep one.")
    chosen = [names.index(name) for name in _COLUMNS if name in names]
    return [(place, [(cells + [""] * len(names))[at] for at in chosen]) for place, cells in rows]
