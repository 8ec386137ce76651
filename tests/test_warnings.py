"""A run records its warnings, and a sweep repeats them."""

import json
import shutil

import pytest
from helpers import ROOT, TINY_NETWORK, call, meta, succeed, tiny, train

from pixelplay._sweep import slurm

GAME = f"""
import multiprocessing, runpy, pixelplay

class Game(runpy.run_path({str(ROOT / "tests/toy_games.py")!r})["Noise"]):
    def step(self, action):
        if multiprocessing.parent_process():
            pixelplay.warn("a child is unwell.")
        return super().step(action)
"""
IDLE = "--optimizer adamw is plain Adam without a --weight-decay."


def test_a_run_records_its_own_warnings_once(run, tmp_path):
    train("train_dqn", run, "--steps 8 --optimizer adamw --weight-decay 0")
    succeed("train_dqn", "--steps 16 --optimizer adamw --resume", run)
    early, late = meta(run)["warnings"]
    assert early == IDLE
    assert "will end before --learning-starts" in late
    train("train_a3c", tmp_path / "quiet", "--steps 8")
    assert meta(tmp_path / "quiet")["warnings"] == []


@pytest.mark.parametrize(
    ("script", "flags"),
    [
        ("train_ppo", "--game-processes 1"),
        pytest.param("train_a3c", "--workers 2 --parallel processes", marks=pytest.mark.slow),
        pytest.param("train_ppo", "--isolate-games --num-envs 2", marks=pytest.mark.slow),
    ],
)
def test_those_of_child_processes_are_recorded(script, flags, run, tmp_path):
    (tmp_path / "game.py").write_text(GAME)
    succeed(script, tiny(script), flags, "--env game.py:Game --steps 40 --run-dir", run)
    assert meta(run)["warnings"] == ["a child is unwell."]


@pytest.mark.parametrize("where", ["", "--slurm", "--slurm --no-wait"])
def test_a_sweeps_summary_repeats_them(where, tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(slurm, "require_slurm", lambda: None)
    monkeypatch.setattr(slurm, "_queue", dict)
    monkeypatch.setattr(slurm, "_largest_array", lambda: 10)
    flags = f"--env boxes {TINY_NETWORK} --workers 1 --eval-every 0 --steps 8 --optimizer adamw"
    first, second = tmp_path / "out/seed-1", tmp_path / "out/seed-2"
    succeed("train_a3c", flags, "--seed 1 --run-dir", first)
    shutil.copytree(first, second)
    settings = second / "config.yaml"
    settings.write_text(settings.read_text().replace("\nseed: 1", "\nseed: 2"))
    capsys.readouterr()
    succeed("sweep", "train_a3c --out out --seeds 1 2", where, "--", flags)
    assert capsys.readouterr().err == f"warning: seed-1, seed-2: {IDLE}\n"


def test_a_summary_names_a_file_that_was_edited_while_runs_waited(tmp_path, capsys):
    from pixelplay._sweep.plan import Job
    from pixelplay._sweep.warned import repeat_warnings

    for name in "ab":
        (tmp_path / name).mkdir()
        (tmp_path / name / "config.yaml").touch()
        source = {"import:rules": {"file": "/rules.py", "code": name}}
        facts = {"format": 1, "script": "", "step": 0, "finished": True, "source": source}
        (tmp_path / name / "meta.json").write_text(json.dumps(facts))
    repeat_warnings([Job(name, tmp_path, tmp_path, [], 1) for name in "ab"])
    assert "/rules.py changed" in capsys.readouterr().err


@pytest.mark.slow
def test_a_run_that_fails_keeps_those_that_came_after_its_last_save(run, tmp_path):
    game = GAME.replace("multiprocessing.parent_process()", "action == 1")
    (tmp_path / "game.py").write_text(game)
    flags = "--env game.py:Game --steps 400 --lr 1e9 --optimizer adam --game-processes 0 --run-dir"
    assert call("train_dqn", tiny("train_dqn"), flags, run) == 1
    assert meta(run)["warnings"] == ["a child is unwell."]
