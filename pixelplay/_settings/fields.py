"""Declaring a setting, and turning text into its value."""

import ast
import dataclasses
import functools
import inspect
import math
import re
import types
import typing
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from decimal import Decimal, InvalidOperation
from typing import Any

import gymnasium
import numpy as np
import torch

from pixelplay._catalog.arguments import Arguments, parse_pairs
from pixelplay._catalog.game_name import GameName
from pixelplay._errors import UsageError, suggestion
from pixelplay._system.user_code import split_reference
from pixelplay._types import Resolution

PIXEL_FAMILIES = ("atari", "doom", "flappy", "boxes", "images")
FAMILIES = (*PIXEL_FAMILIES, "grids", "vectors")

_MULTIPLIERS = {"k": 10**3, "m": 10**6, "g": 10**9, "b": 10**9}
_TRUE = ("true", "yes", "on", "1")
_FALSE = ("false", "no", "off", "0")
_NOTHING = ("none", "null", "~", "")


@dataclass(frozen=True)
class Rules:
    help: str
    choices: Sequence[str] = ()
    at_least: float | None = None
    above: float | None = None
    at_most: float | None = None
    below: float | None = None
    fixed: bool = False
    launch: bool = False
    horizon: bool = False
    code: bool = False
    each: Callable[[str], list[str]] | None = None
    families: Sequence[str] = ()
    replaces: str | None = None
    resets: str | None = None
    stands_for: Callable[[Any], dict[str, Any]] | None = None
    needs: tuple[str, Callable[[Any], Any]] | None = None
    shown_default: str | None = None
    metavar: str | None = None


def setting(default: Any, help: str, **rules: Any) -> Any:
    """A dataclass field that is also a flag and a key in settings files.

    choices, at_least, above, at_most, below: the values allowed (of each item, for a list).
    fixed: cannot change on resume.
    launch: belongs to one launch, and is not recorded in config.yaml.
    horizon: when unset, becomes `steps` at the first start and then stays.
    code: may be FILE.py:NAME, which a run folder alone cannot have run.
    each: for a list of texts, whose flag takes several words: from a word to its usual spellings.
    families: the game families it applies to; the others only take its default.
    replaces: another setting, which giving this one unsets.
    resets: another setting, which changing this one unsets.
    stands_for: from its value to other settings' values, which yield to any given beside it.
    needs: what it has no effect without, in words and as a test of the settings.
    shown_default, metavar: what --help prints.
    """
    return dataclasses.field(default=default, metadata={"rules": Rules(help, **rules)})


@dataclass(frozen=True)
class Declared:
    """One setting of a settings class."""

    name: str
    kind: Any
    optional: bool
    default: Any
    group: str
    rules: Rules
    key: str | None = None  # if it stands for one of a game's arguments, as in a sweep

    @property
    def label(self) -> str:
        return self.flag[2:] + (f".{self.key}" if self.key else "")

    @property
    def flag(self) -> str:
        return "--" + self.name.replace("_", "-")

    @property
    def takes_words(self) -> bool:
        return self.kind is Arguments or self.rules.each is not None

    def parse(self, text: str | list[str], where: str) -> Any:
        """The checked value of `text`. `where` names its source in the message."""
        try:
            return self._parse(text)
        except ValueError as problem:
            raise UsageError(f"{where} {problem}") from None

    def check(self, value: Any) -> Any:
        """`value`, from Python, as its flag would give it."""
        if value is None and (self.optional or self.default is None):
            return None
        value = _from_array(value)
        if self.kind is Arguments and isinstance(value, Mapping):
            value = [self._pair(key, _from_array(each)) for key, each in value.items()]
        if isinstance(value, list | tuple | range):
            return self.parse([self._text(item) for item in value], self.name)
        return self.parse(self._text(value), self.name)

    def _pair(self, key: str, value: Any) -> str:
        try:
            ast.literal_eval(repr(value))
        except (ValueError, SyntaxError):
            raise UsageError(
                f"{self.name} takes only literals, which a run can record, and {key} is "
                f"{value!r:.60}. Pass it inside a function, and give that as env."
            ) from None
        return f"{key}={value!r}"

    def _text(self, value: Any) -> str:
        if callable(value) and self.name in ("env", "eval_env"):
            return GameName.of_function(value)
        if isinstance(value, gymnasium.Env | gymnasium.vector.VectorEnv):
            raise UsageError(f"{self.name} takes a name, or a function that makes a new game.")
        if callable(value) and self.name == "wrapper":
            raise UsageError(
                "wrapper takes text, such as 'MODULE.NAME(KEY=VALUE)', which a run can record. "
                "Apply any other inside a function, and give that as env."
            )
        return value if isinstance(value, GameName) else str(value)

    def _parse(self, text: str | list[str]) -> Any:
        if self.takes_words:
            words = [text] if isinstance(text, str) else text
            nothings = [i for i, word in enumerate(words) if word.strip().lower() in _NOTHING]
            words = words[max(nothings, default=-1) + 1 :]  # `none` clears those before it
            if self.rules.each:
                return tuple(item for word in words for item in self.rules.each(word))
            return parse_pairs(words)
        if typing.get_origin(self.kind) is tuple:
            kind = typing.get_args(self.kind)[0]
            refuse_decimal_commas(text, kind)
            if isinstance(text, str):
                text = [] if text.lower() in _NOTHING else text.replace(",", " ").split()
            return tuple(self._parse_one(item, kind) for item in text)
        if isinstance(text, list):
            if self.kind is not Resolution:
                raise ValueError("takes one value, not a list.")
            text = "x".join(text)
        if self.optional and text.strip().lower() in _NOTHING:
            return None
        return self._parse_one(text, self.kind)

    def _parse_one(self, text: str, kind: type) -> Any:
        if kind is bool:
            return parse_switch(text)
        if kind is Resolution:
            return _parse_resolution(text)
        if kind is str:
            return self._choose(text)
        return self._check_range(parse_number(text, whole=kind is int))

    def _choose(self, text: str) -> str:
        choices = self.rules.choices
        if self.rules.code and (reference := split_reference(text, self.flag)):
            return f"{reference[0]}:{reference[1]}"
        if not choices:
            return text
        choice = text.strip().lower().replace("_", "-")
        if choice not in choices:
            hint = suggestion(choice, choices)
            listed = ", ".join([*choices, "FILE.py:NAME"] if self.rules.code else choices)
            raise ValueError(f"must be one of {listed}, not {text!r}.{hint}")
        return choice

    def _check_range(self, number: float) -> float:
        rules = self.rules
        if rules.at_least is not None and number < rules.at_least:
            raise ValueError(f"must be at least {rules.at_least}, not {number}.")
        if rules.above is not None and number <= rules.above:
            raise ValueError(f"must be above {rules.above}, not {number}.")
        if rules.at_most is not None and number > rules.at_most:
            raise ValueError(f"must be at most {rules.at_most}, not {number}.")
        if rules.below is not None and number >= rules.below:
            raise ValueError(f"must be below {rules.below}, not {number}.")
        return number


