"""What a run writes."""

import json
import re
import secrets
import time
from pathlib import Path

from goalrl.core.errors import InputError
from goalrl.rollout.policy import Policy
from goalrl.training.building import learner_kernels
from goalrl.training.config import Config
from goalrl.training.metrics import MetricsWriter, evaluation_metrics
from goalrl.training.policy_file import policy_path, save_policy
from goalrl.training.report import Report
from goalrl.training.versions import package_versions

FORMAT_VERSION = 1


def default_folder(config: Config) -> Path:
    name = re.sub(r"[^\w-]+", "-", config.env.id)
    # The random end keeps apart jobs that start in the same second.
    return Path("runs", f"{name}-{time.strftime('%Y%m%d-%H%M%S')}-{secrets.token_hex(3)}")


def check_unused(path: Path) -> None:
    """A folder may exist and hold other things, such as a scheduler's log, but nothing of ours."""
    if path.exists() and not path.is_dir():
        raise InputError(f"{path} is a file. Choose a folder for the run.")
    for pattern in ("run.json", "config.toml", "metrics.jsonl", "policy-*.safetensors"):
        if found := next(path.glob(pattern), None):
            raise InputError(f"{path} already holds a run ({found.name}). Choose another folder.")


class RunFolder:
    def __init__(self, path: Path, config: Config, ranks: int) -> None:
        check_unused(path)
        self._path = path
        self._config = config
        self._versions = package_versions(config.env)
        kernels = learner_kernels(config)
        description = {
            "format_version": FORMAT_VERSION,
            "ranks": ranks,
            "products": kernels.name if kernels else "plain autograd",
            "versions": self._versions,
        }
        config_text = config.to_toml()
        try:
            path.mkdir(parents=True, exist_ok=True)
            # Exclusive, so that of two runs started at once only one gets the folder.
            with (path / "run.json").open("x", encoding="utf-8") as file:
                json.dump(description, file, indent=2)
        except OSError as error:
            raise InputError(f"cannot start a run in {path}: {error.strerror}.") from error
        (path / "config.toml").write_text(config_text, encoding="utf-8")
        self._metrics = MetricsWriter(path)

    def record(
        self,
        env_steps: int,
        train_seconds: float,
        report: Report,
        metrics: dict[str, float],
        policy: Policy,
        best: bool,
    ) -> None:
        """Save the policy, then its row, so that every row has had its policy on disk."""
        paths = [policy_path(self._path, best=False)]
        if best:
            paths.append(policy_path(self._path, best=True))
        for path in paths:
            save_policy(path, policy, self._config, env_steps, self._versions)
        row = {"train_seconds": train_seconds, **evaluation_metrics(report), **metrics}
        self._metrics.write(env_steps, row)

    def close(self) -> None:
        self._metrics.close()
