"""What this process may use of the machine, containers and schedulers included."""

import contextlib
import math
import os
import platform
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import psutil

from pixelplay._errors import UsageError
from pixelplay._system import ranks

_CGROUPS = Path("/sys/fs/cgroup")
_OWN_CGROUPS = Path("/proc/self/cgroup")
_PROGRAM_BYTES = 500 * 10**6  # Python, PyTorch and the games


@dataclass
class Needs:
    """A run's, in bytes."""

    memory: int = 0
    disk: int = 0


_noted: list[Needs] = []


def _cgroup_values(file_name: str, controller: str = "") -> Iterator[list[str]]:
    """A limit's words in our cgroup and each one above it. Version 1 has a controller."""
    try:
        lines = [line.split(":", 2) for line in _OWN_CGROUPS.read_text().splitlines()]
    except OSError:
        return
    for _, controllers, path in lines:
        if controller in controllers.split(","):
            own = Path(path.lstrip("/"))
            for group in (own, *own.parents):
                with contextlib.suppress(OSError):
                    yield (_CGROUPS / controller / group / file_name).read_text().split()


def allowed_cores() -> int:
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    version_1 = (_cgroup_values(f"cpu.cfs_{name}_us", "cpu") for name in ("quota", "period"))
    limits = [*_cgroup_values("cpu.max"), *(a + b for a, b in zip(*version_1, strict=False))]
    quotas = [math.ceil(int(quota) / int(period)) for quota, period in limits if quota.isdigit()]
    # Not every cluster holds a job to the cores that it was given.
    given = os.environ.get("SLURM_CPUS_ON_NODE", "")
    if given.isdecimal() and int(given):
        quotas.append(int(given))
    return min([cores or 1, *quotas])


def own_cores() -> int:
    """This rank's share of them, where torchrun has started several on the machine."""
    return max(1, allowed_cores() // ranks.local_count())


def memory_limit() -> int:
    limits = [*_cgroup_values("memory.max"), *_cgroup_values("memory.limit_in_bytes", "memory")]
    return min([psutil.virtual_memory().total, *(int(n) for (n,) in limits if n.isdigit())])


def _address_space_left() -> float:
    """Under `ulimit -v`, which counts what is only reserved too."""
    if not hasattr(psutil, "RLIMIT_AS"):
        return math.inf
    limit, _ = psutil.Process().rlimit(psutil.RLIMIT_AS)
    return math.inf if limit < 0 else limit - psutil.Process().memory_info().vms


@contextlib.contextmanager
def noting_needs() -> Iterator[Needs]:
    """Those of the run in the block, so that a sweep sees how many fit."""
    _noted.append(Needs())
    try:
        yield _noted[-1]
    finally:
        _noted.pop()


def note_needs(memory: int = 0, disk: int = 0) -> None:
    for needs in _noted:
        needs.memory += memory
        needs.disk += disk


def require_memory(needed_bytes: int, cause: str) -> None:
    """Refuse now what would otherwise be killed hours later, as its pages fill."""
    note_needs(memory=needed_bytes)
    needed, limit = (needed_bytes + _PROGRAM_BYTES) * ranks.local_count(), memory_limit()
    if needed > limit:
        raise UsageError(
            f"{cause} needs {needed / 1e9:,.1f} GB of memory, and the limit of this machine or "
            f"container is {limit / 1e9:,.1f} GB. Make it smaller."
        )
    if needed_bytes > (left := _address_space_left()):
        raise UsageError(
            f"{cause} needs {needed_bytes / 1e9:,.1f} GB of memory, and ulimit -v leaves "
            f"{left / 1e9:,.1f} GB. Make it smaller, or raise that limit."
        )


def processor_name() -> str:
    with contextlib.suppress(OSError):
        for line in Path("/proc/cpuinfo").read_text().splitlines():
            if line.startswith("model name"):
                return line.partition(":")[2].strip()
    return platform.processor() or platform.machine()
