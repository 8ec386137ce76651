"""Memory, disk and time with a full replay of 1M screens, and memory over a long run. Linux only.

It needs 9 GB of memory.
"""

import argparse
import contextlib
import os
import signal
import statistics
import tempfile
import time
from pathlib import Path
from typing import Any

import numpy as np
import psutil
import torch
from launches import Launch, check_logs, expect, saved_step
from measuring import machine, rows, save

from pixelplay import GameSettings, Resolution, TensorStep
from pixelplay.scripts import envs, replay

_FULL = 1_000_000
_SAVE_EVERY = 250_000  # the default
# Boxes has screens of Atari's size at a fraction of the cost, and few updates fill it sooner.
_FILLING = (
    f"--env boxes --resolution 84x84 --network nips --num-envs 64 --replay-size {_FULL} "
    "--prioritized --train-every 1024 --eval-every 0 --log-every 5k --device cpu --seed 1"
)


def _logged_step(run: Path) -> int:
    return max((int(row["step"]) for row in rows(run, "progress")), default=0)


def _disk_gb(run: Path) -> float:
    total = 0
    for path in run.rglob("*"):
        with contextlib.suppress(FileNotFoundError):
            total += path.stat().st_size
    return total / 1e9


def _terminate(launch: Launch) -> dict[str, float]:
    """How long it takes to save and exit, and the kernel's record of its peak memory."""
    started = time.monotonic()
    launch.process.terminate()
    _, status, usage = os.wait4(launch.process.pid, 0)
    expect(os.waitstatus_to_exitcode(status) == 128 + signal.SIGTERM, launch.errors)
    return {"sigterm_seconds": time.monotonic() - started, "peak_gb": usage.ru_maxrss * 1024 / 1e9}


def full_replay(run: Path) -> dict[str, Any]:
    """Stopped just before a save falls due, when it has the most to write; then resumed."""
    disk: dict[int, list[float]] = {}  # readings from each save to the end of the next

    def train_until(launch: Launch, step: int) -> None:
        def reached() -> bool:
            disk.setdefault(saved_step(run), []).append(_disk_gb(run))
            return _logged_step(run) >= step

        launch.wait_until(reached, seconds=3600)

    with Launch("train_dqn", f"{_FILLING} --run-dir", run) as launch:
        train_until(launch, _FULL + _SAVE_EVERY - 10_000)
        first = _terminate(launch)
    with Launch("train_dqn", "--resume", run) as launch:
        started = time.monotonic()
        train_until(launch, saved_step(run) + 1)
        resuming = {"start_seconds": time.monotonic() - started}
        train_until(launch, _FULL + 3 * _SAVE_EVERY + 10_000)
        second = _terminate(launch)
        expect(not launch.errors, launch.errors)
    check_logs(run)
    return {
        "first": first,
        "resumed": resuming | second,
        "disk_gb_at_rest": {step: min(readings) for step, readings in disk.items()},
        "disk_gb_peak": max(map(max, disk.values())),
    }


def sampling(exponent: float | None) -> dict[str, float]:
    """Median microseconds for a batch of 32. The two sizes take turns."""
    settings, cpu, count = (
        GameSettings(env="boxes", resolution=Resolution(84, 84)),
        torch.device("cpu"),
        64,
    )
    with envs.make(settings, count, seed=1) as games:
        buffers = {
            name: replay.ReplayBuffer(games.spec, size, count, cpu, priority_exponent=exponent)
            for name, size in {"100k": _FULL // 10, "1M": _FULL}.items()
        }
        step = TensorStep.of(games.step(np.zeros(count, np.int64)), cpu)
    for buffer in buffers.values():
        buffer.begin(step.inputs)
        while buffer.slots_written < buffer.ring_size:
            buffer.add(torch.zeros(count), step)
    times: dict[str, list[float]] = {name: [] for name in buffers}
    for _ in range(2000):
        for name, buffer in buffers.items():
            started = time.perf_counter()
            buffer.sample(32, 1, 0.99)
            times[name].append(1e6 * (time.perf_counter() - started))
    medians = {name: statistics.median(each) for name, each in times.items()}
    return medians | {"ratio": medians["1M"] / medians["100k"]}


def long_run(flags: str, run: Path) -> dict[int, float]:
    """The median MB of all the run's processes, over each 50k steps."""
    readings: dict[int, list[int]] = {}
    with Launch("train_dqn", f"--preset fast --steps 500k {flags} --run-dir", run) as launch:
        while launch.process.poll() is None:
            with contextlib.suppress(psutil.Error):
                total = sum(process.memory_info().rss for process in launch.processes())
                readings.setdefault((_logged_step(run) // 50_000 + 1) * 50_000, []).append(total)
            time.sleep(2)
        launch.ends(0)
    return {end: statistics.median(each) / 1e6 for end, each in readings.items() if end <= 500_000}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parts = ["full", "sampling", "long"]
    parser.add_argument("--only", nargs="+", choices=parts, default=parts)
    parser.add_argument("--env", default="doom:basic", help="the long run's game")
    parser.add_argument("--runs", type=Path, metavar="DIR", help="keep the run folders here")
    parser.add_argument("--json", type=Path, metavar="FILE", help="also write the results here")
    arguments = parser.parse_args()

    results = machine()
    with tempfile.TemporaryDirectory() as scratch:
        runs = arguments.runs or Path(scratch)
        # In this order, because a child's peak memory starts from its parent's.
        for part in sorted(arguments.only, key=parts.index):
            results[part] = {
                "full": lambda: full_replay(runs / "full"),
                "sampling": lambda: {"uniform": sampling(None), "prioritized": sampling(0.6)},
                "long": lambda: long_run(f"--env {arguments.env} --seed 1", runs / "long"),
            }[part]()
            print(f"{part}: {results[part]}", flush=True)
    save(results, arguments.json)


if __name__ == "__main__":
    main()
