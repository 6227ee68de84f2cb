"""Noise-free episodes on the stock environment."""

import warnings
from collections.abc import Sequence
from contextlib import closing
from typing import Any

import gymnasium
import numpy as np

from goalrl.core.errors import InputError
from goalrl.core.protocols import Communicator
from goalrl.core.seeding import Stream, episode_seed, random_stream
from goalrl.goals.environment import GoalEnvironment
from goalrl.goals.making import EnvConfig, make_gymnasium
from goalrl.parallel.communicator import SingleProcess
from goalrl.rollout.policy import Policy, stack_states
from goalrl.rollout.recording import Recording
from goalrl.training.report import Report, Score, summarize

# Enough to spread the cost of a policy call, few enough for heavy simulators.
_MOST_ENVIRONMENTS = 5


def evaluate(
    policy: Policy,
    env: str | None = None,
    *,
    episodes: int = 100,
    seed: int = 0,
    task: str | None = None,
) -> Report:
    """Run `episodes` episodes of each task, from seeds that no training run ever sees.

    `env` is a Gymnasium id with the same spaces, by default the one that the policy learned on.
    """
    if not isinstance(policy, Policy) or not isinstance(env, str | None):
        raise InputError("evaluate takes a policy from load_policy, and an environment's id.")
    if episodes < 1 or seed < 0:
        raise InputError(
            f"episodes must be at least 1 and seed at least 0, not {episodes}, {seed}."
        )
    config = policy.env_config if env is None else policy.env_config.with_id(env)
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
        self._environments = [self._make()]
        self._spec = self._environments[0].make_spec()

    def run(
        self, tasks: Sequence[str], seeds: list[int], communicator: Communicator | None = None
    ) -> Report:
        """One episode per task and seed, shared out among the ranks."""
        communicator = communicator or SingleProcess()
        indices = {name: self._policy.interface.tasks.index(name) for name in tasks}
        own_seeds = seeds[communicator.rank :: communicator.size]
        shares = communicator.gather(
            {name: self._scores(task, own_seeds) for name, task in indices.items()}
        )
        report = summarize(
            {name: [score for share in shares for score in share[name]] for name in indices}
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
        for environment in self._environments:
            environment.close()

    def _scores(self, task: int, seeds: list[int]) -> list[Score]:
        while len(self._environments) < min(len(seeds), _MOST_ENVIRONMENTS):
            self._environments.append(self._make())
        waiting, idle, scores = seeds[::-1], list(self._environments), []
        running: list[Recording] = []
        while waiting or running:
            while waiting and idle:
                running.append(Recording(idle.pop(), self._spec, task, waiting.pop()))
            states = stack_states([recording.state for recording in running])
            actions = self._policy.act(states, np.full(len(running), task))
            for recording, action in zip(list(running), actions, strict=True):
                if (episode := recording.step(action)) is not None:
                    scores.append(Score.of(episode))
                    running.remove(recording)
                    idle.append(recording.environment)
        return scores

    def _make(self) -> GoalEnvironment:
        stock, learned = make_gymnasium(self._config, training=False), self._policy.interface
        check_spaces(self._policy, stock, self._config.id)
        tasks = dict(zip(learned.tasks.names, learned.tasks.configs, strict=True))
        environment = GoalEnvironment(stock, learned.tasks.parts, tasks)
        _check_same(
            self._config.id, "tasks", environment.interface.tasks.names, learned.tasks.names
        )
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
