"""Evaluative feedback: a scripted or human tutor watches the agent, and says + or -.

The feedback is the reward of TAMER: Knox and Stone (2009), "Interactively Shaping Agents via Human
Reinforcement: The TAMER Framework".

When a run resumes with another number of ranks (MPI processes), `share` is the slice of the saved
episodes that this rank takes.
"""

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
"""An environment publishes its `Commentator` as the attribute of this name."""
_HELP = "Press + for good and - for bad. Ctrl-C saves and stops."
_LAST_FRAME_STEPS = 4


class FeedbackConfig(Settings):
    """The `feedback` table of a config, which says who gives feedback and how.

    Attributes:
        tutor: Who gives the learner `tamer` its feedback: the environment's script, or a person at
            the keyboard. `"keyboard"` needs a terminal, one MPI rank and one environment.
        window: The number of recent steps, within one episode, that one piece of feedback labels.
        rate: The probability that the script gives feedback after a step. It always does after a
            success.
        step_seconds: How many seconds a person is shown each step. The last step of an episode is
            shown four times as long.
    """

    tutor: Literal["scripted", "keyboard"] = "scripted"
    window: Annotated[int, Field(gt=0, le=1000)] = 9
    rate: Annotated[float, Field(gt=0, le=1)] = 0.5
    step_seconds: NonNegativeFloat = 0.4


class Commentator(Protocol):
    """What an environment provides so that a tutor can judge it, from flat observations."""

    def work_left(self, observation: Array, task: str) -> Any:
        """Return a value that falls as a task nears completion, or None for an unknown task."""

    def as_text(self, observation: Array, task: str) -> str:
        """Return a drawing of the scene in text, for a terminal."""


class FeedbackSource:
    """An `ExperienceSource` that replaces a collector's episodes with steps labeled by a tutor.

    Labeled steps train only the task that they pursued.
    """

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
        self._acknowledgment = ""

    def collect(self) -> Iterator[Experience]:
        """Step each environment once, and yield episode results and newly labeled steps."""
        for experience in self.collector.collect():
            yield experience._replace(steps=None)
        for episode in self.collector.stepped:
            if (steps := self._label_steps(episode)) is not None:
                task_mask = np.arange(len(self._names)) == steps.task
                yield Experience(steps, task_mask, metrics={"feedback": steps.rewards[0]})

    @property
    def at_rest(self) -> bool:
        """Return whether evaluating now would disturb no episode."""
        return self.collector.at_rest

    def pause(self) -> tuple[list[Experience], int]:
        """Pause the collector, and return its results without their unlabeled steps."""
        experiences, rounds = self.collector.pause()
        return [experience._replace(steps=None) for experience in experiences], rounds

    def state_dict(self) -> StateDict:
        """Return the collector's state, for a checkpoint."""
        return self.collector.state_dict()

    def resume(self, states: list[StateDict], share: slice | None) -> list[Episode]:
        """Restore the collector, and return no episodes: their labeled steps are already stored."""
        self.collector.resume(states if share is None else [], share)
        return []

    def close(self) -> None:
        """Close the collector, and restore the terminal's settings."""
        self.collector.close()
        if self._keyboard is not None:
            self._keyboard.close()

    def _label_steps(self, episode: OngoingEpisode) -> Episode | None:
        """Return an episode's latest steps with the tutor's feedback as reward, if it gives any."""
        steps = episode.finish(self._config.window)
        feedback = (
            self._scripted_feedback(steps)
            if self._keyboard is None
            else self._human_feedback(steps, episode.ended)
        )
        if not feedback:
            return None
        # The replay buffer adds the goal's reward to the extra one, so subtract it here.
        extra_rewards = feedback - (steps.rewards - steps.extra_rewards)
        rewards = np.full(len(steps), float(feedback))
        steps = replace(steps, ending=Ending.OPEN, goal_terms=np.full((len(steps), 2), np.nan))
        return replace(steps, rewards=rewards, extra_rewards=extra_rewards)

    def _scripted_feedback(self, steps: Episode) -> int:
        """Return 1 if the steps made progress on the task and -1 if not, or 0 for no feedback.

        Feedback comes at random, and always when the episode terminates.
        """
        task = self._names[steps.task]
        before, after = (
            self._commentator.work_left(row, task) for row in steps.observations[[0, -1]]
        )
        if after is None or not (self._random.random() < self._config.rate or steps.terminated):
            return 0
        return 1 if after < before else -1

    def _human_feedback(self, steps: Episode, ended: bool) -> int:
        """Show the scene to a person, and return their feedback: 1, -1, or 0 for none."""
        assert self._keyboard is not None
        scene = self._commentator.as_text(steps.observations[-1], self._names[steps.task])
        screen = f"{scene}\n{_HELP}{self._acknowledgment}"
        # Show the last frame longer, because late feedback would go to the next episode.
        seconds = self._config.step_seconds * (_LAST_FRAME_STEPS if ended else 1)
        feedback = self._keyboard.ask(screen, seconds)
        self._acknowledgment = f"\nYou said {'+' if feedback > 0 else '-'}" if feedback else "\n"
        return feedback
