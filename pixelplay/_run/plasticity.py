"""Signs that a network is losing its ability to learn: dormant units, and growing weights."""

from collections import deque
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from pixelplay._compute.acceleration import plain_copy
from pixelplay._compute.schedules import crossed
from pixelplay._system.devices import seeded_rngs
from pixelplay._tensors import Inputs

_THRESHOLD = 0.025  # of Sokar et al. 2023
_ACTIVATIONS = {"relu", "leaky_relu", "elu", "gelu", "silu", "mish", "tanh"}
_STATES = 128
_STEPS_BETWEEN_STATES = 64


class RecentStates:
    """A few of the inputs of training, spread over its last steps and over its environments."""

    def __init__(self) -> None:
        self.states: deque[Inputs] = deque(maxlen=_STATES)
        self._steps = self._taken = 0

    def sample(self, inputs: Inputs) -> Inputs | None:
        """Of each step's inputs [B], one now and then."""
        count = len(inputs.frames)
        self._steps += count
        is_due = crossed(self._steps - count, self._steps, _STEPS_BETWEEN_STATES)
        if not (is_due or self._taken < _STATES):
            return None
        self._taken += 1
        row = self._taken % count
        return Inputs(*(part[row : row + 1].clone() for part in inputs))

    def add(self, inputs: Inputs) -> None:
        if (state := self.sample(inputs)) is not None:
            self.states.append(state)


class _Activations(TorchFunctionMode):
    """Sees them whether a network has them as modules or as functions."""

    def __init__(self) -> None:
        super().__init__()
        self.dormant: list[Tensor] = []  # [units] for each layer

    def __torch_function__(
        self, function: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        outputs = function(*args, **kwargs or {})
        if getattr(function, "__name__", "").removesuffix("_") in _ACTIVATIONS and outputs.ndim > 1:
            by_unit = outputs.movedim(1 if outputs.ndim == 4 else -1, 0).flatten(1)
            activity = by_unit.abs().float().mean(1)
            self.dormant.append(activity <= _THRESHOLD * activity.mean())
        return outputs


@torch.no_grad()
def measure(network: Any, states: Inputs, device: torch.device) -> dict[str, float]:
    """A unit, or a convolution's channel, is dormant if it is far less active than its layer."""
    plain = plain_copy(network, device)
    inputs = Inputs(*(part.to(device) for part in states))
    with seeded_rngs(0, device), _Activations() as seen:
        plain.values(inputs, plain.initial_state(len(inputs.frames)))
    found = {"weight_norm": torch.nn.utils.get_total_norm(plain.parameters()).item()}
    if seen.dormant:
        found["dormant_share"] = torch.cat(seen.dormant).float().mean().item()
    return found
