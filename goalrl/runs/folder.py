"""A run's folder: claiming it, and all that it holds beside the checkpoint."""

import json
import re
import secrets
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any

from goalrl.core.errors import InputError
from goalrl.core.importing import module_of, refuse_untrusted
from goalrl.core.state import StateDict
from goalrl.environments.config import Factory
from goalrl.goals.interface import Interface
from goalrl.runs.formats.checkpoint import POINTER
from goalrl.storage.files import replace_file, writing_into
from goalrl.storage.lock import locked
from goalrl.runs.stored import FORMAT_VERSION, holds_run, read_description
from goalrl.storage.tables import read_toml
from goalrl.config.schema import Config
from goalrl.runs.formats.tensorboard import MetricsWriter, evaluation_metrics
from goalrl.training.networks import learner_kernels
from goalrl.runs.formats.policy_file import policy_path, save_policy
from goalrl.runs.history import Standing
from goalrl.config.validation import learner_modules, merge, validate
from goalrl.environments.versions import package_versions, warn_of_other_versions

_RESULTS = ("metrics.jsonl", "policy-*.safetensors")


def default_folder(config: Config) -> Path:
    name = re.sub(r"[^\w-]+", "-", config.env.id)
    # The random end keeps apart jobs that start in the same second.
    return Path("runs", f"{name}-{time.strftime('%Y%m%d-%H%M%S')}-{secrets.token_hex(3)}")


@contextmanager
def claim(path: Path, resume: bool) -> Iterator[None]:
    """Lock a folder. It may hold other things, such as a scheduler's log, but no other run."""
    if path.exists() and not path.is_dir():
        raise InputError(f"{path} is a file. Choose a folder for the run.")
    made = [folder for folder in (path, *path.parents) if not folder.exists()]
    with ExitStack() as stack:
        try:
            path.mkdir(parents=True, exist_ok=True)
            stack.enter_context(locked(path))
        except OSError as error:
            raise InputError(f"cannot start a run in {path}: {error.strerror}.") from error
        try:
            _check_content(path, resume)
            yield
        finally:
            # A run that was refused leaves nothing behind.
            if not (path / "run.json").exists():
                with suppress(OSError):
                    (path / "lock").unlink()
                    for folder in made:
                        folder.rmdir()


def _check_content(path: Path, resume: bool) -> None:
    def first_of(*patterns: str) -> Path | None:
        return next((found for pattern in patterns for found in path.glob(pattern)), None)

    if not (resume and (path / "run.json").exists()):
        if found := first_of("run.json", "config.toml", POINTER, *_RESULTS):
            cure = "Resume it, or choose" if found.name == "run.json" else "Choose"
            raise InputError(f"{path} already holds a run ({found.name}). {cure} another folder.")
    elif not (path / POINTER).exists() and first_of(*_RESULTS):
        raise InputError(f"{path} has lost its {POINTER}, so it cannot go on. Use a new folder.")


def stored_config(
    path: Path, changes: dict[str, Any], env: str | Factory | None, trust_code: bool
) -> Config:
    """A run's own config, with `changes` to its train table where they are not None."""
    if not holds_run(path):
        raise InputError(f"{path} holds no run to resume. Name the folder that train wrote.")
    read_description(path)
    given = {key: value for key, value in changes.items() if value is not None}
    table = merge(read_toml(path / "config.toml"), {"train": given})
    if not trust_code:
        refuse_untrusted(learner_modules(table), env)
    config = validate(table).with_source(env)
    if not trust_code:
        refuse_untrusted({*config.env.modules, module_of(config.curriculum.name)}, env)
    return config


class RunFolder:
    def __init__(self, path: Path, config: Config, interface: Interface) -> None:
        self._path = path
        self._config = config
        self._interface = interface
        self._versions = package_versions(config.env)
        self._metrics = MetricsWriter(path)

    def begin(self, ranks: int, since: int | None, standing: Standing) -> None:
        """Describe this job, and take back what the last one wrote after its checkpoint."""
        kernels = learner_kernels(self._config)
        products = kernels.name if kernels else "plain autograd"
        job = {"ranks": ranks, "products": products, "versions": self._versions}
        description: dict[str, Any] = {"format_version": FORMAT_VERSION, **job, "resumed": []}
        if since is not None:
            description = read_description(self._path)
            warn_of_other_versions(description["versions"])
            description["resumed"].append({"env_steps": since, **job})
        with writing_into(self._path):
            replace_file(self._path / "run.json", json.dumps(description, indent=2).encode())
            replace_file(self._path / "config.toml", self._config.to_toml().encode())
            self._metrics.begin(standing.evaluated_at)
            if standing.best is None:
                for best in (False, True):
                    policy_path(self._path, best=best).unlink(missing_ok=True)
            else:
                self.save_policy(standing.best.env_steps, standing.best.weights, best=True)

    def record(self, standing: Standing, metrics: dict[str, float]) -> None:
        """Save the policy, then its row, so that every row has had its policy on disk."""
        last = standing.last
        assert last is not None
        for best in {False, standing.best is last}:
            self.save_policy(last.env_steps, last.weights, best=best)
        row = {"train_seconds": standing.train_seconds, **evaluation_metrics(last.report)}
        with writing_into(self._path):
            self._metrics.write(last.env_steps, row | metrics)

    def save_policy(self, env_steps: int, weights: StateDict, *, best: bool) -> None:
        path = policy_path(self._path, best=best)
        with writing_into(self._path):
            save_policy(path, weights, self._interface, self._config, env_steps, self._versions)
