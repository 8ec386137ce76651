"""The games that a run is evaluated on, and does not train on."""

import itertools
import re
from typing import Any, NamedTuple

from pixelplay._atari_names import find_rom
from pixelplay._catalog.game_name import GameName
from pixelplay._errors import UsageError
from pixelplay._games import starting
from pixelplay._settings.common import GameSettings, TrainingSettings, shapes_input
from pixelplay._settings.fields import FAMILIES, declared
from pixelplay._settings.layers import Values, describe_chosen, from_python, make_settings, over
from pixelplay._types import GameInfo

_OF_ONE_GAME = ("game_mode", "difficulty", "env_kwargs")


class HeldOut(NamedTuple):
    name: str  # as held_out.csv has it
    settings: Any
    facts: dict[str, Any]

    @property
    def version(self) -> str:
        """Of its files."""
        return "+".join(sorted(digest[:8] for digest in self.facts.get("files", {}).values()))


def held_out_games(settings: TrainingSettings) -> list[HeldOut]:
    """Each is checked to fit the trained game's network."""
    if not (settings.eval_every and (settings.eval_env or settings.eval_env_kwargs)):
        return []
    trained = describe_chosen(type(settings), vars(settings)).read_as(settings.observation)
    games: list[HeldOut] = []
    names = settings.eval_env or [settings.env]
    for name in {(name, id(GameName.of(name).function)): name for name in names}.values():
        changed = ", ".join(settings.eval_env_kwargs.pairs)
        label = f"{name}({changed})" if changed else str(name)
        if namesakes := sum(game.settings.env == name for game in games):  # such as two lambdas
            label += f" #{namesakes + 1}"
        try:
            games.append(HeldOut(label, *_settings_for(name, settings, trained)))
            _require_fit(games[-1], settings, trained)
        except UsageError as problem:
            raise UsageError(f"the held-out game {label} cannot be played: {problem}") from None
    return games


def _settings_for(
    name: str, settings: TrainingSettings, trained: GameInfo
) -> tuple[Any, dict[str, Any]]:
    """It is shown to the network in the run's way, under its own rules and the run's changes."""
    kind, known = type(settings), declared(type(settings))
    values: Values = {each: getattr(settings, each) for each in known}
    roms = find_rom(name), find_rom(trained.name)
    functions = GameName.of(name).function, GameName.of(settings.env).function
    is_own_game = name.lower() == trained.name.lower() and functions[0] is functions[1]
    if not (is_own_game or (roms[0] and roms[1] and roms[0].id == roms[1].id)):
        values |= {each: known[each].default for each in _OF_ONE_GAME}
    asked: Values = {"env": name}
    if trained.readings:  # a Gymnasium game
        asked |= over(values, {"env_kwargs": settings.eval_env_kwargs or values["env_kwargs"]})
    else:  # whose variants are settings, such as game_mode
        asked |= from_python(GameSettings, settings.eval_env_kwargs)
    game = describe_chosen(kind, values | asked).read_as(settings.observation)
    for each, entry in declared(GameSettings).items():
        is_default = values[each] == trained.defaults.get(each, entry.default)
        if (is_default and not shapes_input(each, values)) or entry.rules.launch:
            del values[each]
    if "max_episode_steps" in settings.eval_env_kwargs:
        values.pop("max_episode_frames", None)
    values = {
        each: value
        for each, value in values.items()
        if game.family in (known[each].rules.families or FAMILIES)
    }
    statistics = settings.running_statistics
    made = make_settings(kind, game, asked, values, presets=None, running_statistics=statistics)
    return made, game.facts


def _parts_seen(facts: dict[str, Any]) -> str:
    """Less the size of a screen, which is resized."""
    return re.sub(r" of \d+x\d+", "", facts.get("sees", "a screen"))


def _require_fit(game: HeldOut, settings: TrainingSettings, trained: GameInfo) -> None:
    def normalizers(facts: dict[str, Any]) -> list[str]:
        return [name for name in facts.get("normalizers", ()) if name.startswith("observation")]

    with starting.make(game.settings, 1, 0) as theirs, starting.make(settings, 1, 0) as ours:
        actions = theirs.action_names, ours.action_names
        variables = [games.environments[0].variable_names for games in (theirs, ours)]
    advice = " --full-action-space gives all Atari games the same." * (trained.family == "atari")
    for what, own, needed, more in (
        ("the observation's shape", theirs.spec.stack_shape, ours.spec.stack_shape, ""),
        ("the number of actions", theirs.spec.num_actions, ours.spec.num_actions, advice),
        ("the number of extras", theirs.spec.num_extras, ours.spec.num_extras, ""),
        ("the observation's type", theirs.spec.dtype.__name__, ours.spec.dtype.__name__, ""),
        ("the observation", *map(_parts_seen, (game.facts, trained.facts)), ""),
        ("the list of game variables", *variables, " --no-game-variables leaves them out."),
        *(("an action", *pair, advice) for pair in itertools.zip_longest(*actions)),
    ):
        if own != needed:
            raise UsageError(f"{what} is {own} there, and {needed} for the network.{more}")
    if normalizers(game.facts) != normalizers(trained.facts):
        raise UsageError("only one of it and the trained game has a NormalizeObservation.")
    if normalizers(game.facts) and game.settings.running_statistics is not (
        settings.running_statistics
    ):
        raise UsageError("it needs the same normalising wrappers as the trained game.")
