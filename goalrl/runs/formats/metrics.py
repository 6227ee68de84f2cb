"""Reading metrics.jsonl."""

import json
from pathlib import Path
from typing import Any

from goalrl.core.errors import InputError


def read_metrics(path: Path) -> list[dict[str, Any]]:
    """Without a last line that a kill has cut off, or that is still being written."""
    lines = path.read_bytes().splitlines(keepends=True) if path.exists() else []
    rows = []
    for number, line in enumerate(lines, start=1):
        try:
            rows += [_row(line)] if line.strip() else []
        except ValueError as error:
            if line.endswith(b"\n"):
                raise InputError(f"line {number} of {path} is damaged. Remove it.") from error
    return rows


def _row(line: bytes) -> dict[str, Any]:
    row = json.loads(line)
    if not (isinstance(row, dict) and {"env_steps", "train_seconds"} <= row.keys()):
        raise ValueError("not an evaluation")
    return row
