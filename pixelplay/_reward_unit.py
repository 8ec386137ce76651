"""The unit that --normalize-rewards divides by, so that learning is the same at any reward size."""

import numpy as np
import torch


class RewardUnit:
    """The standard deviation of the discounted return so far or, if larger, the largest reward.

    That floor keeps a rare reward from being blown up. Workers share one tensor without a lock, and
    a race loses only a step's samples.
    """

    def __init__(self) -> None:
        # The returns' count, mean and variance, and the largest reward's size.
        self.statistics = torch.zeros(4, dtype=torch.float64)

    @property
    def value(self) -> float:
        _, _, variance, largest = self.statistics.tolist()
        return max(variance**0.5, largest) or 1.0

    def add(self, rewards: np.ndarray, returns: np.ndarray) -> None:
        """A step's rewards [B], and each environment's discounted sum of its rewards so far [B]."""
        count, mean, variance, largest = self.statistics.tolist()
        total, offsets = count + len(returns), returns - mean
        shift = float(offsets.sum()) / total
        variance = (count * variance + float(offsets @ offsets)) / total - shift**2
        largest = max(largest, float(np.abs(rewards).max()))
        self.statistics.numpy()[:] = total, mean + shift, max(variance, 0.0), largest
