"""`goalrl check-env` and `goalrl doctor`."""

from collections.abc import Iterable
from contextlib import closing
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Exit, Option

from goalrl.cli import options

if TYPE_CHECKING:
    from goalrl.environments.checks.finding import Finding


def check_env(
    env: Annotated[str, Argument(help="A Gymnasium id, or a recipe or TOML file that names one.")],
    steps: Annotated[int, Option(min=10, max=10**6, help="Random steps to look at.")] = 2000,
    settings: options.Settings = None,
) -> None:
    """Test what hindsight relies on in an environment, and say how to mend each fault."""
    from goalrl.config.reading import read_env_config
    from goalrl.environments.checks.suite import check_fully
    from goalrl.environments.making import make_gymnasium

    config = read_env_config(env, dict(map(options.parse_setting, settings or [])), None)
    with closing(make_gymnasium(config, training=False)) as environment:
        _report(check_fully(environment, steps))


def doctor() -> None:
    """Report versions, the CPU path, MPI, rendering and known bad combinations."""
    from goalrl.doctor import examine

    _report(examine())


def _report(findings: Iterable[tuple[str, "Finding"]]) -> None:
    levels = set()
    for name, (level, message) in findings:
        print(f"{level:7}  {name}: {message}", flush=True)
        levels.add(level)
    if "fault" in levels:
        raise Exit(1)
