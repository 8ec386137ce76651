"""A table as text, CSV, Markdown and LaTeX. Users' text stays text in each."""

import csv
import re
import textwrap
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

_LATEX = {character: "\\" + character for character in "&%$#_{}"} | {
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "[": "{[}",  # after a row's \\ these two would be read as its options
    "*": "{*}",
}


class Estimate(NamedTuple):
    """A cell of a paper's table. One seed, or a published mean, has no interval."""

    value: float
    low: float | None
    high: float | None
    is_best: bool


class Table(NamedTuple):
    name: str
    title: str
    caption: str
    rows: list[dict[str, Any]]  # text, numbers, estimates, or None for an empty cell
    footer: int = 0  # how many of the rows stand below a rule
    footnote: str = ""  # says which score it is, since a file is read without the page
    scored_by: str = ""  # the same in brief, as a column of the CSV file

    @property
    def columns(self) -> list[str]:
        """Those worth showing to people."""
        return [name for name in self.rows[0] if any(row[name] is not None for row in self.rows)]

    @property
    def files(self) -> list[str]:
        return [f"{self.name}.{suffix}" for suffix in ("csv", "md", "tex")]

    def is_text(self, column: str) -> bool:
        return any(isinstance(row[column], str) for row in self.rows)


def shown(value: Any) -> str:
    """A cell as people read it: numbers to about three digits, and text on one line."""
    if isinstance(value, Estimate):
        interval = "" if value.low is None else f" [{shown(value.low)}, {shown(value.high)}]"
        return shown(value.value) + interval
    if isinstance(value, float) and 0.0001 <= abs(value) < 0.1:
        return f"{value:.2g}"
    if isinstance(value, float):
        return f"{value:,.{0 if abs(value) >= 1000 else 1 if abs(value) >= 10 else 2}f}"
    if isinstance(value, int):
        return f"{value:,}"
    return "" if value is None else re.sub(r"[\x00-\x1f\x7f-\x9f]", " ", value)


def lines_of(
    table: Table, escape: Callable[[str], str], bold: str, interval: str = " %s"
) -> list[list[str]]:
    """The heading and the rows. The patterns dress the best estimates, and any interval."""

    def cell(value: Any) -> str:
        if not isinstance(value, Estimate):
            return escape(shown(value))
        mean, _, ends = escape(shown(value)).partition(" ")
        return (bold % mean if value.is_best else mean) + (ends and interval % ends)

    columns = table.columns
    return [list(map(cell, columns)), *([cell(row[n]) for n in columns] for row in table.rows)]


def _footnote(table: Table, width: int) -> list[str]:
    return textwrap.wrap(shown(table.footnote), width, break_on_hyphens=False)


def as_text(table: Table) -> str:
    lines, kinds = lines_of(table, str, "%s"), [table.is_text(name) for name in table.columns]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    forms = [f"{'<' if text else '>'}{width}" for text, width in zip(kinds, widths, strict=True)]
    texts = ["  ".join(map(format, line, forms)).rstrip() for line in lines]
    return "\n".join([*texts, *_footnote(table, 100)])


def _as_markdown(table: Table) -> str:
    def escape(text: str) -> str:
        # An underscore inside a word is plain text already.
        return re.sub(r"[\\`*\[\]<>|&~$!]|(?<![^\W_])_|_(?![^\W_])", r"\\\g<0>", text)

    lines = lines_of(table, escape, "**%s**")
    lines.insert(1, ["---" if table.is_text(name) else "--:" for name in table.columns])
    footnote = table.footnote and f"\n{escape(shown(table.footnote))}\n"
    return "".join(f"| {' | '.join(line)} |\n" for line in lines) + footnote


def _as_latex(table: Table) -> str:
    def escape(text: str) -> str:
        text = text.translate(str.maketrans(_LATEX))
        return re.sub(r"(?<![\w.])-(?=\d)", "$-$", text)  # a minus, and not a hyphen

    head, *body = (" & ".join(line) + r" \\" for line in lines_of(table, escape, r"\textbf{%s}"))
    if table.footer:
        body.insert(-table.footer, r"\hline")
    alignment = "".join("l" if table.is_text(name) else "r" for name in table.columns)
    lines = [rf"\begin{{tabular}}{{{alignment}}}", r"\hline", head, r"\hline", *body, r"\hline"]
    lines += [
        rf"\multicolumn{{{len(alignment)}}}{{l}}{{\footnotesize {escape(line)}}} \\"
        for line in _footnote(table, 70)
    ]
    return "\n".join([*lines, r"\end{tabular}", ""])


def _csv_cell(value: Any) -> Any:
    if isinstance(value, str) and re.match(r"\s*[=+\-@]|[\t\r]", value):
        return "'" + value  # a spreadsheet would run it as a formula
    return f"{value:.10g}" if isinstance(value, float) else value


def _csv_lines(table: Table) -> list[list[Any]]:
    """An estimate takes three columns."""
    split = {name for row in table.rows for name in row if isinstance(row[name], Estimate)}
    heading = [
        name + end
        for name in table.rows[0]
        for end in (("", " low", " high") if name in split else ("",))
    ]
    body = [
        [
            part
            for name, cell in row.items()
            for part in ((cell or [None] * 3)[:3] if name in split else [cell])
        ]
        for row in table.rows
    ]
    if table.scored_by:
        heading, body = [*heading, "scored_by"], [[*line, table.scored_by] for line in body]
    return [list(map(_csv_cell, line)) for line in (heading, *body)]


def write(table: Table, out: Path) -> None:
    paths = [out / name for name in table.files]
    with paths[0].open("w", encoding="utf-8", errors="replace", newline="") as file:
        csv.writer(file, lineterminator="\n").writerows(_csv_lines(table))
    paths[1].write_text(_as_markdown(table), encoding="utf-8", errors="replace")
    paths[2].write_text(_as_latex(table), encoding="utf-8", errors="replace")
