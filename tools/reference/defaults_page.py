"""Describes the presets, which are the defaults that depend on the kind of run."""

from goalrl.config.preset import Computed
from goalrl.config.presets import DISCOVERY_PRESETS, PRESETS, SCHEDULE_PRESETS
from goalrl.learners.registry import LEARNERS
from goalrl.storage.toml_tables import dotted
from reference.markdown import item, paragraph, value


def blocks():
    """Return the generated blocks of the page on defaults."""
    return {
        "presets": "\n".join(map(describe_preset, PRESETS)),
        "discovery presets": "\n".join(map(describe_preset, DISCOVERY_PRESETS)),
        "schedule presets": "\n".join(map(describe_preset, SCHEDULE_PRESETS)),
        "learner defaults": describe_learners(),
    }


def describe_preset(preset):
    """Return a paragraph on the preset's condition and reason, and a list of its values."""
    text = f"The preset **{preset.name}** applies {preset.condition}."
    if isinstance(preset.values, Computed):
        return paragraph(f"{text} Its values are {preset.values.description}. {preset.reason}")
    items = [
        item(f"`{key}` is {_describe_value(setting)}.") for key, setting in preset.values.items()
    ]
    return paragraph(f"{text} {preset.reason}") + "\n" + "".join(items)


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
    header = "| Learner | In every run | With goals | As an expert | For stitching |\n"
    return header + "|---|---|---|---|---|\n" + "".join(lines)


def _describe_table(table):
    return ", ".join(f"`{key}` = {_describe_value(setting)}" for key, setting in dotted(table))


def _describe_value(setting):
    return setting.description if isinstance(setting, Computed) else value(setting)
