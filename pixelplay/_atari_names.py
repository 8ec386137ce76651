"""Atari games, however people spell them, and the sets of them that papers use."""

import csv
import functools
import re
from pathlib import Path
from typing import NamedTuple

from ale_py import roms

# ale-py bundles these, but they need two players.
_TWO_PLAYER = {"combat", "joust", "maze_craze", "warlords"}
_ID = re.compile(r"(?:ale/)?([\w '.*-]+?)(?:noframeskip|deterministic)?(?:-v([045]))?")
_ATARI_5 = "battle_zone double_dunk name_this_game phoenix qbert"  # Aitchison et al. 2023
_ATARI_26 = (  # Kaiser et al. 2020
    "alien amidar assault asterix bank_heist battle_zone boxing breakout chopper_command "
    "crazy_climber demon_attack freeway frostbite gopher hero jamesbond kangaroo krull "
    "kung_fu_master ms_pacman pong private_eye qbert road_runner seaquest up_n_down"
)


class Rom(NamedTuple):
    id: str
    sticky: float


def _letters(name: str) -> str:
    return re.sub(r"[^a-z0-9]", "", name)


@functools.cache
def _roms_by_letters() -> dict[str, str]:
    return {_letters(rom): rom for rom in roms.get_all_rom_ids() if rom not in _TWO_PLAYER}


def title(rom_id: str) -> str:
    return rom_id.title().replace("_", "")


def atari_games() -> list[str]:
    return [title(rom) for rom in _roms_by_letters().values()]


@functools.cache
def anchor_scores() -> dict[str, tuple[float, float]]:
    """Of random and of human play, for each of the 57 usual games' ROMs."""
    with Path(__file__).with_name("atari57.csv").open() as file:
        return {r["game"]: (float(r["random"]), float(r["human"])) for r in csv.DictReader(file)}


def anchors(game: str) -> tuple[float, float] | None:
    """The scores of random and of human play, if the game is one of those 57."""
    rom = find_rom(game)
    return anchor_scores().get(rom.id) if rom else None


def games_in(name: str) -> list[str]:
    """Those of `atari5`, `atari26` or `atari57`. Any other name is one game's."""
    sets = {"atari5": _ATARI_5.split(), "atari26": _ATARI_26.split(), "atari57": anchor_scores()}
    return [title(rom) for rom in sets.get(_letters(name.lower()), ())] or [name]


def find_rom(name: str) -> Rom | None:
    """The ROM of `Pong`, `ms_pacman`, `ALE/Pong-v5` and the like, with the id's --sticky."""
    match = _ID.fullmatch(name.strip().lower())
    rom = _roms_by_letters().get(_letters(match[1])) if match else None
    if match is None or rom is None:
        return None
    return Rom(rom, sticky=0.25 if match[2] in ("0", "5") else 0.0)
