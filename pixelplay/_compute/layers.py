"""Faster forward passes for PyTorch's convolution and dense layer, by kernels.c where that suits.

They read the weights as they are, and give contiguous gradients, so that `view` works on both.
"""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from pixelplay._compute import kernels, products
from pixelplay._compute.products import TILE_COLUMNS, Pair
from pixelplay._tensors import is_transformed


def conv_forward(layer: nn.Conv2d, inputs: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    """Inputs [B, C, H, W] -> outputs [B, outputs, ., .], which are channels-last."""
    simple = layer.padding == (0, 0) and layer.dilation == (1, 1) and layer.groups == 1
    if not (simple and bias is not None and _suits_kernels(inputs, weight)):
        # The outputs take the weight's layout. Undoing `flatten` makes its gradient contiguous.
        weight = weight.flatten().view_as(weight).contiguous(memory_format=torch.channels_last)
        return nn.Conv2d._conv_forward(layer, inputs, weight, bias)
    if torch.is_grad_enabled():
        return _Convolution.apply(inputs, weight, bias, layer.stride)
    return products.convolve(inputs, weight, bias, layer.stride)


def linear_forward(layer: nn.Linear, input: Tensor) -> Tensor:
    """Inputs [..., inputs] -> outputs [..., outputs]. The argument has PyTorch's name."""
    weight, bias = layer.weight, layer.bias
    # One row needs no repacking of the weight, and PyTorch does none for it.
    if bias is None or not _suits_kernels(input, weight) or len(input) == 1:
        return functional.linear(input, weight, bias)
    if torch.is_grad_enabled():
        return _Product.apply(input, weight, bias)
    return products.linear(input, weight, bias)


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
        # Tracing, torch.func and autocast cannot see into C.
        and not (is_transformed() or torch.is_autocast_enabled("cpu"))
    )


# In a backward pass, gradients are on only if it will be differentiated too. PyTorch does those.


class _Convolution(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, inputs: Tensor, weight: Tensor, bias: Tensor, stride: Pair) -> Tensor:
        ctx.save_for_backward(inputs, weight)
        ctx.stride = stride
        return products.convolve(inputs, weight, bias, stride)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        inputs, weight = ctx.saved_tensors
        wants_inputs = ctx.needs_input_grad[0]
        whole_tiles = not wants_inputs or weight.shape[1] * weight.shape[3] % TILE_COLUMNS == 0
        if whole_tiles and not torch.is_grad_enabled():
            found = products.convolve_backward(gradient, inputs, weight, ctx.stride, wants_inputs)
            return *found, None
        of_inputs, of_weight, of_bias = torch.ops.aten.convolution_backward(
            gradient, inputs, weight, weight.shape[:1], ctx.stride, (0, 0),
            (1, 1), False, (0, 0), 1, (wants_inputs, True, True),
        )  # fmt: skip
        return of_inputs, of_weight.contiguous(), of_bias, None


class _Product(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, inputs: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
        ctx.save_for_backward(inputs, weight)
        return products.linear(inputs, weight, bias)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        inputs, weight = ctx.saved_tensors
        multiply: Any = torch.mm if torch.is_grad_enabled() else products.multiply
        of_inputs = multiply(gradient, weight) if ctx.needs_input_grad[0] else None
        # Read in place, the gradient's columns would push each other out of the cache.
        return of_inputs, multiply(gradient.T.contiguous(), inputs), gradient.sum(0)
