"""Terminals that close, limits, old tools and clusters: machines as they are."""

import errno
import json
import os
import pty
import resource
import signal
import subprocess
import sys

import filelock
import psutil
import pytest
import torch
from helpers import (
    ROOT,
    call,
    column,
    contents,
    make_games,
    meta,
    rows,
    same_tensors,
    succeed,
    tiny,
    train,
    wait_until,
    weights,
)
from tensorboard.backend.event_processing.plugin_event_accumulator import EventAccumulator
from torch._subclasses import FakeTensorMode

import pixelplay
from pixelplay._compute.optimizers import clip_gradients
from pixelplay._errors import exit_status
from pixelplay._games import doom_engine
from pixelplay._run import progress
from pixelplay._run import run as running
from pixelplay._run.stopping import StopRequests
from pixelplay._system import machine

DQN = f"{sys.executable} {ROOT / 'train_dqn.py'} {tiny('train_dqn')} --run-dir run"


def program(folder, name, text):
    (folder / name).write_text(f"#!/bin/sh\n{text}\n")
    (folder / name).chmod(0o755)


@pytest.mark.parametrize(
    "command",
    [
        DQN,
        pytest.param(
            f"{sys.executable} {ROOT / 'sweep.py'} train_dqn --out run -- "
            + tiny("train_dqn").replace("--seed 1", ""),
            marks=pytest.mark.slow,
        ),
    ],
    ids=["run", "sweep"],
)
def test_closing_the_terminal_saves(command, run):
    folder = run / "seed-1" if "sweep" in command else run
    ours, theirs = pty.openpty()

    def as_from_a_terminal():
        os.login_tty(theirs)
        signal.signal(signal.SIGHUP, signal.SIG_DFL)  # which nohup would pass down as ignored

    with subprocess.Popen(f"exec {command}", shell=True, preexec_fn=as_from_a_terminal) as process:
        os.close(theirs)
        os.set_blocking(ours, False)
        try:
            wait_until(lambda: (_drain(ours), rows(folder, "progress"))[1])
            os.close(ours)
            assert process.wait(60) == 128 + signal.SIGHUP
        finally:
            process.kill()
    assert meta(folder)["step"] == column(folder, "progress", "step")[-1] > 0


def _drain(terminal):
    try:
        os.read(terminal, 1 << 16)
    except BlockingIOError:
        return


def test_under_nohup_a_hangup_is_ignored():
    before = signal.signal(signal.SIGHUP, signal.SIG_IGN)
    try:
        with StopRequests(None) as stop:
            signal.raise_signal(signal.SIGHUP)
    finally:
        signal.signal(signal.SIGHUP, before)
    assert not stop.requested


@pytest.mark.parametrize("lost", ["a closed pipe", "a full disk"])
def test_training_outlives_its_console(lost, run, monkeypatch, capsys):
    reading, writing = os.pipe()
    os.close(reading)
    with open(writing if lost == "a closed pipe" else "/dev/full", "w") as console:
        monkeypatch.setattr(sys, "stdout", console)
        status = call("train_dqn", tiny("train_dqn"), "--steps 200 --run-dir", run)
    assert meta(run)["finished"]
    assert status == (lost == "a full disk") == capsys.readouterr().err.count("error:")


@pytest.mark.parametrize(
    "error", [MemoryError(), OSError(errno.ENOSPC, "No space left on device", "scores.json")]
)
def test_a_machine_that_runs_out_gets_one_message(error, capsys):
    def command():
        raise error

    assert exit_status(command) == 1
    assert len(capsys.readouterr().err.splitlines()) == 1


def test_a_replay_over_ulimit_v_is_refused(run, capsys):
    before = resource.getrlimit(resource.RLIMIT_AS)
    resource.setrlimit(resource.RLIMIT_AS, (psutil.Process().memory_info().vms + 10**9, before[1]))
    try:
        status = call("train_dqn", "--env boxes --replay-size 200k --device cpu --run-dir", run)
    finally:
        resource.setrlimit(resource.RLIMIT_AS, before)
    assert status == 2
    assert "ulimit -v" in capsys.readouterr().err


