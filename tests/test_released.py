"""The first release's files, copied as a user would, against today's code. Never edit them."""

import contextlib
import importlib
import os
import runpy
import shlex
import shutil
import subprocess
import sys

import numpy as np
import pytest
import torch
from helpers import (
    FIRST_SCRIPTS,
    ROOT,
    TINY_NETWORK,
    call,
    column,
    first_in_ci,
    meta,
    scores,
    succeed,
    tiny,
    toy,
    weights,
)

import pixelplay
from pixelplay import GameSpec, Observation, Step
from pixelplay.scripts import released

RELEASE = ROOT / "tests/fixtures/release-1"
NAMES = {
    "pixelplay": "PIXEL_FAMILIES ActorCriticSettings CollapseWatch Columns Conv2d Decision "
    "DeviceArray Environment Episode EpisodeValues Explorer GameInfo GameSettings GameSpec Learner "
    "Linear MemorySettings NetworkSettings Observation Optimizer OptionUse Outcome "
    "QLearningSettings RepeatSettings Resolution Rollout Run RunError Step TargetClock "
    "TrainingSettings UsageError Worker WorkerSettings __version__ exploration has_room launch "
    "linear recording_outputs require_memory run_workers setting to_device warn",
    "envs": "Batch describe make make_for_training spec",
    "models": "ActorCritic Architecture Encoder Network OptionCritic OptionState QNetwork "
    "architecture build",
    "replay": "PrioritizedReplay Replay Transitions",
    "report": "main report",
    "sweep": "main sweep",
    "test_agent": "Settings main test",
    "train_dqn": "Settings dqn_loss main train",
    **dict.fromkeys(FIRST_SCRIPTS[1:], "Settings main train work"),
}
EVERYTHING = {
    "train_dqn": "--prioritized --double --dueling --n-step 3 --shift 1 --repeats 2 "
    "--exploration-hold 5 --discount-by-repeat",
    "train_async_dqn": "--lstm --lstm-size 8 --return-lambda 0.5 --batch-size 32 --passes 2",
    "train_a3c": "--repeats 3 --discount-by-repeat --lstm --lstm-size 8",
    "train_option_critic": "--shared-heads --max-episode-frames 9",
}


def copied(script, folder, old="", new=""):
    text = (RELEASE / f"{script}.py").read_text()
    assert old in text
    (folder / "mine.py").write_text(text.replace(old, new))
    main = runpy.run_path(str(folder / "mine.py"))["main"]
    return lambda flags: main(shlex.split(flags))


@pytest.mark.parametrize("module", NAMES)
def test_every_public_name_is_still_there(module):
    assert [
        n for n in NAMES[module].split() if not hasattr(importlib.import_module(module), n)
    ] == []


@pytest.mark.parametrize("script", FIRST_SCRIPTS)
def test_a_copy_trains_resumes_and_is_tested_and_todays_script_carries_it_on(script, run, tmp_path):
    mine = copied(script, tmp_path)
    flags = f"{tiny(script)} {EVERYTHING[script]} --center-input --lr-steps 1M --eval-every 200"
    assert mine(f"{flags} --eval-episodes 2 --steps 200 --run-dir '{run}'") == 0
    assert mine(f"--steps 400 --resume '{run}'") == 0
    assert len(scores(tmp_path, run, "--episodes 2")["episodes"]) == 2
    succeed(script, "--steps 600 --resume", run)
    assert mine(f"--steps 800 --resume '{run}'") == 0
    assert len(meta(run)["resumes"]) == 3
    assert np.isfinite(column(run, "progress", "loss")).all()


@pytest.mark.parametrize("script", FIRST_SCRIPTS)
def test_a_copy_learns(script, run, tmp_path):
    own = {
        "train_dqn": "--learning-starts 100 --replay-size 2k --prioritized",
        "train_async_dqn": "--workers 1 --rollout 2 --epsilon-steps 1k",
        "train_a3c": "--workers 1 --entropy-weight 0.1",
        "train_option_critic": "--workers 1 --num-options 2 --entropy-weight 0.1",
    }[script]
    flags = f"--env '{toy('Match')}' --gamma 0 --hidden-size 32 --num-envs 8 --seed 1 --threads 1 "
    flags += "--optimizer adam --lr 0.01 --steps 2k --eval-every 0 --layer-norm dense --device cpu"
    assert copied(script, tmp_path)(f"{flags} {own} --run-dir '{run}'") == 0
    assert scores(tmp_path, run, "--greedy")["mean"] == 10


