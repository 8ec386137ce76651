"""`pixelplay.train`, in a program and in a notebook."""

import multiprocessing
import os
import random
import signal
import subprocess
import sys

import cv2
import nbformat
import numpy as np
import pytest
import torch
from helpers import ROOT, SCRIPTS, first_in_ci, meta, same_tensors, succeed, weights
from nbclient import NotebookClient
from own_experiments import Pays

import pixelplay
from pixelplay import UsageError
from pixelplay._catalog.game_name import GameName

SMALL = {"num_envs": 2, "seed": 1, "eval_episodes": 2, "threads": 1}
PPO = SMALL | {"steps": 64, "rollout": 8, "normalize_input": False}


def _state_of_process():
    streams = random.getstate(), np.random.get_state()[1].tolist(), torch.get_rng_state().tolist()
    handlers = [signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM)]
    tuning = torch.get_num_threads(), cv2.getNumThreads(), torch.backends.cudnn.benchmark
    tuning += (multiprocessing.get_start_method(allow_none=True),)
    return streams, handlers, tuning, dict(os.environ), list(sys.path), torch.is_grad_enabled()


@first_in_ci(SCRIPTS, count=2)
def test_it_gives_the_command_lines_run_twice_and_leaves_no_trace(script, tmp_path):
    own = {"learning_starts": 40} if script in ("train_dqn", "train_rainbow") else {"rollout": 5}
    own |= {"workers": 1} if script not in ("train_dqn", "train_rainbow", "train_ppo") else {}
    settings = SMALL | own | {"env": "CartPole-v1", "steps": "0.2k"}
    flags = " ".join(f"--{name.replace('_', '-')} {value}" for name, value in settings.items())
    succeed(script, flags, "--run-dir typed")
    torch.set_num_threads(2)
    cv2.setNumThreads(2)
    torch.backends.cudnn.benchmark = False
    multiprocessing.set_start_method(None, force=True)
    before = _state_of_process()
    first, second = (pixelplay.train(script, **settings) for _ in range(2))
    assert _state_of_process() == before
    assert first.folder != second.folder
    for result in (first, second):
        assert same_tensors(weights(result.folder), weights(tmp_path / "typed"))
    assert same_tensors(dict(first.agent.network.state_dict()), weights(first.folder))
    assert first.episodes[0]["score"] == first.episodes[0]["steps"] > 0
    assert first.evaluations[-1]["step"] == first.progress[-1]["step"] == first.agent.step >= 200


def test_on_evaluation_finishes_a_run_and_a_function_is_a_game(run):
    seen = []

    def enough(row):
        seen.append(row)
        return row["step"] >= 32

    def game():
        return Pays(pay=3)

    more = {"eval_every": 16, "eval_env": [lambda: Pays(pay=1)], "run_dir": run}
    result = pixelplay.train("train_ppo", env=game, on_evaluation=enough, **PPO, **more)
    assert [(row["step"], row["mean"]) for row in seen] == [(16, 15), (32, 15)]
    assert [row["mean"] for row in result.held_out] == [5, 5]
    assert (meta(run)["finished"], meta(run)["step"]) == (True, 32)
    assert result.agent.play(1)["mean"] == pixelplay.load(run, env=game).play(1)["mean"] == 15
    with pytest.raises(UsageError, match="was a function in a Python program"):
        pixelplay.load(run)


def test_an_interrupt_saves_and_is_raised(run):
    def interrupt(_):
        signal.raise_signal(signal.SIGINT)

    settings = PPO | {"env": Pays, "eval_every": 16, "run_dir": run, "resume_if_exists": True}
    with pytest.raises(KeyboardInterrupt):
        pixelplay.train("train_ppo", on_evaluation=interrupt, **settings)
    assert (meta(run)["finished"], meta(run)["step"]) == (False, 16)
    steps = [row["step"] for row in pixelplay.train("train_ppo", **settings).evaluations]
    assert steps == [16, 32, 48, 64]


@pytest.mark.parametrize(
    ("script", "settings", "cause"),
    [
        ("train_pop", {}, "Did you mean train_ppo"),
        ("train_ppo", {"gama": 0.9}, "Did you mean gamma"),
        ("train_ppo", {"gamma": 7}, "at most 1"),
        ("train_ppo", {"env": lambda: 3}, "must return a gymnasium.Env"),
        ("train_ppo", {"env": Pays, "env_kwargs": {"pay": print}}, "only literals"),
        ("train_ppo", {"on_evaluation": 475}, "must be a function"),
    ],
)
def test_bad_input_raises_and_makes_nothing(script, settings, cause, tmp_path):
    with pytest.raises(UsageError, match=cause):
        pixelplay.train(script, **settings)
    assert not list(tmp_path.iterdir())


_WITH_WORKERS = """
import gymnasium, pixelplay

class Doubled(gymnasium.RewardWrapper):
    def reward(self, reward):
        return 2 * reward

def game():
    return Doubled(gymnasium.make("CartPole-v1"))

result = pixelplay.train("train_a3c", env=game, workers=2, steps=20_000, eval_episodes=1)
assert {row["worker"] for row in result.episodes} == {0, 1}
assert all(row["score"] == 2 * row["steps"] for row in result.episodes)
"""


@pytest.mark.slow
def test_a_program_with_workers_needs_no_guard(tmp_path):
    (tmp_path / "program.py").write_text(_WITH_WORKERS)
    environment = os.environ | {"PYTHONPATH": str(ROOT)}
    subprocess.run([sys.executable, "program.py"], env=environment, check=True)
    assert len(list(tmp_path.glob("runs/*"))) == 1


@pytest.mark.slow
def test_the_notebook_runs_in_a_kernel_and_so_do_workers(tmp_path, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(ROOT))
    notebook = nbformat.read(ROOT / "examples/first_experiment.ipynb", as_version=4)
    checks = "assert result.evaluations[-1]['mean'] >= 0.9 > result.held_out[-1]['mean']"
    for code in (checks, _WITH_WORKERS):
        notebook.cells.append(nbformat.v4.new_code_cell(code))
    NotebookClient(notebook, timeout=600, resources={"metadata": {"path": tmp_path}}).execute()
    outputs = [output for cell in notebook.cells for output in cell.get("outputs", ())]
    assert any("%|" in output.get("text", "") for output in outputs)
    assert any("image/png" in output.get("data", {}) for output in outputs)


def test_closures_over_other_values_are_other_games():
    def maker(pay):
        return lambda: Pays(pay=pay)

    first, again, other = (GameName.of_function(maker(pay)).hashes() for pay in (1, 1, 100))
    assert first == again != other
