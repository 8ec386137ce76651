"""The CSV files, which are the record, and the TensorBoard curves, which follow them."""

import contextlib
import csv
import io
import itertools
import math
import time
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from tensorboard.compat.proto.event_pb2 import Event
from tensorboard.summary.writer.record_writer import RecordWriter

from pixelplay._errors import UsageError
from pixelplay._run.folder import write_atomically

Row = dict[str, Any]
WINDOW_COLUMNS = tuple(
    f"{name}_{statistic}" for name in ("score", "steps") for statistic in ("min", "mean", "max")
)


class Columns(NamedTuple):
    """What a script appends to the columns that every run has."""

    episodes: Sequence[str] = ()
    progress: Sequence[str] = ()
    evaluations: Sequence[str] = ()


def read_rows(path: Path) -> Iterator[Row]:
    """The rows of a log, as text, less a last line that a kill or a live run left unfinished."""
    try:
        lines = path.read_text(encoding="utf-8-sig").splitlines(keepends=True)
    except FileNotFoundError:
        return
    except UnicodeDecodeError:
        raise UsageError(f"{path} is not UTF-8 text. Save it as comma-separated UTF-8.") from None
    # A spreadsheet may leave out the last line end, but not any of the commas.
    if (
        lines
        and not lines[-1].endswith(("\n", "\r"))
        and lines[-1].count(",") < lines[0].count(",")
    ):
        lines.pop()
    reader = csv.DictReader(lines)
    for row in reader:
        if not any(row.values()):
            continue
        if not (row.get("step") or "").strip().isdigit():
            raise UsageError(
                f"{path}, line {reader.line_num}: expected a whole number in the column `step`. "
                "If a spreadsheet saved it, save it again with commas and unformatted numbers."
            )
        yield row


def _as_text(value: Any) -> Any:
    return f"{value:.10g}" if isinstance(value, float) else value


class Table:
    """A CSV file that holds no row from after `step`, and is then appended to."""

    def __init__(self, path: Path, columns: Sequence[str], step: int) -> None:
        self.path = path
        self.last_step: int | None = None
        text = io.StringIO()
        rows = [row for row in read_rows(path) if int(row["step"]) <= step]
        columns = list(dict.fromkeys([*columns, *(filter(None, rows[0]) if rows else ())]))
        writer = csv.DictWriter(text, columns, extrasaction="ignore", lineterminator="\n")
        writer.writeheader()
        writer.writerows(rows)
        write_atomically(path, text.getvalue().encode())
        if rows:
            self.last_step = int(rows[-1]["step"])
        self._file = path.open("a", encoding="utf-8", newline="", buffering=1)
        self._writer = csv.DictWriter(self._file, columns, lineterminator="\n")

    def write(self, row: Row) -> None:
        self._writer.writerow({name: _as_text(value) for name, value in row.items()})
        self.last_step = row["step"]

    def close(self) -> None:
        with contextlib.suppress(OSError):  # lines are flushed as written, and failed then
            self._file.close()


class _Curves:
    """An event file. It is written in this thread, so a full disk is an error and not a hang."""

    def __init__(self, folder: Path, started: float) -> None:
        folder.mkdir(exist_ok=True)
        for old in folder.glob("events.out.tfevents.*"):
            old.unlink()
        self._started = started
        name = f"events.out.tfevents.{time.time():.6f}.pixelplay"
        self._writer = RecordWriter((folder / name).open("wb", buffering=0))
        self._writer.write(
            Event(wall_time=started, file_version="brain.Event:2").SerializeToString()
        )

    def write(self, section: str, row: Row) -> None:
        numbers = {}
        for name, value in row.items():
            with contextlib.suppress(TypeError, ValueError):
                if math.isfinite(float(value)):
                    numbers[name] = float(value)
        step, seconds = int(numbers.pop("step")), numbers.pop("seconds", 0.0)
        event = Event(step=step, wall_time=self._started + seconds)
        for name, number in numbers.items():
            group = "episodes" if name in WINDOW_COLUMNS else section
            event.summary.value.add(tag=f"{group}/{name}", simple_value=number)
        self._writer.write(event.SerializeToString())

    def write_histograms(self, rows: list[Row]) -> None:
        """One evaluation's rows of actions.csv."""
        event = Event(
            step=int(rows[0]["step"]), wall_time=self._started + float(rows[0]["seconds"])
        )
        counts = [int(row["count"]) for row in rows]
        for name in ("action", "repeat"):
            values = np.array([int(row[name]) for row in rows])
            totals = np.bincount(values, counts)
            histogram = event.summary.value.add(tag=f"evaluation/{name}s").histo
            histogram.min, histogram.max, histogram.num = values.min(), values.max(), sum(counts)
            histogram.sum, histogram.sum_squares = values @ counts, values**2 @ counts
            histogram.bucket_limit.extend(np.arange(len(totals)) + 0.5)
            histogram.bucket.extend(totals)
        self._writer.write(event.SerializeToString())

    def close(self) -> None:
        self._writer.close()


class Logs:
    """Opens a run's logs at a checkpoint, dropping whatever was logged after it."""

    def __init__(self, run_dir: Path, columns: Columns, step: int, seconds: float) -> None:
        def table(name: str, *names: str) -> Table:
            return Table(run_dir / f"{name}.csv", ["step", "seconds", *names], step)

        self.episodes = table(
            "episodes", "worker", "score", "steps", "frames", "end", *columns.episodes
        )
        self.progress = table(
            "progress", "steps_per_second", "lr", *columns.progress, "episodes", *WINDOW_COLUMNS
        )
        self.evaluations = table(
            "evaluations", "episodes", "mean", "std", "min", "max", *columns.evaluations
        )
        self.actions = table("actions", "action", "repeat", "count")
        # TensorBoard cannot be told to forget rows, so its file is made afresh from the tables.
        self._curves = _Curves(run_dir / "tensorboard", time.time() - seconds)
        for row in read_rows(self.progress.path):
            self._curves.write("train", row)
        for row in read_rows(self.evaluations.path):
            self._curves.write("evaluation", row)
        for _, rows in itertools.groupby(read_rows(self.actions.path), lambda row: row["step"]):
            self._curves.write_histograms(list(rows))

    def write_progress(self, row: Row) -> None:
        self.progress.write(row)
        self._curves.write("train", row)

    def write_evaluation(self, row: Row, taken: Mapping[tuple[int, int], int]) -> None:
        """`taken` counts the steps of each (action, repeat)."""
        stamp = {"step": row["step"], "seconds": row["seconds"]}
        counts = [
            stamp | {"action": action, "repeat": repeat, "count": count}
            for (action, repeat), count in sorted(taken.items())
        ]
        for count in counts:
            self.actions.write(count)
        self._curves.write_histograms(counts)
        self.evaluations.write(row)
        self._curves.write("evaluation", row)

    def close(self) -> None:
        for log in (self.episodes, self.progress, self.evaluations, self.actions, self._curves):
            log.close()
