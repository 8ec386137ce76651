"""The run folder, seeds and resuming, for every training script."""

import errno
import json
import os
import shutil
import signal

import pytest
from helpers import (
    SCRIPTS,
    call,
    column,
    config,
    contents,
    meta,
    rows,
    same_tensors,
    started,
    succeed,
    tiny,
    wait_until,
    weights,
)
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from pixelplay._run import tensor_files
from pixelplay._run.tensor_files import read_tensors

every_script = pytest.mark.parametrize("script", SCRIPTS)


def train(script, run, flags):
    succeed(script, tiny(script), flags, "--run-dir", run)


def checkpoints(run):
    return sorted((run / "checkpoints").glob("step-*[0-9]"))


def curve(run, tag):
    return EventAccumulator(str(run / "tensorboard")).Reload().Scalars(tag)


@every_script
def test_the_run_folder(script, run, capsys):
    train(script, run, "--steps 640 --eval-every 320 --eval-episodes 3 --keep-every 320")
    first_lines = "\n".join(capsys.readouterr().out.splitlines()[:5])
    assert all(word in first_lines for word in ("preset", "protocol", "cpu", str(run)))
    assert (
        meta(run).items() >= {"format": 1, "script": script, "step": 640, "finished": True}.items()
    )
    assert not config(run).keys() & {"run_dir", "resume", "test", "max_minutes"}
    for name, header in {
        "episodes": "step,seconds,worker,score,steps,frames,end",
        "progress": "step,seconds,steps_per_second,lr,",
        "evaluations": "step,seconds,episodes,mean,std,min,max",
    }.items():
        assert (run / f"{name}.csv").read_text().startswith(header)
    assert column(run, "evaluations", "step") == [320, 640]
    assert [point.step for point in curve(run, "train/lr")] == column(run, "progress", "step")
    assert column(run, "progress", "step")[-1] == 640
    assert len(checkpoints(run)) == 2
    best = max(reversed(rows(run, "evaluations")), key=lambda row: float(row["mean"]))
    assert same_tensors(weights(run, "best"), weights(run, best["step"]))
    histograms = EventAccumulator(str(run / "tensorboard"), {"histograms": 0}).Reload()
    counted = sum(
        event.histogram_value.num for event in histograms.Histograms("evaluation/actions")
    )
    assert counted == sum(column(run, "actions", "count")) > 0


@every_script
def test_a_seed_repeats_whatever_is_evaluated(script, tmp_path):
    variants = ["", "--eval-every 128 --eval-episodes 2", "--seed 2"]
    plain, evaluated, other = runs = [tmp_path / name for name in "abc"]
    for run, flags in zip(runs, variants, strict=True):
        train(script, run, f"--steps 400 --center-input {flags}")
    assert same_tensors(weights(plain), weights(evaluated))
    assert column(plain, "episodes", "score") == column(evaluated, "episodes", "score")
    assert column(plain, "episodes", "score") != column(other, "episodes", "score")


def test_an_automatic_seed_is_recorded_and_the_config_repeats_the_run(tmp_path):
    succeed("train_dqn", tiny("train_dqn").replace("--seed 1", ""), "--steps 200")
    (first,) = (tmp_path / "runs").iterdir()
    succeed("train_dqn", "--threads 1 --config", first / "config.yaml")
    (second,) = set((tmp_path / "runs").iterdir()) - {first}
    assert same_tensors(weights(first), weights(second))


@pytest.mark.parametrize("script", ["train_dqn", "train_async_dqn"])
def test_schedules_carry_on_after_a_resume(script, run):
    train(script, run, "--steps 320 --epsilon-end 0.1 --epsilon-steps 640 --lr-end-fraction 0.5")
    succeed(script, "--steps 640 --resume", run)
    for row in rows(run, "progress"):
        step = int(row["step"])
        assert float(row["epsilon"]) == pytest.approx(1 - 0.9 * step / 640)
        assert float(row["lr"]) == pytest.approx(config(run)["lr"] * max(0.5, 1 - step / 640))
    assert meta(run)["step"] == 640


