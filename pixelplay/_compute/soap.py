"""SOAP (Vyas et al. 2024): Adam, in the basis in which a layer's gradients are uncorrelated.

A weight is a matrix [outputs, all else]. Each of its two sides has a running Gram matrix of the
gradient, and a basis that follows that matrix's eigenvectors. Adam's averages are in those bases.
"""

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

    @staticmethod
    def initial_state(weights: Tensor) -> dict[str, Tensor]:
        shape = _as_matrix(weights).shape
        state = {
            "step": torch.zeros(()),  # on the host, which decides when the bases move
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
        moves, rotated, means, squares, [], counts, fused=moves[0].is_cpu, amsgrad=False,
        beta1=0.9, beta2=_DECAY, lr=lr, weight_decay=0, eps=eps, maximize=False,
    )  # fmt: skip
    for weights, gradient, move, entry in zip(
        parameters, gradients, moves, statistics, strict=True
    ):
        if decay:
            weights.mul_(1 - lr * decay)
        weights.add_(_rotate(move, entry, back=True).reshape(weights.shape))
        _follow(gradient, entry)


def _as_matrix(tensor: Tensor) -> Tensor:
    return tensor.flatten(1) if tensor.ndim > 1 else tensor.view(1, -1)


def _rotate(matrix: Tensor, statistics: dict[str, Tensor], back: bool = False) -> Tensor:
    if (left := statistics.get("left_basis")) is not None:
        matrix = matmul(left if back else left.T, matrix)
    if (right := statistics.get("right_basis")) is not None:
        matrix = matmul(matrix, right.T if back else right)
    return matrix


def _follow(gradient: Tensor, statistics: dict[str, Tensor]) -> None:
    count, kept = int(statistics["step"]), _DECAY**_GRAM_EVERY
    for side in (side for side in _SIDES if f"{side}_gram" in statistics):
        # Each of these has this side's axis first.
        rows, mean, square = (
            matrix if side == "left" else matrix.T
            for matrix in (gradient, statistics["exp_avg"], statistics["exp_avg_sq"])
        )
        gram, basis = statistics[f"{side}_gram"], statistics[f"{side}_basis"]
        if count % _GRAM_EVERY == 0 or count < _EARLY_BASES[-1]:
            gram.lerp_(matmul(rows, rows.T), 1 - kept)
        if count % _BASIS_EVERY == 0 or count in _EARLY_BASES:
            better = _power_iteration(gram, basis)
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
