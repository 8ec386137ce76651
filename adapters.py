"""One running copy of a game of each family, behind the interface that `envs.py` drives."""

import inspect
import itertools
from typing import Any

import ale_py
import cv2
import gymnasium
import numpy as np
from gymnasium import spaces

from pixelplay import Environment, GameSettings, Outcome, RunError, UsageError, engines, warn
from pixelplay.games import Boxes, FlappyBird

_FIRE_FRAMES = 4
_MOST_CRASHES_IN_A_ROW = 3


class Atari(Environment):
    """Drives the emulator directly, frame by frame, so that it can follow any protocol."""

    frames_per_second = 60

    def __init__(self, rom: str, settings: GameSettings, seed: int) -> None:
        ale_py.ALEInterface.setLoggerMode(ale_py.LoggerMode.Error)
        self._ale = ale = ale_py.ALEInterface()
        ale.setInt("random_seed", seed)
        ale.setFloat("repeat_action_probability", settings.sticky)
        ale.loadROM(str(ale_py.roms.get_rom_path(rom)))
        self._settings = settings
        self._rng = np.random.default_rng(seed)
        self._actions = ale.getMinimalActionSet()
        self.num_actions = len(self._actions)
        self.fires = settings.fire_reset and ale_py.Action.FIRE in self._actions
        self._grab = ale.getScreenRGB if settings.color else ale.getScreenGrayscale
        self._last, self._before_last = self._grab(), self._grab()

    def action_name(self, action: int) -> str:
        return self._actions[action].name.lower()

    def reset(self) -> None:
        most = self._settings.noop_max
        while True:
            self._ale.reset_game()
            self._menu_frames = self._ale.getEpisodeFrameNumber()  # some games need a few
            self.score, self.frames = 0.0, 0
            noops = int(self._rng.integers(1, most + 1)) if most else 0
            self._emulate(ale_py.Action.NOOP, noops, spare=1)
            if self.fires:
                self._emulate(ale_py.Action.FIRE, _FIRE_FRAMES, spare=1)
            if not self._ale.game_over() or most == 0:
                break
            most //= 2  # the game ended while we waited
        self._lives = self._ale.lives()

    def hold(self, action: int, frames: int) -> Outcome:
        reward = self._emulate(self._actions[action], frames)
        life_lost = self._ale.lives() < self._lives
        if life_lost and self.fires:
            reward += self._emulate(ale_py.Action.FIRE, _FIRE_FRAMES)
        self._lives = self._ale.lives()
        return Outcome(reward, terminated=self._ale.game_over(), life_lost=life_lost)

    def _emulate(self, action: ale_py.Action, frames: int, spare: int = 0) -> float:
        """Run frames, leaving `spare` of them before the episode's cap; keep the last two."""
        ale, reward = self._ale, 0.0
        frames = min(frames, self._settings.max_episode_frames - self.frames - spare)
        has_pair = False
        for remaining in range(frames, 0, -1):
            if ale.game_over():
                break
            if remaining == 1:
                self._grab(self._before_last)
                has_pair = True
            reward += ale.act(action)
            self.show_frame()
        self._grab(self._last)
        if not has_pair:
            self._before_last[:] = self._last
        self.score += reward
        self.frames = ale.getEpisodeFrameNumber() - self._menu_frames
        return reward

    def screen(self) -> np.ndarray:
        # Many games draw a sprite only on every other frame.
        if self._settings.frame_pool == "max":
            return np.maximum(self._last, self._before_last)
        if self._settings.frame_pool == "mean":
            return cv2.addWeighted(self._last, 0.5, self._before_last, 0.5, 0)
        return self._last

    def picture(self) -> np.ndarray:
        return self._ale.getScreenRGB()

    def close(self) -> None:
        """The emulator is only memory."""


class Doom(Environment):
    """A ViZDoom engine. If it crashes, the episode is cut as if by time and a new one starts."""

    frames_per_second = 35

    def __init__(self, scenario: engines.DoomScenario, settings: GameSettings, seed: int) -> None:
        self._scenario, self._rng = scenario, np.random.default_rng(seed)
        self._crashes_in_a_row = 0
        self._engine = self._start_engine()
        game = self._engine.game
        self._buttons = [button.name for button in game.get_available_buttons()]
        self._actions = engines.action_set(self._buttons)
        self.num_actions = len(self._actions)
        names = [variable.name for variable in game.get_available_game_variables()]
        names = names if settings.game_variables else []
        self._scales = np.array(
            settings.variable_scales or [*map(engines.doom_variable_scale, names)]
        )
        if len(self._scales) != len(names):
            self.close()
            raise UsageError(
                f"--variable-scales needs a number for each game variable in use: "
                f"{', '.join(names) or 'there are none'}."
            )

    def action_name(self, action: int) -> str:
        pressed = itertools.compress(self._buttons, self._actions[action])
        return "+".join(name.lower().removeprefix("move_") for name in pressed) or "noop"

    def _start_engine(self) -> engines.DoomEngine:
        return engines.DoomEngine(self._scenario, int(self._rng.integers(2**31)))

    def _restart_engine(self, error: Exception) -> None:
        self._crashes_in_a_row += 1
        if self._crashes_in_a_row > _MOST_CRASHES_IN_A_ROW:
            raise RunError(f"the Doom engine keeps crashing on {self._scenario.path}: {error}")
        warn(f"a Doom engine crashed ({error}); restarting it.")
        self._engine.close()
        self._engine = self._start_engine()

    def reset(self) -> None:
        self.score, self.frames = 0.0, 0
        try:
            self._engine.game.new_episode()
            self._look()
        except engines.doom_errors() as error:
            self._restart_engine(error)
            self.reset()

    def hold(self, action: int, frames: int) -> Outcome:
        game, reward, over = self._engine.game, 0.0, False
        try:
            before = game.get_episode_time()
            # Only the last frame of a call is drawn, so a viewer needs a call for each.
            for tics in [1] * frames if self.viewer else [frames]:
                if not over:
                    reward += game.make_action(self._actions[action], tics)
                    over = game.is_episode_finished()
                if not over:  # at the end nothing is drawn, and nothing is learned from a screen
                    self._look()
                self.show_frame()
            played = game.get_episode_time() - before
        except engines.doom_errors() as error:
            self._restart_engine(error)
            return Outcome(0.0, terminated=False, truncated=True)
        self._crashes_in_a_row = 0
        self.score += reward
        self.frames += played if played > 0 else frames  # leaving the map resets the clock
        return Outcome(reward, terminated=over)

    def _look(self) -> None:
        state = self._engine.game.get_state()
        self._screen = state.screen_buffer
        if len(self._scales):
            self.variables = state.game_variables * self._scales

    def screen(self) -> np.ndarray:
        return self._screen

    def picture(self) -> np.ndarray:
        return self._screen

    def close(self) -> None:
        self._engine.close()


