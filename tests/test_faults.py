"""Signals, kills, damaged files and a full disk, for every training script."""

import errno
import itertools
import os
import shutil
import signal

import pytest
from helpers import (
    SCRIPTS,
    call,
    checkpoints,
    column,
    curve,
    every_script,
    first_in_ci,
    meta,
    rows,
    same_tensors,
    started,
    succeed,
    tiny,
    train,
    wait_until,
    weights,
)

from pixelplay._run import tensor_files


@first_in_ci(
    [
        ("train_dqn", "the newest chunk"),
        *itertools.product(SCRIPTS, ["weights.safetensors", "state.safetensors", "manifest.json"]),
    ],
    ("script", "part"),
    count=13,
)
def test_a_checkpoint_cut_short_falls_back_and_says_so(script, part, run, capsys):
    train(script, run, "--steps 640 --save-every 320 --log-every 320 --lr-steps 1M")
    path = checkpoints(run)[-1] / part
    os.truncate(path if path.suffix else max(run.glob("checkpoints/replay/*")), 50)
    succeed(script, "--steps 960 --resume", run)
    assert "falling back" in capsys.readouterr().err
    assert meta(run)["resumes"][0]["step"] == 320
    assert column(run, "progress", "step") == [320, 640, 960]


def test_a_missing_replay_is_refilled_before_learning(run, capsys):
    train("train_dqn", run, "--steps 200")
    network = weights(run)
    shutil.rmtree(run / "checkpoints/replay")
    succeed("train_dqn", "--steps 236 --resume", run)
    assert "refills" in capsys.readouterr().err
    assert same_tensors(weights(run), network)
    succeed("train_dqn", "--steps 260 --resume", run)
    assert not same_tensors(weights(run), network)


@every_script
def test_a_full_disk_leaves_the_last_checkpoint_whole(script, run, monkeypatch, capsys):
    def write_until_full(path, content, write=tensor_files.write_atomically):
        if "000960" in str(path.parent) and path.name == "state.safetensors":
            raise OSError(errno.ENOSPC, "No space left on device")
        write(path, content)

    with monkeypatch.context() as patch:
        patch.setattr(tensor_files, "write_atomically", write_until_full)
        flags = "--steps 1280 --save-every 320 --run-dir"
        assert call(script, tiny(script), flags, run) == 1
    assert "No space left" in capsys.readouterr().err
    succeed(script, "--resume", run)
    assert (meta(run)["resumes"][0]["step"], meta(run)["step"]) == (640, 1280)


@every_script
def test_divergence_stops_the_run_and_keeps_the_last_good_checkpoint(script, run, capsys):
    assert call(script, tiny(script), "--steps 20k --lr 1e6 --run-dir", run) == 1
    assert "diverged" in capsys.readouterr().err
    assert all(tensor.isfinite().all() for tensor in weights(run).values())


def test_an_error_in_the_game_saves_first(run):
    with pytest.raises(RuntimeError, match="cartridge"):
        call("train_dqn", tiny("train_dqn", "Faulty"), "--run-dir", run)
    assert (meta(run)["step"], meta(run)["finished"]) == (396, False)


@first_in_ci(SCRIPTS)
@first_in_ci([signal.SIGINT, signal.SIGTERM, signal.SIGUSR1], "number")
def test_a_signal_saves(script, run, number):
    # Options that are chosen at random cannot collapse, which would be warned of.
    own = "--option-epsilon 1" if script == "train_option_critic" else ""
    with started(script, tiny(script), own, "--run-dir", run) as process:
        wait_until(lambda: rows(run, "progress"))
        assert call(script, "--resume", run) == 2  # it is in use
        process.send_signal(number)
        assert process.wait(30) == 128 + number
        assert process.stderr.read() == ""
    assert meta(run)["step"] == column(run, "progress", "step")[-1]


@pytest.mark.slow
@every_script
def test_ctrl_c_works_during_an_endless_evaluation(script, run):
    flags = "--env Breakout --no-fire-reset --eval-every 1M --eval-episodes 10k --steps 320"
    with started(script, tiny(script), flags, "--run-dir", run) as process:
        wait_until(lambda: 320 in column(run, "progress", "step"))
        process.send_signal(signal.SIGINT)
        assert process.wait(30) == 130
    assert (meta(run)["step"], meta(run)["finished"], rows(run, "evaluations")) == (320, False, [])


@first_in_ci(SCRIPTS, count=2)
def test_a_resume_after_sigkill_loses_only_the_steps_since_the_checkpoint(script, run):
    with started(script, tiny(script), "--save-every 1600 --run-dir", run) as process:
        wait_until(lambda: len(rows(run, "progress")) >= 20)
        process.kill()
    saved = int(checkpoints(run)[-1].name.removeprefix("step-"))
    kept = [row for row in rows(run, "episodes")[:-1] if int(row["step"]) <= saved]
    succeed(script, f"--steps {saved + 320} --resume", run)
    assert meta(run)["resumes"][0]["step"] == saved >= 1600
    assert rows(run, "episodes")[: len(kept)] == kept
    assert len(rows(run, "episodes")) == meta(run)["episodes"]
    steps = column(run, "progress", "step")
    assert steps == sorted(set(steps)) == [point.step for point in curve(run, "train/lr")]


def test_half_written_weights_go_at_the_next_save(run):
    train("train_dqn", run, "--steps 320 --eval-every 0")
    for name in ("best", "kept-000000000330"):
        (run / f"checkpoints/{name}.safetensors.partial").write_bytes(b"cut short")
    succeed("train_dqn", "--steps 400 --resume", run)
    assert not list(run.rglob("*.partial"))
