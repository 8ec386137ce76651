"""The statistics of a game's normalising wrappers, which belong to the agent that learned on them.

Each copy of the game that trains keeps its own, as the wrapper does, and publishes them to a row of
a table that worker and game processes share. Checkpoints hold the rows pooled, and every other copy
holds those still.
"""

from collections.abc import Sequence
from typing import Any

import gymnasium
import numpy as np
import torch
from torch import Tensor


def moments_of(wrapper: gymnasium.Env) -> Any:
    """Its `RunningMeanStd`, or None. One that the user holds still is a part of the game."""
    if isinstance(wrapper, gymnasium.wrappers.NormalizeObservation):
        return wrapper.obs_rms if wrapper.update_running_mean else None
    if isinstance(wrapper, gymnasium.wrappers.NormalizeReward):
        return wrapper.return_rms if wrapper.update_running_mean else None
    return None


class RunningStatistics:
    def __init__(self, shapes: dict[str, Sequence[int]], copies: int) -> None:
        """`shapes` are of each wrapper's mean, by a name for the wrapper."""
        self.shapes, self._copies = shapes, copies
        self._rows_claimed = torch.zeros((), dtype=torch.int64)
        # [copies, 3, ...]: the count, the mean and the variance.
        self._tables = {
            name: torch.zeros(copies, 3, *shape, dtype=torch.float64)
            for name, shape in shapes.items()
        }

    def claim_rows(self, count: int) -> list[int]:
        """For a worker's copies of the game."""
        end = int(self._rows_claimed.add_(count))
        return [row % self._copies for row in range(end - count, end)]

    def pooled(self) -> dict[str, Tensor]:
        """[3, ...] over all copies, for each wrapper that has seen anything."""
        found = {}
        for name, table in self._tables.items():
            counts, means, variances = table.unbind(1)
            if (count := counts.sum(0)).all():
                mean = (counts * means).sum(0) / count
                variance = (counts * (variances + (means - mean) ** 2)).sum(0) / count
                found[name] = torch.stack([count, mean, variance])
        return found

    def restore(self, pooled: dict[str, Tensor]) -> list[str]:
        """Share out what `pooled` gave. Returns the wrappers that it lacks, which start afresh."""
        self._rows_claimed.zero_()
        lacking = []
        for name, table in self._tables.items():
            if name in pooled and pooled[name].shape == table.shape[1:]:
                table[:] = pooled[name]
                table[:, 0] /= len(table)
            else:
                table.zero_()
                lacking.append(name)
        return lacking

    def hold_still(self, wrappers: dict[str, Any]) -> None:
        for name, pooled in self.pooled().items():
            _assign(moments_of(wrappers[name]), pooled.numpy())
            wrappers[name].update_running_mean = False

    def carry_on(self, wrappers: dict[str, Any], row: int) -> None:
        for name, table in self._tables.items():
            if table[row, 0].all():
                _assign(moments_of(wrappers[name]), table[row].numpy())

    def publish(self, wrappers: dict[str, Any], row: int) -> None:
        for name, table in self._tables.items():
            # None once the game's own code has stopped the updates.
            if moments := moments_of(wrappers[name]):
                cells = table.numpy()[row]
                cells[0], cells[1], cells[2] = moments.count, moments.mean, moments.var


def _assign(moments: Any, values: np.ndarray) -> None:
    moments.count = float(values[0].flat[0])
    moments.mean, moments.var = np.array(values[1:], moments.mean.dtype)
