"""Evaluations and tests give the same episodes on any number of cores."""

import functools
import os
import sys
import time

import psutil
import pytest
from helpers import ROOT, first_in_ci, rows, scores, succeed, tiny, toy, train, wait_until

import pixelplay
from pixelplay._play import parallel
from pixelplay._run import evaluating
from pixelplay._run.source import Source


def until_a_helper_has_begun(marker, parent, fails, progress):
    if os.getpid() == parent:
        wait_until(lambda: progress(1, 0) or marker.exists())
        return "here"
    marker.touch()
    if fails:
        raise RuntimeError("only in a helper")
    return "helper"


@pytest.mark.slow
@pytest.mark.parametrize("fails", [False, True])
def test_a_helper_takes_a_waiting_part_and_one_that_fails_there_is_played_here(fails, tmp_path):
    part = functools.partial(until_a_helper_has_begun, tmp_path / "begun", os.getpid(), fails)
    assert list(parallel.play_parts([part] * 2, 2)) == ["here", "here" if fails else "helper"]


def endless(marker, progress):
    (marker / str(os.getpid())).touch()
    while True:
        progress(1, 0)
        time.sleep(0.01)


@pytest.mark.slow
def test_a_stop_ends_the_helpers(tmp_path):
    def stop(*_):
        if len(list(tmp_path.iterdir())) == 2:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        list(parallel.play_parts([functools.partial(endless, tmp_path)] * 2, 2, stop))
    assert sum(psutil.pid_exists(int(path.name)) for path in tmp_path.iterdir()) == 1


@pytest.fixture
def helped(monkeypatch):
    """This process waits for its helper, however short the episodes. Lists the parts handed out."""
    handed, serve = [], parallel._Pool._serve

    def patiently(pool, timeout):
        while pool._helpers and all(each.part is None for each in pool._helpers.values()):
            serve(pool, 1)
            handed.extend(each.part for each in pool._helpers.values() if each.part is not None)
        serve(pool, timeout)

    monkeypatch.setattr(parallel._Pool, "_serve", patiently)
    monkeypatch.setattr(parallel, "_HELP_AFTER_SECONDS", 0)
    monkeypatch.setattr(evaluating, "own_cores", lambda: 2)
    monkeypatch.setattr(sys.modules["__main__"], "__file__", str(ROOT / "train_ppo.py"), False)
    monkeypatch.setattr("test_agent.allowed_cores", lambda: 2)
    return handed


@pytest.mark.parametrize(
    "game",
    [
        "--env CartPole-v1 --network mlp --resolution none",
        pytest.param("--env Breakout --max-episode-frames 600", marks=pytest.mark.slow),
        pytest.param("--env doom:basic", marks=pytest.mark.slow),
    ],
)
def test_an_evaluation_is_the_same_on_two_cores(game, helped, tmp_path):
    found = []
    for helpers in (0, 1):
        flags = f"{game} --lstm --steps 1 --eval-every 1M --eval-episodes 13"
        flags += f" --threads {1 + helpers} --game-processes 0 --lr 1e-30 --run-dir {helpers}"
        succeed("train_ppo", tiny("train_ppo"), flags)
        tables = (rows(tmp_path / str(helpers), name) for name in ("evaluations", "actions"))
        found.append([row | {"seconds": 0} for table in tables for row in table])
        assert len(helped) == helpers
    assert found[0] == found[1]
    assert found[0][0]["episodes"] == "13"
    assert float(found[0][0]["std"]) > 0 or "Breakout" in game


@first_in_ci([False, True], "isolate_games")
def test_a_file_that_is_edited_during_a_run_does_not_reach_its_evaluations(
    isolate_games, helped, tmp_path
):
    file = tmp_path / "short.py"
    text = "import gymnasium\ndef make(): return gymnasium.make('CartPole-v1', max_episode_steps=3)"
    file.write_text(text)
    edited = text.replace("=3)", "=6)\nraise SystemExit")
    result = pixelplay.train(
        "train_ppo", env="short.py:make", steps=16, num_envs=1, rollout=8, eval_every=8, threads=2,
        eval_episodes=2, epochs=1, minibatches=1, normalize_input=False,
        isolate_games=isolate_games, on_evaluation=lambda _: file.write_text(edited),
    )  # fmt: skip
    assert [row["mean"] for row in result.evaluations] == [3, 3]
    assert not helped


def test_a_program_that_imports_the_suite_gets_no_helper(helped, run, monkeypatch):
    """It may have changed a game or a network in memory."""
    monkeypatch.setattr(sys.modules["__main__"], "__file__", "experiment.py")
    flags = "--env boxes --steps 1 --eval-every 1M --threads 2 --max-episode-frames 5 --run-dir"
    succeed("train_ppo", tiny("train_ppo"), flags, run)
    assert rows(run, "evaluations")
    assert not helped


def test_an_edit_of_the_suite_or_a_file_of_the_users_rules_out_a_helper(tmp_path):
    (tmp_path / "net.py").write_text("def Net(shape): ...")
    script = ROOT / "train_ppo.py"
    assert not Source(script, {"network": "net.py:Net"}).is_stock_and_unedited()
    source = Source(script, {})
    assert source.is_stock_and_unedited()
    source._contents[ROOT / "models.py"] += b"# as it was at the launch"
    assert not source.is_stock_and_unedited()


def test_a_test_is_the_same_on_two_cores_and_when_traced(helped, run, tmp_path):
    train("train_ppo", run, f"--env '{toy('Noise')}' --steps 1")
    alone = scores(tmp_path, run, "--episodes 11 --threads 1")
    assert scores(tmp_path, run, "--episodes 11 --threads 2 --trace trace.npz") == alone
    assert not helped
    assert scores(tmp_path, run, "--episodes 11 --threads 2") == alone
    assert helped
    assert len(alone["episodes"]) == 11
    assert alone["std"] > 0
