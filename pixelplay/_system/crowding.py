"""Making PyTorch's threads sleep between layers, not spin, while other programs want their cores.

A spinning thread keeps its core from the very thread that it waits for, which can make a run ten
times slower. Fewer threads would mend that too, but would round differently, and so a seed would
no longer repeat. GNU OpenMP reads GOMP_SPINCOUNT only as it loads, before any code of ours. But it
also stops spinning whenever it has more threads than cores, so an idle team is the switch.
"""

import contextlib
import ctypes
import functools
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

_LOOK_SECONDS = 1.0
_HARMLESS_CORES = 0.25  # of ours, for other programs to take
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
    lines = (line.split() for line in Path("/proc/stat").read_text().splitlines())
    ticks = sum(int(each) for name, *times in lines if name in names for each in times[:3])
    ours, main = 0.0, psutil.Process()
    for process in (main, *main.children(recursive=True)):
        with contextlib.suppress(psutil.NoSuchProcess):
            ours += sum(process.cpu_times()[:4])  # with those of its children that have ended
    return Usage(time.monotonic(), ticks / os.sysconf("SC_CLK_TCK"), ours)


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


def readings(cores: set[int]) -> Iterator[Usage]:
    with contextlib.suppress(psutil.Error, OSError):  # some clusters hide others' processes
        while True:
            yield usage(cores)
            time.sleep(_LOOK_SECONDS)


def follow(usages: Iterable[Usage], cores: int, spare_cores: int) -> None:
    looks = (is_crowded(*pair, spare_cores) for pair in itertools.pairwise(usages))
    for crowded, stretch in itertools.groupby(looks):
        with idle_team(cores) if crowded else contextlib.nullcontext():
            for _ in stretch:
                pass


@functools.cache
def give_way_when_crowded(needed_cores: int) -> None:
    """For the rest of the process's life. Other systems' PyTorch has another OpenMP."""
    if {"OMP_WAIT_POLICY", "GOMP_SPINCOUNT"} & os.environ.keys():  # the user has chosen
        return
    if sys.platform == "linux" and hasattr(ctypes.CDLL(torch._C.__file__), "GOMP_parallel"):
        cores = os.sched_getaffinity(0)
        if len(cores) <= _MOST_CORES:
            arguments = readings(cores), len(cores), max(0, len(cores) - needed_cores)
            threading.Thread(target=follow, args=arguments, daemon=True).start()
