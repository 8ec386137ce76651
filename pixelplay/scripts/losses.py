"""Returns and losses, as pure functions of tensors.

Shapes: T is time, B the batch, A the actions, O the options, and N and M atoms or quantiles.
A `discount` holds the end of the return: it is 0 after a terminal state, and gamma ** n after n
steps otherwise.
"""

import math

import torch
from torch import Tensor
from torch.nn import functional

from pixelplay import ILLEGAL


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


def td_penalties(taken: Tensor, targets: Tensor, penalty: str, num_actions: int) -> Tensor:
    """taken, targets [B] -> [B]. `penalty` is a value of --loss."""
    if penalty == "huber":
        return functional.huber_loss(taken, targets, reduction="none", delta=1.0)
    factor = {"squared": 1.0, "half-squared": 0.5, "squared-per-action": 1 / num_actions}
    return factor[penalty] * torch.square(targets - taken)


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
    sample_losses = td_penalties(taken, targets, penalty, q.shape[-1])
    if weights is not None:
        sample_losses = sample_losses * weights.detach()
    loss = sample_losses.sum() if reduction == "sum" else sample_losses.mean()
    return loss, targets - taken.detach()


def munchausen_terms(
    q: Tensor, actions: Tensor, next_q: Tensor, temperature: float, scale: float
) -> tuple[Tensor, Tensor, Tensor]:
    """The bonus [B] of the action taken, the next policy [B, A], and that one's entropy bonus [B].

    q, next_q [B, A]; actions [B]. The policies are softmax(Q / temperature). None has a gradient.
    """
    log_policy, next_log_policy = ((x.detach() / temperature).log_softmax(-1) for x in (q, next_q))
    bonus = scale * (temperature * pick(log_policy, actions)).clamp(min=-1)
    next_policy = next_log_policy.exp()
    return bonus, next_policy, -temperature * (next_policy * next_log_policy).sum(-1)


def project(atoms: Tensor, probs: Tensor, support: Tensor) -> Tensor:
    """C51's target [B, N]: each of probs [B, M] at atoms [B, M], split between its neighbours.

    `support` [N] is evenly spaced. An atom beyond it counts as being at its end.
    """
    last = len(support) - 1
    places = ((atoms - support[0]) * (last / (support[-1] - support[0]))).clamp(0, last)
    # A diverged network's places are not numbers. Its loss must show that, not an index error.
    below = places.nan_to_num().floor().clamp(max=last - 1).long()
    upper = probs * (places - below)
    target = probs.new_zeros(len(probs), last + 1)
    return target.scatter_add_(1, below, probs - upper).scatter_add_(1, below + 1, upper)


def quantile_losses(quantiles: Tensor, taus: Tensor, targets: Tensor) -> tuple[Tensor, Tensor]:
    """The quantile Huber loss [B] and the mean |error| [B].

    `quantiles` [B, N], which alone get a gradient, are at `taus` [B, N] or [N]. Targets are
    samples [B, M] of the return. The loss is summed over the N and averaged over the M.
    """
    predicted, wanted = torch.broadcast_tensors(quantiles[:, :, None], targets.detach()[:, None])
    errors = wanted - predicted.detach()
    asymmetry = (taus[..., None] - (errors < 0).float()).abs()
    huber = functional.huber_loss(predicted, wanted, reduction="none")
    return (asymmetry * huber).mean(2).sum(1), errors.abs().mean((1, 2))


def lambda_returns(
    rewards: Tensor, discounts: Tensor, next_values: Tensor, cut: Tensor, lambda_: float = 1.0
) -> Tensor:
    """G_t = r_t + discount_t * (lambda * G_(t+1) + (1 - lambda) * next_value_t), with no gradient.

    All are [T, B]. After the last step, and where the episode was `cut`, G_(t+1) is not this
    episode's, so the next value stands in for it. Lambda 1 is the n-step return.
    """
    rewards, next_values = rewards.detach(), next_values.detach()
    returns = torch.empty_like(rewards)
    next_return = next_values[-1]
    for t in reversed(range(len(rewards))):
        mixed = torch.lerp(next_values[t], next_return, lambda_)
        next_return = rewards[t] + discounts[t] * torch.where(cut[t], next_values[t], mixed)
        returns[t] = next_return
    return returns


def n_step_returns(
    rewards: Tensor, discounts: Tensor, next_values: Tensor, mask: Tensor, n: int
) -> Tensor:
    """Up to n rewards, and then the value of the state that they led to, with no gradient.

    All are [T, B]. A return is shorter where its sequence ends sooner: at T, or with its `mask`.
    """
    rewards, next_values = rewards.detach(), next_values.detach()
    goes_on = functional.pad(mask[1:], (0, 0, 0, 1))
    returns = rewards + discounts * next_values
    for _ in range(min(n, len(rewards)) - 1):
        returns = rewards + discounts * torch.where(goes_on, returns.roll(-1, 0), next_values)
    return returns


