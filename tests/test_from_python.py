"""What a program or a copied script asks for is checked, and is what it gets."""

import importlib
import re
import subprocess
import sys

import numpy as np
import onnx
import pytest
import torch
from helpers import (
    ROOT,
    SCRIPTS,
    call,
    config,
    first_in_ci,
    same_tensors,
    step_of,
    succeed,
    tiny,
    toy,
    weights,
)

import pixelplay
from pixelplay import Choice, Inputs, Run, UsageError
from pixelplay._settings.files import read_settings
from pixelplay._system.user_code import import_file
from pixelplay.scripts import rollouts, train_dqn, train_rainbow

FIXTURES = ROOT / "tests/fixtures/5ab5b9a"
OWN_ENCODER = f"{ROOT}/examples/batch_norm_encoder.py:make"


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"gamma": 7}, "gamma must be at most 1, not 7"),
        ({"lr": -1.0}, "lr must be above 0"),
        ({"lr": float("nan")}, "lr must be a number"),
        ({"lr": None}, "lr must be a number"),
        ({"frame_skip": 0}, "frame_skip must be at least 1"),
        ({"frame_skip": 2.5}, "whole number"),
        ({"double": 3}, "true or false"),
        ({"repeats": [0, 4]}, "repeats must be at least 1"),
        ({"resolution": (0, 84)}, "sides from 1"),
        ({"env": "Pongg", "preset": "fast"}, "Did you mean"),
        ({"gama": 0.9}, "Did you mean gamma"),
    ],
)
def test_settings_have_the_flags_checks(given, message):
    with pytest.raises(UsageError, match=message):
        train_dqn.Settings(**given)


def test_settings_take_the_numbers_and_paths_that_programs_have(tmp_path):
    given = {"lr": np.float32(0.5), "steps": 1e6, "repeats": np.array([1, 4]), "run_dir": tmp_path}
    settings = train_dqn.Settings(**given, resolution=(42, 40))
    assert [getattr(settings, name) for name in given] == [0.5, 10**6, (1, 4), str(tmp_path)]
    assert (type(settings.steps), settings.resolution.width) == (int, 40)


def test_a_value_that_was_assigned_is_checked_when_the_run_is_made():
    settings = train_dqn.Settings()
    settings.gamma = 7
    with pytest.raises(UsageError, match="gamma must be at most 1"):
        Run("train_dqn", settings)


def test_load_and_its_agent_have_them_too():
    with pytest.raises(UsageError, match="sticky must be at most 1, not 25"):
        pixelplay.load(FIXTURES / "rainbow-soap", sticky=25)
    agent = pixelplay.load(FIXTURES / "blind-edges")
    for wrong in ({"epsilon": 5}, {"episodes": 0}):
        with pytest.raises(UsageError, match=f"{next(iter(wrong))} must be"):
            agent.play(**wrong)


@first_in_ci(SCRIPTS)
def test_a_run_is_seeded_however_it_starts(script, tmp_path):
    module = importlib.import_module(script)
    succeed(script, tiny(script), "--steps 60 --run-dir flags")
    given = read_settings(tmp_path / "flags/config.yaml", module.Settings)
    for name in ("a", "b"):
        settings = module.Settings(**given, run_dir=name)
        torch.rand(3)
        module.train(settings, Run(script, settings))
        assert same_tensors(weights(tmp_path / name, "0"), weights(tmp_path / "flags", "0"))
        assert same_tensors(weights(tmp_path / name), weights(tmp_path / "flags"))


def test_next_values_are_those_of_the_function_given():
    states = [Inputs(torch.tensor([[t], [10.0 + t]]), torch.zeros(2, 0)) for t in range(4)]
    rollout, no = rollouts.Rollout(None), [False, False]
    for t in range(3):
        first_head = Choice(torch.zeros(2), values=-states[t].frames[:, 0])
        rollout.add(states[t], first_head, step_of([0, 0], no, no, states[t + 1]))
    second_head = rollout.next_values(lambda inputs, _: 2 * inputs.frames[:, 0])
    assert second_head.tolist() == [[2, 22], [4, 24], [6, 26]]


