"""The `main` of every training script: from a command line to a call of its `train`."""

import contextlib
import sys
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pixelplay._agent.loading import load
from pixelplay._catalog.doom_config import is_doom
from pixelplay._compute import kernels
from pixelplay._compute.schedules import learning_rate
from pixelplay._errors import UsageError, exit_status
from pixelplay._games import starting
from pixelplay._games.doom_engine import prepare_for_engines
from pixelplay._play.evaluation import warn_if_unchanging
from pixelplay._run import folder, source
from pixelplay._run.evaluating import evaluation_envs
from pixelplay._run.places import locate
from pixelplay._run.resolving import Training, flag_warnings, read_config_files, resolve
from pixelplay._run.run import Run
from pixelplay._run.wandb_logger import require_wandb
from pixelplay._settings.common import GameSettings, TrainingSettings, WorkerSettings
from pixelplay._settings.fields import declared, recorded
from pixelplay._settings.files import as_yaml
from pixelplay._settings.layers import merge
from pixelplay._settings.migration import read_saved
from pixelplay._settings.presets import presets_of
from pixelplay._settings.training_flags import given_flags
from pixelplay._system import ranks
from pixelplay._system.console import copying_console, noting_warnings, say, warn
from pixelplay._system.crowding import giving_way
from pixelplay._system.devices import MOST_USEFUL_THREADS, tune_process
from pixelplay._system.machine import own_cores
from pixelplay._system.user_code import trust
from pixelplay._types import GameInfo

# The training flags that mean something to --test.
_TO_LOAD = (*declared(GameSettings), "checkpoint", "device", "network")
_TO_PLAY = ("seed", "eval_episodes", "eval_epsilon")


@dataclass
class Call:
    """What `pixelplay.train` gives a launch in place of a command line, and its run."""

    flags: dict[str, Any]
    on_evaluation: Callable[[dict[str, Any]], object] | None
    run: Run | None = None


_calls: list[Call] = []


@contextlib.contextmanager
def called_from_python(
    flags: dict[str, Any], on_evaluation: Callable[[dict[str, Any]], object] | None
) -> Iterator[Call]:
    """The next launch takes these, and raises its errors."""
    _calls.append(Call(flags, on_evaluation))
    try:
        yield _calls[-1]
    finally:
        _calls.clear()


def launch(
    script: str,
    settings_class: type[Training],
    argv: Sequence[str] | None,
    *,
    description: str | None,
    train: Callable[[Training, Run], None],
) -> int:
    """Train, print the settings or show the agent, as `argv` asks. Returns the exit status.

    The file that calls this is recorded as the run's script.
    """
    caller = sys._getframe(1).f_globals.get("__file__")
    file = Path(caller).resolve() if caller else None

    call = _calls.pop() if _calls else None

    def command() -> None:
        if file and not source.is_ours(file):
            trust(str(file))  # whoever runs a script has named it
        flags = given_flags(script, settings_class, description or "", argv)
        flags |= call.flags if call else {}
        print_config = flags.pop("print_config", False)
        files = read_config_files(settings_class, flags.pop("config", []), flags)
        asked = merge(settings_class, [*files, flags])
        if asked.get("test") and not print_config:
            _watch(asked, file if file and not source.is_ours(file) else None)
            return
        settings, game = resolve(script, settings_class, files, flags)
        if print_config:
            print(as_yaml(settings), end="")
            return
        with ranks.connected(), copying_console(settings.log_file, settings.run_dir):
            _agree_with_other_ranks(settings, asked)
            presets = presets_of(script, settings_class)
            if settings.preset and not ("preset" in asked or settings.resume):
                say(
                    f"Using --preset {settings.preset}, as for all {game.family}. --preset none "
                    "gives the classic settings."
                )
            start(settings, flag_warnings(settings, flags, files, presets, game), game)

    def start(settings: Training, warnings: list[str], game: GameInfo) -> None:
        run = Run(script, settings, file, game)
        if call:
            call.run, run.on_evaluation = run, call.on_evaluation
        if run.already_finished:
            budget = "--steps" if run.step >= settings.steps else "--episodes"
            say(f"{settings.run_dir} finished at step {run.step:,}. Raise {budget} to train on.")
            return
        _check_learning_rate(settings, run)
        kernels.library()  # so that a bad setting of its switch is refused before a folder is made
        if settings.wandb:
            require_wandb()
        if is_doom(settings.env) and not settings.dry_run:
            prepare_for_engines(_most_environments(settings))
        for warning in warnings:
            warn(warning)
        if game.readings:  # a Gymnasium game, whose step may also be of the old kind
            with starting.make(settings, 1, seed=0) as games:
                warn_if_unchanging(games)
        if settings.game_processes is None:
            spare = starting.spare_cores_for_games(settings)
            settings.game_processes = 0 if settings.dry_run else spare
        spare_cores = max(1, own_cores() - settings.game_processes)
        threads = settings.threads or min(spare_cores, MOST_USEFUL_THREADS)
        tune_process(threads)
        run.seed_weights()
        with giving_way(1 if settings.dry_run else threads, helpers=settings.game_processes):
            train(settings, run)

    with noting_warnings():
        if call is None:
            return exit_status(command)
        command()
        return 0


