"""Figures against steps and time. A baseline is drawn only beside its own kind of score."""

import functools
import re
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import EngFormatter, MaxNLocator

from pixelplay._report import statistics
from pixelplay._report.aggregates import widest_games
from pixelplay._report.baseline_seeds import SAME_STEP
from pixelplay._report.baselines import Curve
from pixelplay._report.comparisons import RUNS_ALONE
from pixelplay._report.gaps import Gap
from pixelplay._report.groups import Study, same_step
from pixelplay._report.measures import EVALUATIONS, TRAINING_CURVE, Measure
from pixelplay._report.panels import Drawing, Styles, make_panels, panel_title, short_name, wrapped
from pixelplay._report.records import SCORE, SECONDS, STEP, STRETCHES, TERMINATION, TRAINING, Record
from pixelplay._report.scales import Scale
from pixelplay._report.statistics import Interval

_BAND = "A line is the mean, and its band the range, of the seeds that got that far."
_STRETCHES = (
    f"Each run's training episodes are averaged over {STRETCHES} equal stretches of its steps, "
    "with no other smoothing."
)
_NO_EPISODE = "no finished training episode"


class _Plot(NamedTuple):
    """A figure with a panel for each game, of the column `y` of some points against their `x`."""

    name: str
    title: str
    caption: str
    axis_name: str
    points: Callable[[Record], list[list[float]]]
    if_empty: str  # a panel's note; with none, a game without points has no panel
    measure: Measure | None = None  # of the baselines to draw
    x: int = STEP
    y: int = SCORE


def _published(study: Study, measure: Measure | None) -> dict[str, dict[str, Curve]]:
    """By agent and game, the curves that begin before the runs end."""
    found: dict[str, dict[str, Curve]] = {}
    for game in study.games if measure else ():
        longest = max((run for runs in study.on(game).values() for run in runs), key=_end)
        for agent, baseline in study.baselines.items():
            curve = measure and baseline.beside(game, longest, measure)
            if curve and curve.steps[0] <= _end(longest) * (1 + SAME_STEP):
                found.setdefault(agent, {})[game] = curve
    return found


def _end(run: Record) -> int:
    return run.step


def _training_measures(study: Study) -> dict[Measure, str]:
    """With the end of each one's file names. The plain names go to a comparison."""
    measures = sorted({m for baseline in study.baselines.values() for m in baseline.measures})
    found = {m: m.suffix for m in measures if m.episodes == TRAINING and _published(study, m)}
    found.setdefault(TRAINING_CURVE, RUNS_ALONE)
    return found | {next(iter(found)): ""}


def _described(measure: Measure) -> str:
    if measure == EVALUATIONS:
        return "Each point is the mean of an evaluation."
    return f"Each point is {measure.definition}." if measure.window else _STRETCHES


def _axis_name(measure: Measure, noun: str) -> str:
    window = str(measure).removeprefix(f"{measure.episodes} ")
    return f"{measure.episodes} {noun}" + f",\nmean {window}" * bool(measure.window)


def _of_scores(name: str, title: str, measure: Measure) -> _Plot:
    caption, axis_name = f"{_described(measure)} {_BAND}", _axis_name(measure, "score")
    if_empty = "no evaluation" if measure == EVALUATIONS else _NO_EPISODE
    return _Plot(name, title, caption, axis_name, measure.curve, if_empty, measure)


def of_each_game(study: Study, styles: Styles, metrics: Sequence[str]) -> Iterator[Drawing]:
    plots = [
        _of_scores(f"curves-steps{suffix}", f"Learning curves against steps: {measure}", measure)
        for measure, suffix in _training_measures(study).items()
    ]
    timed = _of_scores("curves-time", "Learning curves against time", TRAINING_CURVE)
    plots.append(timed._replace(x=SECONDS, measure=None))
    if _published(study, EVALUATIONS) or any(
        len(run.evaluations) > 1 or not run.curve for run in study.runs
    ):
        plots.append(_of_scores("evaluations", "Evaluations", EVALUATIONS))
    ending = "termination", "How often options end", timed.caption, "termination rate"
    plots.append(_Plot(*ending, TRAINING_CURVE.curve, if_empty="", y=TERMINATION))
    for metric in metrics:
        name = "metric-" + re.sub(r"[^\w.]+", "-", metric)[:80]
        while any(plot.name == name for plot in plots):
            name += "-"
        caption = timed.caption.replace("training episodes", "values")
        points = functools.partial(_metric, metric)
        plots.append(_Plot(name, metric, caption, wrapped(metric, 30), points, "not logged"))
    return filter(None, (_plot(study, styles, plot) for plot in plots))


