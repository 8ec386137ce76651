"""A report's figures."""

import re
import textwrap
import warnings
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import EngFormatter, MaxNLocator

from pixelplay._report.groups import Aggregates, Study
from pixelplay._report.records import STRETCHES, Record
from pixelplay._report.tables import shown

# Without `parse_math`, two dollar signs in a name would be read as a formula.
_STYLE: Any = {
    "text.parse_math": False,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.titlesize": "medium",
    "font.size": 9,
    "pdf.fonttype": 42,
}
_STEP, _SECONDS, _SCORE, _TERMINATION = range(4)
_CURVES = (
    f"Each run's training episodes are averaged over {STRETCHES} equal stretches of its steps, "
    "with no other smoothing. A line is the mean, and its band the range, of the seeds that got "
    "that far."
)
_Styles = dict[str, dict[str, Any]]


class Drawing(NamedTuple):
    name: str
    title: str
    caption: str
    figure: Figure

    @property
    def files(self) -> list[str]:
        return [f"{self.name}.{suffix}" for suffix in ("png", "pdf")]


def draw(study: Study, aggregates: Aggregates) -> list[Drawing]:
    styles = {
        label: {"color": f"C{index % 10}", "linestyle": ("-", "--", ":", "-.")[index // 10 % 4]}
        for index, label in enumerate(study.groups)
    }
    with matplotlib.rc_context(_STYLE):
        return [
            *_curves(study, styles),
            *_aggregates(aggregates, styles),
            *_option_use(study),
            *_repeats(study),
        ]


def write(drawing: Drawing, out: Path) -> None:
    paths = [out / name for name in drawing.files]
    with matplotlib.rc_context(_STYLE), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph")  # the page and the tables have the name whole
        drawing.figure.savefig(paths[0], dpi=110)
        drawing.figure.savefig(paths[1], metadata={"CreationDate": None})


def _wrapped(text: str, width: int = 44) -> str:
    return textwrap.fill(shown(text), width, max_lines=3)


def _title(game: str, label: str = "") -> str:
    return (_wrapped(re.split(r"[/\\]", game)[-1]) + "\n" + _wrapped(label)).strip()


def _panels(titles: list[str], legend: _Styles | None = None) -> tuple[Figure, list[Axes]]:
    columns = 2 if len(titles) == 4 else min(3, len(titles))
    rows, legend_rows = -(-len(titles) // columns), -(-len(legend or ()) // columns)
    size = max(5.0, 3.7 * columns), 2.8 * rows + 0.22 * legend_rows
    figure = Figure(figsize=size, layout="constrained")
    panels = [figure.add_subplot(rows, columns, i, title=text) for i, text in enumerate(titles, 1)]
    if legend:
        lines = [Line2D([], [], **style) for style in legend.values()]
        names = [_wrapped(label, 56) for label in legend]
        figure.legend(lines, names, loc="outside lower center", ncols=columns, frameon=False)
    return figure, panels


def _curves(study: Study, styles: _Styles) -> Iterator[Drawing]:
    for name, title, x, y in [
        ("curves-steps", "Learning curves against steps", _STEP, _SCORE),
        ("curves-time", "Learning curves against time", _SECONDS, _SCORE),
        ("termination", "How often options end", _STEP, _TERMINATION),
    ]:
        lines = {
            game: {label: points for label, runs in study.on(game).items()
                   if (points := _points(runs, x, y))}
            for game in study.games
        }  # fmt: skip
        lines = {game: groups for game, groups in lines.items() if groups}
        if not lines:
            continue
        used = {label: styles[label] for label in styles if any(label in g for g in lines.values())}
        figure, panels = _panels([_title(game) for game in lines], used)
        for axes, groups in zip(panels, lines.values(), strict=True):
            for label, points in groups.items():
                _band(axes, points, styles[label])
            axes.set_ylabel("training score" if y == _SCORE else "termination rate")
            axes.set_xlabel("steps" if x == _STEP else "minutes")
            axes.set_xlim(left=0)
            axes.grid(alpha=0.25)
            if x == _STEP:
                axes.xaxis.set_major_formatter(EngFormatter(sep=""))
                axes.xaxis.set_major_locator(MaxNLocator(5))
            if y == _TERMINATION:
                axes.set_ylim(0, 1)
        yield Drawing(name, title, _CURVES, figure)


def _points(runs: list[Record], x: int, y: int) -> list[np.ndarray]:
    """For each run that has them, its points [N, 2]."""
    scale = [1 / 60 if x == _SECONDS else 1, 1]
    curves = [np.array(run.curve)[:, [x, y]] for run in runs if run.curve and len(run.curve[0]) > y]
    finite = [curve[np.isfinite(curve).all(1)] * scale for curve in curves]
    return [curve for curve in finite if len(curve)]


def _band(axes: Axes, curves: list[np.ndarray], style: dict[str, Any]) -> None:
    first, last = min(curve[0, 0] for curve in curves), max(curve[-1, 0] for curve in curves)
    grid, slack = np.linspace(first, last, 4 * STRETCHES), (last - first) / STRETCHES
    # A run counts for a stretch past its last point, since equal runs never end exactly together.
    values = np.array(
        [np.where(grid <= c[-1, 0] + slack, np.interp(grid, *c.T), np.nan) for c in curves]
    )
    axes.plot(grid, np.nanmean(values, 0), marker="o" if first == last else "", **style)
    low, high = np.nanmin(values, 0), np.nanmax(values, 0)
    axes.fill_between(grid, low, high, color=style["color"], alpha=0.18, linewidth=0)


def _aggregates(aggregates: Aggregates, styles: _Styles) -> Iterator[Drawing]:
    if not aggregates.summaries:
        return
    used = {label: styles[label] for label in aggregates.summaries}
    names = list(next(iter(aggregates.summaries.values())))
    figure, panels = _panels(names, used)
    figure.set_figheight(1.2 + 0.4 * len(used))
    for axes, name in zip(panels, names, strict=True):
        for row, (label, intervals) in enumerate(aggregates.summaries.items()):
            value, low, high = intervals[name]
            axes.barh(-row, high - low, 0.6, low, color=used[label]["color"], alpha=0.4)
            axes.vlines(value, -row - 0.3, -row + 0.3, color=used[label]["color"], linewidth=2)
        axes.use_sticky_edges = False
        axes.set(yticks=[], xlabel="human-normalised score")
        axes.spines["left"].set_visible(False)
    games = f"Over {', '.join(aggregates.games)}, with 95% stratified bootstrap intervals."
    yield Drawing("aggregates", "Aggregates", games, figure)

    figure, (axes,) = _panels([""], used)
    for label, (value, low, high) in aggregates.profiles.items():
        axes.plot(aggregates.thresholds, value, **used[label])
        axes.fill_between(aggregates.thresholds, low, high, color=used[label]["color"], alpha=0.18)
    axes.set(xlabel="human-normalised score", ylabel="share of runs above it", ylim=(-0.02, 1.02))
    axes.grid(alpha=0.25)
    yield Drawing("profiles", "Performance profiles", games, figure)


def _cells(study: Study, wanted: Callable[[Record], Any]) -> dict[tuple[str, str], list[Record]]:
    return {
        (game, label): chosen
        for game in study.games
        for label, runs in study.on(game).items()
        if (chosen := [run for run in runs if wanted(run)])
    }


def _option_use(study: Study) -> Iterator[Drawing]:
    if not (cells := _cells(study, lambda run: np.any(run.options))):
        return
    figure, panels = _panels([_title(*cell) for cell in cells])
    for axes, runs in zip(panels, cells.values(), strict=True):
        ranked = [sorted(run.options, key=lambda use: -use[1]) for run in runs]
        chosen, steps = np.array(ranked).transpose(2, 0, 1)  # each [seeds, options]
        shares = (steps / steps.sum(1, keepdims=True)).mean(0)
        durations = steps.sum(0) / np.maximum(1, chosen.sum(0))
        bars = axes.bar(np.arange(1, len(shares) + 1), shares)
        axes.bar_label(bars, [f"{duration:.1f}" for duration in durations])
        axes.set(xlabel="options, most used first", ylabel="share of steps", ylim=(0, 1.1))
        axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    caption = (
        "In the last training episodes. Above each bar is that option's mean duration in steps. "
        "Options are ranked within each seed, because their numbers mean nothing between seeds."
    )
    yield Drawing("option-use", "Option use and duration", caption, figure)


def _picks_repeats(run: Record) -> bool:
    learned = run.settings.get("repeats") or run.settings.get("binomial_repeats") == "true"
    return bool(learned and run.actions)


def _repeats(study: Study) -> Iterator[Drawing]:
    if not (cells := _cells(study, _picks_repeats)):
        return
    figure, panels = _panels([_title(*cell) for cell in cells])
    for axes, runs in zip(panels, cells.values(), strict=True):
        actions, repeats, counts = np.concatenate([run.actions for run in runs]).T
        kinds = np.unique(repeats)
        shares = np.zeros((actions.max() + 1, len(kinds)))
        np.add.at(shares, (actions, np.searchsorted(kinds, repeats)), counts / counts.sum())
        image = axes.imshow(shares, aspect="auto", cmap="Blues", vmin=0, interpolation="nearest")
        ticks = np.arange(0, len(kinds), -(-len(kinds) // 10))
        axes.set_xticks(ticks, kinds[ticks])
        axes.set(xlabel="repeat, in frames", ylabel="action")
        axes.yaxis.set_major_locator(MaxNLocator(integer=True))
        figure.colorbar(image, label="share of steps")
    yield Drawing("repeats", "Actions and repeats", "In the last evaluation, all seeds.", figure)
