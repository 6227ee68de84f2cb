"""Hindsight replay: store raw episodes, and draw relabelled transitions in bulk."""

import numpy as np
from pydantic import PositiveInt

from goalrl.core.data import Array, Episode, State, Transitions
from goalrl.core.protocols import GoalSpec
from goalrl.core.settings import Settings, Share
from goalrl.replay.relabeling import RelabelConfig, Relabeler
from goalrl.replay.returns import Returns
from goalrl.replay.store import EpisodeStore
from goalrl.replay.usefulness import useful_steps
from goalrl.replay.windows import Windows

# After this many rounds of redrawing, hardly anything but met goals is on offer.
_MOST_ROUNDS = 8


class ReplayConfig(Settings):
    capacity: PositiveInt = 1_000_000
    relabel: RelabelConfig = RelabelConfig()
    keep_met: Share = 0.3
    n_step: PositiveInt = 1
    absorbing_endings: bool = True


class Replay:
    def __init__(
        self, config: ReplayConfig, spec: GoalSpec, discount: float, random: np.random.Generator
    ) -> None:
        self.store = EpisodeStore(config.capacity, len(spec.masks))
        self._keep_met = config.keep_met
        self._n_step = config.n_step
        self._spec = spec
        self._random = random
        self._relabeler = Relabeler(config.relabel, self.store, spec, random)
        self._returns = Returns(discount, config.absorbing_endings)
        self.windows = Windows(self.store, spec, self._returns)

    @property
    def stocked(self) -> Array:
        """Which tasks have steps to draw."""
        tasks = range(len(self._spec.masks))
        return np.array([len(self.store.useful_steps(task)) > 0 for task in tasks])

    def add(self, episode: Episode) -> None:
        self.store.add(episode, useful_steps(episode, self._spec))
        self._returns.observe(episode.rewards)

    def sample(self, count: int, task_probabilities: Array) -> Transitions:
        """Rows in random order, so any slice is a minibatch. Ask only for stocked tasks."""
        counts = self._random.multinomial(count, task_probabilities)
        drawn = [self._draw(task, int(rows)) for task, rows in enumerate(counts) if rows]
        order = self._random.permutation(count)
        steps, goals = (
            np.concatenate(column).take(order, 0) for column in zip(*drawn, strict=True)
        )
        return self.transitions(steps, goals, np.repeat(np.arange(len(counts)), counts)[order])

    def transitions(self, steps: Array, goals: Array, tasks: Array) -> Transitions:
        """Stored steps as they would have been under the given goals and tasks."""
        read = self.store.read
        rewards, discounts, last = self.windows.unroll(steps, goals, tasks, self._n_step)
        state = State(read("observation", steps), read("achieved", steps), goals)
        next_state = State(read("observation", last + 1), read("achieved", last + 1), goals)
        actions = read("action", steps)
        return Transitions(
            state, next_state, tasks, actions, rewards, discounts, self._returns.value_range
        )

    def _draw(self, task: int, count: int) -> tuple[Array, Array]:
        """Steps and goals, with most goals that were met before the action drawn again."""
        steps, goals = [], []
        missing, acceptance = count, 1.0
        for rounds_left in reversed(range(_MOST_ROUNDS)):
            # Asking for more than is missing makes a third round rare.
            asked = int(missing / acceptance * 1.1) + 1
            new_steps, new_goals = self._relabeler.draw(task, asked)
            met = self._spec.evaluate(
                self.store.read("achieved", new_steps),
                new_goals,
                np.full(asked, task),
                self.store.read_info(new_steps),
            ).success
            keep_met = self._keep_met if rounds_left else 1.0
            accepted = np.flatnonzero(~met | (self._random.random(asked) < keep_met))
            acceptance = max(len(accepted) / asked, 0.1)
            # The relabeler groups rows by source, so the surplus must go at random.
            accepted = self._random.permutation(accepted)[:missing]
            steps.append(new_steps[accepted])
            goals.append(new_goals.take(accepted, axis=0))
            missing -= len(accepted)
            if missing == 0:
                break
        return np.concatenate(steps), np.concatenate(goals)
