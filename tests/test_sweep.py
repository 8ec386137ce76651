"""sweep.py, on this machine and on a real Slurm."""

import json
import os
import shlex
import shutil
import signal
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest
from helpers import (
    ROOT,
    TINY_NETWORK,
    alive,
    call,
    column,
    config,
    contents,
    descendants,
    meta,
    rows,
    started,
    succeed,
    toy,
    wait_until,
)

from pixelplay._sweep import local, slurm
from pixelplay._system import machine

SHARED = f"-- {TINY_NETWORK} --workers 1 --num-envs 4 --eval-every 0 --log-every 200"
NOISE = f"--env '{toy('Noise')}'"


def runs_in(out):
    # Not rglob, which raises if a running job renames a checkpoint under it.
    return sorted(Path(folder) for folder, _, files in os.walk(out) if "meta.json" in files)


def test_a_killed_sweep_is_repeated_without_loss_and_reports(tmp_path, capsys):
    out = tmp_path / "my sweep"
    flags = f"train_option_critic --out '{out}' {NOISE} --vary delib-cost=0,2e-2 --jobs 1 {SHARED}"
    flags += " --steps 3000"
    with started("sweep", flags) as process:
        wait_until(lambda: len(runs_in(out)) == 2 and rows(runs_in(out)[1], "progress"))
        children = descendants(process)
        process.kill()
    wait_until(lambda: not any(map(alive, children)), seconds=15)
    done, cut = runs_in(out)
    untouched, saved = contents(done), meta(cut)["step"]
    assert 0 < saved < 3000

    succeed("sweep", flags)
    assert contents(done) == untouched
    assert (meta(cut)["resumes"][0]["step"], meta(cut)["finished"]) == (saved, True)
    assert [config(run)["delib_cost"] for run in (done, cut)] == [0, 0.02]
    assert column(cut, "progress", "step") == sorted(set(column(cut, "progress", "step")))

    assert call("sweep", flags, "--lr 0.1") == 2
    assert "was run with lr" in capsys.readouterr().err
    succeed("report", out, "--out report")
    groups = [row["group"] for row in rows(tmp_path / "report", "summary")]
    assert groups == ["delib_cost=0", "delib_cost=0.02"]


@pytest.mark.slow
def test_one_failure_does_not_stop_the_rest(tmp_path, capsys):
    games = f"--env '{toy('LateFaulty')}' '{toy('Noise')}'"
    assert call("sweep", "train_a3c --out out --jobs 1", games, SHARED, "--steps 1200") == 1
    assert "the cartridge fell out" in capsys.readouterr().err
    assert [meta(run)["finished"] for run in runs_in(tmp_path / "out")] == [False, True]


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ("train_a3 --env boxes", "Did you mean train_a3c?"),
        ("train_a3c --env boxes Pongg", "Did you mean Pong?"),
        ("train_a3c --env boxes --vary gamma=0.9,1.5", "at most 1"),
        ("train_a3c --env boxes --vary gama=0.9", "Did you mean gamma?"),
        ("train_a3c --env boxes --vary lr", "FLAG=A,B"),
        ("train_a3c --env boxes --vary lr=1 -- --lr 2", "sets --lr itself"),
        ("train_a3c --env boxes -- --seed 2", "--seeds"),
        ("train_a3c --env boxes --preset fast", "after --"),
        ("train_a3c --env boxes --vary resolution=84x84,4x4", "too small"),
        ("train_dqn --env boxes --vary replay-size=1k,1e9", "GB of memory"),
        ("train_dqn --env boxes --partition gpu", "add --slurm"),
        ("train_dqn --env boxes --steps 5", "after --"),
        ("train_dqn --env boxes --dry-run --cores-per-run 5000", "--cores-per-run is"),
        ("train_dqn --env boxes --dry-run --slurm --slurm-option =", "NAME=VALUE"),
    ],
)
def test_a_bad_combination_starts_nothing(flags, cause, tmp_path, capsys):
    assert call("sweep", "--out out", flags) == 2
    assert cause in capsys.readouterr().err
    assert not list(tmp_path.iterdir())


