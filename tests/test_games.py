"""What holds in every game family, and the rules of the built-in games."""

import cv2
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env
from helpers import SCRIPTS, make_games, meta, scores, soon, succeed, toy

from pixelplay._atari_names import atari_games
from pixelplay._catalog.doom_config import bundled_scenarios
from pixelplay.games import Boxes, FlappyBird
from pixelplay.games import _flappy_art as art
from pixelplay.games._boxes import LEFT, PULL, SCORE
from pixelplay.games._flappy import Pipe

FAMILIES = ["Pong", "doom:basic", "flappy", "boxes", "MountainCar-v0"]


@pytest.mark.parametrize("name", FAMILIES)
def test_each_environment_holds_its_action_for_its_own_repeat(name):
    with make_games(name, count=3) as games:
        before = np.array([environment.frames for environment in games.environments])
        games.step(np.zeros(3, int), np.array([1, 3, 7]))
        assert ([e.frames for e in games.environments] - before).tolist() == [1, 3, 7]
        with pytest.raises(ValueError, match="impossible"):
            games.step(np.full(3, games.spec.num_actions))


def test_last_actions_are_one_hot_and_old_observations_stay_as_they_were():
    with make_games("boxes", last_actions=2, max_episode_frames=3) as games:
        steps = [games.step(np.array([action])) for action in (1, 3, 2)]
    assert steps[0].observation.extras.tolist() == [[0, 0, 0, 0, 0, 1, 0, 0]]
    assert steps[2].arrived.extras.tolist() == [[0, 0, 0, 1, 0, 0, 1, 0]]
    assert not steps[2].observation.extras.any()


def test_gymnasium_games_keep_their_time_limit_unless_told_otherwise(tmp_path):
    flags = "--policy noop --env MountainCar-v0 --episodes 1"
    assert scores(tmp_path, flags)["episodes"][0]["frames"] == 200
    assert scores(tmp_path, flags, "--max-episode-frames 300")["episodes"][0]["frames"] == 300


def test_observations_of_gymnasium_games():
    with make_games("FrozenLake-v1") as games:
        assert games.observation.stack.tolist() == [[1] + [0] * 15]
    with make_games(toy("Noise"), color=True, resolution=(6, 10)) as games:
        assert games.observation.stack.shape == (1, 12, 6, 10)


def train_and_test(script, name, run, tmp_path, flags=""):
    own = soon(script, "--learning-starts 32 --replay-size 400")
    common = (
        "--preset fast --seed 1 --num-envs 2 --threads 1 --eval-every 0 --max-episode-frames 99"
    )
    succeed(script, "--env", name, own, common, flags, "--steps 80 --run-dir", run)
    succeed(script, "--threads 1 --steps 160 --resume", run)
    assert meta(run)["step"] >= 160
    (episode,) = scores(tmp_path, run, "--episodes 1")["episodes"]
    assert 0 < episode["frames"] <= 99


@pytest.mark.parametrize("name", FAMILIES)
@pytest.mark.parametrize("script", SCRIPTS)
def test_every_script_plays_every_family(script, name, run, tmp_path):
    train_and_test(script, name, run, tmp_path, "--last-actions 1")


EVERY_GAME = [*atari_games(), *(f"doom:{name}" for name in bundled_scenarios())]


@pytest.mark.parametrize(
    "name",
    [pytest.param(n, marks=[pytest.mark.slow] if i % 35 else []) for i, n in enumerate(EVERY_GAME)],
)
def test_every_game_survives_training_and_testing(name, run, tmp_path):
    train_and_test("train_dqn", name, run, tmp_path)


@pytest.mark.parametrize("game", [FlappyBird, Boxes])
@pytest.mark.parametrize("color", [False, True])
@pytest.mark.filterwarnings("ignore:.*not having a spec")
def test_gymnasium_accepts_the_built_in_games(game, color):
    check_env(game(color=color, render_mode="rgb_array"))


def begun(game):
    game.reset(seed=0)
    return game


def test_the_bird_flaps_falls_and_stops_at_the_ceiling():
    game = begun(FlappyBird())
    game.pipes = [Pipe(288, 100)]
    assert game.step(1)[1:3] == (0.1, False)
    speeds = [game.speed]
    while not (result := game.step(0))[2]:
        speeds.append(game.speed)
    assert speeds[:20] == [*range(-7, 11), 10, 10]
    assert (result[1], game.bird_y) == (-1, 404 - 24)
    game.bird_y = 3
    assert (game.step(1)[2], game.bird_y) == (False, 0)


@pytest.mark.parametrize(
    ("bird_y", "crashes"), [(118, True), (119, False), (195, False), (196, True)]
)
def test_the_edges_of_a_gap(bird_y, crashes):
    game = begun(FlappyBird())
    game.pipes, game.bird_y = [Pipe(80, 120)], bird_y
    assert game.step(0)[2] == crashes


def test_a_simple_pilot_scores_one_for_each_pipe():
    game, rewards, gaps = begun(FlappyBird()), [], set()
    for _ in range(3000):
        ahead = next(pipe for pipe in game.pipes if pipe.x + 52 > 57)
        gaps.add(ahead.gap_top)
        reward, over = game.advance(game.bird_y + game.speed > ahead.gap_top + 65)
        rewards.append(reward)
        assert not over
    assert game.score == rewards.count(1) == 1 + (3000 - 60) // 36
    assert gaps == set(range(100, 171, 10))


def test_the_small_screen_is_the_full_one_shrunk():
    small, full = (begun(FlappyBird(size, color=True)) for size in ((42, 42), (512, 288)))
    for game in (small, full):
        game.pipes = [Pipe(-20, 100), Pipe(124, 170), Pipe(268, 130)]
    assert tuple(full.observe()[full.bird_y, 57]) == art.BIRD
    shrunk = cv2.resize(full.observe(), (42, 42), interpolation=cv2.INTER_AREA)
    assert np.abs(shrunk.astype(int) - small.observe()).max() <= 1


def test_boxes_are_pulled_scored_and_lost():
    game = begun(Boxes())
    assert (game.column, len(game.boxes)) == (80, 10)
    game.boxes = {80: 1}
    rewards = [game.step(action)[1] + 0.0001 for action in (SCORE, PULL, SCORE, SCORE)]
    assert rewards == pytest.approx([-1, 0, 1, -1])
    game.boxes = {80: 0}
    game.step(PULL)
    assert len(game.boxes) == 1
    assert 80 not in game.boxes
    game.column = 0
    assert (game.step(LEFT)[1], game.column) == (pytest.approx(-0.1001), 0)
