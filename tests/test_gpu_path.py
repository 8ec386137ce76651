"""What a GPU run does, as far as a machine without one can show it.

Tracing stands in for a CUDA graph. It too freezes whatever Python computed, and refuses to read a
tensor's value, so a script that would be wrong as a graph is wrong here.
"""

import contextlib
import gc
import subprocess
import sys
from types import SimpleNamespace

import psutil
import pytest
import torch
from helpers import (
    CPU,
    ROOT,
    alive,
    call,
    column,
    meta,
    random_inputs,
    same_tensors,
    step_of,
    succeed,
    tiny,
    weights,
)
from torch import nn
from torch.fx.experimental.proxy_tensor import make_fx
from torch.nn.utils import prune, vector_to_parameters
from torch.utils._python_dispatch import TorchDispatchMode

from pixelplay import GameSpec, Inputs, Optimizer, Run
from pixelplay._compute import graphs, kernels, lstm
from pixelplay.scripts import replay, rollouts, train_a3c

CASES = [
    ("train_dqn", "--double --prioritized --target-every 40 --shift 1 --shift-starts 150 "
     "--n-step 3 --exploration-hold 9 --repeats 2 --discount-by-repeat --game-groups 2", 3),
    ("train_async_dqn", "--rollout 4 --lstm --lstm-size 8 --target-every 40", 2),
    ("train_a3c", "--binomial-repeats --entropy-end-fraction 0 --optimizer adamw", 2),
    ("train_option_critic", "--delib-cost 0.1 --optimizer adagrad --weight-decay 0.1", 3),
    ("train_rainbow", "--munchausen --shift 1 --shift-steps 250 --anneal-steps 200 "
     "--target-every 40", 2),
    ("train_rainbow", "--head iqn --quantiles 3 --gradient-steps 2 --train-every 8", 2),
    ("train_ppo", "--lstm --lstm-size 8 --minibatches 2 --epochs 2 --game-groups 2", 2),
    ("train_r2d2", "--exploration-hold 5 --epsilon-start 1 --epsilon-steps 200 --target-every 40 "
     "--normalize-rewards", 2),
    ("train_rnd", "--minibatches 2 --intrinsic-end-fraction 0", 2),
]  # fmt: skip


@pytest.fixture
def recordings(monkeypatch):
    made = []

    def trace(function, inputs):
        traced = make_fx(lambda leaves: function(*rebuilt(inputs, leaves)))(graphs._leaves(inputs))
        made.append(function)
        return torch.no_grad()(lambda: traced(graphs._leaves(inputs)))

    def rebuilt(tree, leaves):
        remaining = iter(leaves)
        return graphs.map_trees(lambda _: next(remaining), tree)

    monkeypatch.setattr(graphs, "record", trace)
    monkeypatch.setattr(kernels, "library", lambda: None)
    monkeypatch.setattr(torch.backends.mkldnn, "enabled", False)  # whose LSTM cannot be traced
    monkeypatch.setattr(lstm, "can_branch_on", lambda _: False)
    return made


@pytest.mark.parametrize(("script", "flags", "count"), CASES)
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


def test_soaps_bases_move_between_replays_as_they_do_without_a_graph(recordings, monkeypatch):
    """Also after a reset, which starts the early moves again."""
    run = Run("any", train_a3c.Settings(optimizer="soap", workers=1, device="cpu"))
    run._learner = SimpleNamespace(network=nn.Identity())
    gradients, ends = torch.randn(110, 3, 4), []
    for captures in (False, True):
        monkeypatch.setattr(Run, "_captures", captures)
        optimizer = Optimizer([torch.zeros(3, 4, requires_grad=True)], run.settings)
        update = run.captured(lambda each, o=optimizer: o.apply([each.clone()], 0.125), optimizer)
        for index, gradient in enumerate(gradients):
            if index == 45:
                optimizer.reset()
            update(gradient)
        ends.append(optimizer.tensors())
    assert len(recordings) == 1
    torch.testing.assert_close(*ends, atol=1e-3, rtol=0)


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


def test_a_graph_takes_a_dict_by_its_keys(recordings):
    captured = graphs.Captured(lambda terms: terms["a"] - terms["b"], CPU, list, pytest.fail)
    for number in range(12):
        terms = {"a": number, "b": 1} if number < 6 else {"b": 1, "a": number}
        assert captured(terms) == number - 1
    assert recordings


@pytest.mark.parametrize(
    ("change", "moves"),
    [
        (lambda layer: nn.init.orthogonal_(layer.weight), False),
        (lambda layer: vector_to_parameters(torch.ones(6), layer.parameters()), True),
        (lambda layer: prune.l1_unstructured(layer, "weight", 2), True),
        (lambda layer: setattr(layer, "bias", nn.Parameter(torch.ones(2))), True),
    ],
    ids=["in-place", "vector", "prune", "replaced"],
)
def test_a_graph_is_dropped_once_its_weights_have_moved(change, moves, recordings):
    layer, inputs, notices = nn.Linear(2, 2), torch.ones(1, 2), []
    captured = graphs.Captured(torch.no_grad()(lambda x: layer(x)), CPU, list, notices.append)
    for call_number in range(9):
        if call_number == 6:
            change(layer)
        assert torch.equal(captured(inputs), layer(inputs))
    assert len(recordings) == 1
    assert ["replaced" in notice for notice in notices] == [True] * moves


