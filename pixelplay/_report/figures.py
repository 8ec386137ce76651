"""A report's figures. Those against steps and time are in curves.py."""

import warnings
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import matplotlib
import numpy as np
from matplotlib.ticker import MaxNLocator

from pixelplay._report import curves
from pixelplay._report.aggregates import Aggregates
from pixelplay._report.gaps import DEFINITION, Gap
from pixelplay._report.groups import Study
from pixelplay._report.panels import Drawing, Styles, make_panels, panel_title, short_name, wrapped
from pixelplay._report.records import Record

# Without `parse_math`, two dollar signs in a name would be read as a formula.
_STYLE: Any = {
    "text.parse_math": False,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.titlesize": "medium",
    "font.size": 9,
    "pdf.fonttype": 42,
}
_DASHES = ((4, 1.5), (1, 1.2), (5, 1.5, 1, 1.5), (8, 2))  # of the baselines, which are grey
_MARKERS = "os^D"


def draw(
    study: Study, results: list[Aggregates], gaps: list[Gap], metrics: Sequence[str], resamples: int
) -> list[Drawing]:
    styles: Styles = {
        label: {"color": f"C{index % 10}", "linestyle": ("-", "--", ":", "-.")[index // 10 % 4]}
        for index, label in enumerate(study.groups)
    }
    for index, agent in enumerate(study.baselines):
        styles[agent] = {
            "color": ("0.15", "0.55")[index // 4 % 2],
            "dashes": _DASHES[index % 4],
            "marker": _MARKERS[index % 4],
            "markersize": 3,
            "linewidth": 1,
        }
    with matplotlib.rc_context(_STYLE):
        return [
            *curves.of_each_game(study, styles, metrics),
            *curves.of_all_games(study, styles, resamples),
            *(drawing for aggregates in results for drawing in _aggregates(aggregates, styles)),
            *_held_out(gaps, styles),
            *curves.of_gaps(gaps, styles),
            *_option_use(study),
            *_repeats(study),
        ]


def write(drawing: Drawing, out: Path) -> None:
    paths = [out / name for name in drawing.files]
    with matplotlib.rc_context(_STYLE), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph")  # the page and the tables have the name whole
        drawing.figure.savefig(paths[0], dpi=110)
        drawing.figure.savefig(paths[1], metadata={"CreationDate": None})


def _aggregates(aggregates: Aggregates, styles: Styles) -> Iterator[Drawing]:
    if not aggregates.summaries:
        return
    comparison = aggregates.of
    suffix, score = (
        comparison.suffix,
        f"{comparison.scale.adjective} score\n({comparison.scored_by})",
    )
    colors = {label: styles.get(label, {}).get("color", "0.15") for label in aggregates.summaries}
    names = list(next(iter(aggregates.summaries.values())))
    figure, panels = make_panels(names)
    headings = [wrapped(comparison.heading(label), 36) for label in colors]
    lines = max(2, *(heading.count("\n") + 1 for heading in headings))
    figure.set_figheight(1.05 + 0.2 * lines * len(colors))
    for axes, name in zip(panels, names, strict=True):
        for row, (label, intervals) in enumerate(aggregates.summaries.items()):
            value, low, high = intervals[name]
            axes.barh(-row, high - low, 0.6, low, color=colors[label], alpha=0.4)
            axes.vlines(value, -row - 0.3, -row + 0.3, color=colors[label], linewidth=2)
        axes.use_sticky_edges = False
        axes.set(yticks=[], xlabel=score)
        axes.spines["left"].set_visible(False)
    panels[0].set_yticks(-np.arange(len(colors)), headings)
    games = (
        f"{comparison.footnote} Over {', '.join(aggregates.games)}, with 95% stratified bootstrap "
        "intervals."
    )
    yield Drawing(f"aggregates{suffix}", f"Aggregates: {comparison.scored_by}", games, figure)

    used = {label: styles[label] for label in aggregates.profiles}
    figure, (axes,) = make_panels([""], {comparison.heading(k): s for k, s in used.items()})
    for label, (value, low, high) in aggregates.profiles.items():
        axes.plot(aggregates.thresholds, value, **used[label])
        axes.fill_between(aggregates.thresholds, low, high, color=used[label]["color"], alpha=0.18)
    axes.set(xlabel=score, ylabel="share of runs above it", ylim=(-0.02, 1.02))
    axes.grid(alpha=0.25)
    title = f"Performance profiles: {comparison.scored_by}"
    yield Drawing(f"profiles{suffix}", title, games, figure)


def _held_out(gaps: list[Gap], styles: Styles) -> Iterator[Drawing]:
    if not gaps:
        return
    pairs = list(dict.fromkeys((gap.game, gap.held_out_game) for gap in gaps))
    labels = list(dict.fromkeys(gap.label for gap in gaps))
    markers: Styles = {
        name: {"marker": "o", "markersize": 8, "linestyle": "", "color": "0.3", **own}
        for name, own in {"trained on": {}, "held out": {"markerfacecolor": "white"}}.items()
    }
    titles = [panel_title(game, f"and {short_name(other)}") for game, other in pairs]
    figure, panels = make_panels(titles, markers)
    figure.set_figwidth(figure.get_figwidth() + 2)  # for the groups' names
    for gap in gaps:
        axes, row = panels[pairs.index((gap.game, gap.held_out_game))], -labels.index(gap.label)
        color, both = {"color": styles[gap.label]["color"]}, (gap.trained, gap.held_out)
        axes.plot([scores.mean() for scores in both], [row, row], **color)
        for scores, marker, shift in zip(both, markers.values(), (0.25, -0.25), strict=True):
            axes.plot(scores.mean(), row, **marker | color)
            small: dict[str, Any] = marker | color | {"markersize": 3}
            axes.plot(scores, [row + shift] * len(scores), **small)
    for axes in panels:
        is_first = axes.get_subplotspec().is_first_col()  # type: ignore[union-attr]
        names = [wrapped(label, 36) if is_first else "" for label in labels]
        axes.set_yticks(-np.arange(len(labels)), names)
        axes.set(xlabel="last evaluation", ylim=(0.4 - len(labels), 0.6))
        axes.grid(axis="x", alpha=0.25)
    caption = f"Large marks are means, and small ones seeds. {DEFINITION}"
    yield Drawing("held-out", "Trained and held-out games", caption, figure)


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
    figure, panels = make_panels([panel_title(*cell) for cell in cells])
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
    figure, panels = make_panels([panel_title(*cell) for cell in cells])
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
