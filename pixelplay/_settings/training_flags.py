"""A training script's command line: its settings, settings files, and the origins' flags."""

import sys
from collections.abc import Sequence
from typing import Any

from pixelplay._atari_names import find_rom
from pixelplay._errors import NothingToDo, UsageError
from pixelplay._settings import aliases
from pixelplay._settings.fields import declared, plain
from pixelplay._settings.flags import Parser
from pixelplay._settings.presets import preset_names, presets_of


def given_flags(
    script: str, settings_class: type, description: str, argv: Sequence[str] | None
) -> dict[str, Any]:
    """The values on this command line, with `config` and `print_config` if they are there."""
    known = declared(settings_class)
    words, aliased, parts = aliases.extract(sys.argv[1:] if argv is None else argv, known)
    parser = _parser(script, settings_class, description)
    if presets_of(script, settings_class) == "train_dqn" and (
        game := _pop_bare_game(words, parser)
    ):
        aliased["env"] = game
    flags = parser.given(words)
    aliased = aliases.combine(parts, aliased, flags, known)
    if flags.pop("help_aliases", False):
        print(aliases.describe(known))
        raise NothingToDo
    for name in (name for name in aliased.keys() & flags.keys() if aliased[name] != flags[name]):
        raise UsageError(
            f"{known[name].flag} is {plain(flags[name])}, and an alias of it says "
            f"{plain(aliased[name])}. Give one of them; --help-aliases lists the aliases."
        )
    return aliased | flags


def _pop_bare_game(words: list[str], parser: Parser) -> str | None:
    """kung-fu's way to name a game. Unless it is Atari's, a later word is a slip worth naming."""
    if words and not words[0].startswith("-"):
        return words.pop(0)
    game = next(filter(find_rom, parser.parse_known_args(words)[1]), None)
    if game:
        del words[max(index for index, word in enumerate(words) if word == game)]
    return game


def _parser(script: str, settings_class: type, description: str) -> Parser:
    presets = ", ".join(preset_names(presets_of(script, settings_class))) or "none"
    summary = description.partition("\n")[0]
    parser = Parser(script, settings_class, f"{summary} Presets: {presets}.")
    parser.aliases = aliases.usable(declared(settings_class))
    parser.add_argument(
        "--help-aliases",
        action="store_true",
        help="list the classic programs' flags that work here",
    )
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
