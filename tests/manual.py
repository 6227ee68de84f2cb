"""Reads the manual's pages and their examples, for the tests in tests/docs."""

import re
import shlex

import pytest

from helpers import ROOT

DOCS = ROOT / "docs"
PAGES = [ROOT / "README.md", ROOT / "CONTRIBUTING.md", *sorted(DOCS.rglob("*.md"))]


def page_id(page):
    """Return a page's name, such as "tutorial" or "guides/own-robot"."""
    return page.relative_to(DOCS if page.is_relative_to(DOCS) else ROOT).with_suffix("").as_posix()


def page_text(name):
    """Return the Markdown of the page with that name."""
    return (DOCS / f"{name}.md").read_text(encoding="utf-8")


def blocks(page, language):
    """Return the page's code blocks in that language."""
    return re.findall(f"```{language}\n(.*?)```", page.read_text(encoding="utf-8"), re.DOTALL)


def examples(language):
    """Return every page's blocks in that language, as parameters with the page's name as id."""
    return [
        pytest.param(code, id=page_id(page)) for page in PAGES for code in blocks(page, language)
    ]


def file_name(code):
    """Return the name in an example's first line, which makes it a file for the commands."""
    named = re.match(r"# (\w+\.(?:py|toml))\n", code)
    return named and named[1]


FILES = {
    file_name(code): code
    for page in PAGES
    for code in blocks(page, "python") + blocks(page, "toml")
    if file_name(code)
}


def write_files(folder):
    """Write all examples that are files into the folder."""
    for name, code in FILES.items():
        (folder / name).write_text(code)


def commands_in(block):
    """Return the arguments of each `$ goalrl` line. Lines without a prompt are output."""
    lines = block.replace("\\\n", "").splitlines()
    return [shlex.split(line)[2:] for line in lines if line.startswith("$ goalrl ")]


def page_commands(name):
    """Return the arguments of every goalrl command in the page's console blocks."""
    return commands_in("".join(blocks(DOCS / f"{name}.md", "console")))
