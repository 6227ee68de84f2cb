"""CLIC's tutor: it demonstrates during training, and does not say which task."""

from contextlib import suppress
from typing import Annotated, Any, Literal

import gymnasium
import numpy as np
from pydantic import Field, PositiveInt

from goalrl.core.data import Array, Episode
from goalrl.core.errors import InputError, suggest
from goalrl.core.seeding import Stream, episode_seed
from goalrl.core.settings import Settings
from goalrl.core.state import Stateful
from goalrl.datasets.conversion import Converter
from goalrl.environments.stability import UnstableError
from goalrl.goals.tasks import TaskSet
from goalrl.imitation.demonstrating import perform
from goalrl_envs.experts import SCRIPTED_IDS, Expert, scripted_expert

# A mentor moves on from a task once competence exceeds this.
_MASTERED = 0.9


class TutorConfig(Settings):
    kind: Literal["none", "uniform", "mentor"] = "none"
    interval: PositiveInt = 1000
    tasks: Annotated[tuple[str, ...], Field(min_length=1)] | None = None


def find_expert(environment: gymnasium.Env[Any, Any]) -> Expert:
    if (expert := scripted_expert(environment)) is None:
        raise InputError(
            f"this environment has no scripted expert. These do: {', '.join(SCRIPTED_IDS)}."
        )
    return expert


class Tutor(Stateful):
    """Has an environment of its own, so its steps are not the agent's."""

    saved = ("_visits",)

    def __init__(
        self,
        config: TutorConfig,
        environment: gymnasium.Env[Any, Any],
        tasks: TaskSet,
        converter: Converter,
        random: np.random.Generator,
    ) -> None:
        self.environment = environment
        self._config = config
        self._converter = converter
        self._random = random
        self._expert = find_expert(environment)
        self._names = tasks.names
        self._lessons = [tasks.index(name) for name in _lesson_names(config, self._expert, tasks)]
        self._visits = 0

    def visit(self, steps: int, competence: Array) -> list[Episode]:
        """The demonstrations that are due once this rank has taken `steps` steps."""
        due = steps // self._config.interval + 1 - self._visits
        self._visits += due
        lessons = self._lessons
        if due and self._config.kind == "mentor":
            lessons = [task for task in lessons if competence[task] <= _MASTERED][:1]
        episodes = []
        for _ in range(due if lessons else 0):
            with suppress(UnstableError):
                episodes.append(self._demonstrate(self._random.choice(lessons)))
        return episodes

    def _demonstrate(self, task: int) -> Episode:
        options = {"task": self._names[task]} if self._expert.tasks else None
        seed = episode_seed(self._random, Stream.TRAINING_EPISODES)
        return self._converter.convert(perform(self.environment, self._expert.act, seed, options))


def _lesson_names(config: TutorConfig, expert: Expert, tasks: TaskSet) -> list[str]:
    own_goal = [name for name in tasks.names if tasks.configs[tasks.index(name)].parts is None]
    known = [name for name in expert.tasks or own_goal if name in tasks.practiced_names]
    if not known:
        raise InputError("the tutor can do none of the practiced tasks. Set tutor.kind = 'none'.")
    for name in config.tasks or ():
        if name not in known:
            raise InputError(
                f"tutor.tasks: the tutor cannot teach {name!r}. {suggest(name, known)}"
            )
    return list(config.tasks or known)
