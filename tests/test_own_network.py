"""--network FILE.py:NAME, and starting from another run's weights."""

import shutil

import pytest
import torch
import yaml
from helpers import (
    REPLAY_SCRIPTS,
    ROOT,
    call,
    config,
    every_script,
    first_in_ci,
    meta,
    same_tensors,
    saved_state,
    scores,
    started,
    succeed,
    tiny,
    train,
    weights,
)

import pixelplay

FILE = ROOT / "tests/own_networks.py"
NOISY = f"--network '{FILE}:noisy'"
MEAN = "encoder.own.norm.running_mean"
ATARI = "--preset fast --resolution 12x12 --hidden-size 16 --num-envs 2 --learning-starts 40 "
ATARI += "--replay-size 200 --eval-every 0 --threads 1 --game-processes 0 --device cpu --seed 1"


@every_script
def test_only_an_update_sees_training_mode(script, run, tmp_path):
    own = dict.fromkeys(REPLAY_SCRIPTS, "--double --batch-size 20")
    own["train_r2d2"] = "--sequence 4 --train-every 4"
    own = (own | {"train_async_dqn": "--rollout 5"}).get(script, "")
    train(
        script,
        run,
        f"--network '{FILE}:Telling' {own} --steps 80 --eval-every 1k --eval-episodes 3",
    )
    passes = [line.split() for line in (tmp_path / "modes").read_text().splitlines()]
    training = [int(size) for size, mode in passes if mode == "True"]
    assert set(training) == {24 if script == "train_option_critic" else 20}
    assert len(training) == (10 if script in REPLAY_SCRIPTS else 4)
    assert ["1", "False"] in passes  # the evaluation's
    (tmp_path / "modes").unlink()
    succeed("test_agent", run, "--episodes 1")
    assert "True" not in (tmp_path / "modes").read_text()


@pytest.mark.parametrize("script", ["train_dqn", "train_async_dqn"])
def test_batch_norms_statistics_reach_the_target(script, run):
    train(script, run, f"{NOISY} --steps 192 --target-every 64")
    assert weights(run)[MEAN].any()
    assert same_tensors(saved_state(run)["learner"]["target"], weights(run))


@first_in_ci(["processes", "threads"], "parallel", count=2)
def test_they_pass_through_workers(parallel, run, tmp_path):
    train("train_a3c", run, f"{NOISY} --workers 2 --parallel {parallel} --steps 800")
    assert weights(run)[MEAN].any()
    # Each worker starts from the shared count, so it is more than either made alone.
    assert weights(run)["encoder.own.norm.num_batches_tracked"] >= 15
    assert scores(tmp_path, run, "--greedy") == scores(tmp_path, run, "--greedy")


def test_it_takes_vectors_and_gets_extras_beside_its_features(run):
    succeed(
        "train_a3c",
        NOISY,
        "--env CartPole-v1 --last-actions 1 --workers 1 --steps 80 --run-dir",
        run,
    )
    assert weights(run)["encoder.own.linear.weight"].shape == (16, 4)
    assert weights(run)["policy_head.weight"].shape == (2, 18)


@pytest.mark.parametrize(
    ("name", "named"),
    [
        (f"{FILE}:not_flat", "[B, F]"),
        (f"{FILE}:not_a_module", "torch.nn.Module"),
        (f"{FILE}:wrong_size", "(4, 12, 12)"),
        (f"{FILE}:noisey", "Did you mean noisy"),
        (str(FILE), ":NAME"),
        ("missing.py:make", "no file"),
        ("natur", "Did you mean nature"),
    ],
)
def test_a_bad_network_is_named_before_a_folder_is_made(name, named, tmp_path, capsys):
    assert call("train_dqn", tiny("train_dqn"), f"--network '{name}'") == 2
    assert named in capsys.readouterr().err
    assert not list(tmp_path.iterdir())


def test_a_run_folder_cannot_have_a_network_run(run, tmp_path, capsys):
    train("train_dqn", run, f"{NOISY} --steps 8")
    theirs = tmp_path / "theirs.py"
    theirs.write_text("open('ran', 'w')\n" + FILE.read_text())
    (run / "config.yaml").write_text(yaml.safe_dump(config(run) | {"network": f"{theirs}:noisy"}))
    capsys.readouterr()
    assert call("test_agent", run) == call("train_dqn", "--steps 16 --resume", run) == 2
    assert call("train_dqn", "--config", run / "config.yaml") == 2
    assert capsys.readouterr().err.count("add --network") == 3
    assert not (tmp_path / "ran").exists()
    succeed("test_agent", run, "--episodes 1 --network theirs.py:noisy")
    assert (tmp_path / "ran").exists()


