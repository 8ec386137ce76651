"""The share of a run's time that goes to the input's picture, dormant units and weights' norm."""

import argparse
import contextlib
import io
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any
from unittest import mock

from measuring import machine, save

import pixelplay
from pixelplay._run.logger import Logger
from pixelplay._run.plasticity import RecentStates

_WORK: dict[str, dict[str, Any]] = {
    "CartPole-v1": {"script": "train_ppo", "steps": "100k"},
    "Pong": {"script": "train_a3c", "steps": "60k", "workers": 1},
}


def _share(env: str, settings: dict[str, Any]) -> float:
    spent = []

    def timed(function: Callable[..., Any]) -> Callable[..., Any]:
        def call(*arguments: Any) -> Any:
            began, result = time.perf_counter(), function(*arguments)
            spent.append(time.perf_counter() - began)
            return result

        return call

    with (
        mock.patch.object(Logger, "_look_inside", timed(Logger._look_inside)),
        mock.patch.object(RecentStates, "add", timed(RecentStates.add)),
        tempfile.TemporaryDirectory() as run,
        contextlib.redirect_stdout(io.StringIO()),
    ):
        usual: dict[str, Any] = {"preset": "fast", "eval_every": 0, "threads": 1, "seed": 1}
        result = pixelplay.train(env=env, run_dir=run, **usual, **settings)
    return sum(spent) / result.progress[-1]["seconds"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--json", type=Path, metavar="FILE", help="also write the results here")
    arguments, results = parser.parse_args(), machine()
    for env, settings in _WORK.items():
        results[env] = share = _share(env, settings)
        print(f"{settings['script']} on {env}: {share:.2%}")
    save(results, arguments.json)


if __name__ == "__main__":
    main()
