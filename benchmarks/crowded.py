"""DQN's `fast` on two cores, while another program keeps one of them busy, and while none does.
Linux only. Run it on an idle machine.
"""

import argparse
import contextlib
import os
import subprocess
import sys
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from unittest import mock

from measuring import machine, ours, save, take_turns

_FAST = "--preset fast --learning-starts 1k"
_WARM_UP = 1600
_SPINNING = {"GOMP_SPINCOUNT": "300000"}  # OpenMP's default, which we leave alone once it is set


@contextlib.contextmanager
def _other_program() -> Iterator[None]:
    with subprocess.Popen([sys.executable, "-c", "while True: pass"]) as process:
        try:
            yield
        finally:
            process.kill()


def _rate(game: str, steps: int, flags: str = "", spinning: bool = False) -> float:
    with mock.patch.dict(os.environ, _SPINNING if spinning else {}):
        return ours("train_dqn", f"{_FAST} {flags}", _WARM_UP, steps, game=game)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    # Not Atari, where a helper process takes one of the two cores, and leaves a single thread.
    parser.add_argument("--games", nargs="+", default=["doom:basic"])
    parser.add_argument("--steps", type=int, default=4800, help="that each run is timed for")
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--json", type=Path, metavar="FILE", help="also write the results here")
    arguments = parser.parse_args()

    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:2])
    results = machine()
    for game in arguments.games:
        rate = partial(_rate, game, arguments.steps)
        spinning, alone = partial(rate, spinning=True), partial(rate, "--threads 1")
        print(game)
        idle = take_turns("idle", {"no flag": rate, "spinning": spinning}, arguments.rounds)
        with _other_program():
            busy = take_turns("busy", {"no flag": rate, "--threads 1": alone}, arguments.rounds)
        results[game] = {"idle": idle, "busy": busy}
    save(results, arguments.json)


if __name__ == "__main__":
    main()
