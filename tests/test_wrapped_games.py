"""A score is the game's own, and an agent is tested on what it was trained on."""

import json
import os
import random
import sys
import types

import av
import numpy as np
import onnx
import pytest
from helpers import (
    ROOT,
    SCRIPTS,
    call,
    column,
    first_in_ci,
    make_games,
    meta,
    rows,
    same_tensors,
    scores,
    soon,
    succeed,
    weights,
)

import pixelplay
from pixelplay._run.checkpoints import read_weights

GAMES = ROOT / "tests/awkward_games.py"


def short(script, game, steps=200):
    quiet = "--preset fast --seed 1 --threads 1 --device cpu --eval-every 0 --num-envs 4"
    return f"{quiet} {soon(script)} --env '{GAMES}:{game}' --steps {steps}"


def played(game, tmp_path, flags="--episodes 2"):
    name = game if "-v" in game else f"'{GAMES}:{game}'"
    return scores(tmp_path, f"--policy noop --env {name}", flags)["episodes"]


@pytest.mark.parametrize(
    ("game", "score", "steps"),
    [
        ("normalised_rewards", 60, 20),
        ("recorded_above_normalising", 60, 20),
        ("clipped", 60, 20),
        ("clipped_lives", 60, 20),
        ("ended_early", 30, 10),
        ("RecordedInside", 60, 20),
    ],
)
def test_a_score_is_from_beneath_the_wrappers(game, score, steps, tmp_path):
    assert [(each["score"], each["steps"]) for each in played(game, tmp_path)] == [
        (score, steps)
    ] * 2


def test_the_wrappers_rewards_and_lives_are_what_is_learned_from():
    with make_games(f"{GAMES}:clipped_lives") as games:
        steps = [games.step(np.array([0])) for _ in range(20)]
    assert {(step.rewards[0], step.raw_rewards[0]) for step in steps} == {(1, 3)}
    assert [t for t, step in enumerate(steps, 1) if step.terminal[0]] == [5, 10, 15, 20]
    assert [t for t, step in enumerate(steps, 1) if step.ended[0]] == [20]


@first_in_ci(SCRIPTS)
def test_training_logs_the_games_own_scores(script, run):
    flags = "--eval-every 1M --eval-episodes 2 --run-dir"
    succeed(script, short(script, "normalised_rewards"), flags, run)
    assert {*column(run, "episodes", "score"), *column(run, "evaluations", "mean")} == {60}


def readings(agent):
    """What the network is shown of the gauge's two readings, at an episode's start and end."""
    seen = set()
    with agent.make_env() as env:
        for seed in range(8):
            seen.add(float(env.reset(seed=seed)[0][0]))
            seen.add(float([env.step(0)[0] for _ in range(20)][-1][0]))
    return sorted(seen)


@first_in_ci(
    [
        ("train_ppo", ""),
        ("train_dqn", "--game-processes 2"),
        ("train_rainbow", "--isolate-games --num-envs 2"),
        ("train_a3c", "--workers 2"),
        ("train_async_dqn", "--workers 2 --parallel threads"),
        ("train_option_critic", ""),
    ],
    ("script", "flags"),
)
def test_a_normalisers_statistics_are_saved_held_still_and_resumed(script, flags, run):
    succeed(script, short(script, "normalised_observations", 1200), flags, "--run-dir", run)
    count, mean, variance = read_weights(run, "latest", print)["statistics"]["observation"].ravel()
    assert (mean, variance**0.5) == (pytest.approx(500, abs=90), pytest.approx(200, abs=25))
    assert count > 1000  # of every worker
    expected = [float((reading - mean) / variance**0.5) for reading in (300, 700)]
    assert readings(pixelplay.load(run)) == pytest.approx(expected, abs=1e-4)

    before = meta(run)["step"]
    succeed(script, f"--steps {before + 200} --resume", run)
    later = read_weights(run, "latest", print)["statistics"]
    played = meta(run)["step"] - before  # and each reset shows one more observation
    assert played <= later["observation"][0] - count < 1.2 * played
    assert later["reward"][0] > 500


