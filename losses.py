"""Returns and losses, as pure functions of tensors.

Shapes: B is the batch and A the number of actions. A `discount` already holds the end of the
return: it is 0 after a terminal state, and gamma ** n after n steps otherwise.
"""

import torch
from torch import Tensor
from torch.nn import functional


def pick(values: Tensor, indices: Tensor) -> Tensor:
    """values [..., A], indices [...] -> [...]."""
    return values.gather(-1, indices.unsqueeze(-1)).squeeze(-1)


def q_learning_targets(
    returns: Tensor, discounts: Tensor, next_q: Tensor, next_q_selector: Tensor | None = None
) -> Tensor:
    """returns + discounts * the next state's value, with no gradient.

    returns, discounts [B]; next_q [B, A] from the target network -> [B].
    For Double Q-learning, `next_q_selector` [B, A] from the online network picks the action.
    """
    selector = next_q if next_q_selector is None else next_q_selector
    return (returns + discounts * pick(next_q, selector.argmax(-1))).detach()


def q_learning_loss(
    q: Tensor,
    actions: Tensor,
    targets: Tensor,
    penalty: str = "huber",
    reduction: str = "mean",
    weights: Tensor | None = None,
) -> tuple[Tensor, Tensor]:
    """The loss [] and the TD errors [B].

    q [B, A]; actions, targets and the importance `weights` [B]. Only q gets a gradient.
    """
    taken, targets = pick(q, actions), targets.detach()
    if penalty == "huber":
        penalties = functional.huber_loss(taken, targets, reduction="none", delta=1.0)
    else:
        factor = {"squared": 1.0, "half-squared": 0.5, "squared-per-action": 1 / q.shape[-1]}
        penalties = factor[penalty] * torch.square(targets - taken)
    if weights is not None:
        penalties = penalties * weights.detach()
    loss = penalties.sum() if reduction == "sum" else penalties.mean()
    return loss, targets - taken.detach()
