"""What the benchmarks share: running our real commands and the peer's, and timing them."""

import csv
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parents[1]
sys.path.insert(0, str(ROOT))

from pixelplay._system.machine import allowed_cores, processor_name  # noqa: E402

TARGET_SCORE = 18
Measurement = Callable[[], float]


def command(script: str, flags: str, *more: str | Path) -> list[str]:
    return [sys.executable, str(ROOT / f"{script}.py"), *flags.split(), *map(str, more)]


def rows(run: str | Path, table: str) -> list[dict[str, str]]:
    path = Path(run, f"{table}.csv")
    return list(csv.DictReader(path.read_text().splitlines())) if path.exists() else []


def ours(
    script: str,
    flags: str,
    warm_up: int,
    steps: int,
    device: str = "cpu",
    cores: int | None = None,
    game: str = "Pong",
) -> float:
    """Steps a second over the `steps` that follow `warm_up`, from the run's own log."""
    flags += f" --env {game} --device {device} --seed 1 --eval-every 0 --save-every 0"
    flags += f" --steps {warm_up + steps} --log-every {warm_up} --run-dir"
    allowed = ",".join(map(str, sorted(os.sched_getaffinity(0))[:cores])) if cores else None
    with tempfile.TemporaryDirectory() as run:
        words = [*(["taskset", "-c", allowed] if allowed else []), *command(script, flags, run)]
        subprocess.run(words, check=True, stdout=subprocess.DEVNULL)
        first, *_, last = rows(run, "progress")
    elapsed = float(last["seconds"]) - float(first["seconds"])
    return (int(last["step"]) - int(first["step"])) / elapsed


def peer(algorithm: str, warm_up: int, steps: int, device: str = "cpu") -> float:
    """Stable-Baselines3's steps a second."""
    words = command("benchmarks/peer", f"{algorithm} {warm_up} {steps} {device}")
    output = subprocess.run(words, check=True, stdout=subprocess.PIPE, text=True)
    return float(output.stdout.split()[-1])


def take_turns(work: str, contenders: dict[str, Measurement], rounds: int) -> dict[str, Any]:
    """Each contender's median, and under `rounds` all its measurements."""
    speeds: dict[str, list[float]] = {name: [] for name in contenders}
    for _ in range(rounds):
        for name, measure in contenders.items():
            speeds[name].append(measure())
    medians = {name: statistics.median(each) for name, each in speeds.items()}
    for name, each in speeds.items():
        listed = ", ".join(f"{speed:,.0f}" for speed in each)
        print(f"{work:9}{name:14}{medians[name]:9,.0f}  ({listed})", flush=True)
    return medians | {"rounds": speeds}


def time_to_score(script: str, flags: str, limit_seconds: float, run: Path) -> dict[str, Any]:
    """Train until an evaluation of 10 episodes reaches the target. Start-up and evaluations count.

    `seconds` is None if that did not happen within the limit, or within the run.
    """
    words = command(script, f"--env Pong --eval-episodes 10 {flags} --run-dir", run)
    started, seconds = time.monotonic(), None
    with subprocess.Popen(words, stdout=subprocess.DEVNULL) as process:
        try:
            ended = False
            while not (seconds or ended or time.monotonic() - started > limit_seconds):
                time.sleep(0.25)
                ended = process.poll() is not None
                if any(float(row["mean"]) >= TARGET_SCORE for row in rows(run, "evaluations")):
                    seconds = time.monotonic() - started
        finally:
            process.terminate()
    if process.returncode in (1, 2):
        raise subprocess.CalledProcessError(process.returncode, words)
    scores = {row["step"]: float(row["mean"]) for row in rows(run, "evaluations")}
    return {"seconds": seconds, "evaluations": scores}


def machine() -> dict[str, Any]:
    print(f"{processor_name()}, {allowed_cores()} cores", flush=True)
    return {"processor": processor_name(), "cores": allowed_cores()}


def save(results: dict[str, Any], path: Path | None) -> None:
    if path:
        path.write_text(json.dumps(results, indent=2) + "\n")
