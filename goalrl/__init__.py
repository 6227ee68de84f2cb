"""Goal-conditioned and multi-task reinforcement learning for robots.

`load_config` chooses a run's settings, `train` runs it, and `resume` continues it. `load_policy`
reads the trained policy, which `evaluate` scores and `export` writes as an ONNX file. The names in
`__all__` are the public interface.
"""

import ast
import sys
from functools import cache
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Any

if sys.platform == "win32":
    # This comes before the first import that would fail there with an obscure error.
    _REFUSAL = "goalrl does not run on Windows itself. Use it within WSL: run `wsl --install`."
    if Path(sys.argv[0]).stem in ("goalrl", "-m"):
        print(f"error: {_REFUSAL}", file=sys.stderr)
        sys.exit(2)
    raise ImportError(_REFUSAL)

from goalrl.parallel.launcher import end_job_on_uncaught_errors

# Each name is imported from its module on first use, so that `goalrl --help` does not wait for
# torch. No subpackage may have one of these names, since importing it would hide the function.
if TYPE_CHECKING:
    from goalrl.analysis.comparison import compare
    from goalrl.analysis.plot import plot
    from goalrl.config.schema import Config
    from goalrl.core.errors import InputError, Stopped, TrainingError
    from goalrl.core.user_code.episode import Episode
    from goalrl.curriculum.base import Curriculum
    from goalrl.deployment.deploy import Deployment, deploy
    from goalrl.evaluation.evaluate import evaluate
    from goalrl.evaluation.report import Report
    from goalrl.exporting.onnx_file import export
    from goalrl.goals.wrapper import GoalWrapper
    from goalrl.learners.base import Learner, LearnerConfig, Networks
    from goalrl.learners.continuous.bc import BC
    from goalrl.learners.continuous.ddpg import D4PG, DDPG, TD3
    from goalrl.learners.continuous.iql import IQL
    from goalrl.learners.continuous.mpo import MPO
    from goalrl.learners.continuous.sac import SAC
    from goalrl.learners.discrete.discrete_sac import ActorCriticDQN, DiscreteSAC
    from goalrl.learners.discrete.dqn import DQN
    from goalrl.learners.discrete.tabular import Tabular
    from goalrl.learners.discrete.tamer import Tamer
    from goalrl.learners.muzero.learner import MuZero
    from goalrl.learners.on_policy.acer import ACER
    from goalrl.learners.on_policy.ppo import A2C, PPO
    from goalrl.nn.batch import Batch
    from goalrl.nn.policies.actors import Actor
    from goalrl.replay.bonus import Bonus
    from goalrl.replay.goal_selection import Relabeling
    from goalrl.replay.steps import Steps
    from goalrl.rollout.goal_choice import GoalChoice, Start
    from goalrl.rollout.policy import Policy
    from goalrl.runs.callbacks import Callback, Progress, RunHandle
    from goalrl.runs.check_env import check_env
    from goalrl.runs.distill import distill
    from goalrl.runs.formats.policy_file import load_policy
    from goalrl.runs.load_config import load_config
    from goalrl.runs.result import Result
    from goalrl.runs.train import resume, train
    from goalrl.sweeps.jobs import sweep
    from goalrl.sweeps.plan import SweepRun
    from goalrl.sweeps.tune import Tuning, tune

__all__ = [
    "A2C",
    "ACER",
    "BC",
    "D4PG",
    "DDPG",
    "DQN",
    "IQL",
    "MPO",
    "PPO",
    "SAC",
    "TD3",
    "Actor",
    "ActorCriticDQN",
    "Batch",
    "Bonus",
    "Callback",
    "Config",
    "Curriculum",
    "Deployment",
    "DiscreteSAC",
    "Episode",
    "GoalChoice",
    "GoalWrapper",
    "InputError",
    "Learner",
    "LearnerConfig",
    "MuZero",
    "Networks",
    "Policy",
    "Progress",
    "Relabeling",
    "Report",
    "Result",
    "RunHandle",
    "Start",
    "Steps",
    "Stopped",
    "SweepRun",
    "Tabular",
    "Tamer",
    "TrainingError",
    "Tuning",
    "check_env",
    "compare",
    "deploy",
    "distill",
    "evaluate",
    "export",
    "load_config",
    "load_policy",
    "plot",
    "resume",
    "sweep",
    "train",
    "tune",
]

end_job_on_uncaught_errors()


@cache
def _modules_by_name() -> dict[str, str]:
    """Return the module that each name comes from, as the imports in this file's source say."""
    nodes = ast.walk(ast.parse(Path(__file__).read_bytes()))
    imports = [node for node in nodes if isinstance(node, ast.ImportFrom)]
    return {alias.name: str(node.module) for node in imports for alias in node.names}


def __getattr__(name: str) -> Any:
    """Import and return a public name on its first use."""
    if name == "__version__":
        return import_module("importlib.metadata").version("goalrl")
    if name not in __all__:
        raise AttributeError(f"module 'goalrl' has no attribute {name!r}")
    return getattr(import_module(_modules_by_name()[name]), name)


def __dir__() -> list[str]:
    """Return the public names, including those that have not been imported yet."""
    return __all__
