"""Discovery takes random steps before training, until it is clear whether a relay would help.

Unstable means that the physics simulation diverged, which ends the episode.
"""

import math
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import reduce
from typing import NamedTuple

import numpy as np

from goalrl.config.combinations import mirror_obstacle
from goalrl.config.defaults import with_measured_defaults
from goalrl.config.presets import Measurements
from goalrl.config.rank_share import share_of_rank
from goalrl.config.schema import Config
from goalrl.config.tables import Table, merge
from goalrl.config.value_sources import ENVIRONMENT
from goalrl.core.data import Array, Episode, Info
from goalrl.core.protocols import Communicator
from goalrl.core.random_streams import Stream, random_stream
from goalrl.core.signals import StopRequestedError
from goalrl.core.user_code.error_origin import is_environment_failure
from goalrl.discovery.declarations import (
    GoalTarget,
    declare_noise,
    declare_relay,
    describe,
    find_targets,
    guide_lists,
    hand_over_distance,
    relay_tables,
)
from goalrl.discovery.effector_detection import SHORT_EPISODE_STEPS, Detection, detect_effector
from goalrl.discovery.motion import Motion, RandomEpisode
from goalrl.discovery.object_detection import Objects, detect_objects, shared_tolerance
from goalrl.discovery.published_effectors import PublishedEffector
from goalrl.environments.problem import EnvironmentProblem
from goalrl.environments.vector.repeatability import is_self_contained
from goalrl.learners.registry import find_learner
from goalrl.parallel.communicator import sharing_input_errors
from goalrl.rollout.random_rollout import RandomRollout
from goalrl.training.diagnosis import describe_horizon

MOST_STEPS = 8000
# Detection takes time in proportion to the steps, so it waits for a tenth more each time.
_GROWTH = 1.1
# It pauses after about so many steps at most, however many environments training is to have.
_STEPS_AT_ONCE = 40

_Findings = list[tuple[GoalTarget, Detection]]
_Moved = Sequence[tuple[GoalTarget, Detection | PublishedEffector]]


class Discovery(NamedTuple):
    """Discovery ends with this result, from which the trainer is built."""

    config: Config
    """This has the findings. If the budget or a signal came first, it still `discovers`."""
    problem: EnvironmentProblem
    episodes: list[Episode | None]
    """These are this rank's episodes, with None for each that made the simulator unstable."""
    rounds: int
    """The steps taken count as this many rounds of training."""
    message: str | None
    """This tells the user what was found."""
    failure: Exception | None
    """This is the error with which a real robot's environment ended the steps, if it did."""


