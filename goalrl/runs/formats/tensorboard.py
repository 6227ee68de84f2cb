"""metrics.jsonl and TensorBoard."""

import json
import time
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from tensorboard.compat.proto.event_pb2 import Event, SessionLog
from tensorboard.compat.proto.summary_pb2 import Summary
from tensorboard.summary.writer.record_writer import RecordWriter

from goalrl.storage.files import flush, replace_file
from goalrl.runs.formats.metrics import read_metrics
from goalrl.evaluation.report import Report


def evaluation_metrics(report: Report) -> dict[str, float | None]:
    reports = {"eval": report}
    if len(report.tasks) > 1:
        reports.update({f"eval/{name}": task for name, task in report.tasks.items()})
    return {
        f"{prefix}/{figure}": getattr(source, figure)
        for prefix, source in reports.items()
        for figure in ("success_rate", "success_rate_any_step", "mean_return", "return_deviation")
    }


class MetricsWriter:
    def __init__(self, folder: Path) -> None:
        self._lines = folder / "metrics.jsonl"
        self._events = folder / "tensorboard" / f"events.out.tfevents.{time.time_ns()}.goalrl"

    def begin(self, last_step: int) -> None:
        """Keep the rows up to `last_step`. The events are written anew, so none comes twice."""
        rows = [row for row in read_metrics(self._lines) if row["env_steps"] <= last_step]
        if self._lines.exists():
            replace_file(self._lines, b"".join(map(_line, rows)))
        self._events.parent.mkdir(exist_ok=True)
        for old in self._events.parent.glob("events.out.tfevents.*.goalrl"):
            old.unlink()
        # The restart makes a TensorBoard that is already watching forget what it has read.
        restart = Event(step=0, session_log=SessionLog(status=SessionLog.START))
        self._append([Event(file_version="brain.Event:2"), restart, *map(_event, rows)])

    def write(self, env_steps: int, figures: Mapping[str, float | None]) -> None:
        row = {"env_steps": env_steps, "wall_time": round(time.time(), 3), **figures}
        with self._lines.open("ab") as file:
            file.write(_line(row))
        flush(self._lines)
        self._append([_event(row)])

    def _append(self, events: list[Any]) -> None:
        with self._events.open("ab") as file:
            writer = RecordWriter(file)
            for event in events:
                writer.write(event.SerializeToString())


def _line(row: Mapping[str, Any]) -> bytes:
    return f"{json.dumps(row)}\n".encode()


def _event(row: Mapping[str, Any]) -> Any:
    values = [
        Summary.Value(tag=name, simple_value=value)
        for name, value in row.items()
        if value is not None and name not in ("env_steps", "wall_time")
    ]
    return Event(wall_time=row["wall_time"], step=row["env_steps"], summary=Summary(value=values))
