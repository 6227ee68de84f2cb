"""metrics.jsonl and TensorBoard."""

import json
import time
from collections.abc import Mapping
from pathlib import Path

from tensorboard.compat.proto.event_pb2 import Event
from tensorboard.compat.proto.summary_pb2 import Summary
from tensorboard.summary.writer.event_file_writer import EventFileWriter

from goalrl.training.report import Report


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
        self._events = EventFileWriter(str(folder / "tensorboard"))

    def write(self, env_steps: int, row: Mapping[str, float | None]) -> None:
        with self._lines.open("a", encoding="utf-8") as file:
            print(json.dumps({"env_steps": env_steps, **row}), file=file)
        values = [
            Summary.Value(tag=name, simple_value=value)
            for name, value in row.items()
            if value is not None
        ]
        summary = Summary(value=values)
        self._events.add_event(Event(wall_time=time.time(), step=env_steps, summary=summary))
        self._events.flush()

    def close(self) -> None:
        self._events.close()
