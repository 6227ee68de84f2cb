"""Ranks on one machine average their gradients in shared memory.

MPI's all-reduce would copy each gradient through its own buffers, which takes a third longer.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
from mpi4py import MPI

from goalrl.core.data import Array

# A container may offer no more than 64 MB of shared memory.
_WINDOW_BYTES = 2**23
_CACHE_LINE_BYTES = 64


class SharedMean:
    """This averages arrays through a window of memory, with a row for each rank and for the mean.

    Each rank adds up one slice of the rows, so that all ranks get the very same numbers.
    """

    def __init__(self, world: MPI.Comm, barrier: Callable[[], None]) -> None:
        """Allocate the window, on all ranks together. `barrier` waits until all have called it."""
        self._rank, self._size, self._barrier = world.Get_rank(), world.Get_size(), barrier
        # Allocating waits without a timeout, so any stalled rank must be noticed first.
        barrier()
        assert isinstance(world, MPI.Intracomm)
        self._window = MPI.Win.Allocate_shared(0 if self._rank else _WINDOW_BYTES, comm=world)
        self._window.Lock_all(MPI.MODE_NOCHECK)
        width = _WINDOW_BYTES // (self._size + 1) // _CACHE_LINE_BYTES * _CACHE_LINE_BYTES
        memory: Any = self._window.Shared_query(0)[0]
        self._rows = np.frombuffer(memory, np.uint8, width * (self._size + 1)).reshape(-1, width)

    def average(self, values: Array) -> None:
        """Replace a contiguous array by its mean over the ranks."""
        rows, flat = self._rows.view(values.dtype), values.reshape(-1)
        for start in range(0, len(flat), width := rows.shape[1]):
            piece = flat[start : start + width]
            length, rank, size = len(piece), self._rank, self._size
            rows[rank, :length] = piece
            self._synchronize()
            share = rows[:, length * rank // size : length * (rank + 1) // size]
            np.multiply(np.add.reduce(share[:-1]), 1 / size, out=share[-1])
            self._synchronize()
            # No rank writes the mean again before all have passed the next barrier.
            piece[:] = rows[-1, :length]

    def _synchronize(self) -> None:
        """Wait until every rank can see what all others have written."""
        self._window.Sync()
        self._barrier()
        self._window.Sync()
