"""From a game's name to a batch of running environments: the protocol, the skip and the stack."""

import contextlib
import functools
from collections.abc import Callable, Container, Sequence
from typing import Any, Self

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
    Resolution,
    Step,
    TrainingSettings,
    UsageError,
    engines,
)
from pixelplay.games import Boxes, FlappyBird
from pixelplay.scripts import adapters, gym_adapter

_SQUARE = {"resolution": Resolution(84, 84)}
_NATURE: dict[str, object] = {
    "sticky": 0.0,
    "noop_max": 30,
    "fire_reset": True,
    "life_loss_terminal": True,
    "max_episode_frames": 108_000,
}
_UNAIDED = _NATURE | {"fire_reset": False, "eval_epsilon": 0.001}
PROTOCOLS: dict[str, dict[str, Any]] = {
    "nature": _NATURE,
    "sticky": _UNAIDED | {"sticky": 0.25, "noop_max": 0, "life_loss_terminal": False},
    "atari100k": _UNAIDED | {"steps": 100_000, "eval_episodes": 100},
}
_ATARI_DEFAULTS = _NATURE | _SQUARE | {"frame_skip": 4, "frame_pool": "max", "reward_clip": True}
_DOOM_DEFAULTS = {"frame_skip": 4, "resolution": Resolution(60, 80), "game_variables": True}
BUILT_IN_GAMES: dict[str, type[Boxes | FlappyBird]] = {"flappy": FlappyBird, "boxes": Boxes}

_Viewer = Callable[[np.ndarray], None]  # is called with the picture of every frame


def describe(name: str) -> GameInfo:
    """Which family a name belongs to, and that family's default settings."""
    if engines.is_doom(name):
        name = engines.canonical_doom_name(name)
        files = engines.hashes(engines.load_doom_scenario(name).files)
        return GameInfo(
            name, "doom", _DOOM_DEFAULTS | engines.doom_defaults(name), {"files": files}
        )
    if game := BUILT_IN_GAMES.get(name.lower()):
        name = name.lower()
        return GameInfo(name, name, _SQUARE | {"max_episode_frames": game.frame_limit})
    if rom := engines.find_rom(name):
        files = engines.hashes([ale_py.roms.get_rom_path(rom.id)])
        return GameInfo(name, "atari", _ATARI_DEFAULTS | {"sticky": rom.sticky}, {"files": files})

    engines.refuse_near_doom_names(name)
    if factory := engines.split_reference(name, "--env"):
        name = f"{factory[0]}:{factory[1]}"
    others = [*engines.atari_games(), *BUILT_IN_GAMES, "doom:basic"]
    return gym_adapter.describe(name, others)


def make(
    settings: GameSettings, count: int, seed: int | Sequence[int], viewer: _Viewer | None = None
) -> "Batch":
    """`count` environments with unrelated seeds. `viewer` is shown every frame of the first.

    Their normalising wrappers, if any, hold the statistics of training still.
    """
    return _start(settings, _seeds(seed, count), viewer)


def make_for_training(settings: TrainingSettings, seed: Sequence[int]) -> Any:
    """What `make` gives for --num-envs. With --game-processes, other cores play the same steps."""
    games = _training_batch(settings, seed)
    return _NormalizedRewards(games, settings) if settings.normalize_rewards else games


def _training_batch(
    settings: TrainingSettings, seed: Sequence[int]
) -> "Batch | _AtariThreads | engines.SplitBatch":
    seeds = _seeds(seed, settings.num_envs)
    statistics = settings.running_statistics
    rows = dict(zip(seeds, statistics.claim_rows(len(seeds)), strict=True)) if statistics else None
    start = functools.partial(_start, settings, rows=rows)
    if not (helpers := settings.game_processes):
        return start(seeds)
    with make(settings, 1, seed=0) as sample:
        if _AtariThreads.can_follow(settings, sample.environments[0]):
            return _AtariThreads(settings, seeds, sample.spec, helpers)
        return engines.SplitBatch(start, seeds, sample.spec, helpers)