@first_in_ci(
    [
        ("train_ppo", "PPONetwork", "--lstm --lstm-size 8"),
        ("train_ppo", "PPONetwork", f"--env {ROOT}/tests/awkward_games.py:Masked"),
        ("train_dqn", "DeepQNetwork", f"--double --env {ROOT}/tests/awkward_games.py:Masked"),
        ("train_async_dqn", "DeepQNetwork", "--lstm --lstm-size 8"),
        ("train_rainbow", "RainbowNetwork", f"--env {ROOT}/tests/awkward_games.py:Masked"),
        ("train_a3c", "ActorCriticNetwork", "--repeats 3"),
        ("train_a3c", "ActorCriticNetwork", "--binomial-repeats"),
        (
            "train_option_critic",
            "OptionCriticNetwork",
            f"--env {ROOT}/tests/awkward_games.py:Masked",
        ),
    ],
    ("script", "base", "flags"),
)
def test_a_further_output_of_the_heads_is_carried_along(script, base, flags, run, tmp_path):
    base = f"{'distributional' if 'Rainbow' in base else 'models'}.{base}"
    subclass = (
        f"class Mine({base}):\n"
        "    def heads(self, features):\n"
        "        usual = super().heads(features)\n"
        "        return *(usual if type(usual) is tuple else [usual]), features[..., :5]\n\n\n"
    )
    text = (ROOT / f"{script}.py").read_text().replace(f"{base}(", "Mine(")
    text = text.replace(f"({base})", "(Mine)")
    marker = "# fmt: on\n" if "# fmt: on" in text else "def build_network("
    text = text.replace(marker, subclass + marker, 1)
    (tmp_path / "mine.py").write_text(text)
    words = f"{tiny(script)} {flags} --steps 40 --run-dir {run}".split()
    assert import_file(tmp_path / "mine.py").main(words) == 0
    agent = pixelplay.load(run)
    assert agent.play(1)["episodes"]
    agent.export("a.onnx")
    names = [output.name for output in onnx.load("a.onnx").graph.output]
    own = list(agent.network.output_names)
    assert names == [*own, f"output_{len(own)}", *["next_memory"] * ("--lstm" in flags)]


@first_in_ci(["import models, pixelplay", "import pixelplay.scripts.models, models"], "imports")
def test_a_root_file_is_one_module_under_both_its_names(imports):
    check = f"{imports}; from pixelplay.scripts import models as m; assert m is models"
    subprocess.run([sys.executable, "-c", check], cwd=ROOT, check=True)


@pytest.mark.parametrize("flag", ["--layer-norm dense", "--init he", "--hidden-size 9"])
@first_in_ci(["train_rainbow", "train_ppo", "train_dqn"], count=2)
def test_a_flag_is_said_to_do_nothing_only_if_it_does_nothing(script, flag, tmp_path, capsys):
    usual = f"--env {toy('Noise')} --network {OWN_ENCODER} --resolution 24x24 --seed 1 --steps 8"
    small = "--replay-size 1k" if script != "train_ppo" else "--rollout 2"
    for name, more in (("plain", ""), ("flagged", flag)):
        succeed(script, usual, small, more, "--eval-every 0 --run-dir", name)
    same = same_tensors(*(weights(tmp_path / name, "0") for name in ("plain", "flagged")))
    assert (f"{flag.split()[0]} does nothing" in capsys.readouterr().err) == same


TWO_STEPS = "--num-envs 1 --replay-size 1k --steps 2 --eval-every 0"


def printed_rate_and_decay(capsys):
    text = capsys.readouterr().out
    return [float(re.search(rf"(?m)^{key}: (.*)", text)[1]) for key in ("lr", "weight_decay")]


@pytest.mark.parametrize(
    ("script", "flags", "expected"),
    [
        ("train_rainbow", "", [1.5e-3, 0.1]),
        ("train_rainbow", "--optimizer soap", [1.5e-3, 0.1]),
        ("train_rainbow", "--optimizer adam", [5e-4, 0]),
        ("train_rainbow", "--optimizer adamw", [5e-4, 0]),
        ("train_rainbow", "--optimizer adam --lr 0.25", [0.25, 0]),
        ("train_rainbow", "--optimizer adamw --weight-decay 0.1", [5e-4, 0.1]),
        ("train_dqn", "--optimizer rmsprop", [2.5e-4, 0]),
        ("train_dqn", "--optimizer radam", [5e-4, 0]),
    ],
)
def test_a_presets_rate_and_decay_go_with_its_optimiser(script, flags, expected, capsys):
    succeed(script, "--env Pong --preset fast --print-config", flags)
    assert printed_rate_and_decay(capsys) == expected


