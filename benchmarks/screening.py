"""What each of several changes does to Rainbow's `fast` on Atari, by a factorial design.

Each game is played twice: with the changes of one row of a Plackett-Burman design, and with all
the others. The difference between the two is free of the game, and a least-squares fit over the
games gives every change's effect. Each run has one core. The same command carries on.
"""

import argparse
import math
import os
import queue
import shlex
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
from atari import TUNED_ON
from measuring import command, machine, rows, save

from pixelplay._atari_names import anchors

_RECIPE = "--preset fast --protocol sticky --device cpu --eval-every 10M --eval-episodes 32"
_GENERATOR = np.array([1, 1, -1, 1, 1, 1, -1, -1, -1, 1, -1])
_OFFSET = 0.1  # added to a normalised score, so that random play has a logarithm


def design(games: int, changes: int) -> np.ndarray:
    """[games, changes]: 1 where a game's first run has the change, and -1 where its second has."""
    twelve = [*(np.roll(_GENERATOR, shift) for shift in range(11)), -np.ones(11, int)]
    return np.array([twelve[game % 12][:changes] for game in range(games)])


def effects(signs: np.ndarray, differences: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each change's effect and its standard error, from first runs less second runs [games]."""
    fitted, residual, *_ = np.linalg.lstsq(signs, differences)
    variance = residual.sum() / (signs.shape[0] - signs.shape[1])
    return fitted, np.sqrt(variance * np.linalg.inv(signs.T @ signs).diagonal())


def _logarithms(out: Path, game: str) -> np.ndarray:
    """Of the normalised score and of the seconds."""
    last, ends = rows(next(out.glob("*/seed-*")), "evaluations")[-1], anchors(game)
    assert ends is not None
    normalised = (float(last["mean"]) - ends[0]) / (ends[1] - ends[0])
    return np.array([math.log(max(normalised, 0) + _OFFSET), math.log(float(last["seconds"]))])


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("--out", type=Path, required=True, metavar="DIR", help="for the runs")
    add("--change", action="append", required=True, help="flags, as in --change='--n-step 3'")
    add("--base", default="", help="flags for every run, such as shorter schedules")
    add("--games", nargs="+", default=TUNED_ON)
    add("--seed", default="101")
    add("--steps", default="500k")
    add("--json", type=Path, metavar="FILE", help="also write the results here")
    arguments = parser.parse_args()

    games, changes = arguments.games, arguments.change
    signs = design(len(games), len(changes))
    if np.linalg.matrix_rank(signs) < len(changes) or len(games) <= len(changes):
        parser.error("give at most 11 changes, and more games than changes")
    if unknown := [game for game in games if not anchors(game)]:
        parser.error(f"there is no human score for {', '.join(unknown)}")
    results, cores = machine(), queue.SimpleQueue[int]()
    for core in os.sched_getaffinity(0):
        cores.put(core)

    def play(game: str, row: np.ndarray, side: int) -> np.ndarray:
        out, core = arguments.out / f"{game}{side:+}", cores.get()
        chosen = " ".join(flags for flags, sign in zip(changes, row, strict=True) if sign == side)
        words = command(
            "sweep", "train_rainbow --out", out, "--env", game, "--seeds", arguments.seed
        )
        words += shlex.split(f"-- {_RECIPE} --steps {arguments.steps} {arguments.base} {chosen}")
        try:
            subprocess.run(["taskset", "-c", str(core), *words], check=True)
        finally:
            cores.put(core)
        return _logarithms(out, game)

    runs = [(game, row, side) for game, row in zip(games, signs, strict=True) for side in (1, -1)]
    with ThreadPoolExecutor(cores.qsize()) as pool:
        found = np.array(list(pool.map(play, *zip(*runs, strict=True))))
    (score, error), (time, _) = (effects(signs, each) for each in (found[::2] - found[1::2]).T)
    print(f"{'score':>8}{'error':>8}{'time':>8}  change")
    for flags, *logs in zip(changes, score, error, time, strict=True):
        shares = np.expm1(logs).tolist()
        results[flags] = dict(zip(("score", "error", "time"), shares, strict=True))
        print("{:+8.0%}{:8.0%}{:+8.0%}  {}".format(*shares, flags))
    save(results, arguments.json)
    return 0


if __name__ == "__main__":
    sys.exit(main())
