"""What a resume restores, applies and refuses, for every training script."""

import json

import pytest
import torch
from helpers import (
    SCRIPTS,
    WORKER_SCRIPTS,
    call,
    column,
    config,
    contents,
    every_script,
    meta,
    rows,
    same_tensors,
    saved_state,
    succeed,
    tiny,
    train,
    weights,
)


@pytest.mark.parametrize("script", SCRIPTS)
def test_schedules_carry_on_after_a_resume(script, run):
    explores = "dqn" in script
    epsilon = "--epsilon-end 0.1 --epsilon-steps 640" if explores else ""
    train(script, run, f"--steps 320 --lr-end-fraction 0.5 {epsilon}")
    succeed(script, "--steps 640 --resume", run)
    for row in rows(run, "progress"):
        step = int(row["step"])
        assert float(row["lr"]) == pytest.approx(config(run)["lr"] * max(0.5, 1 - step / 640))
        assert not explores or float(row["epsilon"]) == pytest.approx(1 - 0.9 * step / 640)
    assert meta(run)["step"] == 640


def test_a_resume_restores_everything_that_was_saved(run):
    flags = "--prioritized --center-input --target-every 280 --eval-every 1k --eval-episodes 1"
    train("train_dqn", run, f"--steps 400 {flags}")
    before = saved_state(run)
    network = weights(run)
    assert not same_tensors(network, before["learner"]["target"])
    # One more step with no update in it, so all that learning would change must be as it was.
    succeed("train_dqn", "--steps 404 --learning-starts 1M --resume", run)
    after = saved_state(run)
    assert same_tensors(weights(run), network)
    for part in ("target", "optimizer"):
        assert same_tensors(after["learner"][part], before["learner"][part])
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


@every_script
def test_a_newer_format_is_refused(script, run, capsys):
    train(script, run, "--steps 8")
    (run / "meta.json").write_text(json.dumps(meta(run) | {"format": 99}))
    assert call(script, "--resume", run) == call("test_agent", run) == 2
    assert "format 99" in capsys.readouterr().err


@pytest.mark.parametrize("script", WORKER_SCRIPTS)
def test_a_resume_restores_the_workers_state(script, run):
    target = "--target-every 448" if script == "train_async_dqn" else ""
    train(script, run, f"--steps 640 --optimizer adam --lr-steps 1M {target}")
    before, network = saved_state(run)["learner"], weights(run)
    # One more update, too small to move a weight.
    succeed(script, "--steps 641 --lr 1e-30 --resume", run)
    after = saved_state(run)["learner"]
    torch.testing.assert_close(weights(run), network)
    if target:
        assert same_tensors(after["target"], before["target"])
        assert not same_tensors(after["target"], network)
    for index, statistics in before["optimizer-0"]["adam"].items():
        now = after["optimizer-0"]["adam"][index]
        assert now["step"] == statistics["step"] + 1
        assert (now["exp_avg_sq"] >= 0.998 * statistics["exp_avg_sq"]).all()


@every_script
@pytest.mark.parametrize("name", ["empty", "mistyped"])
def test_a_resume_never_starts_afresh(script, name, tmp_path, capsys):
    (tmp_path / "empty").mkdir()
    assert call(script, "--resume", name) == 2
    assert name in capsys.readouterr().err
    assert list(tmp_path.rglob("*")) == [tmp_path / "empty"]


def _as_a_spreadsheet_saves(path, separator):
    """With a BOM, CRLF, capitals in the header, a column of notes and the newest row first."""
    header, *lines = path.read_text().splitlines()
    lines = [f"{header.title()},Notes", *(f"{line},seen" for line in reversed(lines))]
    path.write_bytes("\r\n".join(lines).replace(",", separator).encode("utf-8-sig"))


@every_script
def test_logs_saved_by_a_spreadsheet_resume(script, run):
    train(script, run, "--steps 320 --lr-steps 1k")
    before = column(run, "progress", "step")
    _as_a_spreadsheet_saves(run / "progress.csv", ",")
    succeed(script, "--steps 640 --resume", run)
    after = column(run, "progress", "step")
    assert (after[: len(before)], after[-1]) == (before, 640)
    assert [row["notes"] for row in rows(run, "progress")].count("seen") == len(before)


def test_a_log_that_cannot_be_read_is_named_and_nothing_changes(run, capsys):
    train("train_dqn", run, "--steps 320")
    _as_a_spreadsheet_saves(run / "progress.csv", ";")
    untouched = contents(run)
    assert call("train_dqn", "--steps 640 --resume", run) == 2
    assert "progress.csv has semicolons" in capsys.readouterr().err
    assert contents(run) == untouched


def test_the_clock_of_an_extended_run_counts_its_last_evaluation(run):
    train("train_dqn", run, "--steps 100 --eval-every 100 --eval-episodes 1")
    log, seconds = run / "evaluations.csv", rows(run, "evaluations")[0]["seconds"]
    log.write_text(log.read_text().replace(f"100,{seconds},", "100,5000,"))  # as if it were long
    succeed("train_dqn", "--steps 200 --resume", run)
    first, second = column(run, "evaluations", "seconds")
    assert 5000 == first < column(run, "progress", "seconds")[-1] <= second
