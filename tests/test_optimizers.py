import copy
import math

import pytest
import torch

from pixelplay import Optimizer, TrainingSettings, UsageError
from pixelplay._compute.optimizers import clip_gradients
from pixelplay.scripts.exploration import epsilon_at
from pixelplay.scripts.shared_settings import QLearningSettings


@pytest.mark.parametrize(
    ("settings", "divisor"),
    [
        ({"rmsprop_decay": 0.9}, math.sqrt(0.1 * 4 + 0.01)),
        ({"rmsprop_decay": 0.9, "rmsprop_initial": 1}, math.sqrt(0.9 + 0.1 * 4 + 0.01)),
        (
            {"rmsprop_decay": 0.9, "rmsprop_centered": True},
            math.sqrt(0.1 * 4 - 0.2**2 + 0.01),
        ),
        ({"optimizer": "adagrad"}, math.sqrt(4 + 0.01)),
        ({"optimizer": "adam", "optimizer_eps": 0.5}, 2 + 0.5),
        ({"optimizer": "sgd"}, 1),
    ],
)
def test_the_first_step_for_a_gradient_of_two(settings, divisor):
    weight = torch.zeros(1, requires_grad=True)
    Optimizer([weight], TrainingSettings(**settings)).minimize(2 * weight.sum(), lr=0.1)
    assert weight.item() == pytest.approx(-0.1 * 2 / divisor)


@pytest.mark.parametrize("name", ["adam", "adamw", "radam", "soap", "rmsprop", "adagrad", "sgd"])
def test_shared_or_restored_statistics_give_the_same_steps(name):
    settings = TrainingSettings(optimizer=name, weight_decay=0.1, rmsprop_centered=True)
    torch.manual_seed(0)
    start = torch.randn(2, 3, 2, 2).contiguous(memory_format=torch.channels_last)
    gradients = torch.randn(12, 2, 3, 2, 2)

    def result(prepare, interrupt):
        weight = start.clone().requires_grad_()
        optimizer = Optimizer([weight], settings)
        prepare(optimizer)
        for index, gradient in enumerate(gradients):
            if interrupt and index == 7:
                state = copy.deepcopy(optimizer.state_dict())
                for entry in state[name].values():  # as a file holds them
                    entry |= {key: value.contiguous() for key, value in entry.items()}
                optimizer = Optimizer([weight], settings)
                optimizer.load_state_dict(state)
            optimizer.apply([gradient.clone()], lr=0.1)
        return weight

    plain = result(lambda _: None, interrupt=False)
    assert torch.equal(result(Optimizer.share_memory, interrupt=False), plain)
    assert torch.equal(result(lambda _: None, interrupt=True), plain)


@pytest.mark.parametrize(
    ("name", "reference", "constants"),
    [
        ("adam", torch.optim.Adam, {"eps": 0.01}),
        ("adamw", torch.optim.AdamW, {"eps": 0.01}),
        ("radam", torch.optim.RAdam, {"eps": 0.01}),
        ("adagrad", torch.optim.Adagrad, {"eps": 0, "initial_accumulator_value": 0.01}),
        ("sgd", torch.optim.SGD, {}),
    ],
)
def test_steps_equal_those_of_pytorchs_optimizer(name, reference, constants):
    torch.manual_seed(0)
    ours = torch.randn(3, 4, requires_grad=True)
    theirs = ours.detach().clone().requires_grad_()
    settings = TrainingSettings(optimizer=name, optimizer_eps=0.01, weight_decay=0.1)
    optimizer = Optimizer([ours], settings)
    reference = reference([theirs], lr=0.1, weight_decay=0.1, **constants)
    for gradient in torch.randn(10, 3, 4):  # RAdam's correction begins at the sixth step
        optimizer.apply([gradient.clone()], lr=0.1)
        theirs.grad = gradient
        reference.step()
    torch.testing.assert_close(ours, theirs)


@pytest.mark.parametrize(
    ("kind", "matrix", "bias"),
    [
        ("global", [3 / 13, 4 / 13, 0, 0], 12 / 13),
        ("tensor", [0.6, 0.8, 0, 0], 1),
        ("unit", [0.6, 0.8, 0, 0], 1),
        ("value", [1, 1, 0, 0], 1),
    ],
)
def test_clipping(kind, matrix, bias):
    parameters = [torch.zeros(2, 2), torch.zeros(1)]
    parameters[0].grad, parameters[1].grad = torch.tensor([[3.0, 4], [0, 0]]), torch.tensor([12.0])
    clip_gradients(parameters, 1, kind)
    assert parameters[0].grad.flatten().tolist() == pytest.approx(matrix)
    assert parameters[1].grad.item() == pytest.approx(bias)


def test_unit_clipping_spares_the_units_under_the_limit():
    weight = torch.zeros(2, 2)
    weight.grad = torch.tensor([[3.0, 4], [0.3, 0.4]])
    clip_gradients([weight], 1, "unit")
    assert weight.grad.flatten().tolist() == pytest.approx([0.6, 0.8, 0.3, 0.4])


