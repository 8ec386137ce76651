"""How a study's groups compare over its games."""

import functools
import itertools
from typing import NamedTuple

import numpy as np

from pixelplay._atari_names import anchors
from pixelplay._report import statistics
from pixelplay._report.groups import Study, normalised
from pixelplay._report.records import SCORE, SECONDS, STEP, STRETCHES
from pixelplay._report.statistics import Interval

_THRESHOLDS = 101
_MOST_COMPARED = 8  # groups, of which every pair is compared; past it, each with the first
_MEASURES = {
    "IQM": statistics.interquartile_mean,
    "median": statistics.median,
    "mean": statistics.mean,
}


class Aggregates(NamedTuple):
    """Human-normalised statistics are over `games`, which all of their groups have played."""

    games: list[str]
    summaries: dict[str, dict[str, Interval]]  # by group or baseline, then by statistic
    thresholds: np.ndarray
    profiles: dict[str, Interval]
    improvements: dict[tuple[str, str], tuple[int, Interval]]  # with the number of games shared
    means: dict[tuple[str, str], Interval]  # of the raw score, by group and game
    # By STEP or SECONDS, then by group or baseline: places [N] on that axis, and the IQM there.
    curves: dict[int, dict[str, tuple[np.ndarray, Interval]]]


def aggregate(study: Study, resamples: int) -> Aggregates:
    raw = {
        label: {game: study.scores(label, game) for game in games}
        for label, games in study.groups.items()
    }
    # The widest set of games that a group has, so that one small group does not shrink it for all.
    games = max((sorted(filter(anchors, each)) for each in raw.values()), key=len)
    for label, points in study.published.items():
        # Once for each of our runs, because the count sets how much an IQM trims.
        raw[label] = {game: np.full(point.runs, point.score) for game, point in points.items()}
    scores: dict[str, statistics.Scores] = {}
    for label, each in raw.items():
        if games and not (lacking := ", ".join(game for game in games if game not in each)):
            scores[label] = [np.asarray(normalised(game, each[game])) for game in games]
        elif any(map(anchors, each)):
            study.notes.append(
                f"{label} lacks {lacking}, so it is not in the normalised aggregates."
            )

    bootstrap = functools.partial(statistics.bootstrap, resamples=resamples)
    ours = {label: each for label, each in scores.items() if label in study.groups}
    everything = np.concatenate([[0, 1], *(game for each in ours.values() for game in each)])
    thresholds = np.linspace(everything.min() - 0.01, everything.max(), _THRESHOLDS)
    curves = {
        axis: {label: c for label in ours if (c := _curve(study, label, games, axis, resamples))}
        for axis in (STEP, SECONDS)
    }
    curves[STEP] |= _published_curves(study, games)
    return Aggregates(
        games=games,
        summaries={
            label: {name: bootstrap(measure, each) for name, measure in _MEASURES.items()}
            for label, each in scores.items()
        },
        thresholds=thresholds,
        profiles={
            label: bootstrap(functools.partial(statistics.profile, thresholds=thresholds), each)
            for label, each in ours.items()
        },
        improvements=_improvements(study, resamples),
        means={
            (label, game): bootstrap(statistics.mean, [seeds])
            for label, each in raw.items()
            for game, seeds in each.items()
        },
        curves=curves,
    )


def _improvements(study: Study, resamples: int) -> dict[tuple[str, str], tuple[int, Interval]]:
    pairs = list(itertools.combinations(study.groups, 2))
    if len(study.groups) > _MOST_COMPARED:
        pairs = pairs[: len(study.groups) - 1]
    found = {}
    for baseline, label in pairs:
        if shared := sorted(study.groups[label].keys() & study.groups[baseline].keys()):
            sides = ([study.scores(side, game) for game in shared] for side in (label, baseline))
            chance = statistics.probability_of_improvement
            found[label, baseline] = (
                len(shared),
                statistics.bootstrap(chance, *sides, resamples=resamples),
            )
    return found


def _curve(
    study: Study, label: str, games: list[str], axis: int, resamples: int
) -> tuple[np.ndarray, Interval] | None:
    """Of the training scores, over the stretch that every run has covered."""
    runs = {game: [np.array(run.curve) for run in study.groups[label][game]] for game in games}
    every = [curve for curves in runs.values() for curve in curves]
    if not all(map(len, every)):
        return None
    first, last = max(c[0, axis] for c in every), min(c[-1, axis] for c in every)
    if first > last:
        return None
    places = np.linspace(first, last, STRETCHES)
    scores = [
        np.asarray(
            normalised(game, np.array([np.interp(places, c[:, axis], c[:, SCORE]) for c in curves]))
        )
        for game, curves in runs.items()
    ]  # each [seeds, places]
    intervals = [
        statistics.bootstrap(
            statistics.interquartile_mean, [game[:, index] for game in scores], resamples=resamples
        )
        for index in range(STRETCHES)
    ]
    return places, Interval(*np.transpose(intervals))


def _published_curves(study: Study, games: list[str]) -> dict[str, tuple[np.ndarray, Interval]]:
    found, seeds = {}, {game: max(map(len, study.on(game).values())) for game in games}
    for agent, curves in study.curves.items():
        if games and curves.keys() >= set(games):
            steps = np.unique(np.concatenate([curves[game].steps for game in games]))
            table = np.array([[curves[game].at(step) for step in steps] for game in games], float)
            known = np.isfinite(table).all(0)
            scores = [
                np.asarray(normalised(g, row[known, None].repeat(seeds[g], 1)))
                for g, row in zip(games, table, strict=True)
            ]
            if known.any():
                values = statistics.interquartile_mean(scores)
                found[agent] = steps[known], Interval(values, values, values)
    return found
