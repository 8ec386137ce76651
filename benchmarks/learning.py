"""Every script's `fast` on vector and grid games, with no other learning flag, a core for each run.

It is a sweep for each script, so the same command carries on after an interruption. It prints each
median beside its target and the score of RL Baselines3 Zoo, whose settings are tuned for each game.
"""

import argparse
import importlib.util
import itertools
import statistics
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

import yaml
from measuring import command, machine, rows, save

_SCRIPTS = ("dqn", "rainbow", "ppo", "a3c", "async_dqn", "option_critic")
_RECIPE = "--preset fast --device cpu --eval-every 10M --eval-episodes"


class _Game(NamedTuple):
    env: str
    target: float | None  # None for a game that no recipe was tuned on
    scripts: tuple[str, ...] = _SCRIPTS
    zoo: tuple[tuple[str, float], ...] = ()
    package: str = "gymnasium"
    factor: float = 1  # of its rewards, which is divided out of the scores
    episodes: int = 100  # in the evaluation


_GAMES = {
    "cartpole": _Game("CartPole-v1", 490),
    "acrobot": _Game("Acrobot-v1", -95, zoo=(("dqn", -76.6), ("ppo", -73.5))),
    "frozenlake": _Game("FrozenLake-v1", 0.68, episodes=1000),
    "doorkey": _Game("MiniGrid-DoorKey-5x5-v0", 0.9, zoo=(("ppo", 0.96),), package="minigrid"),
    "lunarlander": _Game(
        "LunarLander-v3", 200, _SCRIPTS[:3], (("dqn", 154), ("ppo", 242)), package="Box2D"
    ),
    "taxi": _Game("Taxi-v4", 7, _SCRIPTS[:3]),
    "mountaincar": _Game("MountainCar-v0", -115, _SCRIPTS[:2], (("dqn", -100.8),)),
}
_GAMES |= {
    f"{size}_{name}": _GAMES[name]._replace(
        env=f"{Path(__file__).resolve().with_name('scaled_games.py')}:{size}_{name}",
        scripts=_SCRIPTS[:4],
        factor=factor,
    )
    for name in ("cartpole", "acrobot", "frozenlake")
    for size, factor in (("small", 0.001), ("large", 1000))
}
_GAMES |= {
    "unlock": _Game("MiniGrid-Unlock-v0", None, zoo=(("ppo", 0.96),), package="minigrid"),
    "spaceinvaders": _Game("MinAtar/SpaceInvaders-v1", None, package="minatar"),
    "cliffwalking": _Game("CliffWalking-v1", None),
}


def _scores(out: Path, game: _Game, seeds: list[int]) -> list[float]:
    """The last evaluation of each seed."""
    by_seed = {}
    for path in out.rglob("config.yaml"):
        settings = yaml.safe_load(path.read_bytes())
        if settings["env"] == game.env and settings["seed"] in seeds:
            by_seed[settings["seed"]] = float(rows(path.parent, "evaluations")[-1]["mean"])
    return [by_seed[seed] / game.factor for seed in seeds]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("--out", type=Path, required=True, metavar="DIR", help="for the runs")
    add("--scripts", nargs="+", choices=_SCRIPTS, default=_SCRIPTS)
    add("--games", nargs="+", choices=_GAMES, default=list(_GAMES))
    add("--seeds", nargs="+", type=int, default=[41, 42, 43], help="the default were not tuned on")
    add("--json", type=Path, metavar="FILE", help="also write the results here")
    arguments = parser.parse_args()

    games = {name: _GAMES[name] for name in arguments.games}
    for game in (game for game in games.values() if not importlib.util.find_spec(game.package)):
        parser.error(f"{game.env} needs the package {game.package}")
    results, lines = machine(), []
    for script, episodes in itertools.product(arguments.scripts, (100, 1000)):
        played = {
            name: game
            for name, game in games.items()
            if script in game.scripts and game.episodes == episodes
        }
        if not played:
            continue
        out = arguments.out / f"{script}-{episodes}"
        grid = ["--env", *(game.env for game in played.values())]
        grid += ["--seeds", *map(str, arguments.seeds), "--cores-per-run", "1"]
        recipe = [*_RECIPE.split(), str(episodes)]
        words = command("sweep", f"train_{script} --out", out, *grid, "--", *recipe)
        if status := subprocess.run(words).returncode:
            return status
        for name, game in played.items():
            scores = results[f"{script} {name}"] = _scores(out, game, arguments.seeds)
            median, listed = statistics.median(scores), ", ".join(f"{s:.4g}" for s in scores)
            verdict = "" if game.target is None else "met" if median >= game.target else "MISSED"
            lines.append(
                f"{name:18}{script:15}{median:9.4g}{game.target or '':>9}{verdict:>8}"
                f"{dict(game.zoo).get(script, ''):>8}  {listed}"
            )
    print(f"{'game':18}{'script':15}{'median':>9}{'target':>9}{'Zoo':>16}  seeds")
    print(*sorted(lines), sep="\n")
    save(results, arguments.json)
    return 0


if __name__ == "__main__":
    sys.exit(main())
