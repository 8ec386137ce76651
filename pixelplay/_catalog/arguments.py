"""Keyword arguments for a game, as flags and files spell them. They are literals, never code."""

import ast
import re
import warnings
from collections.abc import Iterable
from typing import Any

from pixelplay._system.console import warn

_SWITCHES = {"true": True, "false": False}
_LOOK_ALIKES = ("yes", "no", "on", "off", "none", "null", "inf", "nan")
_NOT_A_LITERAL = (ValueError, TypeError, SyntaxError, MemoryError, RecursionError)


class Arguments(dict[str, Any]):
    """It is never changed, so it can be a setting's default."""

    def __hash__(self) -> int:  # type: ignore[override]
        return hash(frozenset(self))

    @property
    def pairs(self) -> list[str]:
        """As the flag takes them."""
        return [f"{key}={spelt(value)}" for key, value in self.items()]

    def for_yaml(self) -> dict[str, Any]:
        """YAML has no tuples, and reads numbers in its own way. What it would change is spelt."""

        def plain(value: Any) -> Any:
            if isinstance(value, list):
                return [item if _is_plain(item) else repr(item) for item in value]
            return value if _is_plain(value) else repr(value)

        return {key: plain(value) for key, value in self.items()}


def _is_plain(value: Any) -> bool:
    if isinstance(value, str):
        return literal(value) == value and value.lower() not in _LOOK_ALIKES
    return value is None or isinstance(value, int | float)


class _Switches(ast.NodeTransformer):
    def visit_Name(self, node: ast.Name) -> ast.AST:
        word = node.id.lower()
        return ast.Constant(_SWITCHES[word]) if word in _SWITCHES else node


def expression(text: str) -> Any:
    """Its syntax tree, in which `true` and `false` are constants."""
    with warnings.catch_warnings(action="ignore"):  # of text such as 8in or C:\data
        return _Switches().visit(ast.parse(text.strip(), mode="eval").body)


def literal(text: str) -> Any:
    """A Python literal, `true`, `false`, or else the text itself."""
    try:
        value = ast.literal_eval(expression(text))
        ast.literal_eval(repr(value))  # so that it can be recorded, as 1e999 cannot
    except _NOT_A_LITERAL:
        return text
    return value


def spelt(value: Any) -> str:
    """What `literal` reads as this value."""
    if isinstance(value, bool):
        return str(value).lower()
    return value if isinstance(value, str) and value and _is_plain(value) else repr(value)


def parse_pairs(pairs: Iterable[str]) -> Arguments:
    found = {}
    for pair in pairs:
        key, equals, text = pair.partition("=")
        if not (equals and (key := key.strip().replace("-", "_")).isidentifier()):
            raise ValueError(f"takes KEY=VALUE, such as is_slippery=false, not {pair!r}.")
        value = found[key] = literal(text.strip())
        if value == text.strip() and re.search(r"^[(\[{]|,\s*\w+=", value):
            warn(
                f"{pair} is no Python literal, so the game gets it as text. Spaces part the "
                f"arguments, and a list of texts is \"{key}=['a', 'b']\"."
            )
        elif value == text.strip() and value.lower() in _LOOK_ALIKES:
            warn(f"{pair} gives the game text. The other words are true, false and None.")
    return Arguments(sorted(found.items()))


def split_outside_brackets(text: str, mark: str = ",") -> list[str]:
    """At the marks that are in no brackets or quotes."""
    parts, depth = [""], 0
    for token in re.findall(r"""(?s)'[^']*'|"[^"]*"|.""", text):
        depth += (token in ("(", "[", "{")) - (token in (")", "]", "}"))
        if token == mark and not depth:
            parts.append("")
        else:
            parts[-1] += token
    return [part.strip() for part in parts]
