"""Noise-free episodes on the stock environment."""

import warnings
from collections.abc import Callable, Sequence

import numpy as np

from goalrl.core.data import Episode, Score
from goalrl.core.protocols import Communicator
from goalrl.core.seeding import Stream, episode_seed, random_stream
from goalrl.environments.config import EnvConfig
from goalrl.environments.pool import Pool
from goalrl.environments.problem import EnvironmentProblem
from goalrl.environments.stability import UnstableError
from goalrl.evaluation.perturbations import UNPERTURBED, Perturbations, Perturber
from goalrl.evaluation.report import Report, summarize
from goalrl.parallel.communicator import SingleProcess
from goalrl.rollout.acting import Context, decide
from goalrl.rollout.episode import OngoingEpisode
from goalrl.rollout.matching import stock_environment
from goalrl.rollout.policy import Policy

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
        perturbations: Perturbations = UNPERTURBED,
        watcher: Watcher | None = None,
    ) -> None:
        self._perturbations = perturbations
        self._watcher = watcher
        self._policy = policy
        self._config = config
        problem = EnvironmentProblem(config, stock_environment(policy, config))
        self._pool = Pool(problem, policy.behavior.info_keys, training=False)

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
        behavior, name = self._policy.behavior, self._policy.interface.tasks.names[task]
        running: dict[OngoingEpisode, Perturber] = {}
        scores: list[Score | None] = []
        while (waiting or running) and not stopped():
            while waiting and idle:
                seed, context = waiting.pop(), Context(behavior, behavior.initial_memory())
                perturber = Perturber(self._perturbations, self._policy, seed)
                started = idle.pop(), self._pool.spec, task, seed, context, perturber.sensed
                running[OngoingEpisode(*started)] = perturber
            chosen = decide(behavior.act, [ongoing.context for ongoing in running]).actions
            actions = np.array(list(map(Perturber.applied, running.values(), chosen)))
            self._pool.begin_steps([ongoing.environment for ongoing in running], actions)
            for ongoing, action in zip(list(running), actions, strict=True):
                try:
                    if (episode := ongoing.step(action, {})) is None:
                        continue
                except UnstableError:
                    episode = None
                scores.append(None if episode is None else Score.of(episode))
                if self._watcher is not None:
                    self._watcher(name, ongoing.seed, episode)
                del running[ongoing]
                idle.append(ongoing.environment)
        return scores
