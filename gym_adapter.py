"""Any Gymnasium game with discrete actions: what it is, and a copy that is checked as it plays."""

import contextlib
import copy
import dataclasses
import functools
import inspect
import math
import numbers
import re
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

import ale_py
import gymnasium
import numpy as np

from pixelplay import (
    Environment,
    GameInfo,
    GameSettings,
    Outcome,
    Resolution,
    RunError,
    UsageError,
    engines,
    warn,
)
from pixelplay.scripts import gym_spaces

_NO_LIMIT = 108_000
_DOOM_SKIP = 4
_NUMBER = (numbers.Real, np.bool_)
_warn_once = functools.cache(warn)


def describe(name: str, other_games: Iterable[str]) -> GameInfo:
    """With what each --observation would make of it."""
    with engines.GlobalStreams(0), engines.load_gym_env(name, other_games=other_games) as env:
        actions = gym_spaces.Actions(getattr(env, "action_space", None))
        first, info = _reset(env, seed=0)
        defaults, facts = _own_protocol(env)
        if (file := Path(name.rpartition(":")[0])).suffix == ".py":
            facts["files"] = facts.get("files", {}) | engines.hashes([file.expanduser()])
        if (mask := gym_spaces.mask_in(first, info)) is None:
            mask = gym_spaces.mask_method(env)()
        first = copy.deepcopy(first)  # which a step may write to
        defaults["action_mask"] = mask is not None or _step_gives_mask(env, actions)
        facts |= _wrapper_facts(env)
        readings: dict[str, GameInfo | str] = {"legacy": _as_first_released(name, env)}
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
    if wrapper := engines.score_wrapper(env):
        facts["scored_beneath"] = type(wrapper).__name__
    if normalizers := engines.normalizers(env):
        moments = {name: engines.moments_of(wrapper) for name, wrapper in normalizers.items()}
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


def _as_first_released(name: str, env: gymnasium.Env) -> GameInfo:
    defaults = {
        "observation": "legacy",
        "max_episode_frames": engines.own_time_limit(env) or _NO_LIMIT,
    }
    facts = {"sees": "the observation as the first release read it"}
    if engines.shows_images(env.observation_space):
        return GameInfo(name, "images", defaults | {"resolution": Resolution(84, 84)}, facts)
    return GameInfo(name, "vectors", defaults | {"frame_stack": 1, "network": "mlp"}, facts)


