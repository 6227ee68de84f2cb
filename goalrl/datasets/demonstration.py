"""The data types of a dataset, whose episodes are as logged and in the environment's units."""

import json
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from types import MappingProxyType
from typing import Any, NamedTuple, Protocol, Self

import numpy as np
from gymnasium import spaces

from goalrl.core.data import Array, Image
from goalrl.core.masks import ACTION_MASK
from goalrl.environments.config import ROBOT
from goalrl.environments.scenes import MODEL_KEYS
from goalrl.environments.wrappers.api_guard import SUCCESS_KEYS
from goalrl.goals.layout import GOAL_KEYS
from goalrl_envs import SCENE_ID

FRAMES = "frames"
"""This key of `infos` holds rendered images."""
ACTIONS, REWARDS, INFOS = "actions", "rewards", "infos/"
OBSERVATION = "observation"
"""This field holds everything but the goals, in a run without an environment."""
_UNNAMED = "observations"
_RENDER_OPTIONS = ("render_mode", "camera_id", "camera_name")
_PASSIVE_WRAPPERS = (
    "RecordEpisodeStatistics",
    "RecordVideo",
    "RenderCollection",
    "HumanRendering",
)


@dataclass(frozen=True)
class Demonstration:
    """One logged episode: T actions between T + 1 observations."""

    observations: dict[str, Array]
    """Each field of the observation has an array, under the name that `fields` gives it."""
    actions: dict[str, Array]
    """Each part of the action has an array, under the name that `action_fields` gives it."""
    rewards: Array | None
    terminated: bool
    infos: dict[str, Array]
    """Each array has T rows, or T + 1 if the first is from the reset."""
    task: str | None = None
    """This is the task that the episode was recorded for, if the dataset says."""
    untrimmed: "Demonstration | None" = None
    """This is the episode as logged, if its last step has been dropped."""
    number: int = 0
    """This is the episode's index in its dataset."""
    unused: Sequence[str] = ()
    """These columns of the dataset, or slices of columns, were not read into the episode."""
    taken: Collection[str] = ()
    """Its observations, actions, rewards and end flags came from these columns of the dataset."""

    def __len__(self) -> int:
        return len(next(iter(self.actions.values())))

    def with_final_observation(self) -> "Demonstration":
        """Return the episode with an observation after its last action.

        If the dataset has none, the last action is dropped. The exception is an episode without
        goals that terminates: its last step needs no next state and may carry all the reward, so
        the last observation is repeated.
        """
        steps = len(self)
        if all(len(values) != steps for values in self.observations.values()):
            return self
        observations = {
            name: values[:steps] if len(values) == steps + 1 else values
            for name, values in self.observations.items()
        }
        has_goals = any(name.startswith(GOAL_KEYS[0]) for name in observations)
        if not has_goals and (self.terminated or self._succeeds_only_at_end):
            repeated = {
                name: np.concatenate([values, values[-1:]]) for name, values in observations.items()
            }
            return replace(self, observations=repeated, terminated=True)
        return replace(
            self,
            untrimmed=self,
            observations=observations,
            actions={name: values[:-1] for name, values in self.actions.items()},
            rewards=None if self.rewards is None else self.rewards[:-1],
            terminated=False,
            infos={
                name: values[:-1] if values.ndim else values for name, values in self.infos.items()
            },
        )

    @property
    def _succeeds_only_at_end(self) -> bool:
        """Return whether the last step is a success, and no other step is."""
        flags = next((self.infos[key] for key in SUCCESS_KEYS if key in self.infos), np.zeros(0))
        return flags.dtype.kind in "biuf" and np.flatnonzero(flags).tolist() == [flags.size - 1]

    def without_outcomes(self, **changes: Any) -> "Demonstration":
        """Return the episode without rewards or infos, except masks, and list those as unused."""
        unused = [*self.unused_beside(()), *[REWARDS] * (self.rewards is not None)]
        masks = {key: values for key, values in self.infos.items() if is_mask_key(key)}
        return replace(self, rewards=None, infos=masks, unused=unused, **changes)

    def unused_beside(self, info_keys: Collection[str]) -> list[str]:
        """Return the unused columns, if the only infos read are action masks and `info_keys`."""
        infos = [INFOS + key for key in self.infos if not (key in info_keys or is_mask_key(key))]
        return [*self.unused, *(name for name in infos if name not in self.taken)]

    def step_info(self, key: str) -> Array:
        """Return the values of an `info` key for each step, without the one from the reset."""
        return self.infos[key][-len(self) :]

    @property
    def successes(self) -> Array:
        """Return 1 or 0 for each step's success, or NaN if the dataset does not record it."""
        key = next((key for key in SUCCESS_KEYS if key in self.infos), None)
        if key is None:
            return np.full(len(self), np.nan)
        return self.step_info(key).astype(float).ravel()


