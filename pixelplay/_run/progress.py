"""A run's progress: a bar on a terminal and in a notebook, plain lines anywhere else."""

import sys
import time
from collections import deque

from tqdm import tqdm

from pixelplay._system.console import copy_to_log, format_score, say

_RECENT_EPISODES = 20
_QUIET_SECONDS = 30.0


class Progress:
    def __init__(self, step: int, total: int) -> None:
        self._first_step, self._total, self._started = step, total, time.monotonic()
        self._scores: deque[float] = deque(maxlen=_RECENT_EPISODES)
        self._bar = None
        if sys.stdout.isatty() or type(sys.stdout).__module__.startswith("ipykernel."):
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
        scores = self._scores
        return f"score {format_score(sum(scores) / len(scores)) if scores else '-'}"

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
        (say if self._bar is None else copy_to_log)(
            f"step {step:,} of {self._total:,}, {steps_per_second:,.0f} steps/s, "
            f"ETA {eta}, {self._recent_score()}"
        )

    def close(self) -> None:
        if self._bar is not None:
            self._bar.close()


class EvaluationProgress:
    """A line now and then: a strong agent's episodes are long, and silence looks like a hang."""

    def __init__(self, episodes: int) -> None:
        self._episodes, self._finished, self._steps = episodes, 0, 0
        self._spoke = time.monotonic()

    def add(self, steps: int, episodes: int) -> None:
        self._steps += steps
        self._finished += episodes
        if (now := time.monotonic()) - self._spoke >= _QUIET_SECONDS:
            self._spoke = now
            say(f"evaluating: {self._finished} of {self._episodes} episodes, {self._steps:,} steps")
