"""These functions connect a process to the other ranks, and make the ranks fail together."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache

from goalrl.core.data import Array
from goalrl.core.errors import InputError, Stopped
from goalrl.core.protocols import Communicator, Item, Link
from goalrl.parallel.launcher import INSTALL_HINT, end_job, launched_as


class SingleProcess:
    """This communicator serves a run with one rank, and needs no MPI."""

    rank = local_rank = 0
    size = local_size = 1
    patience = math.inf

    def average(self, values: Array) -> None:
        """Leave the values unchanged, since they already are the mean over one rank."""
        pass

    def gather(self, item: Item) -> list[Item]:
        """Return a list with only this rank's item."""
        return [item]


class SharedInputError(InputError):
    """Every rank raises this input error together, so that all can stop cleanly."""


@cache
def connect() -> Communicator:
    """Return the communicator of all ranks, loading an MPI library only under a launcher."""
    if (launch := launched_as()).alone:
        return SingleProcess()
    try:
        import mpi4py

        # start_world starts MPI itself, once it has checked the launcher.
        mpi4py.rc(initialize=False, finalize=True)
        from goalrl.parallel.mpi import start_world
    except (ImportError, RuntimeError) as error:
        raise InputError(
            f"ranks were started, but mpi4py finds no MPI library. {INSTALL_HINT}"
        ) from error
    return start_world(launch)


def split_actors(world: Communicator, actors: int) -> tuple[Communicator | None, list[Link]]:
    """Split the ranks into learners and actors.

    The last `actors` ranks become actors, and are assigned to the learners round-robin.

    Returns:
        On a learner, the learners' communicator and a link to each of its actors. On an actor, None
            and the link to its learner.
    """
    if not actors:
        return world, []
    from goalrl.parallel.mpi import MpiCommunicator

    assert isinstance(world, MpiCommunicator)
    learners = world.size - actors
    group = world.split(learners)
    if world.rank >= learners:
        # An actor never times out, since an evaluation may take long. The learners detect each
        # other's stalls.
        return None, [world.link(world.rank % learners, math.inf)]
    actor_ranks = range(learners + world.rank, world.size, learners)
    return group, [world.link(rank, world.patience) for rank in actor_ranks]


def links_with_rank_0(world: Communicator) -> list[Link]:
    """Return on rank 0 a link to each other rank, and on those the link to rank 0.

    The links never time out, since the ranks may have nothing to say for hours.
    """
    if world.size == 1:
        return []
    from goalrl.parallel.mpi import MpiCommunicator

    assert isinstance(world, MpiCommunicator)
    return [world.link(rank, math.inf) for rank in ([0] if world.rank else range(1, world.size))]


@contextmanager
def sharing_input_errors(communicator: Communicator) -> Iterator[None]:
    """Raise an InputError of any rank's block on all ranks. The block must not communicate."""
    message = None
    try:
        yield
    except InputError as error:
        if communicator.size == 1:
            raise
        message = str(error)
    for reported in communicator.gather(message):
        if reported is not None:
            raise SharedInputError(reported)


@contextmanager
def aborting_on_error(communicator: Communicator) -> Iterator[None]:
    """Abort the whole job if the block raises, since the other ranks would wait forever."""
    try:
        yield
    except (SharedInputError, Stopped):
        raise
    except BaseException as error:
        if communicator.size > 1:
            end_job(error)
        raise
