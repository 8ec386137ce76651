"""SOAP (Vyas et al. 2024): Adam, in the basis in which a layer's gradients are uncorrelated.

A weight is a matrix [outputs, all else]. Each of its two sides has a running Gram matrix of the
gradient, and a basis that follows that matrix's eigenvectors. Adam's averages are in those bases.
A CUDA graph can hold a step, but not the change of bases, which comes only now and then.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.optim.adam import adam

from pixelplay._compute.products import matmul

_DECAY = 0.99  # for each step, of the mean squares and of the Gram matrices
_LONGEST_SIDE = 700  # a longer one would cost more than the layer itself, and is not rotated
_GRAM_EVERY, _BASIS_EVERY = 2, 40
_EARLY_BASES = (5, 10, 20)  # steps; the first bases are only the axes
_SIDES = ("left", "right")


class SOAP(torch.optim.Optimizer):
    def __init__(self, params: Any, lr: float, eps: float, weight_decay: float) -> None:
        super().__init__(params, {"lr": lr, "eps": eps, "weight_decay": weight_decay})
        self.in_graph = False  # then `move_bases` is left to the caller, after each step
        self._steps_to_move = 0  # 0 when the count of steps has to be read

    def forget_count(self) -> None:
        """Call this when the state has been replaced."""
        self._steps_to_move = 0

    @staticmethod
    def initial_state(weights: Tensor) -> dict[str, Tensor]:
        shape = _as_matrix(weights).shape
        state = {
            "step": weights.new_zeros(()),
            "exp_avg": weights.new_zeros(shape),
            "exp_avg_sq": weights.new_zeros(shape),
        }
        for side, length in zip(_SIDES, shape, strict=True):
            if weights.ndim > 1 and length <= _LONGEST_SIDE:
                state[f"{side}_gram"] = weights.new_zeros(length, length)
                state[f"{side}_basis"] = weights.new_zeros(length, length).fill_diagonal_(1)
        return state

    @torch.no_grad()
    def step(self, closure: None = None) -> None:  # type: ignore[override]
        for group in self.param_groups:
            if moving := [weights for weights in group["params"] if weights.grad is not None]:
                states = [self.state[weights] for weights in moving]
                _step(moving, states, group["lr"], group["eps"], group["weight_decay"])
                for weights, state in zip(moving, states, strict=True):
                    _update_grams(_as_matrix(weights.grad), state, self.in_graph)
        if not self.in_graph:
            self.move_bases()

    @torch.no_grad()
    def move_bases(self) -> None:
        """If that is due. The host counts down to it, so as not to wait for a GPU at each step."""
        self._steps_to_move -= 1
        if self._steps_to_move > 0:
            return
        states = [state for weights, state in self.state.items() if weights.requires_grad]
        count = int(torch.stack([state["step"] for state in states]).max())
        if count and (self._steps_to_move == 0 or _next_move(count - 1) == count):
            for state in states:
                _change_bases(state)
        self._steps_to_move = _next_move(count) - count


def moving_bases_after(graph: Callable[..., Any], rules: list[SOAP]) -> Callable[..., Any]:
    """`graph` takes a step of each of the `rules`, whose bases then move outside it."""

    def call(*arguments: Any) -> Any:
        for rule in rules:
            rule.in_graph = True
        outputs = graph(*arguments)
        for rule in rules:
            rule.in_graph = False
            rule.move_bases()
        return outputs

    return call if rules else graph


def _next_move(count: int) -> int:
    later = (step for step in _EARLY_BASES if step > count)
    return next(later, (count // _BASIS_EVERY + 1) * _BASIS_EVERY)


def _step(
    parameters: list[Any], statistics: list[dict[str, Tensor]], lr: Any, eps: float, decay: float
) -> None:
    """`decay` shrinks the weights directly, as AdamW's does."""
    gradients = [_as_matrix(weights.grad) for weights in parameters]
    rotated = [_rotate(*pair).contiguous() for pair in zip(gradients, statistics, strict=True)]
    moves = [torch.zeros_like(gradient) for gradient in rotated]
    means, squares, counts = (
        [entry[name] for entry in statistics] for name in ("exp_avg", "exp_avg_sq", "step")
    )
    adam(
        moves, rotated, means, squares, [], counts, fused=True, amsgrad=False,
        beta1=0.9, beta2=_DECAY, lr=lr, weight_decay=0, eps=eps, maximize=False,
    )  # fmt: skip
    for weights, move, entry in zip(parameters, moves, statistics, strict=True):
        if decay:
            weights.mul_(1 - lr * decay)
        weights.add_(_rotate(move, entry, back=True).reshape(weights.shape))


def _as_matrix(tensor: Tensor) -> Tensor:
    return tensor.flatten(1) if tensor.ndim > 1 else tensor.view(1, -1)


def _rotate(matrix: Tensor, statistics: dict[str, Tensor], back: bool = False) -> Tensor:
    if (left := statistics.get("left_basis")) is not None:
        matrix = matmul(left if back else left.T, matrix)
    if (right := statistics.get("right_basis")) is not None:
        matrix = matmul(matrix, right.T if back else right)
    return matrix


def _sides(statistics: dict[str, Tensor]) -> list[str]:
    return [side for side in _SIDES if f"{side}_gram" in statistics]


def _side_first(matrix: Tensor, side: str) -> Tensor:
    return matrix if side == "left" else matrix.T


def _update_grams(gradient: Tensor, statistics: dict[str, Tensor], in_graph: bool) -> None:
    """A graph cannot skip a step, so there it has a weight of 0."""
    on_host = gradient.is_cpu and not in_graph
    count = int(statistics["step"]) if on_host else statistics["step"]
    is_due = (count % _GRAM_EVERY == 0) | (count < _EARLY_BASES[-1])
    for side in _sides(statistics) if not on_host or is_due else ():
        rows = _side_first(gradient, side)
        statistics[f"{side}_gram"].lerp_(matmul(rows, rows.T), (1 - _DECAY**_GRAM_EVERY) * is_due)


def _change_bases(statistics: dict[str, Tensor]) -> None:
    for side in _sides(statistics):
        mean, square = (_side_first(statistics[name], side) for name in ("exp_avg", "exp_avg_sq"))
        basis = statistics[f"{side}_basis"]
        better = _power_iteration(statistics[f"{side}_gram"], basis)
        change = matmul(better.T, basis)
        mean.copy_(matmul(change, mean))
        square.copy_(matmul(change.square(), square))  # exact if the old axes are uncorrelated
        basis.copy_(better)


def _power_iteration(gram: Tensor, basis: Tensor) -> Tensor:
    """An orthonormal basis nearer to the eigenvectors, with the largest eigenvalue's first."""
    images = matmul(gram, basis)
    eigenvalues = (basis * images).sum(0)
    # Dead units leave directions with no gradient, which this keeps as they are.
    images += basis * (1e-6 * eigenvalues.max() + 1e-30)
    return torch.linalg.qr(images[:, eigenvalues.argsort(descending=True)])[0]
