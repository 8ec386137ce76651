"""--env-kwargs and --wrapper: read, recorded, resumed, swept, reported and trusted."""

import re
import shlex

import numpy as np
import pytest
import yaml
from helpers import (
    ROOT,
    SCRIPTS,
    call,
    column,
    config,
    first_in_ci,
    make_games,
    meta,
    rows,
    scores,
    soon,
    succeed,
)
from hypothesis import given
from hypothesis import strategies as st
from own_experiments import Pays
from report_helpers import keep_figures, summary, write_run

import pixelplay
from pixelplay import GameSettings, UsageError
from pixelplay._catalog.arguments import Arguments, parse_pairs
from pixelplay._settings.files import read_settings

OWN = ROOT / "tests/own_experiments.py"
PAYS = f"--env {OWN}:Pays --num-envs 2 --steps 60 --seed 1 --eval-episodes 2 --threads 1"
_SCALARS = st.none() | st.booleans() | st.integers() | st.floats(-1e30, 1e30) | st.text(max_size=6)
_TRICKY = st.sampled_from(["4", "1e-4", "true", "no", "None", "null", "", "(1, 2)", "'", "a: b #"])
_VALUES = st.recursive(
    _SCALARS | _TRICKY,
    lambda inner: (
        st.lists(inner, max_size=3)
        | st.tuples(inner, inner)
        | st.dictionaries(_TRICKY, inner, max_size=2)
    ),
    max_leaves=5,
)


def test_a_value_is_a_literal_a_switch_or_text():
    pairs = ["a=3", "b=1e-3", "c=false", "d=4x4", "e='4'", "f=(5, true)", "Max-Size=None", "g=x=1"]
    assert repr(dict(parse_pairs([*pairs, "h=open('f','w')"]))) == repr(
        {"Max_Size": None, "a": 3, "b": 0.001, "c": False, "d": "4x4", "e": "4", "f": (5, True)}
        | {"g": "x=1", "h": "open('f','w')"}
    )


@given(value=_VALUES)
def test_an_argument_comes_back_from_a_flag_and_from_a_file_as_it_was(value, tmp_path_factory):
    arguments, file = Arguments(key=value), tmp_path_factory.getbasetemp() / "arguments.yaml"
    assert repr(parse_pairs(arguments.pairs)) == repr(arguments)
    file.write_text(yaml.safe_dump({"env_kwargs": arguments.for_yaml()}, sort_keys=False))
    assert repr(read_settings(file, GameSettings)["env_kwargs"]) == repr(arguments)


def test_flags_join_the_arguments_of_a_file_and_none_clears_them(tmp_path, capsys):
    file = tmp_path / "lake.yaml"
    file.write_text(
        "env: FrozenLake-v1\nenv-kwargs:\n"
        "  desc: [SF, FG]\n  is_slippery: true\n  render_mode: null\n"
    )
    succeed("train_ppo", "--print-config --env-kwargs is_slippery=false --config", file)
    printed = yaml.safe_load(capsys.readouterr().out)
    assert printed["env_kwargs"] == {
        "desc": ["SF", "FG"],
        "is_slippery": False,
        "render_mode": None,
    }
    succeed("train_ppo", "--print-config --env-kwargs none --config", file)
    assert yaml.safe_load(capsys.readouterr().out)["env_kwargs"] == {}


@first_in_ci(SCRIPTS, count=2)
def test_both_reach_training_evaluation_a_resume_and_a_test(script, run, tmp_path, capsys):
    short = "--wrapper 'gymnasium.wrappers.TimeLimit(max_episode_steps=3)'"
    succeed(script, PAYS, soon(script), "--env-kwargs pay=2", short, "--run-dir", run)
    succeed(script, "--steps 120 --resume", run)
    assert set(column(run, "episodes", "score") + column(run, "evaluations", "mean")) == {6}
    assert scores(tmp_path, run)["mean"] == 6
    assert scores(tmp_path, run, "--env-kwargs pay=5 --wrapper none")["mean"] == 25
    assert call(script, "--steps 200 --env-kwargs pay=3 --resume", run) == 2
    assert "--env-kwargs cannot change on resume" in capsys.readouterr().err


def test_the_first_wrapper_is_innermost_and_the_score_stays_the_games():
    wrappers = [f"{OWN}:Affine(plus=1)", f"{OWN}:Affine(times=10)"]
    with make_games(f"{OWN}:Pays", wrapper=wrappers) as games:
        steps = [games.step(np.zeros(1, int)) for _ in range(5)]
    assert [step.rewards[0] for step in steps] == [20] * 5
    assert steps[-1].episodes[0].score == 5


