"""The named Atari protocols, ALE's own switches, and the sets of games."""

import numpy as np
import pytest
import yaml
from helpers import call, config, every_script, make_games, scores, succeed, tiny

from pixelplay._atari_names import find_rom, games_in
from pixelplay.scripts import train_dqn, train_rainbow

RULES = ("sticky", "noop_max", "life_loss_terminal", "fire_reset", "max_episode_frames")


@every_script
@pytest.mark.parametrize(
    ("flags", "expected"),
    [
        ("--protocol nature --env ALE/Pong-v5", [0, 30, True, True, 108_000]),
        ("--protocol sticky", [0.25, 0, False, False, 108_000]),
        ("--protocol atari100k", [0, 30, True, False, 108_000]),
        ("--sticky 0.1 --protocol sticky --fire-reset", [0.1, 0, False, True, 108_000]),
    ],
)
def test_a_protocol_sets_the_rules_and_a_flag_wins(script, flags, expected, capsys):
    succeed(script, flags, "--print-config")
    printed = yaml.safe_load(capsys.readouterr().out)
    assert [printed[name] for name in RULES] == expected


def test_it_sets_the_evaluation_and_wins_over_a_preset():
    short = train_dqn.Settings(preset="kung-fu", protocol="atari100k")
    assert (short.steps, short.eval_episodes, short.eval_epsilon) == (100_000, 100, 0.001)
    assert train_dqn.Settings(protocol="atari100k", steps=50).steps == 50
    assert train_rainbow.Settings(preset="dopamine").sticky == 0.25
    assert train_rainbow.Settings(preset="dopamine", protocol="nature").sticky == 0
    assert train_rainbow.Settings(preset="dopamine", env="CartPole-v1").sticky == 0


def test_a_run_keeps_its_protocol_and_can_be_tested_under_another(run, tmp_path, capsys):
    flags = "--env Pong --protocol sticky --full-action-space --difficulty 1 --game-mode 1"
    succeed(
        "train_dqn", tiny("train_dqn"), flags, "--max-episode-frames 40 --steps 8 --run-dir", run
    )
    assert "sticky 0.25, all 18 actions, mode 1, difficulty 1" in capsys.readouterr().out
    succeed("train_dqn", "--steps 16 --resume", run)
    assert (config(run)["sticky"], config(run)["max_episode_frames"]) == (0.25, 40)
    assert scores(tmp_path, run, "--episodes 1")["protocol"]["sticky"] == 0.25
    other = scores(tmp_path, run, "--episodes 1 --protocol nature --max-episode-frames 40")
    assert [other["protocol"][name] for name in (*RULES[:2], "game_mode")] == [0, 30, 1]
    other = scores(tmp_path, run, "--env ALE/Pong-v4 --protocol atari100k --max-episode-frames 8")
    assert (len(other["episodes"]), other["protocol"]["game_mode"]) == (100, 1)


@pytest.mark.parametrize("switch", [{"game_mode": 12}, {"difficulty": 1}])
def test_the_emulator_plays_the_variant(switch):
    def screens(**settings):
        with make_games("Breakout", **settings) as games:
            return [games.step(np.array([2 + t // 9 % 2])).arrived.stack for t in range(60)]

    assert np.array_equal(screens(), screens(game_mode=0, difficulty=0))
    assert not np.array_equal(screens(), screens(**switch))


def test_all_actions_do_not_make_a_game_need_fire():
    with make_games("Freeway", full_action_space=True) as games:
        assert (games.spec.num_actions, games.environments[0].fires) == (18, False)


@pytest.mark.parametrize(
    ("flags", "named"),
    [
        ("--env Pong --game-mode 7", "one of 0, 1 for Pong"),
        ("--env Pong --difficulty 9", "--difficulty must be"),
        ("--env boxes --protocol sticky", "--protocol does not apply"),
    ],
)
def test_what_the_game_lacks_is_refused(flags, named, tmp_path, capsys):
    assert call("train_ppo", flags) == 2
    assert named in capsys.readouterr().err
    assert not list(tmp_path.iterdir())


def test_a_sweep_takes_sets_of_games(capsys):
    sets = [games_in(f"atari{count}") for count in (5, 26, 57)]
    assert [len({find_rom(game).id for game in games}) for games in sets] == [5, 26, 57]
    assert set(sets[0] + sets[1]) < set(sets[2])
    succeed("sweep", "train_ppo --out out --dry-run --env atari5 Qbert Pong -- --preset fast")
    assert capsys.readouterr().out.count("--env=") == 6
