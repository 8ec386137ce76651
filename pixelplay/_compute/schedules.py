"""Schedules are pure functions of the run's counters, so a resume cannot restart them."""

from pixelplay._settings.common import OptimizerSettings

_SMALLEST = 1e-6  # an exponential cannot start from or reach zero


def linear(start: float, end: float, elapsed: int, horizon: int | None) -> float:
    if not horizon or elapsed >= horizon:
        return end
    return start + (end - start) * elapsed / horizon


def exponential(start: float, end: float, elapsed: int, horizon: int | None) -> float:
    if not horizon or elapsed >= horizon:
        return end
    start, end = max(start, _SMALLEST), max(end, _SMALLEST)
    return start * (end / start) ** (elapsed / horizon)


def crossed(before: int, after: int, every: int | None) -> bool:
    """Whether a counter passed a multiple of `every`. It never passes one of 0 or None."""
    return after // every > before // every if every else False


def learning_rate(settings: OptimizerSettings, step: int) -> float:
    return settings.lr * linear(1.0, settings.lr_end_fraction, step, settings.lr_steps)
