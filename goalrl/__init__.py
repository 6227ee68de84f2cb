"""Goal-conditioned and multi-task robot learning."""

import sys
from importlib import import_module
from typing import TYPE_CHECKING, Any

from goalrl.parallel.launcher import fail_by_signal, launched_as

if TYPE_CHECKING:
    from goalrl.analysis.comparison import compare
    from goalrl.analysis.plotting import plot
    from goalrl.core.errors import InputError, Stopped, TrainingError
    from goalrl.curriculum.base import Curriculum
    from goalrl.goals.wrapper import GoalWrapper
    from goalrl.learners.base import Learner, LearnerConfig, Networks
    from goalrl.learners.batch import Batch
    from goalrl.nn.actors import Actor
    from goalrl.rollout.policy import Policy
    from goalrl.training.assessing import evaluate
    from goalrl.training.config import Config
    from goalrl.training.exporting import export
    from goalrl.training.loading import load_config
    from goalrl.training.loop import Result, resume, train
    from goalrl.training.policy_file import load_policy
    from goalrl.training.report import Report
    from goalrl.training.run import Progress
    from goalrl.training.sweep_plan import SweepRun
    from goalrl.training.sweeping import sweep

__all__ = [
    "Actor",
    "Batch",
    "Config",
    "Curriculum",
    "GoalWrapper",
    "InputError",
    "Learner",
    "LearnerConfig",
    "Networks",
    "Policy",
    "Progress",
    "Report",
    "Result",
    "Stopped",
    "SweepRun",
    "TrainingError",
    "compare",
    "evaluate",
    "export",
    "load_config",
    "load_policy",
    "plot",
    "resume",
    "sweep",
    "train",
]

# Imported on first use, so that `goalrl --help` does not wait for torch.
_MODULES = {
    "Actor": "nn.actors",
    "Batch": "learners.batch",
    "Config": "training.config",
    "Curriculum": "curriculum.base",
    "GoalWrapper": "goals.wrapper",
    "InputError": "core.errors",
    "Learner": "learners.base",
    "LearnerConfig": "learners.base",
    "Networks": "learners.base",
    "Policy": "rollout.policy",
    "Progress": "training.run",
    "Report": "training.report",
    "Result": "training.loop",
    "Stopped": "core.errors",
    "SweepRun": "training.sweep_plan",
    "TrainingError": "core.errors",
    "compare": "analysis.comparison",
    "evaluate": "training.assessing",
    "export": "training.exporting",
    "load_config": "training.loading",
    "load_policy": "training.policy_file",
    "plot": "analysis.plotting",
    "resume": "training.loop",
    "sweep": "training.sweeping",
    "train": "training.loop",
}

if launched_as()[1] > 1:
    sys.excepthook = fail_by_signal


def __getattr__(name: str) -> Any:
    if name == "__version__":
        return import_module("importlib.metadata").version("goalrl")
    if name not in _MODULES:
        raise AttributeError(f"module 'goalrl' has no attribute {name!r}")
    return getattr(import_module(f"goalrl.{_MODULES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
