"""The kinds of score. Only scores of one kind are compared."""

import re
from typing import NamedTuple

import numpy as np

from pixelplay._report.records import (
    EVALUATION,
    SCORE,
    SECONDS,
    STEP,
    STRETCHES,
    TRAINING,
    Record,
)
from pixelplay._settings.fields import parse_number


class Measure(NamedTuple):
    episodes: str  # EVALUATION or TRAINING
    window: int = 0  # training episodes are averaged over this many steps before each point

    def __str__(self) -> str:
        return f"{self.episodes} over {self._steps} steps" if self.window else self.episodes

    @property
    def _steps(self) -> str:
        return f"{self.window // 1000}k" if self.window % 1000 == 0 else str(self.window)

    @property
    def suffix(self) -> str:
        """For a file's name."""
        return f"-{self.episodes}" + f"-{self._steps}" * bool(self.window)

    @property
    def definition(self) -> str:
        if self.episodes == EVALUATION:
            return "the mean of the last evaluation"
        if self.window:
            return f"the mean of the training episodes in the {self._steps} steps before"
        return f"the mean of the training episodes in the last 1/{STRETCHES} of the steps"

    def curve(self, run: Record) -> list[list[float]]:
        """Points of step, seconds and score."""
        if self.episodes == EVALUATION:
            last = [[run.step, run.seconds, run.score]] if run.scored_by == EVALUATION else []
            return run.evaluations or last
        if not self.window:
            return run.curve
        return _estimate(run, self.window) if self.is_estimated(run) else run.means[self._key]

    @property
    def _key(self) -> str:
        return str(self.window)

    def is_estimated(self, run: Record) -> bool:
        """A runs.json has no episodes, but only the means that its own report took."""
        return bool(self.window) and self._key not in run.means

    def score(self, run: Record) -> float | None:
        """At the step of the run's own score, so that every table is of the same agent."""
        if self.episodes == EVALUATION:
            return run.score if run.scored_by == EVALUATION else None
        # A curve's steps are rounded to five digits.
        points = [point for point in self.curve(run) if point[STEP] <= run.step * 1.0001]
        if self.window:
            points = [point for point in points if point[STEP] == run.step]
        return points[-1][SCORE] if points else None


EVALUATIONS, TRAINING_CURVE = Measure(EVALUATION), Measure(TRAINING)
DOPAMINES = Measure(TRAINING, 250_000)


def parse(text: str) -> Measure:
    """As a report's tables spell one."""
    words = " ".join(text.lower().split()).removeprefix("published ")
    if re.fullmatch(r"eval(uations?)?|test", words):
        return EVALUATIONS
    found = re.fullmatch(r"train(?:ing)?(?: over ([1-9]\d*(?:\.\d+)?[km]|[1-9]\d*) steps)?", words)
    if not found:
        raise ValueError(
            f"`scored_by` is {EVALUATION}, {TRAINING} or, for example, {DOPAMINES}; not {text!r}"
        )
    return Measure(TRAINING, int(parse_number(found[1] or "0", whole=True)))


def trailing_means(
    episodes: np.ndarray, window: int, end: np.ndarray, scored_at: int
) -> list[list[float]]:
    """Of episodes [N, step, seconds and score], in a run whose `end` is a step and a time."""
    steps = np.union1d(np.linspace(0, end[STEP], STRETCHES + 1)[1:].round(), [scored_at])
    firsts, lasts = np.searchsorted(episodes[:, STEP], [steps - window, steps], side="right")
    return [
        [int(step), episodes[last - 1, SECONDS], float(f"{scores.mean():.10g}")]
        for step, first, last in zip(steps, firsts, lasts, strict=True)
        if len(scores := episodes[first:last, SCORE])
    ]


def _estimate(run: Record, window: int) -> list[list[float]]:
    """From the stretches of its curve, each weighted by how much of it is in the window."""
    if not run.curve:
        return []
    curve = np.array(run.curve)
    end = run.step if run.finished else max(run.step, curve[-1, STEP])
    if (stretch := end / STRETCHES) > window:
        return []
    ends = np.ceil(curve[:, STEP] / stretch).clip(1, STRETCHES) * stretch
    points = []
    for step in np.union1d(ends.round(), [run.step]):
        weights = (np.minimum(ends, step) - np.maximum(ends - stretch, step - window)).clip(0)
        if weights.any():
            seconds = np.interp(step, curve[:, STEP], curve[:, SECONDS])
            points.append([step, seconds, float(np.average(curve[:, SCORE], weights=weights))])
    return points
