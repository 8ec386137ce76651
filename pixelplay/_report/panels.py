"""A figure, and its grid of panels."""

import re
import textwrap
from typing import Any, NamedTuple

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from pixelplay._report.formats import shown

Styles = dict[str, dict[str, Any]]  # of lines, by group or baseline


class Drawing(NamedTuple):
    name: str
    title: str
    caption: str
    figure: Figure

    @property
    def files(self) -> list[str]:
        return [f"{self.name}.{suffix}" for suffix in ("png", "pdf")]


def wrapped(text: str, width: int = 44) -> str:
    return textwrap.fill(shown(text), width, max_lines=3)


def short_name(game: str) -> str:
    """Without its folder. Any arguments after it may have slashes of their own."""
    return re.sub(r"^[^(]*[/\\]", "", game)


def panel_title(game: str, label: str = "") -> str:
    return (wrapped(short_name(game)) + "\n" + wrapped(label)).strip()


def make_panels(titles: list[str], legend: Styles | None = None) -> tuple[Figure, list[Axes]]:
    count = len(titles)
    columns, panel = (
        (2 if count == 4 else min(3, count), (3.7, 2.8)) if count < 13 else (5, (2.6, 2))
    )
    width = max(5.0, panel[0] * columns)
    names = [wrapped(label, 56) for label in legend or ()]
    longest = max((len(line) for name in names for line in name.splitlines()), default=0)
    across = max(1, int(width / (0.8 + 0.07 * longest)))  # inches, at this size of type
    rows, legend_rows = -(-count // columns), -(-len(names) // across)
    figure = Figure(figsize=(width, panel[1] * rows + 0.22 * legend_rows), layout="constrained")
    panels = [figure.add_subplot(rows, columns, i, title=text) for i, text in enumerate(titles, 1)]
    if legend:
        lines = [Line2D([], [], **style) for style in legend.values()]
        figure.legend(
            lines, names, loc="outside lower center", ncols=across, frameon=False, handlelength=3
        )
    return figure, panels