def of_gaps(gaps: Sequence[Gap], styles: Styles) -> Iterator[Drawing]:
    if not any(len(run.held_out[gap.held_out_game]) > 1 for gap in gaps for run in gap.runs):
        return
    pairs = list(dict.fromkeys((gap.game, gap.held_out_game) for gap in gaps))
    titles = [panel_title(game, f"less {short_name(other)}") for game, other in pairs]
    figure, panels = make_panels(titles, {gap.label: styles[gap.label] for gap in gaps})
    for gap in gaps:
        curves = [_gap_curve(run, gap.held_out_game) for run in gap.runs]
        _band(panels[pairs.index((gap.game, gap.held_out_game))], curves, styles[gap.label])
    for axes in panels:
        _dress(axes, STEP, "evaluation score,\ntrained less held-out")
    yield Drawing("held-out-steps", "The gap to held-out games against steps", _BAND, figure)


def _gap_curve(run: Record, name: str) -> np.ndarray:
    """[evaluations, step and gap]"""
    trained = {point[STEP]: point[SCORE] for point in run.evaluations}
    points = (point for point in run.held_out[name] if point[STEP] in trained)
    return np.array([(step, trained[step] - score) for step, _, score in points])


def _metric(name: str, run: Record) -> list[list[float]]:
    return run.metrics.get(name, [])


def _plot(study: Study, styles: Styles, plot: _Plot) -> Drawing | None:
    lines = {
        game: {label: c for label, runs in study.on(game).items() if (c := _points(runs, plot))}
        for game in study.games
    }
    empty = {game: groups for game, groups in lines.items() if not groups and plot.if_empty}
    if not (lines := {game: groups for game, groups in lines.items() if groups} | empty):
        return None
    published = _published(study, plot.measure)
    drawn = {label for groups in lines.values() for label in groups} | published.keys()
    used = {label: style for label, style in styles.items() if label in drawn}
    figure, panels = make_panels([panel_title(game) for game in lines], used)
    for axes, (game, groups) in zip(panels, lines.items(), strict=True):
        for label, points in groups.items():
            _band(axes, points, styles[label])
        end = max(run.step for runs in study.on(game).values() for run in runs)
        for agent, curves in published.items():
            if curve := curves.get(game):
                _up_to(end, axes, curve.steps, curve.at(curve.steps), styles[agent])
        if plot.if_empty and (absent := [label for label in study.on(game) if label not in groups]):
            _note(axes, plot.if_empty + f": {', '.join(absent)}" * bool(groups))
        _dress(axes, plot.x, plot.axis_name)
        if plot.y == TERMINATION:
            axes.set_ylim(0, 1)
    return Drawing(plot.name, plot.title, plot.caption, figure)


def _note(axes: Axes, text: str) -> None:
    axes.text(0.03, 0.97, wrapped(text, 32), transform=axes.transAxes, va="top", color="0.35")
    if not axes.lines:
        axes.tick_params(labelleft=False, labelbottom=False)


def _dress(axes: Axes, x: int, axis_name: str) -> None:
    axes.set_xlabel("steps" if x == STEP else "minutes")
    if axes.get_subplotspec().is_first_col():  # type: ignore[union-attr]
        axes.set_ylabel(axis_name)
    axes.set_xlim(0, max(axes.get_xlim()[1], 1.03 * axes.dataLim.x1))
    axes.grid(alpha=0.25)
    if x == STEP:
        axes.xaxis.set_major_formatter(EngFormatter(sep=""))
        axes.xaxis.set_major_locator(MaxNLocator(5, steps=[1, 2, 2.5, 5, 10]))


def _up_to(
    end: float, axes: Axes, steps: np.ndarray, scores: np.ndarray, style: dict[str, Any]
) -> None:
    """A baseline as far as the runs go, so that it does not squeeze them into a corner."""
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


def _band(axes: Axes, curves: list[np.ndarray], style: dict[str, Any]) -> None:
    first, last = min(curve[0, 0] for curve in curves), max(curve[-1, 0] for curve in curves)
    grid, slack = np.linspace(first, last, 4 * STRETCHES), (last - first) / STRETCHES
    if same_step(first, last):
        grid, slack = grid[-1:], last
    # A run counts for a stretch past its ends, since equal runs never quite end together.
    covered = [(grid >= curve[0, 0] - slack) & (grid <= curve[-1, 0] + slack) for curve in curves]
    values = np.where(covered, [np.interp(grid, *curve.T) for curve in curves], np.nan)
    grid, values = grid[np.any(covered, 0)], values[:, np.any(covered, 0)]
    spread = Interval(np.nanmean(values, 0), np.nanmin(values, 0), np.nanmax(values, 0))
    _line(axes, grid, spread, style)


