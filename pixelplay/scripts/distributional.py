"""Rainbow's network: noisy layers, dueling streams, and heads that learn a return's distribution.

Shapes: B is the batch, A the actions, and N the atoms or quantiles (1 for the scalar head).
"""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from pixelplay import Choice, Inputs
from pixelplay.scripts import encoders, exploration, joystick, losses
from pixelplay.scripts.base_network import BaseNetwork, as_tuple, zero_layer

_COSINES = 64


class Prediction(NamedTuple):
    outputs: Tensor  # [B, A, N] logits for c51, and returns for the other heads
    q: Tensor  # [B, A] their means, with no gradient, and ILLEGAL for a masked action
    taus: Tensor  # [B, N] or [N], the fractions of which the returns are quantiles


class RainbowNetwork(BaseNetwork):
    """Called or evaluated, it gives Q [B, A] and samples nothing. Training uses `predict`."""

    output_names = ("q",)
    support: Tensor
    midpoints: Tensor
    frequencies: Tensor
    action_mix: Tensor | None

    def __init__(
        self,
        encoder: encoders.Encoder,
        *,
        head: str,
        count: int,
        value_range: tuple[float, float],
        dueling: bool,
        noise: float,
        layer_norm: bool,
        init: str,
        zero_head: bool = False,
        action_names: Sequence[str] = (),
    ) -> None:
        """`count` is N. `noise` is the layers' first sigma times sqrt(inputs), or 0 for none.

        With Atari's `action_names`, the actions are factored.
        """
        super().__init__(encoder)
        self._head = head
        for name, constant in {
            "support": torch.linspace(*value_range, count),
            "midpoints": (torch.arange(count) + 0.5) / count,
            "frequencies": math.pi * torch.arange(_COSINES),
            "action_mix": joystick.action_mix(action_names) if action_names else None,
        }.items():
            self.register_buffer(name, constant, persistent=False)
        self.embedding = nn.Linear(_COSINES, self.size) if head == "iqn" else None

        def stream(rows: int) -> _Stream:
            outputs = rows * (1 if head == "iqn" else count)
            layers = _Stream(self.size, encoder.hidden_size, outputs, noise, layer_norm, init)
            if zero_head:
                zero_layer(layers.output.mean)
            return layers

        self.action_stream = stream(self.spec.num_actions)
        self.value_stream = stream(1) if dueling else None

    def predict(self, inputs: Inputs) -> Prediction:
        """With fresh noise and, for iqn, fresh taus."""
        features, taus = self.encoder(*inputs), self.midpoints
        if self.embedding is not None:
            taus = torch.rand(len(features), len(taus), device=features.device)
        outputs = self._distribution(features, taus, noisy=True)
        q = losses.masked(self._mean(outputs.detach()), self.spec.legal(inputs.extras))
        return Prediction(outputs, q, taus)

    def heads(self, features: Tensor) -> Tensor:
        return self._mean(self._distribution(features, self.midpoints, noisy=False))

    def _distribution(self, features: Tensor, taus: Tensor, noisy: bool) -> Tensor:
        if self.embedding is not None:  # which makes the features [B, N, size]
            cosines = torch.cos(taus[..., None] * self.frequencies)
            features = features[:, None] * self.embedding(cosines).relu()

        def by_row(stream: _Stream) -> Tensor:
            outputs = stream(features, noisy)
            if self.embedding is not None:
                return outputs.transpose(1, 2)
            return outputs.unflatten(1, (-1, len(self.midpoints)))

        outputs = by_row(self.action_stream)
        if self.action_mix is not None:
            outputs = self.action_mix @ outputs
        if self.value_stream is None:
            return outputs
        return by_row(self.value_stream) + outputs - outputs.mean(1, keepdim=True)

    def _mean(self, outputs: Tensor) -> Tensor:
        return outputs.softmax(2) @ self.support if self._head == "c51" else outputs.mean(2)

    def mask(self, outputs: Any, legal: Tensor) -> Any:
        q, *others = as_tuple(outputs)
        return (losses.masked(q, legal), *others) if others else losses.masked(q, legal)

    def values_from(self, outputs: Any) -> Tensor:
        return as_tuple(outputs)[0]

    def choose_from(
        self, outputs: Any, state: Any, epsilon: exploration.Epsilon, greedy: bool
    ) -> Choice:
        q = as_tuple(outputs)[0]
        values, best = q.max(1)
        actions = exploration.epsilon_greedy(best, q.shape[1], epsilon, self._legal_in(q))
        return Choice(actions, values)


class NoisyLinear(nn.Module):
    """Its weights are mean + sigma * f(e_out) f(e_in)^T (Fortunato et al. 2018).

    The noise is put on the inputs and the outputs, which is the same and never forms that matrix.
    """

    def __init__(self, inputs: int, outputs: int, noise: float) -> None:
        super().__init__()
        self.mean = nn.Linear(inputs, outputs)
        self.sigma = nn.Linear(inputs, outputs) if noise else None
        for weights in self.sigma.parameters() if self.sigma else ():
            nn.init.constant_(weights, noise / math.sqrt(inputs))

    def forward(self, inputs: Tensor, noisy: bool) -> Tensor:
        if self.sigma is None or not noisy:
            return self.mean(inputs)
        sizes = [self.mean.in_features, self.mean.out_features]
        noise = torch.randn(sum(sizes), device=inputs.device)
        input_noise, output_noise = (noise.sign() * noise.abs().sqrt()).split(sizes)
        return self.mean(inputs) + self.sigma(inputs * input_noise) * output_noise


class _Stream(nn.Module):
    def __init__(
        self, inputs: int, hidden: int, outputs: int, noise: float, layer_norm: bool, init: str
    ) -> None:
        super().__init__()
        self.hidden = NoisyLinear(inputs, hidden, noise)
        self.norm = nn.LayerNorm(hidden) if layer_norm else nn.Identity()
        self.output = NoisyLinear(hidden, outputs, noise)
        for layer in (self.hidden, self.output) if init == "dopamine" else (self.hidden,):
            encoders.initialize_for_relu(layer.mean, init)

    def forward(self, features: Tensor, noisy: bool) -> Tensor:
        return self.output(self.norm(self.hidden(features, noisy)).relu(), noisy)
