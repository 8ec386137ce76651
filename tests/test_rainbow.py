"""Rainbow's loss on networks whose outputs are set by hand, and its layers and schedules."""

import math

import pytest
import torch
from helpers import column, config, same_tensors, succeed, tiny, train, weights
from torch import tensor

from pixelplay import GameSpec, Inputs
from pixelplay.scripts import distributional, replay, train_rainbow

SPEC = GameSpec((1,), 1, 3, 3, masked=True)
INPUTS = Inputs(torch.zeros(1, 1), tensor([[1.0, 1, 0]]))  # the last action is a decoy
PLAIN = {"network": "mlp", "noisy": False, "dueling": False, "double": False}


def giving(outputs, settings):
    network = train_rainbow.build_network(SPEC, settings)
    layer = network.action_stream.output.mean
    layer.weight.data.zero_()
    layer.bias.data.copy_(torch.as_tensor(outputs).flatten())
    return network


def learn(online, target, reward=1.0, discount=0.5, **settings):
    """For action 0 at half weight: the loss, the priority, the metrics, and each output's slope."""
    settings = train_rainbow.Settings(**PLAIN | settings)
    network, target_network = giving(online, settings), giving(target, settings)
    numbers = tensor([0]), tensor([reward]), tensor([discount])
    batch = replay.Batch(INPUTS, *numbers, INPUTS, tensor([0.5]), tensor([0]))
    loss, errors, metrics = train_rainbow.rainbow_loss(network, target_network, batch, settings)
    loss.backward()
    assert all(parameter.grad is None for parameter in target_network.parameters())
    slopes = 2 * network.action_stream.output.mean.bias.grad.view(3, -1)
    assert not slopes[1:].any()
    return 2 * loss.item(), errors.item(), metrics, slopes[0].tolist()


@pytest.mark.parametrize(("double", "error"), [(False, 1 + 6 / 2 - 3.5), (True, 1 + 4 / 2 - 3.5)])
def test_the_scalar_head(double, error):
    loss, priority, _, slopes = learn([3.5, 0, 90], [4, 6, 90], head="scalar", double=double)
    assert (loss, priority, *slopes) == pytest.approx((error**2 / 2, error, -error))


def test_c51():
    online = tensor([[0.5, 0.25, 0.25], [1, 1, 1], [1, 1, 1]]).log()
    target = tensor([[0.8, 0.1, 0.1], [0.2, 0.2, 0.6], [1e-9, 1e-9, 1]]).log()
    loss, priority, metrics, slopes = learn(online, target, atoms=3, value_min=-4, value_max=4)
    wanted = [0.2 / 4, 0.2 * 3 / 4 + 0.2 * 3 / 4 + 0.6 / 4, 0.2 / 4 + 0.6 * 3 / 4]  # at -1, 1, 3
    cross_entropy = wanted[0] * math.log(2) + sum(wanted[1:]) * math.log(4)
    assert (loss, priority) == pytest.approx((cross_entropy, cross_entropy))
    assert slopes == pytest.approx([0.5 - wanted[0], 0.25 - wanted[1], 0.25 - wanted[2]])
    assert metrics["td_error"].item() == pytest.approx(1 + 1.6 / 2 + 1)


def test_the_quantile_head():
    target = [[-9, 0], [-1, 4], [90, 90]]  # so the targets are 0.5 and 3
    loss, priority, _, slopes = learn(
        [[0, 1], [0, 0], [0, 0]], target, head="quantile", quantiles=2
    )
    assert loss == pytest.approx((0.25 * (0.125 + 2.5) + 0.25 * 0.125 + 0.75 * 1.5) / 2)
    assert (priority, *slopes) == pytest.approx((1.5, -0.25 * 1.5 / 2, (0.125 - 0.75) / 2))


def test_iqn_weighs_an_error_by_the_fractions_that_it_drew(monkeypatch):
    monkeypatch.setattr(torch, "rand", lambda *_, **__: tensor([[0.1, 0.3]]))
    loss, _, _, slopes = learn([0, 0, 0], [4, 6, 90], head="iqn", quantiles=2)
    assert (loss, *slopes) == pytest.approx((0.4 * 3.5, -0.4))


@pytest.mark.parametrize("head", ["scalar", "quantile", "c51"])
def test_munchausen_moves_every_heads_target_alike(head):
    def as_outputs(q):
        if head == "c51":  # two atoms, at -10 and 10
            return tensor([[10 - each, 10 + each] for each in q]).log()
        return q

    own = {"head": head, "atoms": 2, "quantiles": 1, "loss": "half-squared"}
    own |= {"munchausen": True, "munchausen_temperature": 0.5}
    online, target = [1, 1 + 0.5 * math.log(3), 9], [0.4, 0.4, 9]
    _, _, metrics, slopes = learn(as_outputs(online), as_outputs(target), **own)
    error = 1 + 0.9 * 0.5 * math.log(0.25) + 0.5 * (0.4 + 0.5 * math.log(2)) - 1
    assert metrics["td_error"].item() == pytest.approx(abs(error), abs=1e-5)
    share = {"scalar": 1, "quantile": 0.5, "c51": 1 / 20}[head]
    assert slopes[-1] == pytest.approx(-error * share, abs=1e-5)