def _from_array(value: Any) -> Any:
    return value.tolist() if isinstance(value, np.ndarray | np.generic | torch.Tensor) else value


def parse_number(text: str, whole: bool) -> int | float:
    """Reads 50000, 50_000, 5e4, 50k and 1.5M."""
    digits = text.strip().lower()
    multiplier = _MULTIPLIERS.get(digits[-1:], 1)
    try:
        number = Decimal(digits[:-1] if multiplier > 1 else digits)
        finite = math.isfinite(float(number) * multiplier)
    except (InvalidOperation, ValueError):
        finite = False
    if not finite:
        example = "4, 50k or 1.5M" if whole else "0.5 or 1e-4"
        raise ValueError(f"must be a number such as {example}, not {text!r}.")
    number *= multiplier
    if not whole:
        return float(number)
    if re.fullmatch(r"\d+\.000", digits):
        plainly = digits.replace(".", "")
        raise ValueError(f"could mean {int(number)} or {plainly}; write {text!r} as one of those.")
    if number != number.to_integral_value() or abs(number) >= 2**63:
        raise ValueError(f"must be a whole number below 2^63, not {text!r}.")
    return int(number)


def refuse_decimal_commas(items: str | list[str], kind: type) -> None:
    """Commas part a list's items, so 0,02 would be a 0 and a 2."""
    text = items if isinstance(items, str) else ",".join(items)
    fraction = r"|-?0,\d+" if kind is float and isinstance(items, str) else ""
    if found := re.search(rf"(?<![\w.+-])(-?\d+,0\d+{fraction})(?![\w.])", text):
        whole, rest = found[0].split(",")
        one = f"{whole}.{rest}" if kind is float else f"{whole}{rest}"
        two = f"{whole},{kind(rest)}"
        raise ValueError(f"has {found[0]}, which could be one number or two; write {one} or {two}.")


def parse_switch(text: str) -> bool:
    word = text.strip().lower()
    if word not in _TRUE + _FALSE:
        raise ValueError(f"must be true or false, not {text!r}.")
    return word in _TRUE


def _parse_resolution(text: str) -> Resolution:
    match = re.fullmatch(r"\s*(\d+)\s*(?:[x×]\s*(\d+)\s*)?", text.lower())
    if match is None:
        raise ValueError(f"must be HEIGHTxWIDTH, such as 84x84, not {text!r}.")
    size = Resolution(int(match[1]), int(match[2] or match[1]))
    if min(size) < 1 or max(size) > 2048:
        raise ValueError(f"must have sides from 1 to 2048, not {text!r}.")
    return size


def declared(settings_class: type) -> dict[str, Declared]:
    """Every setting of a class. A subclass may declare one anew, or just assign a new default."""
    return _declared(settings_class)


@functools.cache
def _declared(settings_class: type) -> dict[str, Declared]:
    hints = typing.get_type_hints(settings_class)
    defaults = {field.name: field.default for field in dataclasses.fields(settings_class)}
    found: dict[str, Declared] = {}
    for owner in reversed(settings_class.__mro__[:-1]):
        for field in dataclasses.fields(owner):
            if field.name not in inspect.get_annotations(owner) or not field.metadata:
                continue
            group = (owner.__doc__ or "").splitlines()[0].rstrip(".")
            kind = hints[field.name]
            optional = isinstance(kind, types.UnionType)
            found[field.name] = Declared(
                name=field.name,
                kind=typing.get_args(kind)[0] if optional else kind,
                optional=optional,
                default=defaults[field.name],
                group=found[field.name].group if field.name in found else group,
                rules=field.metadata["rules"],
            )
    return found


def plain(value: Any) -> Any:
    """A setting's value as YAML and JSON hold it."""
    if isinstance(value, Resolution | GameName):
        return str(value)
    if isinstance(value, Arguments):
        return value.for_yaml()
    return [*map(plain, value)] if isinstance(value, tuple) else value


def recorded(settings: Any, settings_class: type | None = None) -> dict[str, Any]:
    """The plain values that describe a run, of all its settings or of one base class."""
    return {
        name: plain(getattr(settings, name))
        for name, entry in declared(settings_class or type(settings)).items()
        if not entry.rules.launch
    }
