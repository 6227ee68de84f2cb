"""Which environments play the same episode in any process, and a trial that confirms it."""

import sys
import zlib

import numpy as np

from goalrl.environments.make_env import find_spec
from goalrl.environments.problem import EnvironmentProblem
from goalrl.environments.trial import uniform_player
from goalrl.environments.vector.batch import EnvironmentBatch

# The MuJoCo environments of these packages keep nothing from one episode to the next.
_KNOWN_PACKAGES = ("goalrl_envs", "gymnasium", "gymnasium_robotics")
_TRIAL_STEPS = 10


def is_self_contained(problem: EnvironmentProblem) -> bool:
    """Return whether an episode is known to follow from its seed and actions, in any copy.

    Only such an environment moves to a worker process unasked. Nothing of the user's counts, since
    it may have global state, a connection or a window. Neither does anything that renders.
    """
    config, simulator = problem.config, problem.environment.gymnasium.unwrapped
    mujoco = sys.modules.get("mujoco")
    return (
        not (config.factory or config.wrappers or config.one_instance or simulator.render_mode)
        and type(simulator).__module__.partition(".")[0] in _KNOWN_PACKAGES
        and mujoco is not None
        and isinstance(getattr(simulator, "data", None), mujoco.MjData)
        and isinstance((spec := find_spec(config.id)).entry_point, str)
        and spec.entry_point.partition(".")[0] in _KNOWN_PACKAGES
        and not spec.additional_wrappers
    )


def trial_digest(batch: EnvironmentBatch, index: int) -> int:
    """Take a few seeded random steps in one environment, and return a checksum of the results.

    A script may have patched the environment's class, which a worker process would not see.
    """
    choose = uniform_player(batch.env_spec.actions)(0)
    state, info = batch.reset(index, 0, int(batch.env_spec.tasks.practiced.argmax()))
    seen = list(state[:3])
    for _ in range(_TRIAL_STEPS):
        stepped = batch.step([index], np.array([choose(state, info, state.allowed)]))
        if (step := stepped.unstack().get(index)) is None:
            break
        state, info = step.state, step.info
        seen += [*state[:3], np.array([step.reward, step.success])]
        if step.terminated or step.truncated:
            break
    return zlib.crc32(b"".join(values.tobytes() for values in seen))
