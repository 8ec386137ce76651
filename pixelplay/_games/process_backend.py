"""The back end that plays in helper processes, while this one computes.

The Atari emulator holds Python's lock, so threads would not do. Arrays are in shared memory; the
pipes carry only the word to go and the ended episodes' infos.
"""

import contextlib
from collections.abc import Callable, Iterable, Mapping, Sequence
from multiprocessing.connection import Connection, wait
from typing import Any, NamedTuple

import numpy as np
import torch

from pixelplay._games.backend import Actions, Backend, Frames, Outcomes, Played
from pixelplay._system import processes
from pixelplay._system.devices import seed_rngs, tune_process

_Shared = list[list[torch.Tensor]]  # the actions, the outcomes, the frames and the first frames


class _Share(NamedTuple):
    """A helper's part of one group."""

    seeds: Sequence[int]
    first: int  # the number of its first environment
    shared: _Shared


_Make = Callable[[Sequence[int]], Backend]
_Helpers = list[tuple[Any, Connection]]


def start_helpers(
    make: _Make, groups: Sequence[Sequence[int]], sample: Backend, count: int
) -> list["ProcessBackend"]:
    """A back end for each group of seeds. `sample` is one of the same game, for its shapes.

    Every helper plays a part of every group, in the order sent, so receive them in that order.
    """
    helpers: _Helpers = []
    backends = [
        ProcessBackend(helpers, index, len(seeds), sample) for index, seeds in enumerate(groups)
    ]
    count = min(count, *map(len, groups))
    try:
        for helper in range(count):
            shares = []
            for index, (backend, seeds) in enumerate(zip(backends, groups, strict=True)):
                # The groups' longer parts go to different helpers.
                parts = np.array_split(np.arange(len(seeds)), count)
                part = parts[(helper - index * (len(seeds) % count)) % count]
                shares.append(_Share([seeds[env] for env in part], int(part[0]), backend.shared))
            helpers.append(processes.spawn(_play, (make, shares), "games"))
        backends[0].receive()
    except BaseException:
        backends[0].close()
        raise
    return backends


class ProcessBackend:
    """Plays the very steps that `make(seeds)` would."""

    def __init__(self, helpers: _Helpers, group: int, count: int, sample: Backend) -> None:
        self._helpers, self._group, self.num_actions = helpers, group, sample.num_actions
        actions = [np.zeros(count, kind) for kind in (np.int64, np.int64, bool, bool)]
        frames = (sample.first_frames.zeros(count) for _ in range(2))
        with processes.sharing_memory("the screens", "--game-processes 0"):
            self.shared = [
                [torch.from_numpy(array).share_memory_() for array in arrays]
                for arrays in (actions, Outcomes.zeros(count), *frames)
            ]
        views = _views(self.shared, slice(None))
        self._actions, self._outcomes, self._frames, self.first_frames = views

    def send(self, actions: Actions) -> None:
        _copy(self._actions, actions)
        for _, pipe in self._helpers:
            with contextlib.suppress(OSError):  # `receive` finds and names a dead helper
                pipe.send_bytes(bytes([self._group]))

    def receive(self) -> Played:
        infos: dict[int, Mapping[str, float]] = {}
        ready = wait([pipe for _, pipe in self._helpers], 0)  # far quicker than asking each
        for index, (process, pipe) in enumerate(self._helpers):
            infos |= processes.reply(process, pipe, f"game process {index}", pipe in ready)
        return Played(self._outcomes, self._frames, infos)

    def close(self) -> None:
        """And with it the other groups."""
        helpers, self._helpers[:] = list(self._helpers), []
        for _, pipe in helpers:
            pipe.close()
        processes.end(process for process, _ in helpers)


def _views(shared: _Shared, rows: slice) -> tuple[Actions, Outcomes, Frames, Frames]:
    actions, outcomes, frames, first = ([part.numpy()[rows] for part in group] for group in shared)
    return Actions(*actions), Outcomes(*outcomes), Frames(*frames), Frames(*first)


def _copy(targets: Iterable[np.ndarray], sources: Iterable[np.ndarray]) -> None:
    for target, source in zip(targets, sources, strict=True):
        target[:] = source


def _play(work: tuple[_Make, list[_Share]], pipe: Connection) -> None:
    make, shares = work
    tune_process(1)
    seed_rngs(shares[0].seeds, torch.device("cpu"))
    with contextlib.ExitStack() as stack:
        groups = []
        for seeds, first, shared in shares:
            backend = stack.enter_context(contextlib.closing(make(seeds)))
            views = _views(shared, slice(first, first + len(seeds)))
            _copy(views[-1], backend.first_frames)
            groups.append((backend, first, views))
        reply: dict[int, Mapping[str, float]] = {}
        while True:
            try:
                pipe.send(reply)
                backend, first, views = groups[pipe.recv_bytes()[0]]
            except (EOFError, ConnectionError):  # the run has ended, perhaps in mid-step
                return
            actions, outcomes, frames, first_frames = views
            backend.send(actions)
            played = backend.receive()
            _copy((*outcomes, *frames), (*played.outcomes, *played.frames))
            if (outcomes.terminated | outcomes.truncated).any():
                _copy(first_frames, backend.first_frames)
            reply = {first + env: info for env, info in played.infos.items()}
