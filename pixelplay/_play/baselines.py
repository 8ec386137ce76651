"""Policies that need no training, to compare an agent with."""

from typing import Any

import torch
from torch import Tensor, nn

from pixelplay._tensors import Choice, Inputs
from pixelplay._types import GameSpec


class FixedPolicy(nn.Module):
    """Always `action`, or a uniformly random one if that is None. It has no values: NaN."""

    def __init__(self, spec: GameSpec, action: int | None) -> None:
        super().__init__()
        self.spec, self._action = spec, action

    def initial_state(self, count: int) -> None:
        return None

    def restart(self, state: Any, ended: Tensor) -> None:
        return None

    def choose(
        self, inputs: Inputs, state: Any, epsilon: float = 0.0, greedy: bool = False
    ) -> Choice:
        count = len(inputs.frames)
        actions = torch.randint(self.spec.num_actions, (count,))
        if self._action is not None:
            actions = torch.where(torch.rand(count) < epsilon, actions, self._action)
        return Choice(actions, torch.full((count,), torch.nan))
