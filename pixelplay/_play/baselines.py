"""Policies that need no training, to compare an agent with."""

from typing import Any

import numpy as np

from pixelplay._games.base import Observation
from pixelplay._play.evaluation import Decision


class FixedPolicy:
    """Always `action`, or a uniformly random one if that is None. It has no values: NaN."""

    def __init__(self, num_actions: int, action: int | None) -> None:
        self._num_actions, self._action = num_actions, action

    def initial_state(self, count: int) -> None:
        return None

    def restart(self, state: Any, ended: np.ndarray) -> None:
        return None

    def act(
        self,
        observation: Observation,
        state: Any,
        rng: np.random.Generator,
        epsilon: float | np.ndarray = 0.0,
        greedy: bool = False,
    ) -> Decision:
        count = len(observation.stack)
        actions = rng.integers(self._num_actions, size=count)
        if self._action is not None:
            actions = np.where(rng.random(count) < epsilon, actions, self._action)
        return Decision(actions, np.full(count, np.nan, np.float32), None)
