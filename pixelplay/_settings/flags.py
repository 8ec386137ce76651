"""argparse parsers: a plain one, and one made from a settings class."""

import argparse
from collections.abc import Callable, Collection, Sequence
from typing import Any, NoReturn

from pixelplay._errors import UsageError, suggestion
from pixelplay._settings.fields import Declared, declared, parse_number, plain


class PlainParser(argparse.ArgumentParser):
    """Its errors are one message, with the nearest spelling."""

    aliases: Collection[str] = ()  # flags that were taken out before it saw the command line

    def __init__(self, script: str, usage: str, description: str | None, **options: Any) -> None:
        super().__init__(
            f"{script}.py", f"%(prog)s {usage}", description, allow_abbrev=False, **options
        )

    def error(self, message: str) -> NoReturn:
        raise UsageError(f"{message}. See --help.")

    def parse(self, argv: Sequence[str] | None, advice: str = "See --help.") -> argparse.Namespace:
        namespace, unknown = self.parse_known_args(argv)
        if unknown:
            flag = next((word for word in unknown if word.startswith("-")), unknown[0])
            hint = suggestion(flag.split("=")[0], [*self._option_string_actions, *self.aliases])
            raise UsageError(f"unknown argument {flag}.{hint} {advice}")
        return namespace


def whole_number(at_least: int) -> Callable[[str], int]:
    """The `type` of a plain parser's count."""

    def parse(text: str) -> int:
        try:
            number = int(parse_number(text, whole=True))
        except ValueError as problem:
            raise argparse.ArgumentTypeError(str(problem).rstrip(".")) from None
        if number < at_least:
            raise argparse.ArgumentTypeError(f"must be at least {at_least}, not {number}")
        return number

    return parse


class Parser(PlainParser):
    def __init__(self, script: str, settings_class: type, description: str) -> None:
        counts = "Counts accept 50000, 50_000, 5e4, 50k and 1.5M."
        super().__init__(
            script, "[flags]", description, epilog=counts, argument_default=argparse.SUPPRESS
        )
        self._known = declared(settings_class)
        self.groups: dict[str, Any] = {}
        for entry in self._known.values():
            if entry.group not in self.groups:
                self.groups[entry.group] = self.add_argument_group(entry.group)
            self.groups[entry.group].add_argument(entry.flag, help=_help(entry), **_form(entry))

    def given(self, argv: Sequence[str] | None) -> dict[str, Any]:
        """The values of the flags on this command line, and of no others."""
        values = vars(self.parse(argv))
        for name, text in values.items():
            if name in self._known and isinstance(text, str | list):
                values[name] = self._known[name].parse(text, self._known[name].flag)
        return values


def _form(entry: Declared) -> dict[str, Any]:
    if entry.kind is bool:
        return {"action": "store_true" if entry.rules.launch else argparse.BooleanOptionalAction}
    if entry.takes_words:
        return {"metavar": entry.rules.metavar, "nargs": "+", "action": "extend"}
    by_kind = {int: "N", float: "X", str: "TEXT"}.get(entry.kind, "LIST")
    return {"metavar": entry.rules.metavar or "|".join(entry.rules.choices) or by_kind}


def _help(entry: Declared) -> str:
    rules = entry.rules
    if rules.shown_default:
        shown = rules.shown_default
    elif rules.horizon and entry.default is None:
        shown = "--steps at the first start"
    elif entry.kind is bool:
        shown = "on" if entry.default else "off"
    else:
        shown = "none" if entry.default in (None, (), {}) else str(plain(entry.default))
    return f"{rules.help} (default: {shown})".replace("%", "%%")
