"""A report's tables, and their CSV, Markdown and LaTeX files. Users' text stays text in each."""

import csv
import re
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from pixelplay._report.groups import Aggregates, Study, anchors, normalised
from pixelplay._report.records import Record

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
_BOOTSTRAP = (
    "Intervals are 95%, by resampling seeds within each game; with one seed they have no width."
)


class Table(NamedTuple):
    name: str
    title: str
    caption: str
    rows: list[dict[str, Any]]  # text, numbers, or None for an empty cell

    @property
    def columns(self) -> list[str]:
        """Those worth showing to people."""
        return [name for name in self.rows[0] if any(row[name] is not None for row in self.rows)]

    @property
    def files(self) -> list[str]:
        return [f"{self.name}.{suffix}" for suffix in ("csv", "md", "tex")]

    def is_text(self, column: str) -> bool:
        return any(isinstance(row[column], str) for row in self.rows)


def build(study: Study, aggregates: Aggregates) -> list[Table]:
    cells = [(label, game, runs) for game in study.games for label, runs in study.on(game).items()]
    tables = [
        Table(
            "summary",
            "Scores",
            "A run's score is its last evaluation's mean or, where `scored_by` says training, the "
            "mean of its last training episodes. The mean, standard deviation and range are over "
            "seeds. Normalised, random play is 0 and human play is 1, by the scores that "
            "DeepMind's dqn_zoo tabulates.",
            [_summary(*cell) for cell in cells],
        ),
        Table(
            "aggregates",
            "Human-normalised aggregates",
            f"Over {', '.join(aggregates.games)}. IQM is the interquartile mean. {_BOOTSTRAP}",
            [
                {"group": label, "statistic": name} | _numbers(interval._asdict())
                for label, intervals in aggregates.summaries.items()
                for name, interval in intervals.items()
            ],
        ),
        Table(
            "improvement",
            "Probability of improvement",
            "The chance that a run of the group beats a run of the baseline, on one of the games "
            f"that both have played. {_BOOTSTRAP}",
            [
                {"group": label, "baseline": baseline, "games": games}
                | _numbers(interval._asdict())
                for (label, baseline), (games, interval) in aggregates.improvements.items()
            ],
        ),
        Table(
            "options",
            "Options",
            "Averaged over seeds: the last point of the termination curve and, over the last "
            "training episodes, an option's mean length in steps (an episode's end cuts it "
            "short) and the most used option's share of steps.",
            [row for cell in cells if (row := _options(*cell))],
        ),
        Table(
            "seeds", "Every run", "", [_run(*cell[:2], run) for cell in cells for run in cell[2]]
        ),
    ]
    return [table for table in tables if table.rows]


def _numbers(values: dict[str, Any]) -> dict[str, float | None]:
    return {name: None if value is None else float(value) for name, value in values.items()}


def _summary(label: str, game: str, runs: list[Record]) -> dict[str, Any]:
    scores, ends = np.array([run.score for run in runs]), anchors(game) or (None, None)
    figures = {
        "mean": scores.mean(),
        "std": scores.std(ddof=1) if len(runs) > 1 else None,
        "min": scores.min(),
        "max": scores.max(),
        "normalised": normalised(game, scores.mean()),
        "random": ends[0],
        "human": ends[1],
    }
    return {
        "group": label,
        "env": game,
        "seeds": len(runs),
        **_numbers(figures),
        "steps": min(run.step for run in runs),
        "scored_by": " and ".join(sorted({run.scored_by for run in runs})),
        "unfinished": sum(not run.finished for run in runs) or None,
    }


def _options(label: str, game: str, runs: list[Record]) -> dict[str, Any] | None:
    uses = [np.array(run.options) for run in runs if np.any(run.options)]
    if not uses:
        return None
    rates = [run.curve[-1][3] for run in runs if np.any(run.options)]
    figures = {
        "termination_rate": np.mean(rates),
        "duration": np.mean([use[:, 1].sum() / use[:, 0].sum() for use in uses]),
        "top_share": np.mean([use[:, 1].max() / use[:, 1].sum() for use in uses]),
    }
    return {"group": label, "env": game} | _numbers(figures)


def _run(label: str, game: str, run: Record) -> dict[str, Any]:
    return {
        "group": label,
        "env": game,
        "seed": run.settings["seed"],
        "score": run.score,
        "step": run.step,
        "minutes": run.seconds / 60,
        "scored_by": run.scored_by,
        "finished": "yes" if run.finished else "no",
        "run": run.name,
    }


def shown(value: Any) -> str:
    """A cell as people read it: numbers to about three digits, and text on one line."""
    if isinstance(value, float) and 0.0001 <= abs(value) < 0.1:
        return f"{value:.2g}"
    if isinstance(value, float):
        return f"{value:,.{0 if abs(value) >= 1000 else 1 if abs(value) >= 10 else 2}f}"
    if isinstance(value, int):
        return f"{value:,}"
    return "" if value is None else re.sub(r"[\x00-\x1f\x7f-\x9f]", " ", value)


def _lines(table: Table) -> list[list[str]]:
    columns = table.columns
    return [columns, *([shown(row[name]) for name in columns] for row in table.rows)]


def as_text(table: Table) -> str:
    lines, kinds = _lines(table), [table.is_text(name) for name in table.columns]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    forms = [f"{'<' if text else '>'}{width}" for text, width in zip(kinds, widths, strict=True)]
    return "\n".join("  ".join(map(format, line, forms)).rstrip() for line in lines)


def _as_markdown(table: Table) -> str:
    # An underscore inside a word is plain text already.
    special = r"[\\`*\[\]<>|&~$!]|(?<![^\W_])_|_(?![^\W_])"
    lines = [[re.sub(special, r"\\\g<0>", cell) for cell in line] for line in _lines(table)]
    lines.insert(1, ["---" if table.is_text(name) else "--:" for name in table.columns])
    return "".join(f"| {' | '.join(line)} |\n" for line in lines)


def _as_latex(table: Table) -> str:
    head, *body = (
        " & ".join(cell.translate(str.maketrans(_LATEX)) for cell in line) + r" \\"
        for line in _lines(table)
    )
    alignment = "".join("l" if table.is_text(name) else "r" for name in table.columns)
    lines = [rf"\begin{{tabular}}{{{alignment}}}", r"\hline", head, r"\hline", *body, r"\hline"]
    return "\n".join([*lines, r"\end{tabular}", ""])


def _csv_cell(value: Any) -> Any:
    if isinstance(value, str) and re.match(r"\s*[=+\-@]|[\t\r]", value):
        return "'" + value  # a spreadsheet would run it as a formula
    return f"{value:.10g}" if isinstance(value, float) else value


def write(table: Table, out: Path) -> None:
    paths = [out / name for name in table.files]
    with paths[0].open("w", encoding="utf-8", errors="replace", newline="") as file:
        rows = (map(_csv_cell, row.values()) for row in table.rows)
        csv.writer(file, lineterminator="\n").writerows([table.rows[0], *rows])
    paths[1].write_text(_as_markdown(table), encoding="utf-8", errors="replace")
    paths[2].write_text(_as_latex(table), encoding="utf-8", errors="replace")
