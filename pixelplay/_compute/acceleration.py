"""Speed, added to a plain network from outside, and taken off again."""

import copy
import functools
from typing import Any

import torch
from torch import Tensor, nn

from pixelplay._compute import kernels
from pixelplay._compute.layers import conv_forward, linear_forward
from pixelplay._compute.products import TILE_COLUMNS
from pixelplay._system.devices import seeded_rngs
from pixelplay._tensors import made_up_inputs


def uses_bfloat16(precision: str, device: torch.device) -> bool:
    if precision == "auto":
        return device.type == "cuda" and torch.cuda.is_bf16_supported(including_emulation=False)
    return precision == "bfloat16"


def accelerate(network: nn.Module, device: torch.device, bfloat16: bool) -> None:
    """In place. Its tensors keep their names, values and layout, and its layers their classes."""
    network.to(device)
    channels_last = _survives_channels_last(network, device)
    compiled = device.type == "cpu" and kernels.library() is not None
    compiled = compiled and kernels.serve_dense_layers()
    for layer in network.modules():
        # A subclass, or a layer whose weight is computed, is left to do as it likes.
        if not isinstance(getattr(layer, "weight", None), nn.Parameter):
            continue
        if type(layer) is nn.Conv2d and channels_last:
            vars(layer)["_conv_forward"] = functools.partial(conv_forward, layer)
        elif type(layer) is nn.Linear and compiled and len(layer.weight) % TILE_COLUMNS == 0:
            vars(layer)["forward"] = functools.partial(linear_forward, layer)
    for part in getattr(network, "encoder", nn.Module()).children():
        # Only the encoder's parts: values that differ in the third digit need float32 heads.
        if bfloat16:
            part.forward = functools.partial(_in_bfloat16, part, device.type)


@torch.no_grad()
def _survives_channels_last(network: Any, device: torch.device) -> bool:
    """One that flattens with `view`, as many do, needs PyTorch's usual layout."""
    if not hasattr(network, "spec"):
        return False  # there is no telling what it takes
    try:
        with seeded_rngs(0, device):
            trial = copy_of(network).eval()
            for layer in trial.modules():
                if type(layer) is nn.Conv2d:
                    layer.register_forward_hook(_to_channels_last)
            trial(*(part.to(device) for part in made_up_inputs(network.spec)))
    except RuntimeError:
        return False
    return True


def _to_channels_last(_: nn.Module, __: Any, outputs: Tensor) -> Tensor:
    return outputs.contiguous(memory_format=torch.channels_last)


def _in_bfloat16(part: nn.Module, device_type: str, *inputs: Any, **more: Any) -> Any:
    # A CUDA graph cannot hold autocast's cache of weights.
    with torch.autocast(device_type, torch.bfloat16, cache_enabled=False):
        outputs = type(part).forward(part, *inputs, **more)
    return outputs.float() if isinstance(outputs, Tensor) else outputs


def copy_of(network: Any) -> Any:
    """A deep copy, even of a network that keeps results of its last pass, which PyTorch refuses."""
    kept = (value for layer in network.modules() for value in vars(layer).values())
    results = {id(t): t.detach() for t in kept if isinstance(t, Tensor) and not t.is_leaf}
    return copy.deepcopy(network, results)


def plain_copy(network: Any, device: torch.device) -> Any:
    """The network as it was written, in eval mode."""
    plain = copy_of(network).to(device).eval()
    for layer in plain.modules():
        for name in ("forward", "_conv_forward"):
            added = getattr(vars(layer).get(name), "func", None)
            if added in (conv_forward, linear_forward, _in_bfloat16):
                delattr(layer, name)
    for weights in plain.parameters():
        weights.data, weights.grad = weights.data.clone(memory_format=torch.contiguous_format), None
    return plain
