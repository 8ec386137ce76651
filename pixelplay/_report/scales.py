"""What puts the scores of different games on one scale: for each game, a 0 and a 1."""

import csv
import re
from pathlib import Path
from typing import NamedTuple

import numpy as np

from pixelplay._atari_names import anchors
from pixelplay._errors import UsageError
from pixelplay._report import baseline_files
from pixelplay._report.numbers import Notation

_COLUMNS = ("game", "low", "high")


class Scale(NamedTuple):
    ends: dict[str, tuple[float, float]]  # by game
    adjective: str
    definition: str
    end_names: tuple[str, str] = "low", "high"

    def normalised(self, game: str, scores: np.ndarray) -> np.ndarray | None:
        if game not in self.ends:
            return None
        low, high = self.ends[game]
        return (scores - low) / (high - low)


def scale_for(choice: str | None, scores: dict[str, list[float]]) -> tuple[Scale, list[str]]:
    """Of --normalise, from every run's score on each game; and notes on the games that it lacks."""
    if choice is None:
        ends = {game: found for game in scores if (found := anchors(game))}
        definition = (
            "random play is 0 and human play is 1, by the scores that DeepMind's dqn_zoo tabulates"
        )
        return Scale(ends, "human-normalised", definition, ("random", "human")), []
    if choice.lower().replace("-", "") == "minmax":
        ends = {game: (min(own), max(own)) for game, own in scores.items() if min(own) < max(own)}
        definition = "each game's worst run in this report is 0, and its best is 1"
        scale, cause = Scale(ends, "min-max normalised", definition), "all runs have one score on"
    else:
        path = Path(choice).expanduser()
        if not path.is_file():
            raise UsageError(f"--normalise takes minmax or a CSV file, and there is no {path}.")
        listed = _read(path)
        names = {game: (game.lower(), re.split(r"[/\\]", game.lower())[-1]) for game in scores}
        ends = {game: listed[n] for game in scores for n in reversed(names[game]) if n in listed}
        if not ends:
            raise UsageError(f"{path} has none of the runs' games: {', '.join(scores)}.")
        scale = Scale(ends, "normalised", f"0 and 1 are each game's low and high in {path.name}")
        cause = f"{path.name} lacks"
    lacking = ", ".join(game for game in scores if game not in ends)
    return scale, [f"{cause} {lacking}, which the normalised aggregates leave out."] * bool(lacking)


def _read(path: Path) -> dict[str, tuple[float, float]]:
    lines = baseline_files.lines_of(path)
    first, separator = baseline_files.find_header(lines, _COLUMNS)
    reader = csv.reader(lines[first:], delimiter=separator, skipinitialspace=True)
    line, table = first + 1, {}
    found: dict[str, tuple[float, float]] = {}
    try:
        names = [*map(baseline_files.known_name, next(reader, []))]
        if any(names.count(name) != 1 for name in _COLUMNS):
            raise ValueError("there must be one column each of game, low and high")
        for row in reader:
            line, cells = first + reader.line_num, [*map(baseline_files.clean, row)]
            if any(cells[len(names) :]):
                raise ValueError("there are more cells than columns")
            if any(cells) and not cells[0].startswith("#"):
                table[line] = [dict(zip(names, cells, strict=False)).get(n, "") for n in _COLUMNS]
        notation = Notation(separator, [], [cell for row in table.values() for cell in row[1:]])
        for line, (name, *cells) in table.items():  # noqa: B007
            low, high = (notation.score(cell, -np.inf, np.inf) for cell in cells)
            if low >= high:
                raise ValueError(f"the low of {name} must be below its high")
            if found.setdefault(baseline_files.game_titled(name).lower(), (low, high)) != (
                low,
                high,
            ):
                raise ValueError(f"{name} is given twice")
    except (ValueError, csv.Error) as problem:
        raise UsageError(f"{path}, line {line}: {problem}.") from None
    return found
