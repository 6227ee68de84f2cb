"""Reads Google-style docstrings."""

import inspect

import griffe


def sections(documented):
    """Return the sections of an object's docstring."""
    text = inspect.getdoc(documented) or ""
    return griffe.Docstring(text).parse("google", warnings=False, returns_named_value=False)


def attributes(cls):
    """Return the meaning of each attribute that the class lists, and then those of its bases."""
    meanings = {}
    for section in (section for base in cls.__mro__ for section in sections(base)):
        if section.kind is griffe.DocstringSectionKind.attributes:
            for attribute in section.value:
                meanings.setdefault(attribute.name, attribute.description)
    return meanings
