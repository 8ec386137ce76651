"""Averages over a logging window, and the watch for divergence."""

import operator
from collections import defaultdict
from typing import Any

import numpy as np
import torch

from pixelplay._errors import RunError
from pixelplay._games.base import Episode

# Updates between looks at the loss. Reading a GPU's number waits for all its queued work.
_READ_EVERY_ON_CPU, _READ_EVERY_ON_GPU = 50, 5000
# A saturated network can stay finite, but no loss that is still learning comes near this.
_HOPELESS_LOSS = 1e12


class DivergedError(RunError):
    """The weights are ruined, so they must not be saved."""


class Metrics:
    def __init__(self) -> None:
        self._unread: dict[str, list[Any]] = defaultdict(list)
        self._unread_weights: dict[str, list[int]] = defaultdict(list)
        self._sums: dict[str, float] = defaultdict(float)
        self._counts: dict[str, int] = defaultdict(int)
        self._episodes: list[Episode] = []

    def add(self, weight: int = 1, /, **values: torch.Tensor | float) -> None:
        """Record one update's scalars. The one named `loss` is watched for divergence."""
        for name, value in values.items():
            self._unread_weights[name].append(weight)
            self._unread[name].append(value.detach() if isinstance(value, torch.Tensor) else value)
        on_cpu = getattr(values.get("loss"), "is_cpu", True)
        if len(self._unread.get("loss", ())) >= (
            _READ_EVERY_ON_CPU if on_cpu else _READ_EVERY_ON_GPU
        ):
            self.check()

    def add_episode(self, episode: Episode) -> None:
        self._episodes.append(episode)

    def check(self) -> None:
        unread, self._unread = self._unread, defaultdict(list)
        for name, values in unread.items():
            weights = self._unread_weights.pop(name)
            if isinstance(values[0], torch.Tensor):
                values = torch.stack(values).tolist()
            total, weight = sum(map(operator.mul, values, weights)), sum(weights)
            if name == "loss" and not abs(total) < _HOPELESS_LOSS * weight:
                raise DivergedError(f"the loss is non-finite or huge ({total / weight:.3g})")
            self._sums[name] += total
            self._counts[name] += weight

    def close_window(self) -> dict[str, Any]:
        self.check()
        row = {name: total / self._counts[name] for name, total in self._sums.items()}
        if self._episodes:
            for name in ("score", "steps"):
                values = [getattr(episode, name) for episode in self._episodes]
                row[f"{name}_min"], row[f"{name}_max"] = min(values), max(values)
                row[f"{name}_mean"] = sum(values) / len(values)
        self._sums.clear()
        self._counts.clear()
        self._episodes.clear()
        return row


class EpisodeValues:
    """The mean and the maximum of max Q over the episode in each of B environments."""

    def __init__(self, count: int) -> None:
        self._steps, self._sums = np.zeros(count), np.zeros(count)
        self._maxima = np.full(count, -np.inf)

    def add(self, values: np.ndarray) -> None:
        self._steps += 1
        self._sums += values
        np.maximum(self._maxima, values, out=self._maxima)

    def pop(self, env: int) -> dict[str, float]:
        row = {"mean_q": self._sums[env] / self._steps[env], "max_q": self._maxima[env]}
        self._steps[env], self._sums[env], self._maxima[env] = 0, 0, -np.inf
        return row
