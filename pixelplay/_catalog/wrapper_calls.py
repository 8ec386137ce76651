"""A --wrapper: the name of a wrapper, and literals to call it with."""

import ast
import pkgutil
import re
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any, NamedTuple

import gymnasium

from pixelplay._catalog.arguments import expression, split_outside_brackets
from pixelplay._errors import UsageError, suggestion
from pixelplay._system.global_streams import GlobalStreams
from pixelplay._system.user_code import find_function

_CALL = re.compile(r"(?s)(?:(.+?\.py):(\w+)|(\w+(?:\.\w+)*)[.:](\w+))\s*(\(.*\))?")


class WrapperCall(NamedTuple):
    home: Path | str  # a file, or a module
    name: str
    arguments: list[Any]
    keywords: dict[str, Any]

    @staticmethod
    def parse(text: str) -> "WrapperCall":
        found = _CALL.fullmatch(text.strip())
        if not found or found[4] == "py":
            is_bare = (bare := text.partition("(")[0].strip()) in gymnasium.wrappers.__all__
            hint = f" Did you mean gymnasium.wrappers.{bare}?" if is_bare else ""
            raise ValueError(
                f"takes 'MODULE.NAME(KEY=VALUE)' or 'FILE.py:NAME(KEY=VALUE)', not {text!r}.{hint}"
            )
        try:
            call = expression(f"wrapper{found[5] or '()'}")
            keywords = {each.arg: ast.literal_eval(each.value) for each in call.keywords}
            arguments = [ast.literal_eval(each) for each in call.args]
            if not isinstance(call.func, ast.Name) or None in keywords:
                raise ValueError
        except (ValueError, TypeError, SyntaxError, AttributeError, RecursionError):
            raise ValueError(
                f"takes only literals as arguments, with text in quotes, and {text!r} has others. "
                "For more, write a function that takes the game, and give FILE.py:NAME."
            ) from None
        home = Path(found[1]).expanduser().resolve() if found[1] else found[3]
        return WrapperCall(home, found[2] or found[4], arguments, dict(sorted(keywords.items())))

    def __str__(self) -> str:
        """One spelling for each call."""
        given = [*map(repr, self.arguments), *(f"{k}={v!r}" for k, v in self.keywords.items())]
        mark = ":" if isinstance(self.home, Path) else "."
        return f"{self.home}{mark}{self.name}({', '.join(given)})"

    def find(self) -> Callable[..., Any]:
        if isinstance(self.home, Path):
            return find_function(self.home, self.name, "--wrapper")
        try:
            with GlobalStreams(0):  # as a user's file is imported
                module = pkgutil.resolve_name(self.home)
        except Exception as error:
            raise UsageError(
                f"--wrapper {self}: cannot import {self.home} ({error}). A file of yours is "
                "FILE.py:NAME."
            ) from None
        if not callable(found := getattr(module, self.name, None)):
            hint = suggestion(self.name, dir(module))
            raise UsageError(f"--wrapper {self}: {self.home} has no {self.name}.{hint}")
        return found


def canonical(text: str) -> list[str]:
    """Of one call, or of several with spaces between them, as a sweep's values have."""
    calls: list[str] = []
    begun = ""
    for word in split_outside_brackets(text.strip(), " "):
        begun = f"{begun} {word}".strip()
        if _CALL.fullmatch(begun):  # or else it is a path with a space
            calls, begun = [*calls, begun], ""
    return [str(WrapperCall.parse(call)) for call in (*calls, *filter(None, [begun]))]


def wrap(env: gymnasium.Env, wrappers: Iterable[str]) -> gymnasium.Env:
    """The first is innermost. If one fails, the game is closed."""
    try:
        for call in map(WrapperCall.parse, wrappers):
            env = _apply(call, env)
    except UsageError:
        env.close()
        raise
    return env


def _apply(call: WrapperCall, env: gymnasium.Env) -> gymnasium.Env:
    wrapper = call.find()
    try:
        wrapped = wrapper(env, *call.arguments, **call.keywords)
    except Exception as error:
        cause = str(error) or f"it does not take a game that observes {env.observation_space}."
        raise UsageError(f"--wrapper {call} failed: {type(error).__name__}: {cause}") from None
    if not isinstance(wrapped, gymnasium.Env):
        kind = type(wrapped).__name__
        raise UsageError(f"--wrapper {call} must return a gymnasium.Env, not {kind}.")
    return wrapped
