"""The check that two copies of an environment are not clients of one simulator or robot.

A practiced task is one that gets training episodes.
"""

from threading import Timer

import numpy as np

from goalrl.core.data import Array, State
from goalrl.core.errors import InputError, LostConnectionError
from goalrl.core.log import log_info
from goalrl.environments.config import EnvConfig
from goalrl.environments.make_env import no_second_copy
from goalrl.environments.trial import Player
from goalrl.environments.vector.batch import EnvironmentBatch
from goalrl.environments.vector.environment_list import Member, SequentialBatch
from goalrl.environments.vector.parallel_batch import ParallelBatch
from goalrl.environments.wrappers.stability import UnstableError

_FEWEST_TRIALS = 3
_MOST_TRIALS = 16
_SECOND_COPY_STEPS = 8
_LEAST_RATIO = 3
_PATIENCE_SECONDS = 60


def open_copies(batch: EnvironmentBatch, config: EnvConfig, count: int, player: Player) -> None:
    """Grow a batch to `count` environments, and check that they are independent of each other."""
    # A server for one client may leave the second waiting for ever.
    hint = Timer(_PATIENCE_SECONDS, log_info, [no_second_copy(config, "is slow to answer.")])
    hint.start()
    try:
        batch.grow(count)
        # Only separate environments can share a simulator by mistake.
        if config.check and isinstance(batch, SequentialBatch | ParallelBatch):
            with batch.pair() as (first, second):
                check_independent(first, second, player)
    except LostConnectionError as error:
        raise InputError(no_second_copy(config, f"fails: {error}")) from error
    finally:
        hint.cancel()


def check_independent(first: Member, second: Member, player: Player) -> None:
    """Raise InputError if stepping `second` moves `first`.

    If they share a simulator, `first` goes on from wherever `second` was moved after `first` was
    reset. Noise and drift could look like that too, so each trial is compared with one in which
    `second` is moved before that reset.
    """
    squares, trials = np.zeros(()), 0
    for seed in range(0, 2 * _MOST_TRIALS, 2):
        try:
            before, after = (_offsets(first, second, player, seed, late) for late in (False, True))
        except UnstableError:
            continue
        if not trials and np.array_equal(before, after):
            return
        squares, trials = squares + np.square([before, after]), trials + 1
        (from_start, from_other, start), (from_start_after, from_other_after, _) = squares
        # Weak evidence is enough to go on, and a refusal takes strong evidence from all trials.
        ratio = _LEAST_RATIO if trials == _MOST_TRIALS else 1
        # Where a reset leaves the robot as it is, `first` even starts where `second` ended.
        near = (from_other > ratio * from_other_after) | (from_start > ratio * start)
        follows = (from_start_after > ratio * from_start) & near
        if trials >= _FEWEST_TRIALS and not follows.any():
            return
    if trials == _MOST_TRIALS:
        raise InputError(
            "two copies of the environment share one simulator or robot: stepping one moves the "
            "other. Give each its own or, if there is only one, set env.one_instance = true."
        )


def _offsets(first: Member, second: Member, player: Player, seed: int, late: bool) -> Array:
    """Return three differences between the states of two copies.

    They are: `first` after one step minus its start, the same state minus where `second` ended, and
    the start minus where `second` ended. If `late`, `second` moves after the reset of `first`.
    """
    elsewhere = None if late else _play_briefly(second, player, seed + 1)
    start, info = first.reset(seed, _first_task(first))
    elsewhere = _play_briefly(second, player, seed + 1) if elsewhere is None else elsewhere
    reached = _as_vector(first.step(player(seed)(start, info, start.allowed)).state)
    return np.array(
        [reached - _as_vector(start), reached - elsewhere, _as_vector(start) - elsewhere]
    )


def _play_briefly(environment: Member, player: Player, seed: int) -> Array:
    """Reset an environment, take a few steps, and return the last state as a vector."""
    (state, info), choose = environment.reset(seed, _first_task(environment)), player(seed)
    for _ in range(_SECOND_COPY_STEPS):
        step = environment.step(choose(state, info, state.allowed))
        state, info = step.state, step.info
        if step.terminated or step.truncated:
            break
    return _as_vector(state)


def _first_task(environment: Member) -> int:
    """Return the index of the first task that is practiced."""
    return int(environment.env_spec.tasks.practiced.argmax())


def _as_vector(state: State) -> Array:
    """Return a state as one vector.

    Pixels count as one weighted sum, since among so many some would follow by chance.
    """
    images = state.packed_images()
    pixels = [] if images is None else [images @ np.linspace(1, 2, len(images))]
    goal = state.achieved[:0] if state.achieved.dtype == np.uint8 else state.achieved
    return np.concatenate([state.observation, goal, pixels], dtype=np.float64)
