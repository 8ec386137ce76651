import pytest
import torch
from helpers import call, same_tensors, succeed, tiny, weights

from pixelplay import Optimizer, TrainingSettings


def optimizer_of(weight, name="soap", **more):
    optimizer = Optimizer([weight], TrainingSettings(optimizer=name, **more))
    return optimizer, optimizer.state_dict()[name]["0"]


def orthonormal(size):
    return torch.linalg.qr(torch.randn(size, size))[0]


@pytest.mark.parametrize("shape", [(5,), (3, 4), (4, 2, 2, 2)])
def test_between_changes_of_basis_it_is_adamw_on_the_rotated_weights(shape):
    torch.manual_seed(0)
    ours = torch.randn(shape, requires_grad=True)
    optimizer, state = optimizer_of(ours, weight_decay=0.1)
    rows, columns = state["exp_avg"].shape
    left, right = torch.eye(rows), torch.eye(columns)
    if len(shape) > 1:
        left = state["left_basis"].copy_(orthonormal(rows)).clone()
        right = state["right_basis"].copy_(orthonormal(columns)).clone()

    def rotated(tensor):
        return left.T @ tensor.detach().view(rows, columns) @ right

    theirs = rotated(ours).requires_grad_()
    reference = torch.optim.AdamW([theirs], lr=0.1, betas=(0.9, 0.99), eps=1e-6, weight_decay=0.1)
    for gradient in torch.randn(5, *shape):
        optimizer.apply([gradient.clone()], lr=0.1)
        theirs.grad = rotated(gradient)
        reference.step()
    torch.testing.assert_close(rotated(ours), theirs)


def test_the_bases_find_the_gradients_axes_and_keep_the_momentum():
    torch.manual_seed(0)
    weight, left, right = torch.zeros(3, 4, requires_grad=True), orthonormal(3), orthonormal(4)
    optimizer, state = optimizer_of(weight)
    spreads, momentum = torch.outer(5.0 ** -torch.arange(3), 5.0 ** -torch.arange(4)), 0
    for noise in torch.randn(200, 3, 4):
        gradient = left @ (spreads * noise) @ right.T
        optimizer.apply([gradient.clone()], lr=0.1)
        momentum = 0.9 * momentum + 0.1 * gradient
    assert (state["left_basis"] * left).sum(0).abs().min() > 0.99
    assert (state["right_basis"] * right).sum(0).abs().min() > 0.99
    found = state["left_basis"] @ state["exp_avg"] @ state["right_basis"].T
    torch.testing.assert_close(found, momentum)


def test_it_fits_correlated_inputs_better_than_adam():
    torch.manual_seed(0)
    inputs = torch.randn(256, 8) * torch.logspace(0, -1.7, 8) @ orthonormal(8)
    truth, errors = torch.randn(4, 8), {}
    for name in ("adam", "soap"):
        weight = torch.zeros(4, 8, requires_grad=True)
        optimizer, _ = optimizer_of(weight, name, optimizer_eps=1e-12)
        for step in range(1000):
            loss = (inputs[torch.randint(256, (32,))] @ (weight - truth).T).square().mean()
            optimizer.minimize(loss, lr=0.05 * (1 - step / 1000))
        errors[name] = float((weight.detach() - truth).norm() / truth.norm())
    assert errors["soap"] < errors["adam"] / 3


def test_a_layer_with_no_gradient_stays_still_and_a_long_side_is_not_rotated():
    weight = torch.ones(2, 701, requires_grad=True)
    optimizer, state = optimizer_of(weight)
    for _ in range(41):
        optimizer.apply([torch.zeros(2, 701)], lr=0.1)
    assert weight.eq(1).all()
    assert "right_basis" not in state
    torch.testing.assert_close(state["left_basis"].abs().sum(0), torch.ones(2))


def test_workers_may_not_share_it(run, capsys):
    flags = "--optimizer soap --workers 2 --steps 200 --run-dir"
    assert call("train_a3c", tiny("train_a3c"), flags, run) == 2
    assert "--no-shared-statistics" in capsys.readouterr().err


@pytest.mark.parametrize("script", ["train_rainbow", "train_ppo", "train_a3c"])
def test_a_run_resumes_with_it(script, run):
    succeed(
        script,
        tiny(script),
        "--optimizer soap --steps 300 --lr-steps 1k --lr-end-fraction 0.5 --run-dir",
        run,
    )
    before = weights(run)
    succeed(script, "--steps 500 --resume", run)
    assert not same_tensors(weights(run), before)
