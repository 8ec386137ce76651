"""What each speed trick is worth on a CPU: steps a second with it and without. Linux only.

The two runs are alive together and take turns of half a second, so that a change in the machine's
speed reaches both. With --against, the other run is another checkout's. Run it on an idle machine.
"""

import argparse
import contextlib
import os
import signal
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

from measuring import ROOT, machine, rows, save

_TURN_SECONDS = 0.5
_COMMON = "--device cpu --seed 1 --eval-every 0 --save-every 0 --log-every 32"
_PUBLISHED = "--env Pong --learning-starts 400"
_FAST = "--env Pong --preset fast --learning-starts 1k"
_LOCKSTEP = f"{_FAST} --noop-max 0 --no-fire-reset"
_NO_KERNELS = "from pixelplay._compute import kernels; kernels.library = lambda: None; "


class Trick(NamedTuple):
    flags: str
    warm_up: int
    off: str = ""  # Python that turns it off
    off_flags: str = ""  # or flags that do
    both: str = ""  # Python for both runs
    script: str = "train_dqn"


TRICKS = {
    "kernels": Trick(_PUBLISHED, 500, _NO_KERNELS),
    "kernels-fast": Trick(_FAST, 1200, _NO_KERNELS),
    "channels-last": Trick(
        _PUBLISHED, 500, "torch.channels_last = torch.contiguous_format", both=_NO_KERNELS
    ),
    "game-process": Trick(_FAST, 1200, off_flags="--game-processes 0"),
    "atari-threads": Trick(
        _LOCKSTEP,
        1200,
        "from pixelplay.scripts import envs; envs.AtariBackend.can_follow = lambda *_: False",
    ),
    "doom-threads": Trick(
        "--env doom:basic --preset fast --learning-starts 1k",
        1200,
        "from pixelplay._games import local_backend as b; "
        "b.Stepper = lambda _, Stepper=b.Stepper: Stepper(1)",
    ),
}
# The last three are the throughput benchmark's work.
_AGAINST = {
    "fast": Trick(_FAST, 1200),
    "shifted": Trick(f"{_FAST} --shift-starts 0", 1200),
    "dqn": Trick(_PUBLISHED, 500),
    "a3c": Trick("--env Pong --network nature --num-envs 16 --rollout 5", 1600, script="train_a3c"),
    "ppo": Trick("--env Pong", 1100, script="train_ppo"),
}


def _step(run: Path) -> int:
    return max((int(row["step"]) for row in rows(run, "progress") if row["lr"]), default=0)


def in_turns(trick: Trick, other: Path, seconds: float) -> dict[str, float]:
    """Steps a second of this checkout with the trick, and of `other` without."""
    sides = {"on": (ROOT, "", ""), "off": (other, trick.off, trick.off_flags)}
    with contextlib.ExitStack() as stack:
        scratch, groups = Path(stack.enter_context(tempfile.TemporaryDirectory())), {}
        for name, (checkout, python, flags) in sides.items():
            program = f"import torch\n{trick.both}\n{python}\n"
            program += f"import {trick.script}\n{trick.script}.main()"
            words = [*f"{_COMMON} {trick.flags} {flags} --run-dir".split(), str(scratch / name)]
            process = subprocess.Popen(
                [sys.executable, "-c", program, *words],
                cwd=checkout,
                stdout=subprocess.DEVNULL,
                start_new_session=True,
            )
            stack.enter_context(process)
            stack.callback(os.killpg, process.pid, signal.SIGCONT)
            stack.callback(process.terminate)
            while _step(scratch / name) < trick.warm_up:
                if process.poll() is not None:
                    raise subprocess.CalledProcessError(process.returncode, program)
                time.sleep(0.5)
            os.killpg(process.pid, signal.SIGSTOP)
            groups[name] = process.pid

        awake = {name: [0.0] for name in sides}
        steps = {name: [_step(scratch / name)] for name in sides}
        while awake["off"][-1] < seconds:
            for name, group in groups.items():
                started = time.monotonic()
                os.killpg(group, signal.SIGCONT)
                time.sleep(_TURN_SECONDS)
                os.killpg(group, signal.SIGSTOP)
                awake[name].append(awake[name][-1] + time.monotonic() - started)
                steps[name].append(_step(scratch / name))
        # A slope, because PPO's steps come in bursts.
        return {
            name: statistics.linear_regression(awake[name], steps[name]).slope for name in sides
        }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=TRICKS | _AGAINST)
    parser.add_argument("--against", type=Path, metavar="CHECKOUT", help="compare with its scripts")
    parser.add_argument("--seconds", type=float, default=20, help="that each run is timed for")
    parser.add_argument("--json", type=Path, metavar="FILE", help="also write the results here")
    arguments = parser.parse_args()

    known = _AGAINST if arguments.against else TRICKS
    if unknown := set(arguments.only or ()) - known.keys():
        parser.error(f"--only takes {', '.join(known)} here, not {', '.join(unknown)}")
    results = machine()
    for name in arguments.only or known:
        trick = known[name]
        found = results[name] = in_turns(trick, arguments.against or ROOT, arguments.seconds)
        found["ratio"] = found["on"] / found["off"]
        print(f"{name:16}{found['on']:8,.0f}{found['off']:8,.0f}{found['ratio']:8.2f}", flush=True)
    save(results, arguments.json)


if __name__ == "__main__":
    main()
