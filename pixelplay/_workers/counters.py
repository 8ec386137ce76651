"""What passes between the parent and its workers: shared counters, and small messages."""

from typing import NamedTuple

import numpy as np
import torch

from pixelplay._types import Episode

STEPS, EPISODES, UPDATES = range(3)


class SharedCounters:
    """Each number has one writer, so there is no lock for a killed worker to leave held."""

    def __init__(self, workers: int, steps: int, episodes: int) -> None:
        # A row for each worker, then the counts at the start, then the limits.
        self.cells = torch.zeros(workers + 2, 3, dtype=torch.int64)
        self.cells[-2, STEPS], self.cells[-2, EPISODES] = steps, episodes

    @property
    def _array(self) -> np.ndarray:
        return self.cells.numpy()

    def add(self, worker: int, counter: int, amount: int) -> None:
        self._array[worker, counter] += amount

    def total(self, counter: int) -> int:
        return int(self._array[:-1, counter].sum())

    def set_limits(self, steps: int, episodes: int = 0) -> None:
        """Workers park after the rollout in which either total is reached."""
        self._array[-1, :2] = steps, episodes

    @property
    def open(self) -> bool:
        return bool((self._array[:-1, :2].sum(0) < self._array[-1, :2]).all())


class Report(NamedTuple):
    """What a worker has done since its last report."""

    steps: int
    episodes: list[tuple[Episode, dict[str, float]]]  # each with its script's own columns
    metrics: dict[str, float]  # of one update, or empty
    weight: int  # of those metrics: the steps in the rollout


class Parked:
    """The worker is between rollouts, and waits to be told whether to go on."""