def test_no_output_replaces_a_runs_own_file(run, tmp_path, capsys):
    assert call("train_dqn", tiny("train_dqn"), "--log-file run/episodes.csv --run-dir run") == 2
    train("train_dqn", run, "--steps 40 --log-file run/log.txt")
    (tmp_path / "link").symlink_to(run / "config.yaml")
    before = contents(run)
    for name in ("run/config.yaml", "run/checkpoints/best.safetensors", "link"):
        assert call("test_agent", run, "--json", name) == 2
    assert call("train_dqn", "--steps 80 --log-file run/progress.csv --resume run") == 2
    assert call("report", "run --out run/checkpoints") == 2
    assert capsys.readouterr().err.count("belongs to the run") == 6
    assert contents(run) == before


def test_json_has_no_nan(run, tmp_path, monkeypatch):
    monkeypatch.setattr(pixelplay.Agent, "play", lambda *_, **__: {"protocol": {}, "q": torch.nan})
    succeed("test_agent", "--policy random --env boxes --json out.json")
    assert json.loads((tmp_path / "out.json").read_text())["q"] is None


@pytest.mark.parametrize("every", [100, 1000])
def test_the_end_of_training_is_saved_before_its_evaluation(every, run, monkeypatch):
    saved, evaluate = [], running.Evaluator.evaluate
    monkeypatch.setattr(
        running.Evaluator,
        "evaluate",
        lambda *rest: saved.append(meta(run)["step"]) or evaluate(*rest),
    )
    train("train_dqn", run, f"--steps 200 --eval-every {every} --eval-episodes 1")
    assert saved[-1] == 200


def test_a_long_evaluation_says_how_far_it_has_got(run, monkeypatch, capsys):
    monkeypatch.setattr(progress, "_QUIET_SECONDS", 0)
    train("train_dqn", run, "--steps 80 --eval-every 1000 --eval-episodes 13")
    told = [line for line in capsys.readouterr().out.splitlines() if "evaluating:" in line]
    steps = sum(int(row["count"]) for row in rows(run, "actions"))
    assert told[0].endswith("of 13 episodes, 5 steps")  # one in each of a group's games
    assert told[-1] == f"evaluating: 13 of 13 episodes, {steps:,} steps"


def test_a_command_that_starts_from_a_checkpoint_can_be_repeated(run, tmp_path, capsys):
    train("train_dqn", run, "--steps 80")
    flags, new = "--checkpoint latest --run-dir new --resume-if-exists", tmp_path / "new"
    assert call("train_dqn", "--resume typo", flags) == 2
    assert "no run folder typo" in capsys.readouterr().err
    assert not new.exists()
    succeed("train_dqn", "--resume run --steps 20", flags)
    assert same_tensors(weights(new), weights(run))
    succeed("train_dqn", "--resume run --steps 80", flags)
    assert [resume["step"] for resume in meta(new)["resumes"]] == [20]
    assert call("train_dqn", "--resume typo", flags) == 2


def test_steps_past_a_learning_rate_of_zero_are_refused(run, capsys):
    train("train_dqn", run, "--steps 40 --lr-steps 100 --lr-end-fraction 0")
    assert call("train_dqn", "--steps 200 --resume", run) == 2
    assert "--lr-steps 200" in capsys.readouterr().err
    succeed("train_dqn", "--steps 200 --lr-steps 200 --resume", run)


def test_a_live_tensorboard_follows_a_resume(run):
    train("train_dqn", run, "--steps 200")
    live = EventAccumulator(str(run / "tensorboard")).Reload()
    for steps in (300, 400):
        succeed("train_dqn", f"--steps {steps} --resume", run)
        drawn = [point.step for point in live.Reload().Tensors("train/lr")]
        assert drawn == list(range(100, steps + 1, 100))


