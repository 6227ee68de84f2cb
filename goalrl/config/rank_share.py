"""The part of a run's work that falls to each of its learning ranks (MPI processes).

A config describes the whole job, whatever its number of ranks. The ranks share out the batch, the
environments and the replay buffer, and every rank takes part in every update. So n ranks do
together what one rank does alone.
"""

import math
from typing import Any, TypeVar

from goalrl.config.schema import Config
from goalrl.core.settings import Settings
from goalrl.replay.buffers import rows_for_share

TableType = TypeVar("TableType", bound=Settings)


def share_of_rank(config: Config, learners: int, horizon: int) -> Config:
    """Return the config that each of so many learning ranks builds its trainer from.

    A size that does not divide is rounded up, since the ranks wait for the busiest one anyway.
    A buffer keeps room for an episode of `horizon` steps.
    """
    if learners == 1:
        return config
    train, rows = config.train, _rows_of_rank(config, learners)
    # Each actor rank has all the environments, and it is the actors that the learners share out.
    sharers = 1 if train.actors else learners
    copies = math.ceil(train.environments / sharers)
    # Where rounding adds environments, a shorter cycle keeps the steps between bursts of updates.
    cycle_length = max(train.cycle_length * train.environments // (copies * sharers), 1)

    def with_capacity(table: Any) -> Any:
        least = min(table.capacity, max(horizon, config.replay.history) + 1)
        return _changed(table, capacity=max(math.ceil(table.capacity / learners), least))

    return _changed(
        config,
        learner=_changed(config.learner, batch_size=rows),
        agents={name: _changed(agent, batch_size=rows) for name, agent in config.agents.items()},
        replay=with_capacity(config.replay),
        self_imitation=with_capacity(config.self_imitation),
        train=_changed(
            train,
            environments=copies,
            cycle_length=cycle_length,
            updates_per_step=train.updates_per_step * learners,
        ),
    )


def _rows_of_rank(config: Config, learners: int) -> int:
    """Return a rank's rows of a minibatch, of which at least one is the agent's own experience."""
    rows = math.ceil(config.learner.batch_size / learners)
    # The whole batch has such a row, or the config would have been refused.
    while rows < config.learner.batch_size and imitated_rows(config, rows) >= rows:
        rows += 1
    return rows


def imitated_rows(config: Config, batch_size: int) -> int:
    """Return how many rows of a minibatch are demonstrations or the agent's own successes."""
    demonstrated = config.demos.share if config.demos.dataset or config.tutor.kind != "none" else 0
    shares = demonstrated, config.self_imitation.share
    return sum(rows_for_share(share, batch_size) for share in shares)


def _changed(table: TableType, **values: Any) -> TableType:
    """Return a copy of a table with these values, which are not validated."""
    return table.model_copy(update=values)
