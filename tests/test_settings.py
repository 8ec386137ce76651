"""Flags, files and presets; and bad input, which gets one message, status 2 and no folder."""

import importlib

import pytest
import yaml
from helpers import ROOT, SCRIPTS, call, config, succeed, tiny, toy

from pixelplay import GameSettings
from pixelplay._settings.fields import recorded
from pixelplay._settings.presets import preset_names


@pytest.fixture
def printed(capsys):
    def settings(*parts, script="train_dqn"):
        capsys.readouterr()
        succeed(script, "--print-config", *parts)
        return yaml.safe_load(capsys.readouterr().out)

    return settings


@pytest.mark.parametrize("text", ["50000", "50_000", "5e4", "50k", "0.05M"])
def test_counts(printed, text):
    assert printed("--steps", text)["steps"] == 50_000


@pytest.mark.parametrize(
    ("script", "expected"),
    [
        ("train_dqn", {"network": "nature", "lr": 2.5e-4, "optimizer_eps": 0.01, "batch_size": 32,
                       "replay_size": 10**6, "target_every": 10_000, "rmsprop_centered": True}),
        ("train_async_dqn", {"network": "nips", "optimizer": "adam", "optimizer_eps": 1e-3,
                             "rollout": 16, "target_every": 40_000, "clip_type": "value"}),
        ("train_a3c", {"lr": 7e-4, "optimizer_eps": 0.1, "rollout": 5, "lr_steps": 80 * 10**6}),
        ("train_option_critic", {"num_options": 8, "delib_cost": 0, "max_episode_frames": 72_000}),
    ],
)  # fmt: skip
def test_no_preset_is_the_classic_settings(printed, script, expected):
    atari = {"env": "Breakout", "frame_skip": 4, "noop_max": 30, "reward_clip": True, "sticky": 0}
    assert printed(script=script).items() >= (expected | atari).items()


@pytest.mark.parametrize(
    ("script", "preset"), [(s, preset) for s in SCRIPTS for preset in preset_names(s)]
)
@pytest.mark.parametrize("game", ["Pong", "doom:basic", "flappy", "CartPole-v1"])
def test_every_preset_prints_settings_that_read_back(printed, tmp_path, script, preset, game):
    settings = printed("--preset", preset, "--env", game, script=script)
    (tmp_path / "again.yaml").write_text(yaml.safe_dump(settings))
    assert printed("--config again.yaml", script=script) == settings


def test_later_layers_win(printed, tmp_path):
    (tmp_path / "a.yaml").write_text("n_step: 2\ngamma: 0.5\nbatch_size: 7")
    (tmp_path / "b.yaml").write_text("gamma: 0.6\nbatch_size: 8")
    settings = printed("--batch-size 9 --config a.yaml --config b.yaml --preset fast --no-dueling")
    assert [settings[key] for key in ("n_step", "gamma", "batch_size")] == [2, 0.6, 9]
    assert (settings["resolution"], settings["dueling"]) == ("42x42", False)


def test_a_flag_is_not_silenced_by_a_related_setting_of_the_preset(printed):
    settings = printed("--preset kung-fu --epsilon-steps 5 --target-every 6")
    assert (settings["epsilon_episodes"], settings["target_every_episodes"]) == (None, None)
    assert printed("--preset doom --optimizer adam")["optimizer_eps"] == 1e-8


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_files_as_people_write_them(printed, tmp_path, encoding):
    text = "# mine\r\nLR: 1e-4\r\nReplay-Size: 50k  # enough\r\ndouble: Yes\r\nlayer_norm: off\r\n"
    (tmp_path / "mine.yaml").write_bytes(text.encode(encoding))
    flags = "--lr 0.0001 --replay-size 50000 --double"
    assert printed("--seed 1 --config mine.yaml") == printed("--seed 1", flags)


@pytest.mark.parametrize("script", [*SCRIPTS, "test_agent"])
def test_help_is_grouped_and_shows_defaults(script, capsys):
    with pytest.raises(SystemExit, match="0"):
        call(script, "--help")
    text = capsys.readouterr().out
    assert "The game:" in text
    assert "(default: Breakout)" in " ".join(text.split())


def refusal(capsys, script, *parts):
    capsys.readouterr()
    assert call(script, *parts) == 2
    (message,) = capsys.readouterr().err.splitlines()
    return message


