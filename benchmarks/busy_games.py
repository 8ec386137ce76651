"""The share of the time that the `gpu` presets keep their games playing, with no GPU.

Stand-ins take the place of the emulator and of the GPU. A step of 64 games of 84x84 takes 4 ms, as
on 16 cores; acting takes 0.7 ms; and updates, with their batches' screens, take nothing.
The script's loop, stacking and recording are real, on the CPU.
"""

import argparse
import contextlib
import functools
import importlib
import io
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any
from unittest import mock

import numpy as np
import torch
from measuring import machine, save, take_turns

from pixelplay import Choice, Inputs, Run, TensorStep
from pixelplay._games.backend import Actions, Frames, Outcomes, Played
from pixelplay.scripts import envs, rollouts

_SECONDS_FOR_EACH_GAME, _ACTING_SECONDS = 4e-3 / 64, 0.7e-3
_EPISODE_STEPS = 900  # on average, as in Pong
_WARM_UP = 32_768  # steps; learning has begun by then


class _Emulator:
    """Plays what it is sent, in that order, on all its cores."""

    def __init__(self) -> None:
        self.steps, self.free_at, self.warm_at = 0, 0.0, 0.0

    def queue(self, count: int) -> float:
        """When they will have been played."""
        start = max(time.perf_counter(), self.free_at)
        if self.steps == _WARM_UP:
            self.warm_at = start
        self.steps += count
        self.free_at = start + count * _SECONDS_FOR_EACH_GAME
        return self.free_at

    @property
    def busy_share(self) -> float:
        return (self.steps - _WARM_UP) * _SECONDS_FOR_EACH_GAME / (self.free_at - self.warm_at)


class _StandInBackend:
    num_actions = 6

    def __init__(self, emulator: _Emulator, count: int) -> None:
        self._emulator, self._count, self._rng = emulator, count, np.random.default_rng(count)
        screens = self._rng.integers(256, size=(count, 1, 84, 84), dtype=np.uint8)
        nothing = np.zeros((count, 0), np.float32)
        self.first_frames = Frames(screens, nothing, nothing.astype(bool), np.zeros(count))

    def send(self, actions: Actions) -> None:
        self._ready_at = self._emulator.queue(self._count)

    def receive(self) -> Played:
        outcomes = Outcomes.zeros(self._count)
        outcomes.terminated[:] = self._rng.random(self._count) < 1 / _EPISODE_STEPS
        time.sleep(max(0, self._ready_at - time.perf_counter()))
        return Played(outcomes, self.first_frames, {})

    def close(self) -> None:
        pass


def _wait_for_gpu() -> None:
    """By spinning, as CUDA does."""
    done = time.perf_counter() + _ACTING_SECONDS
    while time.perf_counter() < done:
        pass


def _stand_in(_: Run, function: Callable[..., Any], *__: object) -> Callable[..., Any]:
    """In place of a CUDA graph, it repeats the first choice, and learns nothing."""
    results: list[Any] = [] if function.__name__ == "act" else [{}]

    def call(*arguments: Any) -> Any:
        if not results:
            results.append(function(*arguments))
        if function.__name__ == "act":
            _wait_for_gpu()
        return results[0]

    return call


class _StandInRollout(rollouts.Rollout):
    """It keeps no screens, which the GPU would hold and gather."""

    def add(self, inputs: Inputs, choice: Choice, step: TensorStep) -> None:
        blank = Inputs(inputs.extras, inputs.extras)
        super().add(blank, choice, step._replace(arrived=blank, inputs=blank))

    def next_acting_values(self, network: Any) -> torch.Tensor:
        def values(inputs: Inputs, _: Any) -> torch.Tensor:
            _wait_for_gpu()
            return torch.zeros(len(inputs.frames))

        return self.next_values(values, everywhere=False)


def busy_percent(script: str, groups: int, steps: int) -> float:
    emulator = _Emulator()

    def backends(_: object, groups: list[list[int]]) -> list[_StandInBackend]:
        return [_StandInBackend(emulator, len(seeds)) for seeds in groups]

    flags = f"--env Pong --preset gpu --game-groups {groups} --steps {_WARM_UP + steps} --seed 1"
    if script != "ppo":
        # Filled by then, so that no page is touched for the first time, as none is on a GPU.
        flags += f" --replay-size {_WARM_UP}"
    else:
        flags += " --no-center-input"  # which is measured once, on screens that are not kept here
    flags += " --device cpu --threads 1 --eval-every 0 --save-every 0 --log-every 10M --run-dir"
    with (
        tempfile.TemporaryDirectory() as run,
        contextlib.redirect_stdout(io.StringIO()),
        mock.patch.object(envs, "_backends", backends),
        mock.patch.object(Run, "captured", _stand_in),
        mock.patch.object(rollouts, "Rollout", _StandInRollout),
    ):
        if importlib.import_module(f"train_{script}").main([*flags.split(), run]):
            raise RuntimeError(f"train_{script} failed")
    return 100 * emulator.busy_share


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    scripts = ["dqn", "rainbow", "ppo"]
    parser.add_argument("--only", nargs="+", choices=scripts, default=scripts)
    parser.add_argument("--steps", type=int, default=65_536, help="that are timed in each round")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--json", type=Path, metavar="FILE", help="also write the results here")
    arguments = parser.parse_args()

    results = machine()
    for script in arguments.only:
        contenders: dict[str, Callable[[], float]] = {
            name: functools.partial(busy_percent, script, groups, arguments.steps)
            for name, groups in (("one group", 1), ("two groups", 2))
        }
        results[script] = take_turns(script, contenders, arguments.rounds)
    save(results, arguments.json)


if __name__ == "__main__":
    main()
