"""A game's name, with the rest of what it takes to make that game."""

import contextlib
import hashlib
import inspect
from collections.abc import Callable, Mapping
from typing import Any

from pixelplay._catalog.arguments import Arguments

IN_MEMORY = "python:"  # begins the name of a game that a program gave as a function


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
        """Of a function's source and of a partial's arguments, so that an edit is noticed."""
        if self.function:
            with contextlib.suppress(OSError, TypeError):  # Python's own prompt keeps no source
                text = inspect.getsource(getattr(self.function, "func", self.function))
                text += repr([getattr(self.function, part, ()) for part in ("args", "keywords")])
                return {self.removeprefix(IN_MEMORY): hashlib.sha256(text.encode()).hexdigest()}
        return {}
