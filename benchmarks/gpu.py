"""Checks every script on a GPU against the CPU, and measures it beside Stable-Baselines3.

The checks run side by side, and the timed parts one at a time. It stops after 9 minutes, and says
what it had no time for; --only runs that. It exits with 1 if a check failed or was not reached.
"""

import argparse
import contextlib
import importlib.util
import io
import multiprocessing
import signal
import sys
import tempfile
import time
import traceback
from collections.abc import Iterable, Iterator
from concurrent.futures import ProcessPoolExecutor, as_completed
from pathlib import Path
from typing import Any
from unittest import mock

import ale_py
import numpy as np
import torch
from measuring import machine, ours, peer, rows, save, time_to_score
from torch.overrides import TorchFunctionMode

import pixelplay
from pixelplay._run.checkpoints import read_weights
from pixelplay._run.folder import read_meta
from pixelplay._system.machine import allowed_cores
from pixelplay.scripts import replay

_LIMIT_SECONDS = 8 * 60 + 45
# SGD, because Adam turns a rounding error in a tiny gradient into a whole step. Random actions
# where there can be, because one flipped choice leads to other games.
_SHORT_RUN = (
    "--env boxes --network small --resolution 42x42 --num-envs 4 --seed 1 --optimizer sgd "
    "--lr 1e-3 --lr-end-fraction 0.5 --eval-every 0 --game-processes 0 --threads 1 "
    "--precision float32"
)
_CHECKS = {
    "train_dqn": "--learning-starts 200 --replay-size 1k --double --n-step 3 --epsilon-end 1 "
    "--prioritized --priority-exponent 0 --shift 1 --exploration-hold 5 --game-groups 2",
    "train_async_dqn": "--workers 1 --rollout 5 --lstm --epsilon-end 1",
    "train_a3c": "--workers 1 --repeats 3",
    "train_option_critic": "--workers 1 --option-epsilon 1",
    "train_rainbow": "--learning-starts 200 --replay-size 1k --epsilon-start 1 --epsilon-end 1 "
    "--priority-exponent 0 --shift 1 --munchausen --anneal-steps 200",
    "train_ppo": "--rollout 5 --epochs 2 --minibatches 2 --lstm --game-groups 2",
    "train_r2d2": "--learning-starts 200 --replay-size 1k --epsilon-start 1 --epsilon-end 1 "
    "--priority-exponent 0 --sequence 8 --burn-in 4 --batch-size 8 --train-every 4 --lstm-size 64",
    "train_rnd": "--rollout 5 --epochs 2 --minibatches 2",
}
_PARTS = [*_CHECKS, "dqn", "batched", "soap", "doom", "pong", "tricks"]
_TOLERANCE = 0.05  # of the distance that the weights moved
_BFLOAT16_TOLERANCE = 0.3
_LOCKSTEP = "--noop-max 0 --no-fire-reset"  # which ale-py's threads can follow

Figures = Iterator[tuple[str, Any]]


