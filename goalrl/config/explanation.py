"""Writes a config as TOML with each value's source in a comment, for `--dry-run --explain`."""

from collections.abc import Iterator, Mapping
from functools import reduce
from typing import Any

import tomli_w

from goalrl.config.preset import apply_presets
from goalrl.config.presets import SCHEDULE_PRESETS
from goalrl.config.schema import Config
from goalrl.config.tables import Table, merge, nested
from goalrl.config.value_sources import PLAIN_DEFAULT
from goalrl.storage.toml_tables import dotted

_COMMENT_COLUMN = 34


def explain_config(config: Config, flags: Mapping[str, str]) -> str:
    """Return TOML that reads as `config.to_toml()` does, with the source beside each value.

    The keys that are left to discovery, and those of the default evaluation schedule, are
    commented out, since stating them would change the run.

    Args:
        config: A config from `load_config`.
        flags: The command-line flag that set a key, for each dotted key that has one.
    """
    values = dict(dotted(config.model_dump(mode="json")))
    notes = {key: source.description for key, source in config.value_sources.items()} | dict(flags)
    unstated = {key: "none" if values[key] is None else values[key] for key in config.open_keys}
    for key in unstated:
        notes[key] = f"left to discovery; until then, {notes.get(key, PLAIN_DEFAULT.description)}"
    if config.eval.interval is None:
        for key, source in apply_presets(SCHEDULE_PRESETS, config)[1].items():
            if values[key] is None:
                unstated[key] = getattr(config.evaluation_schedule, key.removeprefix("eval."))
                notes[key] = f"while eval.interval is not set, {source.description}"

    def write_table(path: tuple[str, ...], table: Table) -> Iterator[str]:
        header = _toml_at(path, {})
        entries = []
        for name, value in table.items():
            if not isinstance(value, dict):
                key = ".".join((*path, name))
                first, _, rest = _toml_at(path, {name: value}).removeprefix(header).partition("\n")
                line = f"# {first}" if key in unstated else first
                note = notes.get(key, PLAIN_DEFAULT.description)
                entries.append(f"{line:{_COMMENT_COLUMN}}  # {note}\n{rest}")
        if entries or not table:
            # An array of tables has a header, which would claim the plain keys after it.
            yield header + "".join(sorted(entries, key=lambda entry: entry.startswith("[[")))
        for name, value in table.items():
            if isinstance(value, dict):
                yield from write_table((*path, name), value)

    return "\n".join(write_table((), merge(config.to_table(), nested(unstated))))


def _toml_at(path: tuple[str, ...], table: Table) -> str:
    """Return the TOML of a table that is nested under the names in `path`."""
    outermost: dict[str, Any] = reduce(lambda inner, name: {name: inner}, reversed(path), table)
    return tomli_w.dumps(outermost)
