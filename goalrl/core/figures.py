"""What all of goalrl's figures share."""

from typing import Any

FIGURE_SUFFIXES = (".png", ".svg", ".pdf")
STYLE: Any = {
    "font.size": 9,
    "axes.titlesize": 9,
    "figure.titlesize": 10,
    "axes.spines.top": False,
    "axes.spines.right": False,
    # A `$` in a name is no formula. Text stays text, in fonts that publishers take.
    "text.parse_math": False,
    "svg.fonttype": "none",
    "pdf.fonttype": 42,
}
