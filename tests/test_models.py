import numpy as np
import pytest
import torch
from helpers import random_inputs

from pixelplay import GameSpec, Inputs, NetworkSettings
from pixelplay.scripts import encoders, models, replay, shared_settings


def build(spec, dueling=False, repeats=(), **settings):
    torch.manual_seed(0)
    encoder = encoders.Encoder(spec, NetworkSettings(**settings))
    return models.DeepQNetwork(encoder, dueling=dueling, repeats=repeats)


@pytest.mark.parametrize(
    ("network", "screen", "flat", "width"),
    [
        ("nature", (84, 84), 3136, 512),
        ("nips", (84, 84), 2592, 256),
        ("small", (42, 42), 2592, 256),
        ("compact", (42, 42), 512, 256),
        ("lean", (42, 40), 512, 256),
        ("kung-fu", (40, 100), 128, 256),
        ("residual", (84, 84), 3872, 256),
    ],
)
def test_encoder_sizes(network, screen, flat, width):
    spec = GameSpec((1, *screen), 4, 3, 6)
    built = build(spec, network=network)
    assert built.encoder.dense[0].weight.shape == (width, flat + 3)
    assert built(*random_inputs(spec, 2)).shape == (2, 6)


def test_the_flag_offers_every_encoder_and_no_other():
    assert tuple(encoders._ENCODERS) == shared_settings._ENCODERS


def test_hes_first_weights_keep_the_size_of_the_signal():
    spec = GameSpec((1, 84, 84), 4, 0, 6)
    states = random_inputs(spec, 8)
    inputs = torch.square(states.frames / 255).mean()
    he, plain = (
        build(spec, init=init).features(states).square().mean() for init in ("he", "torch")
    )
    assert inputs / 2 < he < 2 * inputs
    assert plain < inputs / 100


def test_a_shift_rolls_each_stack_sideways_and_leaves_the_background():
    spec = GameSpec((1, 12, 12), 2, 0, 3)
    network = build(spec, network="small", center_input=True)
    background, moving = (random_inputs(spec, n).frames // 2 for n in (1, 3))
    network.encoder.input_mean.copy_(background)
    shifts = torch.tensor([-1, 0, 2])
    moved = torch.stack([each.roll(int(by), -1) for each, by in zip(moving, shifts, strict=True)])
    rolled = replay.roll(background + moving, shifts, network.encoder.input_mean)
    torch.testing.assert_close(network(rolled), network(background + moved))


def test_dueling_values_average_to_the_state_value():
    spec = GameSpec((1, 12, 12), 1, 0, 6)
    network, states = build(spec, network="small", dueling=True), random_inputs(spec, 5)
    values = network.value_head(network.features(states))[:, 0]
    torch.testing.assert_close(network(*states).mean(1), values)


def test_each_output_is_one_action_and_repeat():
    spec = GameSpec((1, 12, 12), 1, 0, 2)
    network = build(spec, network="small", repeats=(8, 1, 4))
    choice = network.choose(random_inputs(spec, 200), None, epsilon=1.0)
    table = torch.stack([network.outputs_for(choice), choice.actions, choice.repeats], dim=1)
    found = set(map(tuple, table.tolist()))
    assert found == {(0, 0, 1), (1, 0, 4), (2, 0, 8), (3, 1, 1), (4, 1, 4), (5, 1, 8)}


def test_calibrated_input_is_centred_decorrelated_and_a_fifth_wide():
    spec, rng = GameSpec((1, 12, 12), 3, 0, 2), np.random.default_rng(0)
    drift = rng.normal(size=(500, 1, 12, 12)) * 20 + rng.normal(size=(500, 3, 12, 12)) * 8
    stack = (rng.uniform(90, 160, (12, 12)) + drift).clip(0, 255).astype(np.uint8)
    encoder = build(spec, network="small", center_input=True).encoder
    encoder.calibrate(Inputs(torch.from_numpy(stack), torch.zeros(500, 0)))
    seen = []
    encoder.convolutions.register_forward_pre_hook(lambda _, inputs: seen.extend(inputs))
    encoder(torch.from_numpy(stack))
    inputs = seen[0].transpose(0, 1).flatten(1)
    torch.testing.assert_close(25 * inputs.cov(), torch.eye(3), atol=0.02, rtol=0)
    assert not encoder.needs_calibration