def _line(axes: Axes, places: np.ndarray, interval: Interval, style: dict[str, Any]) -> None:
    is_point = len(places) == 1
    axes.plot(places, interval.value, marker="o" if is_point else "", **style)
    shade = {"color": style["color"], "alpha": 0.18, "linewidth": 6 if is_point else 0}
    axes.fill_between(places, interval.low, interval.high, **shade)


def of_all_games(study: Study, styles: Styles, resamples: int) -> Iterator[Drawing]:
    if not (games := widest_games(study.groups, study.scale)):
        return
    plots = [(f"steps{end}", measure, STEP) for measure, end in _training_measures(study).items()]
    plots.append(("time", TRAINING_CURVE, SECONDS))
    if _published(study, EVALUATIONS):
        plots.append(("evaluations", EVALUATIONS, STEP))
    whole = {label: own for label, own in study.groups.items() if own.keys() >= set(games)}
    for name, measure, x in plots:
        ours = {
            label: curve
            for label, own in whole.items()
            if (
                curve := _iqm(
                    study.scale, {game: own[game] for game in games}, measure, x, resamples
                )
            )
        }
        if not ours:
            continue
        theirs = _published_iqms(study, games, measure) if x == STEP else {}
        end = max(min(run.step for g in games for run in whole[label][g]) for label in ours)
        figure, (axes,) = make_panels([""], {label: styles[label] for label in [*ours, *theirs]})
        for label, (places, interval) in ours.items():
            _line(axes, places / (60 if x == SECONDS else 1), interval, styles[label])
        for agent, (steps, values) in theirs.items():
            _up_to(end, axes, steps, values, styles[agent])
        if absent := [label for label in whole if label not in ours]:
            _note(axes, f"some run has no curve: {', '.join(absent)}")
        _dress(axes, x, f"interquartile mean of the\n{_axis_name(measure, 'scores')}")
        title = f"Interquartile mean against {'steps' if x == STEP else 'time'}: {measure}"
        caption = (
            f"Of the {study.scale.adjective} scores on {', '.join(games)}, as far as every run of "
            f"a group has got. {_described(measure)} Bands are 95% stratified bootstrap intervals."
        )
        yield Drawing(f"iqm-{name}", title, caption, figure)


def _iqm(
    scale: Scale, games: dict[str, list[Record]], measure: Measure, x: int, resamples: int
) -> tuple[np.ndarray, Interval] | None:
    """Places on the axis `x`, over the stretch that every run has covered, and the IQM there."""
    runs = {game: [np.array(measure.curve(run)) for run in own] for game, own in games.items()}
    every = [curve for curves in runs.values() for curve in curves]
    if not all(map(len, every)):
        return None
    first, last = max(c[0, x] for c in every), min(c[-1, x] for c in every)
    if first > last and not same_step(first, last):
        return None
    places = np.linspace(first, last, 1 if same_step(first, last) else STRETCHES)
    scores = [
        np.asarray(
            scale.normalised(
                game, np.array([np.interp(places, c[:, x], c[:, SCORE]) for c in curves])
            )
        )
        for game, curves in runs.items()
    ]  # each [seeds, places]
    intervals = [
        statistics.bootstrap(
            statistics.interquartile_mean, [game[:, index] for game in scores], resamples=resamples
        )
        for index in range(len(places))
    ]
    return places, Interval(*np.transpose(intervals))


def _published_iqms(
    study: Study, games: list[str], measure: Measure
) -> dict[str, tuple[np.ndarray, np.ndarray]]:
    found, seeds = {}, {game: max(map(len, study.on(game).values())) for game in games}
    for agent, curves in _published(study, measure).items():
        if curves.keys() >= set(games):
            steps = np.unique(np.concatenate([curves[game].steps for game in games]))
            table = np.array([curves[game].at(steps) for game in games])
            known = np.isfinite(table).all(0)
            scores = [
                np.asarray(study.scale.normalised(g, row[known, None].repeat(seeds[g], 1)))
                for g, row in zip(games, table, strict=True)
            ]
            if known.any():
                found[agent] = steps[known], statistics.interquartile_mean(scores)
    return found
