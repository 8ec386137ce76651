"""Calling a function for each environment, on several cores when the game allows it."""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor, wait


class Stepper:
    """Threads help only a game that waits outside Python, as a Doom engine's client does."""

    def __init__(self, threads: int) -> None:
        self._threads = threads
        self._pool = ThreadPoolExecutor(threads - 1) if threads > 1 else None

    def for_each(self, function: Callable[[int], None], indices: Sequence[int]) -> None:
        pending = iter(indices)  # shared, so a slow environment holds up only its own thread

        def work() -> None:
            for index in pending:
                function(index)

        helpers = min(self._threads, len(indices)) - 1
        if self._pool is None or helpers < 1:
            work()
            return
        futures = [self._pool.submit(work) for _ in range(helpers)]
        try:
            work()
        finally:
            wait(futures)
        for future in futures:
            future.result()

    def close(self) -> None:
        if self._pool:
            self._pool.shutdown()
