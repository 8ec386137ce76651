"""Factored actions: the matrix, and Rainbow with it."""

import ale_py
import pytest
import torch
from helpers import succeed, tiny

import pixelplay
from pixelplay.scripts import envs, joystick, train_rainbow

ALL = [name.lower() for name in ale_py.Action.__members__]
FLAGS = "--env Pong --network small --resolution 42x42 --head scalar --steps 80"


@pytest.mark.parametrize("names", [ALL, ALL[:6], ["noop", "up", "down"], ["noop", "fire"]])
def test_the_mix_keeps_the_mean_and_the_spread_and_loses_no_value(names):
    mix, count = joystick.action_mix(names), len(names)
    torch.testing.assert_close(mix.mean(0), torch.full([count], 1 / count))
    assert (mix - 1 / count).square().sum().item() == pytest.approx(count)
    assert torch.linalg.eigvalsh(mix).min() > 0.3


def test_a_lone_action_is_left_as_it_is():
    assert joystick.action_mix(["noop"]).tolist() == [[1]]


def test_the_mix_is_the_root_of_the_similarity():
    mix = joystick.action_mix(["noop", "fire", "up"])
    # noop and fire share both axes and the direction, noop and up an axis and the button.
    similarity = torch.tensor([[4.3, 3, 2], [3, 4.3, 1], [2, 1, 4.3]])
    centered = similarity - similarity.mean(0) - similarity.mean(1)[:, None] + similarity.mean()
    torch.testing.assert_close(mix @ mix, centered / centered.diagonal().mean() + 1 / 3)


@pytest.mark.parametrize("head", ["scalar", "c51", "quantile", "iqn"])
def test_raising_one_action_raises_those_like_it_most(head):
    settings = train_rainbow.Settings(
        env="Boxing", network="small", head=head, noisy=False, zero_head=True, factored_actions=True
    )
    spec = envs.spec(settings)
    network = train_rainbow.build_network(spec, settings)
    frames, bias = torch.zeros(1, *spec.stack_shape), network.action_stream.output.mean.bias
    network(frames)[0, ALL.index("upfire")].backward()
    bias.data += 0.01 * bias.grad
    q = dict(zip(ALL, network(frames)[0].tolist(), strict=True))
    assert q["upfire"] > q["up"] > q["upleft"] > q["downleft"]


def test_a_run_loads_with_its_mix_and_a_plain_start_from_it_is_warned(run, capsys):
    succeed("train_rainbow", tiny("train_rainbow"), FLAGS, "--factored-actions --run-dir", run)
    names = ["noop", "fire", "right", "left", "rightfire", "leftfire"]
    assert torch.equal(pixelplay.load(run).network.action_mix, joystick.action_mix(names))
    succeed("train_rainbow", tiny("train_rainbow"), FLAGS, "--run-dir plain --init-from", run)
    assert "has another --factored-actions" in capsys.readouterr().err
