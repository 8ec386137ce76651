"""The unit that --normalize-rewards divides by, so that learning is the same at any reward size."""

import numpy as np
import torch

_LARGEST_RETURN = 8  # in units, which leaves room inside C51's range of 10


class RewardUnit:
    """The standard deviation of the discounted return so far, with two floors.

    The largest reward keeps a rare one from being blown up. A share of the largest return bounds
    the values of a game that pays steadily. Workers share one tensor without a lock, and a race
    loses only a step's samples.
    """

    def __init__(self) -> None:
        # The returns' count, mean and variance, and the higher of the floors.
        self.statistics = torch.zeros(4, dtype=torch.float64)

    @property
    def value(self) -> float:
        _, _, variance, floor = self.statistics.tolist()
        return max(variance**0.5, floor) or 1.0

    def add(self, rewards: np.ndarray, returns: np.ndarray) -> None:
        """A step's rewards [B], and each environment's discounted sum of its rewards so far [B]."""
        count, mean, variance, floor = self.statistics.tolist()
        total, offsets = count + len(returns), returns - mean
        shift = float(offsets.sum()) / total
        variance = (count * variance + float(offsets @ offsets)) / total - shift**2
        floor = max(floor, np.abs(rewards).max(), np.abs(returns).max() / _LARGEST_RETURN)
        self.statistics.numpy()[:] = total, mean + shift, max(variance, 0.0), floor
