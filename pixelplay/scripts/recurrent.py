"""R2D2's network: Q from an LSTM that also gets the last action and the last reward.

Shapes: T is time, B the batch and A the actions.
"""

import math
from typing import Any

import torch
from torch import Tensor

from pixelplay import ILLEGAL, Choice, GameSpec, Inputs, NetworkSettings
from pixelplay.scripts import encoders, exploration, losses, models
from pixelplay.scripts.base_network import LONGEST_SPAN, chrono_start


class RecurrentEncoder(encoders.Encoder):
    """Its features end with the extras, so that those reach the LSTM as they are.

    The last reward among them becomes tanh(reward / reward_unit).
    """

    reward_unit: Tensor

    def __init__(self, spec: GameSpec, settings: NetworkSettings, last_reward: bool) -> None:
        super().__init__(spec, settings)
        self.size += spec.num_extras
        self._reward_at = spec.num_extras - 1 - spec.masked * spec.num_actions
        self._sees_reward = last_reward
        self.register_buffer("reward_unit", torch.ones(()))

    def forward(self, frames: Tensor, extras: Tensor | None = None) -> Tensor:
        if extras is None:
            return super().forward(frames)
        if self._sees_reward:
            before, reward, after = extras.tensor_split([self._reward_at, self._reward_at + 1], 1)
            extras = torch.cat([before, (reward / self.reward_unit).tanh(), after], 1)
        return torch.cat([super().forward(frames, extras), extras], 1)


class RecurrentQNetwork(models.DeepQNetwork):
    """With `rescaled` values, `heads` gives h(Q). `values` and a choice always have Q itself."""

    def __init__(self, encoder: encoders.Encoder, *, rescaled: bool, **others: Any) -> None:
        super().__init__(encoder, **others)
        assert self.lstm is not None
        # Even in their logarithm, so that half of the units follow the last few steps.
        chrono_start(self.lstm, torch.empty(self.size).uniform_(0, math.log(LONGEST_SPAN)))
        self._rescaled = rescaled
        self.output_names = ("rescaled_q" if rescaled else "q",)

    def rescale(self, values: Tensor) -> Tensor:
        return losses.rescale_values(values) if self._rescaled else values

    def unscale(self, outputs: Tensor) -> Tensor:
        return losses.unscale_values(outputs).clamp(min=ILLEGAL) if self._rescaled else outputs

    def values_from(self, outputs: Any) -> Tensor:
        return self.unscale(super().values_from(outputs))

    def choose_from(
        self, outputs: Any, state: Any, epsilon: exploration.Epsilon, greedy: bool
    ) -> Choice:
        choice = super().choose_from(outputs, state, epsilon, greedy)
        return choice._replace(values=self.unscale(choice.values))

    @torch.no_grad()
    def burn_in(self, inputs: Inputs, mask: Tensor, memory: Tensor | None) -> Tensor:
        """The memory [B, 2, size] after inputs [T, B, ...], less those that are masked [T, B]."""
        memory = self.initial_state(mask.shape[1]) if memory is None else memory
        if len(mask):
            _, memory = self._remember_episodes(self._encode(inputs), memory, ~mask)
        return memory

    def sequence_outputs(self, inputs: Inputs, memory: Tensor) -> Any:
        """What `heads` gives [T, B, ...], for inputs [T, B, ...] of one episode each."""
        features, _ = self._remember_sequence(self._encode(inputs), memory)
        return self.outputs(features, inputs.extras)

    def _encode(self, inputs: Inputs) -> Tensor:
        return self.encoder(*inputs.flattened()).unflatten(0, inputs.frames.shape[:2])
