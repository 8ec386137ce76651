"""PyTorch's convolution and dense layer, computed by kernels.c where that suits."""

from typing import Any

import torch
from torch import Tensor, nn

from pixelplay._compute import kernels, products
from pixelplay._compute.products import TILE_COLUMNS, Pair

_SMALL_BATCH = 64  # up to which copying a dense layer's weights costs as much as using them


class CompiledConv2d(nn.Conv2d):
    def _conv_forward(self, inputs: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        simple = self.padding == (0, 0) and self.dilation == (1, 1) and self.groups == 1
        if not (simple and bias is not None and _suits_kernels(inputs, weight)):
            return super()._conv_forward(inputs, weight, bias)
        if torch.is_grad_enabled():
            return _Convolution.apply(inputs, weight, bias, self.stride)
        return products.convolve(inputs, weight, bias, self.stride)


class CompiledLinear(nn.Linear):
    def forward(self, inputs: Tensor) -> Tensor:
        if self.bias is None or not _suits_kernels(inputs, self.weight):
            return super().forward(inputs)
        if torch.is_grad_enabled():
            return _Product.apply(inputs, self.weight, self.bias)
        return products.multiply(inputs, self.weight.T, self.bias)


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
        and not (torch.jit.is_tracing() or torch.compiler.is_compiling())
        and not (torch._C._are_functorch_transforms_active() or torch.is_autocast_enabled("cpu"))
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
        else:
            found = torch.ops.aten.convolution_backward(
                gradient, inputs, weight, weight.shape[:1], ctx.stride, (0, 0),
                (1, 1), False, (0, 0), 1, (wants_inputs, True, True),
            )  # fmt: skip
        return *found, None


class _Product(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, inputs: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
        ctx.save_for_backward(inputs, weight)
        return products.multiply(inputs, weight.T, bias)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        inputs, weight = ctx.saved_tensors
        multiply: Any = torch.mm if torch.is_grad_enabled() else products.multiply
        of_inputs, count = None, len(gradient)
        if ctx.needs_input_grad[0] and count % TILE_COLUMNS == 0 and count <= _SMALL_BATCH:
            of_inputs = multiply(weight.T, gradient.T).T.contiguous()  # reads the weights in place
        elif ctx.needs_input_grad[0]:
            of_inputs = gradient @ weight
        return of_inputs, multiply(inputs.T, gradient).T, gradient.sum(0)
