"""Every pixel reaches every built-in encoder."""

import importlib

import pytest
import torch
from helpers import ROOT, SCRIPTS, config, succeed, weights

import pixelplay
from pixelplay import GameSpec, NetworkSettings, UsageError
from pixelplay._settings.presets import preset_names
from pixelplay.scripts import encoders, envs, train_rainbow

FIXTURES = ROOT / "tests/fixtures/5ab5b9a"


def unseen_pixels(encoder):
    """With positive weights no unit is dead, and with mean pools every input has a gradient."""
    for layer in list(encoder.modules()):
        if torch.nn.utils.parametrize.is_parametrized(layer):
            torch.nn.utils.parametrize.remove_parametrizations(layer, "weight")
    layers = [
        torch.nn.AvgPool2d(each.kernel_size, each.stride, each.padding)
        if isinstance(each, torch.nn.MaxPool2d)
        else each
        for each in encoder.convolutions
        if not isinstance(each, torch.nn.GroupNorm)
    ]
    for tensor in encoder.parameters():
        tensor.detach().fill_(0.01)
    frames = torch.ones(1, *encoder.spec.stack_shape, requires_grad=True)
    torch.nn.Sequential(*layers)(frames).sum().backward()
    return int((frames.grad == 0).sum())


@pytest.mark.parametrize("network", encoders._ENCODERS)
def test_at_any_resolution(network):
    tried = 0
    for height, width in [(84, 84), (60, 80), (40, 100), *((n, 105 - n) for n in range(36, 61))]:
        settings = NetworkSettings(network=network, hidden_size=1)
        try:
            encoder = encoders.Encoder(GameSpec((1, height, width), 1, 0, 2), settings)
        except UsageError:
            continue
        assert unseen_pixels(encoder) == 0, (height, width)
        if (tried := tried + 1) > 6 and network in ("btr", "residual"):
            break
    assert tried > 6


@pytest.mark.parametrize("game", ["Breakout", "doom:basic"])
def test_under_every_preset(game):
    tried = set()
    for script in SCRIPTS:
        for preset in [None, *preset_names(script)]:
            settings = importlib.import_module(script).Settings(env=game, preset=preset)
            if (settings.network, settings.resolution) not in tried:
                tried.add((settings.network, settings.resolution))
                spec = GameSpec((1, *settings.resolution), 1, 0, 2)
                assert unseen_pixels(encoders.Encoder(spec, settings)) == 0, (script, preset)


def test_der_sees_breakouts_paddle():
    settings = train_rainbow.Settings(env="Breakout", preset="der", noop_max=0)
    agent = pixelplay.Agent(train_rainbow.build_network(envs.spec(settings), settings), settings)
    values = []
    with agent.make_env() as env:
        for action in (2, 3):  # right, left
            env.reset(seed=1)
            values.append(agent.values([env.step(action)[0] for _ in range(12)][-1]))
    assert abs(values[0] - values[1]).max() > 1e-6


@pytest.mark.slow
@pytest.mark.parametrize("screen", ["", "--resolution 84x84"])
def test_a_cue_in_the_last_rows_is_learned(screen, run):
    game = f"--env {ROOT}/tests/awkward_games.py:Edge --network der --frame-stack 1 --seed 1"
    flags = "--preset fast --learning-starts 200 --replay-size 5k --steps 5k --eval-every 0"
    succeed("train_dqn", game, flags, screen or "--resolution 42x42", "--run-dir", run)
    assert pixelplay.load(run).play(5, greedy=True)["mean"] >= 18


def test_an_old_run_keeps_its_network_when_repeated_and_gains_its_edges_as_a_parent(tmp_path):
    old, again, child = FIXTURES / "blind-edges", tmp_path / "again", tmp_path / "child"
    brief = "--steps 8 --lr 1e-30 --eval-every 0 --threads 1 --run-dir"
    succeed("train_a3c", "--config", old / "config.yaml", brief, again)
    assert not config(again)["widen_kernels"]
    assert unseen_pixels(pixelplay.load(again).network.encoder) > 0

    succeed(
        "train_a3c",
        "--config",
        old / "config.yaml",
        "--widen-kernels --init-from",
        old,
        brief,
        child,
    )
    name = "encoder.convolutions.0.weight"
    assert (weights(old)[name].shape[2:], weights(child)[name].shape[2:]) == ((4, 4), (5, 5))
    frames = torch.randint(256, (3, 4, 13, 17), dtype=torch.uint8)
    torch.testing.assert_close(*(pixelplay.load(each).network(frames) for each in (old, child)))
    assert unseen_pixels(pixelplay.load(child).network.encoder) == 0
