import re
from importlib import import_module

import pytest
from typer.main import get_command

import goalrl
from goalrl.cli.main import app
from goalrl.learners.registry import LEARNERS
from helpers import ROOT
from manual import (
    DOCS,
    PAGES,
    page_id,
)
from public_surface import config_keys
from reference import pages


@pytest.mark.parametrize("page", pages.PAGES, ids=page_id)
def test_the_generated_pages_match_the_source(page):
    assert page.read_text(encoding="utf-8") == pages.renewed(page), "Run `make reference`."


def test_every_command_and_flag_is_documented():
    def names(command):
        yield from (option for parameter in command.params for option in parameter.opts)
        for name, inner in getattr(command, "commands", {}).items():
            yield from (name, *names(inner))

    text = (DOCS / "reference" / "commands.md").read_text(encoding="utf-8")
    found = set(names(get_command(app)))
    assert {"sweep", "--failures-only"} <= found
    flags = {name for name in found if name.startswith("--")}
    assert {flag for flag in flags if not re.search(rf"{flag}\b(?!-)", text)} == set()
    assert all(f"## goalrl {name}" in text for name in get_command(app).commands)


@pytest.mark.parametrize("page", PAGES, ids=page_id)
def test_links_lead_somewhere(page):
    links = re.findall(
        r'(?:\]\(|src=")(?!https)([^)"#]*)#?([^)"]*)', page.read_text(encoding="utf-8")
    )
    for name, anchor in links:
        target = page.parent / name if name else page
        assert target.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(encoding="utf-8"), re.MULTILINE)
            assert anchor in [
                re.sub(r"[^\w -]", "", one.lower()).replace(" ", "-") for one in headings
            ]


def test_every_config_key_is_documented():
    text = "".join(page.read_text(encoding="utf-8") for page in PAGES)
    keys = set(dict(config_keys(goalrl.Config)))
    keys |= {
        key for one in LEARNERS.values() for key, _ in config_keys(one.config_type, "learner.")
    }
    assert {"tasks.NAME.guide", "learner.temperature", "replay.relabel.future"} <= keys
    assert {key for key in keys if f"`{key}`" not in text} == set()


def test_the_tables_are_those_of_the_result_files(monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "experiments")
    measured = import_module("summary").rows()
    for name in ("camera", "experts", "returns", "offline", "suites", "teams"):
        measured += import_module(name).table_rows()
    page = (DOCS / "benchmarks.md").read_text(encoding="utf-8")
    assert measured
    assert sorted(re.findall(r"^\| `[\w-]+` \| -?\d.*", page, re.MULTILINE)) == sorted(measured)


def test_the_architecture_page_names_only_files_and_classes_that_exist():
    named = set(re.findall(r"`([\w/.]+)`", (ROOT / "docs" / "architecture.md").read_text()))
    sources = [
        path
        for folder in ("goalrl", "envs", "tests", "tools")
        for path in (ROOT / folder).rglob("*.*")
    ]
    paths = [f"/{path.as_posix()}" for source in sources for path in (source, source.parent)]
    classes = {
        name
        for path in sources
        if path.suffix == ".py"
        for name in re.findall(r"class (\w+)", path.read_text())
    }
    files = {name.rstrip("/") for name in named if "/" in name or name.endswith(".py")}
    assert len(files) > 30
    assert {name for name in files if not any(path.endswith(f"/{name}") for path in paths)} == set()
    assert {name for name in named if re.fullmatch(r"([A-Z][a-z]+)+", name)} - classes == {"MjSpec"}
