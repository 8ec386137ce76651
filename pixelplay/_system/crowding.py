"""Making PyTorch's threads sleep between layers, not spin, while other programs want their cores.

A spinning thread keeps its core from the very thread that it waits for, which can make a run ten
times slower. Fewer threads would mend that too, but would round differently, and so a seed would
no longer repeat. GNU OpenMP reads GOMP_SPINCOUNT only as it loads, before any code of ours. But it
also stops spinning whenever it has more threads than cores, so an idle team is the switch.
"""

import contextlib
import ctypes
import itertools
import os
import sys
import threading
import time
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

import psutil
import torch

_STAT = Path("/proc/stat")
_LOOK_SECONDS = 1.0
_HARMLESS_CORES = 0.5  # of ours, for other programs to take
_MOST_CORES = 32  # the idle team has a thread for each


class Usage(NamedTuple):
    """Seconds so far: on the clock, of work on our cores, and of this process and its children."""

    clock: float
    busy: float
    ours: float


def is_crowded(before: Usage, after: Usage, spare_cores: int) -> bool:
    others = (after.busy - before.busy) - (after.ours - before.ours)
    return others / (after.clock - before.clock) > spare_cores + _HARMLESS_CORES


def usage(cores: set[int]) -> Usage:
    # psutil's list of cores has no names, and skips those that are offline.
    names = {f"cpu{core}" for core in cores}
    lines = (line.split() for line in _STAT.read_text().splitlines())
    # From idle to stolen. The kernel times those, but only samples work, which overcounts bursts.
    ticks = [sum(map(int, times[3:8])) for name, *times in lines if name in names]
    if len(ticks) < len(cores) or not all(ticks):
        raise OSError(f"{_STAT} is a container's imitation")
    ours, main = 0.0, psutil.Process()
    for process in (main, *main.children(recursive=True)):
        with contextlib.suppress(psutil.NoSuchProcess):
            ours += sum(process.cpu_times()[:4])  # with those of its children that have ended
    clock = time.monotonic()
    return Usage(clock, clock * len(cores) - sum(ticks) / os.sysconf("SC_CLK_TCK"), ours)


@contextlib.contextmanager
def idle_team(size: int) -> Iterator[None]:
    """OpenMP keeps a team for as long as the thread that started it lives."""
    library, done = ctypes.CDLL(torch._C.__file__), threading.Event()

    def hold() -> None:
        library.GOMP_parallel(library.omp_get_thread_num, None, size, 0)
        done.wait()

    threading.Thread(target=hold, daemon=True).start()
    try:
        yield
    finally:
        done.set()


def readings(cores: set[int], done: threading.Event) -> Iterator[Usage]:
    with contextlib.suppress(psutil.Error, OSError):  # some clusters hide others' processes
        while not done.is_set():
            yield usage(cores)
            done.wait(_LOOK_SECONDS)


def follow(usages: Iterable[Usage], cores: int, spare_cores: int) -> None:
    looks = (is_crowded(*pair, spare_cores) for pair in itertools.pairwise(usages))
    for crowded, stretch in itertools.groupby(looks):
        with idle_team(cores) if crowded else contextlib.nullcontext():
            for _ in stretch:
                pass


def _can_give_way() -> bool:
    """Other systems' PyTorch has another OpenMP, and either variable is the user's own choice."""
    return (
        sys.platform == "linux"
        and not {"OMP_WAIT_POLICY", "GOMP_SPINCOUNT"} & os.environ.keys()
        and hasattr(ctypes.CDLL(torch._C.__file__), "GOMP_parallel")
        and len(os.sched_getaffinity(0)) <= _MOST_CORES
    )


@contextlib.contextmanager
def giving_way(threads: int, helpers: int) -> Iterator[None]:
    """For a block whose `threads` and `helpers` (child processes) each need a core."""
    done = threading.Event()
    if threads > 1 and _can_give_way():
        cores = os.sched_getaffinity(0)
        arguments = readings(cores, done), len(cores), max(0, len(cores) - threads - helpers)
        threading.Thread(target=follow, args=arguments, daemon=True).start()
    try:
        yield
    finally:
        done.set()
