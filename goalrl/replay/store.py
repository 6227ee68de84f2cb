"""Raw episodes in a flat ring of arrays."""

import numpy as np

from goalrl.core.data import Array, Episode, Info
from goalrl.core.state import StateDict


class _StepList:
    """Step numbers in rising order, the oldest of which expire."""

    def __init__(self) -> None:
        self._steps = np.zeros(0, np.int64)
        self._start = self._end = 0

    @property
    def steps(self) -> Array:
        return self._steps[self._start : self._end]

    def extend(self, steps: Array, oldest: int) -> None:
        self._start += int(np.searchsorted(self.steps, oldest))
        if self._end + len(steps) > len(self._steps):
            live = self.steps
            # A quarter to spare keeps both the copying and the memory small.
            self._steps = np.empty((len(live) + len(steps)) * 5 // 4, np.int64)
            self._steps[: len(live)] = live
            self._start, self._end = 0, len(live)
        self._steps[self._end : self._end + len(steps)] = steps
        self._end += len(steps)


class EpisodeStore:
    """An episode of T steps takes T + 1 rows, and the last holds only the final state.

    Steps are numbered from the start of the run, and step n lives in row n % capacity. So the
    state after step n is always n + 1, and a number below `oldest` has been overwritten.
    """

    def __init__(self, capacity: int, task_count: int) -> None:
        self.capacity = capacity
        self._columns: dict[str, Array] = {}
        self._info: Info = {}
        self._useful = [_StepList() for _ in range(task_count)]
        self._end = 0

    @property
    def oldest(self) -> int:
        return max(0, self._end - self.capacity)

    def useful_steps(self, task: int) -> Array:
        return self._useful[task].steps

    def add(self, episode: Episode, useful: Array) -> None:
        """`useful` says, per task and step, whether replay for that task may draw the step."""
        length = len(episode)
        if length >= self.capacity:
            raise ValueError(f"an episode of {length} steps does not fit {self.capacity} rows")
        is_last = np.arange(length) == length - 1
        columns = {
            "observation": episode.observations,
            "achieved": episode.achieved,
            "desired": episode.desired,
            "action": episode.actions,
            "extra_reward": episode.extra_rewards.astype(np.float32),
            "ending": np.where(is_last, episode.ending, 0).astype(np.int8),
        }
        self._append(columns, episode.info, useful)

    def spans(self) -> list[range]:
        """The step numbers of each episode, or of what the ring still has of it."""
        spans, end = [], self._end
        # From the end, where every episode is whole.
        while end - 2 >= self.oldest:
            length = int(self._columns["steps_before"][(end - 2) % self.capacity]) + 1
            spans.append(range(max(end - 1 - length, self.oldest), end - 1))
            end -= length + 1
        return spans[::-1]

    def copy(self, source: "EpisodeStore", spans: list[range]) -> None:
        """Add another store's episodes. The ring grows to fit them."""
        self.make_room(sum(len(span) + 1 for span in spans))
        useful = np.zeros((len(self._useful), source._end - source.oldest), bool)
        for marks, step_list in zip(useful, source._useful, strict=True):
            marks[step_list.steps - source.oldest] = True
        for span in spans:
            rows = np.arange(span.start, span.stop + 1)
            columns = {name: source.read(name, rows) for name in source._columns}
            self._append(columns, source.read_info(rows), useful[:, rows[:-1] - source.oldest])

    def make_room(self, rows: int, *, doubling: bool = False) -> None:
        """For `rows` more, in a ring that has not wrapped."""
        if (missing := self._end + rows - self.capacity) > 0:
            self.capacity += max(missing, self.capacity * doubling)
            for stored in (self._columns, self._info):
                for name, values in stored.items():
                    stored[name] = _padded(values, self.capacity)

    def read(self, column: str, steps: Array) -> Array:
        """Copies of one column's rows."""
        return self._columns[column].take(steps % self.capacity, axis=0)

    def read_info(self, steps: Array) -> Info:
        return {key: values[steps % self.capacity] for key, values in self._info.items()}

    def state_dict(self) -> StateDict:
        """Views of the rows in use, so that saving takes no memory."""
        return {
            "capacity": self.capacity,
            "end": self._end,
            "columns": {name: values[: self._end] for name, values in self._columns.items()},
            "info": {name: values[: self._end] for name, values in self._info.items()},
            "useful": [step_list.steps for step_list in self._useful],
        }

    def load_state_dict(self, state: StateDict) -> None:
        self.capacity, self._end = state["capacity"], state["end"]
        self._columns, self._info = (
            {name: _padded(values, self.capacity) for name, values in state[key].items()}
            for key in ("columns", "info")
        )
        self._useful = [_StepList() for _ in self._useful]
        for step_list, steps in zip(self._useful, state["useful"], strict=True):
            step_list.extend(steps, self.oldest)

    def _append(self, columns: dict[str, Array], info: Info, useful: Array) -> None:
        length = useful.shape[1]
        positions = np.arange(length, dtype=np.int32)
        columns = columns | {"steps_before": positions, "steps_left": length - positions}
        steps = self._end + np.arange(length + 1)
        for stored, added in ((self._columns, columns), (self._info, info)):
            for name, values in added.items():
                if name not in stored:
                    stored[name] = _padded(values[:0], self.capacity)
                stored[name][steps[: len(values)] % self.capacity] = values
        self._end += length + 1
        for step_list, mask in zip(self._useful, useful, strict=True):
            step_list.extend(steps[:-1][mask], self.oldest)


def _padded(values: Array, rows: int) -> Array:
    """Untouched zeros take no memory."""
    if len(values) == rows:
        return values
    padded = np.zeros((rows, *values.shape[1:]), values.dtype)
    padded[: len(values)] = values
    return padded
