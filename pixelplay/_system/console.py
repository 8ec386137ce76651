"""Printing: only rank 0 speaks, any rank warns, and --log-file gets a copy."""

import contextlib
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import TextIO

from tqdm import tqdm

from pixelplay._errors import RunError, writing_to
from pixelplay._paths import writable_file
from pixelplay._system import ranks

_copies: list[Path] = []


def say(message: str) -> None:
    if not ranks.index():
        _write(message, sys.stdout)


def warn(message: str) -> None:
    source = f" from rank {ranks.index()}" if ranks.index() else ""
    _write(f"warning{source}: {message}", sys.stderr)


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
