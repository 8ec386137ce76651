"""Published scores, ours or from the user's own file, and what they were at a given step."""

import functools
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from pixelplay._catalog.families import PROTOCOLS
from pixelplay._errors import UsageError, suggestion
from pixelplay._report import baseline_files, baseline_seeds
from pixelplay._report.baseline_files import Row
from pixelplay._report.baseline_seeds import SAME_STEP, by, same_steps
from pixelplay._report.measures import DOPAMINES, EVALUATIONS, Measure
from pixelplay._report.records import Record

_SHIPPED = Path(__file__).parents[1] / "baselines.csv"
_RULES = ("sticky", "noop_max", "fire_reset", "life_loss_terminal", "max_episode_frames")
_USUAL = {"frame_skip": 4, "full_action_space": False, "game_mode": None, "difficulty": None}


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
        return np.array([steps[same].mean() for same in same_steps(steps)])

    def of_seeds(self, steps: Sequence[float] | np.ndarray) -> np.ndarray:
        """[seeds, steps], with NaN beyond a seed's ends."""
        return np.array([_read_at(seed, np.asarray(steps, float)) for seed in self.seeds])

    def at(self, steps: Sequence[float] | np.ndarray) -> np.ndarray:
        """The mean of the seeds that cover each step, or NaN."""
        return np.ma.masked_invalid(self.of_seeds(steps)).mean(0).filled(np.nan)

    def departures(self, run: Record) -> dict[str, str] | None:
        """Its settings that a run does not have, or None if its protocol is not known."""
        if (rules := PROTOCOLS.get(self.protocol)) is None:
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
            own = by(baseline_files.read(path), lambda row: row.agent)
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
    return by(baseline_files.read(_SHIPPED), lambda row: row.agent)


def _shipped(agent: str) -> Baseline:
    return _baseline(_SHIPPED, _shipped_rows()[agent], _SOURCES[agent])


def _baseline(path: Path, rows: list[Row], source: _Source) -> Baseline:
    curves = []
    series = by(rows, lambda row: (row.game.lower(), row.protocol, row.measure or source.measure))
    for (game, protocol, measure), own in series.items():
        try:
            seeds = baseline_seeds.curves(own)
        except ValueError as problem:
            raise UsageError(f"{path} has {problem}") from None
        curves.append((game, Curve(protocol, source.rules, measure, seeds)))
    is_assumed = path != _SHIPPED and any(row.measure is None for row in rows)
    return Baseline(source.credit, curves, is_assumed)
