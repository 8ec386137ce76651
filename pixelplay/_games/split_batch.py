"""A batch of environments that is played in helper processes, while this one computes.

The Atari emulator holds Python's lock, so threads would not do. Numbers and pixels are in shared
memory; the pipes carry only the word to go and the finished episodes.
"""

import contextlib
from collections.abc import Callable, Sequence
from multiprocessing.connection import Connection
from typing import Any, NamedTuple, Self

import numpy as np
import torch

from pixelplay._system import processes
from pixelplay._system.devices import seed_draws, tune_process
from pixelplay._types import Episode, GameSpec, Observation, Step

_RESULTS = {"rewards": np.float32, "raw_rewards": np.float64, "terminal": bool, "ended": bool}


class _Share(NamedTuple):
    make: Callable[[Sequence[int]], Any]
    seeds: Sequence[int]
    first: int  # the number of its first environment
    shared: dict[str, torch.Tensor]


class SplitBatch:
    """Gives the very steps that `make(seeds)` would."""

    def __init__(
        self,
        make: Callable[[Sequence[int]], Any],
        seeds: Sequence[int],
        spec: GameSpec,
        helpers: int,
    ) -> None:
        self.spec, count = spec, len(seeds)
        layout: dict[str, tuple[tuple[int, ...], Any]] = {
            **{name: ((), dtype) for name, dtype in _RESULTS.items()},
            **dict.fromkeys(("actions", "repeats"), ((), np.int64)),
            **dict.fromkeys(("arrived_stack", "first_stack"), (spec.stack_shape, spec.dtype)),
            **dict.fromkeys(("arrived_extras", "first_extras"), ((spec.num_extras,), np.float32)),
        }
        with processes.sharing_memory("the screens", "--game-processes 0"):
            shared = {
                name: torch.from_numpy(np.zeros((count, *shape), dtype)).share_memory_()
                for name, (shape, dtype) in layout.items()
            }
        self._shared = {name: tensor.numpy() for name, tensor in shared.items()}
        self._helpers: list[tuple[Any, Connection]] = []
        try:
            for part in np.array_split(np.arange(count), min(helpers, count)):
                share = _Share(make, [seeds[index] for index in part], int(part[0]), shared)
                self._helpers.append(processes.spawn(_play, share, "games"))
            self._replies()
        except BaseException:
            self.close()
            raise
        self.observation = self._read("first")

    def __len__(self) -> int:
        return len(self._shared["actions"])

    def send(self, actions: np.ndarray, repeats: np.ndarray | None = None) -> None:
        self._shared["actions"][:] = actions
        self._shared["repeats"][:] = 0 if repeats is None else repeats
        for _, pipe in self._helpers:
            with contextlib.suppress(OSError):  # `receive` finds and names a dead helper
                pipe.send_bytes(b"")

    def receive(self) -> Step:
        episodes = self._replies()
        results = {name: self._shared[name].copy() for name in _RESULTS}
        self.observation = arrived = self._read("arrived")
        if episodes:
            self.observation, ended = self._read("arrived"), results["ended"]
            self.observation.stack[ended] = self._shared["first_stack"][ended]
            self.observation.extras[ended] = self._shared["first_extras"][ended]
        return Step(**results, arrived=arrived, observation=self.observation, episodes=episodes)

    def step(self, actions: np.ndarray, repeats: np.ndarray | None = None) -> Step:
        self.send(actions, repeats)
        return self.receive()

    def _read(self, name: str) -> Observation:
        return Observation(*(self._shared[f"{name}_{part}"].copy() for part in Observation._fields))

    def _replies(self) -> list[Episode]:
        episodes = []
        for index, (process, pipe) in enumerate(self._helpers):
            episodes += processes.reply(process, pipe, f"game process {index}")
        return episodes

    def close(self) -> None:
        for _, pipe in self._helpers:
            pipe.close()
        processes.end(process for process, _ in self._helpers)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


def _play(share: _Share, pipe: Connection) -> None:
    tune_process(1)
    seed_draws(share.seeds, torch.device("cpu"))
    rows = slice(share.first, share.first + len(share.seeds))
    shared = {name: tensor.numpy()[rows] for name, tensor in share.shared.items()}
    with share.make(share.seeds) as games, contextlib.suppress(EOFError):
        shared["first_stack"][:], shared["first_extras"][:] = games.observation
        pipe.send([])
        while True:
            pipe.recv_bytes()
            repeats = shared["repeats"]
            step = games.step(shared["actions"], repeats if repeats.any() else None)
            for name in _RESULTS:
                shared[name][:] = getattr(step, name)
            shared["arrived_stack"][:], shared["arrived_extras"][:] = step.arrived
            if step.episodes:
                shared["first_stack"][:], shared["first_extras"][:] = step.observation
            pipe.send(
                [
                    each._replace(env=each.env + share.first).with_info(each.info)
                    for each in step.episodes
                ]
            )
