"""The run folder, seeds, scores and budgets, for every training script."""

import os
from collections import Counter
from datetime import datetime
from unittest.mock import Mock

import pytest
from helpers import (
    SCRIPTS,
    checkpoints,
    column,
    config,
    curve,
    every_script,
    meta,
    rows,
    same_tensors,
    succeed,
    tiny,
    train,
    weights,
)
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from pixelplay._run import folder

Q_LEARNERS = ("train_dqn", "train_async_dqn", "train_rainbow", "train_r2d2")


@every_script
def test_the_run_folder(script, run, capsys):
    train(script, run, "--steps 640 --eval-every 320 --eval-episodes 3 --keep-every 320")
    first_lines = "\n".join(capsys.readouterr().out.splitlines()[:6])
    assert all(word in first_lines for word in ("preset", "protocol", "cpu", str(run)))
    assert (
        meta(run).items() >= {"format": 2, "script": script, "step": 640, "finished": True}.items()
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
    assert min(column(run, "progress", "grad_norm")) > 0
    assert bool(rows(run, "progress")[-1].get("td_error")) == (script in Q_LEARNERS)
    assert len(checkpoints(run)) == 2
    best = max(reversed(rows(run, "evaluations")), key=lambda row: float(row["mean"]))
    assert same_tensors(weights(run, "best"), weights(run, best["step"]))
    histograms = EventAccumulator(str(run / "tensorboard"), {"histograms": 0}).Reload()
    counted = sum(
        event.histogram_value.num for event in histograms.Histograms("evaluation/actions")
    )
    assert counted == sum(column(run, "actions", "count")) > 0


@pytest.mark.parametrize("script", SCRIPTS)
def test_a_seed_repeats_whatever_is_evaluated(script, tmp_path):
    variants = ["", "--eval-every 128 --eval-episodes 2", "--seed 2"]
    plain, evaluated, other = runs = [tmp_path / name for name in "abc"]
    for run, flags in zip(runs, variants, strict=True):
        train(script, run, f"--steps 400 --center-input {flags}")
    assert same_tensors(weights(plain), weights(evaluated))
    assert column(plain, "episodes", "score") == column(evaluated, "episodes", "score")
    assert column(plain, "episodes", "score") != column(other, "episodes", "score")


@every_script
def test_an_automatic_seed_is_recorded_and_the_config_repeats_the_run(script, tmp_path):
    succeed(script, tiny(script).replace("--seed 1", ""), "--steps 200")
    (first,) = (tmp_path / "runs").iterdir()
    succeed(script, "--threads 1 --config", first / "config.yaml")
    (second,) = set((tmp_path / "runs").iterdir()) - {first}
    assert same_tensors(weights(first), weights(second))


@every_script
def test_a_budget_in_episodes(script, run):
    train(script, run, "--episodes 20")
    assert 20 <= len(rows(run, "episodes")) < 30
    assert meta(run)["finished"]


def test_chunks_that_left_the_ring_are_deleted(run):
    train("train_dqn", run, "--steps 2000 --save-every 100")
    assert len(list((run / "checkpoints/replay").iterdir())) <= 4


@every_script
def test_max_minutes_saves_and_exits_0(script, run):
    train(script, run, "--max-minutes 0.02")
    assert not meta(run)["finished"]
    assert [meta(run)["step"]] == (column(run, "progress", "step")[-1:] or [0])


@every_script
def test_the_logged_score_is_raw_over_all_lives_and_frames_are_skipped_once(script, run):
    game = "--env SpaceInvaders-v0 --num-envs 1 --reward-scale 0.5 --lr 1e-9"
    train(script, run, f"{game} --episodes 1")
    (episode,) = rows(run, "episodes")
    steps, score = int(episode["steps"]), float(episode["score"])
    assert (episode["end"], score % 5) == ("terminated", 0)  # each invader is worth 5 to 30
    assert score > 0
    assert steps > 250  # one life is at most about that long
    assert int(episode["frames"]) == pytest.approx(4 * steps, abs=50)


@every_script
def test_an_evaluation_takes_as_many_episodes_from_each_environment(script, run, tmp_path):
    flags = "--steps 4 --eval-every 1M --eval-episodes 20 --run-dir"
    succeed(script, tiny(script, "Uneven"), flags, run)
    assert list(Counter((tmp_path / "finished").read_text().split()).values()) == [2] * 10


@every_script
def test_an_evaluation_that_never_ends_is_cut_at_the_cap(script, run):
    flags = "--steps 4 --eval-every 1M --eval-episodes 2 --max-episode-frames 10 --run-dir"
    succeed(script, tiny(script, "Uneven"), flags, run)
    assert column(run, "evaluations", "max") == [10]
    assert {row["end"] for row in rows(run, "episodes")} <= {"truncated"}


@every_script
def test_two_jobs_in_the_same_second_get_a_folder_each(script, tmp_path, monkeypatch):
    monkeypatch.setattr(folder, "datetime", Mock(now=Mock(return_value=datetime.now())))
    for _ in range(2):
        succeed(script, tiny(script), "--steps 8")
    assert [meta(run)["finished"] for run in (tmp_path / "runs").iterdir()] == [True, True]


@every_script
def test_threads_follow_the_cores_allowed(script, monkeypatch, capsys):
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: {0})
    monkeypatch.setenv("OMP_NUM_THREADS", "8")
    succeed(script, tiny(script).replace("--threads 1", ""), "--steps 8")
    assert "threads 1," in capsys.readouterr().out


def test_a_collapse_of_the_options_is_logged_and_warned_of(run, capsys):
    train("train_option_critic", run, "--steps 600 --delib-cost 5 --optimizer adam --lr 0.02")
    assert column(run, "progress", "termination_rate")[-1] < 0.02
    assert "almost never end" in capsys.readouterr().err


def test_a_log_file_may_lie_in_the_new_run_folder(run):
    train("train_dqn", run, f"--steps 80 --dueling-size 8 --log-file {run}/log.txt")
    assert "--dueling-size does nothing" in (run / "log.txt").read_text()


def test_shifts_change_nothing_before_they_start(tmp_path):
    flags = "--steps 200 --keep-every 100"
    plain, shifted = tmp_path / "plain", tmp_path / "shifted"
    train("train_dqn", plain, flags)
    train("train_dqn", shifted, f"{flags} --shift 1 --shift-starts 100")
    assert same_tensors(weights(plain, "100"), weights(shifted, "100"))
    assert not same_tensors(weights(plain), weights(shifted))
