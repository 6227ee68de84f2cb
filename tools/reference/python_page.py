"""Describes the public functions and classes, from their signatures and docstrings."""

import inspect
import tomllib
from pathlib import Path

import goalrl
from reference import docstrings
from reference.markdown import entry, item, paragraph

PUBLIC = tomllib.loads(Path(__file__).with_name("public_names.toml").read_text())
_TITLES = {"parameters": "Arguments", "attributes": "Attributes", "raises": "Raises"}


def blocks():
    """Return the generated blocks of the page on the Python API."""
    listed = {name for names in PUBLIC["sections"].values() for name in names}
    if odd := listed ^ set(goalrl.__all__):
        raise ValueError(f"public_names.toml and goalrl.__all__ differ in {sorted(odd)}.")
    sections = (
        "\n".join([f"## {title}\n", *map(describe, names)])
        for title, names in PUBLIC["sections"].items()
    )
    return {"api": "\n".join(sections)}


def describe(name):
    """Return the section on a public function or class."""
    found, members = getattr(goalrl, name), PUBLIC["members"].get(name, [])
    parts = [f"### {name}\n"]
    if inspect.isfunction(found) or "__init__" in members:
        parts.append(_signature(f"goalrl.{name}", found))
    methods = [member for member in members if inspect.isroutine(getattr(found, member))]
    shown = set(members) if members and name not in PUBLIC["records"] else None
    parts += _prose(found, shown)
    values = set(members) - set(methods) - set(docstrings.attributes(found) if members else ())
    if values:
        parts.append("".join(_property(found, member) for member in members if member in values))
    for method in methods:
        if method != "__init__":
            function = getattr(found, method)
            parts += [f"#### `{name}.{method}`\n", _signature(method, function), *_prose(function)]
    return "\n".join(parts)


def _property(cls, name):
    member = inspect.getattr_static(cls, name)
    if not hasattr(member, "__get__"):
        raise ValueError(f"The docstring of {cls.__name__} does not describe {name}.")
    meaning = inspect.getdoc(member).removeprefix("Return ")
    return entry(name, meaning[0].upper() + meaning[1:])


def _signature(name, function):
    parameters = inspect.signature(function).parameters.values()
    bare = [item.replace(annotation=item.empty) for item in parameters if item.name != "self"]
    return f"```text\n{paragraph(f'{name}{inspect.Signature(bare)}', '    ')}```\n"


def _prose(documented, shown=None):
    """Yield the docstring's sections. Of its attributes, only those in `shown` are public."""
    for section in docstrings.sections(documented):
        kind = section.kind.value
        if kind == "text":
            yield section.value + "\n"
        elif kind in ("returns", "yields"):
            said = " ".join(line.description for line in section.value)
            yield paragraph(f"*{kind.capitalize()}:* {said}")
        elif kind == "raises":
            lines = (item(f"`{error.annotation}`: {error.description}") for error in section.value)
            yield "*Raises:*\n\n" + "".join(lines)
        else:
            hidden = kind == "attributes" and shown is not None
            kept = [line for line in section.value if not hidden or line.name in shown]
            if kept:
                lines = (entry(line.name, line.description) for line in kept)
                yield f"*{_TITLES[kind]}:*\n\n" + "".join(lines)