def spare_cores_for_games(settings: TrainingSettings) -> int:
    """The default --game-processes: how many are worth their cores."""
    spare = engines.own_cores() // getattr(settings, "workers", 1) - (settings.threads or 1)
    if engines.is_doom(settings.env):
        wanted = 0  # its engines are processes already
    elif not settings.on_cpu:
        wanted = settings.num_envs // 2
    else:
        # Only a replay learner has work to do meanwhile. A larger network needs the core more.
        is_small = settings.network in ("small", "compact", "lean")
        overlaps = hasattr(settings, "replay_size") and is_small
        wanted = 1 if overlaps and engines.find_rom(settings.env) else 0
    return max(0, min(wanted, spare))


def _seeds(seed: int | Sequence[int], count: int) -> list[int]:
    return (np.random.SeedSequence(seed).generate_state(count) >> 1).tolist()  # ALE's fit 31 bits


def _start(
    settings: GameSettings,
    seeds: Sequence[int],
    viewer: _Viewer | None = None,
    rows: dict[int, int] | None = None,
) -> "Batch":
    """By their seeds, environments that train have `rows` in the running statistics."""
    name = settings.env
    if engines.is_doom(name):
        scenario = engines.load_doom_scenario(engines.canonical_doom_name(name))
        engines.prepare_for_doom_engines(len(seeds))
        threads = torch.get_num_threads()  # this process's share of the cores
        return Batch(
            functools.partial(adapters.Doom, scenario, settings), seeds, settings, viewer, threads
        )

    if game := BUILT_IN_GAMES.get(name):
        look = settings.resolution or (84, 84), settings.color
        return Batch(lambda seed: adapters.BuiltIn(game(*look), seed), seeds, settings, viewer)
    if rom := engines.find_rom(name):
        return Batch(functools.partial(adapters.Atari, rom.id, settings), seeds, settings, viewer)

    def start(seed: int) -> Environment:
        row = rows[seed] if rows else None
        make = functools.partial(gym_adapter.Gymnasium, settings, seed, viewer is not None, row)
        return engines.start_apart_if_needed(name, make, always=settings.isolate_games)

    return Batch(start, seeds, settings, viewer, streams=engines.GlobalStreams(seeds))


def spec(settings: GameSettings) -> GameSpec:
    """The game's shapes, for a process that builds the network but does not play."""
    with make(settings, 1, seed=0) as games:
        return games.spec


