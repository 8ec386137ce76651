"""The one conversion from a game's arrays to tensors on a device, and the types that it gives."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, Protocol

import numpy as np
import torch
from torch import Tensor

from pixelplay._types import Episode, GameSpec, Observation, Step

# The Q or the logit of a masked action. It is finite, so that a probability of 0 times it is 0.
ILLEGAL = -1e9
_ALIGNMENT = 16  # bytes, as a GPU's widest loads need


def upload(values: np.ndarray | Tensor, device: torch.device) -> Tensor:
    """An array or a tensor of the host's, on `device`. It may be dropped at once."""
    tensor = values if isinstance(values, Tensor) else torch.from_numpy(values)
    if device.type == "cuda":
        # From pinned memory the copy is queued, and the host need not wait for the GPU.
        return tensor.pin_memory().to(device, non_blocking=True)
    # Nothing keeps the source alive for a queued copy to another device, such as mps.
    return tensor.to(device)


def map_trees(function: Callable[..., Any], first: Any, *others: Any) -> Any:
    """Over the leaves of like tuples, lists and dicts. None stays None.

    It runs several times in each step, where PyTorch's `tree_map` would hold up a GPU's games.
    """
    if first is None:
        return None
    if isinstance(first, dict):
        return {
            key: map_trees(function, value, *[other[key] for other in others])
            for key, value in first.items()
        }
    if isinstance(first, (tuple, list)):
        parts = [map_trees(function, *each) for each in zip(first, *others, strict=True)]
        return getattr(type(first), "_make", type(first))(parts)
    return function(first, *others)


class Staging:
    """Uploads arrays of the same shapes again and again, as one block that is pinned once."""

    def __init__(self, device: torch.device) -> None:
        self._device = device
        self._arrays: list[np.ndarray] = []  # views of the block
        self._copied = torch.cuda.Event() if device.type == "cuda" else None

    def _lay_out(self, arrays: Sequence[np.ndarray]) -> None:
        self._types = [torch.from_numpy(array).dtype for array in arrays]
        # Each is followed by the padding that aligns the next.
        self._sizes = [size for each in arrays for size in (each.nbytes, -each.nbytes % _ALIGNMENT)]
        pinned = self._copied is not None
        self._block = torch.empty(sum(self._sizes), dtype=torch.uint8, pin_memory=pinned)
        self._arrays = [part.numpy() for part in self._parts(self._block, arrays)]

    def _parts(self, block: Tensor, arrays: Sequence[np.ndarray]) -> list[Tensor]:
        parts = zip(block.split_with_sizes(self._sizes)[::2], self._types, arrays, strict=True)
        return [part.view(kind).view(array.shape) for part, kind, array in parts]

    def upload(self, *arrays: np.ndarray) -> list[Tensor]:
        copied = self._copied
        if not self._arrays:
            self._lay_out(arrays)
        elif copied is not None:
            copied.synchronize()  # the last copy must have left the block
        for place, array in zip(self._arrays, arrays, strict=True):
            place[...] = array
        block = self._block.to(self._device, non_blocking=copied is not None, copy=True)
        if copied is not None:
            copied.record(torch.cuda.current_stream(self._device))
        return self._parts(block, arrays)


class Inputs(NamedTuple):
    """B observations, as a network takes them: `network(*inputs)`."""

    frames: Tensor  # [B, *stack_shape], the oldest screen first; uint8 for pixels
    extras: Tensor  # [B, num_extras] float32: game variables and last actions

    @staticmethod
    def of(observation: Observation, device: torch.device) -> "Inputs":
        return Inputs(upload(observation.stack, device), upload(observation.extras, device))

    @staticmethod
    def cat(parts: Sequence["Inputs"]) -> "Inputs":
        return Inputs(*map(torch.cat, zip(*parts, strict=True)))

    def flattened(self) -> "Inputs":
        """[T, B, ...] -> [T * B, ...]."""
        return Inputs(self.frames.flatten(0, 1), self.extras.flatten(0, 1))

    def take(self, rows: slice | Tensor) -> "Inputs":
        if isinstance(rows, slice):
            return Inputs(self.frames[rows], self.extras[rows])
        return Inputs(self.frames.index_select(0, rows), self.extras.index_select(0, rows))


class TensorStep(NamedTuple):
    """The result of one action in each of B environments."""

    rewards: Tensor  # [B] the learning reward: scaled and clipped
    terminal: Tensor  # [B] the return ends: game over or a lost life, never a time limit
    ended: Tensor  # [B] the episode is over, for any reason
    arrived: Inputs  # where the action led, even if the episode ended there
    inputs: Inputs  # what to act on next: a new episode's start where one ended
    episodes: list[Episode]  # those that ended, so the host knows of them without a read-back
    reward_unit: float = 1.0  # what `rewards` have been divided by, with --normalize-rewards

    @staticmethod
    def of(step: Step, device: torch.device) -> "TensorStep":
        arrived = inputs = Inputs.of(step.arrived, device)
        if step.observation is not step.arrived:
            inputs = Inputs.of(step.observation, device)
        numbers = (upload(array, device) for array in (step.rewards, step.terminal, step.ended))
        rewards, terminal, ended = numbers
        return TensorStep(
            rewards, terminal, ended, arrived, inputs, step.episodes, step.reward_unit
        )


class Choice(NamedTuple):
    """What a policy chose for B environments."""

    actions: Tensor  # [B]
    values: Tensor  # [B] max Q, or V
    state: Any = None  # to pass to the next `choose`
    repeats: Tensor | None = None  # [B] frames to hold each action, if the policy picks that
    details: dict[str, Tensor] | None = None  # more of [B], by name, for the loss and for --trace

    def arrays(self) -> tuple[np.ndarray, np.ndarray | None]:
        """The actions and the repeats, as a game takes them."""
        repeats = None if self.repeats is None else self.repeats.cpu().numpy()
        return self.actions.cpu().numpy(), repeats


def made_up_inputs(spec: GameSpec) -> Inputs:
    """Two, on the host. Checkpoints hold their outputs, so they are fixed for good."""

    def pattern(*shape: int) -> Tensor:
        places = torch.arange(torch.Size(shape).numel())
        return ((places * places + 7 * places) % 251).view(shape)

    frames, extras = pattern(2, *spec.stack_shape), pattern(2, spec.num_extras) / 251
    if spec.masked:
        extras[:, -spec.num_actions :] = 1
    return Inputs(frames.to(torch.uint8) if spec.dtype is np.uint8 else frames / 125 - 1, extras)


def random_actions(spec: GameSpec, extras: Tensor) -> Tensor:
    """A legal one [B] for each of extras [B, num_extras]."""
    noise = 1 + torch.rand(len(extras), spec.num_actions, device=extras.device)
    return (noise * spec.legal(extras) if spec.masked else noise).argmax(1)


class Policy(Protocol):
    """What evaluation asks of a network."""

    def initial_state(self, count: int) -> Any: ...

    def restart(self, state: Any, ended: Tensor) -> Any: ...

    def choose(
        self, inputs: Inputs, state: Any, epsilon: float = 0.0, greedy: bool = False
    ) -> Choice: ...


def is_transformed() -> bool:
    """Whether tracing, torch.compile or torch.func is following the operations."""
    return (
        torch.jit.is_tracing()
        or torch.compiler.is_compiling()
        or torch._C._are_functorch_transforms_active()
    )
