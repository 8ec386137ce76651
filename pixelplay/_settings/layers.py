"""From layers of values to settings. Later layers win, and the game's family lies under all."""

import abc
import dataclasses
import json
import secrets
from collections.abc import Iterable
from pathlib import Path
from typing import Any, TypeVar

from pixelplay._catalog.arguments import Arguments
from pixelplay._catalog.game_name import GameName
from pixelplay._errors import UsageError, suggestion
from pixelplay._running_statistics import RunningStatistics
from pixelplay._settings.fields import FAMILIES, Declared, declared
from pixelplay._settings.files import read_mapping
from pixelplay._settings.presets import canonical_preset, default_preset, read_preset
from pixelplay._types import GameInfo

Values = dict[str, Any]
AnySettings = TypeVar("AnySettings")


class Layered(abc.ABCMeta):
    """Makes `Settings(env="Pong", preset="fast")` what those flags would give."""

    def __call__(cls: Any, **given: Any) -> Any:
        known = declared(cls)
        other_fields = {field.name for field in dataclasses.fields(cls)} - known.keys()
        others = {name: given.pop(name) for name in given.keys() & other_fields}
        given = from_python(cls, given)
        game = describe_chosen(cls, given)
        game = game.read_as(given.get("observation"))
        return make_settings(cls, game, given, presets=cls.presets, **others)


def describe_chosen(settings_class: Any, values: Values) -> GameInfo:
    """The game that these values name, with their arguments and under their wrappers."""
    known = declared(settings_class)
    defaults = {name: known[name].default for name in ("env", "env_kwargs", "wrapper")}
    return settings_class.describe_game(GameName.in_settings(defaults | values))


def from_python(settings_class: type, given: Values) -> Values:
    """Each value is read and checked as a flag's would be, so `steps="50k"` works."""
    known = declared(settings_class)
    for name in (name for name in given if name not in known):
        raise UsageError(f"unknown setting {name!r}.{suggestion(name, known)}")
    return {name: known[name].check(value) for name, value in given.items()}


def as_given(settings_class: type[AnySettings], values: Values) -> AnySettings:
    """With no game's defaults and no preset."""
    return type.__call__(settings_class, **values)


def merge(settings_class: type, layers: Iterable[Values]) -> Values:
    known = declared(settings_class)
    merged: Values = {}
    for layer in (_spelt_out(each, known) for each in layers):
        for name in layer:
            rules = known[name].rules
            if rules.replaces in known and layer[name] is not None:
                merged[rules.replaces] = None
            if rules.resets and layer[name] != merged.get(name, layer[name]):
                merged[rules.resets] = None
        merged |= over(merged, layer)
    return merged


def over(lower: Values, layer: Values) -> Values:
    """`layer`, whose arguments of a game join those beneath, unless it has `none`."""
    return {
        name: Arguments(sorted(((lower.get(name) or {}) | value).items()))
        if isinstance(value, Arguments) and value
        else value
        for name, value in layer.items()
    }


def _spelt_out(layer: Values, known: dict[str, Declared]) -> Values:
    implied: Values = {}
    for name, value in layer.items():
        if (stands_for := known[name].rules.stands_for) and value is not None:
            implied |= {other: each for other, each in stands_for(value).items() if other in known}
    return implied | layer


def make_settings(
    settings_class: type[AnySettings],
    game: GameInfo,
    asked: Values,
    saved: Values | None = None,
    *,
    presets: str | None,
    **others: Any,
) -> AnySettings:
    """The one route to settings, for flags, for Python and for `load`.

    Later layers win: the script, the game's family, the preset, a run's `saved` values, and what
    was `asked`. `presets` names the script whose presets apply, if any do. `others` are for the
    class's fields that are not settings.
    """
    known, saved, recipe = declared(settings_class), saved or {}, {}
    if presets:
        preset = ({"preset": default_preset(presets, game.family)} | saved | asked)["preset"]
        asked = asked | {"preset": preset and canonical_preset(presets, preset)}
        if preset:
            recipe = read_preset(presets, asked["preset"], settings_class, game.family, asked)
    if recipe.get("normalize_input") and asked.get("init_from"):
        recipe["normalize_input"] = not _read_it_raw(Path(asked["init_from"]).expanduser(), game)
    layers = recipe, saved, asked

    family_defaults = {name: value for name, value in game.defaults.items() if name in known}
    defaults = {name: entry.default for name, entry in known.items()}
    values = merge(settings_class, [defaults | family_defaults, *layers, {"env": game.name}])
    if "observation" in family_defaults:  # never `auto`, so that a run keeps its reading for good
        values["observation"] = family_defaults["observation"]
    elif values.get("observation") == "legacy":  # from an old file, for a game of another family
        values["observation"] = "auto"
    for name, value in values.items():
        entry = known[name]
        if game.family not in (entry.rules.families or FAMILIES) and value != entry.default:
            raise UsageError(
                f"{entry.flag} does not apply to {game.name}, only to these game families: "
                f"{', '.join(entry.rules.families)}. Leave it out, of --config files too."
                + " Atari has --game-mode and --difficulty."
                * (name == "env_kwargs")
            )
    settings: Any = as_given(settings_class, values | others)
    shapes = game.facts.get("normalizers")
    if shapes != getattr(settings.running_statistics, "shapes", None):
        copies = getattr(settings, "num_envs", 1) * getattr(settings, "workers", 1)
        settings.running_statistics = RunningStatistics(shapes, copies) if shapes else None
    if "seed" in known and settings.seed is None:
        settings.seed = secrets.randbelow(2**31)
    for name, entry in known.items():
        if entry.rules.horizon and getattr(settings, name) is None:
            setattr(settings, name, settings.steps)
    return settings


def _read_it_raw(parent: Path, game: GameInfo) -> bool:
    """Whether a parent learned from such a vector as it is, so that its weights need it so too."""
    try:
        config = read_mapping(parent / "config.yaml")
        saw = json.loads((parent / "meta.json").read_bytes()).get("game", {}).get("sees")
    except (OSError, ValueError, UsageError):
        return False  # the warm start says what is wrong
    is_raw = str(config.get("normalize_input")).lower() != "true"
    return is_raw and (
        saw == game.facts.get("sees") or config.get("observation", "legacy") == "legacy"
    )
