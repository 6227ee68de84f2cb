"""The diagnosis tells the user why a run is not learning, and what to try next."""

from collections.abc import Mapping
from typing import ClassVar

import numpy as np

from goalrl.config.schema import Config
from goalrl.core.data import Array, Clock, EpisodeResult
from goalrl.core.state import CheckpointedAttributes
from goalrl.goals.environment_spec import EnvironmentSpec

_DECAY = 0.99
_FEWEST_EPISODES = 20
_FEWEST_UPDATES = 200
# Hard tasks show no success for a long time, so a run gets half its budget, within these bounds.
_PATIENCE = (20_000, 50_000)
_ABOVE_FLOOR = 0.1
_NEVER = 0.05
# Placing and stacking show no success until a whole chain of skills is learned.
_TO_SET_DOWN = 3
_SELDOM = 0.5
_NEAR_BOUND = 0.05
_MOST = 0.9
# Success is flat within this much of doing nothing. An arm learns to reach in so many steps.
_FLAT, _STEPS_TO_REACH = 0.03, 5_000
_CHECK = "`goalrl check-env`"


def describe_horizon(config: Config) -> str:
    """Return a phrase that states the discount, and any step limit of exploring episodes."""
    steps = config.exploration.max_episode_steps
    cut = "" if steps is None else f" and exploration.max_episode_steps = {steps}"
    return f"learner.discount = {config.learner.discount:g}{cut}"