def is_mask_key(key: str) -> bool:
    """Return whether a key of `infos` holds the action mask, or a part of it."""
    return key.partition("/")[0] == ACTION_MASK


class Spaces(NamedTuple):
    """The observation space and the action space of a dataset or an environment."""

    observations: spaces.Space[Any]
    actions: spaces.Space[Any]


class EnvironmentOrigin(NamedTuple):
    """An environment's id, options and wrappers, in a form that a JSON round trip preserves."""

    id: str
    options: dict[str, Any]
    wrappers: list[list[Any]]

    @classmethod
    def of(cls, name: str, kwargs: Mapping[str, Any], wrappers: list[dict[str, Any]]) -> Self:
        """Return an environment's origin, without options and wrappers that only render or log."""
        options = {key: value for key, value in kwargs.items() if key not in _RENDER_OPTIONS}
        if name == SCENE_ID and "sha256" in options:
            # The hash identifies the model, wherever its file is. A robot runs the same scene.
            for key in (*MODEL_KEYS, ROBOT, "notes", "proof", "training", "crash_penalty"):
                options.pop(key, None)
            if "objects" in options:
                options["objects"] = {
                    name: {key: value for key, value in added.items() if key != "mesh"}
                    for name, added in options["objects"].items()
                }
        active = [
            [wrapper["name"], wrapper["kwargs"] or {}]
            for wrapper in wrappers
            if wrapper["name"] not in _PASSIVE_WRAPPERS
        ]
        return cls(name, *_as_json([options, active]))

    def with_defaults(self, defaults: Mapping[str, Any]) -> Self:
        """Return the origin with default values for the options that it lacks."""
        return self._replace(options=_as_json({**defaults}) | self.options)

    def without_shared(self, other: Self) -> Self:
        """Return the origin without the options that have the same value in another."""
        shared = other.options.items()
        return self._replace(
            options=dict(item for item in self.options.items() if item not in shared)
        )

    def __str__(self) -> str:
        wrappers = "".join(
            f", wrapped in {name} with {json.dumps(kwargs)}" for name, kwargs in self.wrappers
        )
        return f"{self.id} with {json.dumps(self.options)}{wrappers}"


def _as_json(value: Any) -> Any:
    """Return a value as it would be after writing it to JSON and reading it back."""
    return json.loads(json.dumps(value, default=str))


class Camera(Protocol):
    """A column of encoded frames, with one for each row."""

    @property
    def is_stored(self) -> bool:
        """Return whether the dataset has any of the frames. A download may leave them out."""

    def check(self) -> None:
        """Raise `InputError` for the faults that show without decoding, such as a missing frame."""

    def episodes(self, layout: Image) -> Iterator[Array]:
        """Yield each episode's frames, decoded and scaled to a layout."""


class Dataset(NamedTuple):
    """An opened dataset of any format, whose episodes are read on demand."""

    spaces: Spaces | None
    """These are the stored spaces. Plain arrays have none, nor has a selection of fields."""
    episodes: Callable[[], Iterator[Demonstration]]
    """This reads the episodes one at a time, since frames are large."""
    rows: int
    """This is an upper bound on the number of steps plus final observations."""
    origin: EnvironmentOrigin | None = None
    labels: Sequence[str] = ()
    """These are the episodes' names, such as those of their files, if they have any."""
    columns: Mapping[str, str] = MappingProxyType({})
    """For plain arrays, this maps every column to a description of its dtype and shape."""
    repairs: Sequence[str] = ()
    """These sentences say how the episode boundaries were repaired."""
    recorded_by_goalrl: bool = False
    """If goalrl recorded the dataset, its episodes are known to contain no reset."""
    cameras: Mapping[str, Camera] = MappingProxyType({})
    """These are all of the dataset's cameras, by the names of their columns."""
    camera_fields: Mapping[str, str] = MappingProxyType({})
    """This maps each requested field that a camera fills to that camera's name."""


def episode_name(index: int, labels: Sequence[str]) -> str:
    """Return how messages refer to an episode: by its index, and its label if it has one."""
    return f"episode {index} ({labels[index]})" if labels else f"episode {index}"


def fields(tree: Any, path: str = "") -> dict[str, Any]:
    """Return the leaves of a nested observation or space, under names such as "arm/joints"."""
    if not isinstance(tree, Mapping | tuple | spaces.Tuple):
        return {path.removesuffix("/") or _UNNAMED: tree}
    branches = tree.items() if isinstance(tree, Mapping) else enumerate(tree)
    return {
        name: leaf
        for key, branch in branches
        for name, leaf in fields(branch, f"{path}{key}/").items()
    }


def action_fields(tree: Any) -> dict[str, Any]:
    """Return the leaves of an action or its space, named "actions" or like "actions/gripper"."""
    return fields({ACTIONS: tree})
