"""Fills the blocks that a reference page marks as generated."""

import re
from pathlib import Path

from reference import commands_page, config_page, defaults_page, python_page

FOLDER = Path(__file__).parents[2] / "docs" / "reference"
PAGES = {
    FOLDER / "commands.md": commands_page.blocks,
    FOLDER / "config.md": config_page.blocks,
    FOLDER / "defaults.md": defaults_page.blocks,
    FOLDER / "python.md": python_page.blocks,
}
_GENERATED = re.compile(r"(<!-- generated: ([\w ]+) -->\n).*?(<!-- end -->)", re.DOTALL)


def renewed(page):
    """Return the page's text with each generated block written anew."""
    blocks = PAGES[page]()
    text = _GENERATED.sub(
        lambda match: f"{match[1]}\n{blocks.pop(match[2])}\n{match[3]}",
        page.read_text(encoding="utf-8"),
    )
    if blocks:
        raise ValueError(f"{page} has lost the markers of {list(blocks)}.")
    return text
