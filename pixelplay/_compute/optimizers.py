"""One gradient step: clipping, the update rule and its saved state."""

from collections.abc import Iterable, Sequence
from typing import Any

import torch
from torch import Tensor, nn

from pixelplay._compute import kernels, ranks
from pixelplay._settings.common import OptimizerSettings


class RMSProp(torch.optim.Optimizer):
    """weights -= lr * gradient / sqrt(v + eps), where v is a running mean square or variance.

    The published constants assume eps under the root; torch.optim.RMSprop has it outside.
    The cost is in passes over memory, so the state is v + eps itself, and the variance is
    updated directly, which also keeps it from rounding below zero.
    """

    def __init__(self, parameters: list[Tensor], settings: OptimizerSettings, eps: float) -> None:
        super().__init__(parameters, {"lr": settings.lr, "settings": settings, "eps": eps})
        for parameter in parameters:
            self.state[parameter] = {
                "radicand": torch.full_like(parameter, settings.rmsprop_initial + eps),
                "mean": torch.zeros_like(parameter),
            }

    @torch.no_grad()
    def step(self, closure: None = None) -> None:  # type: ignore[override]
        (group,) = self.param_groups
        settings = group["settings"]
        for weights in group["params"]:
            state = self.state[weights]
            mean = state["mean"] if settings.rmsprop_centered else None
            if settings.weight_decay:
                weights.grad.add_(weights, alpha=settings.weight_decay)
            compiled = weights.is_cpu and weights.dtype == torch.float32 and kernels.library()
            (_compiled_rmsprop if compiled else _plain_rmsprop)(
                weights, state["radicand"], mean, group["lr"], settings.rmsprop_decay, group["eps"]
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
    if gradient.stride() != weights.stride():
        gradient = _laid_out_as(weights, gradient)
    addresses = [t if t is None else t.data_ptr() for t in (weights, gradient, radicand, mean)]
    threads = torch.get_num_threads()
    library.rmsprop(weights.numel(), *addresses, lr, decay, rate, rate * eps, threads)


def _update_rule(parameters: list[Tensor], settings: OptimizerSettings) -> torch.optim.Optimizer:
    name = settings.optimizer
    eps = settings.optimizer_eps or 0.0
    common: dict[str, Any] = {"lr": settings.lr, "weight_decay": settings.weight_decay}
    capturable = parameters[0].is_cuda  # keeps the step count on the GPU, for CUDA graphs
    if name == "rmsprop":
        return RMSProp(parameters, settings, eps)
    if name == "adam":
        return torch.optim.Adam(parameters, eps=eps, fused=True, capturable=capturable, **common)
    if name == "radam":
        return torch.optim.RAdam(parameters, eps=eps, foreach=True, capturable=capturable, **common)
    if name == "adagrad":
        common["initial_accumulator_value"] = eps  # which puts it under the root
        return torch.optim.Adagrad(parameters, eps=0, fused=parameters[0].is_cpu, **common)
    return torch.optim.SGD(parameters, fused=True, **common)


def clip_gradients(parameters: list[Tensor], limit: float, kind: str) -> None:
    if kind == "global":
        nn.utils.clip_grad_norm_(parameters, limit, foreach=True)
        return
    for gradient in (p.grad for p in parameters if p.grad is not None):
        if kind == "value":
            gradient.clamp_(-limit, limit)
        else:
            # A unit is one output's weights; a bias vector counts as one.
            over = list(range(1 if kind == "unit" and gradient.ndim > 1 else 0, gradient.ndim))
            norms = torch.linalg.vector_norm(gradient, dim=over, keepdim=True)
            gradient.mul_(limit / norms.clamp(min=limit))


def _laid_out_as(parameter: Tensor, values: Tensor) -> Tensor:
    """Fused kernels walk raw memory, so all that they are given must be in the same order."""
    return torch.empty_like(parameter).copy_(values)


class Optimizer:
    """The optimiser that the settings name, with their gradient clipping.

    Under torchrun it steps along the mean of every rank's gradient.
    """

    def __init__(self, parameters: Iterable[Tensor], settings: OptimizerSettings) -> None:
        self._parameters = list(parameters)
        self._settings = settings
        self._rule = _update_rule(self._parameters, settings)

    def minimize(self, loss: Tensor, lr: float | Tensor) -> None:
        self.apply(torch.autograd.grad(loss, self._parameters, materialize_grads=True), lr)

    def apply(self, gradients: Sequence[Tensor], lr: float | Tensor) -> None:
        """Take a step along one gradient for each parameter."""
        for parameter, gradient in zip(self._parameters, gradients, strict=True):
            same_layout = gradient.stride() == parameter.stride()
            parameter.grad = gradient if same_layout else _laid_out_as(parameter, gradient)
        if ranks.count() > 1:
            self._average_over_ranks()
        if self._settings.clip:
            clip_gradients(self._parameters, self._settings.clip, self._settings.clip_type)
        self._rule.param_groups[0]["lr"] = lr
        self._rule.step()

    def _average_over_ranks(self) -> None:
        # In memory's order, which is the same on every rank and needs no transposing.
        flat = [p.grad.as_strided([p.numel()], [1]) for p in self._parameters if p.grad is not None]
        mean = ranks.average(torch.cat(flat))
        torch._foreach_copy_(flat, mean.split([len(part) for part in flat]))

    def tensors(self) -> list[Tensor]:
        """Everything that a step changes."""
        statistics = [tensor for entry in self._rule.state.values() for tensor in entry.values()]
        return [*self._parameters, *statistics]

    def share_memory(self) -> None:
        """Move the statistics to shared memory, for worker processes to update."""
        if not self._rule.state:
            # PyTorch makes them at the first step, so take one that moves nothing.
            self.apply([torch.zeros_like(parameter) for parameter in self._parameters], lr=0.0)
            for statistics in self._rule.state.values():
                for tensor in statistics.values():
                    tensor.zero_()
        for statistics in self._rule.state.values():
            for tensor in statistics.values():
                tensor.share_memory_()

    def state_dict(self) -> dict[str, Any]:
        """Only the statistics: the constants come from the settings, so flags apply on resume."""
        statistics = self._rule.state_dict()["state"]
        return {self._settings.optimizer: {str(i): entry for i, entry in statistics.items()}}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """Another optimiser's statistics mean nothing to this one, which then starts afresh."""
        if self._settings.optimizer not in state:
            return
        statistics = {
            int(index): {
                name: value if name == "step" else _laid_out_as(self._parameters[int(index)], value)
                for name, value in entry.items()
            }
            for index, entry in state[self._settings.optimizer].items()
        }
        self._rule.load_state_dict(self._rule.state_dict() | {"state": statistics})
