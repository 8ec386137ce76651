"""What a run takes on the disk, and the refusal of one that cannot fit."""

import pytest
from helpers import call, succeed, tiny

from pixelplay._run import disk

PONG = "--env Pong --network nips --num-envs 2 --learning-starts 1M --eval-every 0 --threads 1"


def test_a_saved_atari_replay_takes_under_500_bytes_a_step(run):
    succeed("train_dqn", PONG, "--env MsPacman --last-actions 4 --steps 1k --run-dir", run)
    assert sum(path.stat().st_size for path in run.glob("checkpoints/replay/*")) / 1000 < 500


def test_the_estimate_is_near_what_a_run_takes_and_a_resume_counts_what_is_there(
    run, monkeypatch, capsys
):
    flags = f"{tiny('train_dqn')} --resolution 48x48 --replay-size 1k --learning-starts 1M"
    flags += " --steps 2k --save-every 200 --keep-every 500 --run-dir"
    succeed("train_dqn", flags, run)
    taken = disk.bytes_in(run)
    monkeypatch.setattr(disk, "free_bytes", lambda _: taken)
    assert call("train_dqn", flags, "refused") == 2
    assert "No space left for this run" in capsys.readouterr().err
    assert not run.with_name("refused").exists()
    succeed("train_dqn", "--steps 2100 --resume", run)
    monkeypatch.setattr(disk, "free_bytes", lambda _: 2 * taken)
    succeed("train_dqn", flags, "accepted", "--dry-run")


def test_compression_is_counted(monkeypatch):
    monkeypatch.setattr(disk, "free_bytes", lambda _: 10**9)
    succeed("train_dqn", PONG, "--dry-run")


def test_a_run_that_may_end_early_is_only_warned(run, monkeypatch, capsys):
    monkeypatch.setattr(disk, "free_bytes", lambda _: 10**6)
    succeed("train_dqn", tiny("train_dqn"), "--episodes 1 --keep-every 100 --run-dir", run)
    assert "warning: No space left" in capsys.readouterr().err


@pytest.mark.parametrize(("seeds", "status"), [(1, 0), (40, 2)])
def test_a_sweep_adds_up_its_runs(seeds, status, tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(disk, "free_bytes", lambda _: 4 * 10**6)
    sweep = f"train_ppo --out out --dry-run --seeds {' '.join(map(str, range(seeds)))}"
    assert call("sweep", sweep, "-- --env CartPole-v1") == status
    assert ("No space left for this sweep" in capsys.readouterr().err) == bool(status)
    assert not (tmp_path / "out").exists()
