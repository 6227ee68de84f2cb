"""Describes each config key, from its settings class and that class's docstring."""

from typing import Annotated, get_args, get_origin

from pydantic import BaseModel, TypeAdapter

import goalrl
from goalrl.config.presets import DISCOVERY_PRESETS, PRESETS, SCHEDULE_PRESETS
from goalrl.learners.registry import LEARNERS
from goalrl.storage.toml_tables import dotted
from reference import docstrings
from reference.markdown import entry, paragraph, value

_PRESET_KEYS = {
    *(key for preset in (*PRESETS, *DISCOVERY_PRESETS, *SCHEDULE_PRESETS) for key in preset.keys),
    *(key for learner in LEARNERS.values() for key, _ in dotted(learner.defaults)),
}
_NOUNS = {"integer": "whole number", "number": "number", "string": "text", "boolean": "switch"}
_BOUNDS = {
    "minimum": "of at least",
    "exclusiveMinimum": "above",
    "maximum": "up to",
    "exclusiveMaximum": "below",
}


def blocks():
    """Return the generated blocks of the page on config keys."""
    tables = (describe_table(name) for name in goalrl.Config.model_fields)
    learners = (describe_learner(name, kind.config_type) for name, kind in LEARNERS.items())
    return {"tables": "\n".join(tables), "learners": "\n".join(learners)}


def describe_table(name):
    """Return the section on one of the config's tables."""
    text = f"## {name}\n\n{paragraph(docstrings.attributes(goalrl.Config)[name])}\n"
    if name == "agents":
        return text + "`agents.NAME` takes the keys of [`learner`](#learner).\n"
    table, prefix = _inner_table(goalrl.Config.model_fields[name].annotation, f"{name}.")
    return text + "".join(entries(table, prefix, table.model_fields))


def describe_learner(name, table):
    """Return the section on the keys that a learner adds, and the defaults that it changes."""
    shared = goalrl.LearnerConfig.model_fields
    added = [
        key
        for key, field in table.model_fields.items()
        if key not in shared or (key != "name" and field.default != shared[key].default)
    ]
    listed = "".join(entries(table, "learner.", added)) or "This learner adds no keys.\n"
    return f"### learner {name}\n\n{listed}"


def entries(table, prefix, names):
    """Yield a list item for each of the named keys, and for the keys of tables within them."""
    meanings = docstrings.attributes(table)
    if missing := [name for name in names if name not in meanings]:
        raise ValueError(f"The docstring of {table.__name__} does not describe {missing}.")
    for name in sorted(names, key=list(meanings).index):
        key, field = prefix + name, table.model_fields[name]
        inner, inner_prefix = _inner_table(field.annotation, f"{key}.")
        if inner:
            yield entry(key, meanings[name])
            yield from entries(inner, inner_prefix, inner.model_fields)
        else:
            schema = TypeAdapter(field.rebuild_annotation()).json_schema()
            yield entry(key, meanings[name], _kind(schema), _default(key, field))


def _inner_table(annotation, prefix):
    """Return the settings class within a field's type, if any, and the prefix of its keys."""
    if isinstance(annotation, type) and issubclass(annotation, BaseModel):
        return annotation, prefix
    arguments = get_args(annotation)
    prefix += "NAME." * (get_origin(annotation) is not Annotated and arguments[:1] == (str,))
    found = (_inner_table(argument, prefix) for argument in arguments)
    return next((pair for pair in found if pair[0]), (None, prefix))


def _default(key, field):
    default = None if field.is_required() else field.get_default(call_default_factory=True)
    if key in _PRESET_KEYS:
        plain = f"{value(default)}, or " * (default is not None)
        return f"default {plain}from a [preset](defaults.md)"
    if default is None:
        return "required" if field.is_required() else "optional"
    return f"default {value(default)}"


def _kind(schema):
    """Return in words what a JSON schema allows."""
    if "anyOf" in schema:
        options = (_kind(option) for option in schema["anyOf"] if option.get("type") != "null")
        return " or ".join(dict.fromkeys(options))
    if "const" in schema:
        return value(schema["const"])
    if "enum" in schema:
        return " or ".join(map(value, schema["enum"]))
    if schema["type"] == "array":
        return f"list of {len(schema['prefixItems'])}" if "prefixItems" in schema else "list"
    if schema["type"] == "object":
        return "table"
    if {"minimum", "maximum"} <= schema.keys():
        least, most = value(schema["minimum"]), value(schema["maximum"])
        return f"{_NOUNS[schema['type']]} from {least} to {most}"
    bounds = [f"{words} {value(schema[name])}" for name, words in _BOUNDS.items() if name in schema]
    return " ".join(filter(None, [_NOUNS[schema["type"]], " and ".join(bounds)]))
