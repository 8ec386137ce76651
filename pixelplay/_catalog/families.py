"""From a game's name to its family and that family's default settings."""

from typing import Any

import ale_py
import gymnasium

from pixelplay._atari_names import atari_games, find_rom
from pixelplay._catalog import doom_config, gym_description
from pixelplay._catalog.game_name import GameName
from pixelplay._catalog.wrapper_calls import WrapperCall
from pixelplay._paths import hashes
from pixelplay._system.user_code import split_reference
from pixelplay._types import GameInfo, Resolution
from pixelplay.games import Boxes, FlappyBird

_SQUARE = {"resolution": Resolution(84, 84)}
_NATURE: dict[str, object] = {
    "sticky": 0.0,
    "noop_max": 30,
    "fire_reset": True,
    "life_loss_terminal": True,
    "max_episode_frames": 108_000,
}
_UNAIDED = _NATURE | {"fire_reset": False, "eval_epsilon": 0.001}
PROTOCOLS: dict[str, dict[str, Any]] = {
    "nature": _NATURE,
    "sticky": _UNAIDED | {"sticky": 0.25, "noop_max": 0, "life_loss_terminal": False},
    "atari100k": _UNAIDED | {"steps": 100_000, "eval_episodes": 100},
}
_ATARI_DEFAULTS = _NATURE | _SQUARE | {"frame_skip": 4, "frame_pool": "max", "reward_clip": True}
_DOOM_DEFAULTS = {"frame_skip": 4, "resolution": Resolution(60, 80), "game_variables": True}
BUILT_IN_GAMES: dict[str, type[Boxes | FlappyBird]] = {"flappy": FlappyBird, "boxes": Boxes}


def describe(name: str) -> GameInfo:
    """Which family a name belongs to, and that family's default settings."""
    name = GameName.of(name)
    if game := _with_an_engine(str(name)):
        wrappers = [WrapperCall.parse(text).find() for text in name.wrappers]
        if gymnasium.wrappers.NormalizeReward in wrappers:
            game.facts["normalizers"] = {"reward": []}
        return game
    doom_config.refuse_near_misses(name)
    others = [*atari_games(), *BUILT_IN_GAMES, "doom:basic"]
    return gym_description.describe(name.respelt(canonical_name(name)), others)


def canonical_name(name: str) -> str:
    """With any path made absolute."""
    if doom_config.is_doom(name):
        return doom_config.canonical_name(name)
    factory = split_reference(name, "--env")
    return f"{factory[0]}:{factory[1]}" if factory else name


def _with_an_engine(name: str) -> GameInfo | None:
    if doom_config.is_doom(name):
        name = doom_config.canonical_name(name)
        files = hashes(doom_config.load_scenario(name).files)
        return GameInfo(
            name, "doom", _DOOM_DEFAULTS | doom_config.scenario_defaults(name), {"files": files}
        )
    if game := BUILT_IN_GAMES.get(name.lower()):
        name = name.lower()
        return GameInfo(name, name, _SQUARE | {"max_episode_frames": game.frame_limit})
    if rom := find_rom(name):
        files = hashes([ale_py.roms.get_rom_path(rom.id)])
        return GameInfo(name, "atari", _ATARI_DEFAULTS | {"sticky": rom.sticky}, {"files": files})
    return None
