"""Atari games, however people spell them."""

import functools
import re
from typing import NamedTuple

from ale_py import roms

# ale-py bundles these, but they need two players.
_TWO_PLAYER = {"combat", "joust", "maze_craze", "warlords"}
_ID = re.compile(r"(?:ale/)?([\w '.*-]+?)(?:noframeskip|deterministic)?(?:-v([045]))?")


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


def find_rom(name: str) -> Rom | None:
    """The ROM of `Pong`, `ms_pacman`, `ALE/Pong-v5` and the like, with the id's sticky chance."""
    match = _ID.fullmatch(name.strip().lower())
    rom = _roms_by_letters().get(_letters(match[1])) if match else None
    if match is None or rom is None:
        return None
    return Rom(rom, sticky=0.25 if match[2] in ("0", "5") else 0.0)
