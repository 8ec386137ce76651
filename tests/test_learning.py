"""Seeded runs that must really learn."""

import numpy as np
import pytest
from helpers import (
    TINY_NETWORK,
    WORKER_SCRIPTS,
    column,
    every_script,
    first_in_ci,
    scores,
    succeed,
    toy,
)

COMMON = "--seed 1 --threads 1 --device cpu --eval-every 0"
REPLAY = "--learning-starts 50 --replay-size 500 --target-every 20 --n-step 2"


@pytest.mark.slow
@every_script
@pytest.mark.parametrize("seed", range(1, 6))
def test_fast_solves_cartpole(script, seed, run):
    flags = f"--env CartPole-v1 --preset fast --seed {seed} --eval-every 1M --eval-episodes 20"
    succeed(script, COMMON, flags, "--workers 1" * (script in WORKER_SCRIPTS), "--run-dir", run)
    assert column(run, "evaluations", "mean")[-1] >= 475


@first_in_ci(
    [
        ("train_dqn", REPLAY),
        ("train_async_dqn", "--workers 1 --rollout 3 --target-every 20"),
        ("train_a3c", "--workers 1 --rollout 3"),
        ("train_option_critic", "--workers 1 --rollout 3 --preset fast --no-normalize-rewards"),
        ("train_ppo", "--rollout 3 --minibatches 1"),
        ("train_rainbow", f"{REPLAY} --head scalar"),
        ("train_rainbow", f"{REPLAY} --head c51 --value-min -5 --value-max 20"),
        ("train_rainbow", f"{REPLAY} --head quantile --quantiles 4"),
        ("train_rainbow", f"{REPLAY} --head iqn --quantiles 4"),
        ("train_rnd", "--rollout 3 --minibatches 1"),
        ("train_dqn", f"{REPLAY} --game-groups 2"),
        ("train_ppo", "--rollout 3 --minibatches 1 --game-groups 2"),
    ],
    ("script", "own"),
    count=5,
)
def test_a_time_limit_is_bootstrapped(script, own, run, tmp_path):
    """B is worth 10. Reading on into the next episode gives 5.3, and calling the cut death 1."""
    flags = "--gamma 0.9 --frame-stack 1 --frame-skip 1 --num-envs 2 --steps 4000"
    optimizer = "--optimizer adam --lr 0.01 --lr-end-fraction 0.01"
    succeed(script, COMMON, TINY_NETWORK, own, flags, optimizer, f"--env '{toy('TimeLimit')}'",
            "--run-dir", run)  # fmt: skip
    succeed("test_agent", run, "--episodes 1 --trace trace.npz")
    assert np.load(tmp_path / "trace.npz")["values"] == pytest.approx([9, 10], abs=0.4)


@first_in_ci(["train_a3c", "train_async_dqn", "train_ppo"], count=2)
def test_only_the_lstm_remembers_a_cue(script, tmp_path):
    flags = "--preset fast --hidden-size 32 --lstm-size 32 --lr 5e-3 --steps 16k "
    flags += "--rollout 8" if script == "train_ppo" else "--workers 1"
    means = {}
    for memory in ("--lstm", "--no-lstm"):
        run = tmp_path / memory.strip("-")
        succeed(script, COMMON, flags, memory, f"--env '{toy('Recall')}' --run-dir", run)
        means[memory] = scores(tmp_path, run, "--episodes 200 --greedy")["mean"]
    assert means["--lstm"] == 1
    assert means["--no-lstm"] < 0.62


@pytest.mark.slow
def test_the_demo_recipe_learns_doom(run, tmp_path):
    succeed("train_dqn", COMMON, "--env doom:basic --preset fast --steps 50k --run-dir", run)
    assert scores(tmp_path, run, "--episodes 100")["mean"] >= 60
