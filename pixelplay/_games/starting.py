"""From settings to running games: which adapter plays each, and on how many cores."""

import functools
from collections.abc import Callable, Sequence

import numpy as np
import torch

from pixelplay._atari_names import find_rom
from pixelplay._catalog import doom_config
from pixelplay._catalog.families import BUILT_IN_GAMES
from pixelplay._catalog.game_name import GameName
from pixelplay._catalog.gym_loading import vector_factory
from pixelplay._games import adapters, gym_adapter
from pixelplay._games.batch import LocalBatch
from pixelplay._games.doom_engine import prepare_for_engines
from pixelplay._games.isolation import start_apart_if_needed
from pixelplay._games.local_backend import LocalBackend
from pixelplay._games.vector_backend import VectorBackend
from pixelplay._games.wrapped_engine import WrappedEngine
from pixelplay._settings.common import GameSettings, TrainingSettings
from pixelplay._system.global_streams import GlobalStreams
from pixelplay._system.machine import own_cores
from pixelplay._types import Environment, GameSpec, Viewer


def make(
    settings: GameSettings, count: int, seed: int | Sequence[int], viewer: Viewer | None = None
) -> LocalBatch:
    """`count` environments with unrelated seeds. `viewer` is shown every frame of the first.

    Their normalising wrappers, if any, hold the statistics of training still.
    """
    return LocalBatch(local_backend(settings, game_seeds(seed, count), viewer), settings)


def spec(settings: GameSettings) -> GameSpec:
    """The game's shapes, for a process that builds the network but does not play."""
    with make(settings, 1, seed=0) as games:
        return games.spec


def action_names(settings: GameSettings) -> list[str]:
    with make(settings, 1, seed=0) as games:
        return games.action_names


def spare_cores_for_games(settings: TrainingSettings) -> int:
    """The default --game-processes: how many are worth their cores."""
    spare = own_cores() // getattr(settings, "workers", 1) - (settings.threads or 1)
    if doom_config.is_doom(settings.env):
        wanted = 0  # its engines are processes already
    elif not settings.on_cpu:
        # A vector's copies may differ, so it stays whole.
        is_vector = vector_factory(GameName.in_settings(vars(settings))) is not None
        wanted = 1 if is_vector else settings.num_envs // 2
    else:
        # Only a replay learner has work to do meanwhile. A larger network needs the core more.
        is_small = settings.network in ("small", "compact", "lean")
        overlaps = hasattr(settings, "replay_size") and is_small
        wanted = 1 if overlaps and find_rom(settings.env) else 0
    return max(0, min(wanted, spare))


def game_seeds(seed: int | Sequence[int], count: int) -> list[int]:
    return (np.random.SeedSequence(seed).generate_state(count) >> 1).tolist()  # ALE's fit 31 bits


def local_backend(
    settings: GameSettings,
    seeds: Sequence[int],
    viewer: Viewer | None = None,
    rows: dict[int, int] | None = None,
) -> LocalBackend:
    """By their seeds, environments that train have `rows` in the running statistics."""
    name, threads = settings.env, 1
    engine: Callable[[int], Environment] | None = None
    if doom_config.is_doom(name):
        scenario = doom_config.load_scenario(doom_config.canonical_name(name))
        prepare_for_engines(len(seeds))
        engine = functools.partial(adapters.Doom, scenario, settings)
        threads = torch.get_num_threads()  # this process's share of the cores
    elif game := BUILT_IN_GAMES.get(name):
        look = settings.resolution or (84, 84), settings.color
        engine = lambda seed: adapters.BuiltIn(game(*look), seed)  # noqa: E731
    elif rom := find_rom(name):
        engine = functools.partial(adapters.Atari, rom.id, settings)
    if engine and not settings.wrapper:
        return LocalBackend(engine, seeds, settings, viewer, threads)

    def start(seed: int) -> Environment:
        row = rows[seed] if rows else None
        if engine:
            return WrappedEngine(engine(seed), settings, seed, row)
        make = functools.partial(gym_adapter.Gymnasium, settings, seed, viewer is not None, row)
        return start_apart_if_needed(name, make, always=settings.isolate_games)

    # On one thread, since a user's code may draw from the global streams.
    return LocalBackend(start, seeds, settings, viewer, streams=GlobalStreams(seeds))


def training_backend(
    settings: GameSettings, seeds: Sequence[int], rows: dict[int, int] | None
) -> LocalBackend:
    """Its environments never rest, so they can be the copies of one vector environment."""
    return VectorBackend.start(settings, seeds) or local_backend(settings, seeds, rows=rows)
