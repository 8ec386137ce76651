"""One agent's rows on one game, as the curves of its seeds. What cannot be told is refused."""

import itertools
import re
from collections import defaultdict
from collections.abc import Callable, Hashable
from typing import Any

import numpy as np

from pixelplay._report.baseline_files import TOTAL, Row

SAME_STEP = 0.02  # a run passes its --steps by a little
# Any other column may name an agent, so a name that is missing here costs only a refusal.
_CLOCKS = r"(\w+_)?(date|time|timestamp|seconds|minutes|hours)"
_REMARKS = re.compile(
    rf"{_CLOCKS}|(note|comment|remark|run|episode|frame)s|note|comment|remark|n"
    r"|(score_)?(std|sd|stdev|stderr|sem|min|max|median)"
)
# Only a count tells seeds from agents: 2, run 2 or dqn/seed-2, but not C51 or lr0.1.
_COUNT = r"(?i)(^s?|seed|run)[\W_]*\d+$"


def by(rows: list[Row], key: Callable[[Row], Hashable]) -> dict[Any, list[Row]]:
    pieces = defaultdict(list)
    for row in rows:
        pieces[key(row)].append(row)
    return pieces


def same_steps(steps: np.ndarray) -> list[slice]:
    """Of sorted steps, those that mean one step: seeds stop a little apart, far from the rest."""
    cuts = [0, *np.flatnonzero(np.diff(steps) > SAME_STEP / 2 * steps[1:]) + 1, len(steps)]
    found = []
    for first, end in itertools.pairwise(cuts):
        room = steps[first] - (steps[first - 1] if first else 0)
        if steps[end - 1] - steps[first] <= min(room / 10, SAME_STEP * steps[first]):
            found.append(slice(first, end))
        else:  # a dense curve
            edges = [first, *np.flatnonzero(np.diff(steps[first:end])) + first + 1, end]
            found += itertools.starmap(slice, itertools.pairwise(edges))
    return found


def curves(rows: list[Row]) -> list[np.ndarray]:
    """Each [points, step and score]. A ValueError says what the file has that is in doubt."""
    column = "seed"
    if "run" in rows[0].others and not any(row.seed for row in rows):
        column, rows = "run", [row._replace(seed=row.others["run"]) for row in rows]
    rows = [
        row for row in rows if not (row.seed.lower() == "all" or TOTAL.fullmatch(row.seed))
    ] or rows
    seeds = by(rows, lambda row: row.seed)
    _require_counts(list(seeds), column)
    places = _places(rows)
    for name in itertools.filterfalse(_REMARKS.fullmatch, rows[0].others):
        _require_one_agent(rows, name, places)
    found = list(map(_points, seeds.values()))
    if not rows[0].seed:
        _require_one_curve(rows, places, found[0][:, 0])
    return found


def _places(rows: list[Row]) -> dict[float, int]:
    """For each step, its place among those that differ by more than seeds' do."""
    steps = np.unique([row.step for row in rows])
    return {step: place for place, same in enumerate(same_steps(steps)) for step in steps[same]}


def _require_counts(seeds: list[str], column: str) -> None:
    """Seeds differ only in a number. Any other name may be an agent's, or a statistic's."""
    names: dict[str, str] = {}
    for seed in seeds:
        names.setdefault(re.sub(_COUNT if column == "run" else r"\d+", "", seed), seed)
    if len(names) > 1:
        first, second, *_ = names.values()
        raise ValueError(
            f"{first!r} and {second!r} in its column `{column}`, which could be agents or seeds, "
            "or a statistic of them. Name agents in a column `agent`, number seeds in `seed`, "
            "and delete the rows of statistics."
        )


def _is_index(rows: list[Row], column: str) -> bool:
    """As pandas writes one."""
    cells = [row.others[column] for row in rows]
    is_unnamed = re.fullmatch(r"|unnamed:_\d+", column)
    return bool(is_unnamed) and all(map(str.isdigit, cells)) and len(set(cells)) == len(cells)


def _require_one_agent(rows: list[Row], column: str, places: dict[float, int]) -> None:
    """Values that follow each other along a curve are remarks, but over the same steps rivals."""
    if _is_index(rows, column):
        return
    count = _COUNT if column == "run" else "^$"
    kinds = by(rows, lambda row: re.sub(count, "", row.others[column])).values()
    steps = ([places[row.step] for row in own] for own in kinds)
    spans = sorted((min(at), max(at), own[0]) for at, own in zip(steps, kinds, strict=True))
    for (_, end, first), (start, _, second) in itertools.pairwise(spans):
        if start <= end:
            raise ValueError(
                f"{first.others[column]!r} and {second.others[column]!r} in its column `{column}`, "
                f"so line {second.line} may be of another {column or 'agent'} than line "
                f"{first.line} on {first.game}. If they are agents, call the column `agent`; if "
                "they are seeds, `seed`; otherwise delete it."
            )


def _require_one_curve(rows: list[Row], places: dict[float, int], steps: np.ndarray) -> None:
    """Unnamed seeds are averaged where they share their steps. Otherwise they would zigzag."""
    passes: list[list[int]] = []  # each time that the file goes up through the steps
    for place in (places[row.step] for row in rows):
        if not passes or place < passes[-1][-1]:
            passes.append([])
        passes[-1].append(place)
    stretches = (set(each) for each in passes if each[0] < each[-1])
    interleaved = any(
        max(min(one), min(other)) <= place <= min(max(one), max(other))
        for one, other in itertools.pairwise(stretches)
        for place in one ^ other
    )
    gaps = np.diff(steps)  # which alternate between short and long, if such seeds are sorted
    short = (gaps < np.ptp(steps) / len(steps) / 4) & (gaps < SAME_STEP * steps[1:])
    if interleaved or (short.sum() > 2 and short.mean() > 1 / 3):
        raise ValueError(
            f"rows for {rows[0].game} that could be one curve, or several seeds' at different "
            "steps. Add a column `seed`, with one number throughout if it is one curve."
        )


def _points(rows: list[Row]) -> np.ndarray:
    """A seed's. In a file that names no seeds, the rows of one step are those."""
    rows = sorted(rows, key=lambda row: row.step)
    steps, points = np.array([row.step for row in rows]), []
    if rows[0].seed:
        alike = list(by(rows, lambda row: row.step).values())
    else:
        alike = [rows[same] for same in same_steps(steps)]
    names = [n for n in rows[0].others if not (re.fullmatch(_CLOCKS, n) or _is_index(rows, n))]
    for first, *others in alike:
        for row in others:
            other = next((name for name in names if row.others[name] != first.others[name]), None)
            if other or (row.seed and row.score != first.score):
                raise ValueError(
                    f"two scores for {row.game} at step {row.step:,}, on lines {first.line} and "
                    f"{row.line}, {f'of another {other}' if other else 'of one seed'}. Tell them "
                    "apart in a column `agent`, or in `seed` to average them."
                )
        points.append(np.mean([(row.step, row.score) for row in (first, *others)], axis=0))
    return np.array(points)
