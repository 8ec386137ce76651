"""A plain command learns a vector game, whatever the size of its rewards."""

import numpy as np
import pytest
import torch
from helpers import (
    CPU,
    ROOT,
    SCRIPTS,
    WORKER_SCRIPTS,
    column,
    config,
    first_in_ci,
    same_tensors,
    soon,
    step_of,
    succeed,
    weights,
)

import pixelplay
from pixelplay import GameSpec, Inputs
from pixelplay._run.checkpoints import read_weights
from pixelplay.scripts import envs, replay, train_ppo

GAMES = ROOT / "tests/awkward_games.py"
QUIET = "--seed 1 --threads 1 --device cpu"


def short(script, game, steps):
    own = soon(script, "--replay-size 1k --learning-starts 100")
    return f"{QUIET} {own} --env '{GAMES}:{game}' --num-envs 4 --steps {steps} --eval-every 0"


@first_in_ci(["train_dqn", "train_ppo", *sorted({*SCRIPTS} - {"train_dqn", "train_ppo"})], count=2)
def test_the_size_of_rewards_changes_nothing_that_is_learned(script, tmp_path):
    """The factors are powers of two, so even the rounding is the same, also across a resume."""
    runs = [tmp_path / game for game in ("Vector", "small_pay", "large_pay")]
    for run in runs:
        asked = "--normalize-rewards" * (script == "train_rainbow")
        succeed(script, short(script, run.name, 200), asked, "--lr-steps 400 --run-dir", run)
        succeed(script, "--steps 400 --resume", run)
    assert all(same_tensors(weights(runs[0]), weights(run)) for run in runs[1:])
    assert read_weights(runs[0], "latest", print)["reward_unit"][0] >= 400
    units = np.array([pixelplay.load(run).reward_unit for run in runs])
    assert (units / units[0]).tolist() == [1, 1 / 1024, 1024]
    assert column(runs[0], "progress", "reward_unit")[-1] == pytest.approx(units[0])
    assert set(column(runs[2], "episodes", "score")) <= set(range(0, 21 * 1024, 1024))


def test_the_unit_is_the_returns_standard_deviation_or_the_largest_reward():
    settings = train_ppo.Settings(env=f"{GAMES}:Steady", num_envs=2, gamma=0.9)
    with envs.make_for_training(settings, [1]) as games:
        steps = [games.step(np.array([0, 0])) for _ in range(40)]
    returns = [3 * (1 - 0.9**t) / 0.1 for t in range(1, 21)]
    assert (steps[0].reward_unit, steps[0].rewards.tolist()) == (3, [1, 1])
    assert steps[-1].reward_unit == pytest.approx(np.std(returns))
    assert steps[-1].rewards == pytest.approx(3 / np.std(returns))


def test_a_replay_gives_old_rewards_in_the_newest_unit_also_when_resumed():
    spec, state = GameSpec((1,), 1, 0, 2), Inputs(torch.zeros(1, 1), torch.zeros(1, 0))
    buffer, resumed = (replay.ReplayBuffer(spec, 50, 1, CPU) for _ in range(2))
    buffer.begin(state)
    for unit in (1.0, 2.0, 4.0, 8.0):
        step = step_of([4 / unit], [False], [False], state)._replace(reward_unit=unit)
        buffer.add(torch.tensor([0]), step)
    resumed.write_slots(0, buffer.read_slots(0, buffer.slots_written))
    resumed.load_state_dict(buffer.state_dict())
    for each in (buffer, resumed):
        assert set(each.sample(30, 1, 0.9).returns.tolist()) == {0.5}


@pytest.mark.parametrize("flag", ["--reward-scale 0.5", "--reward-clip", "--no-normalize-rewards"])
def test_a_scale_of_the_users_takes_its_place(flag, capsys):
    succeed("train_ppo", "--env CartPole-v1 --print-config", flag)
    assert "\nnormalize_rewards: false\n" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("game", "flags", "preset"),
    [
        ("Vector", "", "fast"),
        ("Planes", "", "fast"),
        ("Vector", "--preset none", None),
        ("Sides", "", None),
    ],
)
def test_a_game_without_pictures_gets_fast_and_says_so(game, flags, preset, run, capsys):
    succeed("train_ppo", short("train_ppo", game, 20), flags, "--lr-steps 99 --run-dir", run)
    assert ("--preset none gives the classic" in capsys.readouterr().out) == bool(preset)
    succeed("train_ppo", "--steps 40 --resume", run)
    assert config(run)["preset"] == preset
    if not flags:
        assert train_ppo.Settings(env=f"{GAMES}:{game}").preset == preset


def last_score(script, flags, run):
    workers = "--workers 1" * (script in WORKER_SCRIPTS)
    succeed(script, QUIET, workers, "--eval-every 10M --eval-episodes 200", flags, "--run-dir", run)
    return column(run, "evaluations", "mean")[-1]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("script", "flags", "least"),
    [
        ("train_dqn", f"--env {GAMES}:large_pay --steps 10k", 19.5 * 1024),
        ("train_ppo", f"--env {GAMES}:large_pay --steps 30k", 19.5 * 1024),
        ("train_ppo", f"--env {GAMES}:LongRecall --lstm --steps 50k", 0.95),
    ],
)
def test_it_learns(script, flags, least, run):
    assert last_score(script, flags, run) >= least
