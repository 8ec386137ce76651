"""From a game's name to a batch of running environments: the protocol, the skip and the stack."""

import functools
import itertools
from collections.abc import Callable, Sequence
from typing import Self

import ale_py
import cv2
import numpy as np
import torch

from pixelplay import (
    Environment,
    Episode,
    GameInfo,
    GameSettings,
    GameSpec,
    Observation,
    Outcome,
    Resolution,
    RunError,
    Step,
    TrainingSettings,
    UsageError,
)
from pixelplay._games import atari_names, doom_config, doom_engine, gym_loading
from pixelplay._games.base import Viewer
from pixelplay._games.built_in_environment import BUILT_IN_GAMES, BuiltInEnvironment
from pixelplay._games.doom_actions import action_set
from pixelplay._games.gym_environment import GymEnvironment
from pixelplay._games.screens import shrink
from pixelplay._games.split_batch import SplitBatch
from pixelplay._games.stepping import Stepper
from pixelplay._run.console import warn

_SQUARE = {"resolution": Resolution(84, 84)}
_ATARI_DEFAULTS = _SQUARE | {
    "frame_skip": 4,
    "frame_pool": "max",
    "noop_max": 30,
    "fire_reset": True,
    "life_loss_terminal": True,
    "reward_clip": True,
}
_DOOM_DEFAULTS = {"frame_skip": 4, "resolution": Resolution(60, 80), "game_variables": True}
_FIRE_FRAMES = 4
_MOST_CRASHES_IN_A_ROW = 3


def describe(name: str) -> GameInfo:
    """Which family a name belongs to, and that family's default settings."""
    if doom_config.is_doom(name):
        name = doom_config.canonical_name(name)
        return GameInfo(name, "doom", _DOOM_DEFAULTS | doom_config.scenario_defaults(name))
    if game := BUILT_IN_GAMES.get(name.lower()):
        name = name.lower()
        return GameInfo(name, name, _SQUARE | {"max_episode_frames": game.frame_limit})
    if rom := atari_names.find_rom(name):
        return GameInfo(name, "atari", _ATARI_DEFAULTS | {"sticky": rom.sticky})

    doom_config.refuse_near_misses(name)
    if factory := gym_loading.split_factory(name):
        name = f"{factory[0]}:{factory[1]}"
    others = [*atari_names.atari_games(), *BUILT_IN_GAMES, "doom:basic"]
    with gym_loading.load_gym_env(name, other_games=others) as env:
        limit = {"max_episode_frames": gym_loading.own_time_limit(env) or 108_000}
        images = gym_loading.shows_images(env.observation_space)
    if images:
        return GameInfo(name, "images", limit | _SQUARE)
    return GameInfo(name, "vectors", limit | {"frame_stack": 1, "network": "mlp"})


def make(
    settings: GameSettings, count: int, seed: int | Sequence[int], viewer: Viewer | None = None
) -> "Batch":
    """`count` environments with unrelated seeds. `viewer` is shown every frame of the first."""
    return _start(settings, _seeds(seed, count), viewer)


def make_for_training(settings: TrainingSettings, seed: Sequence[int]) -> "Batch | SplitBatch":
    """What `make` gives for --num-envs, played in helpers if there are --game-processes."""
    if not (helpers := settings.game_processes):
        return make(settings, settings.num_envs, seed)
    seeds = _seeds(seed, settings.num_envs)
    return SplitBatch(functools.partial(_start, settings), seeds, spec(settings), helpers)


def _seeds(seed: int | Sequence[int], count: int) -> list[int]:
    return (np.random.SeedSequence(seed).generate_state(count) >> 1).tolist()  # ALE's fit 31 bits


def _start(settings: GameSettings, seeds: Sequence[int], viewer: Viewer | None = None) -> "Batch":
    name = settings.env
    if doom_config.is_doom(name):
        scenario = doom_config.load_scenario(doom_config.canonical_name(name))
        doom_engine.prepare_for_engines(len(seeds))
        threads = torch.get_num_threads()  # this process's share of the cores
        return Batch(lambda seed: _Doom(scenario, settings, seed), seeds, settings, viewer, threads)

    def start(seed: int) -> Environment:
        if game := BUILT_IN_GAMES.get(name):
            return BuiltInEnvironment(game(settings.resolution or (84, 84), settings.color), seed)
        if rom := atari_names.find_rom(name):
            return _Atari(rom.id, settings, seed)
        return GymEnvironment(gym_loading.load_gym_env(name, render=viewer is not None), seed)

    return Batch(start, seeds, settings, viewer)


def spec(settings: GameSettings) -> GameSpec:
    """The game's shapes, for a process that builds the network but does not play."""
    with make(settings, 1, seed=0) as games:
        return games.spec


class _Atari(Environment):
    """Drives the emulator directly: ale-py's vector environment has no true final screens."""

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
        self._fires = settings.fire_reset and ale_py.Action.FIRE in self._actions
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


class _Doom(Environment):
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


