"""What a GPU run does, as far as a machine without one can show it.

Tracing stands in for a CUDA graph. It too freezes whatever Python computed, and refuses to read a
tensor's value, so a script that would be wrong as a graph is wrong here.
"""

import contextlib

import numpy as np
import psutil
import pytest
import torch
from helpers import SCRIPTS, alive, call, column, meta, same_tensors, succeed, tiny, weights
from torch.fx.experimental.proxy_tensor import make_fx

import models
import replay
import train_a3c
import train_async_dqn
import train_dqn
import train_option_critic
from pixelplay import DeviceArray, GameSpec, Observation, Optimizer, Run
from pixelplay._compute import graphs, kernels

CPU = torch.device("cpu")


@pytest.fixture
def recordings(monkeypatch):
    made = []

    def trace(function, inputs):
        traced = make_fx(lambda leaves: function(*rebuilt(inputs, leaves)))(graphs._leaves(inputs))
        made.append(function)
        return torch.no_grad()(lambda: traced(graphs._leaves(inputs)))

    def rebuilt(tree, leaves):
        remaining = iter(leaves)
        return graphs._map(lambda _: next(remaining), tree)

    monkeypatch.setattr(graphs, "record", trace)
    monkeypatch.setattr(kernels, "library", lambda: None)
    monkeypatch.setattr(models, "recording_outputs", lambda: contextlib.nullcontext([]))
    return made


@pytest.mark.parametrize(
    ("script", "flags", "count"),
    [
        ("train_dqn", "--double --prioritized --target-every 40 --shift 1 --shift-starts 150", 4),
        ("train_async_dqn", "--rollout 4 --lstm --lstm-size 8 --target-every 40", 2),
        ("train_a3c", "--binomial-repeats --entropy-end-fraction 0 --optimizer adam", 2),
        ("train_option_critic", "--delib-cost 0.1", 2),
    ],
)
def test_a_captured_run_is_the_eager_run(
    script, flags, count, recordings, tmp_path, monkeypatch, capsys
):
    flags += " --steps 300 --lr 0.003 --lr-end-fraction 0.1 --center-input"
    succeed(script, tiny(script), flags, "--run-dir eager")
    monkeypatch.setattr(Run, "_captures", True)
    succeed(script, tiny(script), flags, "--run-dir captured")
    assert len(recordings) == count
    assert "CUDA graph" not in capsys.readouterr().err
    eager, captured = tmp_path / "eager", tmp_path / "captured"
    torch.testing.assert_close(weights(captured), weights(eager), atol=1e-4, rtol=1e-3)
    assert column(captured, "progress", "loss") == pytest.approx(
        column(eager, "progress", "loss"), rel=1e-3
    )


@pytest.mark.parametrize(("fault", "reason"), [("frozen", "differs"), ("read", "capturing failed")])
def test_a_function_that_cannot_be_captured_falls_back_with_a_notice(fault, reason, recordings):
    total, notices, outside = torch.zeros(()), [], iter(range(100))

    def add(amount):
        total.add_(amount)
        return total * (next(outside) if fault == "frozen" else total.item())

    captured = graphs.Captured(add, CPU, lambda: [total], notices.append)
    for amount in range(1, 9):
        captured(float(amount))
    assert total == 36  # each call took effect once
    assert [reason in notice for notice in notices] == [True]


def test_a_replay_on_a_device_gives_the_same_run_and_resumes_on_the_host(tmp_path, monkeypatch):
    flags = "--steps 400 --n-step 3 --center-input --eval-every 400 --eval-episodes 1"
    succeed("train_dqn", tiny("train_dqn"), flags, "--run-dir host")
    with monkeypatch.context() as patch:
        patch.setattr(replay, "has_room", lambda *_: True)
        succeed("train_dqn", tiny("train_dqn"), flags, "--run-dir device")
        succeed("train_dqn", "--threads 1 --steps 500 --resume host")
    succeed("train_dqn", "--threads 1 --steps 500 --resume device")
    assert same_tensors(weights(tmp_path / "host"), weights(tmp_path / "device"))


def test_helper_processes_play_the_same_games(tmp_path):
    for helpers in (0, 2):
        flags = f"--steps 400 --last-actions 1 --game-processes {helpers} --run-dir {helpers}"
        succeed("train_dqn", tiny("train_dqn"), "--num-envs 3 --repeats 2", flags)
    assert same_tensors(weights(tmp_path / "0"), weights(tmp_path / "2"))
    assert column(tmp_path / "0", "episodes", "score") == column(
        tmp_path / "2", "episodes", "score"
    )


def test_a_dead_helper_ends_the_run_even_if_its_child_lives_on(run, capsys):
    assert call("train_dqn", tiny("train_dqn", "Killed"), "--game-processes 1 --run-dir", run) == 1
    assert "game process 0 was killed" in capsys.readouterr().err
    child = psutil.Process(int((run.parent / "child").read_text()))
    assert alive(child)
    child.kill()
    assert meta(run)["step"] == 76


@pytest.mark.parametrize("script", SCRIPTS)
def test_an_update_mixes_no_devices_and_reads_nothing_back(script):
    """The meta device holds no values, and most operations refuse a CPU tensor beside it."""
    meta, spec = torch.device("meta"), GameSpec((1, 12, 12), 2, 3, 4)
    kind, settings = {
        "train_dqn": ("q", train_dqn.Settings(network="small", double=True, dueling=True)),
        "train_async_dqn": ("q", train_async_dqn.Settings(network="residual", lstm=True)),
        "train_a3c": ("actor-critic", train_a3c.Settings(network="small", lstm=True, repeats=(3,))),
        "train_option_critic": ("option-critic", train_option_critic.Settings(network="small")),
    }[script]
    settings.center_input, settings.optimizer, settings.clip_type = True, "rmsprop", "unit"
    network = models.build(spec, models.architecture(kind, settings)).to(meta)
    screens = DeviceArray((20, *spec.stack_shape), np.uint8, meta).take(np.arange(6))
    states = Observation(screens, np.zeros((6, 3), np.float32))
    numbers, flags = torch.zeros(3, 2, device=meta), np.zeros((3, 2), bool)
    choices, memory = numbers.long(), network.initial_state(2)
    if script == "train_dqn":
        rows, ones = np.zeros(6, np.int64), np.ones(6, np.float32)
        batch = replay.Transitions(states, rows, ones, ones, states, rows, ones)
        loss = train_dqn.dqn_loss(network, batch, network(states), settings, shifts=rows)[0]
    elif script == "train_async_dqn":
        batch = train_async_dqn._Batch(states, choices, numbers, flags, memory)
        loss = train_async_dqn._q_loss(network, batch, settings)[0]
    elif script == "train_a3c":
        batch = train_a3c._Batch(states, memory, flags, choices, numbers, choices, numbers, 1, 1)
        loss = train_a3c._a3c_loss(network, batch, settings)[0]
    else:
        rows, ends = np.zeros((3, 2), np.int64), numbers.bool()
        batch = train_option_critic._Batch(
            states, rows, flags, choices, choices, numbers, ends, ends
        )
        loss = train_option_critic._option_critic_loss(network, batch, settings)[0]
    optimizer = Optimizer(network.parameters(), settings)
    optimizer.minimize(loss, torch.zeros((), device=meta))
    assert all(tensor.is_meta for tensor in (loss, *optimizer.tensors()))