@pytest.mark.parametrize("game", ["Breakout", "doom:defend_the_center", "flappy"])
def test_a_wrapped_game_keeps_its_protocol_and_its_scores(game):
    rules = {"max_episode_frames": 602, "reward_clip": False, "reward_scale": 1, "resolution": None}
    wrappers = [f"{OWN}:Affine(times=3, plus=1)", f"{OWN}:Negative"]
    rng, episodes, ends = np.random.default_rng(0), 0, 0
    with make_games(game, **rules) as plain, make_games(game, wrapper=wrappers, **rules) as wrapped:
        assert plain.spec == wrapped.spec
        for _ in range(200):
            action = rng.integers(plain.spec.num_actions, size=1)
            theirs, ours = plain.step(action), wrapped.step(action)
            assert (ours.observation.stack == 255 - theirs.observation.stack).all()
            assert (ours.observation.extras == theirs.observation.extras).all()
            assert ours.rewards == pytest.approx(3 * theirs.rewards + 1)
            assert (ours.terminal, ours.raw_rewards) == (theirs.terminal, theirs.raw_rewards)
            assert [each[:5] for each in ours.episodes] == [each[:5] for each in theirs.episodes]
            episodes, ends = episodes + len(ours.episodes), ends + ours.terminal[0]
    assert episodes
    assert ends


def test_the_refusal_of_continuous_actions_gives_a_line_that_works(run, capsys):
    flags = "--env Pendulum-v1 --steps 200 --num-envs 1 --eval-episodes 1 --run-dir"
    assert call("train_dqn", flags, run) == 2
    succeed("train_dqn", re.search("--wrapper .*", capsys.readouterr().err)[0], flags, run)
    assert pixelplay.load(run).make_env().action_space.n == 5


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ("--env FrozenLake-v1 --env-kwargs slippery=1", "unexpected keyword argument 'slippery'"),
        ("--env FrozenLake-v1 --env-kwargs map_name=5x5", "with map_name=5x5: KeyError"),
        ("--env FrozenLake-v1 --env-kwargs is_slippery", "takes KEY=VALUE"),
        ("--env Pong --env-kwargs mode=1", "does not apply to Pong"),
        ("--env CartPole-v1 --wrapper ClipReward", "gymnasium.wrappers.ClipReward?"),
        ("--env CartPole-v1 --wrapper gymnasium.wrappers.ClipRewards", "Did you mean ClipReward"),
        ("--env CartPole-v1 --wrapper nowhere.Wrapper", "cannot import nowhere"),
        ("--env CartPole-v1 --wrapper gymnasium.wrappers.TimeLimit", "max_episode_steps"),
        ('--env CartPole-v1 --wrapper \'gymnasium.Wrapper(open("f","w"))\'', "only literals"),
        ("--env CartPole-v1 --wrapper builtins.id", "must return a gymnasium.Env"),
        ("--env Pong --wrapper 'gymnasium.wrappers.FrameStackObservation(4)'", "one picture"),
    ],
)
def test_bad_input_is_named_and_makes_nothing(flags, cause, tmp_path, capsys):
    assert call("train_ppo", flags, "--run-dir run") == 2
    assert cause in capsys.readouterr().err
    assert not list(tmp_path.iterdir())


def test_in_someone_elses_run_both_count_as_code(run, tmp_path, monkeypatch, capsys):
    flags = "--env FrozenLake-v1 --env-kwargs is_slippery=false --wrapper gymnasium.Wrapper"
    succeed("train_ppo", flags, "--steps 1 --rollout 4 --eval-every 0 --run-dir", run)
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "another-user"))
    with pytest.raises(UsageError, match="counts as code"):
        pixelplay.load(run)
    assert call("train_ppo", "--steps 1k --resume", run) == 2
    assert call("train_ppo", "--dry-run --config", run / "config.yaml") == 2
    assert call("test_agent", run, "--policy random") == 2
    named = capsys.readouterr().err.splitlines()[-1].partition("trust it, add ")[2]
    assert shlex.split(named) == ["--wrapper", "gymnasium.Wrapper()", *flags.split()[2:4]]
    succeed("test_agent", run, named)
    assert pixelplay.load(run).settings.env_kwargs == {"is_slippery": False}

    edited = config(run) | {"env_kwargs": {"is_slippery": False, "render_mode": "human"}}
    (run / "config.yaml").write_text(yaml.safe_dump(edited))
    with pytest.raises(UsageError, match="render_mode=human"):
        pixelplay.load(run, env_kwargs={"is_slippery": True})


