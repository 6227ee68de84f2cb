"""The site that `make docs` builds."""

import json
import re
import sys

import pytest

from helpers import ROOT, run
from manual import DOCS

pytestmark = pytest.mark.slow


def build(pages, site):
    """Run the Makefile's own command on these pages."""
    flags = re.search(r"-m sphinx (.*) docs site", (ROOT / "Makefile").read_text())[1]
    return run(sys.executable, "-m", "sphinx", *flags.split(), pages, site, cwd=ROOT)


def test_the_site_needs_no_network_and_its_search_knows_the_fields_terms(tmp_path):
    done = build(DOCS, tmp_path)
    assert done.returncode == 0, done.stderr
    pages = list(tmp_path.rglob("*.html"))
    assert len(pages) >= len(list(DOCS.rglob("*.md")))
    remote = re.compile(r'<(?:script|link|img)[^>]*(?:src|href)="(?:https?:)?//')
    assert [page.name for page in pages if remote.search(page.read_text(encoding="utf-8"))] == []
    index = (tmp_path / "searchindex.js").read_text(encoding="utf-8")
    terms = json.loads(index.removeprefix("Search.setIndex(").removesuffix(")"))["terms"]
    assert {"her", "buffer", "effector", "domain", "hyperparamet"} <= terms.keys()


@pytest.mark.parametrize("link", ["missing.md", "concepts.md#missing"])
def test_a_broken_link_fails_the_build(tmp_path, link):
    (pages := tmp_path / "docs").mkdir()
    (pages / "index.md").write_text(f"# Manual\n\n## Pages\n\n- [A](concepts.md)\n\n[B]({link})\n")
    (pages / "concepts.md").write_text("# Concepts\n")
    done = build(pages, tmp_path / "site")
    assert (done.returncode, "missing" in done.stderr) == (1, True)
