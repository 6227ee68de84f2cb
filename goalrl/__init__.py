"""Goal-conditioned and multi-task robot learning."""

import sys
from importlib import import_module
from typing import TYPE_CHECKING, Any

from goalrl.parallel.launcher import fail_by_signal, launched_as

if TYPE_CHECKING:
    from goalrl.analysis.comparison import compare
    from goalrl.analysis.plotting import plot
    from goalrl.config.reading import load_config
    from goalrl.config.schema import Config
    from goalrl.core.errors import InputError, Stopped, TrainingError
    from goalrl.curriculum.base import Curriculum
    from goalrl.environments.goal_wrapper import GoalWrapper
    from goalrl.evaluation.report import Report
    from goalrl.evaluation.scoring import evaluate
    from goalrl.exporting.onnx_file import export
    from goalrl.learners.base import Learner, LearnerConfig, Networks
    from goalrl.nn.actors import Actor
    from goalrl.nn.batch import Batch
    from goalrl.rollout.policy import Policy
    from goalrl.runs.formats.policy_file import load_policy
    from goalrl.runs.run import Progress
    from goalrl.runs.starting import Result, resume, train
    from goalrl.sweeps.jobs import sweep
    from goalrl.sweeps.plan import SweepRun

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
    "Batch": "nn.batch",
    "Config": "config.schema",
    "Curriculum": "curriculum.base",
    "GoalWrapper": "environments.goal_wrapper",
    "InputError": "core.errors",
    "Learner": "learners.base",
    "LearnerConfig": "learners.base",
    "Networks": "learners.base",
    "Policy": "rollout.policy",
    "Progress": "runs.run",
    "Report": "evaluation.report",
    "Result": "runs.starting",
    "Stopped": "core.errors",
    "SweepRun": "sweeps.plan",
    "TrainingError": "core.errors",
    "compare": "analysis.comparison",
    "evaluate": "evaluation.scoring",
    "export": "exporting.onnx_file",
    "load_config": "config.reading",
    "load_policy": "runs.formats.policy_file",
    "plot": "analysis.plotting",
    "resume": "runs.starting",
    "sweep": "sweeps.jobs",
    "train": "runs.starting",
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
