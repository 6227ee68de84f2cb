"""The commands `goalrl check-env` and `goalrl doctor` check an environment and the installation."""

from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Exit, Option

from goalrl.cli import options

if TYPE_CHECKING:
    from goalrl.environments.checks.finding import Finding


def check_env(
    env: options.Environment,
    steps: Annotated[
        int, options.whole_option(least=10, most=10**6, help="How many random steps to take.")
    ] = 2000,
    settings: options.Settings = None,
    picture: Annotated[
        Path | None,
        Option(metavar="FILE", help="Draw a scene, with its tool, starts and goals marked."),
    ] = None,
) -> None:
    """Test an environment or a robot's model before training, and say how to fix each fault."""
    from goalrl.runs.check_env import check_lazily

    _print_findings(check_lazily(env, steps, options.parse_settings(settings), picture))


def doctor() -> None:
    """Check the installation: package versions and conflicts, CPU kernels, MPI and rendering."""
    from goalrl.doctor import check_installation

    _print_findings(check_installation())


def _print_findings(findings: Iterable[tuple[str, "Finding"]]) -> None:
    """Print each finding as it comes, and exit with 1 if any is a fault."""
    levels = set()
    for name, (level, message) in findings:
        print(f"{level:7}  {name}: {message}", flush=True)
        levels.add(level)
    if "fault" in levels:
        raise Exit(1)
