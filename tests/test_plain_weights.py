"""What PyTorch's tools do to a plain network's weights, they do to an accelerated one's."""

import copy

import pytest
import safetensors.torch
import torch
from helpers import random_inputs
from torch import nn
from torch.nn.utils import parameters_to_vector, parametrizations, prune, vector_to_parameters

from pixelplay import GameSpec, NetworkSettings, Optimizer, Run, TrainingSettings
from pixelplay._compute import kernels
from pixelplay._compute.acceleration import plain_copy
from pixelplay.scripts import encoders, models

SPEC = GameSpec((1, 12, 12), 4, 2, 3)


def layers(network):
    # By `type`, as many a reset is written.
    return [layer for layer in network.modules() if type(layer) in (nn.Conv2d, nn.Linear)]


def orthogonal(network):
    for layer in layers(network):
        nn.init.orthogonal_(layer.weight)


def through_a_vector(network):
    vector = parameters_to_vector(network.parameters()).detach()
    vector_to_parameters(vector + 0.01 * torch.randn_like(vector), network.parameters())


def through_flat_views(network):
    for weights in network.parameters():
        weights.data.view(-1)[::3] = weights.grad.view(-1)[::3]


def through_safetensors(network):
    network.load_state_dict(safetensors.torch.load(safetensors.torch.save(network.state_dict())))


def pruned(network):
    every = [(layer, "weight") for layer in layers(network)]
    prune.global_unstructured(every, prune.RandomUnstructured, amount=0.3)
    prune.l1_unstructured(*every[1], amount=0.1)


def each_layer(change):
    return lambda network: [change(layer) for layer in layers(network)]


CHANGES = {
    "orthogonal": orthogonal,
    "vector": through_a_vector,
    "views": through_flat_views,
    "safetensors": through_safetensors,
    "reset": each_layer(lambda layer: layer.reset_parameters()),
    "prune": pruned,
    "spectral_norm": each_layer(parametrizations.spectral_norm),
    "spectral_norm_hook": each_layer(nn.utils.spectral_norm),
}


@pytest.fixture(params=["compiled", "pytorch"])
def _either_kernels(request, monkeypatch):
    """A GPU runs the lines that a CPU without the compiled kernels does."""
    monkeypatch.setattr(kernels, "serve_dense_layers", lambda: True)
    if request.param == "pytorch":
        monkeypatch.setattr(kernels, "library", lambda: None)


pytestmark = pytest.mark.usefixtures("_either_kernels")


def plain_and_fast(name):
    settings = NetworkSettings(network=name, hidden_size=16, init="he")
    plain = models.DeepQNetwork(encoders.Encoder(SPEC, settings))
    return plain, Run("any", TrainingSettings(device="cpu")).accelerate(copy.deepcopy(plain))


@pytest.mark.parametrize("change", CHANGES.values(), ids=CHANGES)
def test_a_change_in_the_middle_of_training_has_its_plain_effect(change):
    inputs, results = random_inputs(SPEC, 5), []
    for network in plain_and_fast("small"):
        optimizer = Optimizer(network.parameters(), TrainingSettings(optimizer="sgd"))
        for step in range(3):
            optimizer.minimize(network(*inputs).square().mean(), lr=0.01)
            if step == 0:
                torch.manual_seed(1)
                change(network)
        evaluated = plain_copy(network, torch.device("cpu"))
        results.append((network.state_dict(), network.eval()(*inputs), evaluated(*inputs)))
    torch.testing.assert_close(*results, rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize("name", ["small", "grid", "mlp"])
def test_gradients_are_contiguous_however_they_are_asked_for(name):
    results = []
    for network in plain_and_fast(name):
        weights = list(network.parameters())
        optimizer = Optimizer(weights, TrainingSettings())
        first, second, third, fourth = (network(*random_inputs(SPEC, 5)).sum() for _ in range(4))
        first.backward()
        found = [*(each.grad for each in weights), *optimizer.gradients(second)]
        found += torch.autograd.grad(third, weights)
        found += torch.autograd.grad(fourth, weights, create_graph=True)
        results.append(parameters_to_vector(found))
    torch.testing.assert_close(*results, rtol=1e-4, atol=1e-5)


def test_convolutions_still_give_channels_last():
    _, network = plain_and_fast("small")
    features = network.encoder.convolutions(torch.randn(2, 4, 20, 20))
    assert features.is_contiguous(memory_format=torch.channels_last)
    assert not features.is_contiguous()
