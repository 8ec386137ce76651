"""A copy of a script is as much at home as the original. The examples are run from a wheel."""

import runpy
import shlex

import pytest
import torch
from helpers import ROOT, call, column, config, meta, saved_state, scores, succeed, tiny, train

import pixelplay
from pixelplay.scripts import train_a3c

BUILD = "    target_network = copy"
TANH = f"    network.encoder.dense[1] = torch.nn.Tanh()\n{BUILD}"


def copy_of_dqn(path, *edits):
    text = (ROOT / "train_dqn.py").read_text()
    for old, new in zip(edits[::2], edits[1::2], strict=True):
        assert old in text
        text = text.replace(old, new)
    path.parent.mkdir(exist_ok=True)
    path.write_text(text)
    main = runpy.run_path(str(path))["main"]
    return lambda flags: main(shlex.split(flags))


@pytest.fixture
def mine(tmp_path):
    """It has trained `run`, with Tanh for a ReLU. Its name is the original's."""
    path = tmp_path / "elsewhere/train_dqn.py"
    assert copy_of_dqn(path, BUILD, TANH)(f"{tiny('train_dqn')} --steps 100 --run-dir run") == 0
    return path


def test_the_network_that_was_trained_is_rebuilt(mine, run, tmp_path):
    assert isinstance(pixelplay.load(run).network.encoder.dense[1], torch.nn.Tanh)
    assert len(scores(tmp_path, run)["episodes"]) == 10
    assert meta(run)["source"]["script"]["file"] == str(mine)
    assert (run / meta(run)["source"]["script"]["copy"]).read_text() == mine.read_text()


@pytest.mark.parametrize(
    ("edit", "named"),
    [("ReLU()", "does not give the outputs that were saved"), ("LayerNorm(16)", "dense.1.weight")],
)
def test_a_script_that_now_builds_another_network_is_refused(edit, named, mine, run, capsys):
    edited = copy_of_dqn(mine, BUILD, TANH.replace("Tanh()", edit))
    assert call("test_agent", run) == edited("--steps 200 --resume run") == 2
    assert capsys.readouterr().err.count(named) == 2
    succeed("test_agent", run, "--episodes 1 --script", run / meta(run)["source"]["script"]["copy"])


def test_the_original_does_not_resume_a_copys_network(mine, run, capsys):
    assert call("train_dqn", "--steps 200 --resume", run) == 2
    assert "does not give the outputs" in capsys.readouterr().err


def test_a_resume_under_other_code_says_so(mine, run, capsys):
    assert copy_of_dqn(mine, BUILD, f"    assert run\n{TANH}")("--steps 200 --resume run") == 0
    assert "is not the script that trained this run" in capsys.readouterr().err
    assert "source" in meta(run)["resumes"][0]["changed"]
    assert len(list((run / "source").glob("*.py"))) == 2
    succeed("report", run, "--out report")
    assert " then " in (run.parent / "report/runs.json").read_text()  # so it is pooled with neither


def test_a_script_that_the_user_has_not_named_is_not_run(mine, run, tmp_path, monkeypatch, capsys):
    mine.write_text("open('ran', 'w')\n" + mine.read_text())
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "another user"))
    with pytest.raises(pixelplay.UsageError, match="add --script"):
        pixelplay.load(run)
    succeed("report", run, "--out report")
    assert not (tmp_path / "ran").exists()
    pixelplay.load(run, script=mine, env=config(run)["env"])
    assert (tmp_path / "ran").exists()


def test_a_report_tells_a_copy_from_its_origin(mine, tmp_path, capsys):
    train("train_dqn", tmp_path / "stock", "--steps 100 --seed 2")
    succeed("report", "run stock --out report")
    assert "2 runs in 2 groups" in capsys.readouterr().out