def test_a_lock_that_outlived_its_job_is_named(run, monkeypatch, capsys):
    train("train_dqn", run, "--steps 40")
    monkeypatch.setattr(filelock, "FileLock", filelock.SoftFileLock)
    (run / ".lock").write_text("1\nanother-node\n")
    assert call("train_dqn", "--steps 80 --resume", run) == 2
    assert f"delete {run / '.lock'}" in capsys.readouterr().err
    (run / ".lock").unlink()
    succeed("train_dqn", "--steps 80 --resume", run)


@pytest.mark.parametrize(("quota", "expected"), [("250000", 3), ("-1", 16)])
def test_a_quota_of_cgroup_version_1(quota, expected, tmp_path, monkeypatch):
    (group := tmp_path / "cpu/job").mkdir(parents=True)
    (group / "cpu.cfs_quota_us").write_text(quota)
    (group / "cpu.cfs_period_us").write_text("100000")
    (tmp_path / "own").write_text("3:cpu,cpuacct:/job\n")
    monkeypatch.setattr(machine, "_CGROUPS", tmp_path)
    monkeypatch.setattr(machine, "_OWN_CGROUPS", tmp_path / "own")
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(16))
    assert machine.allowed_cores() == expected


def test_gradients_are_clipped_on_apples_gpu():
    with FakeTensorMode():
        parameter = torch.empty(3, 3, device="mps")
        parameter.grad = torch.empty(3, 3, device="mps")
        assert clip_gradients([parameter], 1.0, "global").device.type == "mps"


@pytest.mark.skipif("setpriv" not in doom_engine._guards(), reason="needs setpriv")
def test_an_engine_whose_parent_has_already_gone_does_not_start(tmp_path):
    program(tmp_path, "engine", "touch started")
    launcher = doom_engine._write_launcher(tmp_path, tmp_path / "engine")
    subprocess.run(["sh", "-c", '"$0"; true', launcher], check=True)  # under another parent
    assert not (tmp_path / "started").exists()
    subprocess.run([launcher], check=True)
    assert (tmp_path / "started").exists()


def test_doom_runs_with_an_old_setpriv_and_a_noexec_temporary_folder(tmp_path, monkeypatch):
    program(tmp_path, "setpriv", "echo unrecognized option >&2; exit 1")
    monkeypatch.setenv("PATH", f"{tmp_path}:{os.environ['PATH']}")
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    monkeypatch.setattr(doom_engine, "_guards", doom_engine._guards.__wrapped__)
    real = os.statvfs(tmp_path)
    noexec = os.statvfs_result((*real[:8], os.ST_NOEXEC, real.f_namemax))
    monkeypatch.setattr(os, "statvfs", lambda _: noexec)
    with make_games("doom:basic") as games:
        assert games.observation.stack.any()
        assert len(list(tmp_path.glob("pixelplay/*/vizdoom"))) == 1


def test_slurm_gets_one_task_a_run_in_arrays_that_it_accepts(tmp_path, monkeypatch):
    program(tmp_path, "scontrol", "echo 'MaxArraySize            = 2'")
    program(tmp_path, "squeue", "true")
    program(tmp_path, "srun", "true")
    program(
        tmp_path,
        "sbatch",
        'echo >> count; n=$(wc -l < count); cp "$1" script-$n; echo Submitted batch job $n',
    )
    monkeypatch.setenv("PATH", f"{tmp_path}:{os.environ['PATH']}")
    succeed("sweep", "train_dqn --out 50%j --env boxes --seeds 1 2 3 4 --jobs 2 --slurm --no-wait")
    first, second = ((tmp_path / f"script-{n}").read_text() for n in (1, 2))
    assert "--array=0-1%2" in first
    assert "--ntasks=1" in first
    assert 'SRUN_CPUS_PER_TASK="$SLURM_CPUS_ON_NODE"' in first
    assert first.count(f"{tmp_path}/50%%j/slurm/%A_%a.out") == 2
    assert "--dependency=afterany:1" in second
    assert [path.name for path in tmp_path.glob("50*")] == ["50%j"]
    jobs = json.loads((tmp_path / "50%j/slurm/jobs.json").read_text())
    assert list(jobs.values()) == ["1_0", "1_1", "2_0", "2_1"]
