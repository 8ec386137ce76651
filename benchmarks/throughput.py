"""Steps per second, ours beside Stable-Baselines3's, on the same work.

Each measurement is a fresh process, and the contenders take turns so that a change in the
machine's speed reaches both. Start-up and warm-up are not timed. Run it on an idle machine.
"""

import argparse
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

import numpy as np

ROOT = Path(__file__).resolve().parents[1]
sys.path.insert(0, str(ROOT))

import envs  # noqa: E402
from pixelplay import GameSettings  # noqa: E402
from pixelplay._compute.machine import allowed_cores, processor_name  # noqa: E402

Measurement = Callable[[], float]


def ours(script: str, flags: str, warm_up: int, steps: int, cores: int | None = None) -> float:
    """The real command's speed over the `steps` that follow `warm_up`, from its own log."""
    with tempfile.TemporaryDirectory() as scratch:
        command = [sys.executable, str(ROOT / f"{script}.py"), *flags.split()]
        command += ["--env", "Pong", "--device", "cpu", "--seed", "1", "--run-dir", scratch]
        command += ["--steps", str(warm_up + steps), "--log-every", str(warm_up)]
        if cores:
            allowed = sorted(os.sched_getaffinity(0))[:cores]
            command = ["taskset", "-c", ",".join(map(str, allowed)), *command]
        subprocess.run([*command, "--eval-every", "0"], check=True, stdout=subprocess.DEVNULL)
        with Path(scratch, "progress.csv").open() as file:
            first, *_, last = csv.DictReader(file)
    elapsed = float(last["seconds"]) - float(first["seconds"])
    return (int(last["step"]) - int(first["step"])) / elapsed


def peer(algorithm: str, warm_up: int, steps: int) -> float:
    command = [sys.executable, str(Path(__file__).with_name("peer.py")), algorithm]
    output = subprocess.run(
        [*command, str(warm_up), str(steps)], check=True, stdout=subprocess.PIPE, text=True
    )
    return float(output.stdout.split()[-1])


def game_speed(name: str, steps: int) -> float:
    """Preprocessed steps a second of random play, in one thread."""
    defaults = envs.describe(name).defaults
    with envs.make(GameSettings(env=name, **defaults), 16, seed=1) as games:
        actions = np.random.default_rng(1).integers(games.spec.num_actions, size=(steps // 16, 16))
        started = time.perf_counter()
        for row in actions:
            games.step(row)
        return actions.size / (time.perf_counter() - started)


def comparisons(scale: float) -> dict[str, dict[str, Measurement]]:
    """For each piece of work, its contenders. A ratio is the first over the second."""
    dqn = 640, round(2400 * scale)
    workers = 4000, round(12_000 * scale)
    return {
        "dqn": {
            "ours": lambda: ours("train_dqn", "--learning-starts 400", *dqn),
            "peer": lambda: peer("dqn", *dqn),
        },
        "workers": {
            "two": lambda: ours("train_a3c", "--preset fast --workers 2", *workers),
            "one": lambda: ours("train_a3c", "--preset fast --workers 1", *workers, cores=1),
        },
        "games": {
            name: lambda name=name: game_speed(name, round(32_000 * scale))  # type: ignore[misc]
            for name in ("flappy", "boxes")
        },
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=comparisons(1), help="the work to measure")
    parser.add_argument("--rounds", type=int, default=3, help="measurements of each contender")
    parser.add_argument("--scale", type=float, default=1, help="multiplies the steps timed")
    parser.add_argument("--json", type=Path, metavar="FILE", help="also write the results here")
    arguments = parser.parse_args()

    results: dict[str, Any] = {"processor": processor_name(), "cores": allowed_cores()}
    print(f"{results['processor']}, {results['cores']} cores. Median steps/s (all rounds):")
    for work, contenders in comparisons(arguments.scale).items():
        if arguments.only and work not in arguments.only:
            continue
        rounds: dict[str, list[float]] = {name: [] for name in contenders}
        for _ in range(arguments.rounds):
            for name, measure in contenders.items():
                rounds[name].append(measure())
        medians = {name: statistics.median(speeds) for name, speeds in rounds.items()}
        results[work] = medians | {"rounds": rounds}
        for name, speeds in rounds.items():
            each = ", ".join(f"{speed:,.0f}" for speed in speeds)
            print(f"{work:8}{name:12}{medians[name]:9,.0f}  ({each})", flush=True)
        if work != "games":
            first, second = medians.values()
            results[work]["ratio"] = first / second
            print(f"{work:8}{'ratio':12}{first / second:9.2f}", flush=True)
    if arguments.json:
        arguments.json.write_text(json.dumps(results, indent=2) + "\n")


if __name__ == "__main__":
    main()
