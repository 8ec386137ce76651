"""The ways a command ends badly, and the exit status of each."""

import difflib
import signal
import sys
from collections.abc import Callable, Iterable


class UsageError(Exception):
    """Bad input. The message names the cause and the fix; the exit status is 2."""


class RunError(Exception):
    """A failure while running that one message explains; the exit status is 1."""


class Interrupted(Exception):
    """A signal ended the run, after it was saved; the exit status is 128 + the signal."""

    def __init__(self, signal_number: int) -> None:
        super().__init__(signal_number)
        self.signal_number = signal_number


def suggestion(word: str, known: Iterable[str]) -> str:
    """A sentence that offers the nearest known spelling, or nothing if none is near."""
    by_lower_case = {name.lower(): name for name in known}
    nearest = difflib.get_close_matches(word.lower(), by_lower_case, n=1)
    return f" Did you mean {by_lower_case[nearest[0]]}?" if nearest else ""


def exit_status(command: Callable[[], None]) -> int:
    """Run a command. Only an error we did not foresee keeps its traceback."""
    try:
        command()
    except (UsageError, RunError) as error:
        print(f"error: {error}", file=sys.stderr)
        return 2 if isinstance(error, UsageError) else 1
    except Interrupted as stop:
        return 128 + stop.signal_number
    except KeyboardInterrupt:
        return 128 + signal.SIGINT
    return 0
