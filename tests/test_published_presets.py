"""The presets that name a paper have its settings."""

import math

import numpy as np
import pytest
import torch
from helpers import CPU
from torch import nn

from pixelplay import Choice, GameSpec, TensorGames
from pixelplay.scripts import envs, replay, train_dqn, train_rainbow

ATARI = GameSpec((1, 84, 84), 4, 0, 4)


def test_dopamines_network_is_padded_as_flax_pads_and_starts_as_its_does():
    settings = train_rainbow.Settings(preset="dopamine")
    assert (settings.num_envs, settings.precision, settings.clip) == (1, "float32", 0)
    modules = list(train_rainbow.build_network(ATARI, settings).modules())
    pads = [each.padding for each in modules if isinstance(each, nn.ZeroPad2d)]
    assert pads == [(2, 2, 2, 2), (1, 2, 1, 2), (1, 1, 1, 1)]
    layers = [each for each in modules if isinstance(each, nn.Conv2d | nn.Linear)]
    assert [each.weight[0].numel() for each in layers] == [256, 512, 576, 11 * 11 * 64, 512]
    for layer in layers:
        variance = float(layer.weight.detach().var())
        assert variance * layer.weight[0].numel() == pytest.approx(1 / math.sqrt(3), rel=0.05)
        assert not layer.bias.any()


@pytest.mark.parametrize("helpers", [0, 1])
def test_dopamines_stacks_start_from_zeros_in_play_and_in_the_replay(helpers):
    settings = train_rainbow.Settings(
        preset="dopamine", env="Pong", max_episode_frames=24, game_processes=helpers
    )
    with TensorGames(envs.make_for_training(settings, [1]), CPU) as games:
        buffer = replay.ReplayBuffer(games.spec, 100, 1, CPU)
        buffer.begin(games.inputs)
        seen = []
        for _ in range(14):
            seen.append(games.inputs.frames[0])
            actions = torch.tensor([2])
            buffer.add(actions, games.step(Choice(actions, torch.zeros(1))))
    blank = [int((stack.amax((1, 2)) == 0).sum()) for stack in seen]
    assert blank == [3, 2, 1, 0, 0, 0] * 2 + [3, 2]
    drawn = buffer.sample_inputs(300).frames
    assert {each.numpy().tobytes() for each in drawn} == {each.numpy().tobytes() for each in seen}


def test_btr_explores_and_plays_as_its_code_does():
    settings = train_rainbow.Settings(preset="btr")
    steps = [0, 100_000, 2_200_000, 24_999_999, 25_000_000]
    epsilons = [train_rainbow._schedules(settings, step, 0)["epsilon"] for step in steps]
    assert epsilons == pytest.approx([1, 0.9517, 0.3395, 0.01, 0], abs=1e-4)
    assert (settings.sticky, settings.noop_max, settings.eval_epsilon) == (0.25, 30, 0.01)
    assert {settings.beta_at(step, settings.importance_end) for step in steps} == {0}


def test_ders_noise_starts_at_a_tenth():
    settings = train_rainbow.Settings(preset="der")
    network = train_rainbow.build_network(envs.spec(settings), settings)
    sigma = network.action_stream.hidden.sigma.weight.detach()
    assert np.unique(sigma) == pytest.approx([0.1 / math.sqrt(576)])


def test_double_has_one_output_bias():
    network = train_dqn.build_network(ATARI, train_dqn.Settings(preset="double"))
    network(torch.zeros(2, *ATARI.stack_shape)).sum().backward()
    assert network.action_head.bias.grad.tolist() == [2 * 4]
