"""The choice of how a problem's environments are stepped."""

from collections.abc import Sequence

from goalrl.environments.make_env import has_fast_version
from goalrl.environments.problem import EnvironmentProblem
from goalrl.environments.vector.batch import EnvironmentBatch
from goalrl.environments.vector.environment_list import FusedBatch, SequentialBatch
from goalrl.environments.vector.parallel_batch import BalancedBatch, CorePlan, SubprocessBatch
from goalrl.environments.vector.repeatability import is_self_contained
from goalrl.environments.vector.slot_batch import SlotBatch
from goalrl.environments.vector.slot_environment import SlotEnvironment


def make_batch(
    problem: EnvironmentProblem,
    info_keys: Sequence[str],
    *,
    training: bool,
    plan: CorePlan | None = None,
) -> EnvironmentBatch:
    """Return the kind of batch that the problem's config asks for. Call `grow` to fill it.

    Args:
        problem: Its environment is the model for the batch's.
        info_keys: The entries of `info` that the caller needs, beside those that the reward reads.
        training: Whether the environments are for training. Evaluation uses the stock ones.
        plan: How the batch may use the cores. It is heeded only if `can_use_workers` is true.
    """
    simulator = problem.environment.gymnasium.unwrapped
    if isinstance(simulator, SlotEnvironment) and not problem.config.one_instance:
        return SlotBatch(problem, simulator.slots)
    kind = FusedBatch if training and has_fast_version(problem.config) else SequentialBatch
    local = kind(problem, training=training)
    if problem.config.subprocesses:
        return SubprocessBatch(local, plan or CorePlan(), info_keys)
    if plan is None or not can_use_workers(problem):
        return local
    # A report must not depend on where its episodes ran, whatever it reads of `info`.
    return BalancedBatch(local, plan, info_keys if training else None)


def can_use_workers(problem: EnvironmentProblem) -> bool:
    """Return whether the problem's environments may be stepped in other processes."""
    return problem.config.subprocesses or is_self_contained(problem)