def test_a_resume_restores_everything_that_was_saved(run):
    flags = "--prioritized --center-input --target-every 280 --eval-every 1k --eval-episodes 1"
    train("train_dqn", run, f"--steps 400 {flags}")
    before = read_tensors(checkpoints(run)[-1] / "state.safetensors")
    network = weights(run)
    assert not same_tensors(network, before["learner"]["target"])
    # One more step with no update in it, so all that learning would change must be as it was.
    succeed("train_dqn", "--steps 404 --learning-starts 1M --resume", run)
    after = read_tensors(checkpoints(run)[-1] / "state.safetensors")
    assert same_tensors(weights(run), network)
    for part in ("target", "optimizer"):
        assert same_tensors(after["learner"][part], before["learner"][part])
    assert after["learner"]["rng"]["state"]["inc"] == before["learner"]["rng"]["state"]["inc"]
    assert after["replay"]["transitions_added"] == 404
    dropped = after["replay"]["slots_written"] - before["replay"]["slots_written"]
    kept = before["replay"]["priorities"][dropped:]
    assert same_tensors(after["replay"]["priorities"][: len(kept)], kept)
    first, second = column(run, "evaluations", "mean_q")
    assert first == second


@every_script
def test_flags_on_resume(script, run, capsys):
    train(script, run, "--steps 320 --lr-end-fraction 1")
    untouched = contents(run)
    succeed(script, "--resume", run)  # finished already
    for flags in ("--env Pong", "--num-envs 5", "--network nips", "--lrr 1", "--run-dir other"):
        assert call(script, flags, "--steps 640 --resume", run) == 2
    assert call(script, tiny(script), "--run-dir", run) == 2
    assert contents(run) == untouched

    succeed(script, "--steps 640 --lr 0.003 --optimizer radam --resume-if-exists --run-dir", run)
    assert column(run, "progress", "lr")[-1] == config(run)["lr"] == 0.003
    assert meta(run)["resumes"][0]["changed"]["lr"]["to"] == 0.003


def test_what_a_preset_has_gained_does_not_reach_an_older_run(run):
    train("train_a3c", run, "--steps 100 --preset fast")
    lines = (run / "config.yaml").read_text().splitlines()
    (run / "config.yaml").write_text("\n".join(x for x in lines if "center_policy" not in x))
    succeed("train_a3c", "--steps 200 --resume", run)
    assert config(run)["center_policy_gradient"] is False


def test_a_learning_rate_that_has_reached_zero_is_refused(run, capsys):
    train("train_a3c", run, "--steps 100")
    assert call("train_a3c", "--steps 200 --resume", run) == 2
    assert "--lr-steps" in capsys.readouterr().err
    succeed("train_a3c", "--steps 200 --lr-steps 400 --resume", run)
    assert column(run, "progress", "lr")[-1] == pytest.approx(3.5e-4)


@every_script
def test_a_budget_in_episodes(script, run):
    train(script, run, "--episodes 20")
    assert 20 <= len(rows(run, "episodes")) < 30
    assert meta(run)["finished"]


def test_a_new_run_from_kept_weights(run, tmp_path):
    train("train_dqn", run, "--steps 600 --keep-every 200 --save-every 100")
    new, untouched = tmp_path / "new", contents(run)
    succeed("train_dqn", "--resume", run, "--checkpoint 200 --steps 8 --run-dir", new)
    assert same_tensors(weights(new), weights(run, "200"))
    assert (meta(new)["step"], contents(run)) == (8, untouched)


@every_script
def test_a_moved_folder_tests_and_resumes(script, run, tmp_path):
    train(script, run, "--steps 320 --lr-steps 1k")
    moved = run.rename(tmp_path / "mes expériences 1")
    succeed("test_agent", moved, "--episodes 1")
    succeed(script, "--steps 640 --resume", moved)
    assert meta(moved)["step"] == 640


def test_a_newer_format_is_refused(run, capsys):
    train("train_dqn", run, "--steps 8")
    (run / "meta.json").write_text(json.dumps(meta(run) | {"format": 99}))
    assert call("train_dqn", "--resume", run) == call("test_agent", run) == 2
    assert "format 99" in capsys.readouterr().err