def discover(
    config: Config,
    problem: EnvironmentProblem,
    communicator: Communicator,
    stopped: Callable[[], bool],
) -> Discovery:
    """Take random steps until each goal's end effector is found or ruled out.

    If `relay.discovery_steps` is set, this only takes those steps, so that a run repeats. An
    environment that publishes its end effector needs no steps.
    """
    if config.discovers and (published := _published_relay(config, problem)):
        return published
    train = share_of_rank(config, communicator.size, problem.horizon).train
    searching = config.discovers
    targets = find_targets(problem.env_spec.tasks) if searching else []
    has_only_images = (
        problem.env_spec.goal_image is not None or not problem.env_spec.observation_size
    )
    most = config.relay.discovery_steps or MOST_STEPS * (bool(targets) and not has_only_images)
    random = random_stream(train.seed, Stream.DISCOVERY, communicator.rank)
    rollout, search = RandomRollout(problem, random), _Search(targets, problem, communicator)
    local_steps = train.round_steps(communicator.size)
    round_steps, rounds = local_steps * communicator.size, 0
    affordable = math.ceil(train.budget / round_steps)
    at_once = min(train.cycle_length, math.ceil(_STEPS_AT_ONCE / round_steps))
    complete, failure = most == 0, None
    # Detection takes a while, for which a robot can wait only between episodes.
    paced = config.env.control_period is not None
    while not complete and rounds < affordable and not any(communicator.gather(stopped())):
        wanted = min(at_once, math.ceil(most / round_steps) - rounds)
        count = affordable - rounds if paced else min(wanted, affordable - rounds)
        try:
            with sharing_input_errors(communicator):
                rollout.walk(count * local_steps, stopped, to_rest=paced)
        except StopRequestedError:
            rounds = rollout.steps
            break
        except Exception as error:
            if not (config.env.one_instance and is_environment_failure(error)):
                raise
            rounds, failure = rollout.steps, error
            break
        rounds = rollout.steps if paced else rounds + count
        whole = rounds < affordable if paced else count == wanted
        if whole and not any(communicator.gather(stopped())):
            complete = rounds * round_steps >= most
            complete |= searching and search.is_sure(rollout.episodes, rounds, last=complete)
    episodes, message = rollout.episodes, None
    if searching and complete:
        steps = rounds * round_steps
        config = search.apply_to(config, steps)
        # The findings may have changed the number of environments, and so the steps of a round.
        ranks = communicator.size
        new_local_steps = share_of_rank(config, ranks, problem.horizon).train.round_steps(ranks)
        rounds = math.ceil(steps / ranks / new_local_steps)
        rollout.walk(rounds * new_local_steps - steps // ranks, lambda: False)
        episodes = rollout.episodes
        problem = problem.with_declared(config.parts, config.tasks)
        episodes = [episode and _with_observed(episode, problem) for episode in episodes]
        if targets and has_only_images:
            message = "no end effector can be found in images, so relay exploration is not used."
        elif targets:
            message = f"{steps:,} random steps showed that {describe(search.findings)}."
            message += f" Training uses {describe_horizon(config)}."
    return Discovery(config, problem, episodes, rounds, message, failure)


class _Search:
    """A search looks for the end effector that moves each part of the goal.

    Rank 0 analyzes all ranks' steps, so that no difference in rounding can make them disagree.
    """

    def __init__(
        self, targets: list[GoalTarget], problem: EnvironmentProblem, communicator: Communicator
    ) -> None:
        self._targets = targets
        self._findings = [[(target, Detection(sure=False))] for target in targets]
        """A target has a finding for each object that it turns out to hold."""
        self._problem = problem
        self._communicator = communicator
        self._judged_at = 0
        self._info: Info = {}
        """These are a real episode's entries of `info` that `compute_reward` reads."""

    @property
    def findings(self) -> _Findings:
        """Return each piece of the goal with what is known of it so far."""
        return [finding for findings in self._findings for finding in findings]

    def is_sure(self, episodes: Sequence[Episode | None], rounds: int, last: bool) -> bool:
        """Analyze the episodes if enough are new, and return whether every finding is certain."""
        if rounds < _GROWTH * self._judged_at and not last:
            return False
        self._judged_at, vectors = rounds, self._problem.env_spec.actions.as_vectors
        walks = [
            RandomEpisode(
                episode.observations, episode.achieved, episode.desired, vectors(episode.actions)
            )
            for episode in episodes
            if episode is not None
        ]
        walks = [walk for share in self._communicator.gather(walks) for walk in share]
        infos = [episode.info for episode in episodes if episode is not None][:1]
        self._info = next((share[0] for share in self._communicator.gather(infos) if share), {})
        if self._communicator.rank == 0 and walks:
            self._findings = [
                known if all(item.sure for _, item in known) else self._detect(target, walks)
                for target, known in zip(self._targets, self._findings, strict=True)
            ]
        self._findings = self._communicator.gather(self._findings)[0]
        return all(finding.sure for _, finding in self.findings)

    def apply_to(self, config: Config, steps: int) -> Config:
        """Return the config with the relays that were found, and the defaults that follow."""
        found = [pair for pair in self.findings if pair[1].effector is not None]
        tables: list[Table] = [declare_relay(*pair) for pair in found]
        tables += [declare_noise(*pair, self._problem.env_spec.tasks) for pair in self.findings]
        tables.append(guide_lists(found))
        # Beside an object, whatever else moves is the effector or a distractor.
        facts = _measurements(config, self._problem, found, found or self.findings)
        findings: Table = reduce(merge, tables, {"relay": {"discovery_steps": steps}})
        return with_measured_defaults(config, facts, findings)

    def _detect(self, target: GoalTarget, walks: list[RandomEpisode]) -> _Findings:
        """Return what the random episodes show of a target's objects, end effector and sensor."""
        problem, walks = self._problem, [walk.of_entries(target.entries) for walk in walks]
        # Only a dense reward shows a way round walls that lies beyond a short horizon.
        needs_crossing_steps = problem.spec.dense and problem.horizon > SHORT_EPISODE_STEPS
        whole = detect_effector(motion := Motion(walks), needs_crossing_steps)
        objects = detect_objects(walks) if whole.may_hold_positions and not target.part else {}
        if not objects:
            return [(target, whole._replace(noise=motion.noise))]
        several = len(objects) > 1
        tolerance = self._tolerance(target, walks, objects) if several else None
        return [
            (
                GoalTarget(
                    f"object{number}" if several else None,
                    [*entries],
                    target.tasks,
                    True,
                    tolerance,
                ),
                detection,
            )
            for number, (entries, detection) in enumerate(objects.items(), 1)
        ]

    def _tolerance(self, target: GoalTarget, walks: list[RandomEpisode], objects: Objects) -> float:
        """Return how near to its goal each of several objects has to be, by the task's reward."""
        task = self._problem.env_spec.tasks.index(target.tasks[0])

        def is_success(achieved: Array, desired: Array) -> Array:
            rows = np.zeros(len(achieved), int)
            info = {key: values[rows] for key, values in self._info.items()}
            return self._problem.spec.evaluate(achieved, desired, rows + task, info).success

        return shared_tolerance(walks, objects, is_success)


def _published_relay(config: Config, problem: EnvironmentProblem) -> Discovery | None:
    """Return the relay that the environment publishes, or None if it has to be searched for."""
    publish = problem.published("goal_effectors")
    if publish is None:
        return None
    effectors = {part: PublishedEffector(**facts) for part, facts in publish().items()}
    # The effector may not be observed, or a wrapper may have moved it to other entries.
    known = problem.environment.entries.observation.indices_by_name
    if any(name not in known for item in effectors.values() for name in item.observation):
        return None
    loose = [part for part, item in effectors.items() if not (item.toward or item.after)]
    found = [
        (target._replace(part=effector.toward or target.part), effector)
        for target in find_targets(problem.env_spec.tasks, loose)
        if (effector := effectors.get(target.part)) is not None
    ]
    tables: list[Table] = [
        relay_tables(
            target, {"observation": list(effector.observation)}, effector.contact, effector.after
        )
        for target, effector in found
    ]
    tables.append(guide_lists(found))
    facts = _measurements(config, problem, found, found)
    facts = facts._replace(grasps=any(effector.grasps for _, effector in found))
    findings: Table = reduce(merge, tables, {"relay": {"discovery_steps": 0}})
    config = with_measured_defaults(config, facts, findings, ENVIRONMENT)
    clauses = (
        f"{', '.join(effector.observation)} to within "
        f"{hand_over_distance(effector.contact):g} of {target.part}"
        for target, effector in found
    )
    leads = ", or ".join(dict.fromkeys(clauses))
    message = f"exploration will first bring {leads}. {describe_horizon(config)}."
    return Discovery(
        config,
        problem.with_declared(config.parts, config.tasks),
        [],
        0,
        message if found else None,
        None,
    )


def _measurements(
    config: Config, problem: EnvironmentProblem, objects: _Moved, timed: _Moved
) -> Measurements:
    """Return the facts that the presets need, with the crossing steps of the slowest of `timed`."""
    # Those settings are for learners like the one that they were chosen with.
    learner = find_learner(config.learner.name)
    has_object = learner.gives_errors and not learner.discrete and bool(objects)
    return Measurements(
        problem.horizon,
        max((item.crossing_steps or math.inf for _, item in timed), default=math.inf),
        problem.spec.dense,
        has_object,
        coasts=has_object and any(item.coasts for _, item in objects),
        mirrorable=has_object and mirror_obstacle(config, problem.env_spec) is None,
        self_contained=is_self_contained(problem),
        has_memory=config.learner.memory != "none",
        objects=max(
            Counter(task for target, _ in timed for task in target.tasks).values(), default=1
        ),
    )


def _with_observed(episode: Episode, problem: EnvironmentProblem) -> Episode:
    """Return the episode with goals extended by the parts that discovery has declared."""
    tasks = problem.env_spec.tasks
    if tasks.goal_size == episode.achieved.shape[1]:
        return episode
    # Row by row, since a batch's product may round otherwise.
    observed = np.array(list(map(tasks.observe, episode.observations, episode.achieved)))
    return replace(
        episode,
        achieved=np.hstack([episode.achieved, observed]),
        desired=np.hstack([episode.desired, observed[:-1]]),
    )
