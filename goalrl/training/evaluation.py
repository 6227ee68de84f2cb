"""Noise-free episodes on the stock environment."""

import warnings
from collections.abc import Callable, Sequence
from contextlib import closing
from typing import Any

import gymnasium
import numpy as np

from goalrl.core.errors import InputError
from goalrl.core.importing import refuse_untrusted
from goalrl.core.protocols import Communicator
from goalrl.core.seeding import Stream, episode_seed, random_stream
from goalrl.goals.config import EnvConfig, Factory
from goalrl.goals.environment import GoalEnvironment
from goalrl.goals.making import make_gymnasium
from goalrl.goals.pool import Pool
from goalrl.goals.stability import UnstableError
from goalrl.parallel.communicator import SingleProcess
from goalrl.rollout.policy import Policy, stack_states
from goalrl.rollout.recording import Recording
from goalrl.training.config import MOST_EPISODES
from goalrl.training.report import Report, Score, summarize
from goalrl.training.versions import warn_of_other_versions

# Enough to spread the cost of a policy call, few enough for heavy simulators.
_MOST_ENVIRONMENTS = 5


def evaluate(
    policy: Policy,
    env: str | Factory | None = None,
    *,
    episodes: int = 100,
    seed: int = 0,
    task: str | None = None,
    trust_code: bool = False,
) -> Report:
    """Run `episodes` episodes of each task, from seeds that no training run ever sees.

    `env` is an id or a factory with the same spaces, by default the one that the policy learned on.
    """
    if not isinstance(policy, Policy):
        raise InputError("evaluate takes a policy from load_policy.")
    if not 1 <= episodes <= MOST_EPISODES or seed < 0:
        raise InputError(
            f"episodes must be from 1 to {MOST_EPISODES:,} and seed at least 0, "
            f"not {episodes}, {seed}."
        )
    config = policy.env_config if env is None else policy.env_config.with_source(env)
    if not trust_code:
        refuse_untrusted(config.modules & policy.untrusted, env)
    warn_of_other_versions(policy.versions)
    seeds = evaluation_seeds(seed, Stream.FINAL_EPISODES, episodes)
    with closing(Evaluator(policy, config)) as evaluator:
        return evaluator.run(policy.tasks if task is None else [task], seeds)


def evaluation_seeds(seed: int, stream: Stream, count: int) -> list[int]:
    random = random_stream(seed, stream)
    return [episode_seed(random, stream) for _ in range(count)]


class Evaluator:
    """Has its own environments and draws no random numbers, so it leaves training as it was."""

    def __init__(self, policy: Policy, config: EnvConfig) -> None:
        self._policy = policy
        self._config = config
        stock, learned = make_gymnasium(config, training=False), policy.interface
        check_spaces(policy, stock, config.id)
        tasks = dict(zip(learned.tasks.names, learned.tasks.configs, strict=True))
        first = GoalEnvironment(stock, learned.tasks.parts, tasks)
        _check_same(config.id, "tasks", first.interface.tasks.names, learned.tasks.names)
        self._pool = Pool(config, first, training=False)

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
        running: list[Recording] = []
        scores: list[Score | None] = []
        while (waiting or running) and not stopped():
            while waiting and idle:
                running.append(Recording(idle.pop(), self._pool.spec, task, waiting.pop()))
            states = stack_states([recording.seen(self._policy.history) for recording in running])
            actions = self._policy.act(states, np.full(len(running), task))
            for recording, action in zip(running, actions, strict=True):
                recording.environment.begin_step(action)
            for recording, action in zip(list(running), actions, strict=True):
                try:
                    if (episode := recording.step(action)) is None:
                        continue
                    scores.append(Score.of(episode))
                except UnstableError:
                    scores.append(None)
                running.remove(recording)
                idle.append(recording.environment)
        return scores


def check_spaces(policy: Policy, environment: gymnasium.Env[Any, Any], name: str) -> None:
    learned = policy.interface
    _check_same(name, "observations", environment.observation_space, learned.observation_space)
    _check_same(name, "actions", environment.action_space, learned.actions.space)


def _check_same(name: str, kind: str, found: object, learned: object) -> None:
    if found != learned:
        raise InputError(
            f"{name} has other {kind} than the policy learned on: {found} instead of {learned}."
        )