def test_an_edited_network_is_refused_and_the_runs_copy_serves(run, tmp_path, capsys):
    mine = shutil.copy(FILE, tmp_path / "mine.py")
    train("train_dqn", run, "--network mine.py:noisy --steps 80")
    before = scores(tmp_path, run)
    mine.write_text(mine.read_text().replace("tanh", "relu"))
    assert call("test_agent", run) == call("train_dqn", "--steps 160 --resume", run) == 2
    assert capsys.readouterr().err.count("does not give the outputs that were saved") == 2
    kept = f"--network '{run / meta(run)['source']['network']['copy']}:noisy'"
    assert scores(tmp_path, run, kept) == before
    succeed("train_dqn", kept, "--steps 160 --resume", run)


@pytest.mark.parametrize(
    ("script", "flags"), [("train_dqn", ""), ("train_a3c", "--workers 2 --parallel threads")]
)
def test_a_frozen_encoder_stays_as_it_came_from_a_game_with_other_actions(
    script, flags, run, tmp_path, capsys
):
    first = tmp_path / "first"
    train("train_dqn", first, f"{NOISY} --steps 120")
    flags += f" {NOISY} --env boxes --init-from first --freeze encoder --optimizer adamw"
    train(script, run, f"{flags} --weight-decay 0.1 --lr-steps 1M --steps 120")
    head = "action_head" if script == "train_dqn" else "policy_head, value_head"
    assert f"did not fit, and start afresh: {head}." in capsys.readouterr().out
    assert meta(run)["parent"] == {"run": str(first), "step": 120}
    halfway = weights(run)
    shutil.move(first, "gone")  # a resume does not need it
    succeed(script, "--steps 240 --resume", run)
    for name, tensor in weights(run).items():
        if name.startswith("encoder"):
            assert torch.equal(tensor, weights(tmp_path / "gone")[name])
        else:
            assert not torch.equal(tensor, halfway[name])


def test_what_cannot_be_a_start_is_refused(run, tmp_path, capsys):
    train("train_dqn", run, "--steps 8")
    for flags, named in {
        f"--init-from '{run}' --hidden-size 8 --freeze encoder": "encoder.dense.0 would differ",
        f"--init-from '{run}' {NOISY} --env boxes": "none of the weights",
        f"--init-from '{run}' --checkpoint best": "never evaluated",
        "--init-from nowhere": "no run folder",
    }.items():
        assert call("train_dqn", tiny("train_dqn"), flags, "--run-dir new") == 2
        assert named in capsys.readouterr().err
    assert not (tmp_path / "new").exists()


@pytest.mark.parametrize(
    "start", [f"{ATARI} --init-from pong", "--resume pong --checkpoint latest"]
)
def test_another_game_has_its_own_statistics_and_protocol(start, tmp_path):
    succeed("train_dqn", ATARI, "--env Pong --steps 80 --run-dir pong")
    for game in ("Pong", "SpaceInvaders", "ALE/Pong-v5"):
        succeed("train_dqn", start, f"--env {game} --steps 80 --lr 1e-30 --run-dir new/{game}")
    succeed("train_dqn", ATARI, "--env SpaceInvaders --steps 80 --run-dir fresh")
    pong, same, invaders, fresh = (
        pixelplay.load(name).network.encoder
        for name in ("pong", "new/Pong", "new/SpaceInvaders", "fresh")
    )
    assert torch.equal(same.input_mean, pong.input_mean)
    assert torch.equal(invaders.dense[0].weight, pong.dense[0].weight)
    assert (invaders.input_mean - fresh.input_mean).abs().mean() < 1
    assert (invaders.input_mean - pong.input_mean).abs().mean() > 30
    assert config(tmp_path / "new/ALE/Pong-v5")["sticky"] == 0.25


def test_a_view_and_a_parametrised_layer_train_in_processes(run):
    train("train_a3c", run, f"--network '{FILE}:Viewed' --parallel processes --steps 60")
    name = "encoder.own.convolution.weight"
    assert not torch.equal(weights(run)[name], weights(run, "0")[name])


def test_its_file_imports_its_own_neighbour_before_the_suites(tmp_path):
    (tmp_path / "nets").mkdir()
    (tmp_path / "nets/models.py").write_text("from torch.nn import Flatten")
    (tmp_path / "nets/mine.py").write_text("import models\nmake = lambda _: models.Flatten()")
    with started(
        "train_dqn", tiny("train_dqn"), "--network nets/mine.py:make --dry-run"
    ) as process:
        assert process.wait() == 0