class Batch:
    """B environments that step together. One whose episode ends starts the next in that step.

    The arrays that it returns are never written to again, so a rollout may keep them.
    """

    def __init__(
        self,
        start: Callable[[int], Environment],
        seeds: Sequence[int],
        settings: GameSettings,
        viewer: _Viewer | None = None,
        threads: int = 1,
        streams: contextlib.AbstractContextManager[None] | None = None,
    ) -> None:
        """`start` makes an environment from a seed. The games' code runs inside `streams`."""
        self._settings, self._stepper = settings, engines.Stepper(threads)
        self._steps, self._streams = [0] * len(seeds), streams or contextlib.nullcontext()
        started: dict[int, Environment] = {}
        try:
            try:
                self._for_each(
                    lambda index: started.update({index: start(seeds[index])}), range(len(seeds))
                )
            finally:
                self.environments = [started[index] for index in sorted(started)]
            first = self.environments[0]
            first.viewer = viewer
            self._reset_all()
            screen = _shrink(first.screen(), settings)
        except BaseException:
            self.close()
            raise
        # The extras are the game variables of each stacked step, then the last actions, one-hot,
        # and then any mask of the legal actions.
        self._variables_end = len(first.variables) * settings.frame_stack
        self._actions_end = self._variables_end + first.num_actions * settings.last_actions
        masked = first.legal is not None
        num_extras = self._actions_end + first.num_actions * masked
        self.spec = GameSpec(
            screen.shape,
            settings.frame_stack,
            num_extras,
            first.num_actions,
            masked=masked,
            floats=screen.ndim == 3 and screen.dtype != np.uint8,
            input_scale=settings.input_scale,
            zero_padded=settings.stack_padding == "zeros",
        )
        self.observation = Observation(
            np.empty((len(self), *self.spec.stack_shape), self.spec.dtype),
            np.empty((len(self), num_extras), np.float32),
        )
        for index in range(len(self)):
            self._write_first(self.observation, index)

    def __len__(self) -> int:
        return len(self.environments)

    @property
    def endless(self) -> bool:
        return self.environments[0].endless

    def _for_each(self, function: Callable[[int], None], indices: Sequence[int]) -> None:
        with self._streams:
            self._stepper.for_each(function, indices)

    def _reset_all(self) -> None:
        with self._streams:
            for environment in self.environments:
                environment.reset()

    def reset(self) -> None:
        """Start a new episode in every environment."""
        self.observation = Observation(*map(np.empty_like, self.observation))
        self._reset_all()
        for index in range(len(self)):
            self._steps[index] = 0
            self._write_first(self.observation, index)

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
        cut: Container[int] = (),
    ) -> Step:
        """Hold actions [B] for `repeats` [B] frames, or else for the frame skip.

        Given `episodes_left` [B], an environment does not restart after its last, and then rests.
        The episodes of those in `cut` are truncated after this step.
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
            if outcome.terminated or outcome.life_lost:
                terminal[index] = True
            if outcome.terminated or outcome.truncated or environment.frames >= cap or index in cut:
                ended[index] = True
                end = "terminated" if outcome.terminated else "truncated"
                steps, self._steps[index] = self._steps[index], 0
                episode = Episode(index, environment.score, steps, environment.frames, end)
                episodes.append(episode.with_info(environment.last_numbers()))
                if episodes_left is None or episodes_left[index] > 1:
                    environment.reset()

        playing = range(count) if episodes_left is None else np.flatnonzero(episodes_left).tolist()
        self._for_each(play, playing)
        episodes.sort()
        self.observation = arrived
        if episodes:
            self.observation = Observation(arrived.stack.copy(), arrived.extras.copy())
            for episode in episodes:
                self._write_first(self.observation, episode.env)
        rewards = _for_learning(rewards, settings)
        return Step(rewards, raw_rewards, terminal, ended, arrived, self.observation, episodes)

    def _write_first(self, observation: Observation, index: int) -> None:
        environment, depth = self.environments[index], self._settings.frame_stack
        screen = _shrink(environment.screen(), self._settings)
        observation.stack[index] = _first_stacks(screen[None], self.spec)[0]
        observation.extras[index] = 0
        observation.extras[index, : self._variables_end] = np.tile(environment.variables, depth)
        if self.spec.masked:
            observation.extras[index, self._actions_end :] = environment.legal

    def _write_next(self, observation: Observation, index: int, action: int) -> None:
        environment, extras = self.environments[index], observation.extras[index]
        _push(observation.stack[index], _shrink(environment.screen(), self._settings))
        if self._variables_end:
            _push(extras[: self._variables_end], environment.variables)
        if self._settings.last_actions:
            history = extras[self._variables_end : self._actions_end]
            _push(history, np.arange(self.spec.num_actions) == action)
        if self.spec.masked:
            extras[self._actions_end :] = environment.legal

    def close(self) -> None:
        self._stepper.close()
        for environment in self.environments:
            environment.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


class _AtariThreads:
    """The very steps that a `Batch` would give, played on ale-py's own C++ threads.

    Only the screen of a game that is over is stale, and nothing is learned from that.
    """

    @staticmethod
    def can_follow(settings: GameSettings, game: Environment) -> bool:
        """Its games move in lockstep, by whole skips, so none can spend frames of its own."""
        return (
            isinstance(game, adapters.Atari)
            and not (settings.noop_max or game.fires or getattr(settings, "learns_repeats", False))
            and ale_py.__version__ != "0.12.0"  # which hangs when only some games are reset
            and not (settings.crop or settings.last_actions)
            and settings.game_mode is settings.difficulty is None
            and settings.resolution is not None
            and settings.max_episode_frames % settings.frame_skip == 0
            and settings.frame_pool in (("max", "last") if settings.frame_skip > 1 else ("last",))
        )

    def __init__(
        self, settings: GameSettings, seeds: Sequence[int], spec: GameSpec, threads: int
    ) -> None:
        rom = engines.find_rom(settings.env)
        assert rom is not None
        self._settings, self.spec, count = settings, spec, len(seeds)
        self._games = ale_py.AtariVectorEnv(
            rom.id,
            count,
            num_threads=min(threads, count),
            repeat_action_probability=settings.sticky,
            full_action_space=settings.full_action_space,
            img_height=spec.screen_shape[1],
            img_width=spec.screen_shape[2],
            grayscale=not settings.color,
            frameskip=settings.frame_skip,
            maxpool=settings.frame_pool == "max",
            # The rest is done here: its stacks start with zeros, and its cap leaves a stale screen.
            stack_num=1,
            max_num_frames_per_episode=2**31 - 2,
            noop_max=0,
            use_fire_reset=False,
            reward_clipping=False,
        )
        self._scores, self._steps = np.zeros(count), np.zeros(count, np.int64)
        self._lives, self._menu_frames = np.zeros((2, count), np.int64)
        stack = np.empty((count, *spec.stack_shape), np.uint8)
        self.observation = Observation(stack, np.zeros((count, 0), np.float32))
        self._begin(np.ones(count, bool), *self._games.reset(seed=np.array(seeds)))
        self._playing = False

    def __len__(self) -> int:
        return len(self._scores)

    def _planes(self, screens: np.ndarray) -> np.ndarray:
        """[B, 1, H, W] or [B, 1, H, W, 3] -> [B, channels, H, W]."""
        return screens[:, 0].transpose(0, 3, 1, 2) if self._settings.color else screens

    def _begin(self, where: np.ndarray, screens: np.ndarray, info: dict[str, np.ndarray]) -> None:
        self.observation.stack[where] = _first_stacks(self._planes(screens[where]), self.spec)
        self._scores[where], self._steps[where], self._lives[where] = 0, 0, info["lives"][where]
        self._menu_frames[where] = info["episode_frame_number"][where]

    def send(self, actions: np.ndarray, repeats: None = None) -> None:
        # Either mistake, and a `receive` with no `send`, would hang ale-py beyond Ctrl-C's reach.
        if actions.min() < 0 or actions.max() >= self.spec.num_actions or self._playing:
            raise ValueError(f"impossible actions {actions.tolist()}, or a second send")
        if repeats is not None:
            raise ValueError("these games have a fixed skip; give the settings `learns_repeats`")
        self._games.send(actions.astype(np.int64))
        self._playing = True

    def receive(self) -> Step:
        if not self._playing:
            raise ValueError("no actions were sent")
        self._playing, settings = False, self._settings
        screens, raw_rewards, over, _, info = self._games.recv()
        older, extras = self.observation.stack[:, self.spec.screen_shape[0] :], self.observation[1]
        arrived = Observation(np.concatenate([older, self._planes(screens)], axis=1), extras)
        terminal = over | ((info["lives"] < self._lives) & settings.life_loss_terminal)
        frames = info["episode_frame_number"] - self._menu_frames
        ended = over | (frames >= settings.max_episode_frames)
        self._scores += raw_rewards
        self._steps += 1
        self._lives[:] = info["lives"]
        episodes = [
            Episode(
                env,
                float(self._scores[env]),
                int(self._steps[env]),
                int(frames[env]),
                "terminated" if over[env] else "truncated",
            )
            for env in np.flatnonzero(ended).tolist()
        ]
        self.observation = arrived
        if episodes:
            self.observation = Observation(arrived.stack.copy(), extras)
            self._begin(ended, *self._games.reset(options={"reset_mask": ended}))
        rewards = _for_learning(raw_rewards.astype(np.float32), settings)
        scores = raw_rewards.astype(np.float64)
        return Step(rewards, scores, terminal, ended, arrived, self.observation, episodes)

    def step(self, actions: np.ndarray, repeats: None = None) -> Step:
        self.send(actions, repeats)
        return self.receive()

    def close(self) -> None:
        if self._playing:
            self.receive()
        self._games.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


class _NormalizedRewards:
    """Any batch of games, with its learning rewards divided by the run's `reward_unit`."""

    def __init__(self, games: Any, settings: TrainingSettings) -> None:
        self._games, self._unit, self._gamma = games, settings.reward_unit, settings.gamma
        self._returns = np.zeros(len(games))

    def __getattr__(self, name: str) -> Any:
        return getattr(self._games, name)

    def __len__(self) -> int:
        return len(self._games)

    def receive(self) -> Step:
        step = self._games.receive()
        self._returns = self._gamma * self._returns + step.rewards
        self._unit.add(step.rewards, self._returns)
        self._returns *= ~(step.terminal | step.ended)
        unit = self._unit.value
        return step._replace(rewards=step.rewards / unit, reward_unit=unit)

    def step(self, actions: np.ndarray, repeats: np.ndarray | None = None) -> Step:
        self._games.send(actions, repeats)
        return self.receive()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._games.close()