def _own_protocol(env: gymnasium.Env) -> tuple[dict[str, Any], dict[str, Any]]:
    """Defaults that follow from the game, and what is known of the engine under it."""
    limits = (limit._max_episode_steps for limit in _time_limits(env))
    defaults: dict[str, Any] = {"max_episode_frames": min(limits, default=_NO_LIMIT)}
    core: Any = env.unwrapped
    if isinstance(core, ale_py.AtariEnv):
        sticky = core.ale.getFloat("repeat_action_probability")
        rom = ale_py.roms.get_rom_path(core._game)
        own = f"skip {core._frameskip}, sticky {sticky:g}"
        return defaults, {"own_protocol": own, "files": engines.hashes([rom])}
    if engines.is_vizdoom(env):
        wad = Path(core.game.get_doom_scenario_path())
        defaults |= {"frame_skip": _DOOM_SKIP} | engines.doom_map_defaults(wad.stem)
        defaults["frame_skip"] = max(1, defaults["frame_skip"] // core.frame_skip)
        files = engines.hashes([wad] if wad.is_file() else [])
        return defaults, {"own_protocol": f"skip {core.frame_skip}", "files": files}
    return defaults, {}


def _time_limits(env: gymnasium.Env) -> list[Any]:
    return [each for each in engines.layers(env) if isinstance(each, gymnasium.wrappers.TimeLimit)]


def _reset(env: gymnasium.Env, seed: int | None) -> tuple[Any, dict[str, Any]]:
    if seed is not None:
        takes = inspect.signature(env.reset).parameters
        if "seed" not in takes and not any(p.kind is p.VAR_KEYWORD for p in takes.values()):
            raise UsageError("the game needs Gymnasium's reset(self, *, seed=None, options=None).")
    result = _without_exit(env.reset, seed=seed)
    if not (isinstance(result, tuple) and len(result) == 2 and isinstance(result[1], dict)):
        raise UsageError("the game's reset must return (observation, info), as in Gymnasium.")
    return result


def _without_exit(function: Callable[..., Any], *arguments: Any, **keywords: Any) -> Any:
    try:
        return function(*arguments, **keywords)
    except SystemExit as stop:
        raise RunError(
            f"the game called sys.exit({stop.code!r}), so the run is unfinished."
        ) from None


def _seed_the_rest(env: gymnasium.Env, seed: int) -> None:
    """What `reset(seed=)` leaves to chance: the spaces, and a game that ignores its seed."""
    core = env.unwrapped
    if getattr(core, "_np_random", None) is None:
        core.np_random = np.random.default_rng([seed, 0])
    for index, name in enumerate(("action_space", "observation_space"), start=1):
        # A copy, because one that the class holds is shared with every other environment.
        with contextlib.suppress(AttributeError, NotImplementedError, TypeError):
            setattr(core, name, copy.deepcopy(getattr(core, name)))
            getattr(core, name).seed(seed + index)


class Gymnasium(Environment):
    def __init__(
        self, settings: GameSettings, seed: int, render: bool = False, row: int | None = None
    ) -> None:
        """A copy that trains has a `row` in the settings' running statistics."""
        self._env = env = engines.load_gym_env(settings.env, render=render)
        self._settings, self._actions = settings, gym_spaces.Actions(env.action_space)
        self.num_actions = self._actions.count
        rates = ((env.metadata or {}).get(key) for key in ("render_fps", "video.frames_per_second"))
        self.frames_per_second = next(filter(None, rates), 30)
        self._mask_method, self._render_streams = (
            gym_spaces.mask_method(env),
            engines.GlobalStreams(0),
        )
        self._own_score = None
        if wrapper := engines.score_wrapper(env):
            self._own_score = wrapper.env = engines.OwnScore(wrapper.env)
        self._normalizers, self._row = engines.normalizers(env), row
        if (statistics := settings.running_statistics) and row is None:
            statistics.hold_still(self._normalizers)
        elif statistics and row is not None:
            statistics.carry_on(self._normalizers, row)
        # `auto` is left only by an older script that describes its games by itself.
        is_legacy, limits = settings.observation in ("legacy", "auto"), _time_limits(env)
        self._reader: Any = (
            gym_spaces.LegacyReader(env)
            if is_legacy
            else gym_spaces.Reader(env, settings.observation, faint=bool(settings.input_scale))
        )
        if is_legacy:
            limits = [each for each in limits if each is env and engines.own_time_limit(env)]
        # --max-episode-frames takes the place of the game's limit, however deeply that is wrapped.
        if settings.max_episode_frames != min(
            (each._max_episode_steps for each in limits), default=0
        ):
            for limit in limits:
                limit._max_episode_steps = settings.max_episode_frames
        has_engine = isinstance(env.unwrapped, ale_py.AtariEnv) or engines.is_vizdoom(env)
        self.endless = not (limits or has_engine) and settings.max_episode_frames == _NO_LIMIT
        _seed_the_rest(env, seed)
        self._seed: int | None = seed
        self._next_start: tuple[Any, dict[str, Any]] | None = None  # if it has been reset already
        self._steps = 0  # over all episodes, to say where a fault was

    def reset(self) -> None:
        if self._own_score and not self._next_start:
            self._own_score.score = 0.0  # a wrapper may not pass the reset on
        observation, info = self._next_start or _reset(self._env, self._seed)
        self._seed = self._next_start = None  # later episodes carry on the same stream
        self.score, self.frames = 0.0, 0
        if self._own_score:
            self._own_score.earlier = 0.0
        self._take(observation, info)

    def hold(self, action: int, frames: int) -> Outcome:
        total, terminated, truncated = 0.0, False, False
        for remaining in reversed(range(frames)):
            result = _without_exit(self._env.step, self._actions.of_game(action))
            if not isinstance(result, tuple | list) or len(result) != 5:
                raise UsageError(
                    "the game's step must return (observation, reward, terminated, truncated, "
                    "info), as in Gymnasium."
                )
            observation, reward, terminated, truncated, self._info = result
            self.frames, self._steps = self.frames + 1, self._steps + 1
            total += self._checked_reward(reward)
            over = bool(terminated or truncated)
            if over or not remaining or self.viewer or self.legal is not None:
                self._take(observation, self._info, bool(terminated), bool(truncated))
            self.show_frame()
            if over or (self.legal is not None and not self.legal[action]):
                break
        self._count_score(total, bool(terminated or truncated))
        if self._settings.running_statistics and self._row is not None:
            self._settings.running_statistics.publish(self._normalizers, self._row)
        if terminated and not truncated and self._plays_on():
            return Outcome(total, terminated=False, life_lost=True)
        return Outcome(total, bool(terminated), bool(truncated))

    def _count_score(self, reward: float, over: bool) -> None:
        recorded = self._info.get("episode") if over and isinstance(self._info, dict) else None
        if self._own_score:
            self.score = self._checked_reward(self._own_score.earlier + self._own_score.score)
        elif isinstance(recorded, dict) and "r" in recorded:  # by a wrapper that is out of reach
            self.score = self._checked_reward(recorded["r"])
        else:
            self.score += reward

    def _plays_on(self) -> bool:
        """Whether a wrapper has ended only a life, so that its reset carries the game on."""
        if self._own_score is None or self._own_score.over:
            return False
        resets, start = self._own_score.resets, _reset(self._env, None)
        if self._own_score.resets != resets:
            self._next_start = start
            return False
        self._take(*start)
        return True

    def _checked_reward(self, reward: Any) -> float:
        try:
            number = float(reward if isinstance(reward, float | int) else np.asarray(reward).item())
        except (TypeError, ValueError):
            number = math.nan
        if not abs(number) < 1e30:  # which a float32 could not hold
            raise self._fault(f"the reward {reward!r:.60}")
        return number

    def _take(
        self, observation: Any, info: Any, terminated: bool = False, truncated: bool = False
    ) -> None:
        over = terminated or truncated
        try:
            self._screen = self._reader.screen(observation)
            self.variables = self._reader.beside(observation)
            if (mask := gym_spaces.mask_in(observation, info)) is None and not terminated:
                mask = self._mask_method()
            if self._settings.action_mask:
                if mask is None and not over:
                    _warn_once("the game gave a state no action_mask, so all actions are legal.")
                self.legal = self._actions.legal(mask)
                if not (self.legal.any() or over):
                    raise gym_spaces.BadValueError("an action_mask with no legal action")
                self.legal |= not self.legal.any()  # a time limit is still bootstrapped
            elif mask is not None:
                _warn_once("the game gives an action_mask, which only --action-mask obeys.")
        except gym_spaces.BadValueError as problem:
            raise self._fault(str(problem)) from None

    def _fault(self, what: str) -> RunError:
        return RunError(
            f"the game {self._settings.env} gave {what}, at its step {self._steps:,} (step "
            f"{self.frames:,} of an episode). Nothing of that step was kept; mend the game."
        )

    def last_numbers(self) -> dict[str, float]:
        return {
            re.sub(r"\W+", "_", str(name)): float(value)
            for name, value in (self._info if isinstance(self._info, dict) else {}).items()
            if isinstance(value[()] if isinstance(value, np.ndarray) else value, _NUMBER)
        }

    def screen(self) -> np.ndarray:
        return self._screen

    def picture(self) -> np.ndarray:
        if self._env.render_mode == "rgb_array":
            with self._render_streams:  # so that recording an episode does not change it
                picture = np.asarray(self._env.render())
            if picture.ndim not in (2, 3):
                raise UsageError(
                    "the game's render() gives no picture for render_mode='rgb_array'."
                )
        elif self._reader.image is None:
            raise UsageError(
                "this game has no pictures to show: it must observe images or render with "
                "render_mode='rgb_array'."
            )
        elif self._settings.observation.startswith("planes"):
            brightest = self._screen.max(2).astype(np.float32)
            picture = brightest / (np.abs(brightest).max() or 1)
        else:
            picture = self._screen
        if picture.dtype.kind in "fb" and picture.max() <= 1:
            picture = picture * 255
        picture = np.atleast_3d(picture).clip(0, 255).astype(np.uint8)
        return np.ascontiguousarray(np.broadcast_to(picture[..., :3], (*picture.shape[:2], 3)))

    def close(self) -> None:
        self._env.close()
