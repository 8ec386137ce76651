"""What is in a report's tables."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from pixelplay._atari_names import anchors
from pixelplay._report.aggregates import Aggregates
from pixelplay._report.formats import Estimate, Table
from pixelplay._report.groups import Published, Study, normalised
from pixelplay._report.records import SCORE, Record
from pixelplay._report.statistics import Interval

_BOOTSTRAP = (
    "Intervals are 95%, by resampling seeds within each game; with one seed they have no width."
)


def build(study: Study, aggregates: Aggregates, metrics: Sequence[str]) -> list[Table]:
    cells = [(label, game, runs) for game in study.games for label, runs in study.on(game).items()]
    tables = [
        Table(
            "summary",
            "Scores",
            "A run's score is its last evaluation's mean or, where `scored_by` says training, the "
            "mean of its last training episodes. The mean, standard deviation and range are over "
            "seeds. Normalised, random play is 0 and human play is 1, by the scores that "
            f"DeepMind's dqn_zoo tabulates.{_credits(study)}",
            [row for game in study.games for row in _summaries(study, game)],
        ),
        _games(study, aggregates),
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
            "metrics",
            "Logged values",
            "Over seeds, of each run's mean in the last stretch of its steps.",
            [row for name in metrics for cell in cells if (row := _metric(name, *cell))],
        ),
        Table(
            "seeds", "Every run", "", [_run(*cell[:2], run) for cell in cells for run in cell[2]]
        ),
    ]
    return [table for table in tables if table.rows]


def _numbers(values: dict[str, Any]) -> dict[str, float | None]:
    return {name: None if value is None else float(value) for name, value in values.items()}


def _credits(study: Study) -> str:
    credits = "".join(f" {agent} is from {credit}." for agent, credit in study.credits.items())
    method = " A baseline is read at each run's step, on the straight line between its points."
    return credits and method + credits


def _games(study: Study, aggregates: Aggregates) -> Table:
    labels = [*study.groups, *study.published]
    names = {label: label for label in labels}
    if len(study.budgets()) > 1:  # so that no one takes a longer run for a better method
        for label, games in study.groups.items():
            names[label] += f" at {max(run.step for runs in games.values() for run in runs):,}"
    heading = "game"
    while heading in labels:
        heading += " "

    def row(name: str, found: dict[str, Interval]) -> dict[str, Any]:
        best = max(float(interval.value) for interval in found.values())
        cells: dict[str, Any] = {heading: name} | dict.fromkeys(names.values())
        for label, interval in found.items():
            value, low, high = map(float, interval)
            spread, is_best = high - low > 1e-12, value == best and len(found) > 1
            cells[names[label]] = Estimate(
                value, low if spread else None, high if spread else None, is_best
            )
        return cells

    means, summaries = aggregates.means, aggregates.summaries
    rows = [
        row(game, {label: means[label, game] for label in labels if (label, game) in means})
        for game in study.games
    ]
    below = [
        row(f"Normalised {name}", {label: each[name] for label, each in summaries.items()})
        for name in next(iter(summaries.values()), ())
    ]
    caption = f"The mean over seeds, with the highest in bold. {_BOOTSTRAP}"
    if study.published:
        caption += " A baseline's aggregates are over its games' means, not over its runs."
    return Table("games", "Games by methods", caption, rows + below, footer=len(below))


def _summaries(study: Study, game: str) -> list[dict[str, Any]]:
    rows = [_summary(label, game, runs) for label, runs in study.on(game).items()]
    published = {label: games[game] for label, games in study.published.items() if game in games}
    return rows + [_published(rows[0], label, point) for label, point in published.items()]


def _published(ours: dict[str, Any], label: str, point: Published) -> dict[str, Any]:
    same = {name: ours[name] for name in ("env", "random", "human")}
    figures = {"mean": point.score, "normalised": normalised(ours["env"], np.array(point.score))}
    own = {"group": label, "steps": point.step, "scored_by": "published"}
    return dict.fromkeys(ours) | same | _numbers(figures) | own


def _spread(values: np.ndarray) -> dict[str, Any]:
    spread = values.std(ddof=1) if len(values) > 1 else None
    return {"mean": values.mean(), "std": spread, "min": values.min(), "max": values.max()}


def _metric(name: str, label: str, game: str, runs: list[Record]) -> dict[str, Any] | None:
    values = np.array([run.metrics[name][-1][SCORE] for run in runs if name in run.metrics])
    if not len(values):
        return None
    cell = {"metric": name, "group": label, "env": game, "seeds": len(values)}
    return cell | _numbers(_spread(values))


def _summary(label: str, game: str, runs: list[Record]) -> dict[str, Any]:
    scores, ends = np.array([run.score for run in runs]), anchors(game) or (None, None)
    figures = {
        **_spread(scores),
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
