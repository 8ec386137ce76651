"""Worked examples: each loss's value, its gradient, and the inputs that must get none."""

import math

import pytest
import torch
from pytest import approx  # noqa: PT013
from torch import tensor

from pixelplay.scripts import losses


def leaf(values):
    return tensor(values, dtype=torch.float32, requires_grad=True)


def test_q_targets_plain_double_and_terminal():
    next_q, selector = leaf([[1, 5, 2], [9, 9, 9]]), leaf([[0, 1, 7], [0, 1, 2]])
    returns, discounts = leaf([1, -1]), tensor([0.5, 0])
    plain = losses.q_learning_targets(returns, discounts, next_q)
    double = losses.q_learning_targets(returns, discounts, next_q, selector)
    assert (plain.tolist(), double.tolist()) == ([3.5, -1], [2, -1])
    assert not plain.requires_grad
    assert not double.requires_grad


@pytest.mark.parametrize(
    ("penalty", "value", "gradients"),
    [
        ("huber", 0.125 + 2.5, (-0.5, 1)),
        ("squared", 0.25 + 9, (-1, 6)),
        ("half-squared", 0.125 + 4.5, (-0.5, 3)),
        ("squared-per-action", 9.25 / 4, (-0.25, 1.5)),
    ],
)
@pytest.mark.parametrize(("reduction", "scale"), [("sum", 1), ("mean", 0.5)])
def test_q_loss(penalty, value, gradients, reduction, scale):
    q, targets = leaf([[1, 50, 0, 0], [70, 4, 0, 0]]), leaf([1.5, 1])
    loss, errors = losses.q_learning_loss(q, tensor([0, 1]), targets, penalty, reduction)
    loss.backward()
    assert loss.item() == value * scale
    assert errors.tolist() == [0.5, -3]
    assert (q.grad / scale).tolist() == [[gradients[0], 0, 0, 0], [0, gradients[1], 0, 0]]
    assert targets.grad is None


def test_importance_weights_scale_each_penalty_and_get_no_gradient():
    q, weights = leaf([[0], [0]]), leaf([1, 0.25])
    loss, _ = losses.q_learning_loss(q, tensor([0, 0]), tensor([1.0, 2]), "squared", "sum", weights)
    loss.backward()
    assert (loss.item(), q.grad.tolist(), weights.grad) == (2, [[-2], [-1]], None)


@pytest.mark.parametrize(
    ("lambda_", "discounts", "cut", "expected"),
    [
        (1.0, [0.5, 0.5, 0.5], [0, 0, 0], [8, 14, 24]),
        (0.0, [0.5, 0.5, 0.5], [0, 0, 0], [6, 12, 24]),
        (0.5, [0.5, 0.5, 0.5], [0, 0, 0], [6.75, 13, 24]),
        (1.0, [0.5, 0, 0.5], [0, 1, 0], [2, 2, 24]),  # game over
        (1.0, [0.5, 0, 0.5], [0, 0, 0], [2, 2, 24]),  # a lost life
        (1.0, [0.5, 0.5, 0.5], [0, 1, 0], [7, 12, 24]),  # a time limit
    ],
)
def test_lambda_returns(lambda_, discounts, cut, expected):
    rewards, next_values = leaf([[1], [2], [4]]), leaf([[10], [20], [40]])
    returns = losses.lambda_returns(
        rewards, tensor(discounts)[:, None], next_values, tensor(cut).bool()[:, None], lambda_
    )
    assert returns.flatten().tolist() == expected
    assert not returns.requires_grad


def test_categorical_terms():
    logits = leaf([[0, math.log(3)]])
    log_prob, entropy = losses.categorical_terms(logits, tensor([0]))
    assert log_prob.item() == approx(math.log(0.25))
    assert entropy.item() == approx(0.25 * math.log(4) + 0.75 * math.log(4 / 3))
    (of_log_prob,) = torch.autograd.grad(log_prob, logits, retain_graph=True)
    (of_entropy,) = torch.autograd.grad(entropy, logits)
    assert of_log_prob[0].tolist() == approx([0.75, -0.75])
    assert of_entropy[0].tolist() == approx([3 / 16 * math.log(3), -3 / 16 * math.log(3)])


def test_the_policy_loss_moves_only_the_policy_and_the_value_loss_only_the_value():
    inputs = log_probs, values, returns = leaf([[-2]]), leaf([[1]]), leaf([[4]])
    policy, value = losses.actor_critic_losses(log_probs, values, returns)
    assert (policy.item(), value.item()) == (6, 4.5)
    assert torch.autograd.grad(policy, inputs, allow_unused=True) == (-3, None, None)
    assert torch.autograd.grad(value, inputs, allow_unused=True) == (None, -3, None)