def test_a_wrappers_file_is_recorded_with_the_code(run, tmp_path):
    (tmp_path / "mine.py").write_text("def same(env, a=None): return env")
    flags = "--env CartPole-v1 --steps 1 --rollout 4 --eval-every 0 --run-dir"
    succeed("train_ppo", "--wrapper 'mine.py:same(a=\"x:y\")'", flags, run)
    assert config(run)["wrapper"] == [f"{tmp_path}/mine.py:same(a='x:y')"]
    assert meta(run)["source"]["import:mine"]["file"] == str(tmp_path / "mine.py")


def test_a_sweep_varies_both_and_compares_scripts(tmp_path, capsys):
    varied = "--vary 'env-kwargs.size=2,3' 'wrapper=none,gymnasium.wrappers.ClipReward(0, 1)'"
    flags = f"train_ppo train_dqn --out runs --env {OWN}:Pays {varied} --dry-run"
    succeed("sweep", flags, "-- --env-kwargs pay=4")
    commands = [line for line in capsys.readouterr().out.splitlines() if line.startswith("python")]
    found = set()
    for _, script, *words in map(shlex.split, commands):
        succeed(script.removesuffix(".py"), shlex.join(words), "--print-config")
        printed = yaml.safe_load(capsys.readouterr().out)
        assert f"/runs/{script.removesuffix('.py')}/" in words[-2]
        found.add((script, *printed["env_kwargs"].values(), len(printed["wrapper"])))
    scripts = "train_ppo.py", "train_dqn.py"
    assert found == {(s, 4, size, count) for s in scripts for size in (2, 3) for count in (0, 1)}


@pytest.mark.slow
def test_a_search_tunes_an_argument_and_keeps_the_others(tmp_path):
    flags = f"--env {OWN}:Pays --search env-kwargs.pay=1:3 --trials 3 --fresh-seeds 1"
    shared = "--env-kwargs pay=0 length=2 --steps 8 --rollout 4 --num-envs 2 --eval-episodes 1"
    succeed("sweep", "train_ppo --out runs", flags, "--", shared)
    best = yaml.safe_load((tmp_path / "runs/best.yaml").read_text())
    assert best["env_kwargs"] == {"length": 2, "pay": 3}


def test_a_game_cannot_change_its_arguments():
    def game(levels):
        return Pays(pay=levels.pop())

    with make_games(game, 2, env_kwargs={"levels": [1, 2, 3]}) as games:
        assert games.step(np.zeros(2, int)).rewards.tolist() == [3, 3]


def test_a_sweep_varies_stacks_of_wrappers_around_a_fixed_one(capsys):
    varied = "--vary 'wrapper=none,gymnasium.Wrapper gymnasium.wrappers.ClipReward(0, 1)'"
    fixed = "--wrapper 'gymnasium.wrappers.DiscretizeAction(3)'"
    succeed("sweep", "train_ppo --out runs --env Pendulum-v1 --dry-run", varied, "--", fixed)
    counts = []
    for line in capsys.readouterr().out.splitlines()[1:]:
        succeed("train_ppo", line.partition(".py ")[2], "--print-config")
        counts.append(len(yaml.safe_load(capsys.readouterr().out)["wrapper"]))
    assert counts == [1, 3]


def test_a_report_tells_them_apart(tmp_path, monkeypatch):
    keep_figures(monkeypatch)
    lake = {"env": "FrozenLake-v1"}
    write_run(tmp_path / "runs/old", 1, **lake)
    write_run(tmp_path / "runs/new", 3, seed=2, env_kwargs={}, wrapper=[], **lake)
    write_run(tmp_path / "runs/dry", 5, env_kwargs={"is_slippery": False}, **lake)
    write_run(tmp_path / "runs/cut", 7, wrapper=["gymnasium.wrappers.TimeLimit(9)"], **lake)
    expected = {
        ("is_slippery=(default) wrapper=none", "2"),
        ("is_slippery=false wrapper=none", "5"),
        ("is_slippery=(default) wrapper=TimeLimit(9)", "7"),
    }
    assert {(g, f"{float(m):g}") for g, m in summary(tmp_path, "group", "mean")} == expected
    succeed("report", "report/runs.json --out again")
    assert rows(tmp_path / "again", "summary") == rows(tmp_path / "report", "summary")
