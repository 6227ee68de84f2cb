"""The data types that pass between the environments, the collector, replay and the learner.

A behavior is an object that chooses actions for a batch of episodes, with or without exploration.
Unstable means that the physics simulation diverged, which ends the episode.
"""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from enum import IntEnum
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from goalrl.core.observation_layout import ObservationLayout
from goalrl.core.state import StateDict

Array = NDArray[Any]
Columns = dict[str, Array]
"""These are arrays by name, with a row for each step or each environment."""
Info = Columns
"""These are entries of the environment's `info`, with a row for each step or environment."""


NO_TASK = -1
CYCLE = "cycle"
"""This key of a fragment's extras holds the cycle in which each step was taken."""
TEAM = "goalrl/team"
"""This key of a team's `info` holds an `AgentOutcomes`, as one array."""


class AgentOutcomes(NamedTuple):
    """The reward and status of each agent of a team in a step. The last axis is the agents."""

    rewards: Array
    acted: Array
    terminated: Array

    @classmethod
    def of_steps(cls, info: Info) -> Self:
        """Return the outcomes that are stored in the `info` of several steps."""
        return cls._make(info[TEAM].swapaxes(0, 1))


class State(NamedTuple):
    """An observation with its goals, or a batch of them. `entry` reads any part by its key."""

    observation: Array
    """This flat vector holds all entries but the images and the goals."""
    achieved: Array
    desired: Array
    images: dict[str, Array] | None = None
    """The observed images are uint8 arrays by key, each in the shape of its space."""
    allowed: Array | None = None
    """This is the action mask, if there is one, as `core.masks` describes it."""
    layout: ObservationLayout | None = None
    """This says where each key is. Every state from an environment or a replay buffer has it."""

    def entry(self, key: str) -> Array:
        """Return the values under one key of the environment's observation, without a copy.

        The axes are those of the batch, then one for any history (newest first), then the entry's.
        """
        if self.images is not None and key in self.images:
            return self.images[key]
        assert self.layout is not None
        return self.layout.view(key, getattr(self, self.layout.entries[key].field))

    def packed_images(self) -> Array | None:
        """Return each state's images as one row of bytes, which is how they are stored."""
        if self.images is None:
            return None
        assert self.layout is not None
        return self.layout.pack_images(self.images).reshape(*self.observation.shape[:-1], -1)

    def state_dict(self) -> StateDict:
        """Return the arrays to store. The layout follows from the spaces, so it is left out."""
        return {
            "observation": self.observation,
            "achieved": self.achieved,
            "desired": self.desired,
            "images": self.packed_images(),
            "allowed": self.allowed,
        }

    @classmethod
    def from_state(cls, state: StateDict, layout: ObservationLayout) -> Self:
        """Return the state whose `state_dict` is given."""
        images = None if state["images"] is None else layout.unpack_images(state["images"])
        return cls(**state, layout=layout)._replace(images=images)

    @staticmethod
    def combine(function: Callable[[Any], Array], states: Iterable["State"]) -> "State":
        """Return the state in which each array is `function` of that array in all `states`.

        Beside a state that has an action mask, one that has none allows every action.
        """
        observations, achieved, desired, images, masks, layouts = zip(*states, strict=True)
        by_key = images[0] and {key: function([row[key] for row in images]) for key in images[0]}
        allowed = None
        for given in masks:
            if given is not None:
                filled = [
                    np.ones((*seen.shape[:-1], given.shape[-1]), bool) if mask is None else mask
                    for seen, mask in zip(observations, masks, strict=True)
                ]
                allowed = function(filled)
                break
        vectors = function(observations), function(achieved), function(desired)
        return State(*vectors, by_key, allowed, layouts[0])

    def unstack(self) -> list["State"]:
        """Return the states of a batch, as views. An action mask of zeros becomes None."""
        observations, achieved, desired, images, masks, layout = self
        return [
            State(
                observations[row],
                achieved[row],
                desired[row],
                images and {key: values[row] for key, values in images.items()},
                masks[row] if masks is not None and masks[row].any() else None,
                layout,
            )
            for row in range(len(observations))
        ]

    def with_past(self, earlier: Sequence["State"]) -> "State":
        """Return this state with a history: its observation, then the earlier ones, newest first.

        The flat vectors are joined end to end, and each image gets an axis for the history.
        """
        if not earlier:
            return self
        states, axis = [self, *earlier], self.observation.ndim - 1
        observed = [state.images for state in states if state.images]
        images = self.images and {
            key: np.stack([frames[key] for frames in observed], axis) for key in self.images
        }
        observation = np.concatenate([state.observation for state in states], axis)
        return self._replace(observation=observation, images=images)


