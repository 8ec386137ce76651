"""Printing: only rank 0 speaks, any rank warns, and --log-file gets a copy.

Warnings are also noted, for the run's meta.json.
"""

import contextlib
import functools
import sys
import threading
import weakref
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import TextIO

from tqdm import tqdm

from pixelplay._errors import RunError, writing_to
from pixelplay._paths import writable_file
from pixelplay._system import ranks

_MOST_WARNINGS = 100  # one with a number in it may be new at every step
_copies: list[Path] = []


class Warnings:
    """Notes each warning of this process and its children, once, for as long as it is held."""

    def __init__(self) -> None:
        self.sentences: list[str] = []
        self._told = 0
        self._listener: Callable[[str], None] | None = None
        self._lock = threading.RLock()  # workers may be threads
        with _noting:
            _noted.add(self)

    def add(self, *sentences: str) -> None:
        with self._lock:
            for sentence in sentences:
                if sentence not in self.sentences and len(self.sentences) < _MOST_WARNINGS:
                    self.sentences.append(sentence)
                    if self._listener:
                        self._listener(sentence)

    def listen(self, listener: Callable[[str], None] | None) -> None:
        """It is called with each new one, in whichever thread heard it."""
        with self._lock:
            self._listener = listener

    def unsynced(self) -> list[str]:
        """Those since the last call, for the other ranks."""
        with self._lock:
            news, self._told = self.sentences[self._told :], len(self.sentences)
        return news


_noted: weakref.WeakSet[Warnings] = weakref.WeakSet()
_noting = threading.RLock()
_of_launches: list[Warnings] = []


@contextlib.contextmanager
def noting_warnings() -> Iterator[None]:
    """Around a launch, whose flags and game may warn before there is a run."""
    _of_launches.append(Warnings())
    try:
        yield
    finally:
        _of_launches.pop()


def warnings_of_launch() -> Warnings:
    """Or, for a run that a program starts by itself, those from now on."""
    return _of_launches[-1] if _of_launches else Warnings()


def say(message: str) -> None:
    if not ranks.index():
        _write(message, sys.stdout)


def warn(message: str, lasting: bool = True) -> None:
    """A run records those that are `lasting`: that still hold when it has finished."""
    if lasting:
        note(message)
    source = f" from rank {ranks.index()}" if ranks.index() else ""
    _write(f"warning{source}: {message}", sys.stderr)


def note(warning: str) -> None:
    with _noting:
        everyone = list(_noted)
    for warnings in everyone:
        warnings.add(warning)


def _write(message: str, stream: TextIO) -> None:
    with writing_to(stream):
        tqdm.write(message, stream)
    copy_to_log(message)


def copy_to_log(message: str) -> None:
    for path in _copies:
        with contextlib.suppress(OSError):  # the CSV files are the record, and they will complain
            path.parent.mkdir(parents=True, exist_ok=True)
            with path.open("a", encoding="utf-8", errors="replace") as file:
                print(message, file=file)


@contextlib.contextmanager
def copying_console(name: str | None, run_dir: str | None) -> Iterator[None]:
    """Append every message to this file too. It is made with the first one."""
    if name is None:
        yield
        return
    _copies.append(writable_file(name, run_dir))
    try:
        yield
    except RunError as error:
        copy_to_log(f"error: {error}")
        raise
    finally:
        _copies.pop()


def plural(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def format_score(score: float) -> str:
    """One that is small gets more decimals, so that it does not read as 0."""
    return f"{score:.2g}" if 0 < abs(score) < 0.1 else f"{score:.2f}"


warn_once = functools.cache(warn)
