"""This module makes the environment of a config whose `env.tasks` lists several environments."""

from contextlib import ExitStack, closing
from typing import Any

from goalrl.core.errors import InputError, prefixing_errors
from goalrl.environments.config import EnvConfig
from goalrl.environments.make_env import make_plain
from goalrl_envs.task_suite import TaskSuite


def make_suite(tasks: dict[str, dict[str, Any]], **shared: Any) -> TaskSuite:
    """Return the environments of `env.tasks` as one. All of them get the `shared` arguments."""
    members = {}
    with ExitStack() as close_on_error:
        for name, table in tasks.items():
            config = EnvConfig(**table | {"kwargs": shared | table["kwargs"]})
            with prefixing_errors(f"env.tasks.{name}: "):
                members[name] = close_on_error.enter_context(closing(make_plain(config)))
        try:
            suite = TaskSuite(members)
        except ValueError as error:
            raise InputError(f"env.tasks: {error}.") from error
        close_on_error.pop_all()
    return suite
