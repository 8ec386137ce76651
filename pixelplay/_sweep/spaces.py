"""What --search samples a setting from: a range, or a list."""

import itertools
import math
import random
import re
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from pixelplay._catalog.arguments import literal, split_outside_brackets
from pixelplay._errors import UsageError
from pixelplay._settings.common import LogSettings
from pixelplay._settings.fields import Declared, declared
from pixelplay._sweep import plan

_DIGITS = 3  # a sampled number is rounded, so that it can be read and typed


class Dimension(NamedTuple):
    setting: Declared
    choices: list[str]  # spelt as flags take them, or none for a range
    ends: tuple[Any, Any] = 0, 0
    log: bool = False

    @property
    def text(self) -> str:
        return ",".join(self.choices) or "{}:{}".format(*self.ends) + ":log" * self.log

    @property
    def typical(self) -> Any:
        low, high = self.ends
        middle = math.sqrt(low * high) if self.log else (low + high) / 2
        return self.choices[0] if self.choices else self.setting.kind(middle)

    @property
    def every(self) -> Sequence[Any] | None:
        """Its values, if they can be counted."""
        if self.choices:
            return self.choices
        return range(self.ends[0], self.ends[1] + 1) if self.setting.kind is int else None

    def distribution(self) -> Any:
        from optuna import distributions  # an extra

        if self.choices:
            return distributions.CategoricalDistribution(self.choices)
        whole = self.setting.kind is int
        kind = distributions.IntDistribution if whole else distributions.FloatDistribution
        return kind(*self.ends, log=self.log)

    def rounded(self, value: Any) -> Any:
        if not isinstance(value, float):
            return value
        low, high = self.ends
        scale = min(value, high - low) if self.log else high - low
        return min(max(round(value, _DIGITS - 1 - math.floor(math.log10(scale))), low), high)

    def flags_for(self, value: Any) -> list[str]:
        """They take the place of any before them, though a repeated --wrapper would add."""
        clearing = [f"{self.setting.flag}=none"] if self.setting.rules.each else []
        return [*clearing, plan.flag_for(self.setting, str(value))]


Space = dict[str, Dimension]


def read(texts: list[str], settings_class: type) -> Space:
    space = {}
    for text in texts:
        word, _, values = text.partition("=")
        name, entry = plan.setting_named(word, settings_class, "--search")
        if name in space:
            raise UsageError(f"--search names --{entry.label} twice.")
        if entry.rules.launch or entry.name in declared(LogSettings):
            raise UsageError(f"--search: {entry.flag} does not change what is learned.")
        space[name] = _dimension(entry, values, f"--search {entry.label}")
    return space


def _dimension(entry: Declared, values: str, where: str) -> Dimension:
    ends = re.fullmatch(r"([^:,]+):([^:,]+)(:log)?", values.strip())
    if ends and entry.key:  # whose ends say what kind of number it is
        is_whole = all(isinstance(literal(end), int) for end in ends.group(1, 2))
        entry = replace(entry, kind=int if is_whole else float)
    if ends and entry.kind in (int, float):
        low, high = (entry.parse(end, where) for end in ends.group(1, 2))
        if None in (low, high) or low >= high or (ends[3] and low <= 0):
            raise UsageError(f"{where} needs a LOW below its HIGH, and above 0 for :log.")
        return Dimension(entry, [], (low, high), log=bool(ends[3]))
    texts = split_outside_brackets(values)
    if len(texts) < 2 or not all(texts):
        raise UsageError(f"{where} takes A,B or, for a number, LOW:HIGH or LOW:HIGH:log.")
    return Dimension(entry, list(dict.fromkeys(plan.spellings(entry, texts, where))))


def size(space: Space) -> float:
    return math.prod(len(each.every) if each.every else math.inf for each in space.values())


def untried(space: Space, tried: list[dict[str, Any]]) -> dict[str, Any]:
    """Values sampled at random, of which there must be some left."""
    for seed in itertools.count(len(tried)):
        rng = random.Random(seed)
        values = {
            name: rng.choice(each.every) if each.every else each.rounded(rng.uniform(*each.ends))
            for name, each in space.items()
        }
        if values not in tried:
            break
    return values
