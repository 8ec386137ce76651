"""Many steps of an `nn.LSTMCell` in one call, which takes a third of a loop's time on a CPU.

Shapes: T is time and B the batch.
"""

import contextlib
from typing import Any

import torch
from torch import Tensor, nn

from pixelplay._tensors import is_transformed

SHORTEST_FUSED = 4  # steps; for fewer, repacking the weights costs more than one call saves
_WEIGHTS = ("weight_ih", "weight_hh", "bias_ih", "bias_hh")
_HOOKS = ("_forward_pre_hooks", "_forward_hooks", "_backward_pre_hooks", "_backward_hooks")


def can_branch_on(tensor: Tensor) -> bool:
    """A CUDA graph or a compiled function cannot depend on a tensor's values."""
    return tensor.is_cpu and not is_transformed()


def can_fuse(cell: Any) -> bool:
    """`fused` never calls the cell, so it would miss pruning, hooks and a subclass's own work."""
    return (
        type(cell) is nn.LSTMCell
        and cell.bias
        and "forward" not in vars(cell)
        and not any(getattr(cell, hooks) for hooks in _HOOKS)
        and not (is_transformed() or torch.is_autocast_enabled("cpu"))
    )


def fused(cell: Any, features: Tensor, memory: Tensor) -> tuple[Tensor, Tensor]:
    """The outputs [T, B, size] and the last memory [B, 2, size], for features [T, B, inputs]."""
    # cuDNN would want the weights joined.
    with contextlib.nullcontext() if features.is_cpu else torch.backends.cudnn.flags(enabled=False):
        outputs, *last = torch.lstm(
            features,
            [part[None].contiguous() for part in memory.unbind(1)],
            [getattr(cell, name) for name in _WEIGHTS],
            has_biases=True, num_layers=1, dropout=0.0, train=False, bidirectional=False,
            batch_first=False,
        )  # fmt: skip
    return outputs, torch.cat(last).transpose(0, 1)
