"""Steps per second on a CPU, ours beside Stable-Baselines3's, on the same work.

`rainbow` alone is unlike work: Rainbow's `fast` on one core, over the peer's DQN on all of them.
Each measurement is a fresh process, and the contenders take turns so that a change in the
machine's speed reaches all. Start-up and warm-up are not timed. Run it on an idle machine.
"""

import argparse
import functools
import time
from pathlib import Path

import numpy as np
from measuring import Measurement, machine, ours, peer, save, take_turns

from pixelplay import GameSettings
from pixelplay.scripts import envs


def game_speed(name: str, steps: int) -> float:
    """Preprocessed steps a second of random play, in one thread."""
    with envs.make(GameSettings(env=name), 16, seed=1) as games:
        actions = np.random.default_rng(1).integers(games.spec.num_actions, size=(steps // 16, 16))
        started = time.perf_counter()
        for row in actions:
            games.step(row)
        return actions.size / (time.perf_counter() - started)


def comparisons(scale: float) -> dict[str, dict[str, Measurement]]:
    """For each piece of work, its contenders. A ratio is the first over the second."""
    dqn, rollouts = (640, round(2400 * scale)), (1600, round(12_000 * scale))
    workers = 4000, round(12_000 * scale)
    whole_rollouts = 1024, 1024 * max(1, round(6 * scale))
    alike = "--network nature --num-envs 16 --rollout 5"
    recipe = "--preset fast --protocol sticky --learning-starts 1k"
    return {
        "dqn": {
            "ours": lambda: ours("train_dqn", "--learning-starts 400", *dqn),
            "peer": lambda: peer("dqn", *dqn),
        },
        "a3c": {
            "ours": lambda: ours("train_a3c", alike, *rollouts),
            "peer": lambda: peer("a2c", 400, round(4800 * scale)),
            "async_dqn": lambda: ours("train_async_dqn", alike, *rollouts),
            "option_critic": lambda: ours("train_option_critic", alike, *rollouts),
        },
        "ppo": {
            "ours": lambda: ours("train_ppo", "", *whole_rollouts),
            "peer": lambda: peer("ppo", *whole_rollouts),
        },
        "rainbow": {
            "ours": lambda: ours("train_rainbow", recipe, *workers, cores=1),
            "peer": lambda: peer("dqn", *dqn),
        },
        "workers": {
            "two": lambda: ours("train_a3c", "--preset fast --workers 2", *workers),
            "one": lambda: ours("train_a3c", "--preset fast --workers 1", *workers, cores=1),
        },
        "games": {
            name: functools.partial(game_speed, name, round(32_000 * scale))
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

    results = machine()
    print("Median steps/s (all rounds):")
    for work, contenders in comparisons(arguments.scale).items():
        if arguments.only and work not in arguments.only:
            continue
        found = results[work] = take_turns(work, contenders, arguments.rounds)
        if work != "games":
            first, second, *_ = contenders
            found["ratio"] = found[first] / found[second]
            print(f"{work:9}{'ratio':14}{found['ratio']:9.2f}", flush=True)
    save(results, arguments.json)


if __name__ == "__main__":
    main()
