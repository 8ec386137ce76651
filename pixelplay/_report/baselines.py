"""Published scores, ours or from the user's own file, and what they were at a given step."""

import csv
import math
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from pixelplay import scripts
from pixelplay._errors import UsageError, suggestion
from pixelplay._report.labels import game_named
from pixelplay._report.records import Record
from pixelplay._settings.fields import parse_number

_SHIPPED = Path(__file__).parents[1] / "baselines.csv"
_DOPAMINE = "Dopamine (Castro et al. 2018, Apache-2.0): training episodes of the last 250k steps"
_CREDITS = {
    "dopamine-dqn": _DOPAMINE,
    "dopamine-rainbow": _DOPAMINE,
    "btr": "Clark et al. 2025 (MIT): 100 evaluation episodes, seemingly of one seed",
    "bbf": "Schwarzer et al. 2023 (Apache-2.0): 100 evaluation episodes, a run for each budget",
}
_OTHER_NAMES = {
    "env": "game",
    "steps": "step",
    "mean": "score",
    "method": "agent",
    "algorithm": "agent",
    "run": "seed",
}
_NEEDED = ("game", "step", "score")
_RULES = ("sticky", "noop_max", "fire_reset", "life_loss_terminal", "max_episode_frames")
_USUAL = {"frame_skip": 4, "full_action_space": False, "game_mode": None, "difficulty": None}
SAME_STEP = 0.02  # a run passes its --steps by a little


class Curve(NamedTuple):
    protocol: str
    steps: np.ndarray
    scores: np.ndarray

    def at(self, step: float) -> float | None:
        """On the straight line between its points, and nothing beyond its ends."""
        nearest = int(np.abs(self.steps - step).argmin())
        if math.isclose(self.steps[nearest], step, rel_tol=SAME_STEP):
            return float(self.scores[nearest])
        inside = self.steps[0] < step < self.steps[-1]
        return float(np.interp(step, self.steps, self.scores)) if inside else None

    def departures(self, run: Record) -> list[str] | None:
        """The settings in which a run's rules differ, or None if these are not known."""
        if (rules := scripts.envs.PROTOCOLS.get(self.protocol)) is None:
            return None
        wanted = {name: rules[name] for name in _RULES} | _USUAL
        spelt = {name: "null" if v is None else str(v).lower() for name, v in wanted.items()}
        return [name for name, text in spelt.items() if run.settings.get(name, text) != text]


class Baseline(NamedTuple):
    credit: str
    games: dict[str, list[Curve]]  # one for each protocol

    def beside(self, game: str, run: Record) -> Curve:
        """Of the curves that reach the run's step, that whose protocol is nearest to its own."""
        return min(
            self.games[game],
            key=lambda curve: (curve.at(run.step) is None, len(curve.departures(run) or ())),
        )


def load(names: Sequence[str]) -> dict[str, Baseline]:
    """Each is an agent that we ship, `all` of those, or a file."""
    found: dict[str, Baseline] = {}
    for name in dict.fromkeys(names):
        path = Path(name).expanduser()
        if name in (*_CREDITS, "all"):
            shipped = _read(_SHIPPED)
            agents = _CREDITS if name == "all" else [name]
            more = {agent: Baseline(_CREDITS[agent], shipped[agent]) for agent in agents}
        elif path.is_file():
            more = {agent: Baseline(path.name, games) for agent, games in _read(path).items()}
        else:
            raise UsageError(
                f"--baseline: {name} is neither a file nor one of all, {', '.join(_CREDITS)}."
                f"{suggestion(name, _CREDITS)}"
            )
        for agent in (a for a in more if a in found and found[a].credit != more[a].credit):
            raise UsageError(f"--baseline gives two agents the name {agent}. Change one in {name}.")
        found |= more
    return found


def _read(path: Path) -> dict[str, dict[str, list[Curve]]]:
    """Rows of the same step, such as seeds, are averaged."""
    scores: dict[tuple[str, str, str], dict[float, list[float]]] = defaultdict(dict)
    firsts: dict[tuple[object, ...], dict[str, str]] = {}
    for row, step, score in _rows(path):
        key = (
            row.get("agent") or path.stem,
            game_named(row["game"]),
            row.get("protocol", "").lower(),
        )
        first = firsts.setdefault((*key, step, row.get("seed")), row)
        for name in (name for name in row if row[name] != first[name] and name not in _NEEDED):
            raise UsageError(
                f"{path} has two scores for {key[1]} at step {step:,}, of another {name}. "
                "Tell them apart in a column `agent`, or in `seed` to average them."
            )
        scores[key].setdefault(step, []).append(score)
    if not scores:
        raise UsageError(f"{path} has no row with a score.")
    agents: dict[str, dict[str, list[Curve]]] = defaultdict(lambda: defaultdict(list))
    for (agent, game, protocol), by_step in scores.items():
        steps = sorted(by_step)
        means = [np.mean(by_step[step]) for step in steps]
        agents[agent][game].append(Curve(protocol, np.array(steps), np.array(means)))
    return {agent: dict(games) for agent, games in agents.items()}


def _rows(path: Path) -> Iterator[tuple[dict[str, str], float, float]]:
    try:
        lines = path.read_text(encoding="utf-8-sig").splitlines(keepends=True)
    except UnicodeDecodeError:
        raise UsageError(f"{path} is not UTF-8 text. Save it as CSV UTF-8.") from None
    except OSError as error:
        raise UsageError(f"cannot read {path}: {error.strerror}.") from None
    # Excel may name its separator in a line of its own.
    first = next((i for i, line in enumerate(lines) if not re.match(r'"?sep=|[\s,;]*$', line)), 0)
    separator = max(",;\t", key="".join(lines[first : first + 1]).count)
    reader = csv.reader(lines[first:], delimiter=separator)
    try:
        names = [name.strip().lower() for name in next(reader, [])]
        names = [
            name if _OTHER_NAMES.get(name) in names else _OTHER_NAMES.get(name, name)
            for name in names
        ]
        if missing := [name for name in _NEEDED if name not in names]:
            raise ValueError(f"there is no column {', '.join(missing)}")
        for cells in reader:
            if any(map(str.strip, cells[len(names) :])):
                raise ValueError("there are more cells than columns")
            row = dict.fromkeys(names, "") | dict(zip(names, map(str.strip, cells), strict=False))
            if row["score"] and not row["game"]:
                raise ValueError("the game is missing")
            if row["score"]:
                step = _number(row["step"], separator, whole=True)
                yield row, step, _number(row["score"], separator, whole=False)
    except (ValueError, csv.Error) as problem:
        raise UsageError(f"{path}, line {first + reader.line_num}: {problem}.") from None


def _number(cell: str, separator: str, whole: bool) -> float:
    """As a spreadsheet shows it, in a language with a decimal point or a decimal comma."""
    text = re.sub(r"[\s'’](?=\d{3}(?!\d))", "", cell).replace("−", "-")
    if grouped := re.fullmatch(r"-?[1-9]\d{0,2}([.,])\d{3}(\1\d{3})*((?!\1)[.,]\d+)?", text):
        mark = grouped[1]
        if whole or grouped[2] or grouped[3] or separator == mark == ",":
            text = text.replace(mark, "")
        elif separator + mark in (";.", "\t,"):
            raise ValueError(f"{cell} has two readings; save it without separators of thousands")
    try:
        return parse_number(text.replace(",", "."), whole)
    except ValueError:
        raise ValueError(f"expected a number, and found {cell!r}") from None