@pytest.mark.parametrize(("own", "expected"), [("", [5e-4, 0]), ("--lr 0.25", [0.25, 0])])
def test_they_do_on_resume_and_from_a_saved_config_too(own, expected, run, capsys):
    succeed("train_rainbow", "--env Pong --preset fast", TWO_STEPS, own, "--run-dir", run)
    for flag, path in (("--resume", run), ("--config", run / "config.yaml")):
        capsys.readouterr()
        succeed("train_rainbow", "--optimizer adam --print-config", flag, path)
        assert printed_rate_and_decay(capsys) == expected


def test_they_do_from_python_too():
    settings = train_rainbow.Settings(env="Pong", preset="fast", optimizer="adam")
    assert (settings.lr, settings.weight_decay) == (5e-4, 0)


@pytest.mark.parametrize(("optimizer", "warns"), [("adam", True), ("adamw", False)])
def test_soaps_decay_is_warned_of_as_an_l2_penalty(optimizer, warns, tmp_path, capsys):
    succeed("train_rainbow", "--env Pong --preset fast --print-config")
    edited = capsys.readouterr().out.replace("optimizer: soap", f"optimizer: {optimizer}")
    (tmp_path / "edited.yaml").write_text(edited)
    succeed("train_rainbow", "--config edited.yaml", TWO_STEPS, "--run-dir run")
    assert ("L2 penalty" in capsys.readouterr().err) == warns


def test_a_released_run_of_fast_keeps_its_own_recipe(capsys):
    run = FIXTURES / "rainbow-soap"
    for flag, path in (("--resume", run), ("--config", run / "config.yaml")):
        succeed("train_rainbow", "--print-config", flag, path)
        lines = set(capsys.readouterr().out.splitlines())
        assert {"lr: 0.001", "weight_decay: 0.0", "dueling: true", "shift: 1"} <= lines
        assert "factored_actions: false" in lines


def test_a_saved_config_gains_nothing_from_its_preset(tmp_path, capsys):
    text = (FIXTURES / "rainbow-soap/config.yaml").read_text()
    (tmp_path / "old.yaml").write_text(re.sub(r"shift_steps: .*\n", "", text))
    succeed("train_rainbow", "--config old.yaml --print-config")
    assert "\nshift_steps: 0\n" in capsys.readouterr().out


def test_a_config_that_lines_were_taken_out_of_is_filled_by_its_preset(tmp_path, capsys):
    text = (FIXTURES / "rainbow-soap/config.yaml").read_text()
    (tmp_path / "mine.yaml").write_text(re.sub(r"(?m)^(lr|network): .*\n", "", text))
    succeed("train_rainbow", "--config mine.yaml --print-config")
    lines = capsys.readouterr().out.splitlines()
    assert {"lr: 0.0015", "network: lean", "widen_kernels: true"} <= set(lines)


def test_a_warm_start_takes_the_columns_that_fit(run, tmp_path, capsys):
    old, name = FIXTURES / "rainbow-soap", "action_stream.hidden.mean.weight"
    flags = "--env Pong --steps 2 --threads 1 --game-processes 0 --init-from"
    succeed("train_rainbow", "--config", old / "config.yaml", flags, old, "--run-dir", run)
    ours, theirs = weights(run, "0")[name], weights(old)[name]
    features = theirs.shape[1] - 4 * config(run)["last_actions"]
    assert ours.shape[1] == features + 6 * config(run)["last_actions"]
    assert torch.equal(ours[:, :features], theirs[:, :features])
    assert "start afresh: action_stream.output.mean.\n" in capsys.readouterr().out


@pytest.mark.parametrize(
    "line",
    ["variable_scales: 0,02", "variable_scales: 0,5", "variable_scales: [1,05]", "repeats: 1,000"],
)
def test_a_comma_that_could_be_inside_a_number_is_named(line, tmp_path, capsys):
    (tmp_path / "a.yaml").write_text(line)
    assert call("train_dqn", "--env doom:basic --config a.yaml --print-config") == 2
    assert "could be one number or two" in capsys.readouterr().err


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_non_breaking_spaces_read_as_spaces(encoding, tmp_path):
    clean = "gamma: 0.5 # low\r\nlr : 1e-3 \r\nrepeats:\r\n  - 2\r\n  - 4\r\n"
    clean += "variable_scales: [0, 2]\r\n"
    path = tmp_path / "a.yaml"
    path.write_bytes((clean.replace(" ", "\xa0") + "log_file: a\xa0b").encode(encoding))
    assert read_settings(path, train_dqn.Settings) == {
        "gamma": 0.5,
        "lr": 1e-3,
        "repeats": (2, 4),
        "variable_scales": (0, 2),
        "log_file": "a\xa0b",
    }
