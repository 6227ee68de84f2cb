"""The evaluator, which scores a policy on noise-free episodes of the stock environment.

A behavior is an object that chooses actions for a batch of episodes, with or without exploration.
Unstable means that the physics simulation diverged, which ends the episode. A scene is an
environment that the config's `scene` table builds from a MuJoCo model file.
"""

import warnings
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np

from goalrl.core.data import Array
from goalrl.core.errors import InputError
from goalrl.core.protocols import Communicator
from goalrl.core.random_streams import Stream, episode_seed, random_stream
from goalrl.environments.chosen_goals import INTERRUPTED
from goalrl.environments.config import EnvConfig
from goalrl.environments.problem import EnvironmentProblem
from goalrl.environments.vector.make_batch import make_batch
from goalrl.environments.vector.parallel_batch import CorePlan
from goalrl.environments.vector.repeatability import is_self_contained
from goalrl.evaluation.perturbations import UNPERTURBED, Perturbations, Perturber
from goalrl.evaluation.report import EvaluatedEpisode, Report, summarize
from goalrl.evaluation.scored_goals import current_goal, final_distance, final_goal
from goalrl.evaluation.video import VideoRecorder
from goalrl.parallel.communicator import SingleProcess
from goalrl.rollout.compatibility import evaluation_environment, with_sensed_goal
from goalrl.rollout.episode import OngoingEpisode, step_episodes
from goalrl.rollout.episode_context import EpisodeContext, act_on_contexts
from goalrl.rollout.policy import Policy

# This is enough to spread the cost of a policy call, and few enough for heavy simulators.
_MOST_ENVIRONMENTS = 5
# Simulators that workers may step get a number that two and three cores share evenly.
_MOST_SIMULATORS = 6
_SCENE_KEYS = ("motion", "broken_limits")
_MOST_REDRAWS = 20


def evaluation_seeds(seed: int, stream: Stream, count: int) -> list[int]:
    """Return the seeds of `count` evaluation episodes, drawn from one of a run's streams."""
    random = random_stream(seed, stream)
    return [episode_seed(random, stream) for _ in range(count)]


