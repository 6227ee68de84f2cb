"""Relay exploration: a guide task acts until it has brought the robot to where the task begins.

See Luo et al. 2023, "Relay Hindsight Experience Replay: Self-Guided Continual Reinforcement
Learning for Sequential Object Manipulation Tasks with Sparse Rewards".
"""

from typing import ClassVar

import numpy as np
from pydantic import NonNegativeInt, PositiveInt

from goalrl.core.data import NO_TASK, Array, Clock, EpisodeResult, State
from goalrl.core.settings import Settings, Share
from goalrl.core.state import CheckpointedAttributes
from goalrl.goals.tasks import TaskSet, rows_by_task

# Some episodes always go with the guide and some without, or neither could be judged.
_LEAST_SHARE = 0.15
_DECAY = 0.96
# A guide starts as if it had succeeded so often, which gives it time to learn.
_PRIOR_EPISODES = 3.0
_BENEFIT_OF_THE_DOUBT = 0.002
# A guide that never reaches its object gets this many times its share of replay, up to a limit.
_UNTRAINED_FACTOR, _MOST_REPLAYED = 3.5, 0.7


class RelayConfig(Settings):
    """The `relay` table sets how a guide task leads the end effector to an object in exploration.

    Attributes:
        enabled: Whether guides are used. `false` also skips discovery, and the defaults that it
            would measure.
        guide_probability: The probability of the guide's action in each step of a guided episode,
            until the guide hands over.
        replay_share: The largest share of a task's replayed samples that trains its guide, once
            that reaches the object. Until then it is up to 3.5 times as large.
        fade_steps: The number of steps over which both of those fall linearly to 0.
        return_share: The largest share of a guided task's episodes that repeat one of the few that
            moved the object toward its goal, and explore on from there. A real robot has none.
        discovery_steps: Discovery sets this to the number of random steps that it took. A run that
            is given a number takes those steps, and looks for nothing.
    """

    enabled: bool = True
    guide_probability: Share = 0.8
    replay_share: Share = 0.2
    fade_steps: PositiveInt | None = None
    return_share: Share = 0.4
    discovery_steps: NonNegativeInt | None = None