def _first_stacks(screens: np.ndarray, spec: GameSpec) -> np.ndarray:
    """Episodes' first screens [B, *screen_shape] -> [B, *stack_shape]."""
    padding = np.zeros_like(screens) if spec.zero_padded else screens
    return np.concatenate([padding] * (spec.frame_stack - 1) + [screens], axis=1)


def _for_learning(rewards: np.ndarray, settings: GameSettings) -> np.ndarray:
    rewards = rewards * settings.reward_scale
    return rewards.clip(-1, 1) if settings.reward_clip else rewards


def _shrink(screen: np.ndarray, settings: GameSettings) -> np.ndarray:
    """Pixels [H, W] or [H, W, C] -> [channels, height, width]. A vector is left as it is."""
    if screen.ndim == 1:
        return screen
    if settings.crop:
        screen = _crop(screen, settings.crop)
    are_planes = settings.observation.startswith("planes")
    if screen.shape[2:] == (3,) and not (settings.color or are_planes):
        screen = cv2.cvtColor(screen, cv2.COLOR_RGB2GRAY)
    planes, size = np.atleast_3d(screen).transpose(2, 0, 1), settings.resolution
    if not size or screen.shape[:2] == size:
        return planes
    if are_planes:  # one by one, because OpenCV takes at most four channels
        return np.stack(
            [cv2.resize(plane, size[::-1], interpolation=cv2.INTER_AREA) for plane in planes]
        )
    screen = cv2.resize(screen, size[::-1], interpolation=cv2.INTER_AREA)
    return screen[None] if screen.ndim == 2 else screen.transpose(2, 0, 1)


def _crop(screen: np.ndarray, crop: tuple[int, ...]) -> np.ndarray:
    height, width = screen.shape[:2]
    if not (len(crop) == 4 and crop[0] < crop[1] <= height and crop[2] < crop[3] <= width):
        raise UsageError(
            f"--crop must be top,bottom,left,right inside this game's {height}x{width} screen, "
            f"not {','.join(map(str, crop))}. --crop none keeps all of it."
        )
    return screen[crop[0] : crop[1], crop[2] : crop[3]]


def _push(history: np.ndarray, newest: np.ndarray) -> None:
    """Drop the oldest entry from the front of `history`, and put `newest` at its end."""
    size = len(newest)
    history[:-size] = history[size:]
    history[-size:] = newest
