"""Noise-free episodes on the stock environment."""

import warnings
from collections.abc import Callable, Sequence
from typing import Any

import gymnasium
import numpy as np

from goalrl.core.data import Episode
from goalrl.core.errors import InputError
from goalrl.core.protocols import Communicator
from goalrl.core.seeding import Stream, episode_seed, random_stream
from goalrl.environments.config import EnvConfig
from goalrl.environments.goal_environment import GoalEnvironment
from goalrl.environments.making import make_gymnasium
from goalrl.environments.pool import Pool
from goalrl.environments.stability import UnstableError
from goalrl.evaluation.perturbations import UNDISTURBED, Conditions, Disturbance
from goalrl.evaluation.report import Report, Score, summarize
from goalrl.parallel.communicator import SingleProcess
from goalrl.rollout.episode import Recording
from goalrl.rollout.policy import Policy, stack_states

# Enough to spread the cost of a policy call, few enough for heavy simulators.
_MOST_ENVIRONMENTS = 5

Watcher = Callable[[str, int, Episode | None], None]
"""Told each episode's task and seed as it ends. None stands for a dropped one."""


def evaluation_seeds(seed: int, stream: Stream, count: int) -> list[int]:
    random = random_stream(seed, stream)
    return [episode_seed(random, stream) for _ in range(count)]


class Evaluator:
    """Has its own environments and random numbers, so it leaves training as it was."""

    def __init__(
        self,
        policy: Policy,
        config: EnvConfig,
        conditions: Conditions = UNDISTURBED,
        watcher: Watcher | None = None,
    ) -> None:
        self._conditions = conditions
        self._watcher = watcher
        self._policy = policy
        self._config = config
        self._pool = Pool(config, stock_environment(policy, config), training=False)

    def run(self, tasks: Sequence[str], seeds: list[int]) -> Report:
        """One episode per task and seed."""
        report = self.run_unless(lambda: False, tasks, seeds, SingleProcess())
        assert report is not None
        return report

    def run_unless(
        self,
        stopped: Callable[[], bool],
        tasks: Sequence[str],
        seeds: list[int],
        communicator: Communicator,
    ) -> Report | None:
        """The same, shared out among the ranks. None if `stopped` came true on any of them."""
        indices = {name: self._policy.interface.tasks.index(name) for name in tasks}
        own_seeds = seeds[communicator.rank :: communicator.size]
        shares = communicator.gather(
            {name: self._scores(task, own_seeds, stopped) for name, task in indices.items()}
        )
        scores = {name: [score for share in shares for score in share[name]] for name in indices}
        if any(len(task_scores) < len(seeds) for task_scores in scores.values()):
            return None
        report = summarize(scores)
        if report.dropped_episodes and communicator.rank == 0:
            warnings.warn(
                f"MuJoCo went unstable in {report.dropped_episodes} evaluation episodes, which "
                "the figures leave out.",
                stacklevel=1,
            )
        has_goals = self._policy.interface.goal_space is not None
        if report.success_rate is None and has_goals and communicator.rank == 0:
            warnings.warn(
                f"{self._config.id} puts neither 'is_success' nor 'success' in its info, "
                "so there is no success rate to report.",
                stacklevel=1,
            )
        return report

    def close(self) -> None:
        self._pool.close()

    def _scores(
        self, task: int, seeds: list[int], stopped: Callable[[], bool]
    ) -> list[Score | None]:
        waiting, idle = seeds[::-1], list(self._pool.grow(min(len(seeds), _MOST_ENVIRONMENTS)))
        running: dict[Recording, Disturbance] = {}
        scores: list[Score | None] = []
        while (waiting or running) and not stopped():
            while waiting and idle:
                recording = Recording(idle.pop(), self._pool.spec, task, waiting.pop())
                running[recording] = Disturbance(self._conditions, self._policy, recording.seed)
            states = [between.sensed(recording.state) for recording, between in running.items()]
            chosen = self._policy.act(stack_states(states), np.full(len(running), task))
            actions = np.array(list(map(Disturbance.done, running.values(), chosen)))
            self._pool.begin_steps([recording.environment for recording in running], actions)
            for recording, action in zip(list(running), actions, strict=True):
                try:
                    if (episode := recording.step(action)) is None:
                        continue
                except UnstableError:
                    episode = None
                scores.append(None if episode is None else Score.of(episode))
                if self._watcher is not None:
                    self._watcher(self._policy.interface.tasks.names[task], recording.seed, episode)
                del running[recording]
                idle.append(recording.environment)
        return scores


def stock_environment(policy: Policy, config: EnvConfig) -> GoalEnvironment:
    """Seen through the policy's tasks."""
    stock, learned = make_gymnasium(config, training=False), policy.interface.tasks
    check_spaces(policy, stock, config.id)
    tasks = dict(zip(learned.names, learned.configs, strict=True))
    environment = GoalEnvironment(stock, learned.parts, tasks)
    _check_same(config.id, "tasks", environment.interface.tasks.names, learned.names)
    return environment


def check_spaces(policy: Policy, environment: gymnasium.Env[Any, Any], name: str) -> None:
    learned = policy.interface
    _check_same(name, "observations", environment.observation_space, learned.observation_space)
    _check_same(name, "actions", environment.action_space, learned.actions.space)


def _check_same(name: str, kind: str, found: object, learned: object) -> None:
    if found != learned:
        raise InputError(
            f"{name} has other {kind} than the policy learned on: {found} instead of {learned}."
        )
