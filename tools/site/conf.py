"""Sphinx's settings for the manual's site, which `make docs` builds."""

import re
from pathlib import Path

from sphinx.search.en import SearchEnglish

ROOT = Path(__file__).parents[2]

project = "goalrl"
extensions = ["myst_parser"]
myst_heading_anchors = 4
html_theme = "furo"
html_title = "goalrl"
html_show_copyright = False
html_static_path = ["static"]
html_css_files = ["manual.css"]
# Smart quotes would turn the two hyphens of a flag into a dash.
smartquotes = False
# The search would ignore HER as a pronoun.
SearchEnglish.stopwords = SearchEnglish.stopwords - {"her"}


def add_site_markup(app, name, source):
    """Add what only the site needs, so that the pages themselves stay plain Markdown."""
    if name == "changelog":
        source[0] = (ROOT / "CHANGELOG.md").read_text(encoding="utf-8").replace("](docs/", "](")
    if name == "index":
        source[0] += "".join(map(sidebar_section, source[0].split("\n## ")[1:]))


def sidebar_section(section):
    """Return a part of the sidebar, with the pages that begin the items of a front page's list."""
    caption = section.partition("\n")[0]
    pages = re.findall(r"^- \[[^\]]+\]\(([\w/-]+)\.md\)", section, re.MULTILINE)
    return "\n".join(["\n```{toctree}", ":hidden:", f":caption: {caption}", "", *pages, "```\n"])


def setup(app):
    app.connect("source-read", add_site_markup)