class Evaluator:
    """Plays and scores episodes. Its environments and seeds are separate from training's."""

    def __init__(
        self,
        policy: Policy,
        config: EnvConfig,
        perturbations: Perturbations = UNPERTURBED,
        several: bool = True,
        cores: int = 1,
    ) -> None:
        """Open the environment.

        Args:
            policy: The policy to evaluate.
            config: The environment's settings.
            perturbations: The noise and delay to add.
            several: Whether copies of the environment are known to be independent. With false, only
                a self-contained one gets copies, unless it renders.
            cores: The most cores to use. The number changes no result.
        """
        self._perturbations = perturbations
        self.problem = EnvironmentProblem(config, evaluation_environment(policy, config))
        self._policy = with_sensed_goal(policy, self.problem.env_spec)
        self._most_environments = _MOST_ENVIRONMENTS if several and not config.one_instance else 1
        if is_self_contained(self.problem):
            self._most_environments = _MOST_SIMULATORS
        elif not (config.one_instance or "render_mode" in config.kwargs):
            sub_environments = self.problem.published("goalrl_num_envs")
            self._most_environments = sub_environments or self._most_environments
        self._plan = CorePlan(cores)
        info_keys = [*policy.behavior.info_keys, *_SCENE_KEYS, INTERRUPTED]
        self._environments = make_batch(self.problem, info_keys, training=False, plan=self._plan)
        self.options: dict[int, dict[str, Any]] = {}
        """These are the options for the reset of an episode, by its seed."""
        self.planned_seeds: dict[int, int] = {}
        """This maps the seed of each episode that was drawn again to the seed that it replaces."""
        self._redraws: Counter[int] = Counter()
        self.recorder: VideoRecorder | None = None
        self.attempts: list[EvaluatedEpisode] = []
        """These are the episodes of the last report."""

    def seeds(self, seed: int, stream: Stream, count: int) -> list[int]:
        """Return the seeds of `count` episodes, which take any fixed goals of a benchmark in turn.

        Such an environment has `goalrl_num_goals`, and a seed's remainder by that chooses the goal.
        """
        seeds = evaluation_seeds(seed, stream, count)
        goals = self.problem.published("goalrl_num_goals") or 1
        return [drawn - drawn % goals + index % goals for index, drawn in enumerate(seeds)]

    def run(self, tasks: Sequence[str], seeds: list[int]) -> Report:
        """Play one episode for each task and seed, and return their report."""
        report = self.run_unless(lambda: False, tasks, seeds, SingleProcess())
        assert report is not None
        return report

    def run_unless(
        self,
        stopped: Callable[[], bool],
        tasks: Sequence[str],
        seeds: list[int],
        communicator: Communicator,
        earlier: Sequence[EvaluatedEpisode] = (),
    ) -> Report | None:
        """Share the episodes out among the ranks, and return their report.

        The report counts the `earlier` attempts too. It is None if `stopped` came true on any rank.
        """
        local_seeds = seeds[communicator.rank :: communicator.size]
        indices = [self._policy.env_spec.tasks.index(name) for name in tasks]
        self._plan.steps += len(tasks) * len(local_seeds) * self.problem.horizon
        shares = communicator.gather(
            [self._attempts(task, local_seeds, stopped) for task in indices]
        )
        self.attempts = [
            attempt for task in zip(*shares, strict=True) for share in task for attempt in share
        ]
        if len(self.attempts) < len(tasks) * len(seeds):
            return None
        self.attempts = [*earlier, *self.attempts]
        report = summarize(self.attempts, self.problem.describe())
        has_goals = self._policy.env_spec.goal_space is not None
        if report.success_rate is None and has_goals and communicator.rank == 0:
            warnings.warn(
                f"{self.problem.config.id} puts neither 'is_success' nor 'success' in its info, "
                "so there is no success rate to report.",
                stacklevel=1,
            )
        return report

    def close(self) -> None:
        """Close the evaluation environments."""
        self._environments.close()

    def _attempts(
        self, task: int, seeds: list[int], stopped: Callable[[], bool]
    ) -> list[EvaluatedEpisode]:
        """Play a task's episode for each seed, several at a time, and return their records."""
        waiting = seeds[::-1]
        self._environments.grow(min(len(seeds), self._most_environments))
        idle = list(range(len(self._environments)))
        behavior, recorder = self._policy.behavior, self.recorder
        running: dict[OngoingEpisode, Perturber] = {}
        attempts = []
        while (waiting or running) and not stopped():
            while waiting and idle:
                seed, context = waiting.pop(), EpisodeContext(behavior, behavior.initial_memory())
                perturber = Perturber(self._perturbations, self._policy, seed)
                started = self._environments, idle.pop(), task, seed, context, perturber.sensed
                running[ongoing := OngoingEpisode(*started, self.options.get(seed))] = perturber
                if recorder is not None:
                    recorder.see(ongoing)
            chosen = self._choose([ongoing.context for ongoing in running])
            actions = np.array(list(map(Perturber.applied, running.values(), chosen)))
            for ongoing in step_episodes(self._environments, list(running), actions):
                if recorder is not None and not ongoing.unstable:
                    recorder.see(ongoing)
                if ongoing.ended or ongoing.unstable:
                    attempt = self._score(ongoing)
                    if ongoing.info.get(INTERRUPTED):
                        waiting.append(self._redraw(ongoing.seed))
                    else:
                        attempts.append(attempt)
                    del running[ongoing]
                    idle.append(ongoing.index)
            # The actions of an episode that has yet to begin must not be delayed into it.
            for ongoing in [ongoing for ongoing in running if not len(ongoing)]:
                running[ongoing] = Perturber(self._perturbations, self._policy, ongoing.seed)
        return attempts

    def _redraw(self, seed: int) -> int:
        """Return a seed in place of one whose episode says nothing about its chosen goal."""
        planned = self.planned_seeds.get(seed, seed)
        self._redraws[planned] += 1
        if self._redraws[planned] > _MOST_REDRAWS:
            raise InputError(
                f"{self.problem.config.id} ended {_MOST_REDRAWS} episodes in a row at its own "
                f"goal, before {self.options[seed]['goal']}. Set it up to go on after a success."
            )
        fresh = evaluation_seeds(seed, Stream.FINAL_EPISODES, 1)[0]
        self.planned_seeds[fresh], self.options[fresh] = planned, self.options[seed]
        return fresh

    def _choose(self, contexts: list[EpisodeContext]) -> Iterable[Array]:
        """Return the policy's action for each episode, or the idle action with `do_nothing`."""
        if self._perturbations.do_nothing:
            return [self._policy.idle_action] * len(contexts)
        return act_on_contexts(self._policy.behavior.act, contexts).actions

    def _score(self, ongoing: OngoingEpisode) -> EvaluatedEpisode:
        """Return the record of an episode that is over, and show it to the recorder."""
        episode = ongoing.finish() if len(ongoing) else None
        lost_steps = max(self.problem.horizon - len(ongoing), 1) if ongoing.unstable else 0
        tasks = self._policy.env_spec.tasks
        watched = self.options.get(ongoing.seed, {}).get("watch")
        name, agents = tasks.names[ongoing.task], self._policy.agents
        motion = ongoing.info.get("motion") if watched else None
        if episode is None:
            goal = current_goal(tasks, ongoing.task, ongoing.state)
        else:
            goal = final_goal(tasks, episode)
            # A scene measures the way to its own goal, which a declared task does not have.
            if motion and not self.problem.environment.native[ongoing.task]:
                motion = motion | {"distance": final_distance(tasks, episode)}
        attempt = EvaluatedEpisode.of(name, ongoing.seed, episode, lost_steps, agents)._replace(
            goal=tuple(goal[tasks.entries[ongoing.task]].tolist()), motion=motion
        )
        is_scene = self.problem.config.scene is not None
        if is_scene and ongoing.info.get("broken_limits") and not ongoing.unstable:
            attempt = attempt.with_broken_limit(self.problem.horizon)
        if self.recorder is not None:
            self.recorder.end(attempt)
        return attempt
