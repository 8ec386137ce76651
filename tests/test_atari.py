"""The Atari protocol, and the facts about ale-py that it relies on."""

import numpy as np
import pytest
from helpers import make_games, scores

from pixelplay import TrainingSettings
from pixelplay._games.atari_backend import AtariBackend
from pixelplay.scripts import envs


@pytest.mark.parametrize(
    ("name", "sticky"),
    [
        ("Pong", 0),
        ("ms_pacman", 0),
        ("ALE/Pong-v5", 0.25),
        ("PongNoFrameskip-v4", 0),
        ("PongDeterministic-v4", 0),
        ("Pong-v0", 0.25),
    ],
)
def test_every_spelling_skips_four_frames_once(name, sticky):
    assert envs.describe(name).defaults["sticky"] == sticky
    with make_games(name) as games:
        (atari,) = games.environments
        assert atari.ale.getFloat("repeat_action_probability") == sticky
        before = atari.frames
        for _ in range(10):
            games.step(np.array([0]))
        assert atari.frames - before == 40
        assert games.observation.stack.shape == (1, 4, 84, 84)


def one_episode(games, choose):
    steps = [games.step(np.array([choose()]))]
    while not steps[-1].episodes:
        steps.append(games.step(np.array([choose()])))
    return steps


def test_a_lost_life_ends_the_return_and_the_score_is_raw_over_all_lives():
    rng = np.random.default_rng(0)
    with make_games("SpaceInvaders") as games:
        steps = one_episode(games, lambda: rng.integers(6))
    assert sum(step.terminal[0] for step in steps) == 3
    assert max(step.rewards[0] for step in steps) == 1
    (episode,) = steps[-1].episodes
    assert episode.score == sum(step.raw_rewards[0] for step in steps)
    assert episode.score >= 5 * sum(step.rewards[0] for step in steps) > 0
    assert (episode.steps, episode.end) == (len(steps), "terminated")


def test_learning_settings_do_not_change_the_score(tmp_path):
    flags = "--policy random --env SpaceInvaders --episodes 1"
    other = scores(tmp_path, flags, "--no-life-loss-terminal --no-reward-clip --reward-scale 0.1")
    assert scores(tmp_path, flags)["episodes"] == other["episodes"]


def test_fire_is_pressed_after_every_lost_life():
    with make_games("Breakout", max_episode_frames=5000) as games:
        assert one_episode(games, lambda: 0)[-1].episodes[0].end == "terminated"


def test_a_time_limit_is_not_terminal_and_keeps_the_last_screen():
    with make_games("Pong", max_episode_frames=150) as games:
        *_, before, last = one_episode(games, lambda: 2)
    assert (last.ended[0], last.terminal[0], last.episodes[0].frames) == (True, False, 150)
    assert np.array_equal(last.arrived.stack[0, :3], before.observation.stack[0, 1:])
    assert not np.array_equal(last.arrived.stack[0, 3], last.observation.stack[0, 3])
    assert (last.observation.stack[0] == last.observation.stack[0, 0]).all()


def test_the_screen_is_the_maximum_of_the_last_two_frames():
    plain = {"noop_max": 0, "fire_reset": False, "resolution": (210, 160), "color": True}
    with make_games("Asteroids", **plain) as games:
        frames = []
        games.environments[0].viewer = frames.append
        for _ in range(30):
            screen = games.step(np.array([0])).observation.stack[0, -3:]
    assert not np.array_equal(frames[-1], frames[-2])
    assert np.array_equal(screen.transpose(1, 2, 0), np.maximum(frames[-1], frames[-2]))


def test_environments_and_neighbouring_seeds_start_differently():
    def noops(seed):
        with make_games("Pong", count=4, seed=seed, fire_reset=False) as games:
            return [atari.frames for atari in games.environments]

    first, second = noops(1), noops(2)
    assert all(1 <= count <= 30 for count in first)
    assert len(set(first)) > 1
    assert first[1:] != second[:-1]


LOCKSTEP = {"noop_max": 0, "fire_reset": False, "num_envs": 3, "resolution": "42x42"}


@pytest.mark.parametrize(
    ("game", "settings"),
    [
        ("Breakout", {"sticky": 0.25, "max_episode_frames": 700, "reward_scale": 0.5}),
        ("SpaceInvaders", {"frame_skip": 7, "max_episode_frames": 1400, "color": True}),
        ("Breakout", {"last_actions": 2, "max_episode_frames": 700}),
        ("Breakout", {"protocol": "sticky", "max_episode_frames": 700, "full_action_space": True}),
        ("Asterix", {"frame_pool": "last", "max_episode_frames": 1000, "frame_stack": 1}),
    ],
)
def test_ale_pys_threads_play_the_very_same_steps(game, settings):
    def play(cores):
        chosen = TrainingSettings(env=game, game_processes=cores, **LOCKSTEP | settings)
        rng = np.random.default_rng(0)
        with envs.make_for_training(chosen, [1]) as games:
            first = games.observation
            actions = rng.integers(games.spec.num_actions, size=(400, 3))
            return type(games._backend), first, [games.step(row) for row in actions]

    (_, *expected), (kind, *found) = play(0), play(2)
    assert kind is AtariBackend
    assert {episode.end for step in found[1] for episode in step.episodes} == {
        "terminated",
        "truncated",
    }
    for step in (
        *found[1],
        *expected[1],
    ):  # the screen of a game that is over is never learned from
        step.arrived.stack[[e.env for e in step.episodes if e.end == "terminated"]] = 0
    np.testing.assert_equal(found, expected)


@pytest.mark.parametrize(
    "other",
    [
        {"noop_max": 30},
        {"fire_reset": True},
        {"frame_pool": "mean"},
        {"max_episode_frames": 99},
        {"game_mode": 1},
        {"difficulty": 1},
    ],
)
def test_a_protocol_that_those_threads_cannot_keep_is_left_to_processes(other):
    settings = TrainingSettings(env="Pong", **LOCKSTEP | other)
    with envs.make(settings, 1, 0) as games:
        assert not AtariBackend.can_follow(settings, games.environments[0])


def test_what_would_hang_those_threads_is_refused():
    settings = TrainingSettings(env="Pong", game_processes=1, **LOCKSTEP)
    with envs.make_for_training(settings, [1]) as games:
        with pytest.raises(ValueError, match="impossible"):
            games.send(np.array([0, 6, 0]))
        with pytest.raises(ValueError, match="no actions"):
            games.receive()