def test_any_kind_of_flag_can_vary(capsys):
    flags = "--vary LSTM=yes,no 'repeats=1 4,none' preset=fast --seeds 3 3 --dry-run"
    succeed("sweep", "train_a3c.py --out out --env boxes", flags)
    commands = [shlex.split(line) for line in capsys.readouterr().out.splitlines()[1:]]
    assert [command[3:5] for command in commands] == [
        [switch, repeats]
        for switch in ("--lstm", "--no-lstm")
        for repeats in ("--repeats=1,4", "--repeats=none")
    ]
    assert len({command[-2] for command in commands}) == 4


@pytest.mark.parametrize(
    ("runs", "gpus", "expected"),
    [
        (2, 0, [([4, 5], None), ([6, 7], None)]),
        (9, 0, [([core], None) for core in (4, 5, 6, 7)]),
        (3, 2, [([4], "5"), ([5], "1"), ([6], "5")]),
    ],
)
def test_runs_share_the_cores_and_gpus(runs, gpus, expected, monkeypatch, tmp_path):
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: {4, 5, 6, 7})
    monkeypatch.setattr(local, "allowed_cores", lambda: 4)
    monkeypatch.setattr(local.torch.cuda, "device_count", lambda: gpus)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "5,1")
    assert local.slots_for(runs, tmp_path, None, None) == expected


@pytest.mark.parametrize(("given", "expected"), [("1", 1), ("64", 2), ("", 2), ("0", 2)])
def test_a_slurm_job_uses_no_more_cores_than_it_was_given(given, expected, monkeypatch):
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: {0, 1})
    monkeypatch.setattr(machine, "_cgroup_values", lambda *_: [])
    monkeypatch.setenv("SLURM_CPUS_ON_NODE", given)
    assert machine.allowed_cores() == expected


def test_a_repeat_keeps_the_share_of_cores_and_may_lengthen_the_schedule(tmp_path, capsys):
    flags = f"train_a3c --out out {NOISE} {SHARED}"
    succeed("sweep", flags, "--steps 40")
    (share,) = local.slots_for(9, tmp_path / "out", None, None)
    assert len(share.cores) == local.allowed_cores()
    assert call("sweep", "--dry-run", flags, "--steps 80") == 2
    succeed("sweep", "--seeds 1 2 --dry-run", flags, "--steps 80 --lr-steps 80 --entropy-steps 80")
    assert "will not pool" not in capsys.readouterr().err
    succeed("sweep", "--seeds 1 2 --dry-run", flags, "--steps 80 --lr-end-fraction 0.5")
    assert "lr_steps 40 and 80" in capsys.readouterr().err


def test_near_its_time_limit_a_task_stops_its_run_and_requeues_only_itself(tmp_path):
    (tmp_path / "scontrol").write_text('#!/bin/sh\necho "$@" > asked')
    (tmp_path / "scontrol").chmod(0o755)
    run = "trap 'touch saved; exit 143' TERM; sleep 0.3; touch ready; while :; do sleep 0.05; done"
    (tmp_path / "plan").write_text(json.dumps([{}, {"command": ["sh", "-c", run], "log": "log"}]))
    slurm = {"SLURM_JOB_ID": "7", "SLURM_ARRAY_JOB_ID": "7", "SLURM_ARRAY_TASK_ID": "1"}
    with subprocess.Popen(
        [sys.executable, "-P", ROOT / "pixelplay/_sweep/slurm_task.py", "plan"],
        env=slurm | {"PATH": f"{tmp_path}:{os.environ['PATH']}"},
        start_new_session=True,
    ) as task:
        wait_until((tmp_path / "ready").exists)
        os.killpg(task.pid, signal.SIGUSR2)
    assert (tmp_path / "saved").exists()
    assert (tmp_path / "asked").read_text() == "requeue 7_1\n"


