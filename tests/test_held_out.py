"""Games that a run is evaluated on and does not train on, and their place in a report."""

import functools

import numpy as np
import pytest
from helpers import (
    ROOT,
    SCRIPTS,
    WORKER_SCRIPTS,
    call,
    column,
    curve,
    first_in_ci,
    rows,
    same_tensors,
    soon,
    succeed,
    weights,
)
from own_experiments import Pays
from report_helpers import keep_figures, write_run

from pixelplay import TrainingSettings
from pixelplay._run.held_out import held_out_games
from pixelplay._run.tensor_files import read_tensors
from pixelplay.scripts import envs

OWN = ROOT / "tests/own_experiments.py"
PAYS = f"--env {OWN}:Pays --num-envs 2 --steps 60 --seed 1 --eval-episodes 2 --threads 1"


@first_in_ci(SCRIPTS, count=2)
def test_they_are_logged_and_change_neither_learning_nor_best(script, run, tmp_path):
    flags = f"{PAYS} {soon(script)} --env-kwargs length=2 --eval-every 30 --no-normalize-input"
    flags += " --rollout 5" * (script in WORKER_SCRIPTS)
    succeed(script, flags, "--run-dir plain")
    succeed(script, flags, "--eval-env-kwargs pay=100 --run-dir", run)
    assert same_tensors(weights(run), weights(tmp_path / "plain"))
    assert read_tensors(run / "checkpoints/best.safetensors")["score"] == 2
    assert not (tmp_path / "plain/held_out.csv").exists()

    succeed(script, f"--steps 90 --eval-env {OWN}:pays_seven --eval-env-kwargs none --resume", run)
    logged = rows(run, "held_out")
    assert list(logged[0]) == ["step", "seconds", "env", "episodes", "mean", "std", "min", "max"]
    names = [f"{OWN}:Pays(pay=100)"] * 2 + [f"{OWN}:pays_seven"]
    assert [(row["env"], float(row["mean"])) for row in logged] == list(
        zip(names, (200, 200, 35), strict=True)
    )
    assert column(run, "held_out", "step") == column(run, "evaluations", "step")
    drawn = curve(run, "held_out/own_experiments.py:Pays(pay=100)/mean")
    assert [point.value for point in drawn] == [200, 200]


def test_another_game_has_its_own_rules_but_for_the_runs_changes():
    (short,) = held_out_games(TrainingSettings(env="CartPole-v1", eval_env="CartPole-v0"))
    assert short.settings.max_episode_frames == 200
    trained = {"env": "Pong", "protocol": "sticky", "game_mode": 1, "resolution": "42x42"}
    (other,) = held_out_games(TrainingSettings(eval_env=["SpaceInvaders"], **trained))
    (harder,) = held_out_games(TrainingSettings(eval_env_kwargs={"difficulty": 1}, **trained))
    for game, variant in ((other, (None, None)), (harder, (1, 1))):
        settings = game.settings
        assert (settings.sticky, settings.noop_max, settings.resolution) == (0.25, 0, (42, 42))
        assert (settings.game_mode, settings.difficulty) == variant


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ("--env FrozenLake-v1 --eval-env-kwargs map_name=8x8", "shape is (64,) there, and (16,)"),
        ("--env CartPole-v1 --eval-env CartPol-v1", "Did you mean CartPole-v1"),
        ("--env CartPole-v1 --eval-env Pong", "held-out game Pong"),
        ("--env Pong --eval-env Breakout", "--full-action-space"),
        ("--env Pong --eval-env Bowling", "an action is"),
        ("--env CartPole-v1 --eval-env-kwargs lenght=1", "lenght"),
    ],
)
def test_one_that_does_not_fit_is_refused_before_anything_is_made(flags, cause, tmp_path, capsys):
    assert call("train_ppo", flags, "--preset fast") == 2
    assert cause in capsys.readouterr().err
    assert not list(tmp_path.iterdir())


def test_a_report_has_the_gap_of_each_seed(tmp_path, monkeypatch):
    for seed, (trained, held_out) in enumerate([(10, 4), (20, 18)]):
        write_run(run := tmp_path / f"runs/{seed}", trained, seed=seed)
        (run / "held_out.csv").write_text(
            f'step,seconds,env,mean\n500,50,"a(b=1, c=2)",90\n1000,100,"a(b=1, c=2)",{held_out}\n'
        )
    drawn = keep_figures(monkeypatch)
    succeed("report", "runs --out first")
    succeed("report", "first/runs.json --out report")
    (row,) = rows(tmp_path / "report", "held-out")
    figures = [float(row[name]) for name in ("trained", "held_out", "gap", "low", "high")]
    assert (row["held_out_env"], figures) == ("a(b=1, c=2)", [15, 11, 4, 2, 6])
    assert list(drawn["held-out"].axes[0].lines[0].get_xdata()) == [15, 11]
    assert list(drawn["held-out-steps"].axes[0].lines[0].get_ydata()[[0, -1]]) == [9, 4]


def test_functions_of_one_name_are_different_games():
    others = [functools.partial(Pays, pay=pay) for pay in (2, 3)]
    settings = TrainingSettings(env=Pays, env_kwargs={"pay": 5}, eval_env=others)
    found = {}
    for game in held_out_games(settings):
        with envs.make(game.settings, 1, 0) as games:
            found[game.name] = games.step(np.zeros(1, int)).rewards[0]
    assert found == {"python:Pays": 2, "python:Pays #2": 3}


def test_a_report_does_not_pool_two_versions_of_a_held_out_game(tmp_path, monkeypatch):
    for seed in (1, 2):
        (tmp_path / "other.py").write_text(
            f"from own_experiments import Pays\ndef make(): return Pays(pay={seed})"
        )
        flags = f"--eval-env other.py:make --rollout 8 --seed {seed} --run-dir runs/{seed}"
        succeed("train_ppo", PAYS, flags)
    keep_figures(monkeypatch)
    succeed("report", "runs --out report")
    assert column(tmp_path / "report", "held-out", "held_out") == [5, 10]
