"""PyTorch's convolution and dense layer, made faster on a CPU in two ways.

They use kernels.c where it suits. And an on-policy learner's backward pass can start from the
outputs that acting computed, which saves the second forward pass.
"""

import contextlib
from collections.abc import Callable, Iterator, Sequence
from contextvars import ContextVar
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from pixelplay._compute import kernels, products
from pixelplay._compute.products import TILE_COLUMNS, Pair

_recorded: ContextVar[list[Tensor] | None] = ContextVar("recorded", default=None)
_known: ContextVar[Iterator[Sequence[Tensor]] | None] = ContextVar("known", default=None)


@contextlib.contextmanager
def recording_outputs() -> Iterator[list[Tensor]]:
    """A list that gains the output of each of these layers that runs on a CPU."""
    outputs: list[Tensor] = []
    token = _recorded.set(outputs)
    try:
        yield outputs
    finally:
        _recorded.reset(token)


@contextlib.contextmanager
def reusing_outputs(recordings: Sequence[Sequence[Tensor]]) -> Iterator[None]:
    """The next pass takes its first rows from `recordings`, in order.

    They must be of the same inputs and weights. An in-place ReLU on an output does no harm:
    applied again, it gives the same values and the same gradient.
    """
    token = _known.set(zip(*recordings, strict=True))
    try:
        yield
    finally:
        _known.reset(token)


class Conv2d(nn.Conv2d):
    def forward(self, inputs: Tensor, weight: Tensor | None = None) -> Tensor:
        """`weight` stands in for the layer's own."""
        weight = self.weight if weight is None else weight
        return _run(_Convolution, inputs, weight, self.bias, self.stride, self.padding)


class Linear(nn.Linear):
    """For inputs [B, size]."""

    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__(inputs, outputs)
        # Stored column by column, a wide matrix multiplies a small batch faster.
        self.weight = nn.Parameter(self.weight.detach().T.contiguous().T)

    def forward(self, inputs: Tensor) -> Tensor:
        return _run(_Product, inputs, self.weight, self.bias)


def _run(operation: Any, inputs: Tensor, weight: Tensor, *rest: Any) -> Tensor:
    known = next(_known.get() or iter(()), ())
    if torch.is_grad_enabled() and (known or _suits_kernels(inputs, weight)):
        outputs = operation.apply(known, inputs, weight, *rest)
    else:
        outputs = operation.compute(inputs, weight, *rest)
    if (recorded := _recorded.get()) is not None and outputs.is_cpu:
        recorded.append(outputs)
    return outputs


def _suits_kernels(inputs: Tensor, weight: Tensor) -> bool:
    """The kernels check nothing, so whatever is amiss is left for PyTorch to name."""
    return (
        inputs.is_cpu
        and weight.is_cpu
        and kernels.library() is not None
        and inputs.dtype == weight.dtype == torch.float32
        and inputs.ndim == weight.ndim
        and inputs.shape[1] == weight.shape[1]
        and weight.shape[0] % TILE_COLUMNS == 0
        and inputs.numel() > 0
    )


def _complete(
    known: Sequence[Tensor], compute: Callable[..., Tensor], inputs: Tensor, *rest: Any
) -> Tensor:
    """The known rows of the output, and then the others."""
    done = sum(part.shape[0] for part in known)
    if not done:
        return compute(inputs, *rest)
    return torch.cat([*known, *([compute(inputs[done:], *rest)] if done < len(inputs) else [])])


class _Convolution(torch.autograd.Function):
    @staticmethod
    def compute(
        inputs: Tensor, weight: Tensor, bias: Tensor, stride: Pair, padding: Pair
    ) -> Tensor:
        if _suits_kernels(inputs, weight) and not any(padding):
            return products.convolve(inputs, weight, bias, stride)
        inputs = inputs.contiguous(memory_format=torch.channels_last)
        return torch.conv2d(inputs, weight, bias, stride, padding)

    @staticmethod
    def forward(ctx: Any, known: Sequence[Tensor], *operands: Any) -> Tensor:
        inputs, weight, _, ctx.stride, ctx.padding = operands
        ctx.save_for_backward(inputs, weight)
        return _complete(known, _Convolution.compute, *operands)

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        inputs, weight = ctx.saved_tensors
        wants_inputs = ctx.needs_input_grad[1]
        whole_tiles = not wants_inputs or weight.shape[1] * weight.shape[3] % TILE_COLUMNS == 0
        if _suits_kernels(inputs, weight) and whole_tiles and not any(ctx.padding):
            found = products.convolve_backward(gradient, inputs, weight, ctx.stride, wants_inputs)
        else:
            found = torch.ops.aten.convolution_backward(
                gradient, inputs, weight, weight.shape[:1], ctx.stride, ctx.padding,
                (1, 1), False, (0, 0), 1, (wants_inputs, True, True),
            )  # fmt: skip
        return None, *found, None, None


class _Product(torch.autograd.Function):
    @staticmethod
    def compute(inputs: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
        if _suits_kernels(inputs, weight) and kernels.serve_dense_layers():
            return products.multiply(inputs, weight.T, bias)
        return functional.linear(inputs, weight, bias)

    @staticmethod
    def forward(ctx: Any, known: Sequence[Tensor], *operands: Tensor) -> Tensor:
        ctx.save_for_backward(*operands[:2])
        return _complete(known, _Product.compute, *operands)

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        inputs, weight = ctx.saved_tensors
        compiled = _suits_kernels(inputs, weight) and kernels.serve_dense_layers()
        multiply = products.multiply if compiled else torch.mm
        of_inputs = gradient @ weight if ctx.needs_input_grad[1] else None
        return None, of_inputs, multiply(inputs.T, gradient).T, gradient.sum(0)
