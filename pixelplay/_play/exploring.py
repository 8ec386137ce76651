"""Epsilon-greedy play in which a random action may last for many steps (Dabney et al. 2021)."""

from collections.abc import Callable

import numpy as np

from pixelplay._play.evaluation import Decision


class Explorer:
    """Holds each random choice for n steps, with a chance in proportion to 1 / n^2.

    Choices that are drawn afresh at each step cancel out, and never reach a reward that is a long
    walk away. Epsilon is still the share of the steps that are random. An environment holds its
    choices only once it has gone `hold_after` steps without a reward.
    """

    def __init__(
        self, num_envs: int, longest_hold: int, rng: np.random.Generator, hold_after: int = 0
    ) -> None:
        self._rng, self._hold_after = rng, hold_after
        self._unrewarded_steps = np.zeros(num_envs, np.int64)
        self._lengths = np.arange(1, longest_hold + 1)
        self._chances = self._lengths**-2.0 / (self._lengths**-2.0).sum()
        self._mean_length = float(self._lengths @ self._chances)
        self._steps_left = np.zeros(num_envs, np.int64)
        self._last: Decision | None = None

    def act(self, act: Callable[[float | np.ndarray], Decision], epsilon: float) -> Decision:
        """The next decision. `act` makes one from each environment's chance [B] of a random one."""
        if len(self._lengths) == 1:
            return act(epsilon)
        may_hold = self._unrewarded_steps >= self._hold_after
        mean_length = np.where(may_hold, self._mean_length, 1)
        start_chance = epsilon / (epsilon + (1 - epsilon) * mean_length)
        holding = self._steps_left > 0
        starting = ~holding & (self._rng.random(len(holding)) < start_chance)
        lengths = self._rng.choice(self._lengths, starting.sum(), p=self._chances)
        self._steps_left[starting] = np.where(may_hold[starting], lengths, 1)
        self._steps_left[holding | starting] -= 1

        decision = act(starting.astype(float))
        if self._last is not None:
            decision.actions[holding] = self._last.actions[holding]
            if decision.repeats is not None and self._last.repeats is not None:
                decision.repeats[holding] = self._last.repeats[holding]
        self._last = decision
        return decision

    def saw(self, rewards: np.ndarray) -> None:
        """Take note of the rewards [B] that the last decision led to."""
        self._unrewarded_steps = np.where(rewards == 0, self._unrewarded_steps + 1, 0)