_REQUEUE = """
"$@" --no-wait {flags}
until [ "$(cat {out}/*/seed-1/progress.csv 2> /dev/null | wc -l)" -gt 2 ]; do sleep 0.1; done
job=$(squeue --array --noheader --format=%i | sort | head -1)
scontrol requeue "$job"
until [ "$(squeue --noheader --format=%T --job "$job")" = PENDING ]; do sleep 0.2; done
scontrol update JobId="$job" StartTime=now
"$@" {flags}
"""


@pytest.mark.slow
@pytest.mark.skipif(
    not (all(map(shutil.which, ("slurmctld", "munged", "ip"))) and os.geteuid() == 0),
    reason="needs root, and Debian's slurm-wlm, munge and iproute2",
)
def test_a_requeued_job_saves_and_resumes_on_a_real_slurm(tmp_path, tmp_path_factory):
    flags = f"train_a3c --out out {NOISE} --seeds 1 2 {SHARED} --steps 30k"
    shell = ["bash", "-ec", _REQUEUE.format(flags=flags, out="out"), "-"]
    command = [*shell, sys.executable, ROOT / "sweep.py", "--slurm"]
    cluster = [ROOT / "tools/local-slurm", tmp_path_factory.mktemp("slurm")]
    subprocess.run([*cluster, *command], check=True, timeout=400)
    requeued, other = runs_in(tmp_path / "out")
    assert [meta(run)["finished"] for run in (requeued, other)] == [True, True]
    assert [0 < resume["step"] < 30_000 for resume in meta(requeued)["resumes"]] == [True]
    jobs = json.loads((tmp_path / "out/slurm/jobs.json").read_text())
    assert sorted(jobs.values()) == ["1_0", "1_1"]  # the repeat submitted nothing


def test_files_that_a_flag_makes_alike_are_refused(tmp_path, capsys):
    (tmp_path / "a.yaml").write_text("lr: 0.1")
    (tmp_path / "b.yaml").write_text("lr: 0.2")
    assert call("sweep", "train_dqn --out out --vary config=a.yaml,b.yaml -- --lr 0.01") == 2
    assert "would be the same run" in capsys.readouterr().err


@pytest.mark.parametrize(
    "flags",
    [
        "--out 'a\ntouch b'",
        "--out 'a\\b'",
        "--out out --partition 'a\ntouch b'",
        "--out out --slurm-option 'comment=a\rtouch b'",
    ],
)
def test_text_that_would_break_a_jobs_script_is_refused(flags, tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(slurm, "require_slurm", lambda: None)
    assert call("sweep", "train_dqn --env boxes --slurm --dry-run", flags) == 2
    assert "Slurm" in capsys.readouterr().err
    assert not list(tmp_path.iterdir())


def test_no_more_run_at_once_than_have_room_for_their_replays(monkeypatch):
    started_with = []

    def run_jobs(_jobs, _out, slots):
        started_with.append(len(slots))
        raise KeyboardInterrupt

    monkeypatch.setattr(local, "run_jobs", run_jobs)
    monkeypatch.setattr(local, "allowed_cores", lambda: 4)
    monkeypatch.setattr(machine, "_cgroup_values", lambda *_: [])
    monkeypatch.setattr(machine.psutil, "virtual_memory", lambda: SimpleNamespace(total=5 * 10**9))
    for own in ("", "--jobs 3"):
        flags = "--seeds 1 2 3 4 -- --resolution 84x84 --replay-size 150k --device cpu"
        call("sweep", "train_dqn --out out --env boxes", own, flags)
    assert started_with == [2, 3]


@pytest.mark.parametrize("flag", ["--vary", "--trials 2 --search"])
def test_a_decimal_comma_is_not_taken_for_two_values(flag, capsys):
    assert (
        call("sweep", f"train_ppo --env boxes --out out --dry-run {flag} entropy-weight=0,01") == 2
    )
    assert "could be one number or two; write 0.01 or 0,1" in capsys.readouterr().err
