"""The chain of migrations from every stored format to the present one.

Migrations work in memory, and change no file. `run.json`, `checkpoint.json` and each policy file
carry the version that wrote them, and `config.toml` has that of `run.json`.

The module `version_N` takes content from format N to the next. It has one of these functions for
each kind of content that changed, and each may modify its argument:

- `migrate_config` takes a config's tables, wherever they are stored. It must be idempotent, since a
  kill can leave a new config.toml beside an old run.json.
- `migrate_for_ranks` takes them first, with the number of learner ranks of the run's last job.
  It must be idempotent too. A policy file's config counts as that of one rank.
- `migrate_description` takes run.json.
- `migrate_policy` takes a policy file's description, with its `weights`.
- `migrate_checkpoint` takes the shared state, with a list of the `ranks` being read.
"""

from pathlib import Path
from typing import Any, Literal

from goalrl.core.errors import InputError
from goalrl.runs.formats import (
    version_1,
    version_2,
    version_3,
    version_4,
    version_5,
    version_6,
    version_7,
)

Content = dict[str, Any]

# The module at index N - 1 migrates from format N.
MIGRATIONS = (version_1, version_2, version_3, version_4, version_5, version_6, version_7)
FORMAT_VERSION = len(MIGRATIONS) + 1


def check_version(path: Path, version: object) -> int:
    """Return a file's format version. Refuse one that is invalid or newer than this goalrl's."""
    if type(version) is not int or version < 1:
        raise InputError(f"{path} is damaged: its format_version is {version!r}.")
    if version > FORMAT_VERSION:
        raise InputError(
            f"{path} has format {version}, and this goalrl reads up to {FORMAT_VERSION}. "
            "Upgrade goalrl."
        )
    return version


def migrate(
    kind: Literal["config", "description", "policy", "checkpoint"],
    content: Content,
    version: int,
    ranks: int = 1,
) -> Content:
    """Return content of the given kind and format `version` in the present format."""
    for module in MIGRATIONS[version - 1 :]:
        if ranks > 1 and hasattr(module, "migrate_for_ranks"):
            module.migrate_for_ranks(content.get("config", content), ranks)
        if kind in ("policy", "checkpoint") and hasattr(module, "migrate_config"):
            content["config"] = module.migrate_config(content["config"])
        if step := getattr(module, f"migrate_{kind}", None):
            content = step(content)
    return content