def test_a_noisy_layer_is_its_factorised_matrix():
    layer, inputs = distributional.NoisyLinear(16, 3, noise=0.5), torch.randn(2, 16)
    assert layer.sigma.weight.unique().tolist() == layer.sigma.bias.unique().tolist() == [0.125]
    torch.manual_seed(0)
    draws = torch.randn(19)
    of_inputs, of_outputs = (draws.sign() * draws.abs().sqrt()).split([16, 3])
    weight = layer.mean.weight + layer.sigma.weight * torch.outer(of_outputs, of_inputs)
    torch.manual_seed(0)
    expected = inputs @ weight.T + layer.mean.bias + layer.sigma.bias * of_outputs
    torch.testing.assert_close(layer(inputs, noisy=True), expected)


@pytest.mark.parametrize("head", ["scalar", "c51", "quantile", "iqn"])
def test_training_draws_noise_and_evaluation_does_not(head):
    network = train_rainbow.build_network(SPEC, train_rainbow.Settings(network="mlp", head=head))
    assert not torch.equal(network.predict(INPUTS).q, network.predict(INPUTS).q)
    assert torch.equal(network(*INPUTS), network(*INPUTS))


def test_dueling_acts_on_the_logits():
    settings = train_rainbow.Settings(**PLAIN | {"dueling": True, "atoms": 2})
    network = giving([[0.0, 3], [3, 3], [6, 3]], settings)
    network.value_stream.output.mean.weight.data.zero_()
    network.value_stream.output.mean.bias.data.copy_(tensor([1, 2]))
    assert network.predict(INPUTS).outputs.tolist() == [[[-2, 2], [1, 2], [4, 2]]]


def test_a_shift_crops_a_padded_screen_and_leaves_the_background():
    screen, background = torch.arange(20).view(4, 5), torch.rand(1, 2, 4, 5).mul(9).round()
    frames = (screen + background).to(torch.uint8).expand(300, -1, -1, -1)
    found = replay.shift(frames, 1, background) - background
    rows, columns = torch.arange(4), torch.arange(5)
    expected = {
        tuple(
            screen[(rows + down).clamp(0, 3)][:, (columns + right).clamp(0, 4)].flatten().tolist()
        )
        for down in (-1, 0, 1)
        for right in (-1, 0, 1)
    }
    assert {tuple(each.flatten().tolist()) for each in found[:, 0]} == expected
    assert torch.equal(found[:, 0], found[:, 1])


@pytest.mark.parametrize("share", [0, 0.5, 1])
def test_a_share_of_the_screens_is_shifted(share):
    torch.manual_seed(0)
    frames = torch.arange(20).view(4, 5).expand(2000, 1, -1, -1)
    moved = (replay.shift(frames, 1, torch.zeros(1, 1, 4, 5), share) != frames).flatten(1).any(1)
    assert moved.float().mean() == pytest.approx(share * 8 / 9, rel=0.08)  # one in nine stays put


def test_the_shifted_share_grows_with_the_runs_step(run, monkeypatch):
    shares, shift = [], replay.shift
    monkeypatch.setattr(replay, "shift", lambda *given: shares.append(given[3]) or shift(*given))
    train("train_rainbow", run, "--shift 1 --shift-steps 160 --steps 100")
    succeed("train_rainbow", "--steps 200 --resume", run)
    assert shares == sorted(shares)
    assert {0.5, 0.75, 1} <= set(shares)
    assert shares[-1] == 1


def test_annealing_reaches_the_replay_and_survives_a_resume(run, monkeypatch):
    drawn, sample = [], replay.ReplayBuffer.sample
    monkeypatch.setattr(
        replay.ReplayBuffer, "sample", lambda *given: drawn.append(given[2:4]) or sample(*given)
    )
    flags = "--anneal-steps 120 --gamma 0.997 --n-step-start 12 --gradient-steps 2 --steps 100"
    train("train_rainbow", run, flags)
    succeed("train_rainbow", "--steps 200 --resume", run)
    assert len(drawn) == 2 * (200 - 4 * 12) // 4  # the first return is whole after 12 steps
    assert (6, pytest.approx(1 - math.sqrt(0.03 * 0.003))) in drawn
    assert drawn[-1] == (3, pytest.approx(0.997))
    assert [n for n, _ in drawn] == sorted((n for n, _ in drawn), reverse=True)
    assert column(run, "progress", "n_step") == [6, 3]


@pytest.mark.parametrize(("scale", "warnings"), [(0.1, 0), (10, 1)])
def test_a_range_that_clips_the_targets_gets_one_warning(scale, warnings, run, capsys):
    train("train_rainbow", run, f"--steps 300 --reward-scale {scale}")
    assert capsys.readouterr().err.count("--value-max") == warnings


def test_each_part_can_be_switched(tmp_path):
    parts = ["", "--no-double", "--no-dueling", "--no-noisy --epsilon-end 1", "--no-prioritized"]
    parts += ["--n-step 1", "--munchausen", "--shift 1", "--anneal-steps 50", "--head scalar"]
    ends = []
    for index, part in enumerate(parts):
        succeed("train_rainbow", tiny("train_rainbow"), part, f"--steps 80 --run-dir {index}")
        ends.append(weights(tmp_path / str(index)))
    assert config(tmp_path / "0")["optimizer_eps"] == 1.5e-4
    assert not any(same_tensors(ends[0], other) for other in ends[1:])
