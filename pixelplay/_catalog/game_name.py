"""A game's name, with the rest of what it takes to make that game."""

import functools
import hashlib
import inspect
from collections.abc import Callable, Mapping
from types import CodeType, FunctionType
from typing import Any

import numpy as np

from pixelplay._catalog.arguments import Arguments

IN_MEMORY = "python:"  # begins the name of a game that a program gave as a function
_NOT_BEHAVIOUR = ("__doc__", "__firstlineno__", "__module__")


class GameName(str):
    """It is text, so it passes whole through a script's own `describe_game(name)`."""

    arguments: Arguments = Arguments()
    wrappers: tuple[str, ...] = ()
    function: Callable[..., Any] | None = None

    @staticmethod
    def of(name: str) -> "GameName":
        return name if isinstance(name, GameName) else GameName(name)

    @staticmethod
    def of_function(function: Callable[..., Any]) -> "GameName":
        named = getattr(function, "func", function)  # of a partial
        name = GameName(IN_MEMORY + getattr(named, "__name__", type(named).__name__))
        name.function = function
        return name

    @staticmethod
    def in_settings(values: Mapping[str, Any]) -> "GameName":
        name = GameName(values["env"])
        name.function = GameName.of(values["env"]).function
        name.arguments = values.get("env_kwargs") or Arguments()
        name.wrappers = values.get("wrapper") or ()
        return name

    def respelt(self, text: str) -> "GameName":
        name = GameName(text)
        vars(name).update(vars(self))
        return name

    def hashes(self) -> dict[str, str]:
        """Of a function, so that an edit or another closure is not taken for the same game."""
        if self.function is None:
            return {}
        text = repr(_fingerprint(self.function, set()))
        return {self.removeprefix(IN_MEMORY): hashlib.sha256(text.encode()).hexdigest()}


def _fingerprint(value: Any, seen: set[int]) -> Any:
    """Of code, and of the plain data and the main program's code that it names."""

    def of_each(*values: Any) -> list[Any]:
        return [_fingerprint(each, seen) for each in values]

    if value is None or isinstance(value, int | float | str | bytes | np.generic):
        return value
    if isinstance(value, np.ndarray):
        return value.tolist()
    if isinstance(value, set | frozenset):
        return sorted(map(repr, of_each(*value)))
    if isinstance(value, tuple):
        return of_each(*value)
    if id(value) in seen:
        return None
    is_first, seen = not seen, seen | {id(value)}
    if isinstance(value, list | dict):
        return of_each(*(value.items() if isinstance(value, dict) else value))
    if isinstance(value, functools.partial):
        return [_fingerprint(value.func, set()), *of_each(value.args, value.keywords)]
    if isinstance(value, CodeType):
        return of_each(value.co_code, value.co_names, value.co_consts)
    if is_first or getattr(value, "__module__", None) == "__main__":
        if isinstance(value, FunctionType):
            named = inspect.getclosurevars(value)
            defaults = value.__defaults__, value.__kwdefaults__
            return of_each(
                value.__code__, defaults, *sorted(({**named.nonlocals, **named.globals}).items())
            )
        if isinstance(value, type):
            members = (item for item in vars(value).items() if item[0] not in _NOT_BEHAVIOUR)
            return of_each(value.__bases__, *members)
    return getattr(value, "__qualname__", type(value).__name__)
