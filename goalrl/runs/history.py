"""How far a run has come: its clock, and its last and best evaluations."""

from collections.abc import Mapping
from copy import deepcopy
from dataclasses import asdict, dataclass
from typing import Any

from goalrl.core.state import StateDict
from goalrl.rollout.policy import Policy
from goalrl.config.schema import TrainConfig
from goalrl.evaluation.report import Report
from goalrl.evaluation.thresholds import merit


@dataclass(frozen=True)
class Evaluation:
    env_steps: int
    report: Report
    weights: StateDict


class Standing:
    def __init__(self) -> None:
        self.train_seconds = 0.0
        self.last: Evaluation | None = None
        self.best: Evaluation | None = None

    @property
    def evaluated_at(self) -> int:
        return -1 if self.last is None else self.last.env_steps

    def record(self, env_steps: int, report: Report, policy: Policy, train: TrainConfig) -> None:
        self.last = Evaluation(env_steps, report, deepcopy(policy.weights.state_dict()))
        if self.best is None or merit(report, train) >= merit(self.best.report, train):
            self.best = self.last

    def state_dict(self) -> StateDict:
        last, best = (one and asdict(one) for one in (self.last, self.best))
        return {"train_seconds": self.train_seconds, "last": last, "best": best}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        self.train_seconds = state["train_seconds"]
        self.last, self.best = (
            one and Evaluation(one["env_steps"], Report.from_dict(one["report"]), one["weights"])
            for one in (state["last"], state["best"])
        )
