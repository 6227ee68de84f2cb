"""A tutor who watches the agent, and says + or -."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Annotated, Any, Literal, Protocol

import numpy as np
from pydantic import Field, NonNegativeFloat

from goalrl.core.data import Array, Ending, Episode, Experience
from goalrl.core.settings import Settings
from goalrl.core.state import StateDict
from goalrl.goals.tasks import TaskSet
from goalrl.imitation.keyboard import Keyboard
from goalrl.rollout.collector import Collector
from goalrl.rollout.episode import OngoingEpisode

COMMENTATOR = "commentator"
"""The name under which an environment publishes one."""
_HELP = "Press + for good and - for bad. Ctrl-C saves and stops."
_LAST_FRAME_STEPS = 4


class FeedbackConfig(Settings):
    tutor: Literal["scripted", "keyboard"] = "scripted"
    window: Annotated[int, Field(gt=0, le=1000)] = 9
    rate: Annotated[float, Field(gt=0, le=1)] = 0.5
    step_seconds: NonNegativeFloat = 0.4


class Commentator(Protocol):
    """What a tutor knows of an environment. It is given flat observations."""

    def work_left(self, observation: Array, task: str) -> Any:
        """Less is better. None for a task that it cannot follow."""

    def as_text(self, observation: Array, task: str) -> str:
        """The scene, for a terminal."""


class FeedbackSource:
    """Labelled steps take the place of a collector's episodes, and teach only their own task."""

    def __init__(
        self,
        collector: Collector,
        config: FeedbackConfig,
        commentator: Commentator,
        tasks: TaskSet,
        random: np.random.Generator,
    ) -> None:
        self.collector = collector
        self.round_steps = collector.round_steps
        self._config = config
        self._commentator = commentator
        self._names = tasks.names
        self._random = random
        self._keyboard = Keyboard() if config.tutor == "keyboard" else None
        self._last_word = ""

    def collect(self) -> Iterator[Experience]:
        for experience in self.collector.collect():
            yield experience._replace(steps=None)
        for episode in self.collector.stepped:
            if (steps := self._labelled(episode)) is not None:
                own_task = np.arange(len(self._names)) == steps.task
                yield Experience(steps, own_task, metrics={"feedback": steps.rewards[0]})

    @property
    def at_rest(self) -> bool:
        return self.collector.at_rest

    def pause(self) -> tuple[list[Experience], int]:
        experiences, rounds = self.collector.pause()
        return [experience._replace(steps=None) for experience in experiences], rounds

    def state_dict(self) -> StateDict:
        return self.collector.state_dict()

    def resume(self, states: list[StateDict], share: slice | None) -> list[Episode]:
        """The labelled steps of unfinished episodes are already stored."""
        self.collector.resume(states if share is None else [], share)
        return []

    def close(self) -> None:
        self.collector.close()
        if self._keyboard is not None:
            self._keyboard.close()

    def _labelled(self, episode: OngoingEpisode) -> Episode | None:
        """If the tutor speaks after this step, the steps that it means, with its word as reward."""
        steps = episode.finish(self._config.window)
        word = self._script(steps) if self._keyboard is None else self._ask(steps, episode.ended)
        if not word:
            return None
        # Replay adds the goal's own reward to the extra one.
        extra_rewards = word - (steps.rewards - steps.extra_rewards)
        rewards = np.full(len(steps), float(word))
        steps = replace(steps, ending=Ending.OPEN, goal_terms=np.full((len(steps), 2), np.nan))
        return replace(steps, rewards=rewards, extra_rewards=extra_rewards)

    def _script(self, steps: Episode) -> int:
        """Now and then, and at a success: whether these steps brought the task nearer."""
        task = self._names[steps.task]
        before, after = (
            self._commentator.work_left(row, task) for row in steps.observations[[0, -1]]
        )
        if after is None or not (self._random.random() < self._config.rate or steps.terminated):
            return 0
        return 1 if after < before else -1

    def _ask(self, steps: Episode, ended: bool) -> int:
        assert self._keyboard is not None
        scene = self._commentator.as_text(steps.observations[-1], self._names[steps.task])
        screen = f"{scene}\n{_HELP}{self._last_word}"
        # A word that comes too late would go to the next episode.
        seconds = self._config.step_seconds * (_LAST_FRAME_STEPS if ended else 1)
        word = self._keyboard.ask(screen, seconds)
        self._last_word = f"\nYou said {'+' if word > 0 else '-'}" if word else "\n"
        return word
