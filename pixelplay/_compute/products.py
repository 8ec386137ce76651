"""Convolutions and matrix products on float32 CPU tensors, by the product in kernels.c.

A convolution is a matrix of patches times the weights. The kernel reads the patches in place,
through tables of offsets, so that matrix is never built.
"""

import functools
import math
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from pixelplay._compute import kernels

TILE_COLUMNS = 16  # a product writes so many columns at once, which must be adjacent
_LEAST_SHARED_WORK = 500_000  # multiplications; fewer are done before a second thread wakes
_LEAST_OWN_WORK = 1_000_000  # multiplications; fewer cost less than the call from Python
_FEW_ROWS = 16, 32, 48, 64  # which fill whole tiles, and for which repacking a weight costs most
_LEAST_SWAPPED_DEPTH = 512  # with less, transposing the result costs more than the repacking

Pair = tuple[int, ...]


class _Offsets(NamedTuple):
    """Where a matrix's rows and columns lie in a tensor's memory, with the tables' addresses."""

    rows: np.ndarray
    columns: np.ndarray
    addresses: tuple[int, int]

    @property
    def transposed(self) -> "_Offsets":
        return _Offsets(self.columns, self.rows, self.addresses[::-1])


@functools.lru_cache(maxsize=256)
def _offsets(rows: tuple[Pair, ...], columns: tuple[Pair, ...]) -> _Offsets:
    """Each side runs over some axes of a tensor, given as (length, stride), outermost first."""
    first, second = (
        functools.reduce(np.add.outer, [np.arange(n) * stride for n, stride in axes]).ravel()
        for axes in (rows, columns)
    )
    return _Offsets(first, second, (first.ctypes.data, second.ctypes.data))


def _matrix(tensor: Tensor) -> _Offsets:
    (rows, columns), (down, across) = tensor.shape, tensor.stride()
    return _offsets(((rows, down),), ((columns, across),))


def _patches(
    images: Tensor, weight: Tensor, stride: Pair, channels_last: bool
) -> tuple[_Offsets, Pair]:
    """The matrix [B * H * W, C * height * width] of images [B, C, ., .], and (B, H, W).

    With `channels_last` its columns are in the order [height * width * C].
    """
    (batch, channels, height, width), (image, plane, down, across) = images.shape, images.stride()
    tall, wide = weight.shape[2:]
    rows, columns = (height - tall) // stride[0] + 1, (width - wide) // stride[1] + 1
    if min(rows, columns) < 1:
        raise ValueError(f"a {tall}x{wide} kernel does not fit a {height}x{width} image")
    places = (batch, image), (rows, down * stride[0]), (columns, across * stride[1])
    pixels, planes = ((tall, down), (wide, across)), ((channels, plane),)
    within = pixels + planes if channels_last else planes + pixels
    return _offsets(places, within), (batch, rows, columns)


def _product(
    a: Tensor,
    in_a: _Offsets,
    b: Tensor,
    out: Tensor,
    in_out: _Offsets,
    start: Tensor | None,
    group: int = 1,
) -> None:
    library, b = kernels.library(), b if 1 in b.stride() else b.contiguous()
    sizes = len(in_a.rows), *b.shape
    assert library is not None
    assert (len(in_out.rows), len(in_a.columns), len(in_out.columns)) == sizes
    threads = torch.get_num_threads() if math.prod(sizes) >= _LEAST_SHARED_WORK else 1
    library.product(
        *sizes, a.data_ptr(), *in_a.addresses, b.data_ptr(), *b.stride(), out.data_ptr(),
        *in_out.addresses, None if start is None else start.data_ptr(), group, threads,
    )  # fmt: skip


def multiply(
    a: Tensor, b: Tensor, bias: Tensor | None = None, in_a: _Offsets | None = None
) -> Tensor:
    """a @ b + bias, where `in_a` finds the matrix in `a`."""
    in_a = in_a or _matrix(a)
    out = a.new_empty(len(in_a.rows), b.shape[1])
    start = a.new_zeros(b.shape[1]) if bias is None else bias.contiguous()
    _product(a, in_a, b, out, _matrix(out), start)
    return out


def linear(inputs: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    """inputs [B, depth] @ weight [outputs, depth].T + bias.

    The product repacks its second operand, so a small batch takes that place.
    """
    rows, depth = inputs.shape
    if rows not in _FEW_ROWS or depth < _LEAST_SWAPPED_DEPTH:
        return multiply(inputs, weight.T, bias)
    return torch.add(multiply(weight, inputs.T).T, bias, out=inputs.new_empty(rows, len(weight)))


def matmul(a: Tensor, b: Tensor) -> Tensor:
    """a @ b for any two matrices, without gradients, by whichever product is faster."""
    if (
        a.is_cpu
        and b.is_cpu
        and a.dtype == b.dtype == torch.float32
        and a.numel() * b.shape[1] >= _LEAST_OWN_WORK
        and kernels.library() is not None
        and kernels.serve_dense_layers()
    ):
        return multiply(a, b)
    return torch.mm(a, b, out=a.new_empty(len(a), b.shape[1]))  # `out` keeps autocast off it


def convolve(inputs: Tensor, weight: Tensor, bias: Tensor, stride: Pair) -> Tensor:
    """torch.conv2d without padding. The result is channels-last."""
    patches, shape = _patches(inputs, weight, stride, channels_last=False)
    matrix = weight.flatten(1).T
    outputs = matrix.shape[1]
    size = shape[0], outputs, *shape[1:]
    out = torch.empty(size, dtype=torch.float32, memory_format=torch.channels_last)
    in_out = _offsets(((len(patches.rows), outputs),), ((outputs, 1),))
    _product(inputs, patches, matrix, out, in_out, bias.contiguous())
    return out


def convolve_backward(
    gradient: Tensor, inputs: Tensor, weight: Tensor, stride: Pair, wants_inputs: bool
) -> tuple[Tensor | None, Tensor, Tensor]:
    """The gradients of the inputs, if wanted, of the weight and of the bias."""
    outputs, channels, tall, wide = weight.shape
    gradient = gradient.permute(0, 2, 3, 1).reshape(-1, outputs)
    patches, _ = _patches(inputs, weight, stride, channels_last=True)
    of_weight = multiply(inputs, gradient, in_a=patches.transposed)
    of_weight = of_weight.view(tall, wide, channels, outputs).permute(3, 2, 0, 1).contiguous()
    of_inputs = None
    if wants_inputs:
        # Each patch's gradient is added where the patch lies.
        of_inputs = torch.zeros_like(inputs, memory_format=torch.channels_last)
        patches, (_, rows, columns) = _patches(of_inputs, weight, stride, channels_last=True)
        matrix = weight.permute(0, 2, 3, 1).reshape(outputs, -1)
        _product(gradient, _matrix(gradient), matrix, of_inputs, patches, None, rows * columns)
    return of_inputs, of_weight, gradient.sum(0)