def test_a_sweep_runs_the_file_that_it_is_given_and_no_edit_of_it(mine, tmp_path, capsys):
    flags = f"'{mine}' --out out -- {tiny('train_dqn').replace('--seed 1', '')} --steps 60"
    succeed("sweep", flags)
    assert isinstance(pixelplay.load("out/seed-1").network.encoder.dense[1], torch.nn.Tanh)
    copy_of_dqn(mine)
    assert call("sweep", flags) == call("sweep", "nowhere/train_dqn.py --out other") == 2
    assert "Choose another --out for other code" in capsys.readouterr().err


def test_a_copy_logs_columns_and_draws_streams_of_its_own(run, tmp_path):
    logs = "run.metrics.add(Late=1.0, **({'later': 2.0} if run.step > 150 else {}))"
    seeds = f"    assert run.seed('noise') != run.seed('other')\n{BUILD}"
    mine = copy_of_dqn(tmp_path / "mine.py", "run.metrics.add(**metrics)", logs, BUILD, seeds)
    assert mine(f"{tiny('train_dqn')} --steps 200 --run-dir run") == 0
    assert mine("--steps 300 --resume run") == 0
    assert column(run, "progress", "late") == [1, 1, 1]
    assert column(run, "progress", "later") == [2, 2]


def test_a_copy_has_its_origins_presets_less_the_settings_that_it_dropped(tmp_path, capsys):
    mine = copy_of_dqn(
        tmp_path / "mine.py", 'launch("train_dqn"', 'launch("mine"', "shift_starts", "shift_from"
    )
    assert mine("--preset fast --print-config") == 0
    printed = capsys.readouterr()
    assert "batch_size: 64" in printed.out
    assert "also sets shift_starts" in printed.err


def test_the_quantile_example_learns_a_known_value(run):
    main = runpy.run_path(str(ROOT / "examples/quantile_dqn.py"))["main"]
    flags = f"{tiny('train_dqn', 'TimeLimit')} --gamma 0.9 --frame-stack 1 --steps 3k "
    flags += "--target-every 20 --dueling "
    flags += "--optimizer adam --lr 0.01 --lr-end-fraction 0.01 --num-quantiles 4 --run-dir run"
    assert main(shlex.split(flags)) == 0
    agent = pixelplay.load(run)
    assert agent.values(agent.make_env().reset()[0]) == pytest.approx([9, 9], abs=0.4)


def test_an_optimiser_of_pytorchs_keeps_its_state_on_resume(run, tmp_path):
    own = "    extra = torch.optim.Adam([own := torch.zeros(1, requires_grad=True)])\n"
    stepping = "own.sum().backward(); extra.step(); run.played("
    edits = BUILD, own + BUILD, '"optimizer": optimizer', '"extra": extra', "run.played(", stepping
    mine = copy_of_dqn(tmp_path / "mine.py", *edits)
    assert (
        mine(f"{tiny('train_dqn')} --steps 8 --run-dir run") == mine("--steps 20 --resume run") == 0
    )
    assert saved_state(run)["learner"]["extra"]["state"][0]["step"] == 5


def test_a3c_trains_the_heads_that_it_acts_with():
    settings, spec = train_a3c.Settings(network="mlp"), pixelplay.GameSpec((2,), 1, 0, 2)
    network, shift = train_a3c.build_network(spec, settings), torch.zeros((), requires_grad=True)
    network.heads = lambda features, heads=network.heads: heads(features + shift)
    inputs, ones = pixelplay.Inputs(torch.ones(1, 2), torch.ones(1, 0)), torch.ones(1, 1)
    batch = train_a3c._Batch(inputs, None, ones < 0, ones.long(), None, ones, 0, 0)
    train_a3c._a3c_loss(network, batch, settings)[0].backward()
    assert shift.grad != 0


def test_weights_that_the_loss_never_reaches_are_warned_of(capsys):
    used, unused = torch.zeros(2, requires_grad=True), torch.zeros(3, requires_grad=True)
    optimizer = pixelplay.Optimizer([used, unused], pixelplay.TrainingSettings())
    for _ in range(2):
        optimizer.minimize(used.sum(), 0.1)
    assert capsys.readouterr().err.count("do not learn: [[3]]") == 1
