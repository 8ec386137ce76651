"""One gradient step: clipping, the update rule and its saved state."""

from collections.abc import Iterable, Sequence
from typing import Any

import torch
from torch import Tensor, nn

from pixelplay._compute import update_rules
from pixelplay._settings.common import OptimizerSettings
from pixelplay._system import ranks
from pixelplay._system.console import warn


def clip_gradients(parameters: list[Tensor], limit: float, kind: str) -> Tensor:
    """Returns the norm [] of the whole gradient, as it was before. A limit of 0 is none."""
    norm = torch.stack([flat @ flat for flat in _flat_gradients(parameters)]).sum().sqrt()
    if not limit:
        return norm
    if kind == "global":
        nn.utils.clip_grads_with_norm_(parameters, limit, norm)
        return norm
    for gradient in (p.grad for p in parameters if p.grad is not None):
        if kind == "value":
            gradient.clamp_(-limit, limit)
        else:
            # A unit is one output's weights; a bias vector counts as one.
            over = list(range(1 if kind == "unit" and gradient.ndim > 1 else 0, gradient.ndim))
            norms = torch.linalg.vector_norm(gradient, dim=over, keepdim=True)
            gradient.mul_(limit / norms.clamp(min=limit))
    return norm


def _flat_gradients(parameters: list[Tensor]) -> list[Tensor]:
    """Views in memory's order, which is the same on every rank and needs no transposing."""
    return [p.grad.as_strided([p.numel()], [1]) for p in parameters if p.grad is not None]


class Optimizer:
    """The optimiser that the settings name, with their gradient clipping.

    Under torchrun it steps along the mean of every rank's gradient.
    """

    def __init__(self, parameters: Iterable[Tensor], settings: OptimizerSettings) -> None:
        self._parameters = list(parameters)
        self._settings, self._has_warned = settings, False
        self._statistics = [update_rules.initial_statistics(p, settings) for p in self._parameters]
        self._steps_are_alike = update_rules.steps_are_alike(settings)

    def gradients(self, loss: Tensor, parameters: Sequence[Tensor] = ()) -> list[Tensor | None]:
        """One for each parameter, or for each of a copy's `parameters`; None for a frozen one."""
        parameters = parameters or self._parameters
        trained = [weights for weights in parameters if weights.requires_grad]
        gradients = torch.autograd.grad(loss, trained, allow_unused=True)
        unused = [
            list(w.shape) for w, found in zip(trained, gradients, strict=True) if found is None
        ]
        if unused and not self._has_warned:
            self._has_warned = True
            warn(f"the loss never reaches weights of these shapes, which do not learn: {unused}.")
        found = (
            torch.zeros_like(w) if g is None else update_rules.laid_out_as(w, g)
            for w, g in zip(trained, gradients, strict=True)
        )
        return [next(found) if weights.requires_grad else None for weights in parameters]

    def minimize(self, loss: Tensor, lr: float | Tensor) -> Tensor:
        """Take a step. Returns the gradient's norm [], before any clipping, as `apply` does."""
        return self.apply(self.gradients(loss), lr)

    def apply(self, gradients: Sequence[Tensor | None], lr: float | Tensor) -> Tensor:
        """Take a step along one gradient for each parameter. With None, that one stays as it is."""
        moving, statistics = [], []
        for weights, gradient, entry in zip(
            self._parameters, gradients, self._statistics, strict=True
        ):
            weights.grad = None if gradient is None else update_rules.laid_out_as(weights, gradient)
            if gradient is not None:
                moving.append(weights)
                statistics.append(entry)
        if ranks.count() > 1:
            self._average_over_ranks()
        norm = clip_gradients(moving, self._settings.clip, self._settings.clip_type)
        update_rules.step(moving, statistics, self._settings, lr)
        return norm

    def _average_over_ranks(self) -> None:
        flat = _flat_gradients(self._parameters)
        mean = ranks.average(torch.cat(flat))
        torch._foreach_copy_(flat, mean.split([len(part) for part in flat]))

    def tensors(self) -> list[Tensor]:
        """Everything that a step changes."""
        statistics = [tensor for entry in self._statistics for tensor in entry.values()]
        return [*self._parameters, *statistics]

    def share_memory(self) -> None:
        """Move the statistics to shared memory, for worker processes to update."""
        for entry in self._statistics:
            for tensor in entry.values():
                tensor.share_memory_()

    def state_dict(self) -> dict[str, Any]:
        """Only the statistics: the constants come from the settings, so flags apply on resume."""
        entries = {str(index): entry for index, entry in enumerate(self._statistics) if entry}
        return {self._settings.optimizer: entries}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """Another optimiser's statistics mean nothing to this one, which then starts afresh."""
        for index, entry in state.get(self._settings.optimizer, {}).items():
            for name, tensor in self._statistics[int(index)].items():
                tensor.copy_(entry[name])
