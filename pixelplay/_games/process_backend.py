"""The back end that plays in helper processes, while this one computes.

The Atari emulator holds Python's lock, so threads would not do. Arrays are in shared memory; the
pipes carry only the word to go and the ended episodes' infos.
"""

import contextlib
from collections.abc import Callable, Iterable, Mapping, Sequence
from multiprocessing.connection import Connection
from typing import Any, NamedTuple

import numpy as np
import torch

from pixelplay._games.backend import Actions, Backend, Frames, Outcomes, Played
from pixelplay._system import processes
from pixelplay._system.devices import seed_rngs, tune_process

_Shared = list[list[torch.Tensor]]  # the actions, the outcomes, the frames and the first frames


class _Share(NamedTuple):
    make: Callable[[Sequence[int]], Backend]
    seeds: Sequence[int]
    first: int  # the number of its first environment
    shared: _Shared


class ProcessBackend:
    """Plays the very steps that `make(seeds)` would."""

    def __init__(
        self,
        make: Callable[[Sequence[int]], Backend],
        seeds: Sequence[int],
        sample: Backend,
        helpers: int,
    ) -> None:
        """`sample` is a back end of the same game, for its shapes."""
        self.num_actions, count = sample.num_actions, len(seeds)
        actions = [np.zeros(count, kind) for kind in (np.int64, np.int64, bool, bool)]
        frames = (sample.first_frames.zeros(count) for _ in range(2))
        with processes.sharing_memory("the screens", "--game-processes 0"):
            shared = [
                [torch.from_numpy(array).share_memory_() for array in group]
                for group in (actions, Outcomes.zeros(count), *frames)
            ]
        self._actions, self._outcomes, self._frames, self.first_frames = _views(shared, slice(None))
        self._helpers: list[tuple[Any, Connection]] = []
        try:
            for part in np.array_split(np.arange(count), min(helpers, count)):
                share = _Share(make, [seeds[index] for index in part], int(part[0]), shared)
                self._helpers.append(processes.spawn(_play, share, "games"))
            self.receive()
        except BaseException:
            self.close()
            raise

    def send(self, actions: Actions) -> None:
        _copy(self._actions, actions)
        for _, pipe in self._helpers:
            with contextlib.suppress(OSError):  # `receive` finds and names a dead helper
                pipe.send_bytes(b"")

    def receive(self) -> Played:
        infos: dict[int, Mapping[str, float]] = {}
        for index, (process, pipe) in enumerate(self._helpers):
            infos |= processes.reply(process, pipe, f"game process {index}")
        return Played(self._outcomes, self._frames, infos)

    def close(self) -> None:
        for _, pipe in self._helpers:
            pipe.close()
        processes.end(process for process, _ in self._helpers)


def _views(shared: _Shared, rows: slice) -> tuple[Actions, Outcomes, Frames, Frames]:
    actions, outcomes, frames, first = ([part.numpy()[rows] for part in group] for group in shared)
    return Actions(*actions), Outcomes(*outcomes), Frames(*frames), Frames(*first)


def _copy(targets: Iterable[np.ndarray], sources: Iterable[np.ndarray]) -> None:
    for target, source in zip(targets, sources, strict=True):
        target[:] = source


def _play(share: _Share, pipe: Connection) -> None:
    tune_process(1)
    seed_rngs(share.seeds, torch.device("cpu"))
    rows = slice(share.first, share.first + len(share.seeds))
    actions, outcomes, frames, first_frames = _views(share.shared, rows)
    with contextlib.closing(share.make(share.seeds)) as backend, contextlib.suppress(EOFError):
        _copy(first_frames, backend.first_frames)
        pipe.send({})
        while True:
            pipe.recv_bytes()
            backend.send(actions)
            played = backend.receive()
            _copy((*outcomes, *frames), (*played.outcomes, *played.frames))
            if (outcomes.terminated | outcomes.truncated).any():
                _copy(first_frames, backend.first_frames)
            pipe.send({share.first + env: info for env, info in played.infos.items()})