@first_in_ci(["train_a3c", "train_dqn", "train_async_dqn", "train_option_critic"])
def test_a_copy_runs_beside_its_own_copies_of_the_models_and_the_replay(script, run, tmp_path):
    shutil.copytree(RELEASE, tmp_path / "theirs")
    more = "--replay-size 400 --learning-starts 40" if script == "train_dqn" else "--workers 2"
    flags = (
        f"--env boxes --preset fast {TINY_NETWORK} {more} --steps 400 --eval-episodes 1 --run-dir"
    )
    command = [sys.executable, tmp_path / f"theirs/{script}.py", *flags.split(), run]
    subprocess.run(command, env=os.environ | {"PYTHONPATH": str(ROOT)}, check=True)
    assert meta(run)["finished"]
    assert len(scores(tmp_path, run, "--episodes 1")["episodes"]) == 1


def test_a_copy_with_other_activations_is_rebuilt_or_refused(run, tmp_path, capsys):
    line = "        assert isinstance(network, models.QNetwork)\n"
    mine = copied(
        "train_dqn", tmp_path, line, "        network.encoder.dense[1] = torch.nn.Tanh()\n"
    )
    assert mine(f"{tiny('train_dqn')} --steps 100 --run-dir '{run}'") == 0
    agent = pixelplay.load(run)
    assert isinstance(agent.network.encoder.dense[1], torch.nn.Tanh)
    assert agent.values(np.zeros((4, 12, 12), np.uint8)).shape == (3,)
    (tmp_path / "mine.py").unlink()
    assert call("test_agent", run) == 2
    assert "--script" in capsys.readouterr().err


@pytest.mark.parametrize("kind", ["q", "actor-critic", "option-critic"])
def test_the_networks_compute_what_they_did(kind):
    old, new = runpy.run_path(str(RELEASE / "models.py")), importlib.import_module("models")
    spec, rng = GameSpec((1, 12, 12), 3, 2, 4), np.random.default_rng(0)
    shape = {"kind": kind, "network": "small", "center_input": True, "dueling": True}
    shape |= {} if kind == "option-critic" else {"repeats": (3,), "lstm": True}
    before = old["build"](spec, old["Architecture"](**shape))
    after = new.build(spec, new.Architecture(**shape))
    after.load_state_dict(before.state_dict())
    seen = Observation(rng.integers(256, size=(9, 3, 12, 12), dtype=np.uint8), np.ones((9, 2), "f"))
    results = []
    for network in (before, after):
        network.encoder.calibrate(seen)
        made = network.act(seen, network.initial_state(9), rng, greedy=True)
        shifted = network.encoder(seen, np.arange(9) - 4).detach()
        results.append((made.actions, made.values, made.repeats, made.options, shifted))
    torch.testing.assert_close(*results)


def test_the_replay_gives_the_transitions_that_it_did():
    old, new = runpy.run_path(str(RELEASE / "replay.py")), importlib.import_module("replay")
    results = []
    for kind in (old["PrioritizedReplay"], new.PrioritizedReplay):
        rng, spec = np.random.default_rng(0), GameSpec((2,), 1, 0, 2)
        replay = kind(spec, 30, 2, 3, np.array([0.5, 0.25]))
        states = [Observation(rng.random((2, 2), "f"), np.zeros((2, 0), "f")) for _ in range(61)]
        replay.begin(states.pop())
        while states:
            rewards, (terminal, ended) = rng.random(2, "f"), rng.random((2, 2)) < 0.2
            step = Step(rewards, rewards, terminal, ended, states.pop(), states.pop(), [])
            replay.add(rng.integers(2, size=2), step)
        slots = np.unique(replay.sample(999, rng).slots)
        replay.update_priorities(slots, np.linspace(0.5, 2, len(slots)))
        batch = replay.sample(999, rng, 0.5)
        results.append(batch.take(np.unique(batch.slots, return_index=True)[1]))
    torch.testing.assert_close(*results)


@pytest.mark.parametrize("script", FIRST_SCRIPTS[1:])
def test_on_the_same_draws_a_rollout_script_learns_what_it_did(script, tmp_path, monkeypatch):
    monkeypatch.setattr(released, "_drawing_from", lambda _: contextlib.nullcontext())
    own = EVERYTHING[script].replace("--batch-size 32", "")  # whose shuffles were NumPy's
    flags = f"{tiny(script)} {own} --max-episode-frames 9 --steps 300 --optimizer sgd --lr 0.01"
    assert copied(script, tmp_path)(f"{flags} --run-dir old") == 0
    succeed(script, flags, "--run-dir new")
    torch.testing.assert_close(weights(tmp_path / "new"), weights(tmp_path / "old"))
