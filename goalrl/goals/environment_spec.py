"""The description of an environment that a policy needs: its spaces and its tasks."""

from collections.abc import Mapping, Sequence
from typing import Any, Self

import numpy as np
from gymnasium import spaces

from goalrl.core.data import Array, Columns, Image, State
from goalrl.core.errors import InputError
from goalrl.core.observation_layout import Entry, Field, ObservationLayout
from goalrl.goals.declarations import PartConfig, TaskConfig
from goalrl.goals.layout import GOAL_KEYS, GoalLayout, has_goal_keys, without_goals
from goalrl.goals.logged_fields import LoggedFields
from goalrl.goals.tasks import TaskSet
from goalrl.goals.team import Team, mask_reader
from goalrl.spaces.actions import ActionScale
from goalrl.spaces.descriptions import build_space, describe_space
from goalrl.spaces.flattener import Flattener, key_of
from goalrl.spaces.images import as_image, image_of
from goalrl.spaces.limits import check_action_size, check_observation_size
from goalrl.spaces.masks import MaskReader
from goalrl.spaces.nested import leaves


class EnvironmentSpec:
    """Describes an environment's spaces and tasks, and reads its observations as `State`s.

    An environment without goals has an empty goal vector.
    """

    def __init__(
        self,
        observation_space: spaces.Space[Any],
        action_space: spaces.Space[Any],
        parts: Mapping[str, PartConfig],
        tasks: Mapping[str, TaskConfig],
        team: Team | None = None,
        logged_fields: LoggedFields | None = None,
        sensed_goal: Sequence[int] | None = None,
    ) -> None:
        check_observation_size(observation_space)
        check_action_size(action_space)
        self.team = team
        self.logged_fields = logged_fields
        """If it was learned from a dataset alone, the observation joins these logged fields."""
        self.expected_fields: LoggedFields | None = None
        """If a run starts from such a policy, the environment is checked against these fields."""
        self.observation_space = observation_space
        self._described_observations = describe_space(observation_space)
        self.actions = ActionScale(action_space)
        self.masks = mask_reader(action_space, observation_space, team)
        self.agent_masks: list[MaskReader] = (
            [self.masks] if team is None else team.mask_readers(action_space)
        )
        """Each agent has a reader for its action mask."""
        self.goal_space: spaces.Space[Any] | None = None
        self.goal_layout: GoalLayout | None = None
        self.goal_image: Image | None = None
        self.environment_goal_size = 0
        if isinstance(observation_space, spaces.Dict) and has_goal_keys(observation_space):
            self.goal_layout = GoalLayout(*(observation_space[key] for key in GOAL_KEYS))
            self.goal_space = self.goal_layout.space
            self.environment_goal_size = self.goal_layout.size
            self.goal_image = image_of(self.goal_space)
        if self.goal_image is not None and parts:
            raise InputError(
                f"the goal is an image, so it has no parts, such as {min(parts)!r}. If the "
                "environment inherits that, empty its goal_parts and goal_tasks."
            )
        self.flattener = Flattener(without_goals(observation_space))
        self.observation_size = self.flattener.size
        """This is the length of the flat observation, which leaves out images."""
        self.images = self.flattener.images
        self.sensed_goal = self._checked_sensed_goal(sensed_goal)
        """If the achieved goal is privileged, the networks get these observed entries in its place.

        If there are none, they get no achieved goal. None means that it is not privileged.
        """
        self.tasks = TaskSet(
            parts, tasks, self.observation_size, self.environment_goal_size, self.sensed_goal or ()
        )
        self.layout = self._observation_layout()
        """This names the entries of every `State` that `read` returns."""

    def _checked_sensed_goal(self, indices: Sequence[int] | None) -> list[int] | None:
        """Return the indices, or None if the goal is no vector. Refuse those that do not fit."""
        if indices is None or self.goal_space is None or self.goal_image is not None:
            return None
        inside = all(0 <= index < self.observation_size for index in indices)
        if not inside or len(indices) not in (0, self.environment_goal_size):
            raise InputError(
                f"the environment's sensed_goal is {list(indices)}. It needs one of the "
                f"observation's {self.observation_size} entries for each of the goal's "
                f"{self.environment_goal_size}."
            )
        return list(map(int, indices))

    def _observation_layout(self) -> ObservationLayout:
        """Return the layout of the observed entries, followed by those of the two goals."""
        entries = dict(self.flattener.entries)
        fields: tuple[Field, Field] = "achieved", "desired"
        for key, field in zip(GOAL_KEYS, fields, strict=True):
            start = 0
            for path, leaf in () if self.goal_space is None else leaves(self.goal_space, (key,)):
                # With nothing else to observe, the achieved goal is among the observed entries.
                entries.setdefault(key_of(path), entry := Entry(field, start, leaf.shape or ()))
                start = entry.stop
        return ObservationLayout(entries)

    def read(self, observation: Any) -> State:
        """Return a copy of an observation as a `State`.

        Goal entries that tasks take from the observation get their present value in both goals.
        """
        flat, images = self.flattener.numbers(observation), self.flattener.read_images(observation)
        if self.goal_layout is None:
            return self._state(flat, flat[:0], flat[:0], images)
        for key in GOAL_KEYS if self.goal_image is not None else ():
            as_image(observation[key], self.goal_layout.space)
        achieved = self.goal_layout.flat(observation[GOAL_KEYS[0]])
        desired = self.goal_layout.flat(observation[GOAL_KEYS[1]])
        return self._state(flat, achieved, desired, images)

    def read_rows(self, observations: Any, rows: int) -> State:
        """Return what `read` would for each row of observations whose arrays fit their spaces."""
        flat, images = self.flattener.read_rows(observations, rows)
        achieved = desired = flat[:, :0]
        if (layout := self.goal_layout) is not None:
            achieved, desired = (layout.flat_rows(observations[key], rows) for key in GOAL_KEYS)
        return self._state(flat, achieved, desired, images)

    def _state(self, flat: Array, achieved: Array, desired: Array, images: Columns | None) -> State:
        """Return a state or a batch, with the goal entries that tasks take from the observation."""
        if self.tasks.goal_size > self.environment_goal_size:
            observed = self.tasks.observe(flat, achieved)
            achieved, desired = (
                np.concatenate([goal, observed], axis=-1) for goal in (achieved, desired)
            )
        return State(flat, achieved, desired, images, None, self.layout)

    def order_fault(self, logged: LoggedFields, states: Sequence[State]) -> str | None:
        """Return what speaks against the `logged` order of fields in some first states, or None."""
        goals = [state.achieved[: self.environment_goal_size] for state in states]
        flat = np.array([state.observation for state in states])
        # What is not finite has an error of its own.
        return logged.order_fault(flat, np.array(goals)) if np.isfinite(flat).all() else None

    def describe(self) -> dict[str, Any]:
        """Return the spec as plain values that can be stored as JSON."""
        tasks = zip(self.tasks.names, self.tasks.configs, strict=True)
        logged = self.logged_fields
        return {
            "observation_space": self._described_observations,
            "action_space": describe_space(self.actions.space),
            "parts": {name: part.model_dump() for name, part in self.tasks.parts.items()},
            "tasks": {name: task.model_dump() for name, task in tasks},
            **({} if self.team is None else {"team": self.team.describe()}),
            **({} if logged is None else {"logged_fields": logged.model_dump(mode="json")}),
            **({} if self.sensed_goal is None else {"sensed_goal": self.sensed_goal}),
        }

    @classmethod
    def from_description(cls, description: dict[str, Any]) -> Self:
        """Return the spec that `describe` described."""
        logged = description.get("logged_fields")
        return cls(
            build_space(description["observation_space"]),
            build_space(description["action_space"]),
            {name: PartConfig(**part) for name, part in description["parts"].items()},
            {name: TaskConfig(**task) for name, task in description["tasks"].items()},
            Team.from_description(description["team"]) if "team" in description else None,
            LoggedFields(**logged) if logged else None,
            description.get("sensed_goal"),
        )
