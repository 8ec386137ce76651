"""The rows of a file of published scores, as people and spreadsheets save it."""

import csv
import functools
import io
import math
import re
import unicodedata
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from pixelplay._atari_names import anchors, find_rom
from pixelplay._errors import UsageError
from pixelplay._report import measures
from pixelplay._report.labels import game_named
from pixelplay._report.measures import Measure
from pixelplay._report.numbers import Notation

_OTHER_NAMES = {
    "env": "game",
    "environment": "game",
    "steps": "step",
    "mean": "score",
    "method": "agent",
    "algorithm": "agent",
    "algo": "agent",
}
_NEEDED = ("game", "step", "score")
_KNOWN = (*_NEEDED, "agent", "protocol", "seed", "scored_by")
_MISSING = re.compile(r"(?i)[-–—?.]*|#?n\.?/?a\.?|-?nan|null|none|<na>|missing")
TOTAL = re.compile(r"(?i)(.*\s)?(totals?|sum|mean|average|avg|median|std|overall)(:|\s.*)?")
_NUMBER = re.compile(r"(?i)[-+−–(]*[\d.,][\d\s.,'’e+-]*[km)]?")
# Units that change what a number means, which is not for us to guess at.
_SCALED = r"(?i)thousand|million|\b[km]\b|\d|%"
_WRONG_UNITS = {"step": _SCALED + "|frame|episode|epoch|iter", "score": _SCALED + "|norm|hns"}
_BELOW_A_THOUSAND = ("Skiing", "Pitfall", "PrivateEye")  # no other Atari game can score -1,000


class Row(NamedTuple):
    line: int
    agent: str
    game: str
    protocol: str
    measure: Measure | None
    seed: str
    step: float
    score: float
    others: dict[str, str]  # the columns that we do not know


def read(path: Path) -> list[Row]:
    """Those with a score."""
    lines = lines_of(path)
    first, separator = find_header(lines, _NEEDED)
    reader = csv.reader(lines[first:], delimiter=separator, skipinitialspace=True)
    line, rows = first + 1, []
    try:
        names = _column_names(next(reader, []))
        table: dict[int, dict[str, str]] = {}  # by line
        for cells in reader:
            line = first + reader.line_num
            if cells_by_name := _scored_cells(names, cells, is_first=not table):
                table[line] = cells_by_name
        steps, scores = ([row[name] for row in table.values()] for name in ("step", "score"))
        notation = Notation(separator, steps, scores)
        filled: dict[tuple[str, ...], bool] = {}
        for line, row in table.items():
            rows.append(_row(line, row, notation, path.stem))
            _require_filled(row, rows[-1], filled)
    except (ValueError, csv.Error) as problem:
        raise UsageError(f"{path}, line {line}: {problem}.") from None
    if not rows:
        raise UsageError(f"{path} has no row with a score.")
    return rows


def lines_of(path: Path) -> list[str]:
    try:
        return list(io.StringIO(path.read_text(encoding="utf-8-sig")))
    except UnicodeDecodeError:
        raise UsageError(f"{path} is not UTF-8 text. Save it as CSV UTF-8.") from None
    except OSError as error:
        raise UsageError(f"cannot read {path}: {error.strerror}.") from None


def clean(cell: str) -> str:
    return " ".join(re.sub("[\u200b\ufeff]", "", unicodedata.normalize("NFKC", cell)).split())


def _name_and_unit(cell: str) -> tuple[str, str]:
    found = re.fullmatch(r"(.*?) ?[(\[](.*)[)\]]", text := clean(cell).lower())
    name, unit = found.groups() if found else (text, "")
    return name.replace(" ", "_"), unit


def known_name(cell: str) -> str:
    name, _ = _name_and_unit(cell)
    return _OTHER_NAMES.get(name, name)


def _check_unit(column: str, unit: str) -> None:
    if column in _WRONG_UNITS and re.search(_WRONG_UNITS[column], unit):
        wanted = "the agent's steps" if column == "step" else "the game's own points"
        raise ValueError(f"`{column}` has the unit {unit!r}. Convert it to {wanted}")


