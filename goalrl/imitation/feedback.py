"""A tutor who watches the agent play Playroom, and says + or -."""

from dataclasses import replace
from typing import Annotated, Literal

import numpy as np
from pydantic import Field, NonNegativeFloat

from goalrl.core.data import Ending, Episode
from goalrl.core.settings import Settings
from goalrl.goals.tasks import TaskSet
from goalrl.imitation.keyboard import Keyboard
from goalrl.rollout.episode import Recording
from goalrl_envs.playroom import OBJECTS, as_text
from goalrl_envs.tutor import work_left

_HELP = "Press + for good and - for bad. Ctrl-C saves and stops."
_LAST_FRAME_STEPS = 4


class FeedbackConfig(Settings):
    tutor: Literal["scripted", "keyboard"] = "scripted"
    window: Annotated[int, Field(gt=0, le=1000)] = 9
    rate: Annotated[float, Field(gt=0, le=1)] = 0.5
    step_seconds: NonNegativeFloat = 0.4


class Feedback:
    def __init__(self, config: FeedbackConfig, tasks: TaskSet, random: np.random.Generator) -> None:
        self._config = config
        self._names = tasks.names
        self._random = random
        self._keyboard = Keyboard() if config.tutor == "keyboard" else None
        self._last_word = ""

    def labelled(self, recording: Recording) -> Episode | None:
        """If the tutor speaks after this step, the steps that it means, with its word as reward."""
        steps = recording.finish(self._config.window)
        word = self._script(steps) if self._keyboard is None else self._ask(steps, recording.ended)
        if not word:
            return None
        # Replay adds the goal's own reward to the extra one.
        extra_rewards = word - (steps.rewards - steps.extra_rewards)
        rewards = np.full(len(steps), float(word))
        return replace(steps, rewards=rewards, extra_rewards=extra_rewards, ending=Ending.OPEN)

    def close(self) -> None:
        if self._keyboard is not None:
            self._keyboard.close()

    def _script(self, steps: Episode) -> int:
        """Now and then, and at a success: whether these steps brought the task nearer."""
        task = self._names[steps.task]
        if task not in OBJECTS or not (
            self._random.random() < self._config.rate or steps.terminated
        ):
            return 0
        before, after = (work_left(steps.observations[row], task) for row in (0, -1))
        return 1 if after < before else -1

    def _ask(self, steps: Episode, ended: bool) -> int:
        assert self._keyboard is not None
        room = as_text(steps.observations[-1], self._names[steps.task])
        screen = f"{room}\n{_HELP}{self._last_word}"
        # A word that comes too late would go to the next episode.
        seconds = self._config.step_seconds * (_LAST_FRAME_STEPS if ended else 1)
        word = self._keyboard.ask(screen, seconds)
        self._last_word = f"\nYou said {'+' if word > 0 else '-'}" if word else "\n"
        return word
