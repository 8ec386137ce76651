"""Games that cannot share a process: each further copy then gets a process of its own."""

import contextlib
import random
import sys
from collections import Counter
from collections.abc import Callable
from multiprocessing.connection import Connection
from typing import Any

import numpy as np
import torch

from pixelplay._errors import UsageError
from pixelplay._system import processes
from pixelplay._system.devices import seed_rngs
from pixelplay._types import Environment, Outcome

_FIELDS = ("num_actions", "frames_per_second", "score", "frames", "variables", "legal", "endless")
_open_here: Counter[str] = Counter()  # copies in this process, by the game's name


def start_apart_if_needed(name: str, make: Callable[[], Environment], always: bool) -> Environment:
    """A second copy is kept apart if it fails to start here, or the first has a pygame window."""
    pygame = sys.modules.get("pygame")
    has_window = pygame and pygame.display.get_init() and pygame.display.get_surface()
    if always or (_open_here[name] and has_window):
        return _Apart(make)
    try:
        game: Any = make()
    except UsageError:
        if _open_here[name]:
            return _Apart(make)
        raise
    _open_here[name] += 1
    close = game.close

    def close_and_count() -> None:
        _open_here[name] -= 1
        game.close = lambda: None
        close()

    game.close = close_and_count
    return game


class _Apart(Environment):
    def __init__(self, make: Callable[[], Environment]) -> None:
        # It is not waited for until its first reset, so that several start at once.
        self._process, self._pipe = processes.spawn(_serve, (make, random.getrandbits(31)), "game")

    def _call(self, method: str, *arguments: Any) -> Any:
        with contextlib.suppress(OSError):  # the reply says why
            self._pipe.send((method, arguments))
        reply = processes.reply(self._process, self._pipe, "the game's own process")
        result, fields, self._screen = reply
        vars(self).update(fields)
        return result

    def reset(self) -> None:
        self._call("reset")

    def hold(self, action: int, frames: int) -> Outcome:
        before, outcome = self.frames, self._call("hold", action, frames)
        for _ in range(self.frames - before):
            self.show_frame()
        return outcome

    def screen(self) -> np.ndarray:
        return self._screen

    def picture(self) -> np.ndarray:
        return self._call("picture")

    def last_numbers(self) -> dict[str, float]:
        return self._call("last_numbers")

    def close(self) -> None:
        self._pipe.close()
        processes.end([self._process])


def _serve(start: tuple[Callable[[], Environment], int], pipe: Connection) -> None:
    make, seed = start
    seed_rngs(seed, torch.device("cpu"))
    with contextlib.closing(make()) as game, contextlib.suppress(EOFError):
        while True:
            method, arguments = pipe.recv()
            result = getattr(game, method)(*arguments)
            pipe.send((result, {name: getattr(game, name) for name in _FIELDS}, game.screen()))
