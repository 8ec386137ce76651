import numpy as np
import pytest
import torch

import models
from pixelplay import GameSpec, Observation, to_device
from pixelplay._compute import kernels


def build(spec, **architecture):
    torch.manual_seed(0)
    return models.build(spec, models.Architecture(**architecture))


def random_observations(spec, count):
    stack = np.random.default_rng(0).integers(256, size=(count, *spec.stack_shape), dtype=np.uint8)
    return Observation(stack, np.ones((count, spec.num_extras), np.float32))


@pytest.mark.parametrize(
    ("network", "screen", "flat", "width"),
    [
        ("nature", (84, 84), 3136, 512),
        ("nips", (84, 84), 2592, 256),
        ("small", (42, 42), 2592, 256),
        ("kung-fu", (40, 100), 128, 256),
        ("residual", (84, 84), 3872, 256),
    ],
)
def test_encoder_sizes(network, screen, flat, width):
    spec = GameSpec((1, *screen), 4, 3, 6)
    built = build(spec, network=network)
    assert built.encoder.dense[0].weight.shape == (width, flat + 3)
    assert built(random_observations(spec, 2)).shape == (2, 6)


def test_hes_first_weights_keep_the_size_of_the_signal():
    spec = GameSpec((1, 84, 84), 4, 0, 6)
    states = random_observations(spec, 8)
    inputs = np.square(states.stack / 255).mean()
    he, plain = (
        build(spec, init=init).features(states).square().mean() for init in ("he", "torch")
    )
    assert inputs / 2 < he < 2 * inputs
    assert plain < inputs / 100


def test_a_shift_rolls_each_stack_sideways_and_leaves_the_background():
    spec = GameSpec((1, 12, 12), 2, 0, 3)
    network = build(spec, network="small", center_input=True)
    background, moving = (random_observations(spec, n).stack // 2 for n in (1, 3))
    network.encoder.input_mean.copy_(torch.from_numpy(background))
    shifts, extras = np.array([-1, 0, 2]), np.zeros((3, 0), np.float32)
    moved = np.stack([np.roll(*pair, axis=-1) for pair in zip(moving, shifts, strict=True)])
    torch.testing.assert_close(
        network(Observation(background + moving, extras), shifts=shifts),
        network(Observation(background + moved, extras)),
    )


def test_dueling_values_average_to_the_state_value():
    spec = GameSpec((1, 12, 12), 1, 0, 6)
    network, states = build(spec, network="small", dueling=True), random_observations(spec, 5)
    values = network.value_head(network.features(states))[:, 0]
    torch.testing.assert_close(network(states).mean(1), values)


def test_each_output_is_one_action_and_repeat():
    spec = GameSpec((1, 12, 12), 1, 0, 2)
    network = build(spec, network="small", repeats=(8, 1, 4))
    decision = network.act(random_observations(spec, 200), None, np.random.default_rng(0), 1.0)
    found = set(zip(network.outputs_of(decision), decision.actions, decision.repeats, strict=True))
    assert found == {(0, 0, 1), (1, 0, 4), (2, 0, 8), (3, 1, 1), (4, 1, 4), (5, 1, 8)}


def test_calibrated_input_is_centred_decorrelated_and_a_fifth_wide():
    spec, rng = GameSpec((1, 12, 12), 3, 0, 2), np.random.default_rng(0)
    drift = rng.normal(size=(500, 1, 12, 12)) * 20 + rng.normal(size=(500, 3, 12, 12)) * 8
    stack = (rng.uniform(90, 160, (12, 12)) + drift).clip(0, 255).astype(np.uint8)
    encoder = build(spec, network="small", center_input=True).encoder
    encoder.calibrate(Observation(stack, np.zeros((500, 0))))
    centred = (torch.from_numpy(stack) - encoder.input_mean).transpose(0, 1).flatten(1)
    inputs = encoder.input_mix @ centred * encoder.input_gain
    torch.testing.assert_close(25 * inputs.cov(), torch.eye(3), atol=0.02, rtol=0)
    assert not encoder.needs_calibration


@pytest.mark.parametrize("channels", [1, 4, 12, 96])
def test_pixels_reach_the_device_as_bytes_and_channels_last(channels, monkeypatch):
    monkeypatch.setattr(kernels, "library", lambda: None)
    stack = random_observations(GameSpec((channels, 5, 7), 1, 0, 2), 3).stack
    tensor = to_device(stack, torch.device("cpu"))
    assert tensor.is_contiguous(memory_format=torch.channels_last)
    assert tensor.dtype == torch.uint8
    assert np.array_equal(tensor.numpy(), stack)