class Diagnosis(CheckpointedAttributes):
    """A diagnosis keeps decaying counts of about the last hundred episodes, and speaks once."""

    checkpointed: ClassVar = {
        "counts": "_counts",
        "met": "_met",
        "endings": "_endings",
        "said": "_said",
    }
    """A checkpoint holds the counts, and whether the diagnosis was given."""

    def __init__(self, config: Config, env_spec: EnvironmentSpec, clock: Clock) -> None:
        self._config = config
        self._tasks = tasks = env_spec.tasks
        self._is_team = env_spec.team is not None
        self._clock = clock
        self._counts = np.zeros(4)
        """These count episodes: all, with a moved achieved goal, guided, and handed over."""
        self._met = np.zeros((2, len(tasks)))
        """These count the episodes that met each task at their start, and at their end."""
        self._endings = np.zeros(3)
        """These count episodes: all, those that terminated in failure, and unstable ones."""
        self._said = False

    def add(self, result: EpisodeResult) -> None:
        """Count a training episode."""
        evidence, score = result.evidence, result.score
        crashed = evidence is not None and evidence.terminated and not (score and score.success)
        self._endings = _DECAY * self._endings + [1, crashed, score is None]
        if evidence is not None:
            seen = [1, evidence.promptness > 0, evidence.guided, evidence.handed_over]
            self._counts = _DECAY * self._counts + seen
            self._met = _DECAY * self._met + [evidence.met_at_start, evidence.met_at_end]

    def is_due(self, last: bool) -> bool:
        """Return whether to judge the run now, which is never once a diagnosis has been given.

        The run needs a minimum of episodes and updates. It also needs enough steps, unless `last`
        says that it is ending.
        """
        patience = np.clip((self._config.train.steps or 0) / 2, *self._patience)
        episodes = self._counts[0] + self._endings[2] * (self._counts[0] > 0)
        enough = episodes >= _FEWEST_EPISODES and self._clock.updates >= _FEWEST_UPDATES
        return bool(enough and not self._said and (last or self._clock.env_steps >= patience))

    def explain(self, successes: Mapping[str, float | None], values: Array | None) -> str | None:
        """Return a diagnosis, or None if the policy does better than doing nothing.

        `values` are the critic's on a batch, scaled so that 0 is the lowest return and 1 the
        highest.
        """
        floors, in_training = self._met / self._counts[0]
        known = {name: rate for name, rate in successes.items() if rate is not None}
        tasks = [self._tasks.index(name) for name in known]
        # An evaluation may have few episodes, so training's count too.
        gains = np.maximum([*known.values()], in_training[tasks]) - floors[tasks]
        if not known or gains.max() > _ABOVE_FLOOR or min(known.values()) > _MOST:
            return None
        self._said = True
        success, floor = np.mean([*known.values()]), floors[tasks].mean()
        return (
            f"not learning after {self._clock.env_steps:,} steps: the success rate is "
            f"{success:.2f}, and doing nothing gives about {floor:.2f}. "
            f"{self._fault_of_the_environment() or self._cause(values, gains.max() < _FLAT)}"
        )

    def _fault_of_the_environment(self) -> str | None:
        """Return a cause that no amount of training helps with, or None if none shows."""
        (episodes, crashed, unstable), scene = self._endings, self._config.scene
        if unstable > _SELDOM * episodes:
            return (
                f"The simulation goes unstable in {unstable / episodes:.0%} of episodes. Give the "
                f"model a shorter time step or smaller forces, and test it with {_CHECK}."
            )
        # Elsewhere, as for a walker that falls, early ends are a normal part of learning.
        if scene is not None and crashed > _SELDOM * episodes:
            contact = "touches what it must avoid, or " * bool(scene.avoid) + "hits something hard"
            return (
                f"The robot {contact} in {crashed / episodes:.0%} of episodes, which ends them. "
                f"`goalrl eval DIR` names what it hits, and {_CHECK} with --picture shows how near "
                "the starts and goals are to that."
            )
        if scene is not None and scene.proof == "doubtful":
            return (
                "The scene's proof was in doubt before training, so look at that first. Run "
                f"{_CHECK} on the run's config.toml, with --picture."
            )
        return None

    def _cause(self, values: Array | None, is_flat: bool) -> str:
        """Return the likeliest cause of the failure to learn, with its cure."""
        if self._config.learner.name == "dagger":
            return (
                "Check with `goalrl eval` that the teacher succeeds. If it does, see with --video "
                "whether the camera shows the objects, and try more --steps."
            )
        episodes, moved, _, _ = self._counts
        has_goals = self._tasks.masks.any()
        if has_goals and moved < _SELDOM * episodes:
            never = bool(moved < _NEVER * episodes)
            often = "never moves" if never else f"moves in only {moved / episodes:.0%} of episodes"
            check = f" {_CHECK} shows whether it can be moved at all."
            advice = self._advice_for_unmoved_goal(never) + check * (self._config.scene is not None)
            return f"The achieved goal {often}{advice}"
        if values is not None and np.mean(values < _NEAR_BOUND) > _MOST:
            return (
                "The critic's Q-values are at their lower bound, so no goal seems reachable. Raise "
                "learner.discount, or widen the goal's tolerance."
            )
        if values is not None and np.mean(values > 1 - _NEAR_BOUND) > _MOST:
            return (
                "The critic's Q-values are at their upper bound, so they are probably "
                "overestimated. Lower learner.discount, or set learner.name = 'td3'."
            )
        advice = "and try more --steps."
        if is_flat and self._clock.env_steps >= (
            _STEPS_TO_REACH if self._reaches else self._patience[0]
        ):
            advice = (
                f"and test the environment with {_CHECK}. Success has been flat for so long that "
                "training for longer is unlikely to help."
            )
        return (
            f"Watch the policy with `goalrl eval DIR --video out.gif`, {advice} If goals take many "
            "steps to reach, lengthen the horizon, which is now set by "
            f"{describe_horizon(self._config)}."
        )

    @property
    def _patience(self) -> Array:
        """Return the fewest and the most steps after which a lack of success is reported."""
        scene = self._config.scene
        return np.multiply(_PATIENCE, _TO_SET_DOWN if scene is not None and scene.on else 1)

    @property
    def _reaches(self) -> bool:
        """Return whether the task is a scene's, in which actions move the tool to its goal."""
        scene = self._config.scene
        return scene is not None and scene.control == "tool" and scene.moved == (scene.tool,)

    def _advice_for_unmoved_goal(self, never: bool) -> str:
        """Return the end of the message for an achieved goal that seldom or `never` moves."""
        (_, _, guided, handed_over), relay = self._counts, self._config.relay
        if self._is_team:
            return ", so HER has little to learn from. Let the agents start nearer to the object."
        if self._reaches:
            return ", so the tool does not follow its commands."
        tasks = self._tasks
        toward = [guide for guides in tasks.guides for guide in guides if guide in tasks.toward]
        if not (relay.enabled and (toward or relay.discovery_steps)):
            return (
                ", so HER has little to learn from. Use relay exploration to bring the end "
                "effector to the object, or give demonstrations with --demos."
            )
        if not toward:
            return (
                ", and no end effector was found. To find one, goalrl needs a goal that is a "
                "position, and the end effector's position in the observation. Otherwise declare "
                "a guide task, or give demonstrations with --demos."
            )
        if guided >= 1 and handed_over < _NEVER * guided:
            return (
                f", and the guide task {self._tasks.names[toward[0]]!r} never brings the end "
                "effector to the object. Check in config.toml that its `parts` are the end "
                "effector and `toward` is the object, and that the robot can reach the object."
            )
        if self._clock.env_steps < _PATIENCE[0] and not never:
            return " so far. Learning to approach it takes thousands of steps, so raise --steps."
        return (
            ", even with relay exploration. Lower the guide task's hand_over, so that the end "
            "effector gets closer to the object, or give demonstrations with --demos."
        )
