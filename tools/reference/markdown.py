"""Writes the pieces of Markdown that all reference pages share."""

import json
import re
import textwrap


def paragraph(text, indent=""):
    """Return the text as wrapped lines."""
    # A line that began with one of these signs would start a list or a quotation.
    glued = re.sub(r" (?=(?:[-+*>#]|\d+[.)]) )", "\0", " ".join(text.split()))
    lines = textwrap.wrap(
        glued, 100, subsequent_indent=indent, break_long_words=False, break_on_hyphens=False
    )
    return "\n".join(lines).replace("\0", " ") + "\n"


def item(text):
    """Return an item of a list."""
    return paragraph(f"- {text}", indent="  ")


def entry(name, meaning, *facts):
    """Return an item that defines a flag, key or argument, with facts such as its default."""
    listed = "; ".join(filter(None, facts))
    return item(f"**`{name}`**: {meaning}" + f" *({listed})*" * bool(listed))


def value(setting):
    """Return a config value as a user would write it."""
    if setting is None:
        return "none"
    if type(setting) in (int, float):
        return f"{int(setting):,}" if setting == int(setting) else f"{setting:g}"
    return f"`{json.dumps(setting)}`"
