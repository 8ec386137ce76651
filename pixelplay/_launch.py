"""The `main` of every training script: from a command line to a call of its `train`."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import torch

from pixelplay._compute.devices import tune_process
from pixelplay._compute.schedules import learning_rate
from pixelplay._errors import UsageError, exit_status
from pixelplay._games.base import GameInfo
from pixelplay._run import folder
from pixelplay._run.console import say, warn
from pixelplay._run.run import Run
from pixelplay._settings.common import GameSettings, TrainingSettings
from pixelplay._settings.fields import declared
from pixelplay._settings.files import as_yaml
from pixelplay._settings.flags import Parser
from pixelplay._settings.layers import Training, idle_flags, read_config_files, resolve
from pixelplay._settings.presets import preset_names

# The training flags that mean something to --test, and their names in test_agent.py.
_TEST_FLAGS = {name: name for name in (*declared(GameSettings), "seed", "device", "threads")} | {
    "checkpoint": "checkpoint",
    "eval_episodes": "episodes",
    "eval_epsilon": "epsilon",
}


def launch(
    script: str,
    settings_class: type[Training],
    argv: Sequence[str] | None,
    *,
    description: str | None,
    train: Callable[[Training, Run], None],
    describe_game: Callable[[str], GameInfo],
    test: Callable[[dict[str, Any]], None],
) -> int:
    """Train, print the settings or show the agent, as `argv` asks. Returns the exit status."""

    def command() -> None:
        flags = _parser(script, settings_class, description or "").given(argv)
        print_config = flags.pop("print_config", False)
        asked = read_config_files(settings_class, flags.pop("config", []), flags)
        if asked.get("test") and not print_config:
            test(_test_values(asked))
            return
        settings = resolve(script, settings_class, asked, describe_game)
        if print_config:
            print(as_yaml(settings), end="")
            return
        run = Run(script, settings)
        if run.already_finished:
            budget = "--steps" if run.step >= settings.steps else "--episodes"
            say(f"{settings.run_dir} finished at step {run.step:,}. Raise {budget} to train on.")
            return
        _check_learning_rate(settings, run.step)
        for warning in idle_flags(settings, flags):
            warn(warning)
        tune_process(settings.threads)
        torch.manual_seed(settings.seed)
        train(settings, run)

    return exit_status(command)


def _parser(script: str, settings_class: type, description: str) -> Parser:
    presets = ", ".join(preset_names(script))
    parser = Parser(script, settings_class, f"{description.splitlines()[0]} Presets: {presets}.")
    group = parser.groups["The run"]
    group.add_argument(
        "--config",
        action="extend",
        nargs="+",
        metavar="FILE",
        help="YAML settings files; later ones win, and flags win over all",
    )
    group.add_argument("--print-config", action="store_true", help="print the settings and stop")
    return parser


def _test_values(asked: dict[str, Any]) -> dict[str, Any]:
    run = asked.get("resume") or asked.get("run_dir")
    if run is None:
        raise UsageError("--test needs a trained agent: add --resume DIR.")
    folder.read_meta(Path(run).expanduser())
    unused = asked.keys() - _TEST_FLAGS.keys() - {"test", "resume", "run_dir", "resume_if_exists"}
    if unused:
        warn(f"--test does not train, so these do nothing: {', '.join(sorted(unused))}.")
    values = {_TEST_FLAGS[name]: value for name, value in asked.items() if name in _TEST_FLAGS}
    return values | {"run": run, "watch": True}


def _check_learning_rate(settings: TrainingSettings, step: int) -> None:
    if step < settings.steps and learning_rate(settings, step) == 0:
        raise UsageError(
            f"the learning rate reached zero at step {settings.lr_steps:,}, so more steps would "
            "learn nothing. Set a later --lr-steps, or an --lr-end-fraction above zero."
        )
    if learning_rate(settings, settings.steps - 1) == 0:
        warn(f"the learning rate is zero from step {settings.lr_steps:,}; see --lr-steps.")
