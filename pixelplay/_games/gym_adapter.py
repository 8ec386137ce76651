"""One running copy of a Gymnasium game, which is checked as it plays."""

import contextlib
import copy
import math
import numbers
import re
from typing import Any

import ale_py
import gymnasium
import numpy as np

from pixelplay._catalog import gym_spaces, gym_wrappers
from pixelplay._catalog.game_name import GameName
from pixelplay._catalog.gym_description import NO_LIMIT
from pixelplay._catalog.gym_loading import checked_reset, load_gym_env, own_time_limit, without_exit
from pixelplay._errors import RunError, UsageError
from pixelplay._settings.common import GameSettings
from pixelplay._system.console import warn_once
from pixelplay._system.global_streams import GlobalStreams
from pixelplay._types import Environment, Outcome

_NUMBER = (numbers.Real, np.bool_)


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
        self,
        settings: GameSettings,
        seed: int,
        render: bool = False,
        row: int | None = None,
        env: gymnasium.Env | None = None,
    ) -> None:
        """It plays the settings' game, unless it is given an `env`.

        A copy that trains has a `row` in the settings' running statistics.
        """
        if env is None:
            env = load_gym_env(GameName.in_settings(vars(settings)), render=render)
        self._env = env
        self._settings, self._actions = settings, gym_spaces.Actions(env.action_space)
        self.num_actions = self._actions.count
        rates = ((env.metadata or {}).get(key) for key in ("render_fps", "video.frames_per_second"))
        self.frames_per_second = next(filter(None, rates), 30)
        self._mask_method, self._render_streams = (
            gym_spaces.mask_method(env),
            GlobalStreams(0),
        )
        self._own_score = gym_wrappers.own_score(env)
        self._normalizers, self._row = gym_wrappers.normalizers(env), row
        if (statistics := settings.running_statistics) and row is None:
            statistics.hold_still(self._normalizers)
        elif statistics and row is not None:
            statistics.carry_on(self._normalizers, row)
        self._read_protocol()
        _seed_the_rest(env, seed)
        self._seed: int | None = seed
        self._next_start: tuple[Any, dict[str, Any]] | None = None  # if it has been reset already
        self._steps = 0  # over all episodes, to say where a fault was

    def _read_protocol(self) -> None:
        """How its observations are read, and when its episodes are cut."""
        env, settings = self._env, self._settings
        is_legacy, limits = settings.observation == "legacy", gym_wrappers.time_limits(env)
        self._reader: Any = (
            gym_spaces.LegacyReader(env)
            if is_legacy
            else gym_spaces.Reader(env, settings.observation, faint=bool(settings.input_scale))
        )
        if is_legacy:
            limits = [each for each in limits if each is env and own_time_limit(env)]
        # --max-episode-frames takes the place of the game's limit, however deeply that is wrapped.
        if settings.max_episode_frames != min(
            (each._max_episode_steps for each in limits), default=0
        ):
            for limit in limits:
                limit._max_episode_steps = settings.max_episode_frames
        has_engine = isinstance(env.unwrapped, ale_py.AtariEnv) or gym_wrappers.is_vizdoom(env)
        self.endless = not (limits or has_engine) and settings.max_episode_frames == NO_LIMIT

    def reset(self) -> None:
        if self._own_score and not self._next_start:
            self._own_score.score = 0.0  # a wrapper may not pass the reset on
        observation, info = self._next_start or checked_reset(self._env, self._seed)
        self._seed = self._next_start = None  # later episodes carry on the same stream
        self.score, self.frames = 0.0, 0
        if self._own_score:
            self._own_score.earlier = 0.0
        self._take(observation, info)

    def hold(self, action: int, frames: int) -> Outcome:
        total, terminated, truncated = 0.0, False, False
        for remaining in reversed(range(frames)):
            result = without_exit(self._env.step, self._actions.of_game(action))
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
        recorded = gym_wrappers.recorded_score(self._info) if over else None
        if self._own_score:
            self.score = self._checked_reward(self._own_score.earlier + self._own_score.score)
        elif recorded is not None:  # by a wrapper that is out of reach
            self.score = self._checked_reward(recorded)
        else:
            self.score += reward

    def _plays_on(self) -> bool:
        """Whether a wrapper has ended only a life, so that its reset carries the game on."""
        if self._own_score is None or self._own_score.over:
            return False
        resets, start = self._own_score.resets, checked_reset(self._env, None)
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
                    warn_once("the game gave a state no action_mask, so all actions are legal.")
                self.legal = self._actions.legal(mask)
                if not (self.legal.any() or over):
                    raise gym_spaces.BadValueError("an action_mask with no legal action")
                self.legal |= not self.legal.any()  # a time limit is still bootstrapped
            elif mask is not None:
                warn_once("the game gives an action_mask, which only --action-mask obeys.")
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
