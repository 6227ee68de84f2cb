"""Opening an environment that exists once, and lending it to all who take turns on it."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any

import gymnasium

from goalrl.core.errors import InputError
from goalrl.environments.guard import Guard, close_quietly

Environment = gymnasium.Env[Any, Any]


@dataclass
class Lender:
    opened: dict[str, Environment] = field(default_factory=dict)
    in_use: bool = False
    """By a run, which may be in the midst of an episode."""


_LENDER: ContextVar[Lender | None] = ContextVar("lender", default=None)


@contextmanager
def opening_once() -> Iterator[Lender]:
    """Within the outermost such block, each stays open from its first use."""
    if (lender := _LENDER.get()) is not None:
        yield lender
        return
    with ExitStack() as stack:
        stack.callback(_LENDER.reset, _LENDER.set(lender := Lender()))
        stack.callback(lambda: list(map(close_quietly, lender.opened.values())))
        yield lender


def borrow(name: str, make: Callable[[], Environment]) -> Guard:
    if (lender := _LENDER.get()) is None:
        return Guard(make(), borrowed=False)
    if name not in lender.opened:
        lender.opened[name] = make()
    elif lender.in_use:
        raise InputError(
            f"{name} exists once, and a run is using it. Leave evaluating to the run, or wait "
            "until it has ended."
        )
    return Guard(lender.opened[name], borrowed=True)
