"""Starting a training command, finding what it leaves running, and checking its run folder."""

import contextlib
import json
import os
import secrets
import subprocess
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, Self

import psutil
from measuring import command, rows
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

_MARK = "PIXELPLAY_BENCHMARK_LAUNCH"


class Fault(Exception):
    """The product did not do what it promises."""


def expect(condition: object, otherwise: str) -> None:
    if not condition:
        raise Fault(otherwise)


class Launch:
    """A script in a process group of its own. Leaving the block kills all that is left of it."""

    def __init__(self, script: str, flags: str, *more: str | Path) -> None:
        self._mark = secrets.token_hex(8)
        self._errors = tempfile.TemporaryFile("w+")  # noqa: SIM115 (closed in __exit__)
        self.process = subprocess.Popen(
            command(script, flags, *more),
            stdout=subprocess.DEVNULL,
            stderr=self._errors,
            env=os.environ | {_MARK: self._mark},
            start_new_session=True,
        )

    @property
    def errors(self) -> str:
        self._errors.seek(0)
        return self._errors.read()

    def processes(self) -> list[psutil.Process]:
        """Found by their environment, which an orphan keeps."""
        found = []
        for process in psutil.process_iter():
            with contextlib.suppress(psutil.Error):
                if process.environ().get(_MARK) == self._mark:
                    found.append(process)
        return found

    def _any_left(self) -> bool:
        """It looks twice, because a process shows no environment in the middle of an exec."""
        if self.processes():
            return True
        time.sleep(0.3)
        return bool(self.processes())

    def wait_until(self, condition: Callable[[], object], seconds: float = 300) -> None:
        deadline = time.monotonic() + seconds
        while not condition():
            ended = self.process.poll() is not None and not condition()
            expect(not ended, f"it ended with status {self.process.returncode}: {self.errors}")
            expect(time.monotonic() < deadline, f"it got nowhere in {seconds} s: {self.errors}")
            time.sleep(0.05)

    def ends(self, *statuses: int, seconds: float = 300) -> None:
        """Expect one of these exit statuses in time, with no traceback and no process left."""
        deadline = time.monotonic() + seconds
        while self.process.poll() is None or self._any_left():
            expect(time.monotonic() < deadline, f"a process was still there after {seconds} s")
            time.sleep(0.05)
        status = self.process.returncode
        expect(status in statuses, f"the exit status was {status}: {self.errors}")
        expect("Traceback" not in self.errors, self.errors)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        for process in self.processes():
            with contextlib.suppress(psutil.Error):
                process.kill()
        self.process.wait()
        self._errors.close()


def meta(run: Path) -> dict[str, Any]:
    return json.loads((run / "meta.json").read_text()) if (run / "config.yaml").exists() else {}


def saved_step(run: Path) -> int:
    """Of the newest checkpoint."""
    names = (path.name for path in run.glob("checkpoints/step-*[0-9]"))
    return max((int(name.removeprefix("step-")) for name in names), default=0)


def check_logs(run: Path) -> None:
    """Of a run that has stopped cleanly: each row is there once, and in order."""
    steps = {
        table: [int(row["step"]) for row in rows(run, table)]
        for table in ("progress", "evaluations", "episodes")
    }
    for table in ("progress", "evaluations"):
        expect(steps[table] == sorted(set(steps[table])), f"{table}.csv doubles back")
    expect(steps["episodes"] == sorted(steps["episodes"]), "episodes.csv doubles back")
    expect(len(steps["episodes"]) == meta(run)["episodes"], "episodes.csv has the wrong length")
    curves = EventAccumulator(str(run / "tensorboard"), {"scalars": 0}).Reload()
    drawn = [point.step for point in curves.Scalars("train/lr")]
    expect(drawn == steps["progress"], "TensorBoard differs from progress.csv")
