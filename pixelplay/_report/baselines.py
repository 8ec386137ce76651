"""Published scores, ours or from the user's own file, and what they were at a given step."""

import functools
import itertools
import re
from collections import defaultdict
from collections.abc import Callable, Hashable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from pixelplay import scripts
from pixelplay._errors import UsageError, suggestion
from pixelplay._report import baseline_files
from pixelplay._report.baseline_files import Row
from pixelplay._report.measures import DOPAMINES, EVALUATIONS, Measure
from pixelplay._report.records import Record

_SHIPPED = Path(__file__).parents[1] / "baselines.csv"
_RULES = ("sticky", "noop_max", "fire_reset", "life_loss_terminal", "max_episode_frames")
_USUAL = {"frame_skip": 4, "full_action_space": False, "game_mode": None, "difficulty": None}
_REMARKS = re.compile(r"|.*(note|comment|remark|source|date|time).*")  # columns that name no agent
SAME_STEP = 0.02  # a run passes its --steps by a little


class _Source(NamedTuple):
    credit: str
    measure: Measure
    rules: dict[str, Any]  # in which it departs from the protocol that its rows name


_SOURCES = {
    "dopamine-dqn": _Source(
        "Dopamine's JAX DQN, with Adam and squared error (google/dopamine, Apache-2.0)",
        DOPAMINES,
        {},
    ),
    "dopamine-rainbow": _Source(
        "Dopamine's JAX Rainbow (google/dopamine, Apache-2.0)", DOPAMINES, {}
    ),
    "btr": _Source(
        "Beyond the Rainbow (Clark et al. 2025, MIT): 100 episodes, with 30 no-ops and epsilon "
        "0.01, on one to three seeds",
        EVALUATIONS,
        {"noop_max": 30, "eval_epsilon": 0.01},
    ),
    "bbf": _Source(
        "BBF at 2 updates a step (Schwarzer et al. 2023, Apache-2.0): 100 episodes, with 30 "
        "no-ops, on 12 to 18 runs for each budget; lost lives end its returns",
        EVALUATIONS,
        {"noop_max": 30, "life_loss_terminal": True},
    ),
}


class Curve(NamedTuple):
    protocol: str
    rules: dict[str, Any]  # its own, over the protocol's
    measure: Measure
    seeds: list[np.ndarray]  # each [points, step and score]

    @property
    def steps(self) -> np.ndarray:
        steps = np.unique(np.concatenate([seed[:, 0] for seed in self.seeds]))
        return np.array([steps[same].mean() for same in _same_steps(steps)])

    def of_seeds(self, steps: Sequence[float] | np.ndarray) -> np.ndarray:
        """[seeds, steps], with NaN beyond a seed's ends."""
        return np.array([_read_at(seed, np.asarray(steps, float)) for seed in self.seeds])

    def at(self, steps: Sequence[float] | np.ndarray) -> np.ndarray:
        """The mean of the seeds that cover each step, or NaN."""
        return np.ma.masked_invalid(self.of_seeds(steps)).mean(0).filled(np.nan)

    def departures(self, run: Record) -> dict[str, str] | None:
        """Its settings that a run does not have, or None if its protocol is not known."""
        if (rules := scripts.envs.PROTOCOLS.get(self.protocol)) is None:
            return None
        wanted = {name: rules[name] for name in _RULES} | _USUAL | self.rules
        spelt = {name: "null" if v is None else str(v).lower() for name, v in wanted.items()}
        return {name: text for name, text in spelt.items() if run.settings.get(name, text) != text}


def _read_at(seed: np.ndarray, wanted: np.ndarray) -> np.ndarray:
    """On the straight line between its points, but a step that is all but a point's is that."""
    steps, scores = seed.T
    after = np.searchsorted(steps, wanted)
    low, high = (after - 1).clip(0), after.clip(max=len(steps) - 1)
    nearest = np.where(wanted - steps[low] < steps[high] - wanted, low, high)
    miss, gap = np.abs(steps[nearest] - wanted), steps[high] - steps[low]
    is_close = miss <= SAME_STEP * np.maximum(wanted, steps[nearest])
    between = np.interp(wanted, steps, scores, left=np.nan, right=np.nan)
    return np.where(is_close & ((gap == 0) | (miss < gap / 10)), scores[nearest], between)


def _same_steps(steps: np.ndarray) -> list[slice]:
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


class Baseline(NamedTuple):
    credit: str
    curves: list[tuple[str, Curve]]  # by game, one for each protocol and measure
    is_assumed: bool  # to be of evaluations, for want of a column that says

    @property
    def measures(self) -> list[Measure]:
        return sorted({curve.measure for _, curve in self.curves})

    def on(self, game: str) -> list[Curve]:
        return [curve for name, curve in self.curves if name.lower() == game.lower()]

    def beside(self, game: str, run: Record, measure: Measure) -> Curve | None:
        """Of the curves that reach the run's step, that whose protocol is nearest to its own."""
        return min(
            (curve for curve in self.on(game) if curve.measure == measure),
            key=lambda curve: (np.isnan(curve.at([run.step])[0]), len(curve.departures(run) or ())),
            default=None,
        )


