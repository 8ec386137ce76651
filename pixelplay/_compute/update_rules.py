"""Each optimiser's running statistics, and its step along the weights' `.grad`.

PyTorch's functions are called, not its optimiser classes, which import its compiler and so nearly
double the start-up of every process.
"""

from typing import Any

import torch
from torch import Tensor
from torch.optim.adagrad import adagrad
from torch.optim.adam import adam
from torch.optim.radam import radam
from torch.optim.sgd import sgd

from pixelplay._compute import kernels, soap
from pixelplay._settings.common import OptimizerSettings

Statistics = dict[str, Tensor]
_BETAS: dict[str, Any] = {"beta1": 0.9, "beta2": 0.999}


def initial_statistics(weights: Tensor, settings: OptimizerSettings) -> Statistics:
    """The names are those in a checkpoint."""
    eps = settings.optimizer_eps or 0.0
    if settings.optimizer == "rmsprop":
        radicand = torch.full_like(weights, settings.rmsprop_initial + eps)
        return {"radicand": radicand, "mean": torch.zeros_like(weights)}
    if settings.optimizer == "adagrad":  # starting the sum at eps puts eps under the root
        return {"step": torch.zeros(()), "sum": torch.full_like(weights, eps)}
    if settings.optimizer == "sgd":
        return {}
    if settings.optimizer == "soap":
        return soap.initial_statistics(weights)
    # A CUDA graph needs the count on the GPU; the unfused step reads it on the host.
    on_device = settings.optimizer != "radam" or weights.is_cuda
    return {
        "step": torch.zeros((), device=weights.device if on_device else "cpu"),
        "exp_avg": torch.zeros_like(weights),
        "exp_avg_sq": torch.zeros_like(weights),
    }


def steps_are_alike(settings: OptimizerSettings) -> bool:
    """Whether every step runs the same operations. SOAP moves its bases only now and then."""
    return settings.optimizer != "soap"


def laid_out_as(parameter: Tensor, values: Tensor) -> Tensor:
    """Fused kernels walk raw memory, so all that they are given must be in the same order."""
    if values.stride() == parameter.stride():
        return values
    return torch.empty_like(parameter).copy_(values)


@torch.no_grad()
def step(
    parameters: list[Any], statistics: list[Statistics], settings: OptimizerSettings, lr: Any
) -> None:
    if settings.optimizer == "soap":
        soap.step(parameters, statistics, lr, settings.optimizer_eps or 0.0, settings.weight_decay)
    else:
        _elementwise_step(parameters, statistics, settings, lr)


def _elementwise_step(
    parameters: list[Any], statistics: list[Statistics], settings: OptimizerSettings, lr: Any
) -> None:
    # A script may have laid its weights out anew since the statistics were made.
    for weights, entry in zip(parameters, statistics, strict=True):
        entry |= {name: laid_out_as(weights, t) for name, t in entry.items() if t.ndim > 1}

    def each(name: str) -> list[Tensor]:
        return [entry[name] for entry in statistics]

    name, gradients = settings.optimizer, [weights.grad for weights in parameters]
    common = {"lr": lr, "weight_decay": settings.weight_decay, "maximize": False}
    if name == "rmsprop":
        for weights, entry in zip(parameters, statistics, strict=True):
            _rmsprop(weights, entry, settings, lr)
    elif name == "adagrad" and isinstance(lr, Tensor):  # which PyTorch's would read back
        for weights, gradient, total in zip(parameters, gradients, each("sum"), strict=True):
            gradient.add_(weights, alpha=settings.weight_decay)
            weights.addcdiv_(gradient * lr, total.addcmul_(gradient, gradient).sqrt(), value=-1)
    elif name == "adagrad":
        common |= {"eps": 0, "lr_decay": 0, "fused": parameters[0].is_cpu}
        adagrad(parameters, gradients, each("sum"), each("step"), **common)
    elif name == "sgd":
        common |= {"momentum": 0, "dampening": 0, "nesterov": False}
        sgd(parameters, gradients, [], fused=True, **common)
    else:
        common |= _BETAS | {"eps": settings.optimizer_eps or 0.0}
        common["capturable"] = parameters[0].is_cuda
        moments = each("exp_avg"), each("exp_avg_sq")
        if name in ("adam", "adamw"):
            common |= {"fused": True, "amsgrad": False, "decoupled_weight_decay": name == "adamw"}
            adam(parameters, gradients, *moments, [], each("step"), **common)
        else:
            radam(parameters, gradients, *moments, each("step"), foreach=True, **common)


def _rmsprop(weights: Any, statistics: Statistics, settings: OptimizerSettings, lr: Any) -> None:
    """weights -= lr * gradient / sqrt(v + eps), where v is a running mean square or variance.

    The published constants assume eps under the root; torch.optim.RMSprop has it outside.
    The cost is in passes over memory, so the state is v + eps itself, and the variance is
    updated directly, which also keeps it from rounding below zero.
    """
    mean = statistics["mean"] if settings.rmsprop_centered else None
    if settings.weight_decay:
        weights.grad.add_(weights, alpha=settings.weight_decay)
    compiled = weights.is_cpu and weights.dtype == torch.float32 and kernels.library()
    decay, eps = settings.rmsprop_decay, settings.optimizer_eps or 0.0
    (_compiled_rmsprop if compiled else _plain_rmsprop)(
        weights, statistics["radicand"], mean, lr, decay, eps
    )


def _plain_rmsprop(
    weights: Any, radicand: Tensor, mean: Tensor | None, lr: Any, decay: float, eps: float
) -> None:
    gradient, rate = weights.grad, 1 - decay
    torch.add(weights.new_full((), rate * eps), radicand, alpha=decay, out=radicand)
    scratch = None
    if mean is not None:
        scratch = gradient - mean
        mean.add_(scratch, alpha=rate)
        radicand.addcmul_(scratch, scratch, value=decay * rate)
    else:
        radicand.addcmul_(gradient, gradient, value=rate)
    divisor = torch.sqrt(radicand, out=scratch)
    if isinstance(lr, Tensor):
        weights.addcdiv_(gradient * lr, divisor, value=-1)
    else:
        weights.addcdiv_(gradient, divisor, value=-lr)


def _compiled_rmsprop(
    weights: Any, radicand: Tensor, mean: Tensor | None, lr: Any, decay: float, eps: float
) -> None:
    library, gradient, rate = kernels.library(), weights.grad, 1 - decay
    assert library is not None
    addresses = [t if t is None else t.data_ptr() for t in (weights, gradient, radicand, mean)]
    threads = torch.get_num_threads()
    library.rmsprop(weights.numel(), *addresses, lr, decay, rate, rate * eps, threads)