def test_epsilon_by_step_and_by_episode():
    assert epsilon_at(QLearningSettings(), 500_000, 7) == pytest.approx(0.55)
    assert epsilon_at(QLearningSettings(), 10**7, 7) == 0.1
    linear = QLearningSettings(epsilon_episodes=8000)
    assert epsilon_at(linear, 7, 1000) == pytest.approx(1 - 1.125e-4 * 1000)
    curved = QLearningSettings(epsilon_episodes=6000, epsilon_schedule="exponential")
    assert epsilon_at(curved, 7, 1000) == pytest.approx(math.exp(-3.838e-4 * 1000), rel=1e-4)


@pytest.mark.parametrize("centered", [False, True])
def test_rmsprop_follows_the_textbook_recurrence(centered):
    weight = torch.zeros(1, dtype=torch.float64, requires_grad=True)
    optimizer = Optimizer([weight], TrainingSettings(rmsprop_decay=0.9, rmsprop_centered=centered))
    expected = mean = square = 0.0
    for gradient in (2.0, -1.0, 0.5, 3.0):
        optimizer.minimize(gradient * weight.sum(), lr=0.1)
        mean, square = 0.9 * mean + 0.1 * gradient, 0.9 * square + 0.1 * gradient**2
        expected -= 0.1 * gradient / math.sqrt(square - centered * mean**2 + 0.01)
    assert weight.item() == pytest.approx(expected)


@pytest.mark.parametrize("name", ["adam", "soap"])
def test_weights_that_are_laid_out_anew_take_the_same_steps(name):
    torch.manual_seed(0)
    start, gradients, results = torch.randn(4, 3, 2, 2), torch.randn(8, 4, 3, 2, 2), []
    for layout in (torch.contiguous_format, torch.channels_last):
        weight = start.clone().requires_grad_()
        optimizer = Optimizer([weight], TrainingSettings(optimizer=name))
        for gradient in gradients:
            optimizer.apply([gradient.clone()], lr=0.1)
            weight.data = weight.data.contiguous(memory_format=layout)
        results.append(weight)
    torch.testing.assert_close(*results)


def test_a_group_keeps_its_own_constants_and_its_share_of_the_rate():
    slow, plain = (torch.ones(1, requires_grad=True) for _ in range(2))
    groups = [{"params": [slow], "lr": 0.1, "weight_decay": 1.0}, {"params": plain}]
    optimizer = Optimizer(groups, TrainingSettings(optimizer="sgd", lr=1.0))
    optimizer.minimize(2 * (slow + plain).sum(), lr=0.5)
    assert [slow.item(), plain.item()] == pytest.approx([1 - 0.05 * 3, 1 - 0.5 * 2])


def test_a_rule_of_the_users_is_stepped_saved_and_restored():
    def made(weight):
        return torch.optim.Adam([weight], lr=0.1, betas=(0.5, 0.8), amsgrad=True)

    ours, theirs = (torch.zeros(2, 3, requires_grad=True) for _ in range(2))
    settings, reference, saved = TrainingSettings(lr=0.1), made(theirs), {}
    for gradient in torch.randn(4, 2, 3):
        optimizer = Optimizer(made(ours), settings)
        optimizer.load_state_dict(saved)
        optimizer.apply([gradient.clone()], lr=0.1)
        saved, theirs.grad = optimizer.state_dict(), gradient
        reference.step()
    assert torch.equal(ours, theirs)


@pytest.mark.parametrize("name", ["adam", "radam", "soap", "rmsprop", "adagrad", "own"])
def test_after_a_reset_it_steps_as_a_new_one_does(name):
    weight, gradients, results = torch.zeros(2, 3, requires_grad=True), torch.randn(7, 2, 3), []
    if name == "own":
        optimizer = Optimizer(torch.optim.Rprop([weight]), TrainingSettings())
    else:
        optimizer = Optimizer([weight], TrainingSettings(optimizer=name))
    for _ in range(2):
        for gradient in gradients:
            optimizer.apply([gradient.clone()], lr=0.1)
        results.append(weight.detach().clone())
        weight.detach().zero_()
        optimizer.reset()
    assert torch.equal(*results)


def test_saved_state_never_lands_on_other_parameters():
    weights = [torch.zeros(shape, requires_grad=True) for shape in ((3,), (2, 3))]
    settings = TrainingSettings(optimizer="adam")
    trained = Optimizer(weights, settings)
    trained.minimize(sum(each.sum() for each in weights), lr=0.1)
    with pytest.raises(UsageError, match="another order"):
        Optimizer(weights[::-1], settings).load_state_dict(trained.state_dict())
    grouped = Optimizer([{"params": each, "amsgrad": True} for each in weights[::-1]], settings)
    grouped.load_state_dict(trained.state_dict())
    grouped.minimize(weights[0].sum() + weights[1].sum(), lr=0.1)
    assert [state["step"] for state in grouped.rule.state.values()] == [1, 1]


def test_what_would_have_no_effect_is_named(capsys):
    weight, settings = torch.zeros(1, requires_grad=True), TrainingSettings()
    with pytest.raises(UsageError, match="'momentum', which --optimizer rmsprop lacks"):
        Optimizer([{"params": weight, "momentum": 0.9}], settings).state_dict()
    Optimizer(torch.optim.NAdam([weight]), settings)
    assert "rates of its own" in capsys.readouterr().err
