"""Independent parts of an evaluation, shared among this process and helpers.

A part seeds all that it samples and computes on one thread, so its result is the same wherever it
runs. A helper takes seconds to start, so it gets only the parts that are still waiting by then.
"""

import contextlib
import multiprocessing.connection
import time
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from multiprocessing.connection import Connection
from typing import Any, Generic, TypeVar

import torch

from pixelplay._errors import RunError
from pixelplay._system import processes
from pixelplay._system.console import warn
from pixelplay._system.devices import tune_process

_Result = TypeVar("_Result")
Progress = Callable[[int, int], None]  # is given the steps and the episodes since its last call
Part = Callable[[Progress], _Result]

_HELP_AFTER_SECONDS = 0.3
_POLL_SECONDS = 0.02


def play_parts(
    parts: Sequence[Part[_Result]], cores: int, progress: Progress = lambda *_: None
) -> Iterator[_Result]:
    """Their results, in order. `progress` hears of every part, and may raise to stop them all."""
    with contextlib.closing(_Pool(parts, cores, progress)) as pool:
        yield from map(pool.result, range(len(parts)))


@contextlib.contextmanager
def on_one_thread() -> Iterator[None]:
    """Sums that are split among threads round differently."""
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        yield
    finally:
        torch.set_num_threads(threads)


@dataclass
class _Helper:
    process: Any
    part: int | None = None


class _Pool(Generic[_Result]):
    def __init__(self, parts: Sequence[Part[_Result]], cores: int, progress: Progress) -> None:
        self._parts, self._progress, self._unstarted = parts, progress, cores - 1
        self._waiting = deque(range(len(parts)))
        self._results: dict[int, _Result] = {}
        self._helpers: dict[Connection, _Helper] = {}
        self._next_poll = time.monotonic() + _HELP_AFTER_SECONDS

    def result(self, index: int) -> _Result:
        while index not in self._results:
            if self._waiting:
                part = self._waiting.popleft()
                self._results[part] = self._parts[part](self._on_own_progress)
            else:
                self._progress(0, 0)
                self._serve(_POLL_SECONDS)
        return self._results.pop(index)

    def _on_own_progress(self, steps: int, episodes: int) -> None:
        self._progress(steps, episodes)
        if (now := time.monotonic()) >= self._next_poll:
            self._next_poll = now + _POLL_SECONDS
            self._start_helpers()
            self._serve(0)

    def _start_helpers(self) -> None:
        count, self._unstarted = min(self._unstarted, len(self._waiting)), 0
        work = self._parts, torch.get_num_threads()
        try:
            with processes.without_main_script():
                for _ in range(count):
                    process, pipe = processes.spawn(_help, work, "evaluation")
                    self._helpers[pipe] = _Helper(process)
        except Exception as error:  # such as a network that cannot be pickled
            warn(f"episodes are played on one core, since no helper could start: {error}")

    def _serve(self, timeout: float) -> None:
        ready = multiprocessing.connection.wait(list(self._helpers), timeout)
        for pipe, helper in list(self._helpers.items()):
            if pipe not in ready and helper.process.is_alive():
                continue
            try:
                kind, content = processes.reply(helper.process, pipe, "a helper")
                if kind == "progress":
                    self._progress(*content)
                    continue
                if helper.part is not None:
                    self._results[helper.part] = content
                helper.part = self._waiting.popleft() if self._waiting else None
                pipe.send(helper.part)
            except (RunError, OSError) as error:
                # If the game was at fault, that shows here too.
                warn(f"a helper's episodes are played in the main process: {error}")
                if helper.part is not None:
                    self._waiting.appendleft(helper.part)
                helper.part = None
            if helper.part is None:
                self._dismiss(pipe)

    def _dismiss(self, pipe: Connection) -> None:
        helper = self._helpers.pop(pipe)
        pipe.close()  # which a helper that is playing notices, and closes its games
        if helper.part is None:
            helper.process.kill()
        processes.end([helper.process])

    def close(self) -> None:
        for pipe in list(self._helpers):
            self._dismiss(pipe)


def _help(work: tuple[Sequence[Part[Any]], int], pipe: Connection) -> None:
    parts, threads = work
    tune_process(threads)  # which Doom's engines are stepped by
    counts, next_report = [0, 0], 0.0

    def report(steps: int, episodes: int) -> None:
        nonlocal counts, next_report
        counts = [counts[0] + steps, counts[1] + episodes]
        if (now := time.monotonic()) >= next_report:
            pipe.send(("progress", counts))
            counts, next_report = [0, 0], now + 10 * _POLL_SECONDS

    with contextlib.suppress(EOFError, BrokenPipeError):
        pipe.send(("result", None))
        while (index := pipe.recv()) is not None:
            pipe.send(("result", parts[index](report)))
