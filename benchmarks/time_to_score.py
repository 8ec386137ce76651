"""Wall time to +18 on Pong on a CPU, beside the time that Stable-Baselines3's DQN needs for
15,000 learning steps. The peer is timed before each seed. Run it on an idle machine.
"""

import argparse
import math
import statistics
import tempfile
from pathlib import Path

from measuring import machine, peer, save, time_to_score

_PEER_STEPS = 15_000
# Rainbow's `light` with shorter schedules. A run that falls short at 140k is scored again at 210k.
_RECIPE = (
    "--preset light --learning-starts 3k --epsilon-steps 15k --lr-steps 140k --lr-end-fraction 0.2 "
    "--steps 210k --eval-every 140k --device cpu"
)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", nargs="+", type=int, default=[11, 12, 13])
    parser.add_argument("--runs", type=Path, metavar="DIR", help="keep the run folders here")
    parser.add_argument("--json", type=Path, metavar="FILE", help="also write the results here")
    arguments = parser.parse_args()

    results, budgets, times = machine(), [], []
    with tempfile.TemporaryDirectory() as scratch:
        for seed in arguments.seeds:
            budgets.append(_PEER_STEPS / peer("dqn", 480, 800))
            run = (arguments.runs or Path(scratch)) / f"seed-{seed}"
            found = time_to_score("train_rainbow", f"{_RECIPE} --seed {seed}", 3 * budgets[-1], run)
            results[f"seed {seed}"] = found | {"peer_seconds": budgets[-1]}
            times.append(found["seconds"] or math.inf)
            print(
                f"seed {seed}: {times[-1]:.0f} s, peer {budgets[-1]:.0f} s, {found['evaluations']}"
            )
    median, budget = statistics.median(times), statistics.median(budgets)
    print(f"median: {median:.0f} s, peer {budget:.0f} s, ratio {budget / median:.2f}")
    ours = median if math.isfinite(median) else None
    save(results | {"ours": ours, "peer": budget, "ratio": budget / median}, arguments.json)


if __name__ == "__main__":
    main()
