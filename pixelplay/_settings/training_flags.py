"""A training script's command line: its settings, settings files, and the origins' flags."""

import sys
from collections.abc import Sequence
from typing import Any

from pixelplay._errors import NothingToDo, UsageError
from pixelplay._settings import aliases
from pixelplay._settings.fields import declared, plain
from pixelplay._settings.flags import Parser
from pixelplay._settings.presets import preset_names


def given_flags(
    script: str, settings_class: type, description: str, argv: Sequence[str] | None
) -> dict[str, Any]:
    """The values on this command line, with `config` and `print_config` if they are there."""
    known = declared(settings_class)
    words, aliased = aliases.extract(sys.argv[1:] if argv is None else argv, known)
    # kung-fu's bare game. A word after a flag is that flag's value, or a slip worth naming.
    if script == "train_dqn" and words and not words[0].startswith("-"):
        aliased["env"] = words.pop(0)
    flags = _parser(script, settings_class, description).given(words)
    if flags.pop("help_aliases", False):
        print(aliases.describe(known))
        raise NothingToDo
    for name in (name for name in aliased.keys() & flags.keys() if aliased[name] != flags[name]):
        raise UsageError(
            f"{known[name].flag} is {plain(flags[name])}, and an alias of it says "
            f"{plain(aliased[name])}. Give one of them; --help-aliases lists the aliases."
        )
    return aliased | flags


def _parser(script: str, settings_class: type, description: str) -> Parser:
    presets = ", ".join(preset_names(script))
    parser = Parser(script, settings_class, f"{description.splitlines()[0]} Presets: {presets}.")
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
