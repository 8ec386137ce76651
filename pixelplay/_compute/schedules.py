"""Schedules are pure functions of the run's counters, so a resume cannot restart them."""

from pixelplay._settings.common import OptimizerSettings, QLearningSettings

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


def exploration(
    settings: QLearningSettings, step: int, episodes: int, end: float | None = None
) -> float:
    """Epsilon after so many steps and episodes, on its way to `end` or else to --epsilon-end."""
    shape = exponential if settings.epsilon_schedule == "exponential" else linear
    ends = settings.epsilon_start, settings.epsilon_end if end is None else end
    if settings.epsilon_episodes:
        return shape(*ends, episodes, settings.epsilon_episodes)
    return shape(*ends, step, settings.epsilon_steps)


class TargetClock:
    """Says when the target network is due a copy, by steps or by episodes."""

    def __init__(self, settings: QLearningSettings, step: int, episodes: int) -> None:
        self._settings, self._step, self._episodes = settings, step, episodes

    def is_due(self, step: int, episodes: int) -> bool:
        """Whether a copy has fallen due since the last call."""
        if self._settings.target_every_episodes:
            due = crossed(self._episodes, episodes, self._settings.target_every_episodes)
        else:
            due = crossed(self._step, step, max(1, self._settings.target_every))
        self._step, self._episodes = step, episodes
        return due
