"""A run's logs: the tables, which are the record, and the TensorBoard curves that follow them."""

import contextlib
import functools
import itertools
import math
import re
import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from PIL import Image
from tensorboard.compat.proto.event_pb2 import Event, SessionLog
from tensorboard.summary.writer.record_writer import RecordWriter

from pixelplay._run import media
from pixelplay._run.tables import Row, Table, read_rows
from pixelplay._run.wandb_logger import WandbLogger

WINDOW_COLUMNS = tuple(
    f"{name}_{statistic}" for name in ("score", "steps") for statistic in ("min", "mean", "max")
)

_OUR_EVENTS = re.compile(r"events\.out\.tfevents\.\d+\.-?\d+\.pixelplay")


class Columns(NamedTuple):
    """What a script appends to the columns that every run has. Others are added as they appear."""

    episodes: Sequence[str] = ()
    progress: Sequence[str] = ()
    evaluations: Sequence[str] = ()


def _numbers(row: Row) -> dict[str, float]:
    """The cells that hold a finite number."""
    numbers = {}
    for name, value in row.items():
        with contextlib.suppress(TypeError, ValueError):
            if math.isfinite(float(value)):
                numbers[name] = float(value)
    return numbers


def _section(held_out: Row) -> str:
    """Of TensorBoard, which would make a folder of each part of a path."""
    return "held_out/" + re.sub(r"^[^(]*[/\\]", "", held_out.get("env", "")).replace("/", "-")


def _empty(events: Path) -> None:
    """A live TensorBoard freezes if the file that it is reading goes, so that goes next time."""
    status = events.lstat()
    if not status.st_size:
        events.unlink()
    elif events.is_symlink() or status.st_nlink > 1:  # its content is another file's too
        events.unlink()
        events.touch()
    else:
        events.write_bytes(b"")


class _Curves:
    """An event file. It is written in this thread, so a full disk is an error and not a hang."""

    def __init__(self, folder: Path, started: float) -> None:
        folder.mkdir(exist_ok=True)
        files = [path for path in folder.glob("*tfevents*") if not path.is_dir()]
        ours = [path for path in files if _OUR_EVENTS.fullmatch(path.name)]
        for old in ours:
            _empty(old)
        self._started = started
        # Readers go by name. The hyphen puts ours before a file that the user opens in this second.
        stamp = f"{time.time():.6f}".replace(".", ".-")
        name = f"events.out.tfevents.{stamp}.pixelplay"
        self._writer = RecordWriter((folder / name).open("wb", buffering=0))
        self._writer.write(
            Event(wall_time=started, file_version="brain.Event:2").SerializeToString()
        )
        # This makes a reader forget all that it read before, which must not be the user's curves.
        if ours and ours == files:
            start = Event(wall_time=started, session_log=SessionLog(status=SessionLog.START))
            for _ in range(2):  # it passes over the first that it ever sees
                self._writer.write(start.SerializeToString())

    def write(self, section: str, row: Row) -> tuple[int, dict[str, float]]:
        """Returns the step and the points that were drawn."""
        numbers = _numbers(row)
        step, seconds = int(numbers.pop("step")), numbers.pop("seconds", 0.0)
        event = Event(step=step, wall_time=self._started + seconds)
        points = {
            f"{'episodes' if name in WINDOW_COLUMNS else section}/{name.lower()}": number
            for name, number in numbers.items()
        }
        for tag, number in points.items():
            event.summary.value.add(tag=tag, simple_value=number)
        self._writer.write(event.SerializeToString())
        return step, points

    def write_image(self, step: int, file: Path) -> None:
        event = Event(step=step, wall_time=time.time())
        image = event.summary.value.add(tag=f"images/{file.parent.name}").image
        with Image.open(file, formats=["png"]) as picture:
            image.width, image.height = picture.size
        image.encoded_image_string = file.read_bytes()
        self._writer.write(event.SerializeToString())

    def write_histograms(self, rows: list[Row]) -> None:
        """One evaluation's rows of actions.csv."""
        event = Event(
            step=int(rows[0]["step"]), wall_time=self._started + float(rows[0]["seconds"])
        )
        counts = [int(float(row["count"])) for row in rows]
        for name in ("action", "repeat"):
            values = np.array([int(float(row[name])) for row in rows])
            totals = np.bincount(values, counts)
            histogram = event.summary.value.add(tag=f"evaluation/{name}s").histo
            histogram.min, histogram.max, histogram.num = values.min(), values.max(), sum(counts)
            histogram.sum, histogram.sum_squares = values @ counts, values**2 @ counts
            histogram.bucket_limit.extend(np.arange(len(totals)) + 0.5)
            histogram.bucket.extend(totals)
        self._writer.write(event.SerializeToString())

    def close(self) -> None:
        self._writer.close()


def require_readable(run_dir: Path) -> None:
    """So that a resume is refused before it has changed anything."""
    for name in ("episodes", "progress", "evaluations", "held_out", "actions"):
        read_rows(run_dir / f"{name}.csv")


class Logs:
    """Opens a run's logs at a checkpoint, dropping whatever was logged after it."""

    def __init__(
        self,
        run_dir: Path,
        columns: Columns,
        step: int,
        seconds: float,
        wandb_logger: WandbLogger | None = None,
    ) -> None:
        self._run_dir, self._wandb_logger = run_dir, wandb_logger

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
        # Only a run with held-out games has the file.
        self._open_held_out = functools.partial(
            table, "held_out", "env", "episodes", "mean", "std", "min", "max"
        )
        self._held_out = self._open_held_out() if (run_dir / "held_out.csv").exists() else None
        # A run's last evaluation follows its last save, so the checkpoint lacks that time.
        evaluations = read_rows(self.evaluations.path)
        self.opening_seconds = max(
            [seconds, *(_numbers(row).get("seconds", 0.0) for row in evaluations)]
        )
        # Not every reader of event files can forget rows, so they are made afresh from the tables.
        self._curves = _Curves(run_dir / "tensorboard", time.time() - self.opening_seconds)
        for row in read_rows(self.progress.path):
            self._curves.write("train", row)
        for row in evaluations:
            self._curves.write("evaluation", row)
        for row in read_rows(run_dir / "held_out.csv"):
            self._curves.write(_section(row), row)
        media.drop_after(run_dir, step)
        for made_at, file in media.images(run_dir):
            with contextlib.suppress(OSError):  # one that is damaged is not drawn
                self._curves.write_image(made_at, file)
        for _, rows in itertools.groupby(read_rows(self.actions.path), lambda row: row["step"]):
            with contextlib.suppress(ValueError):  # an edited cell costs only its histogram
                self._curves.write_histograms(list(rows))

    def write_progress(self, row: Row) -> None:
        self.progress.write(row)
        self._draw("train", row)

    def _draw(self, section: str, row: Row) -> None:
        points = self._curves.write(section, row)
        if self._wandb_logger:
            self._wandb_logger.write(*points)

    def write_image(self, name: str, step: int, image: Any) -> None:
        self._curves.write_image(step, media.write_image(self._run_dir, name, step, image))

    def write_held_out(self, rows: list[Row]) -> None:
        if not rows:
            return
        self._held_out = self._held_out or self._open_held_out()
        # A kill may have come between these and their row of evaluations.csv.
        for row in rows if self._held_out.last_step != rows[0]["step"] else ():
            self._held_out.write(row)
            self._draw(_section(row), row)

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
        self._draw("evaluation", row)

    def close(self) -> None:
        for log in (self.episodes, self.progress, self.evaluations, self.actions, self._curves):
            log.close()
        if self._held_out:
            self._held_out.close()
