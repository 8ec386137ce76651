"""From a game's name to a batch of running environments: the protocol, the skip and the stack."""

from collections.abc import Sequence
from typing import Self

import ale_py
import cv2
import numpy as np

from pixelplay import (
    Environment,
    Episode,
    GameInfo,
    GameSettings,
    GameSpec,
    Observation,
    Outcome,
    Resolution,
    Step,
    UsageError,
)
from pixelplay._games import atari_names, gym_loading
from pixelplay._games.gym_environment import GymEnvironment

_ATARI_DEFAULTS = {
    "frame_skip": 4,
    "resolution": Resolution(84, 84),
    "frame_pool": "max",
    "noop_max": 30,
    "fire_reset": True,
    "life_loss_terminal": True,
    "reward_clip": True,
}
_FIRE_FRAMES = 4


def describe(name: str) -> GameInfo:
    """Which family a name belongs to, and that family's default settings."""
    if rom := atari_names.find_rom(name):
        return GameInfo(name, "atari", _ATARI_DEFAULTS | {"sticky": rom.sticky})

    if factory := gym_loading.split_factory(name):
        name = f"{factory[0]}:{factory[1]}"
    with gym_loading.load_gym_env(name, other_games=atari_names.atari_games()) as env:
        limit = {"max_episode_frames": gym_loading.own_time_limit(env) or 108_000}
        if gym_loading.shows_images(env.observation_space):
            return GameInfo(name, "images", limit | {"resolution": Resolution(84, 84)})
        return GameInfo(name, "vectors", limit | {"frame_stack": 1, "network": "mlp"})


def make(
    settings: GameSettings, count: int, seed: int | Sequence[int], render: bool = False
) -> "Batch":
    """`count` environments with unrelated seeds. `render` readies them for a window or video."""
    seeds = np.random.SeedSequence(seed).generate_state(count) >> 1  # ALE's are below 2^31
    return Batch([_start(settings, int(own_seed), render) for own_seed in seeds], settings)


def _start(settings: GameSettings, seed: int, render: bool) -> Environment:
    if rom := atari_names.find_rom(settings.env):
        return _Atari(rom.id, settings, seed)
    return GymEnvironment(gym_loading.load_gym_env(settings.env, render), seed)


class _Atari(Environment):
    """Drives the emulator directly: ale-py's vector environment has no true final screens."""

    frames_per_second = 60

    def __init__(self, rom: str, settings: GameSettings, seed: int) -> None:
        super().__init__()
        ale_py.ALEInterface.setLoggerMode(ale_py.LoggerMode.Error)
        self._ale = ale = ale_py.ALEInterface()
        ale.setInt("random_seed", seed)
        ale.setFloat("repeat_action_probability", settings.sticky)
        ale.loadROM(str(ale_py.roms.get_rom_path(rom)))
        self._settings = settings
        self._rng = np.random.default_rng(seed)
        self._actions = ale.getMinimalActionSet()
        self.num_actions = len(self._actions)
        self._fires = settings.fire_reset and ale_py.Action.FIRE in self._actions
        self._grab = ale.getScreenRGB if settings.color else ale.getScreenGrayscale
        self._last, self._before_last = self._grab(), self._grab()

    def reset(self) -> None:
        most = self._settings.noop_max
        while True:
            self._ale.reset_game()
            self.score, self.frames = 0.0, 0
            noops = int(self._rng.integers(1, most + 1)) if most else 0
            self._emulate(ale_py.Action.NOOP, noops, spare=1)
            if self._fires:
                self._emulate(ale_py.Action.FIRE, _FIRE_FRAMES, spare=1)
            if not self._ale.game_over() or most == 0:
                break
            most //= 2  # the game ended while we waited
        self._lives = self._ale.lives()

    def hold(self, action: int, frames: int) -> Outcome:
        reward = self._emulate(self._actions[action], frames)
        life_lost = self._ale.lives() < self._lives
        if life_lost and self._fires:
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
        self.frames = ale.getEpisodeFrameNumber()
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


