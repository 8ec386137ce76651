"""Averages over a logging window, and the watch for divergence."""

import operator
from collections import defaultdict
from typing import Any

import torch

from pixelplay._errors import RunError, UsageError
from pixelplay._types import Episode

# Updates between looks at the loss. Reading a GPU's number waits for all its queued work.
_READ_EVERY_ON_CPU, _READ_EVERY_ON_GPU = 50, 5000
# A saturated network can stay finite, but no loss that is still learning comes near this.
_HOPELESS_LOSS = 1e12
_RESERVED = ("step", "seconds", "episodes")


class DivergedError(RunError):
    """The weights are ruined, so they must not be saved."""


def info_means(episodes: list[Episode]) -> dict[str, float]:
    """Of each number in these episodes' last `info`, over those that have it.

    A flag that is set only when it is true, as `is_success` often is, counts as 0 in the others.
    """
    found = defaultdict(list)
    for name, value in (item for episode in episodes for item in episode.info.items()):
        found[f"info_{name}"].append(value)
    return {
        name: sum(values) / len(episodes if set(values) == {1} else values)
        for name, values in found.items()
    }


class Metrics:
    def __init__(self) -> None:
        self._unread: dict[str, list[Any]] = defaultdict(list)
        self._unread_weights: dict[str, list[int]] = defaultdict(list)
        self._sums: dict[str, float] = defaultdict(float)
        self._counts: dict[str, int] = defaultdict(int)
        self._episodes: list[Episode] = []
        self.has_loss = False

    def add(self, weight: int = 1, /, **values: torch.Tensor | float) -> None:
        """Record one update's scalars. The one named `loss` is watched for divergence."""
        for name, value in values.items():
            if name in _RESERVED or (isinstance(value, torch.Tensor) and value.numel() != 1):
                problem = "is a column of every run" if name in _RESERVED else "is not one number"
                raise UsageError(f"the script logs `{name}`, which {problem}.")
            self._unread_weights[name].append(weight)
            self._unread[name].append(value.detach() if isinstance(value, torch.Tensor) else value)
        self.has_loss |= "loss" in values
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
                values = torch.stack(values).flatten().tolist()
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
        row |= info_means(self._episodes)
        self._sums.clear()
        self._counts.clear()
        self._episodes.clear()
        return row
