"""The worker runtime, in processes and in threads."""

import os
import signal

import pytest
from helpers import (
    WORKER_SCRIPTS,
    alive,
    call,
    column,
    config,
    descendants,
    first_in_ci,
    meta,
    rows,
    same_tensors,
    saved_state,
    started,
    succeed,
    tiny,
    wait_until,
    weights,
)

from pixelplay._run.tensor_files import read_tensors


@pytest.mark.parametrize("parallel", ["processes", "threads"])
@first_in_ci(WORKER_SCRIPTS)
def test_two_workers_count_every_step_and_train_one_network(
    script, parallel, run, tmp_path, monkeypatch
):
    counter = tmp_path / "counter"
    monkeypatch.setenv("STEP_COUNTER", str(counter))
    flags = f"--workers 2 --parallel {parallel} --steps 3000 --save-every 1000 --keep-every 1000"
    succeed(script, tiny(script, "Counted"), flags, "--center-input --run-dir", run)
    assert meta(run)["step"] == counter.stat().st_size - 2  # two steps try the game out
    assert 3000 <= meta(run)["step"] < 3000 + 2 * 4 * config(run)["rollout"]
    assert len(rows(run, "episodes")) == meta(run)["episodes"]
    assert column(run, "progress", "staleness")
    first, _, last = sorted((run / "checkpoints").glob("kept-*"))
    assert not same_tensors(read_tensors(first)["network"], read_tensors(last)["network"])
    (statistics,) = saved_state(run)["learner"]["optimizer-0"].values()
    squares = [entry.get("radicand", entry.get("exp_avg_sq")) for entry in statistics.values()]
    untouched = config(run)["optimizer_eps"] if config(run)["optimizer"] == "rmsprop" else 0
    assert all(square.max() > untouched for square in squares)


def test_one_worker_is_the_same_in_a_process_as_in_a_thread(tmp_path):
    for parallel in ("processes", "threads"):
        flags = f"--parallel {parallel} --steps 1000 --target-every 100 --run-dir {parallel}"
        succeed("train_async_dqn", tiny("train_async_dqn"), flags)
    assert same_tensors(weights(tmp_path / "processes"), weights(tmp_path / "threads"))
    assert set(column(tmp_path / "threads", "progress", "staleness")) == {0}


def test_private_statistics_are_saved_and_the_workers_may_change_on_resume(run):
    flags = "--parallel threads --no-shared-statistics --lr-steps 1M --workers 2 --steps 1000"
    succeed("train_option_critic", tiny("train_option_critic"), flags, "--run-dir", run)
    learner = saved_state(run)["learner"]
    assert not same_tensors(learner["optimizer-0"], learner["optimizer-1"])
    succeed("train_option_critic", "--workers 3 --steps 4000 --resume", run)
    assert set(column(run, "episodes", "worker")) == {0, 1, 2}


@first_in_ci(["threads", "processes"], "parallel")
@first_in_ci(WORKER_SCRIPTS)
def test_a_game_that_raises_ends_the_run_with_a_checkpoint(script, parallel, run, capsys):
    flags = f"--workers 2 --parallel {parallel} --run-dir"
    assert call(script, tiny(script, "Faulty"), flags, run) == 1
    message = capsys.readouterr().err
    assert "worker 0 failed" in message or "worker 1 failed" in message
    assert "the cartridge fell out" in message
    assert meta(run)["step"] >= 380


@first_in_ci([("parent", -9), ("worker", 1), ("group", 130)], ("victim", "status"))
@first_in_ci(WORKER_SCRIPTS)
def test_no_process_outlives_a_kill_or_a_ctrl_c(script, run, victim, status):
    with started(script, tiny(script), "--workers 2 --run-dir", run) as process:
        wait_until(lambda: {row["worker"] for row in rows(run, "episodes")} >= {"0", "1"})
        children = descendants(process)
        if victim == "group":
            os.killpg(process.pid, signal.SIGINT)
        elif victim == "parent":
            process.kill()
        else:
            [child for child in children if "spawn_main" in str(child.cmdline())][-1].kill()
        assert process.wait(15) == status
        wait_until(lambda: not any(map(alive, children)), seconds=15)
        message = process.stderr.read()
    assert "Traceback" not in message
    assert ("worker 1 was killed" in message) == (victim == "worker")
    assert (meta(run)["step"] > 0) == (victim != "parent")


@pytest.mark.parametrize("script", WORKER_SCRIPTS)
def test_the_default_workers_follow_the_cores_allowed(script, monkeypatch, capsys):
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: {0})
    succeed(script, "--device cpu --print-config")
    assert {"workers: 1", "num_envs: 16"} <= set(capsys.readouterr().out.splitlines())
