"""How the groups and baselines of a comparison fare over its games."""

import functools
import itertools
from typing import NamedTuple

import numpy as np

from pixelplay._report import statistics
from pixelplay._report.comparisons import Comparison
from pixelplay._report.groups import Groups
from pixelplay._report.scales import Scale
from pixelplay._report.statistics import Interval

_THRESHOLDS = 101
_MOST_COMPARED = 8  # groups, of which every pair is compared; past it, each with the first
_STATISTICS = {
    "IQM": statistics.interquartile_mean,
    "median": statistics.median,
    "mean": statistics.mean,
}


class Aggregates(NamedTuple):
    """Normalised statistics are over `games`, which all of their groups have played."""

    of: Comparison
    games: list[str]
    summaries: dict[str, dict[str, Interval]]  # by group or baseline, then by statistic
    thresholds: np.ndarray
    profiles: dict[str, Interval]
    improvements: dict[tuple[str, str], tuple[int, Interval]]  # with the number of games shared
    means: dict[tuple[str, str], Interval]  # of the raw score, by group and game
    notes: list[str]


def widest_games(groups: Groups, scale: Scale) -> list[str]:
    """The most scaled games that a group has, so that one small group does not shrink the set."""
    return max((sorted(games.keys() & scale.ends.keys()) for games in groups.values()), key=len)


def aggregate(comparison: Comparison, resamples: int) -> Aggregates:
    raw = {
        label: {game: comparison.scores(label, game) for game in games}
        for label, games in comparison.groups.items()
    }
    scale = comparison.scale
    games, notes = widest_games(comparison.groups, scale), []
    for label, points in comparison.published.items():
        # Once for each of our runs, because the count sets how much an IQM trims.
        raw[label] = {game: np.full(len(point.runs), point.score) for game, point in points.items()}
    scores: dict[str, statistics.Scores] = {}
    for label, each in raw.items():
        if games and not (lacking := ", ".join(game for game in games if game not in each)):
            scores[label] = [np.asarray(scale.normalised(game, each[game])) for game in games]
        elif each.keys() & scale.ends.keys():
            notes.append(f"{label} lacks {lacking}, so it is not in the normalised aggregates.")

    bootstrap = functools.partial(statistics.bootstrap, resamples=resamples)
    ours = {label: each for label, each in scores.items() if label in comparison.groups}
    everything = np.concatenate([[0, 1], *(game for each in ours.values() for game in each)])
    thresholds = np.linspace(everything.min() - 0.01, everything.max(), _THRESHOLDS)
    return Aggregates(
        of=comparison,
        games=games,
        summaries={
            label: {name: bootstrap(statistic, each) for name, statistic in _STATISTICS.items()}
            for label, each in scores.items()
        },
        thresholds=thresholds,
        profiles={
            label: bootstrap(functools.partial(statistics.profile, thresholds=thresholds), each)
            for label, each in ours.items()
        },
        improvements=_improvements(comparison, resamples),
        means={
            (label, game): bootstrap(statistics.mean, [seeds])
            for label, each in raw.items()
            for game, seeds in each.items()
        },
        notes=notes,
    )


def _improvements(
    comparison: Comparison, resamples: int
) -> dict[tuple[str, str], tuple[int, Interval]]:
    groups = comparison.groups
    pairs = itertools.combinations(groups, 2)
    found = {}
    for baseline, label in itertools.islice(
        pairs, len(groups) - 1 if len(groups) > _MOST_COMPARED else None
    ):
        if shared := sorted(groups[label].keys() & groups[baseline].keys()):
            sides = ([comparison.scores(side, g) for g in shared] for side in (label, baseline))
            probability = statistics.probability_of_improvement
            found[label, baseline] = (
                len(shared),
                statistics.bootstrap(probability, *sides, resamples=resamples),
            )
    return found
