"""R2D2 on games that hide their state, and RND on games that pay rarely, beside plainer learners.

Each run has one core, and each row is a sweep, so the same command carries on after an
interruption. It prints each seed's last evaluation, and the minutes of the longest run.
"""

import argparse
import functools
import operator
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

from measuring import command, machine, rows, save

_OWN = Path(__file__).resolve().with_name("hard_games.py")
_RECIPE = "--preset fast --device cpu --eval-every 10M --eval-episodes 100"
_LEARNERS = {
    "r2d2": "train_r2d2",
    "dqn": "train_dqn",
    "ppo-lstm": "train_ppo --lstm",
    "rnd": "train_rnd",
    "ppo": "train_ppo",
}
_REMEMBERING, _EXPLORING = ("r2d2", "dqn", "ppo-lstm"), ("rnd", "ppo")


class _Game(NamedTuple):
    env: str
    learners: tuple[str, ...]
    target: float | None = None  # for the first of them
    flags: tuple[str, ...] = ()


_MAZE = ("--preset", "doom", "--frame-skip", "10")
_ROOMS = ("--protocol=sticky", "--steps=2M", "--eval-episodes=10", f"--wrapper={_OWN}:Rooms")
_GAMES = {
    "recall": _Game(f"{_OWN}:Recall", _REMEMBERING, 0.95),
    "cartpole-positions": _Game(f"{_OWN}:cartpole_without_velocities", _REMEMBERING, 475),
    "repeat-previous": _Game("popgym:popgym-RepeatPreviousEasy-v0", _REMEMBERING, 0.9),
    "memory": _Game("MiniGrid-MemoryS7-v0", _REMEMBERING, 0.85),
    "maze-memory": _Game("doom:my_way_home", ("r2d2",), flags=_MAZE),
    "supreme": _Game("doom:health_gathering_supreme", ("r2d2",), flags=("--preset", "doom")),
    "lock": _Game(f"{_OWN}:Lock", _EXPLORING, 0.9),
    "mountaincar": _Game("MountainCar-v0", _EXPLORING, -120),
    "maze": _Game("doom:my_way_home", _EXPLORING, 0.8, _MAZE),
    "keycorridor": _Game("MiniGrid-KeyCorridorS3R2-v0", _EXPLORING),
    "montezuma": _Game("MontezumaRevenge", ("rnd",), flags=_ROOMS),
    "cartpole": _Game("CartPole-v1", ("rnd",), 475),
    "basic": _Game("doom:basic", ("rnd",), 75, ("--steps", "150k")),
}


def _result(run: Path) -> dict[str, float]:
    last = rows(run, "evaluations")[-1]
    found = {"score": float(last["mean"]), "minutes": float(last["seconds"]) / 60}
    if visits := [int(float(row["rooms"])) for row in rows(run, "episodes") if row.get("rooms")]:
        found["rooms"] = functools.reduce(operator.or_, visits).bit_count()
    return found


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("--out", type=Path, required=True, metavar="DIR", help="for the runs")
    add("--games", nargs="+", choices=_GAMES, default=list(_GAMES))
    add("--learners", nargs="+", choices=_LEARNERS, default=list(_LEARNERS))
    add("--seeds", nargs="+", default=["41", "42"], help="the default were not tuned on")
    add("--json", type=Path, metavar="FILE", help="also write the results here")
    arguments = parser.parse_args()

    results, lines = machine(), []
    for name in arguments.games:
        game = _GAMES[name]
        for learner in (each for each in game.learners if each in arguments.learners):
            (script, *own), out = _LEARNERS[learner].split(), arguments.out / name / learner
            grid = ["--env", game.env, "--seeds", *arguments.seeds, "--cores-per-run", "1"]
            flags = [*_RECIPE.split(), *own, *game.flags]
            words = command("sweep", f"{script} --out", out, *grid, "--", *flags)
            if status := subprocess.run(words).returncode:
                return status
            found = [_result(next(out.glob(f"*/seed-{seed}"))) for seed in arguments.seeds]
            results[f"{name} {learner}"] = found
            scores = ", ".join(
                f"{each['score']:.4g}" + (f" in {each['rooms']} rooms" if "rooms" in each else "")
                for each in found
            )
            target = game.target if learner == game.learners[0] and game.target else ""
            minutes = max(each["minutes"] for each in found)
            lines.append(f"{name:20}{learner:10}{target:>7}{minutes:9.1f}  {scores}")
    print(f"{'game':20}{'learner':10}{'target':>7}{'minutes':>9}  seeds", *lines, sep="\n")
    save(results, arguments.json)
    return 0


if __name__ == "__main__":
    sys.exit(main())
