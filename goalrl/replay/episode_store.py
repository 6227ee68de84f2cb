"""The episode store is the replay buffer's storage: raw episodes in a ring buffer of arrays.

A chunk is a large piece of state, such as replay buffer rows, that is saved in a separate file and
reused by later checkpoints. A behavior is an object that chooses actions for a batch of episodes,
with or without exploration.
"""

from typing import Any

import numpy as np

from goalrl.core.data import Array, Columns, Episode, Info, State
from goalrl.core.observation_layout import ObservationLayout
from goalrl.core.state import StateDict
from goalrl.replay.chunks import RowChunks
from goalrl.replay.frames import pack, to_frames, to_pixels, unpack

_MIN_IMAGE_BYTES = 25


class StepList:
    """This is a list of step numbers in rising order, from which overwritten steps are dropped."""

    def __init__(self) -> None:
        self._steps = np.zeros(0, np.int64)
        self._start = self._end = 0

    @property
    def steps(self) -> Array:
        """Return a view of the step numbers."""
        return self._steps[self._start : self._end]

    def extend(self, steps: Array, oldest: int) -> None:
        """Append step numbers, and drop the earlier ones that are below `oldest`."""
        self._start += int(self.steps.searchsorted(oldest)) if oldest else 0
        if self._end + len(steps) > len(self._steps):
            live = self.steps
            # A quarter to spare keeps both the copying and the memory small.
            self._steps = np.empty((len(live) + len(steps)) * 5 // 4, np.int64)
            self._steps[: len(live)] = live
            self._start, self._end = 0, len(live)
        self._steps[self._end : self._end + len(steps)] = steps
        self._end += len(steps)


class EpisodeStore:
    """This ring buffer stores episodes end to end, with an array for each column.

    An episode of T steps takes T + 1 rows, and the last holds only the final state. Steps are
    numbered from the start of the run, and step n is in row n % capacity. So the state after step n
    is always n + 1, and a number below `oldest` has been overwritten.
    """

    def __init__(
        self, capacity: int, task_count: int, layout: ObservationLayout | None = None
    ) -> None:
        """Create an empty store. With a `layout`, the states that it returns can be read by key."""
        self._layout = layout
        self.capacity = capacity
        self._columns: dict[str, Array] = {}
        self._info: Info = {}
        self._useful = [StepList() for _ in range(task_count)]
        self._pursued = [StepList() for _ in range(task_count)]
        self._chunks = RowChunks(self.rows)
        self.end = 0

    @property
    def oldest(self) -> int:
        """Return the lowest step number that has not been overwritten."""
        return max(0, self.end - self.capacity)

    def steps_since(self, first: int) -> Array:
        """Return the stored steps from number `first` on, without the episodes' final states."""
        rows = np.arange(max(first, self.oldest), self.end)
        return rows.compress(self.read("steps_left", rows) > 0)

    def useful_steps(self, task: int) -> Array:
        """Return the numbers of the steps that may be sampled for a task."""
        return self._useful[task].steps

    def pursued_steps(self, task: int) -> Array:
        """Return the numbers of the steps whose desired goal was set for a task."""
        return self._pursued[task].steps

    def add(self, episode: Episode, useful: Array) -> None:
        """Store an episode. `useful` marks, for each task, the steps that may be sampled."""
        length = len(episode)
        if length >= self.capacity:
            raise ValueError(f"an episode of {length} steps does not fit {self.capacity} rows")
        endings, terms = np.zeros(length, np.int8), episode.goal_terms
        endings[-1:] = int(episode.ending)
        columns = {
            "observation": episode.observations,
            "achieved": episode.achieved,
            "desired": episode.desired,
            "action": episode.actions,
            "extra_reward": episode.extra_rewards.astype(np.float32),
            "goal_terms": (np.zeros((length, 2)) if terms is None else terms).astype(np.float32),
            "task": np.full(length, episode.task, np.int32),
            "ending": endings,
        }
        columns |= {f"extras/{name}": values for name, values in episode.extras.items()}
        if episode.images is not None:
            columns["images"] = episode.images
        if episode.allowed is not None:
            columns["allowed"] = episode.allowed
        self._append(columns, episode.info, useful)

    def spans(self) -> list[range]:
        """Return the range of step numbers of each episode, without any that were overwritten."""
        spans, end = [], self.end
        # Walk backwards, since only the oldest episode can have lost its start.
        while end - 2 >= self.oldest:
            length = int(self._columns["steps_before"][(end - 2) % self.capacity]) + 1
            spans.append(range(max(end - 1 - length, self.oldest), end - 1))
            end -= length + 1
        return spans[::-1]

    def add_rows(self, rows: StateDict) -> None:
        """Store one episode in the format of `rows`, with its images unpacked among the columns."""
        # The last row holds only a state.
        columns = rows["columns"] | {"desired": rows["columns"]["desired"][:-1]}
        self._append(columns, rows["info"], rows["useful"][:, :-1])

    def make_room(self, rows: int, *, doubling: bool = False) -> None:
        """Grow the store to fit `rows` more rows. It must not have wrapped around yet.

        With `doubling`, a store that has to grow at least doubles its capacity.
        """
        if (missing := self.end + rows - self.capacity) > 0:
            self.capacity += max(missing, self.capacity * doubling)
            for stored in (self._columns, self._info):
                for name, values in stored.items():
                    stored[name] = _padded(values, self.capacity)

    def read(self, column: str, steps: Array) -> Array:
        """Return a copy of one column's rows. A behavior's extra NAME is in `extras/NAME`."""
        # Dividing takes longer than reading a narrow column, and "wrap" is slow only after laps.
        rows = steps if self.end <= self.capacity else steps % self.capacity
        values = self._columns[column].take(rows, axis=0, mode="wrap")
        return to_pixels(values) if values.dtype == object else values

    def kind(self, column: str) -> np.dtype[Any]:
        """Return the dtype of what `read` returns for a column."""
        kind = self._columns[column].dtype
        return np.dtype(np.uint8) if kind.hasobject else kind

    def has(self, column: str) -> bool:
        """Return whether the store has a column of this name."""
        return column in self._columns

    def read_state(self, steps: Array, goals: Array, history: int) -> State:
        """Return the states at these steps, with the given goals and `history` observations.

        Where an episode has too few earlier observations, its first stored one is repeated.
        """
        present = State(
            self.read("observation", steps),
            self.read("achieved", steps),
            goals,
            self._images(steps),
            self.read_masks(steps),
            self._layout,
        )
        if history == 1:
            return present
        first = np.maximum(steps - self.read("steps_before", steps), self.oldest)
        earlier = (np.maximum(steps - age, first) for age in range(1, history))
        return present.with_past(
            [
                present._replace(
                    observation=self.read("observation", past), images=self._images(past)
                )
                for past in earlier
            ]
        )

    def read_masks(self, steps: Array) -> Array | None:
        """Return the action masks of these states, or None if no stored state ever had one."""
        if "allowed" not in self._columns:
            return None
        allowed = self.read("allowed", steps)
        allowed[~allowed.any(axis=1)] = True
        return allowed

    def all_masks(self) -> Array | None:
        """Return the masks of all stored steps, with zeros where a step had none."""
        if "allowed" not in self._columns:
            return None
        return self.read("allowed", self.steps_since(0))

    def read_info(self, steps: Array) -> Info:
        """Return the stored info values of these steps."""
        return {key: values[steps % self.capacity] for key, values in self._info.items()}

    def rows(self, first: int, end: int) -> StateDict:
        """Return all that is still stored of the steps from `first` to `end`, for a checkpoint."""
        first = max(first, self.oldest)
        positions = np.arange(first, end) % self.capacity
        columns = {name: values[positions] for name, values in self._columns.items()}
        image_columns = {name: values for name, values in columns.items() if values.dtype == object}
        return {
            "columns": {
                name: values for name, values in columns.items() if name not in image_columns
            },
            "frames": pack(image_columns),
            "info": self.read_info(positions),
            "useful": self._useful_marks(first, end),
        }

    def state_dict(self) -> StateDict:
        """Return the stored rows as chunks, for a checkpoint."""
        chunks = self._chunks.covering(self.oldest, self.end, self.capacity)
        return {"capacity": self.capacity, "end": self.end, "chunks": chunks}

    def load_state_dict(self, state: StateDict) -> None:
        """Replace the store's contents and capacity with the result of `state_dict`."""
        self.capacity, self.end = state["capacity"], state["end"]
        self._columns, self._info = {}, {}
        self._useful, self._pursued = ([StepList() for _ in self._useful] for _ in range(2))
        # Oldest first, so that rows are overwritten as they were in the run.
        for chunk in state["chunks"]:
            rows = chunk["rows"].read()
            steps = np.arange(chunk["end"] - rows["useful"].shape[1], chunk["end"])
            self._write(steps, rows["columns"] | unpack(rows["frames"]), rows["info"])
            kept = (steps >= self.oldest) & (rows["columns"]["steps_left"] > 0)
            self._index_steps(steps[kept], rows["useful"][:, kept])
        self._chunks.continue_from(state["chunks"])

    def _useful_marks(self, first: int, end: int) -> Array:
        """Return a mask for each task of its useful steps from `first` to `end`."""
        marks = np.zeros((len(self._useful), end - first), bool)
        for task_marks, step_list in zip(marks, self._useful, strict=True):
            within = slice(*np.searchsorted(step_list.steps, [first, end]))
            task_marks[step_list.steps[within] - first] = True
        return marks

    def _images(self, steps: Array) -> Columns | None:
        """Return the images of these states by key, or None if observations have no images."""
        if "images" not in self._columns:
            return None
        assert self._layout is not None
        return self._layout.unpack_images(self.read("images", steps))

    def _append(self, columns: dict[str, Array], info: Info, useful: Array) -> None:
        """Write an episode's rows after the last, with each row's position in the episode."""
        length = useful.shape[1]
        positions = np.arange(length + 1, dtype=np.int32)
        columns = columns | {"steps_before": positions, "steps_left": length - positions}
        known: dict[bytes, bytes] = {}
        for name, values in columns.items():
            # A row of only a few bytes is no image, and is smaller than a reference to it.
            if values.dtype == np.uint8 and values[0].size >= _MIN_IMAGE_BYTES:
                columns[name] = to_frames(values, known)
        steps = self.end + np.arange(length + 1)
        self._write(steps, columns, info)
        self.end += length + 1
        self._index_steps(steps[:-1], useful)

    def _index_steps(self, steps: Array, useful: Array) -> None:
        """Add new steps to each task's lists of useful and of pursued steps."""
        pursued_tasks = self.read("task", steps)
        for task, marks in enumerate(useful):
            self._useful[task].extend(steps[marks], self.oldest)
            self._pursued[task].extend(steps[pursued_tasks == task], self.oldest)

    def _write(self, steps: Array, columns: Columns, info: Info) -> None:
        """Write the rows of these step numbers, and allocate any column that is new."""
        places = steps % self.capacity
        # Unless the rows wrap around the end of the ring, a slice writes them much faster.
        first = int(places[0]) if len(places) and places[0] <= places[-1] else None
        if "allowed" in self._columns and "allowed" not in columns:
            # These rows may still hold the masks of the episode that they replace.
            self._columns["allowed"][places] = False
        for stored, added in ((self._columns, columns), (self._info, info)):
            for name, values in added.items():
                if name not in stored:
                    stored[name] = _padded(values[:0], self.capacity)
                rows = places[: len(values)] if first is None else slice(first, first + len(values))
                stored[name][rows] = values


def expand_ranges(starts: Array, lengths: Array) -> tuple[Array, Array]:
    """Return the numbers in several ranges end to end, and the index of each number's range."""
    range_indices = np.repeat(np.arange(len(starts)), lengths)
    return (starts - lengths.cumsum() + lengths)[range_indices] + np.arange(
        len(range_indices)
    ), range_indices


def _padded(values: Array, rows: int) -> Array:
    """Return the values padded with zeros to `rows` rows. Untouched zeros take no memory."""
    padded = np.zeros((rows, *values.shape[1:]), values.dtype)
    padded[: len(values)] = values
    return padded
