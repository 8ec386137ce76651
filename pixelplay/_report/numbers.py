"""Numbers as a spreadsheet shows them, in a language with a decimal point or a decimal comma."""

import re
from collections.abc import Iterable

from pixelplay._settings.fields import parse_number

_TWO_READINGS = re.compile(r"[-+]?[1-9]\d{0,2}([.,])\d{3}")
_GROUPED = re.compile(r"[-+]?[1-9]\d{0,2}([.,])(?:\d{2,3}\1)*\d{3}(?:(?!\1)[.,]\d+)?")
_FRACTION = re.compile(r"[-+]?\d*([.,])\d+(?:e[-+]?\d+|[km])?", re.IGNORECASE)
_OTHER = {".": ",", ",": "."}
# What a mark is by custom, in a file with this separator that shows nothing else.
_DECIMAL_MARK = {",,": ".", ",.": ".", ";,": ",", "\t.": "."}


def _plain(cell: str) -> str:
    text = re.sub(r"(?<=\d)[\s'’](?=\d{3}(?!\d))", "", cell)
    text = re.sub(r"^[-−–]\s*", "-", text)
    return re.sub(r"^\((\d[\d.,]*)\)$", r"-\1", text)  # an accountant's minus


def _decimal_mark(text: str) -> str | None:
    """The one that a number proves by itself."""
    if _TWO_READINGS.fullmatch(text):
        return None
    if grouped := _GROUPED.fullmatch(text):
        return _OTHER[grouped[1]]
    return fraction[1] if (fraction := _FRACTION.fullmatch(text)) else None


class Notation:
    """A file's. `1.234` has two readings, so its other numbers have to settle which it is."""

    def __init__(self, separator: str, steps: Iterable[str], scores: Iterable[str]) -> None:
        steps, scores = list(map(_plain, steps)), list(map(_plain, scores))
        self._separator = separator
        self._proven = {mark: text for text in steps + scores if (mark := _decimal_mark(text))}
        self._in_steps = {m[1]: text for text in steps if (m := _TWO_READINGS.fullmatch(text))}
        self._has_bare_thousands = any(re.match(r"[-+]?\d{4}", text) for text in scores)

    def step(self, cell: str) -> float:
        text = _plain(cell)
        if not (doubtful := _TWO_READINGS.fullmatch(text)):
            return _number(cell, _decimal_mark(text), whole=True)
        if doubtful[1] in self._proven and not text[-3:].strip("0"):
            raise _two_readings(cell, self._proven[doubtful[1]])
        return _number(cell, _OTHER[doubtful[1]], whole=True)

    def score(self, cell: str, lowest: float, highest: float) -> float:
        """`lowest` and `highest` are bounds on the game's scores."""
        text = _plain(cell)
        if not (doubtful := _TWO_READINGS.fullmatch(text)):
            return _number(cell, _decimal_mark(text), whole=False)
        mark = doubtful[1]
        if int(text.replace(mark, "")) < lowest:
            return _number(cell, mark, whole=False)
        if len(self._proven) > 1:
            raise _two_readings(cell, " and ".join(self._proven.values()))
        decimal = next(iter(self._proven), None)
        if decimal is None and self._has_bare_thousands:
            decimal = mark
        decimal = decimal or _DECIMAL_MARK.get(self._separator + mark)
        if decimal is None or (decimal == mark and mark in self._in_steps):
            raise _two_readings(cell, self._in_steps.get(mark))
        if (score := _number(cell, decimal, whole=False)) > highest:
            raise _two_readings(cell, None)
        return score


def _two_readings(cell: str, other: str | None) -> ValueError:
    beside = f" beside {other}" if other else ""
    return ValueError(
        f"{cell} has two readings{beside}; save the file without separators of thousands, and "
        "with other than three decimals"
    )


def _number(cell: str, decimal: str | None, whole: bool) -> float:
    text = _plain(cell)
    if decimal:
        text = text.replace(_OTHER[decimal], "").replace(",", ".")
    try:
        return parse_number(text, whole)
    except ValueError:
        kind = "a whole number of steps" if whole else "a number"
        raise ValueError(f"expected {kind}, and found {cell!r}") from None