@pytest.mark.parametrize(
    ("flags", "named"),
    [
        ("--env Pnog", "Pong"),
        ("--env doom:basik", "basic"),
        ("--env doom", "doom:basic"),
        ("--env map.cfg.txt", "ends in .cfg"),
        (f"--env '{toy('OldStyle')}'", "(observation, info)"),
        ("--learning-rate 1", "--lr"),
        ("--env doom:cig", "multiplayer"),
        ("--env Pendulum-v1", "Discrete"),
        ("--env missing.py:make", "no file"),
        (f"--env '{toy('Noyse')}'", "Noise"),
        (f"--env '{toy('not_a_game')}'", "gymnasium.Env"),
        ("--preset fsat", "Did you mean fast"),
        ("--learning-start 5", "--learning-starts"),
        ("--steps many", "--steps"),
        ("--steps 1.5", "whole"),
        ("--steps 50.000", "50 or 50000"),
        ("--env 'Flappy Bird'", "Did you mean flappy"),
        ("--env ''", "empty"),
        ("--steps", "expected one argument"),
        ("--lr nan", "--lr"),
        ("--gamma 2", "at most 1"),
        ("--optimizer adma", "Did you mean adam"),
        ("--resolution big", "HEIGHTxWIDTH"),
        ("--resolution 8x8", "too small"),
        ("--crop 0,999,0,10", "210x160"),
        ("--env CartPole-v1 --sticky 0.2", "does not apply"),
        ("--env CartPole-v1 --network nature", "mlp"),
        ("--device cuda:99", "CUDA"),
        ("--replay-size 1e9", "GB"),
        ("--replay-size 3", "at least"),
        ("--config missing.yaml", "missing.yaml"),
        ("--resume nowhere", "no run folder"),
        ("--resume .", "not a run folder"),
        ("--resume-if-exists", "--run-dir"),
        ("--checkpoint best", "--resume"),
        ("--test", "--resume"),
    ],
)
def test_bad_flags(capsys, tmp_path, flags, named):
    assert named in refusal(capsys, "train_dqn", flags)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("text", "named"),
    [
        ("gama: 0.9", "Did you mean gamma"),
        ("lr: 1\nLR: 2", "twice"),
        ("double: perhaps", "true or false"),
        ("lr: [1, 2]", "one value"),
        ("lr: {a: 1}", "nested"),
        ("repeats: [[1, 2]]", "nested list"),
        ("lr: 1\n---\n", "second document"),
        ("lr = 1", "name: value"),
        ("lr: [", "not valid YAML"),
        ("lr: " + "[" * 1000, "nests"),
        ("#" * 100_000, "KB"),
    ],
    ids=lambda value: value[:20],
)
def test_bad_files(capsys, tmp_path, text, named):
    (tmp_path / "bad.yaml").write_text(text)
    assert named in refusal(capsys, "train_dqn", "--config bad.yaml")


def test_a_folder_with_other_files_is_refused(capsys, run):
    run.mkdir()
    (run / "thesis.tex").write_text("mine")
    assert "not empty" in refusal(capsys, "train_dqn", "--run-dir", run)
    assert [path.name for path in run.iterdir()] == ["thesis.tex"]


def test_a_run_folder_runs_no_code_that_the_user_has_not_named(capsys, run, tmp_path):
    succeed("train_dqn", tiny("train_dqn"), "--steps 8 --run-dir", run)
    theirs = tmp_path / "theirs.py"
    theirs.write_text("open('ran', 'w')\n" + (ROOT / "tests/toy_games.py").read_text())
    (run / "config.yaml").write_text(yaml.safe_dump(config(run) | {"env": f"{theirs}:Noise"}))
    assert "--env" in refusal(capsys, "test_agent", run)
    assert "--env" in refusal(capsys, "train_dqn", "--resume", run)
    assert "--env" in refusal(capsys, "train_dqn", "--config", run / "config.yaml")
    (tmp_path / "copy.yaml").write_bytes((run / "config.yaml").read_bytes())
    assert "--env" in refusal(capsys, "train_dqn", "--config copy.yaml")
    assert not (tmp_path / "ran").exists()
    succeed("test_agent", run, "--episodes 1 --env theirs.py:Noise")
    assert (tmp_path / "ran").exists()


def test_a_run_folder_cannot_name_a_file_to_write(run, tmp_path):
    succeed("train_dqn", tiny("train_dqn"), "--steps 8 --run-dir", run)
    (run / "config.yaml").write_text(yaml.safe_dump(config(run) | {"log_file": "theirs.txt"}))
    succeed("train_dqn", "--steps 16 --resume", run)
    succeed("train_dqn", "--run-dir again --config", run / "config.yaml")
    assert not (tmp_path / "theirs.txt").exists()


def test_the_users_own_settings_file_may_name_code(printed, tmp_path):
    (tmp_path / "mine.yaml").write_text(f"env: {toy('Noise')}")
    assert printed("--config mine.yaml")["env"] == toy("Noise")


