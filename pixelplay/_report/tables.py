"""What is in a report's tables."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from pixelplay._report.aggregates import Aggregates
from pixelplay._report.comparisons import Comparison, Published
from pixelplay._report.formats import Estimate, Table
from pixelplay._report.gaps import DEFINITION, Gap
from pixelplay._report.groups import Study, same_step
from pixelplay._report.measures import EVALUATIONS
from pixelplay._report.records import SCORE, Record
from pixelplay._report.scales import Scale
from pixelplay._report.statistics import Interval

_BOOTSTRAP = (
    "Intervals are 95%, by resampling seeds within each game; with one seed they have no width."
)


def build(
    study: Study, results: list[Aggregates], gaps: list[Gap], metrics: Sequence[str], resamples: int
) -> list[Table]:
    cells = [(label, game, runs) for game in study.games for label, runs in study.on(game).items()]
    comparisons = [aggregates.of for aggregates in results]
    tables = [
        *(table for aggregates in results for table in _of_one_score(aggregates)),
        Table(
            "held-out",
            "Held-out games",
            f"Means over seeds. {DEFINITION} {_BOOTSTRAP}",
            [gap.row(resamples) for gap in gaps],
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
            "seeds",
            "Every run",
            "`score` is a run's last evaluation or, where `scored_by` says training, the mean of "
            "its last training episodes.",
            [_run(*cell[:2], run, comparisons) for cell in cells for run in cell[2]],
        ),
    ]
    return [table for table in tables if table.rows]


def _of_one_score(aggregates: Aggregates) -> list[Table]:
    comparison = aggregates.of
    method = " A baseline is read at each run's step, on the straight line between its points."
    summary = Table(
        "summary",
        "Scores",
        "The mean, standard deviation and range are over seeds. "
        f"Normalised, {comparison.scale.definition}." + method * bool(comparison.published),
        _with_longest([row for game in comparison.games for row in _summaries(comparison, game)]),
    )
    normalised_aggregates = Table(
        "aggregates",
        f"{comparison.scale.adjective.capitalize()} aggregates",
        f"Over {', '.join(aggregates.games)}. IQM is the interquartile mean. "
        f"Normalised, {comparison.scale.definition}. {_BOOTSTRAP}",
        [
            {"group": comparison.heading(label), "statistic": name} | _numbers(interval._asdict())
            for label, intervals in aggregates.summaries.items()
            for name, interval in intervals.items()
        ],
    )
    improvement = Table(
        "improvement",
        "Probability of improvement",
        "The probability that a run of the group beats a run of the baseline, on one of the games "
        f"that both have played. {_BOOTSTRAP}",
        [
            {"group": comparison.heading(label), "baseline": comparison.heading(baseline)}
            | {"games": games}
            | _numbers(interval._asdict())
            for (label, baseline), (games, interval) in aggregates.improvements.items()
        ],
    )
    return [
        table._replace(
            name=table.name + comparison.suffix,
            title=f"{table.title}: {comparison.scored_by}",
            footnote=comparison.footnote + table.footnote,
            scored_by="" if table is summary else comparison.scored_by,
        )
        for table in (summary, _games(aggregates), normalised_aggregates, improvement)
    ]


def _numbers(values: dict[str, Any]) -> dict[str, float | None]:
    return {name: None if value is None else float(value) for name, value in values.items()}


def _games(aggregates: Aggregates) -> Table:
    comparison = aggregates.of
    labels = [*comparison.groups, *comparison.published]
    names = {label: comparison.heading(label) for label in labels}
    heading = "game"
    while heading in labels:
        heading += " "

    def row(name: str, games: list[str], found: dict[str, Interval]) -> dict[str, Any]:
        cells: dict[str, Any] = {heading: name} | dict.fromkeys(names.values())
        for label, interval in found.items():
            value, low, high = map(float, interval)
            rivals = [
                float(theirs.value)
                for other, theirs in found.items()
                if other != label and comparison.are_alike(label, other, games)
            ]
            spread, is_best = high - low > 1e-12, bool(rivals) and value >= max(rivals)
            cells[names[label]] = Estimate(
                value, low if spread else None, high if spread else None, is_best
            )
        return cells

    means, summaries, over = aggregates.means, aggregates.summaries, aggregates.games
    rows = [
        row(game, [game], {label: means[label, game] for label in labels if (label, game) in means})
        for game in comparison.games
    ]
    below = [
        row(f"Normalised {name}", over, {label: each[name] for label, each in summaries.items()})
        for name in next(iter(summaries.values()), ())
    ]
    caption = (
        "The mean over seeds. Bold is the highest of those with the same kind of score at the "
        f"same steps. {_BOOTSTRAP}"
    )
    if comparison.published:
        caption += " A baseline's aggregates are over its games' means, not over its runs."
    footnote = f" The aggregates are over {', '.join(over)}." if 0 < len(over) < len(rows) else ""
    return Table("games", "Games by methods", caption, rows + below, len(below), footnote)


def _summaries(comparison: Comparison, game: str) -> list[dict[str, Any]]:
    scale = comparison.scale
    rows = [_summary(scale, label, game, runs) for label, runs in comparison.on(game).items()]
    published = comparison.published.items()
    return rows + [
        _published(scale, label, game, own[game]) for label, own in published if game in own
    ]


def _with_longest(rows: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """`steps` is the shortest seed's. The longest one's is shown only if some row needs it."""
    if all(same_step(row["steps"], row["max_steps"]) for row in rows):
        return [{name: row[name] for name in row if name != "max_steps"} for row in rows]
    return rows


def _published(scale: Scale, label: str, game: str, point: Published) -> dict[str, Any]:
    ours = _summary(scale, label, game, point.runs)
    same = {name: ours[name] for name in ("group", "env", *scale.end_names, "steps", "max_steps")}
    figures = {"mean": point.score, "normalised": scale.normalised(game, np.array(point.score))}
    scored_by = {"scored_by": f"published {ours['scored_by']}"}
    return dict.fromkeys(ours) | same | _numbers(figures) | scored_by


def _spread(values: np.ndarray) -> dict[str, Any]:
    spread = values.std(ddof=1) if len(values) > 1 else None
    return {"mean": values.mean(), "std": spread, "min": values.min(), "max": values.max()}


def _metric(name: str, label: str, game: str, runs: list[Record]) -> dict[str, Any] | None:
    values = np.array([run.metrics[name][-1][SCORE] for run in runs if name in run.metrics])
    if not len(values):
        return None
    cell = {"metric": name, "group": label, "env": game, "seeds": len(values)}
    return cell | _numbers(_spread(values))


def _summary(scale: Scale, label: str, game: str, runs: list[Record]) -> dict[str, Any]:
    scores, ends = np.array([run.score for run in runs]), scale.ends.get(game, (None, None))
    figures = {
        **_spread(scores),
        "normalised": scale.normalised(game, scores.mean()),
        **dict(zip(scale.end_names, ends, strict=True)),
    }
    return {
        "group": label,
        "env": game,
        "seeds": len(runs),
        **_numbers(figures),
        "steps": min(run.step for run in runs),
        "scored_by": " and ".join(sorted({run.scored_by for run in runs})),
        "unfinished": sum(not run.finished for run in runs) or None,
        "max_steps": max(run.step for run in runs),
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


def _run(label: str, game: str, run: Record, comparisons: list[Comparison]) -> dict[str, Any]:
    others = (c.measure for c in comparisons if c.measure and c.measure != EVALUATIONS)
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
        **{str(measure): measure.score(run) for measure in others},
    }
