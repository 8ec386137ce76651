"""Checks every script on a GPU against the CPU, and measures it beside Stable-Baselines3.

It stops after 9 minutes, and says what it had no time for. The exit status is 1 if a check failed
or was not reached; a speed below its target is only reported.
"""

import argparse
import contextlib
import functools
import importlib
import io
import signal
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from measuring import machine, ours, peer, save, take_turns, time_to_score

from pixelplay._run.checkpoints import read_weights
from pixelplay._run.folder import read_meta

_LIMIT_SECONDS = 8 * 60 + 45
# SGD, because Adam turns a rounding error in a tiny gradient into a whole step. Random actions
# where there can be, because one flipped choice leads to other games.
_SHORT_RUN = (
    "--env boxes --network small --resolution 42x42 --num-envs 4 --seed 1 --optimizer sgd "
    "--lr 1e-3 --lr-end-fraction 0.5 --eval-every 0 --game-processes 0"
)
_CHECKS = {
    "train_dqn": "--learning-starts 200 --replay-size 1k --double --n-step 3 --epsilon-end 1",
    "train_async_dqn": "--workers 1 --rollout 5 --lstm --epsilon-end 1",
    "train_a3c": "--workers 1 --repeats 3",
    "train_option_critic": "--workers 1 --option-epsilon 1",
}
_TOLERANCE = 0.05  # of the distance that the weights moved


class _OutOfTime(BaseException):
    pass


def _train(script: str, flags: str, run: Path) -> tuple[torch.Tensor, str]:
    """The weights, flat, and the warnings."""
    warnings = io.StringIO()
    with contextlib.redirect_stdout(io.StringIO()), contextlib.redirect_stderr(warnings):
        words = [*flags.split(), "--run-dir", str(run), "--resume-if-exists"]
        if importlib.import_module(script).main(words):
            raise RuntimeError(warnings.getvalue())
    tensors = read_weights(run, "latest", print)["network"].values()
    return torch.cat([tensor.flatten().float() for tensor in tensors]), warnings.getvalue()


def check(script: str, device: str, scratch: Path) -> dict[str, Any]:
    flags, results = f"{_SHORT_RUN} {_CHECKS[script]}", {}
    start, _ = _train(script, f"{flags} --steps 1 --device cpu", scratch / "start")
    expected, _ = _train(script, f"{flags} --steps 400 --device cpu", scratch / "cpu")
    for name, switch in {"eager": "--no-cuda-graphs", "graphs": "--cuda-graphs"}.items():
        found, warnings = _train(
            script, f"{flags} --steps 400 --device {device} {switch}", scratch / name
        )
        error = float((found - expected).norm() / (expected - start).norm())
        results[f"{name}_error"] = error
        results[f"{name}_ok"] = error < _TOLERANCE and "CUDA graph" not in warnings
    # There and back, with each optimiser that a preset uses, so that their state travels too.
    for optimizer in ("adam", "radam", "rmsprop"):
        run, said = scratch / optimizer, ""
        for steps, where in ((400, device), (800, "cpu"), (1200, device)):
            more = f"--optimizer {optimizer} --steps {steps} --device {where}"
            said += _train(script, f"{flags} {more}", run)[1]
        results[f"{optimizer}_ok"] = (
            len(read_meta(run)["resumes"]) == 2 and "CUDA graph" not in said
        )
    return results


def speeds(device: str, scale: float) -> dict[str, Callable[[], dict[str, Any]]]:
    def dqn() -> dict[str, Any]:
        contenders = {
            "ours": lambda: ours("train_dqn", "--learning-starts 400", 1600, steps(40_000), device),
            "peer": lambda: peer("dqn", 640, steps(8000), device),
        }
        found = take_turns("dqn", contenders, rounds=1)
        return found | {"ratio": found["ours"] / found["peer"], "target_ratio": 5}

    def on_policy() -> dict[str, Any]:
        lengths = max(4096, steps(24_576)), max(4096, steps(120_000))
        contenders = {
            "pqn": lambda: ours("train_async_dqn", "--preset pqn", *lengths, device),
            "a3c": lambda: ours("train_a3c", "--network nature --num-envs 128", *lengths, device),
            "peer_a2c": lambda: peer("a2c", 400, steps(8000), device),
        }
        return take_turns("rollouts", contenders, rounds=1) | {"target": 12_000}

    def steps(count: int) -> int:
        return round(count * scale)

    return {"dqn": dqn, "on_policy": on_policy}


def pong(device: str, scale: float, scratch: Path) -> dict[str, Any]:
    flags = f"--preset gpu --steps 1M --eval-every 100k --seed 1 --device {device}"
    return time_to_score(flags, 150 * scale, scratch) | {"target_seconds": 120}


def _give_up(*_: object) -> None:
    raise _OutOfTime


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cuda", help="cpu tries out the benchmark itself")
    parser.add_argument("--only", nargs="+", choices=[*_CHECKS, "dqn", "on_policy", "pong"])
    parser.add_argument("--scale", type=float, default=1, help="multiplies what is timed")
    parser.add_argument("--json", type=Path, metavar="FILE", help="also write the results here")
    arguments = parser.parse_args()
    device, results = arguments.device, machine()
    if device != "cpu" and not torch.cuda.is_available():
        parser.error("PyTorch sees no CUDA device")
    results["device"] = device if device == "cpu" else torch.cuda.get_device_name(device)

    failed = False
    signal.signal(signal.SIGALRM, _give_up)
    signal.alarm(_LIMIT_SECONDS)
    with tempfile.TemporaryDirectory() as scratch:
        parts: dict[str, Callable[[], dict[str, Any]]] = {
            **{
                name: functools.partial(check, name, device, Path(scratch, name))
                for name in _CHECKS
            },
            **speeds(device, arguments.scale),
            "pong": functools.partial(pong, device, arguments.scale, Path(scratch, "pong")),
        }
        names = [name for name in parts if name in (arguments.only or parts)]
        with contextlib.suppress(_OutOfTime):
            for name in names:
                try:
                    results[name] = parts[name]()
                except Exception as error:  # the other parts are still worth having
                    results[name] = {"ran_ok": False, "error": str(error)}
                failed |= not all(ok for key, ok in results[name].items() if key.endswith("_ok"))
                print(name, results[name], flush=True)
    if missed := [name for name in names if name not in results]:
        print(f"No time was left for: {', '.join(missed)}")
    save(results, arguments.json)
    return int(failed or bool(_CHECKS.keys() & missed))


if __name__ == "__main__":
    sys.exit(main())