def test_a_flag_that_depends_on_another_gets_a_warning(capsys):
    succeed("train_dqn", tiny("train_dqn"), "--steps 40 --dueling-size 8 --rmsprop-decay 0.9")
    assert capsys.readouterr().err == "warning: --dueling-size does nothing without --dueling.\n"


def test_a_frame_skip_beside_learned_repeats_gets_a_warning(capsys):
    succeed("train_a3c", tiny("train_a3c"), "--steps 40 --repeats 3 --frame-skip 2")
    assert "--frame-skip does nothing" in capsys.readouterr().err


def test_a_repeat_gradient_without_learned_repeats_gets_a_warning(capsys):
    succeed("train_a3c", "--env boxes --no-repeat-gradient --dry-run")
    assert "does nothing without --repeats or --binomial-repeats" in capsys.readouterr().err


def test_a_shift_that_would_never_start_gets_a_warning(capsys):
    succeed("train_dqn", "--env boxes --shift 1 --shift-starts 1M --steps 1M --dry-run")
    assert "--shift does nothing without a --shift-starts below" in capsys.readouterr().err


def test_a_shift_must_be_under_half_of_the_screen(printed, capsys):
    assert printed("--env Pong --preset fast --shift 20")["shift"] == 20
    assert call("train_dqn", "--env Pong --preset fast --shift 21 --dry-run") == 2
    assert "42 pixels" in capsys.readouterr().err


def test_an_epsilon_fraction_overrides_the_steps_of_a_preset(printed):
    flags = "--preset doom --steps 1M --epsilon-fraction 0.1"
    assert printed(flags, script="train_async_dqn")["epsilon_steps"] == 100_000


def test_a_run_too_short_to_learn_gets_a_warning(capsys):
    succeed("train_dqn", tiny("train_dqn"), "--steps 8")
    assert "--learning-starts 40" in capsys.readouterr().err


@pytest.mark.parametrize("script", SCRIPTS)
@pytest.mark.parametrize("preset", [None, "fast"])
@pytest.mark.parametrize("game", ["Pong", "doom:basic", "CartPole-v1"])
def test_settings_built_in_python_are_the_command_lines(printed, script, preset, game):
    built = importlib.import_module(script).Settings(env=game, preset=preset, seed=1, steps="50k")
    flags = f"--env {game} --preset {preset} --seed 1 --steps 50k"
    assert recorded(built) == printed(flags, script=script)
    assert built.lr_steps == 50_000


def test_a_game_built_in_python_has_its_familys_protocol():
    settings = GameSettings(env="Pong", noop_max=0)
    assert (settings.resolution, settings.frame_skip, settings.noop_max) == ((84, 84), 4, 0)


def test_keys_of_one_launch_apply_from_a_saved_print_config(printed, tmp_path, capsys):
    settings = printed(tiny("train_dqn")) | {"run_dir": "here", "max_minutes": 0.01}
    (tmp_path / "dry.yaml").write_text(yaml.safe_dump(settings | {"dry_run": True}))
    succeed("train_dqn", "--config dry.yaml")
    assert "Nothing was started" in capsys.readouterr().out
    (tmp_path / "mine.yaml").write_text(yaml.safe_dump(settings))
    succeed("train_dqn", "--config mine.yaml")
    assert config(tmp_path / "here")["steps"] == 50_000_000
    assert "warning" not in capsys.readouterr().err


@pytest.mark.parametrize(
    ("script", "flags", "idle"),
    [
        ("train_dqn", "--optimizer sgd", {"optimizer_eps": 0.1}),
        ("train_dqn", "--prioritized --no-importance-weights", {"importance_exponent": 0.5}),
        ("train_a3c", "--workers 1", {"entropy_steps": 100}),
        ("train_a3c", "--workers 1", {"lstm_size": 8}),
    ],
)
def test_an_idle_setting_is_warned_of_from_a_flag_or_any_file(
    printed, script, flags, idle, tmp_path, capsys
):
    ((name, value),) = idle.items()
    flags, flag = f"{flags} --env CartPole-v1", "--" + name.replace("_", "-")
    (tmp_path / "short.yaml").write_text(yaml.safe_dump(idle))
    (tmp_path / "whole.yaml").write_text(yaml.safe_dump(printed(flags, script=script) | idle))
    for given in (f"{flag} {value}", "--config short.yaml", "--config whole.yaml"):
        succeed(script, flags, given, "--dry-run")
        (warning,) = capsys.readouterr().err.splitlines()
        assert warning.startswith(f"warning: {flag} does nothing without")
