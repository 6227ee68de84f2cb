"""Raw episodes in a flat ring of arrays."""

import numpy as np

from goalrl.core.data import Array, Episode, Info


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
        positions = np.arange(length, dtype=np.int32)
        columns = {
            "observation": episode.observations,
            "achieved": episode.achieved,
            "desired": episode.desired,
            "action": episode.actions,
            "extra_reward": episode.extra_rewards.astype(np.float32),
            "ending": np.where(positions == length - 1, episode.ending, 0).astype(np.int8),
            "steps_before": positions,
            "steps_left": length - positions,
        }
        steps = self._end + np.arange(length + 1)
        for stored, added in ((self._columns, columns), (self._info, episode.info)):
            for name, values in added.items():
                if name not in stored:
                    stored[name] = np.zeros((self.capacity, *values.shape[1:]), values.dtype)
                stored[name][steps[: len(values)] % self.capacity] = values
        self._end += length + 1
        for step_list, mask in zip(self._useful, useful, strict=True):
            step_list.extend(steps[:-1][mask], self.oldest)

    def grow(self, rows: int) -> None:
        """Make room for `rows` more. Called before every `add`, it keeps the ring from wrapping."""
        if self._end + rows > self.capacity:
            added = max(rows, self.capacity)
            self.capacity += added
            for stored in (self._columns, self._info):
                for name, values in stored.items():
                    stored[name] = np.pad(values, [(0, added)] + [(0, 0)] * (values.ndim - 1))

    def read(self, column: str, steps: Array) -> Array:
        """Copies of one column's rows."""
        return self._columns[column].take(steps % self.capacity, axis=0)

    def read_info(self, steps: Array) -> Info:
        return {key: values[steps % self.capacity] for key, values in self._info.items()}
