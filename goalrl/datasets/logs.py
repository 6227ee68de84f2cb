"""The common form of all datasets of plain arrays, and its conversion to demonstrations."""

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import replace
from types import MappingProxyType
from typing import NamedTuple

import numpy as np

from goalrl.core.data import Array
from goalrl.core.errors import InputError
from goalrl.datasets.cameras import camera_fields, frame_layout
from goalrl.datasets.checks import number_fault
from goalrl.datasets.column_names import (
    NEXT,
    TERMINATIONS,
    TRUNCATIONS,
    canonical_names,
)
from goalrl.datasets.demonstration import (
    INFOS,
    REWARDS,
    Camera,
    Dataset,
    Demonstration,
    episode_name,
)
from goalrl.datasets.field_selection import (
    ColumnSlice,
    FieldRequest,
    action_slices,
    join_slices,
    outcome_columns,
    remaining_entries,
    resolve_fields,
)


class Log(NamedTuple):
    """A dataset of named columns without stored spaces, from .npz, HDF5 or LeRobot files."""

    columns: Mapping[str, str]
    """This maps every column's stored name to a description of its dtype and shape."""
    names: list[str]
    """These are the canonical names of the columns that can be read for each step."""
    observed: list[str]
    """These columns look like parts of an observation."""
    steps: int
    episode_count: int
    episodes: Callable[[list[str]], Iterator[dict[str, Array]]]
    """This reads the named columns, one episode at a time."""
    labels: Sequence[str] = ()
    delimiters: Collection[str] = ()
    """These columns were used to find the episode boundaries."""
    repairs: Sequence[str] = ()
    """These sentences say how the episode boundaries were repaired."""
    cameras: Mapping[str, Camera] = MappingProxyType({})
    """These columns are not among the `names`, since each is decoded on its own."""


class ColumnSelection:
    """The columns of a log that make up the requested observations, actions and outcomes."""

    def __init__(
        self,
        names: Collection[str],
        observable: Collection[str],
        request: FieldRequest,
        cameras: Collection[str] = (),
    ) -> None:
        self._actions = action_slices(request.sources, names)
        self._outcomes = outcome_columns(request.sources, names)
        observed = resolve_fields(request, [*names, *cameras])
        self.camera_fields = camera_fields(observed, cameras)
        """This maps each field that a camera fills to that camera. Demonstrations lack those."""
        self._observed = {key: observed[key] for key in observed if key not in self.camera_fields}
        if request.observed is None:
            taken = [piece for slices in self._actions.values() for piece in slices]
            taken += map(ColumnSlice, self._outcomes.values())
            free = {
                name: [ColumnSlice(name)] for name in observable if ColumnSlice(name) not in taken
            }
            self._observed = free | self._observed
        self._slices = [
            piece for slices in (self._observed | self._actions).values() for piece in slices
        ]
        needed = [piece.name for piece in self._slices]
        needed += [NEXT + name for name in needed if NEXT + name in names]
        needed += [*self._outcomes.values(), *(name for name in names if name.startswith(INFOS))]
        self.needed = list(dict.fromkeys(needed))
        self._taken = {piece.name for piece in self._slices} | set(self._outcomes.values())
        self._continued = [name for name in self.needed if NEXT + name in self.needed]
        self._infos = {name.removeprefix(INFOS): name for name in names if name.startswith(INFOS)}
        self._joined = [
            piece for slices in self._observed.values() if len(slices) > 1 for piece in slices
        ]

    def unused(self, log_columns: Collection[str], episode: Mapping[str, Array]) -> list[str]:
        """Return the columns, and the slices of columns, that the selection does not use."""
        unused = []
        sliced = {piece.name for piece in self._slices}
        for name, canonical in canonical_names(log_columns).items():
            if canonical in sliced:
                unused += remaining_entries(
                    canonical, episode[canonical][:1].size, self._slices, shown_as=name
                )
            elif canonical not in self.needed and name not in self.camera_fields.values():
                unused.append(name)
        return unused

    def demonstration(
        self, index: int, labels: Sequence[str], columns: Mapping[str, Array], unused: Sequence[str]
    ) -> Demonstration:
        """Build a demonstration from the `columns` of the episode with this index."""
        outcomes = {role: columns[name] for role, name in self._outcomes.items()}
        for role in (TERMINATIONS, TRUNCATIONS):
            if role in outcomes and outcomes[role][:-1].any():
                raise InputError(
                    f"{episode_name(index, labels)}: {self._outcomes[role]!r} is true before its "
                    "last step. End the episode there or, if that column marks no end, take it "
                    "out of the log."
                )
        states = dict(columns)
        for name in self._continued:
            if (after := columns[NEXT + name]).shape == columns[name].shape:
                states[name] = np.concatenate([columns[name], after[-1:]])
        # Check the slices before joining them, so that an error can name the user's column.
        for piece in self._joined:
            if fault := number_fault(piece.name, join_slices([piece], states)):
                raise InputError(f"{episode_name(index, labels)}: {fault}")
        rewards = outcomes.get(REWARDS)
        return Demonstration(
            {field: join_slices(slices, states) for field, slices in self._observed.items()},
            {field: join_slices(slices, columns) for field, slices in self._actions.items()},
            rewards[:, 0] if rewards is not None and rewards.shape[1:] == (1,) else rewards,
            TERMINATIONS in outcomes and bool(outcomes[TERMINATIONS][-1:].any()),
            {key: columns[name] for key, name in self._infos.items()},
            number=index,
            unused=unused,
            taken=self._taken,
        )


def as_dataset(log: Log, request: FieldRequest) -> Dataset:
    """Return a log as a dataset whose demonstrations have the requested fields."""
    selection = ColumnSelection(log.names, log.observed, request, log.cameras)
    spaces = request.image_spaces or {}
    views = {
        field: (camera, frame_layout(field, camera, spaces[field]))
        for field, camera in selection.camera_fields.items()
        if field in spaces
    }

    def episodes() -> Iterator[Demonstration]:
        unused = None
        # Two fields that show the same camera alike share its decoding.
        readers = {view: log.cameras[view[0]].episodes(view[1]) for view in views.values()}
        for index, columns in enumerate(log.episodes(selection.needed)):
            if unused is None:
                left = selection.unused(log.columns, columns)
                unused = [name for name in left if name not in log.delimiters]
            episode = selection.demonstration(index, log.labels, columns, unused)
            frames = {view: next(reader) for view, reader in readers.items() if request.decodes}
            images = {}
            for field, view in views.items():
                shape = (len(episode), *(spaces[field].shape or ()))
                black = np.broadcast_to(np.uint8(0), shape)
                images[field] = frames[view].reshape(shape) if request.decodes else black
            if images:
                episode = replace(episode, observations=episode.observations | images)
            yield episode

    rows = log.steps + log.episode_count
    dataset = Dataset(None, episodes, rows, None, log.labels, log.columns, log.repairs)
    return dataset._replace(cameras=log.cameras, camera_fields=selection.camera_fields)
