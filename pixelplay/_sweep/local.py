"""A sweep on this machine: each run gets cores of its own, and the least busy GPU."""

import contextlib
import ctypes
import os
import signal
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import torch

from pixelplay._errors import Interrupted, UsageError
from pixelplay._run import folder
from pixelplay._run.stopping import StopRequests
from pixelplay._sweep.plan import Job, holding
from pixelplay._sweep.status import FAILED, FINISHED, PRUNED, RUNNING, STOPPED, Status
from pixelplay._system.console import say
from pixelplay._system.machine import allowed_cores, memory_limit

_POLL_SECONDS = 0.5
_RUNS_ON_A_GPU = 4  # by default; these networks are far too small to fill one
_BYTES_BESIDE_REPLAY = 10**9  # PyTorch, the network and the games
_PR_SET_PDEATHSIG = 1
_SHARE = "logs/cores-per-run"


class Slot(NamedTuple):
    cores: list[int]
    gpu: str | None


def slots_for(
    runs: int, out: Path, at_once: int | None, cores_per_run: int | None, memory: int = 0
) -> list[Slot]:
    """`memory` is the bytes of the largest replay.

    A repeat keeps the share of cores, so that a seed added later has as many workers.
    """
    if not (cores_per_run or at_once):
        with contextlib.suppress(OSError, ValueError):
            cores_per_run = min(max(1, int((out / _SHARE).read_text())), allowed_cores())
    count = allowed_cores()
    cores = sorted(os.sched_getaffinity(0)) if sys.platform == "linux" else list(range(count))
    if (cores_per_run or 1) > count:
        raise UsageError(f"--cores-per-run is {cores_per_run}, and there are {count} to use.")
    visible = os.environ.get("CUDA_VISIBLE_DEVICES")
    gpus = [visible.split(",")[i] if visible else str(i) for i in range(torch.cuda.device_count())]
    fitting = min(count // (cores_per_run or 1), _RUNS_ON_A_GPU * len(gpus) or count)
    if memory:
        fitting = min(fitting, max(1, int(memory_limit() // (memory + _BYTES_BESIDE_REPLAY))))
    at_once = min(runs, at_once or fitting)
    width = cores_per_run or max(1, count // at_once)
    return [
        Slot(
            [cores[(index * width + offset) % len(cores)] for offset in range(width)],
            gpus[index % len(gpus)] if gpus else None,
        )
        for index in range(at_once)
    ]


def _start(job: Job, slot: Slot) -> subprocess.Popen[bytes]:
    libc = ctypes.CDLL(None) if sys.platform == "linux" else None

    def confine() -> None:
        if libc:
            os.sched_setaffinity(0, slot.cores)
            libc.prctl(_PR_SET_PDEATHSIG, signal.SIGTERM)  # it saves if the sweep is killed

    job.log.parent.mkdir(parents=True, exist_ok=True)
    with job.log.open("ab") as log:
        return subprocess.Popen(
            job.command,
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=subprocess.STDOUT,
            env=os.environ
            | job.environment
            | ({"CUDA_VISIBLE_DEVICES": slot.gpu} if slot.gpu else {}),
            preexec_fn=confine if libc else None,
        )


def run_jobs(
    jobs: list[Job],
    out: Path,
    slots: list[Slot],
    steer: Callable[[Status, bool], None] = lambda *_: None,
) -> Status:
    """`steer(status, has_room)` may add jobs, and prune them."""
    running: dict[int, tuple[Job, subprocess.Popen[bytes]]] = {}  # by slot
    ending: set[str] = set()  # pruned, and told once: a second signal would stop their saving

    def settle(job: Job, failed: bool) -> None:
        if status.states[job.name] != PRUNED:
            status.set(job, _outcome(job, failed))

    with holding(out), StopRequests(None) as stop, Status(jobs) as status:
        (out / _SHARE).write_text(f"{len(slots[0].cores)}\n")
        try:
            while not stop.requested:
                steer(status, len(running) + len(status.waiting) < len(slots))
                if not (running or status.waiting):
                    break
                for index in (index for index in range(len(slots)) if index not in running):
                    # A run of a sweep that was killed may still be saving.
                    free = (job for job in status.waiting if not folder.is_locked(job.run_dir))
                    if job := next(free, None):
                        running[index] = job, _start(job, slots[index])
                        status.set(job, RUNNING)
                status.refresh()
                time.sleep(_POLL_SECONDS)
                for index, (job, process) in list(running.items()):
                    if process.poll() is not None and not stop.requested:
                        settle(job, failed=process.returncode != 0)
                        del running[index]
                    elif status.states[job.name] == PRUNED and job.name not in ending:
                        ending.add(job.name)
                        process.terminate()
        finally:
            for _, process in running.values():
                process.terminate()
            for job, process in running.values():
                with contextlib.suppress(Interrupted):  # asked again: the user will not wait
                    process.wait()
                settle(job, failed=process.returncode in (1, 2))
    if stop.signal_number:
        say("Repeat the command to carry on.")
        raise Interrupted(stop.signal_number)
    return status


def _outcome(job: Job, failed: bool) -> str:
    return FINISHED if job.is_finished() else FAILED if failed else STOPPED