class Relay(CheckpointedAttributes):
    """Decides when a task's guide acts in its place, and how much replay the guide gets.

    A guide toward an object is used as far as it gets the object moving sooner than the task does.
    So a wrong guide soon steps aside, and a right one fades as its task is learned.

    Several objects are dealt with one at a time, as `MovedObjects.next` orders them.
    """

    checkpointed: ClassVar = {
        "promptness": "_promptness",
        "episodes": "_episodes",
        "arrivals": "_arrivals",
    }
    """A checkpoint holds the statistics of the guides."""

    def __init__(
        self, config: RelayConfig, tasks: TaskSet, random: np.random.Generator, clock: Clock
    ) -> None:
        self._config = config
        self._tasks = tasks
        self._random = random
        self._clock = clock
        self.guides = {
            task: guides for task, guides in enumerate(tasks.guides) if config.enabled and guides
        }
        self._promptness = np.tile([0.0, _PRIOR_EPISODES], (len(tasks), 1))
        """Each task has two decaying sums: over its episodes without the guide, and with it."""
        self._episodes = np.full((len(tasks), 2), _PRIOR_EPISODES)
        self._arrivals = np.zeros(len(tasks))
        """This share of each task's recent guided episodes reached the object."""

    def add(self, result: EpisodeResult) -> None:
        """Record how soon a training episode moved its object, with or without the guide."""
        evidence = result.evidence
        if result.task not in self.guides or evidence is None:
            return
        # An object that starts in the gripper moves at once, which says nothing of the guide.
        if evidence.stone == NO_TASK and not evidence.head_start:
            arm = result.task, int(evidence.guided)
            self._promptness[arm] = _DECAY * self._promptness[arm] + evidence.promptness
            self._episodes[arm] = _DECAY * self._episodes[arm] + 1
            if evidence.guided:
                change = evidence.handed_over - self._arrivals[result.task]
                self._arrivals[result.task] += (1 - _DECAY) * change

    def guided_share(self, task: int) -> float:
        """Return the share of a task's exploring episodes that use its guide."""
        if task not in self.guides:
            return 0.0
        if self.guides[task][0] not in self._tasks.toward:
            return 1.0
        alone, guided = self._promptness[task] / self._episodes[task]
        need = 1 - alone / (guided + _BENEFIT_OF_THE_DOUBT)
        return float(np.clip(need, _LEAST_SHARE, 1 - _LEAST_SHARE))

    def chooses_guide(self, task: int) -> bool:
        """Draw whether a new episode of this task uses its guide."""
        return task in self.guides and self._random.random() < self.guided_share(task)

    def acting_tasks(self, states: State, tasks: Array, guided: Array) -> Array:
        """Return the task that acts in each environment. Where `guided`, it may be a guide."""
        if not guided.any():
            return tasks
        acting, chance = tasks.copy(), self._config.guide_probability * self._unfaded
        guided = guided & (self._random.random(len(tasks)) < chance)
        for task, rows in rows_by_task(tasks):
            achieved, desired = states.achieved[rows], states.desired[rows]
            for first, is_next in self.next_guides(task, achieved, desired):
                needy = guided[rows] & is_next
                # A guide may have a guide. The last one whose work is still undone acts.
                for guide in self._chain(first):
                    needy = needy & ~self.has_arrived(guide, achieved, desired)
                    acting[rows] = np.where(needy, guide, acting[rows])
        return acting

    def next_guides(self, task: int, achieved: Array, desired: Array) -> list[tuple[int, Array]]:
        """Return each guide of a task, with a mask of the rows in which it is that guide's turn."""
        guides = self.guides.get(task, ())
        if len(guides) < 2:
            return [(guide, np.ones(len(achieved), bool)) for guide in guides]
        objects = self._tasks.objects[task]
        chosen, placed = objects.next(achieved, desired), objects.placed(achieved, desired)
        return [(guide, (chosen == turn) & ~placed[:, turn]) for turn, guide in enumerate(guides)]

    def has_arrived(self, guide: int, achieved: Array, desired: Array, slack: float = 1) -> Array:
        """Return which rows are within `slack` times the guide's hand-over distance of its goal."""
        goals = self._tasks.goals_of(guide, achieved, desired)
        hand_over = self._tasks.configs[guide].hand_over
        return self._tasks.within(guide, achieved, goals, hand_over, slack)

    def replay_probabilities(self, probabilities: Array, has_samples: Array) -> Array:
        """Return the tasks' replay probabilities, with a share of each passed on to its guide."""
        shared = probabilities.copy()
        for task, guides in self.guides.items():
            share = self._replay_share(task) * self._unfaded
            for first in guides:
                giver, amount = task, probabilities[task] / len(guides)
                for guide in self._chain(first):
                    amount *= share * has_samples[guide]
                    shared[giver] -= amount
                    shared[guide] += amount
                    giver = guide
        return shared

    def _replay_share(self, task: int) -> float:
        """Return the share of a task's replay that its guides get, before any fading."""
        usual = self._config.replay_share
        alone = self._promptness[task, 0] / self._episodes[task, 0]
        # While its task is poor, a guide must go on learning even if it is no better yet.
        share = usual * max(self.guided_share(task), (1 - alone) / 2)
        if self.guides[task][0] in self._tasks.toward:
            # Until something reaches the object, the task has nothing to learn from.
            untouched = (1 - self._arrivals[task]) * (1 - alone)
            share = max(share, min(_UNTRAINED_FACTOR * usual, _MOST_REPLAYED) * untouched)
        return float(share)

    @property
    def _unfaded(self) -> float:
        """Return the guides' weight, which falls from 1 to 0 over `fade_steps` if that is set."""
        steps = self._config.fade_steps
        return 1.0 if steps is None else max(1 - self._clock.env_steps / steps, 0)

    def _chain(self, guide: int) -> list[int]:
        """Return a guide, then that guide's guide, and so on."""
        return [guide, *self._chain(self.guides[guide][0])] if guide in self.guides else [guide]
