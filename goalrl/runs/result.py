"""What a finished run hands back."""

from dataclasses import dataclass
from pathlib import Path

from goalrl.evaluation.report import Report
from goalrl.rollout.policy import Policy


@dataclass(frozen=True)
class Result:
    """A finished run. `report` is its last evaluation, and `reached` is true of that one.

    With `eval.episodes = 0`, both reports are None.
    """

    folder: Path
    env_steps: int
    train_seconds: float
    policy: Policy
    report: Report | None
    best: Report | None
    reached: bool
