"""A sweep's status: a live table on a terminal, a line for each change anywhere else."""

import contextlib
import csv
import shlex
import sys
from collections import Counter
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Self

from rich.console import Console
from rich.live import Live
from rich.table import Table
from rich.text import Text

from pixelplay._errors import RunError, writing_to
from pixelplay._sweep.plan import Job
from pixelplay._sweep.warned import repeat_warnings
from pixelplay._system.console import format_score, say

WAITING, RUNNING, FINISHED, STOPPED, FAILED = "waiting", "running", "finished", "stopped", "failed"
PRUNED = "pruned"
_COLOURS = {
    RUNNING: "cyan",
    FAILED: "red",
    STOPPED: "yellow",
    WAITING: "dim",
    FINISHED: "green",
    PRUNED: "dim",
}
_TAIL_BYTES = 16_384


def _last_lines(path: Path) -> list[str]:
    with contextlib.suppress(OSError), path.open("rb") as file:
        file.seek(max(0, path.stat().st_size - _TAIL_BYTES))
        return file.read().decode(errors="replace").rstrip().splitlines()
    return []


def last_words(job: Job) -> str:
    return f"{job.log}: {(_last_lines(job.log) or ['no output'])[-1]}"


def _latest_row(path: Path, needed: str) -> dict[str, str]:
    """The last row that has a value in the column `needed`. A long log is not read whole."""
    with contextlib.suppress(OSError), path.open(encoding="utf-8-sig", errors="replace") as file:
        rows = csv.DictReader([file.readline(), *_last_lines(path)[1:]])
        return ([row for row in rows if row.get(needed)] or [{}])[-1]
    return {}


def _number(row: dict[str, str], name: str, form: Callable[[float], str] = "{:,.0f}".format) -> str:
    try:
        return form(float(row[name]))
    except (KeyError, TypeError, ValueError):
        return ""


class Status:
    def __init__(self, jobs: list[Job]) -> None:
        self._jobs: dict[str, Job] = {}
        self.states: dict[str, str] = {}
        self.add(jobs)
        self._console = Console(highlight=False)
        self._live = Live(console=self._console, auto_refresh=False, transient=True)

    def add(self, jobs: list[Job]) -> None:
        self._jobs |= {job.name: job for job in jobs}
        self.states |= {job.name: FINISHED if job.is_finished() else WAITING for job in jobs}

    @property
    def waiting(self) -> list[Job]:
        return [self._jobs[name] for name, state in self.states.items() if state == WAITING]

    def __enter__(self) -> Self:
        if self._console.is_terminal:
            self._live.start()
        return self

    def __exit__(self, *_: object) -> None:
        with writing_to(sys.stdout):
            self._live.stop()
        if not self._console.is_terminal:
            self._console.width = 10_000  # so that a log has no cut names
        with self._console.capture() as table:
            self._console.print(self._table(list(self.states)))
        if self.states:
            say(table.get().rstrip("\n"))

    def set(self, job: Job, state: str) -> None:
        if state != self.states[job.name] and not self._console.is_terminal:
            say(f"{job.name}: {state}")
        self.states[job.name] = state

    def refresh(self) -> None:
        if self._console.is_terminal:
            # What does not fit on the screen is the least interesting.
            order = list(_COLOURS)
            names = sorted(self.states, key=lambda name: order.index(self.states[name]))
            room = max(1, self._console.height - 4)
            with writing_to(self._console.file):
                self._live.update(self._table(names[:room], live=True), refresh=True)

    def _table(self, names: list[str], live: bool = False) -> Table:
        counts = Counter(self.states.values())
        table = Table(box=None, caption=", ".join(f"{n} {state}" for state, n in counts.items()))
        table.add_column("run", overflow="ellipsis" if live else "fold")
        table.add_column("state")
        for heading in ("step", "of", "steps/s", "score", "evaluation"):
            table.add_column(heading, justify="right")
        for name in names:
            job, state = self._jobs[name], self.states[name]
            progress = _latest_row(job.run_dir / "progress.csv", "lr")
            table.add_row(
                Text(name),
                Text(state, _COLOURS[state]),
                _number(progress, "step"),
                f"{job.steps:,}",
                _number(progress, "steps_per_second"),
                _number(
                    _latest_row(job.run_dir / "progress.csv", "score_mean"),
                    "score_mean",
                    format_score,
                ),
                _number(_latest_row(job.run_dir / "evaluations.csv", "mean"), "mean", format_score),
            )
        return table

    def conclude(
        self, out: Path, among: list[Job] | None = None, earlier: Sequence[Job] = ()
    ) -> None:
        """Repeat the warnings, `earlier` jobs' too, say what to do next, and fail if a run did."""
        repeat_warnings([*earlier, *self._jobs.values()])
        jobs = among or list(self._jobs.values())
        failed = [job for job in jobs if self.states[job.name] == FAILED]
        if failed:
            causes = [f"\n  {last_words(job)}" for job in failed]
            raise RunError(
                f"{len(failed)} of {len(self.states)} runs failed. Repeat the command to resume "
                f"them. Their logs end:{''.join(causes)}"
            )
        if all(self.states[job.name] == FINISHED for job in jobs):
            installed = Path(sys.argv[0]).name != "sweep.py"
            command = "pixelplay report" if installed else "python report.py"
            say(f"Next: {command} {shlex.quote(str(out))} --out report")
        else:
            say("Repeat the command to carry on.")
