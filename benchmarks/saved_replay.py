"""The bytes that a saved Atari replay takes for each step, and the time to save and to load it.

Each is measured beside format 1's uncompressed files, in turns. The games are played at random,
unless --run names an agent, which plays its own.
"""

import argparse
import contextlib
import functools
import tempfile
import time
from pathlib import Path
from types import SimpleNamespace
from typing import Any
from unittest import mock

import torch
from measuring import machine, save, take_turns

import pixelplay
from pixelplay import Agent, GameSettings, TensorGames
from pixelplay._run import replay_chunks
from pixelplay.scripts import envs, replay

_CPU, _ENVS = torch.device("cpu"), 16
_UNCOMPRESSED = SimpleNamespace(compress=lambda content, _: content, decompress=lambda each: each)


@torch.no_grad()
def filled(agent: Agent, steps: int) -> replay.ReplayBuffer:
    network = agent.network
    with TensorGames(envs.make(agent.settings, _ENVS, 1), _CPU) as games:
        buffer = replay.ReplayBuffer(games.spec, 2 * steps, _ENVS, _CPU)
        buffer.begin(games.inputs)
        state = network.initial_state(_ENVS)
        while buffer.transitions_added < steps:
            choice = network.choose(games.inputs, state, 0.01)
            buffer.add(choice.actions, step := games.step(choice))
            state = network.restart(choice.state, step.ended)
    return buffer


def measure(buffer: replay.ReplayBuffer, what: str, compressed: bool) -> float:
    """Bytes or microseconds, for each step."""
    plain = mock.patch.object(replay_chunks, "zstandard", _UNCOMPRESSED)
    with tempfile.TemporaryDirectory() as folder, contextlib.nullcontext() if compressed else plain:
        chunks, started = replay_chunks.ReplayChunks(Path(folder), buffer), time.perf_counter()
        records, saved = chunks.save(), time.perf_counter()
        chunks.verify(records)
        chunks.load(records, buffer.state_dict())
        found = {
            "save": 1e6 * (saved - started),
            "load": 1e6 * (time.perf_counter() - saved),
            "bytes": sum(path.stat().st_size for path in Path(folder).iterdir()),
        }
    return found[what] / buffer.transitions_added


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("--games", nargs="*", default=["Pong", "MsPacman", "Seaquest", "BattleZone", "Zaxxon"])
    add("--run", nargs="*", default=["pretrained:breakout"], help="agents, as `load` names them")
    add("--steps", type=int, default=8000, help="in each replay")
    add("--json", type=Path, metavar="FILE", help="also write the results here")
    arguments = parser.parse_args()

    results: dict[str, Any] = machine()
    agents = {name: Agent.baseline("random", GameSettings(env=name)) for name in arguments.games}
    for name, agent in (agents | {run: pixelplay.load(run) for run in arguments.run}).items():
        print(name)
        buffer = filled(agent, arguments.steps)
        for what, rounds in {"bytes": 1, "save": 3, "load": 3}.items():
            contenders: dict[str, Any] = {
                form: functools.partial(measure, buffer, what, form == "compressed")
                for form in ("compressed", "format 1")
            }
            results[f"{name} {what}"] = take_turns(what, contenders, rounds)
    save(results, arguments.json)


if __name__ == "__main__":
    main()
