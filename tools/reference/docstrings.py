"""Reads Google-style docstrings."""

import inspect

import griffe


def sections(documented):
    """Return the sections of an object's docstring."""
    text = inspect.getdoc(documented) or ""
    return griffe.Docstring(text).parse("google", warnings=False, returns_named_value=False)


def attributes(cls):
    """Return the meaning of each attribute that the class or one of its bases lists."""
    return {
        attribute.name: attribute.description
        for base in reversed(cls.__mro__)
        for section in sections(base)
        if section.kind is griffe.DocstringSectionKind.attributes
        for attribute in section.value
    }