class _HostDraws(TorchFunctionMode):
    """Makes a GPU's run draw the CPU's random numbers, so that both play the same games."""

    def __torch_function__(self, function: Any, _: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = dict(kwargs or {})
        if function in (torch.rand, torch.randn, torch.randint, torch.randperm) and (
            "device" in kwargs
        ):
            device = kwargs.pop("device")
            return function(*args, **kwargs).to(device)
        return function(*args, **kwargs)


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


def check(script: str, device: str, scratch: Path) -> Figures:
    flags = f"{_SHORT_RUN} {_CHECKS[script]}"
    start, _ = _train(script, f"{flags} --steps 1 --device cpu", scratch / "start")

    def trained(name: str, more: str) -> tuple[torch.Tensor, str]:
        return _train(script, f"{flags} --steps 400 --device {device} {more}", scratch / name)

    def compare(name: str, found: tuple[torch.Tensor, str], expected: torch.Tensor) -> Figures:
        error = float((found[0] - expected).norm() / (expected - start).norm())
        tolerance = _BFLOAT16_TOLERANCE if name == "bfloat16" else _TOLERANCE
        yield f"{name}_error", error
        yield f"{name}_ok", error < tolerance and "CUDA graph" not in found[1]

    with _HostDraws():
        on_cpu, like_it = trained("cpu", "--device cpu"), trained("like-cpu", "--no-cuda-graphs")
    yield from compare("eager", like_it, on_cpu[0])
    eager, _ = trained("eager", "--no-cuda-graphs")
    yield from compare("graphs", trained("graphs", ""), eager)
    yield from compare("bfloat16", trained("bfloat16", "--precision bfloat16"), eager)

    def moves(name: str, more: str = "") -> Figures:
        yield f"{name}_ok", bool(0 < (trained(name, more)[0] - start).norm() < torch.inf)

    if "--replay-size" in flags:
        with mock.patch.object(replay, "has_room", return_value=False):
            yield from moves("host_replay")
    if "--workers" in flags:
        yield from moves("threads", "--workers 2 --parallel threads --precision auto")

    # SOAP's bases move between a graph's replays. A small eps would magnify their rounding.
    soap = "--optimizer soap --optimizer-eps 1e-2"
    without, _ = trained("soap-eager", f"{soap} --no-cuda-graphs")
    yield from compare("soap_graphs", trained("soap-graphs", soap), without)

    # There and back, with each kind of optimiser, so that their state travels too.
    for optimizer in ("adam", "radam", "soap", "adagrad", "rmsprop"):
        run, said = scratch / optimizer, ""
        for steps, where in ((300, device), (340, "cpu"), (460, device)):
            more = f"--optimizer {optimizer} --steps {steps} --device {where}"
            said += _train(script, f"{flags} {more}", run)[1]
        yield f"{optimizer}_ok", len(read_meta(run)["resumes"]) == 2 and "CUDA graph" not in said
    agent = pixelplay.load(run, device=device)
    yield "load_ok", agent.act(agent.make_env().reset(seed=1)[0]) is not None


def _up_to_an_error(figures: Figures) -> Figures:
    """The other parts are still worth having."""
    try:
        yield from figures
    except Exception:
        yield "error", traceback.format_exc()
        yield "ran_ok", False


def _whole_check(script: str, device: str, scratch: Path) -> list[tuple[str, Any]]:
    return list(_up_to_an_error(check(script, device, scratch)))


def emulator_speed(steps: int) -> float:
    """Of ale-py's own threads, with nothing to learn: the most that any agent could reach."""
    count = 4 * allowed_cores()
    games = ale_py.AtariVectorEnv("pong", count, num_threads=allowed_cores(), stack_num=1)
    games.reset()
    actions = np.random.default_rng(1).integers(6, size=(max(1, steps // count), count))
    started = time.perf_counter()
    for row in actions:
        games.step(row)
    return actions.size / (time.perf_counter() - started)


class Speeds:
    """Steps a second, on Pong but for `doom`."""

    def __init__(self, device: str, scale: float, scratch: Path) -> None:
        self._device, self._scale, self._scratch = device, scale, scratch

    def _steps(self, count: int) -> int:
        return round(count * self._scale)

    def _lengths(self, steps: int = 100_000) -> tuple[int, int]:
        """The warm-up is also the time between log lines, each of which costs a GPU many steps."""
        return max(4096, self._steps(32_768)), max(4096, self._steps(steps))

    def _of_gpu_preset(self, more: str = "", steps: int = 100_000) -> float:
        flags = f"--preset gpu --learning-starts 2k {more}"
        return ours("train_dqn", flags, *self._lengths(steps), self._device)

    def dqn(self) -> Figures:
        speed = ours("train_dqn", "--learning-starts 400", 1600, self._steps(30_000), self._device)
        yield "ours", speed
        yield "peer", (theirs := peer("dqn", 640, self._steps(5000), self._device))
        yield "ratio", speed / theirs

    def batched(self) -> Figures:
        yield "emulator", (most := emulator_speed(self._steps(60_000)))
        lengths = self._lengths()
        for name, measure in {
            "gpu_preset": self._of_gpu_preset,
            "rainbow": lambda: ours(
                "train_rainbow", "--preset gpu --learning-starts 2k", *lengths, self._device
            ),
            "ppo": lambda: ours("train_ppo", "--preset gpu", *lengths, self._device),
            "pqn": lambda: ours("train_async_dqn", "--preset pqn", *lengths, self._device),
            "a3c": lambda: ours(
                "train_a3c", "--network nature --num-envs 128", *lengths, self._device
            ),
        }.items():
            yield name, (speed := measure())
            yield f"{name}_share_of_emulator", speed / most

    def tricks(self) -> Figures:
        """The `gpu` preset with all of them, and then without one at a time."""
        yield "all", self._of_gpu_preset(_LOCKSTEP)
        yield "helper_processes", self._of_gpu_preset()
        yield "one_group", self._of_gpu_preset(f"{_LOCKSTEP} --game-groups 1")
        yield "no_graphs", self._of_gpu_preset(f"{_LOCKSTEP} --no-cuda-graphs", 40_000)
        yield "float32", self._of_gpu_preset(f"{_LOCKSTEP} --precision float32")

    def soap(self) -> Figures:
        """Rainbow's `fast`, whose optimiser it is."""
        for name, more in {"graphs": "", "no_graphs": "--no-cuda-graphs"}.items():
            flags = f"--preset fast --protocol sticky --learning-starts 2k {more}"
            yield name, ours("train_rainbow", flags, 4096, self._steps(20_000), self._device)

    def doom(self) -> Figures:
        if not importlib.util.find_spec("vizdoom"):
            yield "skipped", "vizdoom is not installed"
            return
        for script, steps in {"train_dqn": 50_000, "train_ppo": 150_000}.items():
            flags = f"--env doom:basic --preset fast --seed 1 --device {self._device}"
            flags += f" --steps {self._steps(steps)} --eval-every 10M --eval-episodes 100"
            _train(script, flags, run := self._scratch / f"doom-{script}")
            last = rows(run, "progress")[-1]
            yield f"{script}_speed", float(last["step"]) / float(last["seconds"])
            yield f"{script}_score", float(rows(run, "evaluations")[-1]["mean"])

    def pong(self) -> Figures:
        flags = f"--preset gpu --steps 1M --eval-every 200k --seed 1 --device {self._device}"
        run = self._scratch / "pong"
        yield from time_to_score("train_dqn", flags, 150 * self._scale, run).items()


def _give_up(*_: object) -> None:
    for checker in multiprocessing.active_children():
        checker.kill()
    raise _OutOfTime


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cuda", help="cpu tries out the benchmark itself")
    parser.add_argument("--only", nargs="+", choices=_PARTS)
    parser.add_argument("--scale", type=float, default=1, help="multiplies what is timed")
    parser.add_argument("--json", type=Path, metavar="FILE", help="also write the results here")
    arguments = parser.parse_args()
    device, results = arguments.device, machine()
    if device != "cpu" and not torch.cuda.is_available():
        parser.error("PyTorch sees no CUDA device")
    results["device"] = device if device == "cpu" else torch.cuda.get_device_name(device)

    missed = [name for name in _PARTS if name in (arguments.only or _PARTS)]
    failed = False

    def record(part: str, figures: Iterable[tuple[str, Any]]) -> None:
        nonlocal failed
        for name, figure in figures:
            results.setdefault(part, {})[name] = figure
            shown = f"{figure:.4g}" if isinstance(figure, float) else figure
            print(f"{part:20}{name:30}{shown}", flush=True)
            save(results, arguments.json)
            failed |= name.endswith("_ok") and not figure
        missed.remove(part)

    signal.signal(signal.SIGALRM, _give_up)
    signal.alarm(_LIMIT_SECONDS)
    with tempfile.TemporaryDirectory() as scratch, contextlib.suppress(_OutOfTime):
        with ProcessPoolExecutor(allowed_cores(), multiprocessing.get_context("spawn")) as pool:
            checks = {
                pool.submit(_whole_check, script, device, Path(scratch, script)): script
                for script in missed
                if script in _CHECKS
            }
            for done in as_completed(checks):
                record(checks[done], done.result())
        speeds = Speeds(device, arguments.scale, Path(scratch))
        for part in list(missed):
            record(part, _up_to_an_error(getattr(speeds, part)()))
    signal.alarm(0)
    if missed:
        print(f"No time was left for: {', '.join(missed)}")
    return int(failed or bool(_CHECKS.keys() & missed))


if __name__ == "__main__":
    sys.exit(main())
