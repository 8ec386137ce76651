"""The aggregate statistics of Agarwal et al. 2021, with stratified bootstrap intervals.

Scores are a list with an array [..., seeds] for each game. Games may have different numbers of
seeds; each game still has the same weight.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

Scores = list[np.ndarray]
_AT_ONCE = 200_000  # scores drawn, so that memory does not grow with resamples times runs


class Interval(NamedTuple):
    """A statistic, and the ends of its 95% percentile interval."""

    value: np.ndarray
    low: np.ndarray
    high: np.ndarray


def mean(scores: Scores) -> np.ndarray:
    return np.mean([game.mean(-1) for game in scores], axis=0)


def median(scores: Scores) -> np.ndarray:
    """Over games, of the mean over seeds."""
    return np.median([game.mean(-1) for game in scores], axis=0)


def interquartile_mean(scores: Scores) -> np.ndarray:
    """The mean of all runs, less the lowest and the highest quarter of them, rounded down."""
    values = np.concatenate(scores, axis=-1)
    count = values.shape[-1]
    weights = np.concatenate([np.full(game.shape[-1], 1 / game.shape[-1]) for game in scores])
    order = values.argsort(-1)
    shares = weights[order] / len(scores)
    ends, cut = shares.cumsum(-1), count // 4 / count
    kept = ends.clip(cut, 1 - cut) - (ends - shares).clip(cut, 1 - cut)
    return (kept * np.take_along_axis(values, order, -1)).sum(-1) / kept.sum(-1)


def profile(scores: Scores, thresholds: np.ndarray) -> np.ndarray:
    """[..., thresholds]: the share of runs that score above each."""
    return np.mean([(game[..., None] > thresholds).mean(-2) for game in scores], axis=0)


def probability_of_improvement(first: Scores, second: Scores) -> np.ndarray:
    """That a run of `first` beats a run of `second` on a random game. A tie counts half."""
    return np.mean([_chance_to_beat(x, y) for x, y in zip(first, second, strict=True)], axis=0)


def _chance_to_beat(x: np.ndarray, y: np.ndarray) -> np.ndarray:
    """By Mann and Whitney's ranks, since a table of all pairs grows with the seeds' square."""

    def wins(first: np.ndarray, second: np.ndarray) -> np.ndarray:
        order = np.concatenate([first, second], -1).argsort(-1, kind="stable")
        is_second = order >= first.shape[-1]
        return (is_second.cumsum(-1) * ~is_second).sum(-1)

    return 0.5 + (wins(x, y) - wins(y, x)) / (2 * x.shape[-1] * y.shape[-1])


def bootstrap(statistic: Callable[..., np.ndarray], *samples: Scores, resamples: int) -> Interval:
    """Seeds are drawn again within each game. The draws are fixed, so a report repeats."""
    rng = np.random.default_rng(0)
    batch = max(1, _AT_ONCE // sum(len(game) for scores in samples for game in scores))
    values = []
    for done in range(0, resamples, batch):
        count = min(batch, resamples - done)
        drawn = [[rng.choice(game, (count, len(game))) for game in scores] for scores in samples]
        values.append(statistic(*drawn))
    ends = np.percentile(np.concatenate(values), [2.5, 97.5], axis=0)
    return Interval(statistic(*samples), *ends)
