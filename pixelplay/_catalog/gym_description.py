"""What a Gymnasium game is, found by making it, resetting it and taking one step."""

import contextlib
import copy
import dataclasses
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import ale_py
import gymnasium
import numpy as np

from pixelplay._catalog import doom_config, gym_spaces, gym_wrappers
from pixelplay._catalog.game_name import GameName
from pixelplay._catalog.gym_loading import checked_reset, load_gym_env, own_time_limit, shows_images
from pixelplay._errors import UsageError
from pixelplay._paths import hashes
from pixelplay._running_statistics import moments_of
from pixelplay._system.global_streams import GlobalStreams
from pixelplay._types import GameInfo, Resolution

NO_LIMIT = 108_000
_DOOM_SKIP = 4


def describe(name: GameName, other_games: Iterable[str]) -> GameInfo:
    """With what each --observation would make of it."""
    with GlobalStreams(0), load_gym_env(name, other_games=other_games) as env:
        actions = gym_spaces.Actions(getattr(env, "action_space", None))
        first, info = checked_reset(env, seed=0)
        defaults, facts = _own_protocol(env)
        if (file := Path(name.rpartition(":")[0])).suffix == ".py":
            facts["files"] = facts.get("files", {}) | hashes([file.expanduser()])
        if name.function:
            facts["files"] = facts.get("files", {}) | name.hashes()
        if (mask := gym_spaces.mask_in(first, info)) is None:
            mask = gym_spaces.mask_method(env)()
        first = copy.deepcopy(first)  # which a step may write to
        defaults["action_mask"] = mask is not None or _step_gives_mask(env, actions)
        facts |= _wrapper_facts(env)
        readings: dict[str, GameInfo | str] = {"legacy": _legacy_reading(name, env)}
        try:
            actions.legal(mask)
            for reading in gym_spaces.READINGS:
                try:
                    game = _read_as(reading, name, env, first)
                    readings[reading] = dataclasses.replace(
                        game, defaults=game.defaults | defaults, facts=game.facts | facts
                    )
                except UsageError as refusal:
                    readings[reading] = str(refusal)
            readings["auto"] = readings[gym_spaces.guess_reading(env, first)]
        except gym_spaces.BadValueError as problem:
            readings |= dict.fromkeys(
                ("auto", *gym_spaces.READINGS), f"{name} began with {problem}."
            )
    usual = readings["auto"] if isinstance(readings["auto"], GameInfo) else readings["legacy"]
    assert isinstance(usual, GameInfo)
    return dataclasses.replace(usual, readings=readings)


def _step_gives_mask(env: gymnasium.Env, actions: gym_spaces.Actions) -> bool:
    with contextlib.suppress(Exception, SystemExit):  # a fault is named when the game is played
        observation, *_, info = env.step(actions.of_game(0))
        return gym_spaces.mask_in(observation, info) is not None
    return False


def _wrapper_facts(env: gymnasium.Env) -> dict[str, Any]:
    facts: dict[str, Any] = {}
    wrapper = gym_wrappers.score_wrapper(env)
    if wrapper and not isinstance(wrapper, gym_wrappers.OwnScore):
        facts["scored_beneath"] = type(wrapper).__name__
    if normalizers := gym_wrappers.normalizers(env):
        moments = {name: moments_of(wrapper) for name, wrapper in normalizers.items()}
        facts["normalizers"] = {name: list(np.shape(each.mean)) for name, each in moments.items()}
    return facts


def _read_as(reading: str, name: str, env: gymnasium.Env, first: Any) -> GameInfo:
    reader = gym_spaces.Reader(env, reading, gym_spaces.Reader(env, reading).is_faint(first))
    defaults: dict[str, Any] = {"observation": reading, "input_scale": reader.input_scale(first)}
    if reader.image is None:
        family, defaults = "vectors", defaults | {"frame_stack": 1, "network": "mlp"}
    elif reader.is_grid:
        family, defaults = "grids", defaults | {"frame_stack": 1, "network": "grid"}
    else:
        depth = 1 if gym_spaces.is_stacked(env) else 4
        family, defaults = (
            "images",
            defaults | {"frame_stack": depth, "resolution": Resolution(84, 84)},
        )
    left_out = [f"{part.name} ({type(part.space).__name__})" for part in reader.left_out]
    return GameInfo(name, family, defaults, {"sees": reader.describe(), "left_out": left_out})


def _legacy_reading(name: str, env: gymnasium.Env) -> GameInfo:
    defaults = {
        "observation": "legacy",
        "max_episode_frames": own_time_limit(env) or NO_LIMIT,
    }
    facts = {"sees": "the observation as the first release read it"}
    if shows_images(env.observation_space):
        return GameInfo(name, "images", defaults | {"resolution": Resolution(84, 84)}, facts)
    return GameInfo(name, "vectors", defaults | {"frame_stack": 1, "network": "mlp"}, facts)


def _own_protocol(env: gymnasium.Env) -> tuple[dict[str, Any], dict[str, Any]]:
    """Defaults that follow from the game, and what is known of the engine under it."""
    limits = (limit._max_episode_steps for limit in gym_wrappers.time_limits(env))
    defaults: dict[str, Any] = {"max_episode_frames": min(limits, default=NO_LIMIT)}
    core: Any = env.unwrapped
    if isinstance(core, ale_py.AtariEnv):
        sticky = core.ale.getFloat("repeat_action_probability")
        rom = ale_py.roms.get_rom_path(core._game)
        own = f"skip {core._frameskip}, sticky {sticky:g}"
        return defaults, {"own_protocol": own, "files": hashes([rom])}
    if gym_wrappers.is_vizdoom(env):
        wad = Path(core.game.get_doom_scenario_path())
        defaults |= {"frame_skip": _DOOM_SKIP} | doom_config.map_defaults(wad.stem)
        defaults["frame_skip"] = max(1, defaults["frame_skip"] // core.frame_skip)
        files = hashes([wad] if wad.is_file() else [])
        return defaults, {"own_protocol": f"skip {core.frame_skip}", "files": files}
    return defaults, {}
