"""The settings that count as code. A run folder may hold them, but only the user may name them."""

import re
import shlex
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from pixelplay._catalog.arguments import Arguments
from pixelplay._catalog.game_name import IN_MEMORY
from pixelplay._errors import UsageError
from pixelplay._settings.layers import Values
from pixelplay._system import user_code

HELD_OUT = ("eval_env", "eval_env_kwargs")


class _Word(NamedTuple):
    setting: str
    identity: str  # by which it is remembered


def _words(values: Values, game: str) -> Iterator[_Word]:
    """Of the settings that take several. An argument can name a file for the game to write."""
    for text in values.get("wrapper", ()):
        yield _Word("wrapper", text)
    for name in filter(_is_code, values.get("eval_env", ())):
        yield _Word("eval_env", name)
    taker = re.split(r"[/\\]", game)[-1].lower()
    for setting in ("env_kwargs", "eval_env_kwargs"):
        for pair in values.get(setting, Arguments()).pairs:
            yield _Word(setting, shlex.join([taker, setting, pair]))


def _is_code(name: str) -> bool:
    return user_code.names_code(name) and not name.startswith(IN_MEMORY)


def trust_named_code(asked: Values, game: str) -> None:
    for name in asked.keys() & {"env", "network"}:
        user_code.trust(game if name == "env" else asked[name])
    for word in _words(asked, game):
        user_code.remember(word.identity)


def require_named_code(saved: Values, asked: Values, source: Path) -> None:
    """Of what `asked` leaves standing."""
    for name in ("env", "network"):
        if name not in asked and _is_code(saved.get(name, "")):
            user_code.require_trusted(saved[name], source, name)
    standing = {name: value for name, value in saved.items() if name not in asked}
    for name in ("env_kwargs", "eval_env_kwargs"):
        if asked.get(name) and saved.get(name):
            kept = (item for item in saved[name].items() if item[0] not in asked[name])
            standing[name] = Arguments(kept)
    words = _words(standing, saved.get("env", ""))
    if unknown := dict.fromkeys(w.setting for w in words if not user_code.is_known(w.identity)):
        flags = {setting: "--" + setting.replace("_", "-") for setting in unknown}
        command = []
        for setting, flag in flags.items():
            value = saved[setting]
            command += [flag, *(value.pairs if isinstance(value, Arguments) else value)]
        raise UsageError(
            f"{source} has {' and '.join(flags.values())} that you have not named before, and that "
            f"counts as code. If you trust it, add {shlex.join(command)}"
        )