def test_binomial_terms_and_the_gradient_of_n():
    n, p_logit = leaf([4]), leaf([math.log(1 / 3)])  # p = 0.25
    log_prob, entropy = losses.binomial_terms(n, p_logit, tensor([3.0]))
    log_prob.backward()
    assert log_prob.item() == approx(math.log(6 * 0.25**2 * 0.75**2))
    assert entropy.item() == approx(0.5 * (1 + math.log(2 * math.pi * 0.75)))
    assert p_logit.grad.item() == approx(2 - 4 * 0.25)
    assert n.grad.item() == approx(1 / 3 + 1 / 4 + math.log(0.75), rel=1e-5)


def test_binomial_terms_where_n_was_rounded_up_or_p_is_certain():
    log_prob, _ = losses.binomial_terms(tensor([2.5]), tensor([0.0]), tensor([4.0]))
    assert log_prob.item() == approx(2.5 * math.log(0.5))
    log_prob, entropy = losses.binomial_terms(tensor([2.0]), tensor([200.0]), tensor([3.0]))
    assert (log_prob.item(), entropy.item()) == (approx(0), 0)


def test_state_values_are_epsilon_greedy():
    assert losses.state_values(tensor([[1.0, 5, 0]]), 0.1).item() == approx(0.9 * 5 + 0.1 * 2)


def test_termination_loss_moves_only_beta_and_not_at_a_terminal():
    betas, q, values = leaf([[0.5, 0.5, 0.5]]), leaf([[1, 3, 1]]), leaf([[2, 2, 2]])
    terms = losses.termination_losses(betas, q, values, tensor([[False, False, True]]), 0.25)
    terms.sum().backward()
    assert terms.tolist() == [[-0.375, 0.625, 0]]
    assert betas.grad.tolist() == [[-0.75, 1.25, 0]]
    assert (q.grad, values.grad) == (None, None)


@pytest.mark.parametrize(
    ("atoms", "expected"),
    [
        ([-0.75, 0.5], [0.15, 0.45, 0.4]),
        ([0, 1], [0, 0.2, 0.8]),  # exactly on a value, and on the last one
        ([-7, 7], [0.2, 0, 0.8]),
        ([0.25, 0.25], [0, 0.75, 0.25]),  # as after a terminal
    ],
)
def test_c51s_projection(atoms, expected):
    found = losses.project(tensor([atoms]), tensor([[0.2, 0.8]]), tensor([-1.0, 0, 1]))
    assert found[0].tolist() == approx(expected)


def test_the_quantile_loss():
    quantiles, targets = leaf([[0, 1]]), leaf([[0.5, 3, -1]])
    loss, errors = losses.quantile_losses(quantiles, tensor([0.25, 0.75]), targets)
    loss.backward()
    first, second = 0.25 * (0.125 + 2.5) + 0.75 * 0.5, 0.25 * (0.125 + 1.5) + 0.75 * 1.5
    assert (loss.item(), errors.item()) == approx(((first + second) / 3, 9 / 6))
    slopes = [-0.25 * (0.5 + 1) + 0.75, 0.25 * (0.5 + 1) - 0.75]
    assert (3 * quantiles.grad[0]).tolist() == approx(slopes)
    assert targets.grad is None


def test_munchausens_terms_are_clipped_and_leave_out_illegal_actions():
    q = leaf([[0, 0.1 * math.log(3), -1e9], [0, 50, 0]])
    bonus, policy, entropy = losses.munchausen_terms(q, tensor([0, 0]), q, 0.1, 0.9)
    assert bonus.tolist() == approx([0.09 * math.log(0.25), -0.9])
    assert policy.flatten().tolist() == approx([0.25, 0.75, 0, 0, 1, 0])
    assert entropy.tolist() == approx([-0.1 * (math.log(0.25) + 3 * math.log(0.75)) / 4, 0])
    assert not any(part.requires_grad for part in (bonus, policy, entropy))


def test_ppos_clip_stops_only_the_gradients_that_would_go_further():
    ratios, advantages = tensor([1.5, 1.5, 0.5, 0.5, 1.1]), leaf([2, -2, 2, -2, 2])
    log_probs, acting = leaf((ratios.log() - 3).tolist()), leaf([-3] * 5)
    found = losses.clipped_policy_losses(log_probs, acting, advantages, 0.2)
    found.sum().backward()
    assert found.tolist() == approx([-2.4, 3, -1, 1.6, -2.2])
    assert log_probs.grad.tolist() == approx([0, 3, -1, 0, -2.2])
    assert acting.grad is advantages.grad is None
