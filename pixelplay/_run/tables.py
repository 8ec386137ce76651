"""A log as a CSV file, which someone may have opened and saved again in a spreadsheet."""

import contextlib
import csv
import io
import itertools
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from torch import Tensor

from pixelplay._errors import UsageError
from pixelplay._run.folder import write_atomically

Row = dict[str, Any]
_STEP = re.compile(r"\s*([0-9]+)(\.0{1,2})?\s*")
_SAVE_AGAIN = "If a spreadsheet saved it, save it again with commas and unformatted numbers."


def read_rows(path: Path) -> list[Row]:
    """The rows of a log, as text, in the order of their steps."""
    return sorted(each_row(path), key=lambda row: int(row["step"]))


def each_row(path: Path) -> Iterator[Row]:
    """In the file's order, without holding them all."""
    reader = csv.reader(_whole_lines(path))
    try:
        names = _column_names(next(reader, ["step"]), path)
        for cells in (cells for cells in reader if any(cells)):
            names += [f"column_{index + 1}" for index in range(len(names), len(cells))]
            row = dict(itertools.zip_longest(names, cells, fillvalue=""))
            if not (step := _STEP.fullmatch(row["step"])):
                raise csv.Error(f"expected a whole number in `step`, and found {row['step']!r}")
            row["step"] = step[1]
            yield row
    except csv.Error as error:
        raise UsageError(f"{path}, line {reader.line_num}: {error}. {_SAVE_AGAIN}") from None


def _whole_lines(path: Path) -> Iterator[str]:
    """Less a last one that a kill or a live run left unfinished."""
    try:
        with path.open(encoding="utf-8-sig") as file:
            header = file.readline()
            # A spreadsheet may leave out the last line end, but not any of the commas.
            for line in filter(None, itertools.chain([header], file)):
                if line.endswith("\n") or line.count(",") >= header.count(","):
                    yield line
    except FileNotFoundError:
        return
    except UnicodeDecodeError:
        raise UsageError(f"{path} is not UTF-8 text. Save it as comma-separated UTF-8.") from None


def _column_names(header: list[str], path: Path) -> list[str]:
    names = [name.strip().lower() or f"column_{index + 1}" for index, name in enumerate(header)]
    if "step" not in names:
        for mark, word in ((";", "semicolons"), ("\t", "tabs")):
            if mark in "".join(header):
                raise UsageError(f"{path} has {word} between its columns. {_SAVE_AGAIN}")
        raise UsageError(f"{path} has no column `step` in its first line. {_SAVE_AGAIN}")
    return names


def _as_text(value: Any) -> Any:
    value = value.item() if isinstance(value, Tensor) else value
    return f"{value:.10g}" if isinstance(value, float) else value


class Table:
    """A CSV file that holds no row from after `step`, and is then appended to."""

    def __init__(self, path: Path, columns: Sequence[str], step: int) -> None:
        self.path = path
        rows = [row for row in read_rows(path) if int(row["step"]) <= step]
        self.last_step = int(rows[-1]["step"]) if rows else None
        self._rewrite([name.lower() for name in columns], rows)

    def _rewrite(self, columns: Sequence[str], rows: list[Row]) -> None:
        self._columns = dict.fromkeys([*columns, *(name for row in rows for name in row)])
        text = io.StringIO()
        writer = csv.DictWriter(text, list(self._columns), lineterminator="\n")
        writer.writeheader()
        writer.writerows(rows)
        write_atomically(self.path, text.getvalue().encode())
        self._file = self.path.open("a", encoding="utf-8", newline="", buffering=1)
        self._writer = csv.DictWriter(self._file, list(self._columns), lineterminator="\n")

    def write(self, row: Row) -> None:
        row = {name.lower(): value for name, value in row.items()}  # as they are read back
        if row.keys() - self._columns.keys():
            self.close()
            self._rewrite([*self._columns, *row], read_rows(self.path))
        self._writer.writerow({name: _as_text(value) for name, value in row.items()})
        self.last_step = row["step"]

    def close(self) -> None:
        with contextlib.suppress(OSError):  # lines are flushed as written, and failed then
            self._file.close()
