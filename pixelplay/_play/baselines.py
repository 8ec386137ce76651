"""Policies that need no training, to compare an agent with."""

from typing import Any

import torch
from torch import Tensor, nn

from pixelplay._tensors import Choice, Inputs, random_actions
from pixelplay._types import GameSpec


class FixedPolicy(nn.Module):
    """`action` if there is one and it is legal, else a random one. It has no values: NaN."""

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
        actions = random_actions(self.spec, inputs.extras)
        if self._action is not None:
            keeps = torch.rand(count) >= epsilon
            if self.spec.masked:
                keeps &= self.spec.legal(inputs.extras)[:, self._action]
            actions = torch.where(keeps, self._action, actions)
        return Choice(actions, torch.full((count,), torch.nan))
