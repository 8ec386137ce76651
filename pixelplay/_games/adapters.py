"""One running copy of an Atari, Doom or built-in game."""

import itertools

import ale_py
import cv2
import numpy as np

from pixelplay._catalog import doom_config
from pixelplay._errors import RunError, UsageError
from pixelplay._games import doom_engine
from pixelplay._games.doom_actions import action_set
from pixelplay._settings.common import GameSettings
from pixelplay._system.console import warn
from pixelplay._types import Environment, Outcome
from pixelplay.games import Boxes, FlappyBird

_FIRE_FRAMES = 4
_MOST_CRASHES_IN_A_ROW = 3


class Atari(Environment):
    """Drives the emulator directly, frame by frame, so that it can follow any protocol."""

    frames_per_second = 60

    def __init__(self, rom: str, settings: GameSettings, seed: int) -> None:
        ale_py.ALEInterface.setLoggerMode(ale_py.LoggerMode.Error)
        self.ale = ale = ale_py.ALEInterface()
        ale.setInt("random_seed", seed)
        ale.setFloat("repeat_action_probability", settings.sticky)
        ale.loadROM(str(ale_py.roms.get_rom_path(rom)))
        self._settings = settings
        self._rng = np.random.default_rng(seed)
        modes, difficulties = ale.getAvailableModes(), ale.getAvailableDifficulties()
        for flag, value, known, choose in (
            ("--game-mode", settings.game_mode, modes, ale.setMode),
            ("--difficulty", settings.difficulty, difficulties, ale.setDifficulty),
        ):
            if value in known:
                choose(value)
            elif value is not None:
                listed = ", ".join(map(str, known))
                raise UsageError(f"{flag} must be one of {listed} for {settings.env}, not {value}.")
        used = ale.getMinimalActionSet()
        self._actions = ale.getLegalActionSet() if settings.full_action_space else used
        self.num_actions = len(self._actions)
        self.fires = settings.fire_reset and ale_py.Action.FIRE in used
        self._grab = ale.getScreenRGB if settings.color else ale.getScreenGrayscale
        self._last, self._before_last = self._grab(), self._grab()

    def action_name(self, action: int) -> str:
        return self._actions[action].name.lower()

    def reset(self) -> None:
        most = self._settings.noop_max
        while True:
            self.ale.reset_game()
            self._menu_frames = self.ale.getEpisodeFrameNumber()  # some games need a few
            self.score, self.frames = 0.0, 0
            noops = int(self._rng.integers(1, most + 1)) if most else 0
            self._emulate(ale_py.Action.NOOP, noops, spare=1)
            if self.fires:
                self._emulate(ale_py.Action.FIRE, _FIRE_FRAMES, spare=1)
            if not self.ale.game_over() or most == 0:
                break
            most //= 2  # the game ended while we waited
        self._lives = self.ale.lives()

    def hold(self, action: int, frames: int) -> Outcome:
        reward = self._emulate(self._actions[action], frames)
        life_lost = self.ale.lives() < self._lives
        if life_lost and self.fires:
            reward += self._emulate(ale_py.Action.FIRE, _FIRE_FRAMES)
        self._lives = self.ale.lives()
        life_lost &= self._settings.life_loss_terminal
        return Outcome(reward, terminated=self.ale.game_over(), life_lost=life_lost)

    def _emulate(self, action: ale_py.Action, frames: int, spare: int = 0) -> float:
        """Run frames, leaving `spare` of them before the episode's cap; keep the last two."""
        ale, reward = self.ale, 0.0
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
        return self.ale.getScreenRGB()

    def close(self) -> None:
        """The emulator is only memory."""


class Doom(Environment):
    """A ViZDoom engine. If it crashes, the episode is cut as if by time and a new one starts."""

    frames_per_second = 35

    def __init__(self, scenario: doom_config.Scenario, settings: GameSettings, seed: int) -> None:
        self._scenario, self._rng = scenario, np.random.default_rng(seed)
        self._crashes_in_a_row = 0
        self._engine = self._start_engine()
        game = self._engine.game
        self._buttons = [button.name for button in game.get_available_buttons()]
        self._actions = action_set(self._buttons)
        self.num_actions = len(self._actions)
        names = [variable.name for variable in game.get_available_game_variables()]
        names = names if settings.game_variables else []
        self.variable_names = tuple(names)
        self._scales = np.array(
            settings.variable_scales or [*map(doom_config.default_scale, names)]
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

    def _start_engine(self) -> doom_engine.Engine:
        return doom_engine.Engine(self._scenario, int(self._rng.integers(2**31)))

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
        except doom_engine.engine_errors() as error:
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
        except doom_engine.engine_errors() as error:
            self._restart_engine(error)
            return Outcome(0.0, terminated=False, truncated=True)
        self._crashes_in_a_row = 0
        self.score += reward
        self.frames += played if played > 0 else frames  # leaving the map resets the clock
        timed_out = (
            over and before + frames >= self._scenario.time_limit and not game.is_player_dead()
        )
        return Outcome(reward, terminated=over and not timed_out, truncated=timed_out)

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
