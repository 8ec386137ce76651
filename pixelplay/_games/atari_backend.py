"""The back end that plays Atari on ale-py's own C++ threads."""

from collections.abc import Sequence

import ale_py
import numpy as np

from pixelplay._atari_names import find_rom
from pixelplay._games import adapters
from pixelplay._games.backend import Actions, Backend, Frames, Outcomes, Played
from pixelplay._settings.common import GameSettings, learns_repeats
from pixelplay._types import Environment


class AtariBackend:
    """Plays the very steps that a `LocalBackend` would.

    Only the screen of a game that is over is stale, and nothing is learned from that.
    """

    @staticmethod
    def can_follow(settings: GameSettings, game: Environment) -> bool:
        """Its games move in lockstep, by whole skips, so none can spend frames of its own."""
        return (
            isinstance(game, adapters.Atari)
            and not (settings.noop_max or game.fires or learns_repeats(settings))
            and not settings.crop
            and settings.game_mode is settings.difficulty is None
            and settings.resolution is not None
            and settings.max_episode_frames % settings.frame_skip == 0
            and settings.frame_pool in (("max", "last") if settings.frame_skip > 1 else ("last",))
        )

    def __init__(
        self, settings: GameSettings, seeds: Sequence[int], sample: Backend, threads: int
    ) -> None:
        """`sample` is a back end of the same game, for its shapes."""
        rom, count = find_rom(settings.env), len(seeds)
        assert rom is not None
        self._settings, self.num_actions = settings, sample.num_actions
        self.first_frames = sample.first_frames.zeros(count)
        self._games = ale_py.AtariVectorEnv(
            rom.id,
            count,
            num_threads=min(threads, count),
            repeat_action_probability=settings.sticky,
            full_action_space=settings.full_action_space,
            img_height=self.first_frames.screens.shape[2],
            img_width=self.first_frames.screens.shape[3],
            grayscale=not settings.color,
            frameskip=settings.frame_skip,
            maxpool=settings.frame_pool == "max",
            stack_num=1,
            max_num_frames_per_episode=2**31 - 2,  # its own cap leaves a stale screen
            noop_max=0,
            use_fire_reset=False,
            reward_clipping=False,
        )
        self._scores = np.zeros(count)
        self._lives, self._menu_frames = np.zeros((2, count), np.int64)
        self._begin(np.ones(count, bool), *self._games.reset(seed=np.array(seeds)))
        self._sent: Actions | None = None

    def _planes(self, screens: np.ndarray) -> np.ndarray:
        """[B, 1, H, W] or [B, 1, H, W, 3] -> [B, channels, H, W]."""
        return screens[:, 0].transpose(0, 3, 1, 2) if self._settings.color else screens

    def _begin(self, where: np.ndarray, screens: np.ndarray, info: dict[str, np.ndarray]) -> None:
        self.first_frames.screens[where] = self._planes(screens[where])
        self._scores[where], self._lives[where] = 0, info["lives"][where]
        self._menu_frames[where] = info["episode_frame_number"][where]

    def send(self, actions: Actions) -> None:
        if (actions.repeats != self._settings.frame_skip).any():
            raise ValueError("these games have a fixed skip; give the settings `learns_repeats`")
        self._games.send(actions.actions.astype(np.int64))
        self._sent = actions

    def receive(self) -> Played:
        sent, self._sent, settings = self._sent, None, self._settings
        assert sent is not None
        screens, rewards, terminated, _, info = self._games.recv()
        episode_frames = info["episode_frame_number"] - self._menu_frames
        truncated = (episode_frames >= settings.max_episode_frames) | sent.truncate
        life_lost = (info["lives"] < self._lives) & settings.life_loss_terminal
        self._scores += rewards
        self._lives[:] = info["lives"]
        _, variables, legal, _ = self.first_frames
        played = Played(
            Outcomes(rewards.astype(np.float32), terminated, truncated, life_lost, episode_frames),
            Frames(self._planes(screens), variables, legal, self._scores.copy()),
            infos={},
        )
        if (ended := terminated | truncated).any():
            self._begin(ended, *self._games.reset(options={"reset_mask": ended}))
        return played

    def close(self) -> None:
        if self._sent:
            self.receive()
        self._games.close()
