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
        # The returns' count, mean and variance, the higher floor, and the count before a reward.
        self.statistics = torch.zeros(5, dtype=torch.float64)

    @property
    def value(self) -> float:
        _, _, variance, floor, _ = self.statistics.tolist()
        return max(variance**0.5, floor) or 1.0

    @property
    def steps_before_reward(self) -> int | None:
        """None until there has been a reward."""
        *_, floor, steps = self.statistics.tolist()
        return int(steps) if floor else None

    def start_new_run(self, keep_unit: bool) -> None:
        """Steps count from 0 again."""
        self.statistics[-1 if keep_unit else 0 :] = 0

    def add(self, rewards: np.ndarray, returns: np.ndarray, bootstrapped: np.ndarray) -> None:
        """A step's rewards [B], and each environment's discounted sum of its rewards so far [B].

        `bootstrapped` [B] is that sum carried on through time limits, as a value is.
        """
        statistics = self.statistics.numpy()
        count, mean, variance, floor, _ = statistics.tolist()
        total, offsets = count + len(returns), returns - mean
        shift = float(offsets.sum()) / total
        variance = (count * variance + float(offsets @ offsets)) / total - shift**2
        statistics[:3] = total, mean + shift, max(variance, 0.0)
        # Written only when it rises, or a worker could erase the reward that another has just seen.
        seen = max(np.abs(rewards).max(), np.abs(bootstrapped).max() / _LARGEST_RETURN)
        if seen > floor:
            statistics[3] = seen
        elif not floor:
            statistics[4] += len(returns)
