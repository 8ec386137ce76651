"""A report's figures."""

import functools
import re
import textwrap
import warnings
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import EngFormatter, MaxNLocator

from pixelplay._report.aggregates import Aggregates
from pixelplay._report.baselines import SAME_STEP
from pixelplay._report.formats import shown
from pixelplay._report.groups import Study
from pixelplay._report.records import SCORE, SECONDS, STEP, STRETCHES, TERMINATION, Record

# Without `parse_math`, two dollar signs in a name would be read as a formula.
_STYLE: Any = {
    "text.parse_math": False,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.titlesize": "medium",
    "font.size": 9,
    "pdf.fonttype": 42,
}
_CURVES = (
    f"Each run's training episodes are averaged over {STRETCHES} equal stretches of its steps, "
    "with no other smoothing. A line is the mean, and its band the range, of the seeds that got "
    "that far."
)
_EVALUATIONS = "A line is the mean, and its band the range, of the seeds' evaluations."
_DASHES = ((4, 1.5), (1, 1.2), (5, 1.5, 1, 1.5), (8, 2))  # of the baselines, which are grey
_MARKERS = "os^D"
_Styles = dict[str, dict[str, Any]]


class Drawing(NamedTuple):
    name: str
    title: str
    caption: str
    figure: Figure

    @property
    def files(self) -> list[str]:
        return [f"{self.name}.{suffix}" for suffix in ("png", "pdf")]


