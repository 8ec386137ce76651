"""`pixelplay.train`: a training script, run from a program or a notebook."""

import contextlib
import math
import multiprocessing
import os
import signal
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import cv2
import torch

from pixelplay._agent.agent import Agent
from pixelplay._agent.loading import load
from pixelplay._errors import Interrupted, UsageError
from pixelplay._launch import called_from_python
from pixelplay._run import source
from pixelplay._run.tables import Row, read_rows
from pixelplay._settings.layers import from_python
from pixelplay._system import console, processes, user_code
from pixelplay._system.devices import seeded_rngs


@dataclass(frozen=True)
class Result:
    """The lists have the rows of the run's CSV files, over all its launches."""

    folder: Path
    agent: Agent = field(repr=False)
    episodes: list[Row] = field(repr=False)
    progress: list[Row] = field(repr=False)
    evaluations: list[Row] = field(repr=False)
    held_out: list[Row] = field(repr=False)


def train(
    script: str | os.PathLike[str],
    *,
    on_evaluation: Callable[[Row], object] | None = None,
    config: Any = (),
    **settings: Any,
) -> Result:
    """Run a training script, by its name or its path, as its command line would.

    Any setting is a keyword, and `env` may be a function that makes a game. `config` is a file, or
    several. `on_evaluation` is given each row of evaluations.csv, and finishes the run by returning
    True. An interrupt saves the run, and is then raised.
    """
    for name in (name for name in ("test", "dry_run") if settings.get(name)):
        raise UsageError(f"{name} is for the command line, and train() always trains.")
    if not (on_evaluation is None or callable(on_evaluation)):
        raise UsageError(f"on_evaluation must be a function of a row, not {on_evaluation!r}.")
    files = [config] if isinstance(config, str | os.PathLike) else config or ()
    file = source.find_script(os.fspath(script))
    with _leaving_no_trace():
        module = source.import_script(file)
        flags = from_python(module.Settings, settings) | {"config": [*map(os.fspath, files)]}
        try:
            with called_from_python(flags, on_evaluation) as call:
                module.main([])
        except Interrupted as stop:
            if stop.signal_number == signal.SIGINT:
                raise KeyboardInterrupt from None
            raise SystemExit(128 + stop.signal_number) from None
        if call.run is None:
            raise UsageError(f"the `main` of {file} never called pixelplay.launch.")
        folder, used = call.run.folder.absolute(), call.run.settings
        named = {name: getattr(used, name) for name in ("env", "env_kwargs", "wrapper")}
        named |= {"network": used.network} if ".py:" in used.network else {}
        with user_code.held_still():
            agent = load(folder, script=None if source.is_ours(file) else file, **named)
    logs = ("episodes", "progress", "evaluations", "held_out")
    return Result(folder, agent, *(_table(folder / f"{name}.csv") for name in logs))


@contextlib.contextmanager
def _leaving_no_trace() -> Iterator[None]:
    threads, of_opencv = torch.get_num_threads(), cv2.getNumThreads()
    benchmark = torch.backends.cudnn.benchmark
    gpus = range(torch.cuda.device_count() if torch.cuda.is_initialized() else 0)
    start_method = multiprocessing.get_start_method(allow_none=True)  # which any use fixes
    console.warn_once.cache_clear()
    try:
        with (
            torch.random.fork_rng(gpus),
            torch.cuda.device(torch.cuda.current_device() if gpus else -1),
            seeded_rngs(0, torch.device("cpu")),
            torch.enable_grad(),
            processes.without_main_script(),
        ):
            yield
    finally:
        torch.set_num_threads(threads)
        cv2.setNumThreads(of_opencv)
        multiprocessing.set_start_method(start_method, force=True)
        torch.backends.cudnn.benchmark = benchmark


def _table(path: Path) -> list[Row]:
    return [{name: _number(cell) for name, cell in row.items()} for row in read_rows(path)]


def _number(cell: str) -> int | float | str:
    for kind in (int, float):
        with contextlib.suppress(ValueError):
            return kind(cell)
    return cell or math.nan
