"""Writes the presets into the manual. Run `python tests/defaults_page.py` to renew the page."""

import json
import re
import textwrap
from pathlib import Path

from goalrl.config.preset import Computed
from goalrl.config.presets import DISCOVERY_PRESETS, PRESETS, SCHEDULE_PRESETS
from goalrl.learners.registry import LEARNERS
from goalrl.storage.toml_tables import dotted

PAGE = Path(__file__).parent.parent / "docs" / "reference" / "config.md"
_GENERATED = re.compile(r"(<!-- generated: ([\w ]+) -->\n).*?(<!-- end -->)", re.DOTALL)


def describe_preset(preset):
    """Return a paragraph on the preset's condition and reason, and a list of its values."""
    text = f"The preset **{preset.name}** applies {preset.condition}."
    if isinstance(preset.values, Computed):
        return _wrapped(f"{text} Its values are {preset.values.description}. {preset.reason}")
    items = [
        _wrapped(f"- `{key}` is {_describe_value(value)}.", indent="  ")
        for key, value in preset.values.items()
    ]
    return _wrapped(f"{text} {preset.reason}") + "\n" + "".join(items)


def describe_learners():
    """Return a table of the built-in learners' defaults, with like learners in one row."""
    rows = {}
    for name, learner in LEARNERS.items():
        needs = learner.needs
        tables = (
            learner.defaults,
            needs.goal_defaults,
            needs.expert_defaults,
            needs.stitching_defaults,
        )
        rows.setdefault(" | ".join(map(_describe_table, tables)), []).append(f"`{name}`")
    lines = [f"| {', '.join(names)} | {values} |\n" for values, names in rows.items()]
    header = "| Learner | Its `defaults` | With goals | As an expert | For stitching |\n"
    return header + "|---|---|---|---|---|\n" + "".join(lines)


def _describe_table(table):
    return ", ".join(f"`{key}` = {_describe_value(value)}" for key, value in dotted(table))


def renewed(page):
    """Return the page with each generated block written anew."""
    blocks = {
        "presets": "\n".join(map(describe_preset, PRESETS)),
        "discovery presets": "\n".join(map(describe_preset, DISCOVERY_PRESETS)),
        "schedule presets": "\n".join(map(describe_preset, SCHEDULE_PRESETS)),
        "learner defaults": describe_learners(),
    }
    page = _GENERATED.sub(lambda match: f"{match[1]}\n{blocks.pop(match[2])}\n{match[3]}", page)
    assert not blocks, f"{PAGE} has lost the markers of {list(blocks)}."
    return page


def _describe_value(value):
    if isinstance(value, Computed):
        return value.description
    if value is None:
        return "none"
    return f"{value:,g}" if type(value) in (int, float) else f"`{json.dumps(value)}`"


def _wrapped(text, indent=""):
    lines = textwrap.wrap(
        text, 100, subsequent_indent=indent, break_long_words=False, break_on_hyphens=False
    )
    return "\n".join(lines) + "\n"


if __name__ == "__main__":
    PAGE.write_text(renewed(PAGE.read_text(encoding="utf-8")), encoding="utf-8")