@pytest.mark.parametrize(
    "part", ["weights.safetensors", "state.safetensors", "manifest.json", None]
)
def test_a_checkpoint_cut_short_falls_back_and_says_so(run, capsys, part):
    train("train_dqn", run, "--steps 600 --save-every 100")
    chunk = max((run / "checkpoints/replay").iterdir())
    os.truncate(checkpoints(run)[-1] / part if part else chunk, 50)
    succeed("train_dqn", "--steps 700 --resume", run)
    assert "falling back" in capsys.readouterr().err
    assert meta(run)["resumes"][0]["step"] == 500
    assert column(run, "progress", "step") == list(range(100, 800, 100))


def test_a_missing_replay_is_refilled_before_learning(run, capsys):
    train("train_dqn", run, "--steps 200")
    network = weights(run)
    shutil.rmtree(run / "checkpoints/replay")
    succeed("train_dqn", "--steps 236 --resume", run)
    assert "refills" in capsys.readouterr().err
    assert same_tensors(weights(run), network)
    succeed("train_dqn", "--steps 260 --resume", run)
    assert not same_tensors(weights(run), network)


def test_chunks_that_left_the_ring_are_deleted(run):
    train("train_dqn", run, "--steps 2000 --save-every 100")
    assert len(list((run / "checkpoints/replay").iterdir())) <= 4


def test_a_full_disk_leaves_the_last_checkpoint_whole(run, monkeypatch, capsys):
    def write_until_full(path, content, write=tensor_files.write_atomically):
        if "000300" in str(path.parent) and path.name == "state.safetensors":
            raise OSError(errno.ENOSPC, "No space left on device")
        write(path, content)

    with monkeypatch.context() as patch:
        patch.setattr(tensor_files, "write_atomically", write_until_full)
        flags = "--steps 500 --save-every 100 --run-dir"
        assert call("train_dqn", tiny("train_dqn"), flags, run) == 1
    assert "No space left" in capsys.readouterr().err
    succeed("train_dqn", "--resume", run)
    assert (meta(run)["resumes"][0]["step"], meta(run)["step"]) == (200, 500)


@every_script
def test_divergence_stops_the_run_and_keeps_the_last_good_checkpoint(script, run, capsys):
    assert call(script, tiny(script), "--steps 20k --lr 1e6 --run-dir", run) == 1
    assert "diverged" in capsys.readouterr().err
    assert all(tensor.isfinite().all() for tensor in weights(run).values())


def test_an_error_in_the_game_saves_first(run):
    with pytest.raises(RuntimeError, match="cartridge"):
        call("train_dqn", tiny("train_dqn", "Faulty"), "--run-dir", run)
    assert (meta(run)["step"], meta(run)["finished"]) == (396, False)


@every_script
def test_max_minutes_saves_and_exits_0(script, run):
    train(script, run, "--max-minutes 0.02")
    assert not meta(run)["finished"]
    assert [meta(run)["step"]] == (column(run, "progress", "step")[-1:] or [0])


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGUSR1])
def test_a_signal_saves(run, number):
    with started("train_dqn", tiny("train_dqn"), "--run-dir", run) as process:
        wait_until(lambda: rows(run, "progress"))
        assert call("train_dqn", "--resume", run) == 2  # it is in use
        process.send_signal(number)
        assert process.wait(30) == 128 + number
        assert process.stderr.read() == ""
    assert meta(run)["step"] == column(run, "progress", "step")[-1]


def test_ctrl_c_works_during_an_endless_evaluation(run):
    flags = "--env Breakout --no-fire-reset --eval-epsilon 0 --eval-episodes 10k --steps 8"
    with started("train_dqn", flags, "--num-envs 4 --replay-size 100 --run-dir", run) as process:
        wait_until(lambda: rows(run, "progress"))
        process.send_signal(signal.SIGINT)
        assert process.wait(30) == 130
    assert (meta(run)["step"], meta(run)["finished"], rows(run, "evaluations")) == (8, False, [])


@every_script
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
