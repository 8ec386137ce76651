"""The ways a command ends badly, and the exit status of each."""

import contextlib
import difflib
import os
import re
import signal
import sys
from collections.abc import Callable, Iterable, Iterator

STOP_SIGNALS = [getattr(signal, n) for n in ("SIGINT", "SIGTERM", "SIGUSR1") if hasattr(signal, n)]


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


def exit_status(command: Callable[[], None]) -> int:
    """Run a command. Only an error we did not foresee keeps its traceback."""
    try:
        with contextlib.suppress(NothingToDo):
            command()
    except (UsageError, RunError) as error:
        print(f"error: {error}", file=sys.stderr)
        return 2 if isinstance(error, UsageError) else 1
    except Interrupted as stop:
        return 128 + stop.signal_number
    except KeyboardInterrupt:
        return 128 + signal.SIGINT
    return 0
