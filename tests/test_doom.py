"""Scenario files, action sets and the life of the engines."""

import mmap
import os
import shutil
import signal
import sys
import tempfile
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import psutil
import pytest
import vizdoom
from helpers import (
    alive,
    call,
    descendants,
    every_script,
    first_in_ci,
    make_games,
    meta,
    rows,
    scores,
    started,
    succeed,
    tiny,
    wait_until,
)

import envs
from pixelplay._games import doom_engine
from pixelplay._games.doom_actions import action_set

BUNDLED = Path(vizdoom.scenarios_path)
CLEAN = """doom_scenario_path = my map.wad
doom_map = map01
living_reward = -1
episode_start_time = 14
episode_timeout = 120
available_buttons = { MOVE_LEFT MOVE_RIGHT ATTACK }
available_game_variables = { AMMO2 }
"""
UNTIDY = """# Café map
DoomScenarioPath = "my map.wad"   # beside this file
doom_map=MAP01
living_reward = -1 # hurry
episode_start_time\t= 14

episode_timeout = 120// short
available_buttons =
    {
        MOVE_LEFT,  # strafe
        move_right,
        ATTACK
    }
available_game_variables = {AMMO2}"""


def scenario(folder, text, encoding="utf-8"):
    folder.mkdir()
    shutil.copy(BUNDLED / "basic.wad", folder / "my map.wad")
    (folder / "map.cfg").write_bytes(text.encode(encoding))
    return folder / "map.cfg"


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "cp1252"])
def test_a_cfg_as_people_save_it_gives_the_same_game(tmp_path, encoding):
    clean = scenario(tmp_path / "clean", CLEAN)
    untidy = scenario(tmp_path / "my maps é", UNTIDY.replace("\n", "\r\n"), encoding)
    traces = []
    for path in (clean, untidy.relative_to(tmp_path)):
        scores(tmp_path, "--policy random --episodes 2 --trace t.npz --env", path)
        traces.append(dict(np.load(tmp_path / "t.npz")))
    for name in ("observations", "extras", "rewards"):
        assert np.array_equal(traces[0][name], traces[1][name])


@pytest.mark.parametrize(
    ("old", "new", "wad", "named"),
    [
        ("my map.wad", "my nap.wad", None, "my nap.wad"),
        ("", "", b"<!DOCTYPE html><html>", "web page"),
        ("", "", b"PWAD\x09\0\0\0\xff\xff\0\0", "cut short"),
        ("map01", "map07", None, "holds only MAP01"),
        ("living_reward", "livin_reward", None, "living_reward"),
        ("= -1", "= little", None, "little"),
        ("living_reward = -1", "doom_skill = 9", None, "from 1 to 5"),
        ("= -1", "= nan", None, "finite"),
        ("living_reward = -1", "game_args += -deh gone.deh", None, "gone.deh"),
        ("ATTACK", "ATACK", None, "Did you mean ATTACK"),
        ("AMMO2 }", "AMMO2", None, "line 7"),
    ],
)
@every_script
def test_a_wrong_scenario_is_named_before_training(script, tmp_path, capsys, old, new, wad, named):
    path = scenario(tmp_path / "maps", CLEAN.replace(old, new))
    if wad:
        (path.parent / "my map.wad").write_bytes(wad)
    assert call(script, "--env", path) == 2
    assert named in capsys.readouterr().err
    assert not (tmp_path / "runs").exists()


@every_script
def test_engines_that_will_not_fit_are_refused_at_the_start(script, tmp_path, monkeypatch, capsys):
    """Those that train would fit. The first evaluation's would not."""
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=64 * 10**6))
    assert call(script, tiny(script), "--env doom:basic --eval-every 1M") == 2
    assert "14 Doom engines" in capsys.readouterr().err
    assert not list(tmp_path.iterdir())


def test_without_the_package_the_message_says_how_to_install_it(monkeypatch, capsys):
    monkeypatch.setitem(sys.modules, "vizdoom", None)
    assert call("train_dqn", "--env doom:basic") == 2
    assert "pip install vizdoom" in capsys.readouterr().err


def test_scenario_defaults():
    health = envs.describe("doom:health_gathering").defaults
    assert (health["frame_skip"], health["reward_scale"], health["max_episode_frames"]) == (
        10,
        0.01,
        2100,
    )
    assert envs.describe("doom:defend_the_line").defaults["max_episode_frames"] == 21_000


def test_a_timeout_is_a_truncation_with_a_real_screen_and_variables():
    with make_games("doom:basic") as games:
        assert (games.spec.num_actions, games.spec.stack_shape) == (8, (4, 60, 80))
        assert games.observation.extras.tolist() == [[1, 1, 1, 1]]
        games.step(np.array([4]), np.array([60]))  # out of the monster's line
        shot = games.step(np.array([1]), np.array([8]))
        assert shot.observation.extras[0] == pytest.approx([1, 1, 1, 0.98])
        last = games.step(np.array([0]), np.array([1000]))
    assert last.episodes[0][2:5] == (3, 300, "truncated")
    assert last.rewards[0] == pytest.approx(0.01 * last.raw_rewards[0])
    assert not last.terminal[0]
    assert last.arrived.stack[0, -1].std() > 5


def test_many_buttons_get_a_small_set_that_uses_each():
    assert len(action_set(["A", "B", "C"])) == 8
    buttons = ["ATTACK", "SPEED", "MOVE_FORWARD", "MOVE_LEFT", "TURN_LEFT", "TURN_RIGHT", "USE"]
    actions = np.array(action_set([*buttons, "LOOK_UP_DOWN_DELTA"]))
    assert len(actions) == len(np.unique(actions, axis=0)) < 20
    assert not actions[0].any()
    assert actions.any(axis=0).all()
    assert actions[:, -1].min() < 0