def load(names: Sequence[str]) -> dict[str, Baseline]:
    """Each is an agent that we ship, `all` of those, or a file."""
    found: dict[str, Baseline] = {}
    for name in dict.fromkeys(names):
        path = Path(name).expanduser()
        if name in (*_SOURCES, "all"):
            more = {agent: _shipped(agent) for agent in (_SOURCES if name == "all" else [name])}
        elif path.is_file():
            source = _Source(f"from {path.name}", EVALUATIONS, {})
            own = _by(baseline_files.read(path), lambda row: row.agent)
            more = {agent: _baseline(path, rows, source) for agent, rows in own.items()}
        else:
            raise UsageError(
                f"--baseline: {name} is neither a file nor one of all, {', '.join(_SOURCES)}."
                f"{suggestion(name, _SOURCES)}"
            )
        for agent in (a for a in more if a in found and found[a].credit != more[a].credit):
            raise UsageError(f"--baseline gives two agents the name {agent}. Change one in {name}.")
        found |= more
    return found


@functools.cache
def _shipped_rows() -> dict[str, list[Row]]:
    return _by(baseline_files.read(_SHIPPED), lambda row: row.agent)


def _shipped(agent: str) -> Baseline:
    return _baseline(_SHIPPED, _shipped_rows()[agent], _SOURCES[agent])


def _by(rows: list[Row], key: Callable[[Row], Hashable]) -> dict[Any, list[Row]]:
    pieces = defaultdict(list)
    for row in rows:
        pieces[key(row)].append(row)
    return pieces


def _baseline(path: Path, rows: list[Row], source: _Source) -> Baseline:
    curves = []
    series = _by(rows, lambda row: (row.game.lower(), row.protocol, row.measure or source.measure))
    for (game, protocol, measure), own in series.items():
        try:
            seeds = [_points(seed) for seed in _seeds(own)]
        except ValueError as problem:
            raise UsageError(f"{path} has {problem}") from None
        curves.append((game, Curve(protocol, source.rules, measure, seeds)))
    is_assumed = path != _SHIPPED and any(row.measure is None for row in rows)
    return Baseline(source.credit, curves, is_assumed)


def _seeds(rows: list[Row]) -> list[list[Row]]:
    """Of one agent on one game, unless some column suggests that they are several agents'."""
    if "run" in rows[0].others and not any(row.seed for row in rows):
        rows = [row._replace(seed=row.others["run"]) for row in rows]
        # Only a count tells seeds from agents: 2, run 2 or dqn/seed-2, but not C51 or lr0.1.
        count = r"(?i)(^s?|seed|run)[\W_]*\d+$"
        names = {re.sub(count, "", seed): seed for seed in _seeds_apart(rows)}
        if len(names) > 1:
            first, second, *_ = names.values()
            raise ValueError(
                f"{first!r} and {second!r} in its column `run`, which could be agents or seeds. "
                "Call the column `agent`, or `seed` to average them."
            )
    seeds = list(_seeds_apart(rows).values())
    for name in itertools.filterfalse(_REMARKS.fullmatch, rows[0].others):
        _require_one_agent([row for seed in seeds for row in seed], name)
    return seeds


def _seeds_apart(rows: list[Row]) -> dict[str, list[Row]]:
    """Less the rows that sum the others up."""
    seeds = _by(rows, lambda row: row.seed)
    sums = [seed for seed in seeds if seed.lower() == "all" or baseline_files.TOTAL.fullmatch(seed)]
    return {seed: own for seed, own in seeds.items() if seed not in sums} or seeds


def _require_one_agent(rows: list[Row], column: str) -> None:
    """Words that change along a curve are remarks, but words over the same steps are rivals."""
    worded = [row for row in rows if re.search(r"[^\W\d_]{2}", row.others[column])]
    kinds = _by(worded, lambda row: re.sub(r"[\W\d_]", "", row.others[column].lower())).values()
    spans = sorted((min(r.step for r in own), max(r.step for r in own), own[0]) for own in kinds)
    for (_, end, first), (start, _, second) in itertools.pairwise(spans):
        if start <= end * (1 + SAME_STEP / 2):
            raise ValueError(
                f"{first.others[column]!r} and {second.others[column]!r} in its column `{column}` "
                f"for {first.game}, on lines {first.line} and {second.line}. If they are agents, "
                "call the column `agent`; if they are seeds, `seed`; otherwise delete it."
            )


def _points(rows: list[Row]) -> np.ndarray:
    """A seed's. In a file that names no seeds, the rows of one step are those."""
    rows = sorted(rows, key=lambda row: row.step)
    steps, points = np.array([row.step for row in rows]), []
    if rows[0].seed:
        alike = list(_by(rows, lambda row: row.step).values())
    else:
        alike = [rows[same] for same in _same_steps(steps)]
    for first, *others in alike:
        for row in others:
            names = itertools.filterfalse(_REMARKS.fullmatch, row.others)
            other = next((name for name in names if row.others[name] != first.others[name]), None)
            if other or (row.seed and row.score != first.score):
                raise ValueError(
                    f"two scores for {row.game} at step {row.step:,}, on lines {first.line} and "
                    f"{row.line}, {f'of another {other}' if other else 'of one seed'}. Tell them "
                    "apart in a column `agent`, or in `seed` to average them."
                )
        points.append(np.mean([(row.step, row.score) for row in (first, *others)], axis=0))
    return np.array(points)
