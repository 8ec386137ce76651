"""A factory that returns a vector environment gives only true transitions."""

import numpy as np
import pytest
from helpers import ROOT, SCRIPTS, call, column, first_in_ci, rows, soon, succeed

from pixelplay import TrainingSettings
from pixelplay._games import starting
from pixelplay._games.vector_backend import VectorBackend
from pixelplay.scripts import envs, train_dqn

OWN = ROOT / "tests/own_experiments.py"


@pytest.mark.parametrize("changes", [{}, {"max_episode_frames": 4}, {"frame_skip": 2}])
@pytest.mark.parametrize("mode", ["NEXT_STEP", "SAME_STEP", "DISABLED"])
@pytest.mark.parametrize(
    "factory",
    [
        "sync",
        "Native",
        *(pytest.param(f, marks=pytest.mark.slow) for f in ("in_processes", "piped")),
    ],
)
def test_every_step_is_one_that_the_game_took(factory, mode, changes):
    given = {"env": f"{OWN}:{factory}", "env_kwargs": {"mode": mode}, "num_envs": 5}
    settings, rng, ended = TrainingSettings(**given, **changes), np.random.default_rng(0), 0
    with envs.make_for_training(settings, [1]) as games:
        ignores_masks = {"Native": ("NEXT_STEP", "SAME_STEP"), "piped": ("NEXT_STEP",)}
        masks = mode not in ignores_masks.get(factory, ())
        together = "frame_skip" not in changes and (masks or (mode == "SAME_STEP" and not changes))
        assert isinstance(games._backend, VectorBackend) == together
        assert games.spec.masked
        for _ in range(60):
            (time, length), actions = games.observation.stack.T, rng.integers(2, size=5)
            step = games.step(actions)
            later = np.minimum(time + settings.frame_skip, length)
            assert ([later, length] == step.arrived.stack.T).all()
            assert (step.rewards == (1 + actions) * (later - time)).all()
            assert (step.terminal == (later == length) & (length % 2 == 0)).all()
            assert (step.ended == (later >= length.clip(0, settings.max_episode_frames))).all()
            assert (step.observation.stack[:, 0] == later * ~step.ended).all()
            assert all(each.info == {"time": each.frames} for each in step.episodes)
            ended += len(step.episodes)
    assert ended > 50


@first_in_ci(SCRIPTS)
def test_gymnasiums_native_cartpole_trains_and_is_evaluated(script, run):
    flags = f"--env {OWN}:native_cartpole --num-envs 3 --steps 300 --eval-episodes 3 --run-dir"
    succeed(script, soon(script), flags, run)
    assert all(row["score"] == row["steps"] for row in rows(run, "episodes"))
    assert min(column(run, "episodes", "score") + column(run, "evaluations", "min")) >= 8


def test_ale_pys_own_steps_together():
    settings = TrainingSettings(env=f"{OWN}:native_pong", num_envs=2, frame_stack=1)
    with envs.make_for_training(settings, [1]) as games:
        assert isinstance(games._backend, VectorBackend)
        episodes = [each for _ in range(110) for each in games.step(np.zeros(2, int)).episodes]
    assert len(episodes) == 4
    assert all(each.end == "truncated" and 40 <= each.steps <= 50 for each in episodes)


@pytest.mark.parametrize(
    ("factory", "cause"),
    [
        ("three_always", "must take the argument num_envs"),
        ("normalised", "NormalizeObservation"),
        ("clipped_outside", "hides its scores"),
    ],
)
def test_one_that_cannot_be_played_rightly_is_refused(factory, cause, capsys):
    assert call("train_ppo", f"--env {OWN}:{factory}") == 2
    assert cause in capsys.readouterr().err


@pytest.mark.parametrize("wrapper", ["none", "gymnasium.Wrapper"])
def test_a_score_that_is_recorded_inside_a_vector_is_the_score(wrapper):
    settings = TrainingSettings(env=f"{OWN}:clipped_inside", num_envs=2, wrapper=wrapper)
    with envs.make_for_training(settings, [1]) as games:
        episodes = [each for _ in range(10) for each in games.step(np.zeros(2, int)).episodes]
    assert [each.score for each in episodes] == [50] * 4


def test_a_vector_is_divided_only_on_request_and_with_a_warning(monkeypatch, capsys):
    monkeypatch.setattr(starting, "own_cores", lambda: 16)
    monkeypatch.setattr(TrainingSettings, "on_cpu", False)
    name = f"{OWN}:native_pong"
    for env, helpers in ((name, 1), ("CartPole-v1", 4)):
        assert starting.spare_cores_for_games(TrainingSettings(env=env, num_envs=8)) == helpers
    settings = train_dqn.Settings(env=name, num_envs=2, frame_stack=1, game_groups=2)
    for group in envs.make_groups(settings, [1]):
        group.close()
    assert "divides the vector environment" in capsys.readouterr().err
