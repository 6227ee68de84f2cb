"""Joining the other ranks, and failing together with them."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache

from goalrl.core.data import Array
from goalrl.core.errors import InputError, Stopped
from goalrl.core.protocols import Communicator, Item, Link
from goalrl.parallel.launcher import INSTALL_HINT, end_job, launched_as


class SingleProcess:
    rank = 0
    size = 1
    patience = math.inf

    def average(self, values: Array) -> None:
        pass

    def gather(self, item: Item) -> list[Item]:
        return [item]


class SharedInputError(InputError):
    """Bad input that every rank has heard of, so that all can stop in good order."""


@cache
def connect() -> Communicator:
    """Loads an MPI library only under a launcher."""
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


def divide(world: Communicator, actors: int) -> tuple[Communicator | None, list[Link]]:
    """The last ranks become actors, which take turns at the others.

    A learner gets the learners' communicator and its links to its actors, and an actor one link.
    """
    if not actors:
        return world, []
    from goalrl.parallel.mpi import Ranks

    assert isinstance(world, Ranks)
    learners = world.size - actors
    group = world.split(learners)
    if world.rank >= learners:
        # However long an evaluation takes, the learners watch each other.
        return None, [world.link(world.rank % learners, math.inf)]
    own = range(learners + world.rank, world.size, learners)
    return group, [world.link(rank, world.patience) for rank in own]


@contextmanager
def sharing_input_errors(communicator: Communicator) -> Iterator[None]:
    """If the block refuses its input on any rank, it does on all. It must not communicate."""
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
    """An exception on one rank ends the job, since the others would wait for that rank forever."""
    try:
        yield
    except (SharedInputError, Stopped):
        raise
    except BaseException as error:
        if communicator.size > 1:
            end_job(error)
        raise
