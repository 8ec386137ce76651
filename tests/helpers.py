"""Driving the scripts as a user does, and reading what they leave."""

import contextlib
import csv
import importlib
import json
import shlex
import subprocess
import sys
import time
from pathlib import Path

import psutil
import pytest
import torch
import yaml
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from pixelplay import Episode, GameSettings, Inputs, TensorStep
from pixelplay._run.checkpoints import read_weights
from pixelplay._run.tensor_files import read_tensors
from pixelplay.scripts import envs, train_a3c

CPU = torch.device("cpu")
ROOT = Path(__file__).parents[1]
WORKER_SCRIPTS = ["train_async_dqn", "train_a3c", "train_option_critic"]
REPLAY_SCRIPTS = ["train_dqn", "train_rainbow", "train_r2d2"]
PPO_SCRIPTS = ["train_ppo", "train_rnd"]
FIRST_SCRIPTS = ["train_dqn", *WORKER_SCRIPTS]  # of the first release
SCRIPTS = [*FIRST_SCRIPTS, "train_rainbow", "train_ppo", "train_r2d2", "train_rnd"]
TINY_NETWORK = "--network small --resolution 12x12 --hidden-size 16 --threads 1 --device cpu"
TINY_SEQUENCES = (
    "--sequence 6 --burn-in 2 --lstm-size 16 --dueling-size 16 --batch-size 4 --train-every 8"
)


def first_in_ci(cases, names="script", count=1):
    """For a costly test whose cases share most of their code: `make test-slow` tries the others."""
    rows = [case if isinstance(case, tuple) else (case,) for case in cases[count:]]
    slow = [pytest.param(*row, marks=pytest.mark.slow) for row in rows]
    return pytest.mark.parametrize(names, [*cases[:count], *slow])


# The last two share their plumbing with the others.
every_script = first_in_ci(SCRIPTS, count=6)


def toy(name):
    return f"{ROOT / 'tests' / 'toy_games.py'}:{name}"


def soon(script, replay="--replay-size 200 --learning-starts 40"):
    """Flags that make a script learn from its first few steps, in one process."""
    if script == "train_r2d2":
        return f"{replay} {TINY_SEQUENCES}"
    if script in PPO_SCRIPTS:
        return "--rollout 5 --epochs 1 --minibatches 1"
    return replay if script in REPLAY_SCRIPTS else "--workers 1"


def tiny(script, game="Noise"):
    """Flags for a run that learns from its first few steps and takes a moment."""
    game, own = shlex.quote(toy(game)), soon(script)
    return f"--env {game} {TINY_NETWORK} {own} --num-envs 4 --seed 1 --eval-every 0 --log-every 100"


def _words(parts):
    """Strings are split as a shell would; paths stay whole."""
    return [w for p in parts for w in (shlex.split(p) if isinstance(p, str) else [str(p)])]


def call(script, *parts):
    """Run a script's `main` in this process, and return its exit status."""
    return importlib.import_module(script).main(_words(parts))


def succeed(script, *parts):
    assert call(script, *parts) == 0


def train(script, run, flags):
    succeed(script, tiny(script), flags, "--run-dir", run)


@contextlib.contextmanager
def started(script, *parts):
    """A script in a process group of its own."""
    command = [sys.executable, str(ROOT / f"{script}.py"), *_words(parts)]
    with subprocess.Popen(
        command,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.PIPE,
        text=True,
        start_new_session=True,
    ) as process:
        try:
            yield process
        finally:
            process.kill()


def wait_until(condition, seconds=90):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "timed out"
        time.sleep(0.02)


def descendants(process):
    return psutil.Process(process.pid).children(recursive=True)


def alive(process):
    try:
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def rows(run, name):
    path = run / f"{name}.csv"
    return list(csv.DictReader(path.read_text().splitlines())) if path.exists() else []


def column(run, name, key):
    return [float(row[key]) for row in rows(run, name) if row[key]]


def curve(run, tag):
    return EventAccumulator(str(run / "tensorboard")).Reload().Scalars(tag)


def checkpoints(run):
    return sorted((run / "checkpoints").glob("step-*[0-9]"))


def saved_state(run):
    return read_tensors(checkpoints(run)[-1] / "state.safetensors")


def meta(run):
    return json.loads((run / "meta.json").read_text())


def config(run):
    return yaml.safe_load((run / "config.yaml").read_text())


def weights(run, which="latest"):
    return read_weights(run, which, warn=print)["network"]


def same_tensors(first, second):
    if isinstance(first, dict):
        return first.keys() == second.keys() and all(
            same_tensors(first[k], second[k]) for k in first
        )
    return torch.equal(first, second) if isinstance(first, torch.Tensor) else first == second


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def scores(tmp_path, *parts):
    """The --json report of test_agent.py."""
    succeed("test_agent", "--threads 1", *parts, "--json", tmp_path / "scores.json")
    return json.loads((tmp_path / "scores.json").read_text())


def a3c_loss(network, rollout, settings):
    batch = train_a3c._with_returns(rollout, network, settings, step=0)
    return train_a3c._a3c_loss(network, batch, settings)[0]


def make_games(name, count=1, seed=1, **settings):
    return envs.make(GameSettings(env=name, **settings), count, seed)


def random_inputs(spec, count, seed=0):
    generator = torch.Generator().manual_seed(seed)
    frames = torch.randint(256, (count, *spec.stack_shape), generator=generator, dtype=torch.uint8)
    return Inputs(frames, torch.ones(count, spec.num_extras))


def step_of(rewards, terminal, ended, arrived, inputs=None):
    """A step made by hand, with the episodes that a game would list."""
    rewards, terminal, ended = map(torch.as_tensor, (rewards, terminal, ended))
    episodes = [
        Episode(env, 0, 0, 0, "terminated" if terminal[env] else "truncated")
        for env in ended.nonzero()[:, 0].tolist()
    ]
    return TensorStep(rewards.float(), terminal, ended, arrived, inputs or arrived, episodes)
