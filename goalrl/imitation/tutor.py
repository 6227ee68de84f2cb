"""A tutor that gives demonstrations during training, without saying which task they show.

It follows Fournier et al. (2019), "CLIC: Curriculum Learning and Imitation for object Control in
non-rewarding environments".

When a run resumes with another number of ranks (MPI processes), `share` is the slice of the saved
episodes that this rank takes.
"""

from collections.abc import Iterator
from contextlib import suppress
from typing import Annotated, Any, Literal

import gymnasium
import numpy as np
from pydantic import Field, PositiveInt

from goalrl.core.data import Array, Clock, Episode, Experience
from goalrl.core.errors import InputError, suggest
from goalrl.core.protocols import ExperienceSource
from goalrl.core.random_streams import Stream, episode_seed
from goalrl.core.settings import Settings
from goalrl.core.state import StateDict
from goalrl.curriculum.base import Curriculum
from goalrl.datasets.conversion import DemonstrationConverter
from goalrl.environments.problem import EnvironmentProblem
from goalrl.environments.wrappers.stability import UnstableError
from goalrl.goals.tasks import TaskSet
from goalrl.imitation.expert_rollout import demonstrate
from goalrl_envs.common import Expert
from goalrl_envs.experts import SCRIPTED_IDS, scripted_expert

# A mentor moves on from a task once competence exceeds this.
_MASTERED = 0.9


class TutorConfig(Settings):
    """The `tutor` table of a config, which says what is demonstrated and how often.

    Attributes:
        kind: Whether the environment's scripted expert gives demonstrations during training. A
            `"uniform"` tutor picks each demonstration's task at random, and a `"mentor"` shows the
            first task that the agent has not mastered.
        interval: The number of steps that each MPI rank takes between two demonstrations.
        tasks: The tasks to demonstrate, in the order in which a mentor goes through them. By
            default they are all that the scripted expert can do.
    """

    kind: Literal["none", "uniform", "mentor"] = "none"
    interval: PositiveInt = 1000
    tasks: Annotated[tuple[str, ...], Field(min_length=1)] | None = None


def find_expert(environment: gymnasium.Env[Any, Any]) -> Expert:
    """Return an environment's scripted expert, or raise `InputError` if it has none."""
    if environment.has_wrapper_attr("goalrl_num_envs"):
        raise InputError("a scripted expert needs a single environment, not a vector environment.")
    if (expert := scripted_expert(environment)) is None:
        raise InputError(
            "this environment has no scripted expert. These environments have one: "
            f"{', '.join(SCRIPTED_IDS)}. So has a scene whose actions move the tool, unless its "
            "goals have an orientation."
        )
    return expert


class TutoredSource:
    """An `ExperienceSource` that adds demonstrations from a separate environment to another."""

    def __init__(
        self,
        inner: ExperienceSource,
        config: TutorConfig,
        environment: gymnasium.Env[Any, Any],
        problem: EnvironmentProblem,
        curriculum: Curriculum,
        clock: Clock,
        random: np.random.Generator,
    ) -> None:
        self.inner = inner
        self.round_steps = inner.round_steps
        self._environment = environment
        self._config = config
        self._converter = DemonstrationConverter(problem)
        self._curriculum = curriculum
        self._clock = clock
        self._random = random
        self._expert = find_expert(environment)
        self._names = problem.env_spec.tasks.names
        self._taught_tasks = choose_taught_tasks(config, self._expert, problem.env_spec.tasks)
        self._visits = 0

    def collect(self) -> Iterator[Experience]:
        """Yield the inner source's experience, and then any demonstrations that are due."""
        yield from self.inner.collect()
        steps = self._clock.local_steps + self.round_steps
        for episode in self.visit(steps, self._curriculum.competence):
            yield Experience(episode, demonstrated=True)

    @property
    def at_rest(self) -> bool:
        """Return whether evaluating now would disturb no episode."""
        return self.inner.at_rest

    def pause(self) -> tuple[list[Experience], int]:
        """Pause the inner source, and return its remaining experience and count of rounds."""
        return self.inner.pause()

    def state_dict(self) -> StateDict:
        """Return the inner source's state and the count of tutor visits, for a checkpoint."""
        return {"inner": self.inner.state_dict(), "visits": self._visits}

    def resume(self, states: list[StateDict], share: slice | None) -> list[Episode]:
        """Restore the count of tutor visits, and resume the inner source."""
        self._visits = states[0]["visits"]
        return self.inner.resume([state["inner"] for state in states], share)

    def close(self) -> None:
        """Close the inner source and the tutor's environment."""
        self.inner.close()
        self._environment.close()

    def visit(self, steps: int, competence: Array) -> list[Episode]:
        """Return the demonstrations that are due once this rank has taken `steps` steps."""
        due = steps // self._config.interval + 1 - self._visits
        self._visits += due
        taught = self._taught_tasks
        if due and self._config.kind == "mentor":
            taught = [task for task in taught if competence[task] <= _MASTERED][:1]
        episodes = []
        for _ in range(due if taught else 0):
            with suppress(UnstableError):
                episodes.append(self._demonstrate(self._random.choice(taught)))
        return episodes

    def _demonstrate(self, task: int) -> Episode:
        """Roll out the expert on a task, and return the episode in the replay buffer's form."""
        options = {"task": self._names[task]} if self._expert.tasks else None
        seed = episode_seed(self._random, Stream.TRAINING_EPISODES)
        return self._converter.convert(
            demonstrate(self._environment, self._expert.act, seed, options)
        )


def choose_taught_tasks(config: TutorConfig, expert: Expert, tasks: TaskSet) -> list[int]:
    """Return the indices of the tasks to demonstrate, and refuse any that the expert cannot do."""
    environment_tasks = [
        name for name in tasks.names if tasks.configs[tasks.index(name)].parts is None
    ]
    known = [name for name in expert.tasks or environment_tasks if name in tasks.practiced_names]
    if not known:
        raise InputError("the tutor can do none of the practiced tasks. Set tutor.kind = 'none'.")
    for name in config.tasks or ():
        if name not in known:
            raise InputError(
                f"tutor.tasks: the tutor cannot teach {name!r}. {suggest(name, known)}"
            )
    return [tasks.index(name) for name in config.tasks or known]
