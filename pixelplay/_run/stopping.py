"""Requests to stop: signals and the deadline. They are noted, and acted on between steps."""

import contextlib
import signal
import threading
import time
from collections.abc import Iterator
from typing import Any, Self

from pixelplay._errors import STOP_SIGNALS, Interrupted

_PATIENCE_SECONDS = 3  # `timeout` and some schedulers send one request twice


class StopRequests:
    def __init__(self, max_minutes: float | None) -> None:
        self.signal_number: int | None = None
        self._undisturbed = False
        self._deadline = time.monotonic() + 60 * (max_minutes or float("inf"))
        self._first_signal_time = 0.0
        self._previous_handlers: dict[int, Any] = {}

    @property
    def requested(self) -> bool:
        return self.signal_number is not None or time.monotonic() >= self._deadline

    def note(self, number: int) -> None:
        if self.signal_number is None:
            self.signal_number, self._first_signal_time = number, time.monotonic()

    @contextlib.contextmanager
    def undisturbed(self) -> Iterator[None]:
        """Not even a repeated signal interrupts this block."""
        self._undisturbed = True
        try:
            yield
        finally:
            self._undisturbed = False

    def _on_signal(self, number: int, _frame: object) -> None:
        self.note(number)
        if not self._undisturbed and time.monotonic() - self._first_signal_time > _PATIENCE_SECONDS:
            raise Interrupted(number)  # the first went unheard, so a game must be stuck

    def __enter__(self) -> Self:
        if threading.current_thread() is threading.main_thread():
            self._previous_handlers = {
                number: signal.signal(number, self._on_signal)
                for number in STOP_SIGNALS
                # nohup asks a job to outlive its terminal.
                if number.name != "SIGHUP" or signal.getsignal(number) != signal.SIG_IGN
            }
        return self

    def __exit__(self, *_: object) -> None:
        for number, handler in self._previous_handlers.items():
            signal.signal(number, handler)
