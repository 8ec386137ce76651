"""Making PyTorch's threads sleep between layers, not spin, while other programs want their cores.

A spinning thread keeps its core from the very thread that it waits for, which can make a run ten
times slower. Fewer threads would mend that too, but would round differently, and so a seed would
no longer repeat. GNU OpenMP reads GOMP_SPINCOUNT only as it loads, before any code of ours. But it
also stops spinning whenever it has more threads than cores, so an idle team is the switch.
"""

import contextlib
import ctypes
import functools
import os
import sys
import threading
import time
from collections.abc import Iterator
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
    times = [each for core, each in enumerate(psutil.cpu_times(percpu=True)) if core in cores]
    ours, main = 0.0, psutil.Process()
    for process in (main, *main.children(recursive=True)):
        with contextlib.suppress(psutil.NoSuchProcess):
            ours += sum(process.cpu_times()[:4])  # with those of its children that have ended
    return Usage(time.monotonic(), sum(each.user + each.nice + each.system for each in times), ours)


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


def _follow(cores: set[int], spare_cores: int) -> None:
    before = usage(cores)

    def crowded() -> bool:
        nonlocal before
        time.sleep(_LOOK_SECONDS)
        earlier, before = before, usage(cores)
        return is_crowded(earlier, before, spare_cores)

    while True:
        if crowded():
            with idle_team(len(cores)):
                while crowded():
                    pass


@functools.cache
def give_way_when_crowded() -> None:
    """For the rest of the process's life. Other systems' PyTorch has another OpenMP."""
    if {"OMP_WAIT_POLICY", "GOMP_SPINCOUNT"} & os.environ.keys():  # the user has chosen
        return
    if sys.platform == "linux" and hasattr(ctypes.CDLL(torch._C.__file__), "GOMP_parallel"):
        cores, threads = os.sched_getaffinity(0), torch.get_num_threads()
        if len(cores) <= _MOST_CORES:
            arguments = cores, max(0, len(cores) - threads)
            threading.Thread(target=_follow, args=arguments, daemon=True).start()
