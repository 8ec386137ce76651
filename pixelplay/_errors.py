"""The ways a command ends badly, and the exit status of each."""

import contextlib
import difflib
import errno
import os
import re
import signal
import sys
from collections.abc import Callable, Iterable, Iterator
from typing import IO

_STOP_NAMES = ("SIGINT", "SIGTERM", "SIGUSR1", "SIGHUP")
STOP_SIGNALS = [getattr(signal, name) for name in _STOP_NAMES if hasattr(signal, name)]
_READER_LEFT = (errno.EPIPE, errno.EIO)  # a closed pipe, and a closed terminal
_lost_output: list[OSError] = []


class UsageError(Exception):
    """Bad input. The message names the cause and the fix; the exit status is 2."""


class RunError(Exception):
    """A failure while running that one message explains; the exit status is 1."""


class Interrupted(Exception):
    """A signal ended the run, after it was saved; the exit status is 128 + the signal."""

    def __init__(self, signal_number: int) -> None:
        super().__init__(signal_number)
        self.signal_number = signal_number


class NothingToDo(Exception):
    """Ends a command early and well, as --dry-run does."""


def suggestion(word: str, known: Iterable[str]) -> str:
    """A sentence that offers the nearest known spelling, or nothing if none is near."""
    by_lower_case = {name.lower(): name for name in known}
    word = re.sub(r"learning[-_]?rate", "lr", word.lower())
    nearest = difflib.get_close_matches(word, by_lower_case, n=1, cutoff=0.7)
    return f" Did you mean {by_lower_case[nearest[0]]}?" if nearest else ""


@contextlib.contextmanager
def native_stderr_hidden() -> Iterator[None]:
    """Silences a C library whose complaint we are about to put better."""
    saved = os.dup(2)
    try:
        with open(os.devnull, "wb") as nowhere:
            os.dup2(nowhere.fileno(), 2)
        yield
    finally:
        os.dup2(saved, 2)
        os.close(saved)


@contextlib.contextmanager
def writing_to(stream: IO[str]) -> Iterator[None]:
    """A console that fails is written to no more, so that the work can go on, or be saved."""
    try:
        yield
        stream.flush()
    except OSError as error:
        _lost_output.append(error)
        with open(os.devnull, "wb") as nowhere:
            os.dup2(nowhere.fileno(), stream.fileno())


def exit_status(command: Callable[[], None]) -> int:
    """Run a command. Only an error we did not foresee keeps its traceback."""
    try:
        try:
            with contextlib.suppress(NothingToDo):
                command()
        finally:
            with writing_to(sys.stdout):
                pass  # what is still in its buffer would fail at exit, with another status
        for lost in (lost for lost in _lost_output if lost.errno not in _READER_LEFT):
            raise RunError(f"the work is done, but what it printed was lost: {lost.strerror}.")
    except Interrupted as stop:
        return 128 + stop.signal_number
    except KeyboardInterrupt:
        return 128 + signal.SIGINT
    except Exception as error:
        if (message := _explanation(error)) is None:
            raise
        with writing_to(sys.stderr):
            print(f"error: {message}", file=sys.stderr)
        return 2 if isinstance(error, UsageError) else 1
    finally:
        _lost_output.clear()
    return 0


def _explanation(error: Exception) -> str | None:
    if isinstance(error, UsageError | RunError):
        return str(error)
    if isinstance(error, MemoryError) or "can't allocate memory" in str(error):
        return "out of memory. Make the replay or the batch smaller, or raise ulimit -v."
    full = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG, *_READER_LEFT)
    if isinstance(error, OSError) and error.errno in full:
        return f"cannot write {error.filename or 'the output'}: {error.strerror}."
    return None
