"""Recording of a Minari dataset from a scripted expert or a trained policy.

Unstable means that the physics simulation diverged, which ends the episode.
"""

from __future__ import annotations

from collections.abc import Generator, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from functools import partial
from itertools import cycle, islice
from typing import TYPE_CHECKING, Any

import gymnasium
import numpy as np

from goalrl.core.errors import InputError, LostConnectionError, TrainingError, suggest
from goalrl.core.random_streams import Stream, episode_seed, random_stream
from goalrl.datasets.checks import consistency_fault
from goalrl.datasets.demonstration import Demonstration, Spaces
from goalrl.datasets.formats.minari_reader import RECORDED_BY_GOALRL
from goalrl.datasets.formats.minari_writer import MinariWriter
from goalrl.environments.camera import Camera
from goalrl.environments.config import EnvConfig
from goalrl.environments.make_env import make_gymnasium
from goalrl.environments.wrappers.stability import InstabilityCounter, UnstableError
from goalrl.imitation.expert_rollout import Act, demonstrate, with_noise
from goalrl.imitation.tutor import find_expert
from goalrl.spaces.actions import ActionScale
from goalrl.spaces.masks import MaskReader

if TYPE_CHECKING:
    from goalrl.rollout.policy import Policy

# After this many failures in a row, waiting for a success is no use.
_MAX_FAILURES = 100


@dataclass(frozen=True)
class RecordingPlan:
    """The options of a recording: how many episodes, of which tasks, and what to keep."""

    episodes: int
    tasks: Sequence[str] = ()
    """Episodes cycle through these tasks. The default is all that the expert can do."""
    seed: int = 0
    noise: float = 0.0
    successful_only: bool = False
    frames: bool = False
    frame_width: int | None = None


class Recorder:
    """A recorder of demonstrations by a policy or, without one, by the scripted expert."""

    def __init__(
        self, config: EnvConfig, policy: Policy | None, plan: RecordingPlan, out: str
    ) -> None:
        self.kept = self.attempts = 0
        self._plan = plan
        config = config.rendering() if plan.frames else config
        self._environment = environment = make_gymnasium(config, training=False)
        if environment.has_wrapper_attr("goalrl_team"):
            raise InputError(f"{config.id} is a team, and demonstrations are of one agent.")
        self._random = random_stream(plan.seed, Stream.DEMONSTRATIONS)
        actions = ActionScale(environment.action_space)
        actions.check_noise(plan.noise)
        self._policy = policy
        if policy is not None:
            # This import is late, so that a scripted expert is recorded without torch.
            from goalrl.rollout.compatibility import check_same_spaces

            check_same_spaces(policy, environment, config.id)
        policies = _scripted_policies(environment) if policy is None else _trained_policies(policy)
        masks = MaskReader(environment.action_space, environment.observation_space)
        self._task_policies = [
            (name, with_noise(act, actions, plan.noise, self._random, masks))
            for name, act in _select_tasks(policies, plan.tasks)
        ]
        spaces = Spaces(environment.observation_space, environment.action_space)
        expert = "a scripted expert" if policy is None else "a trained policy"
        description = f"{RECORDED_BY_GOALRL} from {expert}, with action noise {plan.noise}."
        self.writer = MinariWriter(out, spaces, _serializable_spec(environment), description)

    def record(self) -> Generator[None, None, None]:
        """Record the episodes, and yield after every attempt, when all that is kept is on disk."""
        environment, plan = self._environment, self._plan
        published, stability = _published_tasks(environment), InstabilityCounter()
        camera = Camera(environment, plan.frame_width)
        render = camera.frame if plan.frames else None
        with closing(camera), closing(environment), closing(self.writer):
            for task, act in islice(cycle(self._task_policies), plan.episodes):
                options = {"task": task} if task in published else None
                for _ in range(_MAX_FAILURES):
                    seed = episode_seed(self._random, Stream.TRAINING_EPISODES)
                    self.attempts += 1
                    if self._policy is not None:
                        self._policy.reset()
                    try:
                        demonstration = demonstrate(
                            environment, act, seed, options, render, informed=True
                        )
                    except LostConnectionError as error:
                        kept = f"{error} The {self.kept} episodes before are saved."
                        raise LostConnectionError(kept) from error.__cause__
                    except UnstableError:
                        stability.record(unstable=True)
                    else:
                        stability.record(unstable=False)
                        if self._should_keep(demonstration):
                            break
                    yield
                else:
                    raise self._too_many_failures(demonstration)
                self.writer.add(demonstration, seed, options)
                self.kept += 1
                yield

    def _should_keep(self, demonstration: Demonstration) -> bool:
        """Return whether to keep an episode, and raise `TrainingError` if its log is invalid."""
        if fault := consistency_fault(demonstration):
            raise TrainingError(f"episode {self.kept}: {fault}")
        return not self._plan.successful_only or bool(demonstration.successes[-1] > 0)

    def _too_many_failures(self, last: Demonstration) -> Exception:
        """Return the error to raise when the expert has failed too many episodes in a row."""
        # Some environments set the key only on success, so one episode without it proves nothing.
        if np.isnan(last.successes[-1]) and not self.kept:
            return InputError(
                f"none of {_MAX_FAILURES} episodes had 'is_success' or 'success' in its info. "
                "Leave out --successful-only."
            )
        return TrainingError(
            f"the expert failed {_MAX_FAILURES} episodes in a row, after {self.kept} were saved."
        )


def _scripted_policies(environment: gymnasium.Env[Any, Any]) -> dict[str, Act]:
    """Return the scripted expert's policy for each task that it can do."""
    expert = find_expert(environment)
    return dict.fromkeys(
        expert.tasks or ["main"], lambda observation, info: expert.act(observation)
    )


def _trained_policies(policy: Policy) -> dict[str, Act]:
    """Return a trained policy's function for each of its tasks that a dataset can hold.

    That excludes tasks whose goals are sampled from a box, since those are in no observation.
    """
    tasks = policy.env_spec.tasks
    names = [name for name in policy.tasks if tasks.configs[tasks.index(name)].low is None]
    if not names:
        raise InputError("all of this policy's goals come from boxes, which a dataset cannot hold.")
    return {name: partial(policy, task=name) for name in names}


def _select_tasks(policies: dict[str, Act], tasks: Sequence[str]) -> list[tuple[str, Act]]:
    """Return the name and policy of each requested task, or of all if none is requested."""
    for name in tasks:
        if name not in policies:
            raise InputError(f"the expert cannot record task {name!r}. {suggest(name, policies)}")
    return [(name, policies[name]) for name in tasks or policies]


def _published_tasks(environment: gymnasium.Env[Any, Any]) -> Any:
    """Return the tasks that an environment declares in `goal_tasks`, if any."""
    has_tasks = environment.has_wrapper_attr("goal_tasks")
    return environment.get_wrapper_attr("goal_tasks") if has_tasks else {}


def _serializable_spec(environment: gymnasium.Env[Any, Any]) -> Any:
    """Return the environment's spec with its entry point as a name, for Minari to store as JSON."""
    spec = environment.spec
    if spec is None or isinstance(spec.entry_point, str):
        return spec
    entry_point: Any = spec.entry_point
    return replace(
        spec, entry_point=f"{entry_point.__module__}:{getattr(entry_point, '__qualname__', '')}"
    )
