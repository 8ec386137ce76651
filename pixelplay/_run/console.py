"""What a run prints: a progress bar on a terminal, plain lines anywhere else."""

import contextlib
import sys
import time
from collections import deque
from collections.abc import Iterator
from pathlib import Path
from typing import TextIO

from tqdm import tqdm

from pixelplay._compute import ranks
from pixelplay._errors import RunError
from pixelplay._paths import writable_file
from pixelplay._settings.common import GameSettings, learns_repeats

_RECENT_EPISODES = 20
_copies: list[Path] = []


def say(message: str) -> None:
    if not ranks.index():
        _write(message, sys.stdout)


def warn(message: str) -> None:
    source = f" from rank {ranks.index()}" if ranks.index() else ""
    _write(f"warning{source}: {message}", sys.stderr)


def _write(message: str, stream: TextIO) -> None:
    tqdm.write(message, stream)
    stream.flush()
    _copy(message)


def _copy(message: str) -> None:
    for path in _copies:
        with contextlib.suppress(OSError):  # the CSV files are the record, and they will complain
            path.parent.mkdir(parents=True, exist_ok=True)
            with path.open("a", encoding="utf-8", errors="replace") as file:
                print(message, file=file)


@contextlib.contextmanager
def copying_console(name: str | None) -> Iterator[None]:
    """Append every message to this file too. It is made with the first one."""
    if name is None:
        yield
        return
    _copies.append(writable_file(name))
    try:
        yield
    except RunError as error:
        _copy(f"error: {error}")
        raise
    finally:
        _copies.pop()


def plural(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def describe_protocol(game: GameSettings) -> str:
    screen = f"{game.resolution} {'colour' if game.color else 'grey'}"
    parts = [
        "learned repeats" if learns_repeats(game) else f"skip {game.frame_skip}",
        f"stack {game.frame_stack}",
        screen if game.resolution else "vectors",
        game.crop and f"crop {','.join(map(str, game.crop))}",
        f"sticky {game.sticky:g}" if game.sticky else "not sticky",
        game.noop_max and f"up to {game.noop_max} no-ops",
        game.fire_reset and "FIRE to start",
        game.life_loss_terminal and "a lost life ends the return",
        game.reward_scale != 1 and f"reward x {game.reward_scale:g}",
        game.reward_clip and "clipped rewards",
        f"cap {game.max_episode_frames:,} frames",
    ]
    return ", ".join(str(part) for part in parts if part)


class Progress:
    def __init__(self, step: int, total: int) -> None:
        self._first_step, self._total, self._started = step, total, time.monotonic()
        self._scores: deque[float] = deque(maxlen=_RECENT_EPISODES)
        self._bar = None
        if sys.stdout.isatty():
            self._bar = tqdm(
                initial=min(step, total),
                total=total,
                file=sys.stdout,
                unit=" steps",
                unit_scale=True,
                smoothing=0.05,
                mininterval=0.5,
                dynamic_ncols=True,
                bar_format="{l_bar}{bar}| {n:,}/{total:,}, {rate_noinv_fmt}, "
                "ETA {remaining}{postfix}",
            )

    def _recent_score(self) -> str:
        return f"score {sum(self._scores) / len(self._scores):.2f}" if self._scores else "score -"

    def add_score(self, score: float) -> None:
        self._scores.append(score)
        if self._bar is not None:
            self._bar.set_postfix_str(self._recent_score(), refresh=False)

    def move_to(self, step: int) -> None:
        if self._bar is not None:
            self._bar.update(min(step, self._total) - self._bar.n)

    def report(self, step: int, steps_per_second: float) -> None:
        pace = (time.monotonic() - self._started) / max(1, step - self._first_step)
        eta = tqdm.format_interval(max(0, self._total - step) * pace)
        (say if self._bar is None else _copy)(
            f"step {step:,} of {self._total:,}, {steps_per_second:,.0f} steps/s, "
            f"ETA {eta}, {self._recent_score()}"
        )

    def close(self) -> None:
        if self._bar is not None:
            self._bar.close()
