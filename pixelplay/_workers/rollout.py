"""T steps of B environments, as the on-policy learners need them."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor

from pixelplay._compute.devices import to_device
from pixelplay._games.base import Observation, Step
from pixelplay._play.evaluation import Decision


class Rollout:
    def __init__(self, first_state: Any, device: torch.device) -> None:
        self.first_state = first_state  # the network's memory before the first step
        self.observations: list[Observation] = []
        self.decisions: list[Decision] = []
        self.steps: list[Step] = []
        self._device = device

    def __len__(self) -> int:
        return len(self.steps)

    def add(self, observation: Observation, decision: Decision, step: Step) -> None:
        self.observations.append(observation)
        self.decisions.append(decision)
        self.steps.append(step)

    def array(self, name: str) -> np.ndarray:
        """A field of the steps or of the decisions, as [T, B]."""
        records = self.steps if name in Step._fields else self.decisions
        return np.stack([getattr(record, name) for record in records])

    def tensor(self, name: str) -> Tensor:
        return to_device(self.array(name), self._device)

    def observation_batch(self) -> Observation:
        """[T * B], time first. The screens go to a GPU here, once, however often they are used."""
        if self._device.type == "cpu":
            return Observation.concatenate(self.observations)
        stack: Any = torch.cat([to_device(each.stack, self._device) for each in self.observations])
        return Observation(stack, np.concatenate([each.extras for each in self.observations]))

    def discounts(self, gamma: float | np.ndarray) -> Tensor:
        """[T, B]: gamma ([] or [T, B]), or 0 where the return ends."""
        return to_device((gamma * ~self.array("terminal")).astype(np.float32), self._device)

    def edges(self) -> np.ndarray:
        """[T, B]: the steps whose next state is not in the rollout, and is not terminal.

        Those are the last steps, and the ones cut by a time limit.
        """
        leaves = self.array("ended")
        leaves[-1] = True
        return leaves & ~self.array("terminal")

    def arrivals(self, mask: np.ndarray) -> Observation:
        """Where the steps in `mask` [T, B] led, time first."""
        taken = [step.arrived.take(row) for step, row in zip(self.steps, mask, strict=True)]
        return Observation.concatenate(taken)

    @torch.no_grad()
    def next_values(
        self, value: Callable[[Observation, Any], Tensor], everywhere: bool = False
    ) -> Tensor:
        """[T, B]: the value of the state that each step led to. At a terminal it means nothing.

        `value(observation, memory)` is asked at the edges, or `everywhere`; the rest are the
        values that were computed while acting. The memory is read, never advanced.
        """
        values = self.tensor("values").roll(-1, 0)
        mask = ~self.array("terminal") if everywhere else self.edges()
        if mask.any():
            where = to_device(mask, self._device)
            states = [decision.state for decision in self.decisions]
            memory = None if states[0] is None else torch.stack(states)[where]
            values[where] = value(self.arrivals(mask), memory)
        return values