def find_header(lines: list[str], needed: tuple[str, ...]) -> tuple[int, str]:
    """The first line with the most of our columns, and its separator. A title may be above it."""

    def headers() -> Iterator[tuple[int, int, str]]:
        for index, line in enumerate(lines[:50]):
            for separator in ",;\t":
                names = {known_name(cell.strip().strip('"')) for cell in line.split(separator)}
                yield len(names & set(needed)), index, separator

    return max(headers(), key=lambda header: header[0], default=(0, 0, ","))[1:]


def _column_names(header: list[str]) -> list[str]:
    given = [_name_and_unit(cell)[0] for cell in header]
    # pandas reads a second `score` as `score.1`.
    given = [stem if (stem := re.sub(r"[._]?\d+$", "", n)) in given else n for n in given]
    names = [n if _OTHER_NAMES.get(n) in given else _OTHER_NAMES.get(n, n) for n in given]
    if missing := [name for name in _NEEDED if name not in names]:
        raise ValueError(f"there is no column {', '.join(missing)}")
    for name in (name for name in _KNOWN if names.count(name) > 1):
        both = [repr(clean(cell)) for cell, n in zip(header, names, strict=True) if n == name]
        raise ValueError(f"two columns could be the {name}: {' and '.join(both)}. Keep one")
    for name, cell in zip(names, header, strict=True):
        _check_unit(name, _name_and_unit(cell)[1])
    return names


def _scored_cells(names: list[str], cells: list[str], is_first: bool) -> dict[str, str] | None:
    """Nothing for a row with no score, of units, of totals, or that repeats the header."""
    cells = list(map(clean, cells))
    if cells and re.match(r"#(?!\d|N/A)", cells[0]):  # a comment
        return None
    if any(cells[len(names) :]):
        raise ValueError("there are more cells than columns")
    row = dict.fromkeys(names, "") | dict(zip(names, cells, strict=False))
    labels = cells if _MISSING.fullmatch(row["game"]) else [row["game"], row["step"]]
    if any(map(TOTAL.fullmatch, labels)):
        return None
    if is_first and not any(_NUMBER.fullmatch(row[name]) for name in _WRONG_UNITS):
        for name in _WRONG_UNITS:
            _check_unit(name, row[name])
        return None
    is_header = all(known_name(row[name]) == name for name in _NEEDED)
    return None if is_header or _MISSING.fullmatch(row["score"]) else row


def _require_filled(cells: dict[str, str], row: Row, filled: dict[tuple[str, ...], bool]) -> None:
    """A blank may mean the cell above, as merged cells are saved, or a row of means."""
    for name in (name for name in ("agent", "protocol", "seed", "scored_by") if name in cells):
        key = name, row.game, "" if name == "agent" else row.agent
        if filled.setdefault(key, bool(cells[name])) != bool(cells[name]):
            raise ValueError(f"only some rows of {row.game} give the {name}. Fill it in on each")


def _row(line: int, cells: dict[str, str], notation: Notation, default_agent: str) -> Row:
    if not cells["game"]:
        raise ValueError("the game is missing")
    game = game_titled(cells["game"])
    if (step := notation.step(cells["step"])) < 0:
        raise ValueError(f"the step {cells['step']} is negative")
    return Row(
        line=line,
        agent=cells.get("agent") or default_agent,
        game=game,
        protocol=cells.get("protocol", "").lower().rstrip("."),
        measure=measures.parse(cells["scored_by"]) if cells.get("scored_by") else None,
        seed=cells.get("seed", ""),
        step=step,
        score=notation.score(cells["score"], *_bounds(game)),
        others={name: cell for name, cell in cells.items() if name not in _KNOWN},
    )


@functools.cache
def _bounds(game: str) -> tuple[float, float]:
    """Of a game's scores. Where a human has under 100 points, nobody has a thousand."""
    if not (ends := anchors(game)):
        return -math.inf, math.inf
    return -math.inf if game in _BELOW_A_THOUSAND else -999, 999 if abs(ends[1]) < 100 else math.inf


@functools.cache
def game_titled(name: str) -> str:
    """Papers print the cartridge's title: Montezuma's Revenge, Up and Down, Pitfall!"""
    title = re.sub(r"[^\w '/-]| 007$", "", name.lower().replace("’", "'").replace("&", "and"))
    shorter = re.sub(r"'s\b|(?<=montezuma)s", "", title).replace(" and ", " n ")
    return game_named(next(filter(find_rom, (name, title, shorter)), name))