class Gymnasium(Environment):
    """Any Gymnasium environment with discrete actions."""

    def __init__(self, env: gymnasium.Env, seed: int) -> None:
        assert isinstance(env.action_space, spaces.Discrete)
        self.num_actions = int(env.action_space.n)
        self.frames_per_second = env.metadata.get("render_fps") or 30
        # --max-episode-frames takes the place of a time limit that `describe` could read.
        limited = isinstance(env, gymnasium.wrappers.TimeLimit) and engines.own_time_limit(env)
        self._env: gymnasium.Env = env.env if limited else env  # type: ignore[attr-defined]
        self._first_action = int(env.action_space.start)
        self._space = env.observation_space
        self._images = engines.shows_images(self._space)
        self._seed: int | None = seed
        self._observation: Any = None
        if "seed" not in (takes := inspect.signature(env.reset).parameters) and not any(
            parameter.kind is parameter.VAR_KEYWORD for parameter in takes.values()
        ):
            raise UsageError("the game needs Gymnasium's reset(self, *, seed=None, options=None).")

    def reset(self) -> None:
        result = self._env.reset(seed=self._seed)
        if not (isinstance(result, tuple) and len(result) == 2 and isinstance(result[1], dict)):
            raise UsageError("the game's reset must return (observation, info), as in Gymnasium.")
        self._observation = result[0]
        self._seed = None  # later episodes carry on the same stream
        self.score, self.frames = 0.0, 0

    def hold(self, action: int, frames: int) -> Outcome:
        total, terminated, truncated = 0.0, False, False
        for _ in range(frames):
            result = self._env.step(self._first_action + action)
            if len(result) != 5:
                raise UsageError(
                    "the game's step must return (observation, reward, terminated, truncated, "
                    "info), as in Gymnasium."
                )
            self._observation, reward, terminated, truncated, _ = result
            total += float(reward)
            self.frames += 1
            self.show_frame()
            if terminated or truncated:
                break
        self.score += total
        return Outcome(total, bool(terminated), bool(truncated))

    def screen(self) -> np.ndarray:
        if not self._images:
            return np.asarray(spaces.flatten(self._space, self._observation), np.float32)
        image = np.asarray(self._observation)
        if image.dtype != np.uint8:
            image = self._as_bytes(image)
        if image.ndim == 2:
            return image
        if image.shape[2] not in (1, 3, 4):
            image = image.transpose(1, 2, 0)
        return np.ascontiguousarray(image[..., 0] if image.shape[2] == 1 else image[..., :3])

    def _as_bytes(self, image: np.ndarray) -> np.ndarray:
        assert isinstance(self._space, spaces.Box)
        low, high = float(self._space.low.min()), float(self._space.high.max())
        if not np.isfinite(high - low):
            raise UsageError("an image that is not uint8 needs finite bounds in its Box.")
        return np.clip((image - low) * (255 / (high - low)), 0, 255).round().astype(np.uint8)

    def picture(self) -> np.ndarray:
        if self._env.render_mode == "rgb_array":
            return np.array(self._env.render())
        if not self._images:
            raise UsageError(
                "this game has no pictures to show: it must observe images or render with "
                "render_mode='rgb_array'."
            )
        screen = self.screen()
        return screen.copy() if screen.ndim == 3 else cv2.cvtColor(screen, cv2.COLOR_GRAY2RGB)

    def close(self) -> None:
        self._env.close()


class BuiltIn(Environment):
    """Flappy Bird or Boxes."""

    def __init__(self, game: Boxes | FlappyBird, seed: int) -> None:
        self.num_actions = game.num_actions
        self.frames_per_second = game.metadata["render_fps"]
        self._game = game
        game.np_random = np.random.default_rng(seed)

    def action_name(self, action: int) -> str:
        return self._game.action_names[action]

    def reset(self) -> None:
        self._game.begin()
        self.score, self.frames = 0.0, 0

    def hold(self, action: int, frames: int) -> Outcome:
        total, terminated = 0.0, False
        for _ in range(frames):
            reward, terminated = self._game.advance(action)
            total += reward
            self.frames += 1
            self.show_frame()
            if terminated:
                break
        self.score = float(self._game.score)
        return Outcome(total, terminated)

    def screen(self) -> np.ndarray:
        return self._game.observe()

    def picture(self) -> np.ndarray:
        return self._game.picture()

    def close(self) -> None:
        """The game is only memory."""