def test_threads_launch_their_engines_one_at_a_time(monkeypatch):
    events, start = [], doom_engine.Engine._start

    def watched(*arguments):
        events.append("begins")
        start(*arguments)
        events.append("ends")

    monkeypatch.setattr(doom_engine.Engine, "_start", watched)
    monkeypatch.setattr("torch.get_num_threads", lambda: 4)
    make_games("doom:basic", 4).close()
    assert events == ["begins", "ends"] * 4


def test_a_crashed_engine_is_restarted(capsys):
    others = set(psutil.Process().children())
    with make_games("doom:basic") as games:
        (engine,) = set(psutil.Process().children()) - others
        engine.kill()
        cut = games.step(np.array([0]))
        assert (cut.ended[0], cut.terminal[0]) == (True, False)
        assert games.step(np.array([0])).raw_rewards[0] == -4
    assert "restarting" in capsys.readouterr().err
    assert set(psutil.Process().children()) == others


@first_in_ci([signal.SIGKILL, signal.SIGINT], "number")
def test_engines_end_with_the_run_and_leave_nothing(run, tmp_path, monkeypatch, number):
    scratch = tmp_path / "scratch"
    scratch.mkdir()
    monkeypatch.setenv("TMPDIR", str(scratch))
    monkeypatch.setattr(tempfile, "tempdir", str(scratch))
    flags = "--env doom:basic --preset fast --num-envs 2 --log-every 20 --run-dir"
    with started("train_dqn", flags, run) as process:
        wait_until(lambda: rows(run, "progress"))
        engines = descendants(process)
        words = [engine.cmdline() for engine in engines]
        instances = [line[line.index("+viz_instance_id") + 1] for line in words]
        assert len(instances) == 2
        os.killpg(process.pid, number)  # as a terminal sends it
        assert process.wait(30) == (130 if number == signal.SIGINT else -number)
        assert process.stderr.read() == ""
    wait_until(lambda: not any(map(alive, engines)), seconds=15)
    assert not [path for id_ in instances for path in Path("/dev/shm").glob(f"*{id_}")]
    assert {path.name for path in tmp_path.iterdir()} == {"run", "scratch"}
    if number == signal.SIGKILL:
        make_games("doom:basic").close()
    assert not list(scratch.glob("pixelplay*"))


def test_queues_of_an_engine_that_was_never_launched_are_cleared(tmp_path, monkeypatch):
    memory = tmp_path / "shm"
    memory.mkdir()
    monkeypatch.setattr(doom_engine, "_SHARED_MEMORY", memory)
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    monkeypatch.setattr(doom_engine, "_is_running", lambda pid: False)
    scratch = tmp_path / f"{doom_engine._owner_prefix()}123-abc"
    scratch.mkdir()
    doom_engine._write_launcher(scratch, Path("unused"))
    others = {"ViZDoomMQCtrInUse", "ViZDoomMQCtrOlder", "ViZDoomMQCtrLater"}
    for name in ("ViZDoomMQCtrAbandoned", "ViZDoomMQDoomAbandoned", *others):
        (memory / name).write_bytes(b"queue")
    os.utime(memory / "ViZDoomMQCtrOlder", (0, 0))
    os.utime(memory / "ViZDoomMQCtrLater", (0, scratch.stat().st_mtime + 3600))
    with (memory / "ViZDoomMQCtrInUse").open("r+b") as file, mmap.mmap(file.fileno(), 0):
        doom_engine.prepare_for_engines(0)
    assert {path.name for path in memory.iterdir()} == others
    assert not scratch.exists()


def test_a_file_in_game_args_is_found_beside_the_cfg(tmp_path):
    text = CLEAN.replace("AMMO2", "HEALTH") + "game_args += -deh mod.deh\n"
    path = scenario(tmp_path / "my maps", text)
    patch = "Patch File for DeHackEd v3.0\nDoom version = 19\nPatch format = 6\n\n"
    (path.parent / "mod.deh").write_text(patch + "Misc 0\nInitial Health = 57\n")
    with make_games(str(path)) as games:
        assert games.observation.extras[0, -1] == pytest.approx(0.57)


def test_the_engines_own_time_limit_is_not_terminal(tmp_path):
    path = scenario(tmp_path / "maps", CLEAN + "game_args += -deathmatch +timelimit 0.02\n")
    shutil.copy(BUNDLED / "cig.wad", path.parent / "my map.wad")  # the limit is a deathmatch's
    (episode,) = scores(tmp_path, "--policy noop --episodes 1 --env", path)["episodes"]
    assert (episode["end"], episode["frames"] < 60) == ("truncated", True)


def test_a_swapped_wad_is_named_on_resume(run, tmp_path, capsys):
    path = scenario(tmp_path / "maps", CLEAN)
    succeed("train_dqn", tiny("train_dqn"), "--num-envs 1 --steps 4 --run-dir run --env", path)
    assert meta(run)["game"]["files"].keys() == {"my map.wad", "freedoom2.wad"}
    shutil.copy(BUNDLED / "simpler_basic.wad", path.parent / "my map.wad")
    succeed("train_dqn", "--steps 8 --resume", run)
    assert "trained on another my map.wad" in capsys.readouterr().err
    assert "files" in meta(run)["resumes"][0]["changed"]