def draw(study: Study, aggregates: Aggregates, metrics: Sequence[str]) -> list[Drawing]:
    styles: _Styles = {
        label: {"color": f"C{index % 10}", "linestyle": ("-", "--", ":", "-.")[index // 10 % 4]}
        for index, label in enumerate(study.groups)
    }
    for index, agent in enumerate(study.curves):
        styles[agent] = {
            "color": ("0.15", "0.55")[index // 4 % 2],
            "dashes": _DASHES[index % 4],
            "marker": _MARKERS[index % 4],
            "markersize": 3,
            "linewidth": 1,
        }
    with matplotlib.rc_context(_STYLE):
        return [
            *_curves(study, styles, metrics),
            *_aggregate_curves(study, aggregates, styles),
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
    count = len(titles)
    columns, panel = (
        (2 if count == 4 else min(3, count), (3.7, 2.8)) if count < 13 else (5, (2.6, 2))
    )
    width = max(5.0, panel[0] * columns)
    names = [_wrapped(label, 56) for label in legend or ()]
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


class _Plot(NamedTuple):
    """A figure with a panel for each game, of the column `y` of some points against their `x`."""

    name: str
    title: str
    caption: str
    axis_name: str
    points: Callable[[Record], list[list[float]]] = lambda run: run.curve
    x: int = STEP
    y: int = SCORE
    with_baselines: bool = False


def _curves(study: Study, styles: _Styles, metrics: Sequence[str]) -> Iterator[Drawing]:
    training = _CURVES, "training score"
    plots = [
        _Plot("curves-steps", "Learning curves against steps", *training, with_baselines=True),
        _Plot("curves-time", "Learning curves against time", *training, x=SECONDS),
        _Plot("termination", "How often options end", _CURVES, "termination rate", y=TERMINATION),
    ]
    if any(len(run.evaluations) > 1 for run in study.runs):
        evaluations = "evaluations", "Evaluations", _EVALUATIONS, "evaluation score"
        plots.insert(2, _Plot(*evaluations, lambda run: run.evaluations, with_baselines=True))
    for metric in metrics:
        name = "metric-" + re.sub(r"[^\w.]+", "-", metric)[:80]
        while any(plot.name == name for plot in plots):
            name += "-"
        caption = _CURVES.replace("training episodes", "values")
        plots.append(
            _Plot(name, metric, caption, _wrapped(metric, 30), functools.partial(_metric, metric))
        )
    return filter(None, (_plot(study, styles, plot) for plot in plots))


def _metric(name: str, run: Record) -> list[list[float]]:
    return run.metrics.get(name, [])


def _plot(study: Study, styles: _Styles, plot: _Plot) -> Drawing | None:
    lines = {
        game: {label: c for label, runs in study.on(game).items() if (c := _points(runs, plot))}
        for game in study.games
    }
    if not (lines := {game: groups for game, groups in lines.items() if groups}):
        return None
    published = study.curves if plot.with_baselines else {}
    drawn = {label for groups in lines.values() for label in groups}
    drawn |= {agent for agent, curves in published.items() if curves.keys() & lines.keys()}
    used = {label: style for label, style in styles.items() if label in drawn}
    figure, panels = _panels([_title(game) for game in lines], used)
    for axes, (game, groups) in zip(panels, lines.items(), strict=True):
        for label, points in groups.items():
            _band(axes, points, styles[label])
        end = max(run.step for runs in study.on(game).values() for run in runs)
        for agent, curves in published.items():
            if game in curves:
                _published(axes, curves[game].steps, curves[game].scores, end, styles[agent])
        _dress(axes, plot.x, plot.axis_name)
        if plot.y == TERMINATION:
            axes.set_ylim(0, 1)
    return Drawing(plot.name, plot.title, plot.caption, figure)


def _dress(axes: Axes, x: int, axis_name: str) -> None:
    axes.set_xlabel("steps" if x == STEP else "minutes")
    if axes.get_subplotspec().is_first_col():  # type: ignore[union-attr]
        axes.set_ylabel(axis_name)
    axes.set_xlim(left=0)
    axes.grid(alpha=0.25)
    if x == STEP:
        axes.xaxis.set_major_formatter(EngFormatter(sep=""))
        axes.xaxis.set_major_locator(MaxNLocator(5, steps=[1, 2, 2.5, 5, 10]))


def _published(
    axes: Axes, steps: np.ndarray, scores: np.ndarray, end: float, style: dict[str, Any]
) -> None:
    """As far as the runs go, so that a longer curve does not squeeze them into a corner."""
    kept = int((steps <= end * (1 + SAME_STEP)).sum())
    if 0 < kept < len(steps) and steps[kept - 1] < end:
        steps, scores = (
            np.append(steps[:kept], end),
            np.append(scores[:kept], np.interp(end, steps, scores)),
        )
    else:
        steps, scores = steps[:kept], scores[:kept]
    axes.plot(steps, scores, markevery=range(kept) if kept else None, **style)


def _points(runs: list[Record], plot: _Plot) -> list[np.ndarray]:
    """For each run that has them, its points [N, 2]."""
    scale = [1 / 60 if plot.x == SECONDS else 1, 1]
    tables = [np.array(plot.points(run)) for run in runs]
    curves = [table[:, [plot.x, plot.y]] for table in tables if table.shape[1:] > (plot.y,)]
    finite = [curve[np.isfinite(curve).all(1)] * scale for curve in curves]
    return [curve for curve in finite if len(curve)]


def _aggregate_curves(study: Study, aggregates: Aggregates, styles: _Styles) -> Iterator[Drawing]:
    caption = (
        f"Of the human-normalised training scores on {', '.join(aggregates.games)}, as far as "
        "every run of a group has got. Bands are 95% stratified bootstrap intervals."
    )
    for x, word in ((STEP, "steps"), (SECONDS, "time")):
        curves = aggregates.curves[x]
        ours = [study.groups[label] for label in curves if label in study.groups]
        if not ours:
            continue
        end = max(min(run.step for g in aggregates.games for run in games[g]) for games in ours)
        figure, (axes,) = _panels([""], {label: styles[label] for label in curves})
        for label, (places, (value, low, high)) in curves.items():
            if label not in study.groups:
                _published(axes, places, value, end, styles[label])
                continue
            places = places / (60 if x == SECONDS else 1)
            axes.plot(places, value, **styles[label])
            axes.fill_between(
                places, low, high, color=styles[label]["color"], alpha=0.18, linewidth=0
            )
        _dress(axes, x, "interquartile mean")
        yield Drawing(f"iqm-{word}", f"Interquartile mean against {word}", caption, figure)


def _band(axes: Axes, curves: list[np.ndarray], style: dict[str, Any]) -> None:
    first, last = min(curve[0, 0] for curve in curves), max(curve[-1, 0] for curve in curves)
    grid, slack = np.linspace(first, last, 4 * STRETCHES), (last - first) / STRETCHES
    # A run counts for a stretch past its ends, since equal runs never quite end together.
    covered = [(grid >= curve[0, 0] - slack) & (grid <= curve[-1, 0] + slack) for curve in curves]
    values = np.where(covered, [np.interp(grid, *curve.T) for curve in curves], np.nan)
    grid, values = grid[np.any(covered, 0)], values[:, np.any(covered, 0)]
    axes.plot(grid, np.nanmean(values, 0), marker="o" if first == last else "", **style)
    low, high = np.nanmin(values, 0), np.nanmax(values, 0)
    axes.fill_between(grid, low, high, color=style["color"], alpha=0.18, linewidth=0)


def _aggregates(aggregates: Aggregates, styles: _Styles) -> Iterator[Drawing]:
    if not aggregates.summaries:
        return
    colors = {label: styles.get(label, {}).get("color", "0.15") for label in aggregates.summaries}
    names = list(next(iter(aggregates.summaries.values())))
    figure, panels = _panels(names)
    figure.set_figheight(0.9 + 0.4 * len(colors))
    for axes, name in zip(panels, names, strict=True):
        for row, (label, intervals) in enumerate(aggregates.summaries.items()):
            value, low, high = intervals[name]
            axes.barh(-row, high - low, 0.6, low, color=colors[label], alpha=0.4)
            axes.vlines(value, -row - 0.3, -row + 0.3, color=colors[label], linewidth=2)
        axes.use_sticky_edges = False
        axes.set(yticks=[], xlabel="human-normalised score")
        axes.spines["left"].set_visible(False)
    panels[0].set_yticks(-np.arange(len(colors)), [_wrapped(label, 36) for label in colors])
    games = f"Over {', '.join(aggregates.games)}, with 95% stratified bootstrap intervals."
    yield Drawing("aggregates", "Aggregates", games, figure)

    used = {label: styles[label] for label in aggregates.profiles}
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