@pytest.mark.slow
def test_an_agent_on_normalised_observations_is_evaluated_as_it_trained(run, tmp_path):
    flags = "--preset fast --seed 1 --threads 1 --steps 30k --eval-episodes 30 --run-dir"
    succeed("train_ppo", f"--env '{GAMES}:normalised_observations'", flags, run)
    assert column(run, "evaluations", "mean")[-1] >= 19.5
    assert scores(tmp_path, run, "--checkpoint best --greedy")["mean"] == 20

    succeed("test_agent", run, "--export a.onnx")
    saved = read_weights(run, "latest", print)["statistics"]["observation"]
    metadata = {each.key: each.value for each in onnx.load("a.onnx").metadata_props}
    found = [json.loads(metadata[f"observation_{name}"]) for name in ("mean", "var")]
    assert found == saved[1:].tolist()


@pytest.mark.parametrize("game", ["wrapped_mask_method", "MaskProperty", "MaskAfterReset"])
@first_in_ci(SCRIPTS)
def test_a_mask_is_found_wherever_games_keep_it(script, game, run, tmp_path):
    """These games raise on an illegal action."""
    succeed(script, short(script, game), "--run-dir", run)
    assert pixelplay.load(run).network.spec.masked
    assert len(scores(tmp_path, run, "--epsilon 1 --episodes 3")["episodes"]) == 3


@first_in_ci(
    [
        *((script, "") for script in SCRIPTS),
        ("train_dqn", "--game-processes 2"),
        ("train_dqn", "--isolate-games --num-envs 2"),
        ("train_a3c", "--parallel processes"),
    ],
    ("script", "flags"),
)
def test_a_game_that_draws_from_global_streams_repeats(script, flags, tmp_path):
    first, second = tmp_path / "a", tmp_path / "b"
    for run, more in ((first, ""), (second, "--eval-every 100 --eval-episodes 1")):
        random.seed()
        np.random.seed()
        succeed(script, short(script, "GlobalRandom", 300), flags, more, "--run-dir", run)
    assert column(first, "episodes", "score") == column(second, "episodes", "score")
    assert len(set(column(first, "episodes", "score"))) > 10
    assert same_tensors(weights(first), weights(second))
    tests = [scores(tmp_path, first, f"--episodes 2 --seed {seed}")["mean"] for seed in (1, 1, 2)]
    assert tests[0] == tests[1] != tests[2]


def test_recording_a_game_that_draws_as_it_renders_does_not_change_it(tmp_path):
    plain, recorded = (
        played("Sparkling", tmp_path, f"--episodes 1 {v}") for v in ("", "--video a.gif")
    )
    assert plain == recorded


def test_a_mask_of_other_actions_than_the_agents_is_not_obeyed(tmp_path, capsys):
    assert played("fewer_actions", tmp_path)
    assert "a wrapper above it changes the actions" in capsys.readouterr().err


def test_a_run_that_logged_normalised_scores_says_so_and_keeps_its_best(run, capsys):
    flags = "--eval-every 1M --eval-episodes 1 --run-dir"
    succeed("train_dqn", short("train_dqn", "normalised_rewards", 40), flags, run)
    facts = json.loads((run / "meta.json").read_text())
    del facts["game"]["scored_beneath"]  # as 0.1.0 wrote it
    (run / "meta.json").write_text(json.dumps(facts))
    succeed("train_dqn", "--steps 48 --eval-every 0 --resume", run)
    assert "may not compare" in capsys.readouterr().err
    assert [path.name for path in run.glob("checkpoints/*.safetensors")] == [
        f"kept-{40:012d}.safetensors"
    ]