class Batch:
    """B environments that step together. One whose episode ends starts the next in that step.

    The arrays that it returns are never written to again, so a rollout may keep them.
    """

    def __init__(
        self,
        start: Callable[[int], Environment],
        seeds: Sequence[int],
        settings: GameSettings,
        viewer: Viewer | None = None,
        threads: int = 1,
    ) -> None:
        """`start` makes an environment from a seed."""
        self._settings, self._stepper = settings, Stepper(threads)
        self._steps = [0] * len(seeds)
        started: dict[int, Environment] = {}
        try:
            try:
                self._stepper.for_each(
                    lambda index: started.update({index: start(seeds[index])}), range(len(seeds))
                )
            finally:
                self.environments = [started[index] for index in sorted(started)]
            first = self.environments[0]
            first.viewer = viewer
            for environment in self.environments:
                environment.reset()
            screen_shape = shrink(first.screen(), settings).shape
        except BaseException:
            self.close()
            raise
        # The extras are the game variables of each stacked step, then the last actions, one-hot.
        self._variables_end = len(first.variables) * settings.frame_stack
        num_extras = self._variables_end + first.num_actions * settings.last_actions
        self.spec = GameSpec(screen_shape, settings.frame_stack, num_extras, first.num_actions)
        self.observation = Observation(
            np.empty((len(self), *self.spec.stack_shape), self.spec.dtype),
            np.empty((len(self), num_extras), np.float32),
        )
        for index in range(len(self)):
            self._write_first(self.observation, index)

    def __len__(self) -> int:
        return len(self.environments)

    def send(self, actions: np.ndarray, repeats: np.ndarray | None = None) -> None:
        """The first half of a `step`. With helper processes, they play until `receive`."""
        self._sent = actions, repeats

    def receive(self) -> Step:
        return self.step(*self._sent)

    def step(
        self,
        actions: np.ndarray,
        repeats: np.ndarray | None = None,
        *,
        episodes_left: np.ndarray | None = None,
    ) -> Step:
        """Hold actions [B] for `repeats` [B] frames, or else for the frame skip.

        Given `episodes_left` [B], an environment does not restart after its last, and then rests.
        """
        settings, count = self._settings, len(self)
        chosen = actions.tolist()
        held = [settings.frame_skip] * count if repeats is None else repeats.tolist()
        if min(chosen) < 0 or max(chosen) >= self.spec.num_actions or min(held) < 1:
            raise ValueError(f"impossible actions {chosen} or repeats {held}")
        rewards, raw_rewards = np.zeros(count, np.float32), np.zeros(count)
        terminal, ended = np.zeros(count, bool), np.zeros(count, bool)
        episodes = []
        arrived = Observation(self.observation.stack.copy(), self.observation.extras.copy())

        def play(index: int) -> None:
            environment, cap = self.environments[index], settings.max_episode_frames
            score_before = environment.score
            outcome = environment.hold(chosen[index], min(held[index], cap - environment.frames))
            self._steps[index] += 1
            self._write_next(arrived, index, chosen[index])
            rewards[index], raw_rewards[index] = outcome.reward, environment.score - score_before
            if outcome.terminated or (outcome.life_lost and settings.life_loss_terminal):
                terminal[index] = True
            if outcome.terminated or outcome.truncated or environment.frames >= cap:
                ended[index] = True
                end = "terminated" if outcome.terminated else "truncated"
                steps, self._steps[index] = self._steps[index], 0
                episodes.append(Episode(index, environment.score, steps, environment.frames, end))
                if episodes_left is None or episodes_left[index] > 1:
                    environment.reset()

        playing = range(count) if episodes_left is None else np.flatnonzero(episodes_left).tolist()
        self._stepper.for_each(play, playing)
        episodes.sort()
        self.observation = arrived
        if episodes:
            self.observation = Observation(arrived.stack.copy(), arrived.extras.copy())
            for episode in episodes:
                self._write_first(self.observation, episode.env)
        rewards *= settings.reward_scale
        if settings.reward_clip:
            rewards = rewards.clip(-1, 1)
        return Step(rewards, raw_rewards, terminal, ended, arrived, self.observation, episodes)

    def _write_first(self, observation: Observation, index: int) -> None:
        """An episode's first screen fills the whole stack."""
        environment, depth = self.environments[index], self._settings.frame_stack
        screen = shrink(environment.screen(), self._settings)
        observation.stack[index] = np.concatenate([screen] * depth)
        observation.extras[index] = 0
        observation.extras[index, : self._variables_end] = np.tile(environment.variables, depth)

    def _write_next(self, observation: Observation, index: int, action: int) -> None:
        environment, extras = self.environments[index], observation.extras[index]
        _push(observation.stack[index], shrink(environment.screen(), self._settings))
        if self._variables_end:
            _push(extras[: self._variables_end], environment.variables)
        if self._settings.last_actions:
            _push(extras[self._variables_end :], np.arange(self.spec.num_actions) == action)

    def close(self) -> None:
        self._stepper.close()
        for environment in self.environments:
            environment.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


def _push(history: np.ndarray, newest: np.ndarray) -> None:
    """Drop the oldest entry from the front of `history`, and put `newest` at its end."""
    size = len(newest)
    history[:-size] = history[size:]
    history[-size:] = newest