def stack_states(states: Iterable[State]) -> State:
    """Return a batch with a row for each of the states."""
    return State.combine(np.array, states)


def row_of(columns: Columns, row: int) -> Columns:
    """Return one row of each of the named arrays, such as one step of an episode's info."""
    return {name: values[row] for name, values in columns.items()}


def stack_masks(masks: Sequence[Array | None]) -> Array | None:
    """Return action masks as rows, with zeros for a missing one, or None if all are missing."""
    for given in masks:
        if given is not None:
            return np.array([np.zeros_like(given) if mask is None else mask for mask in masks])
    return None


class PolicyInput(NamedTuple):
    """The input that a behavior acts on, with a row for each environment."""

    state: State
    tasks: Array
    info: Info
    """These entries come from the last reset or step."""


class PolicyOutput(NamedTuple):
    """The output of a behavior, with a row for each environment."""

    actions: Array
    memory: Columns
    """The behavior gets this back at the episode's next step."""
    extras: Columns
    """These values, such as log-probabilities, are stored beside the action."""


class Image(NamedTuple):
    """The height, width and channels of an image, and the order of its axes."""

    sides: tuple[int, int]
    channels: int
    channels_first: bool

    @classmethod
    def of_shape(cls, shape: Sequence[int]) -> Self:
        """Return the layout of an image of this shape. Any channels are its shorter outer axis."""
        first, middle, last = (*shape, 1)[:3]
        if len(shape) == 3 and first < last:
            return cls((middle, last), first, channels_first=True)
        return cls((first, middle), last, channels_first=False)

    @property
    def size(self) -> int:
        """Return the number of values in one image."""
        return self.sides[0] * self.sides[1] * self.channels


class GoalOutcome(NamedTuple):
    """The rewards, successes and terminations that a goal spec gives a batch of steps."""

    reward: Array
    success: Array
    terminated: Array


class Ending(IntEnum):
    """The reason why an episode ended, as far as it holds under any relabeled goal."""

    OPEN = 0  # It was truncated or reached its goal, so under another goal it would go on.
    FAILURE = 1
    NEUTRAL = 2  # It terminated, in an environment that does not say whether that is bad.


def ending_of(
    terminated: bool, success: float, has_goals: bool, goal_met: bool | np.bool
) -> Ending:
    """Classify the end of an episode.

    `success` is what the environment reported for the last step, or NaN if it reported nothing. In
    that case `goal_met`, which is the goal spec's verdict, decides.
    """
    if not terminated:
        return Ending.OPEN
    if not has_goals:
        return Ending.FAILURE if success == 0 else Ending.NEUTRAL
    succeeded = goal_met if np.isnan(success) else success
    return Ending.OPEN if succeeded else Ending.FAILURE


@dataclass(frozen=True)
class Episode:
    """T steps as they happened. Observations, images and achieved goals have T + 1 rows.

    It is the form in which steps are stored, so each state's images are packed into one row of
    bytes. An `ObservationLayout` gives views of observations and images by key.
    """

    task: int
    observations: Array
    achieved: Array
    desired: Array
    actions: Array
    rewards: Array
    extra_rewards: Array
    """This is the part of each reward that does not come from the goal spec."""
    successes: Array
    """Each step has 1 or 0, or NaN where the environment reports no success."""
    info: Info
    terminated: bool
    ending: Ending
    images: Array | None = None
    extras: Columns = field(default_factory=dict)
    """These are the behavior's extras, with a row for each step."""
    goal_terms: Array | None = None
    """Each step has the result of `compute_reward`, and whether success was reported."""
    allowed: Array | None = None
    """These are the action masks of the T + 1 states, as `stack_masks` gives them."""

    def __len__(self) -> int:
        return len(self.actions)

    def state_dict(self) -> StateDict:
        """Return the episode as plain values and arrays, for a checkpoint or another rank."""
        return vars(self) | {"ending": int(self.ending)}

    @classmethod
    def from_state(cls, state: StateDict) -> Self:
        """Return the episode whose `state_dict` is given."""
        return replace(cls(**state), ending=Ending(state["ending"]))


