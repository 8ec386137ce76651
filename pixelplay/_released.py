"""Names of the first release that the suite no longer uses, as adapters over what it does use.

Those that stand on an algorithm are in the root file `released.py`.
"""

import contextlib
import sys
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from pixelplay import scripts
from pixelplay._tensors import Choice, Inputs, upload
from pixelplay._types import Observation


def released_names(names: str) -> Callable[[str], Any]:
    """A module's `__getattr__`, which finds these names in `released.py` on demand."""
    module = sys._getframe(1).f_globals["__name__"]

    def find(name: str) -> Any:
        if name not in names.split():
            raise AttributeError(f"module {module!r} has no attribute {name!r}")
        return getattr(scripts.released, name)

    return find


class Decision(NamedTuple):
    """What a policy chose for B environments."""

    actions: np.ndarray  # [B]
    values: np.ndarray  # [B] max Q, or V
    state: Any  # to pass to the next `act`
    repeats: np.ndarray | None = None  # [B] frames to hold each action, if the policy picks that
    options: np.ndarray | None = None  # [B] the option that acts, for option-critic
    switched: np.ndarray | None = None  # [B] the option before it has just ended
    layer_outputs: Sequence[Any] = ()  # always empty


def to_device(array: np.ndarray | Tensor, device: torch.device) -> Tensor:
    return array.to(device) if isinstance(array, Tensor) else upload(array, device)


@contextlib.contextmanager
def recording_outputs() -> Iterator[list[Tensor]]:
    """Nothing is recorded: every backward pass has a forward pass of its own."""
    yield []


class Conv2d(nn.Conv2d):
    def forward(self, inputs: Tensor, weight: Tensor | None = None) -> Tensor:
        """`weight` stands in for the layer's own."""
        return self._conv_forward(inputs, self.weight if weight is None else weight, self.bias)


class Linear(nn.Linear):
    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__(inputs, outputs)


class DeviceArray:
    """As much of a NumPy array's interface as a replay needs. What it gives stays on the device."""

    def __init__(self, shape: tuple[int, ...], dtype: Any, device: torch.device) -> None:
        kind = torch.from_numpy(np.zeros(0, dtype)).dtype
        self._tensor = torch.zeros(shape, dtype=kind, device=device)
        self.nbytes = self._tensor.nbytes

    def __setitem__(self, rows: np.ndarray, values: np.ndarray) -> None:
        device = self._tensor.device
        self._tensor[to_device(rows, device)] = to_device(np.ascontiguousarray(values), device)

    def take(self, rows: np.ndarray, axis: int = 0) -> torch.Tensor:
        taken = self._tensor.index_select(axis, to_device(rows.ravel(), self._tensor.device))
        return taken.unflatten(axis, rows.shape)


def speaks_numpy(network: Any) -> bool:
    """Whether it is a network of the first release, whose `act` takes and gives arrays."""
    return hasattr(network, "act") and hasattr(network, "architecture")


def as_policy(network: Any) -> Any:
    return _NumpyPolicy(network) if speaks_numpy(network) else network


def calibrate(network: Any, seen: Inputs | Observation) -> None:
    if isinstance(seen, Inputs) and speaks_numpy(network):
        seen = _as_observation(seen)
    network.encoder.calibrate(seen)


def _as_observation(inputs: Inputs) -> Observation:
    return Observation(*(part.cpu().numpy() for part in inputs))


class _NumpyPolicy:
    def __init__(self, network: Any) -> None:
        self._network, self.initial_state = network, network.initial_state

    def __call__(self, frames: Tensor, extras: Tensor) -> Any:
        memory = self.initial_state(len(frames)) if self._network.lstm else None
        outputs, memory = self._network.perceive(_as_observation(Inputs(frames, extras)), memory)
        return outputs if memory is None else (*outputs, memory)

    def values(self, inputs: Inputs, state: Any) -> Tensor:
        memory = state if self._network.lstm else None
        outputs, _ = self._network.perceive(_as_observation(inputs), memory)
        return outputs[self._network.architecture.kind == "actor-critic"]

    def restart(self, state: Any, ended: Tensor) -> Any:
        return self._network.restart(state, ended.cpu().numpy())

    def choose(
        self, inputs: Inputs, state: Any, epsilon: float = 0.0, greedy: bool = False
    ) -> Choice:
        rng = np.random.default_rng(int(torch.randint(2**62, ())))
        made = self._network.act(_as_observation(inputs), state, rng, epsilon, greedy)
        actions, values = torch.as_tensor(made.actions), torch.as_tensor(made.values)
        repeats = None if made.repeats is None else torch.as_tensor(made.repeats)
        details = None if made.options is None else {"options": torch.as_tensor(made.options)}
        return Choice(actions, values, made.state, repeats, details)