def test_nothing_is_collected_during_a_capture(monkeypatch):
    for name in ("CUDAGraph", "current_stream", "stream", "graph"):
        monkeypatch.setattr(torch.cuda, name, lambda *_: contextlib.nullcontext())
    collecting = []
    graphs.record(lambda: collecting.append(gc.isenabled()), ())
    assert (collecting, gc.isenabled()) == ([False], True)


def test_a_replay_that_is_too_large_for_the_gpu_stays_on_the_host(monkeypatch, capsys):
    monkeypatch.setattr(replay, "has_room", lambda *_: False)
    spec = GameSpec((1, 4, 4), 2, 1, 3)
    buffer = replay.ReplayBuffer(spec, 50, 2, torch.device("cuda"), priority_exponent=0.5)
    assert all(tensor.is_cpu for tensor in buffer.tensors())
    assert "stays on the host" in capsys.readouterr().err
    buffer._device = torch.device("meta")  # stands in for the GPU that the batches go to
    buffer.begin(random_inputs(spec, 2))
    buffer.add(torch.zeros(2), step_of([1, 1], [False] * 2, [False] * 2, random_inputs(spec, 2)))
    batch = buffer.sample(4, 1, 0.9)
    assert all(
        part.is_meta for part in (*batch.inputs, *batch[1:4], *batch.next_inputs, batch.weights)
    )
    buffer.update_priorities(batch.rows, torch.ones(4))

    # Such an update reads back, so it is left out of the graphs.
    monkeypatch.setattr(Run, "_captures", True)
    run = Run("any", train_a3c.Settings(device="cpu"))
    assert run.captured(print, None, buffer) is not print
    run.device = torch.device("meta")
    assert run.captured(print, None, buffer) is print


def test_training_needs_neither_av_nor_pygame(tmp_path):
    program = (
        "import sys; sys.modules['av'] = sys.modules['pygame'] = None; import train_dqn; "
        "sys.exit(train_dqn.main('--env boxes --preset fast --steps 99 --run-dir run'.split()))"
    )
    subprocess.run(
        [sys.executable, "-c", f"import sys; sys.path.append({str(ROOT)!r}); {program}"], check=True
    )
    assert meta(tmp_path / "run")["finished"]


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


class _NoTraffic(TorchDispatchMode):
    """Refuses what on a GPU would read a value back, or copy one from the host."""

    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        name = operation.__name__.split(".")[0]
        assert name not in ("_local_scalar_dense", "nonzero", "lift_fresh", "masked_select"), name
        if name.startswith(("index", "_index")) and isinstance(args[1], list):
            assert all(index is None or index.dtype != torch.bool for index in args[1])
        return operation(*args, **kwargs or {})


@pytest.mark.parametrize(("script", "flags", "_"), [*CASES, ("train_dqn", "--optimizer soap", 2)])
def test_acting_and_updating_move_nothing_between_devices(script, flags, _, run, monkeypatch):
    calls = set()

    def strictly(function, *_):
        def strict(*arguments):
            calls.add(function.__name__)
            arguments = graphs.map_trees(torch.as_tensor, arguments)
            # A tensor that is made without naming its device is then on the wrong one.
            with torch.device("meta"), _NoTraffic():
                return function(*arguments)

        return strict

    monkeypatch.setattr(Run, "_captures", True)
    monkeypatch.setattr(graphs, "Captured", strictly)
    monkeypatch.setattr(kernels, "library", lambda: None)
    succeed(script, tiny(script), flags, "--steps 200 --center-input --clip 1 --run-dir", run)
    assert len(calls) == 2
    assert "update" in calls


def test_storing_a_step_and_valuing_a_rollout_read_nothing_back():
    """The meta device holds no values, and most operations refuse a CPU tensor beside it."""
    device, spec = torch.device("meta"), GameSpec((1, 12, 12), 2, 3, 4)
    settings = train_a3c.Settings(network="small", lstm=True, repeats=(3,), discount_by_repeat=True)
    network = train_a3c.build_network(spec, settings).to(device)
    inputs = Inputs(*(part.to(device) for part in random_inputs(spec, 2)))
    step = step_of([0, 1], [False, False], [False, True], inputs)
    step = step._replace(**{name: getattr(step, name).to(device) for name in step._fields[:3]})
    buffer = replay.ReplayBuffer(spec, 20, 2, device, longest_n=2, priority_exponent=0.5)
    buffer.begin(inputs)
    rollout = rollouts.Rollout(network.initial_state(2))
    for _ in range(12):
        choice = network.choose(inputs, rollout.first_state)
        rollout.add(inputs, choice, step)
        buffer.add(choice.actions, step)
    batch = train_a3c._with_returns(rollout, network, settings, step=0)
    optimizer = Optimizer(network.parameters(), settings)
    optimizer.minimize(
        train_a3c._a3c_loss(network, batch, settings)[0], torch.zeros((), device=device)
    )
    assert all(t.is_meta for t in (buffer.sample(3, 2, 0.9).returns, *optimizer.tensors()))
