"""One gradient step: clipping, the update rule and its saved state."""

import copy
import functools
import zlib
from collections.abc import Iterable, Sequence
from typing import Any

import torch
from torch import Tensor, nn

from pixelplay._compute import update_rules
from pixelplay._compute.soap import SOAP
from pixelplay._errors import UsageError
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


def _listed(parameters: Tensor | Iterable[Tensor]) -> list[Tensor]:
    return [parameters] if isinstance(parameters, Tensor) else list(parameters)


def _laid_out_as(parameter: Tensor, values: Tensor) -> Tensor:
    """Fused kernels walk raw memory, so all that they are given must be in the same order."""
    if values.stride() == parameter.stride():
        return values
    return torch.empty_like(parameter).copy_(values)


class Optimizer:
    """A `torch.optim` optimiser, the `rule`, with the settings' gradient clipping.

    Under torchrun it steps along the mean of every rank's gradient.
    """

    def __init__(
        self, parameters: Iterable[Any] | torch.optim.Optimizer, settings: OptimizerSettings
    ) -> None:
        """Parameters or PyTorch's groups of them, for --optimizer; or else a rule of your own.

        A group's own `lr` keeps its ratio to --lr as the schedule moves.
        """
        self._settings, self._has_warned = settings, False
        self._is_users = isinstance(parameters, torch.optim.Optimizer)
        if isinstance(parameters, torch.optim.Optimizer):
            self.rule, self._groups = parameters, parameters.param_groups
        else:
            given = list(parameters)
            groups = given if given and isinstance(given[0], dict) else [{"params": given}]
            self._groups = [group | {"params": _listed(group["params"])} for group in groups]
        self._parameters = [weights for group in self._groups for weights in group["params"]]
        rates = (float(group.get("lr", settings.lr)) for group in self._groups)
        self._lr_ratios = [rate / settings.lr for rate in rates]
        self._can_be_captured = not self._is_users
        if self._is_users and 1 not in self._lr_ratios:
            warn("the script's optimiser has rates of its own, so only the fall of --lr applies.")

    @functools.cached_property
    def rule(self) -> torch.optim.Optimizer:
        """Made at its first use, because that imports PyTorch's compiler, which `load` can skip."""
        return update_rules.make_rule(self._groups, self._settings)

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
            torch.zeros_like(w) if g is None else _laid_out_as(w, g)
            for w, g in zip(trained, gradients, strict=True)
        )
        return [next(found) if weights.requires_grad else None for weights in parameters]

    def minimize(self, loss: Tensor, lr: float | Tensor) -> Tensor:
        """Take a step. Returns the gradient's norm [], before any clipping, as `apply` does."""
        return self.apply(self.gradients(loss), lr)

    def apply(self, gradients: Sequence[Tensor | None], lr: float | Tensor) -> Tensor:
        """Take a step along one gradient for each parameter. With None, that one stays as it is."""
        rule, moving = self.rule, []
        for weights, gradient in zip(self._parameters, gradients, strict=True):
            weights.grad = None if gradient is None else _laid_out_as(weights, gradient)
            if gradient is not None:
                moving.append(weights)
        if ranks.count() > 1:
            self._average_over_ranks()
        norm = clip_gradients(moving, self._settings.clip, self._settings.clip_type)
        # A script may have laid its weights out anew since the state was made.
        for weights in moving if rule.defaults.get("fused") else ():
            if weights.ndim > 1:
                state = rule.state[weights]
                state |= {name: _laid_out_as(weights, t) for name, t in state.items() if t.ndim}
        for group, ratio in zip(rule.param_groups, self._lr_ratios, strict=True):
            group["lr"] = lr if ratio == 1 else lr * ratio
        rule.step()
        return norm

    def _average_over_ranks(self) -> None:
        flat = _flat_gradients(self._parameters)
        mean = ranks.average(torch.cat(flat))
        torch._foreach_copy_(flat, mean.split([len(part) for part in flat]))

    def _state_tensors(self) -> list[Tensor]:
        values = (value for state in self.rule.state.values() for value in state.values())
        return [value for value in values if isinstance(value, Tensor)]

    def tensors(self) -> list[Tensor]:
        """Everything that a step changes."""
        return [*self._parameters, *self._state_tensors()]

    def share_memory(self) -> None:
        """Move the state to shared memory, for worker processes to update."""
        for tensor in self._state_tensors():
            tensor.share_memory_()

    def reset(self) -> None:
        """Forget the running averages, in place, so that a CUDA graph follows."""
        if self._is_users and not isinstance(self.rule, torch.optim.Adagrad):
            self.rule.state.clear()  # all but Adagrad make theirs at the next step
            return
        self._state_is_replaced()
        for group in self.rule.param_groups:
            for weights in group["params"]:
                for name, tensor in update_rules.initial_state(self.rule, group, weights).items():
                    self.rule.state[weights][name].copy_(tensor)

    def _state_is_replaced(self) -> None:
        if isinstance(self.rule, SOAP):
            self.rule.forget_count()

    @property
    def _name(self) -> str:
        """State is saved by position, so it means nothing under another rule or other groups."""
        if not self._is_users and len(self._groups) == 1:
            return self._settings.optimizer
        shapes = [[list(weights.shape) for weights in group["params"]] for group in self._groups]
        kind = type(self.rule).__name__ if self._is_users else self._settings.optimizer
        return f"{kind}-{zlib.crc32(str(shapes).encode()):08x}"

    def state_dict(self) -> dict[str, Any]:
        """The constants of --optimizer come from the settings, so flags apply on resume."""
        if self._is_users:
            return {self._name: self.rule.state_dict()}
        states = (self.rule.state[weights] for weights in self._parameters)
        return {self._name: {str(index): state for index, state in enumerate(states) if state}}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """With another's state, it starts afresh."""
        saved = state.get(self._name, {})
        self._state_is_replaced()
        if self._is_users and saved:
            self.rule.load_state_dict(copy.deepcopy(saved))
            return
        states = {str(index): self.rule.state[each] for index, each in enumerate(self._parameters)}
        for index, entry in saved.items():
            for name in entry.keys() & states.get(index, entry).keys():
                if index not in states or states[index][name].shape != entry[name].shape:
                    raise UsageError(
                        "the optimiser's saved state is of other parameters, or of another order "
                        "of them. Give it the same ones, or start a new run with --init-from."
                    )
                states[index][name].copy_(entry[name])