def test_a_loaded_game_leaves_the_programs_global_streams_alone():
    agent = pixelplay.Agent.baseline("noop", pixelplay.GameSettings(env=f"{GAMES}:GlobalRandom"))
    before, rewards = (random.getstate(), np.random.get_state()[1].tolist()), []
    with agent.make_env() as env:
        for _ in range(2):
            env.reset(seed=1)
            rewards.append(env.step(0)[1])
    assert rewards[0] == rewards[1]
    assert (random.getstate(), np.random.get_state()[1].tolist()) == before


def test_a_timeout_under_vizdooms_wrapper_is_truncated_at_a_real_screen():
    with make_games("VizdoomBasic-v1") as games:
        steps = [games.step(np.array([0])) for _ in range(75)]
    assert steps[-1].episodes == [(0, -300, 75, 300, "truncated", {})]
    assert not steps[-1].terminal[0]
    assert steps[-1].arrived.stack[0, -1].mean() > 10


@pytest.mark.parametrize(("game", "rate"), [("NoMetadata", 30), ("OldMetadata", 60)])
def test_a_video_has_the_games_rate_whatever_its_metadata(game, rate):
    succeed("test_agent", f"--policy random --env '{GAMES}:{game}' --video a.mp4")
    with av.open("a.mp4") as video:
        assert video.streams.video[0].average_rate == rate


@pytest.fixture
def old_gym(monkeypatch):
    """As much of the old package as tells its games apart."""
    gym = types.ModuleType("gym")
    gym.__spec__, gym.__version__ = os.__spec__, "0.21.0"
    gym.Env = type("Env", (), {"__module__": "gym.core", "reset": lambda self: 0})
    gym.spec, gym.error = {"Mario-v0": None}.__getitem__, types.SimpleNamespace(Error=KeyError)
    monkeypatch.setitem(sys.modules, "gym", gym)


@pytest.mark.usefixtures("old_gym")
@pytest.mark.parametrize(
    ("game", "argument"), [("old.py:Game", "env=game"), ("Mario-v0", "env=gym.make('Mario-v0')")]
)
def test_a_game_of_the_old_gym_is_named_with_its_conversion(game, argument, tmp_path, capsys):
    (tmp_path / "old.py").write_text("import gym\nclass Game(gym.Env): pass\n")
    assert call("train_dqn", "--dry-run --env", game) == 2
    assert f"shimmy.GymV21CompatibilityV0({argument})" in capsys.readouterr().err


@pytest.mark.parametrize("how", ["--dry-run", "--run-dir run"])
@pytest.mark.parametrize("game", ["Dark", "DarkBesideNumbers", "Sides"])
def test_an_observation_that_never_changes_is_warned_of(game, how, capsys):
    succeed("train_ppo", short("train_ppo", game, 20), "--resolution 12x12", how)
    assert ("never changes" in capsys.readouterr().err) == (game != "Sides")


def test_a_stuck_agents_evaluation_is_cut_and_says_why(run, capsys):
    flags = "--env CliffWalking-v1 --eval-every 1M --eval-episodes 1 --eval-epsilon 0 --run-dir"
    succeed("train_dqn", short("train_dqn", "Sides", 20), flags, run)
    assert sum(int(row["count"]) for row in rows(run, "actions")) < 5100
    assert "the agent was stuck" in capsys.readouterr().err


@first_in_ci(
    [
        ("LongWalk", "", 5500, "terminated"),
        ("Treadmill", "", 5005, "truncated"),
        ("RarePay", "", 11_000, "terminated"),
        ("Treadmill", "--max-episode-frames 5500", 5500, "truncated"),
        ("Drift", "", 20_000, "truncated"),
    ],
    ("game", "flags", "steps", "end"),
)
def test_only_an_agent_that_is_stuck_is_cut(game, flags, steps, end, tmp_path):
    (episode,) = played(game, tmp_path, f"--episodes 1 {flags}")
    assert (episode["steps"], episode["end"]) == (pytest.approx(steps, abs=10), end)