class EpisodeScore(NamedTuple):
    """An episode's return and success. Successes are None if the environment reports none."""

    total_reward: float
    success: bool | None
    success_any_step: bool | None

    @classmethod
    def of(cls, episode: Episode) -> Self:
        """Return the score of an episode. `success` is that of its last step."""
        total_reward = float(episode.rewards.sum())
        if np.isnan(episode.successes).all():
            return cls(total_reward, None, None)
        met = episode.successes > 0
        return cls(total_reward, bool(met[-1]), bool(met.any()))


class InfluenceEvidence(NamedTuple):
    """Measurements from one episode of which goals the agent can move, and with what help."""

    met_at_start: Array
    met_at_end: Array
    responses: Array
    """Each pair of goal and action entry has the three sums of `curriculum.influence`."""
    promptness: float
    """This share of the episode was left when its task's part first moved. It is 0 if none did."""
    stone: int
    """This is the stepping stone, the task that the episode pursued first, or NO_TASK."""
    met_stone: bool
    guided: bool
    handed_over: bool
    terminated: bool = False
    head_start: bool = False
    """This says whether the episode started where its guide would have led it, or retraced a
    route to there."""


class EpisodeResult(NamedTuple):
    """The outcome of one training episode, for the metrics and the curriculum."""

    task: int
    score: EpisodeScore | None
    """This is None if the simulator went unstable, which counts as a failure."""
    succeeded: bool | None
    """This is None unless the episode was a self-evaluation."""
    evidence: InfluenceEvidence | None = None

    @classmethod
    def from_state(cls, state: Sequence[Any]) -> Self:
        """Return the result that was stored as nested sequences."""
        task, score, succeeded, evidence = state
        return cls(
            task,
            score and EpisodeScore(*score),
            succeeded,
            evidence and InfluenceEvidence(*evidence),
        )


class Experience(NamedTuple):
    """A finished piece of experience: steps to store, metrics to log, or both."""

    steps: Episode | None = None
    tasks: Array | None = None
    """If this mask is given, the steps are replayed for these tasks only."""
    demonstrated: bool = False
    """A demonstration's task is NO_TASK, unless the demonstrator's task is known."""
    result: EpisodeResult | None = None
    metrics: Mapping[str, float] = {}

    def state_dict(self) -> StateDict:
        """Return the experience as plain values and arrays, for a checkpoint or another rank."""
        return self._asdict() | {"steps": None if self.steps is None else self.steps.state_dict()}

    @classmethod
    def from_state(cls, state: StateDict) -> Self:
        """Return the experience whose `state_dict` is given."""
        steps, result = state["steps"], state["result"]
        return cls(**state)._replace(
            steps=steps and Episode.from_state(steps),
            result=result and EpisodeResult.from_state(result),
        )


@dataclass
class Clock:
    """Counters of training progress, which are equal on all ranks. The trainer advances them."""

    env_steps: int = 0
    """This counts the environment steps of all ranks together."""
    local_steps: int = 0
    """This counts the environment steps of one rank."""
    rounds: int = 0
    updates: int = 0

    def state_dict(self) -> StateDict:
        """Return the counters for a checkpoint."""
        return {
            "env_steps": self.env_steps,
            "own_steps": self.local_steps,
            "rounds": self.rounds,
            "updates": self.updates,
        }

    def load_state_dict(self, state: StateDict) -> None:
        """Restore the counters from a checkpoint."""
        self.env_steps, self.local_steps = state["env_steps"], state["own_steps"]
        self.rounds, self.updates = state["rounds"], state["updates"]


@dataclass(frozen=True)
class Transitions:
    """Relabeled transitions in the environment's units, for many minibatches at once."""

    state: State
    next_state: State
    tasks: Array
    actions: Array
    rewards: Array
    discounts: Array
    """This multiplies the next state's value. It is zero where the episode terminates."""
    value_range: tuple[float, float]
    """These are the lowest and the highest return that the rewards allow."""
    returns: Array | None = None
    """If asked for, these are the discounted returns from each step to its episode's end."""
    steps: Array | None = None
    """These are the rows' step numbers in the replay buffer, for updating their priorities."""
