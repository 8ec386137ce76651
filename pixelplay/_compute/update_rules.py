"""The `torch.optim` optimiser that each --optimizer names."""

from typing import Any

import torch
from torch import Tensor, optim

from pixelplay._compute.soap import SOAP
from pixelplay._errors import UsageError
from pixelplay._settings.common import OptimizerSettings


class RMSProp(optim.Optimizer):
    """weights -= lr * gradient / sqrt(v + eps), where v is a running mean square or variance.

    The published constants assume eps under the root; torch.optim.RMSprop has it outside.
    The cost is in passes over memory, so the state is v + eps itself, and the variance is
    updated directly, which also keeps it from rounding below zero.
    """

    def __init__(
        self, params: Any, lr: float, eps: float, weight_decay: float, **constants: Any
    ) -> None:
        """The `constants` are v's `decay` and `initial` value, and whether it is `centered`."""
        super().__init__(params, {"lr": lr, "eps": eps, "weight_decay": weight_decay, **constants})

    @torch.no_grad()
    def step(self, closure: None = None) -> None:  # type: ignore[override]
        for group in self.param_groups:
            decay, rate = group["decay"], 1 - group["decay"]
            for weights in _with_gradients(group):
                radicand, mean = self.state[weights]["radicand"], self.state[weights]["mean"]
                floor = weights.new_full((), rate * group["eps"])
                torch.add(floor, radicand, alpha=decay, out=radicand)
                deviation = None
                if group["centered"]:
                    deviation = weights.grad - mean
                    mean.add_(deviation, alpha=rate)
                    radicand.addcmul_(deviation, deviation, value=decay * rate)
                else:
                    radicand.addcmul_(weights.grad, weights.grad, value=rate)
                _descend(weights, torch.sqrt(radicand, out=deviation), group["lr"])


class AdaGrad(optim.Adagrad):
    """PyTorch's own reads back a rate that is a tensor, which a CUDA graph cannot do."""

    @torch.no_grad()
    def step(self, closure: None = None) -> None:  # type: ignore[override]
        if not isinstance(self.param_groups[0]["lr"], Tensor):
            super().step()
            return
        for group in self.param_groups:
            for weights in _with_gradients(group):
                total = self.state[weights]["sum"].addcmul_(weights.grad, weights.grad)
                _descend(weights, total.sqrt(), group["lr"])


def _with_gradients(group: dict[str, Any]) -> list[Any]:
    """The weights that have one, with the weight decay added to it."""
    moving = [weights for weights in group["params"] if weights.grad is not None]
    for weights in moving if group["weight_decay"] else ():
        weights.grad.add_(weights, alpha=group["weight_decay"])
    return moving


def _descend(weights: Any, divisor: Tensor, lr: float | Tensor) -> None:
    if isinstance(lr, Tensor):
        weights.addcdiv_(weights.grad * lr, divisor, value=-1)
    else:
        weights.addcdiv_(weights.grad, divisor, value=-lr)


def make_rule(groups: list[dict[str, Any]], settings: OptimizerSettings) -> optim.Optimizer:
    """Its state is made at once, so that workers can share it."""
    device, eps = groups[0]["params"][0].device, settings.optimizer_eps or 0.0
    common: dict[str, Any] = {"lr": settings.lr, "weight_decay": settings.weight_decay}
    of_adams: dict[str, Any] = common | {"eps": eps, "capturable": device.type == "cuda"}
    rule: optim.Optimizer
    match settings.optimizer:
        case "adam":
            rule = optim.Adam(groups, fused=True, **of_adams)
        case "adamw":
            rule = optim.AdamW(groups, fused=True, **of_adams)
        case "radam":
            rule = optim.RAdam(groups, foreach=True, **of_adams)
        case "soap":
            rule = SOAP(groups, eps=eps, **common)
        case "sgd":
            rule = optim.SGD(groups, fused=True, **common)
        case "adagrad":  # starting the sum at eps puts eps under the root
            fused = device.type == "cpu"
            rule = AdaGrad(groups, eps=0, initial_accumulator_value=eps, fused=fused, **common)
        case _:
            rule = RMSProp(
                groups,
                eps=eps,
                decay=settings.rmsprop_decay,
                centered=settings.rmsprop_centered,
                initial=settings.rmsprop_initial,
                **common,
            )
    # A graph's first few steps are eager, which PyTorch would warn of.
    vars(rule)["_warned_capturable_if_run_uncaptured"] = True
    for group in rule.param_groups:
        for key in group.keys() - rule.defaults.keys() - {"params", "name"}:
            raise UsageError(
                f"a parameter group sets {key!r}, which --optimizer {settings.optimizer} lacks. "
                "Choose another, or give `Optimizer` one of torch.optim."
            )
        for weights in group["params"]:
            rule.state[weights] = initial_state(rule, group, weights)
    return rule


def initial_state(
    rule: optim.Optimizer, group: dict[str, Any], weights: Tensor
) -> dict[str, Tensor]:
    """The names are those in a checkpoint."""
    if isinstance(rule, SOAP):
        return rule.initial_state(weights)
    if isinstance(rule, RMSProp):
        radicand = torch.full_like(weights, group["initial"] + group["eps"])
        return {"radicand": radicand, "mean": torch.zeros_like(weights)}
    if isinstance(rule, optim.Adagrad):
        total = torch.full_like(weights, group["initial_accumulator_value"])
        return {"step": torch.zeros(()), "sum": total}
    if isinstance(rule, optim.Adam | optim.RAdam):
        # A CUDA graph needs the count on the GPU; the unfused step reads it on the host.
        on_device = group.get("fused") or group["capturable"]
        step = torch.zeros((), device=weights.device if on_device else "cpu")
        moments = ["exp_avg", "exp_avg_sq", *["max_exp_avg_sq"] * bool(group.get("amsgrad"))]
        return {"step": step} | {name: torch.zeros_like(weights) for name in moments}
    if isinstance(rule, optim.SGD) and group["momentum"]:
        return {"momentum_buffer": torch.zeros_like(weights)}
    return {}