def _watch(asked: dict[str, Any], own_script: Path | None) -> None:
    run = asked.get("resume") or asked.get("run_dir")
    if run is None:
        raise UsageError("--test needs a trained agent: add --resume DIR.")
    folder.read_meta(locate(run))
    used = {*_TO_LOAD, *_TO_PLAY, "test", "resume", "run_dir", "resume_if_exists"}
    if unused := asked.keys() - used:
        warn(f"--test does not train, so these do nothing: {', '.join(sorted(unused))}.")
    overrides = {name: asked[name] for name in _TO_LOAD if name in asked}
    if ".py:" not in overrides.get("network", ".py:"):
        del overrides["network"]  # the run knows its own; only a file may have moved
    tune_process(1)
    agent = load(run, script=own_script, **overrides)
    say(f"{run} at step {agent.step:,}")
    episodes, seed = asked.get("eval_episodes", 1), asked.get("seed") or 0
    agent.play(episodes, seed=seed, epsilon=asked.get("eval_epsilon"), watch=True)


def _agree_with_other_ranks(settings: TrainingSettings, asked: dict[str, Any]) -> None:
    if ranks.count() == 1:
        return
    if isinstance(settings, WorkerSettings):
        if asked.get("workers", 1) != 1 or asked.get("parallel") == "processes":
            raise UsageError(
                "under torchrun each rank is one worker. Leave out --workers and --parallel, "
                "and give torchrun --nproc-per-node."
            )
        settings.workers, settings.parallel = 1, "auto"
    first_seed = ranks.gather(settings.seed)[0]
    if "seed" not in asked:
        settings.seed = first_seed
    first, *others = ranks.gather(recorded(settings) | {"resume": settings.resume is not None})
    for rank, values in enumerate(others, start=1):
        for name in (name for name in first if first[name] != values.get(name)):
            raise UsageError(
                f"rank 0 has {name} {first[name]} and rank {rank} has {values.get(name)}. "
                "Give every machine the same command, and a run folder that they all share."
            )


def _most_environments(settings: TrainingSettings) -> int:
    """At one time. It is better to find now that they do not fit than at the first evaluation."""
    training = settings.num_envs * getattr(settings, "workers", 1)
    return training + (evaluation_envs(settings) if settings.eval_every else 0)


def _check_learning_rate(settings: TrainingSettings, run: Run) -> None:
    if learning_rate(settings, settings.steps - 1) != 0:
        return
    raised = False
    if run.resumed:
        config = Path(settings.resume or "").expanduser() / folder.CONFIG
        raised = settings.steps > read_saved(config, type(settings)).get("steps", settings.steps)
    if run.step < settings.steps and (raised or learning_rate(settings, run.step) == 0):
        raise UsageError(
            f"the learning rate reaches zero at step {settings.lr_steps:,}, so more steps would "
            f"learn nothing. Add --lr-steps {settings.steps}, or an --lr-end-fraction above zero."
        )
    warn(f"the learning rate is zero from step {settings.lr_steps:,}; see --lr-steps.")