class Batch:
    """Environments that step together. One whose episode ends starts the next in the same step.

    The arrays that it returns are never written to again, so a rollout may keep them.
    """

    def __init__(self, environments: list[Environment], settings: GameSettings) -> None:
        self.environments = environments
        self._settings = settings
        self._steps = [0] * len(environments)
        for environment in environments:
            environment.reset()
        self._check_crop()
        screens = np.stack([self._shrink(environment.screen()) for environment in environments])
        self.spec = GameSpec(
            screens.shape[1:], settings.frame_stack, 0, environments[0].num_actions
        )
        self.observation = Observation(
            np.concatenate([screens] * settings.frame_stack, axis=1),
            np.zeros((len(self), 0), np.float32),
        )

    def __len__(self) -> int:
        return len(self.environments)

    def step(self, actions: np.ndarray, *, active: np.ndarray | None = None) -> Step:
        """Hold actions [B] for the frame skip. Environments not `active` [B] stand still."""
        settings, count = self._settings, len(self)
        if actions.min() < 0 or actions.max() >= self.spec.num_actions:
            raise ValueError(f"actions must be from 0 to {self.spec.num_actions - 1}: {actions}")
        rewards, raw_rewards = np.zeros(count, np.float32), np.zeros(count)
        terminal, ended = np.zeros(count, bool), np.zeros(count, bool)
        episodes = []
        channels = self.spec.screen_shape[0]
        before = self.observation.stack
        stack = np.concatenate([before[:, channels:], before[:, -channels:]], axis=1)

        for index in range(count) if active is None else np.flatnonzero(active).tolist():
            environment = self.environments[index]
            score_before = environment.score
            frames = min(settings.frame_skip, settings.max_episode_frames - environment.frames)
            outcome = environment.hold(int(actions[index]), frames)
            self._steps[index] += 1
            stack[index, -channels:] = self._shrink(environment.screen())
            rewards[index], raw_rewards[index] = outcome.reward, environment.score - score_before
            terminal[index] = outcome.terminated or (
                outcome.life_lost and settings.life_loss_terminal
            )
            out_of_time = outcome.truncated or environment.frames >= settings.max_episode_frames
            if outcome.terminated or out_of_time:
                ended[index] = True
                end = "terminated" if outcome.terminated else "truncated"
                episodes.append(
                    Episode(index, environment.score, self._steps[index], environment.frames, end)
                )

        rewards *= settings.reward_scale
        if settings.reward_clip:
            rewards = rewards.clip(-1, 1)
        arrived = Observation(stack, self.observation.extras)
        self.observation = self._restart(arrived, episodes) if episodes else arrived
        return Step(rewards, raw_rewards, terminal, ended, arrived, self.observation, episodes)

    def _restart(self, arrived: Observation, episodes: list[Episode]) -> Observation:
        stack = arrived.stack.copy()
        for episode in episodes:
            environment = self.environments[episode.env]
            environment.reset()
            self._steps[episode.env] = 0
            screen = self._shrink(environment.screen())
            stack[episode.env] = np.concatenate([screen] * self._settings.frame_stack)
        return Observation(stack, arrived.extras)

    def _shrink(self, screen: np.ndarray) -> np.ndarray:
        """A game's screen as the network sees it: [channels, H, W], or a vector unchanged."""
        settings = self._settings
        if screen.ndim == 1:
            return screen
        if settings.crop:
            top, bottom, left, right = settings.crop
            screen = screen[top:bottom, left:right]
        if screen.ndim == 3 and not settings.color:
            screen = cv2.cvtColor(screen, cv2.COLOR_RGB2GRAY)
        size = settings.resolution
        if size and screen.shape[:2] != size:
            screen = cv2.resize(screen, (size.width, size.height), interpolation=cv2.INTER_AREA)
        return screen[None] if screen.ndim == 2 else screen.transpose(2, 0, 1)

    def _check_crop(self) -> None:
        crop, shape = self._settings.crop, self.environments[0].screen().shape
        if crop and not (
            len(crop) == 4 and crop[0] < crop[1] <= shape[0] and crop[2] < crop[3] <= shape[1]
        ):
            raise UsageError(
                f"--crop must be top,bottom,left,right inside this game's {shape[0]}x{shape[1]} "
                f"screen, not {','.join(map(str, crop))}. --crop none keeps all of it."
            )

    def close(self) -> None:
        for environment in self.environments:
            environment.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