def rescale_values(values: Tensor, eps: float = 1e-3) -> Tensor:
    """h(x) = sign(x) * (sqrt(|x| + 1) - 1) + eps * x (Pohlen et al. 2018)."""
    return values / ((values.abs() + 1).sqrt() + 1) + eps * values


def unscale_values(rescaled: Tensor, eps: float = 1e-3) -> Tensor:
    """The inverse of h. The usual closed form loses small values to cancellation in float32."""
    roots = 2 * rescaled / (1 + 2 * eps + ((1 + 2 * eps) ** 2 + 4 * eps * rescaled.abs()).sqrt())
    return roots * (roots.abs() + 2)


def categorical_terms(logits: Tensor, choices: Tensor) -> tuple[Tensor, Tensor]:
    """logits [..., A], choices [...] -> the choices' log-probabilities and the entropies [...]."""
    log_probs = logits.log_softmax(-1)
    return pick(log_probs, choices), -(log_probs.exp() * log_probs).sum(-1)


def log_barriers(logits: Tensor) -> Tensor:
    """logits [..., A] -> the mean of -log pi over the legal actions [...] (Agarwal et al. 2021).

    Unlike the entropy's, its gradient does not vanish with an action's probability.
    """
    legal = logits != ILLEGAL
    return -(logits.log_softmax(-1) * legal).sum(-1) / legal.sum(-1)


def binomial_terms(n: Tensor, p_logits: Tensor, repeats: Tensor) -> tuple[Tensor, Tensor]:
    """Log-probability and approximate entropy of repeats = 1 + Binomial(n, p). All are [...].

    n is left real-valued, because rounding it would give it no gradient.
    """
    successes = torch.minimum(repeats - 1, n)
    failures = n - successes
    log_p, log_q = functional.logsigmoid(p_logits), functional.logsigmoid(-p_logits)
    log_ways = (n + 1).lgamma() - (successes + 1).lgamma() - (failures + 1).lgamma()
    entropies = 0.5 * (1 + torch.log(2 * math.pi * n) + log_p + log_q).clamp(min=0)
    return log_ways + successes * log_p + failures * log_q, entropies


def actor_critic_losses(
    log_probs: Tensor, values: Tensor, returns: Tensor
) -> tuple[Tensor, Tensor]:
    """The policy loss and the value loss of each step. All are [T, B].

    The advantage is a constant to the policy loss, and the returns are constants to both.
    """
    advantages = returns.detach() - values
    return -log_probs * advantages.detach(), 0.5 * advantages.square()


def clipped_policy_losses(
    log_probs: Tensor, acting_log_probs: Tensor, advantages: Tensor, clip_range: float
) -> Tensor:
    """PPO's loss of each step. All are [T, B], and only `log_probs` get a gradient."""
    ratios, advantages = (log_probs - acting_log_probs.detach()).exp(), advantages.detach()
    clipped = ratios.clamp(1 - clip_range, 1 + clip_range)
    return -torch.minimum(ratios * advantages, clipped * advantages)


def ratio_metrics(
    log_probs: Tensor, acting_log_probs: Tensor, clip_range: float
) -> dict[str, Tensor]:
    """How far PPO's policy has moved from the one that acted, for the log."""
    log_ratios = log_probs.detach() - acting_log_probs
    return {
        "approx_kl": (log_ratios.expm1() - log_ratios).mean(),
        "clip_fraction": (log_ratios.expm1().abs() > clip_range).float().mean(),
    }


def state_values(q: Tensor, epsilon: float) -> Tensor:
    """Option values [..., O] -> the value [...] of choosing among them epsilon-greedily."""
    return (1 - epsilon) * q.amax(-1) + epsilon * q.mean(-1)


def termination_losses(
    next_betas: Tensor, next_q: Tensor, next_values: Tensor, terminal: Tensor, margin: float
) -> Tensor:
    """Makes an option more likely to end where it is worse than a fresh choice by over `margin`.

    All are [T, B], for the option that acted, at the state that it led to. Only the termination
    probabilities `next_betas` get a gradient.
    """
    return next_betas * (next_q - next_values + margin).detach() * ~terminal


def masked(scores: Tensor, legal: Tensor | None) -> Tensor:
    """Q or logits [..., A], with no probability or gradient where `legal` [..., A] is false."""
    return scores if legal is None else scores.masked_fill(~legal, ILLEGAL)
