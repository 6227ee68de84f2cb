"""Describes each command, from the command line's own help."""

from typer.main import get_command

from goalrl.cli.main import app
from reference.markdown import entry, paragraph


def blocks():
    """Return the generated blocks of the page on commands."""
    described = (describe(name, command) for name, command in commands(get_command(app)))
    return {"commands": "\n".join(described)}


def commands(command, name="goalrl"):
    """Yield each command that does work, with the words that call it."""
    if not hasattr(command, "commands"):
        yield name, command
    for word, inner in getattr(command, "commands", {}).items():
        yield from commands(inner, f"{name} {word}")


def describe(name, command):
    """Return a command's section."""
    usage = [name, *map(_usage, command.params)]
    optional = any(_is_flag(parameter) and not parameter.required for parameter in command.params)
    line = " ".join(filter(None, [*usage, "[FLAGS]" * optional]))
    entries = "".join(
        entry(_spelling(parameter), _meaning(name, parameter), _default(parameter))
        for parameter in command.params
    )
    parts = [f"## {name}\n", paragraph(command.help), f"```text\n{line}\n```\n", entries]
    return "\n".join(filter(None, parts))


def _meaning(name, parameter):
    if not parameter.help:
        raise ValueError(f"{name} has no help for {parameter.opts[0]}.")
    return parameter.help + " It may be repeated." * (_is_flag(parameter) and parameter.multiple)


def _is_flag(parameter):
    return parameter.opts[0].startswith("-")


def _usage(parameter):
    if parameter.required:
        return _spelling(parameter)
    return "" if _is_flag(parameter) else f"[{_spelling(parameter)}]"


def _spelling(parameter):
    if not _is_flag(parameter):
        return (parameter.metavar or parameter.name.upper()) + "..." * (parameter.nargs < 0)
    flags = " / ".join([*parameter.opts, *parameter.secondary_opts])
    if parameter.is_flag:
        return flags
    return f"{flags} {parameter.metavar or parameter.name.upper()}"


def _default(parameter):
    unset = parameter.default is None or isinstance(parameter.default, bool) or parameter.required
    return "" if unset else f"default `{parameter.default}`"
