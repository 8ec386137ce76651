"""Flappy Bird and Boxes, as environments of ours."""

import numpy as np

from pixelplay._games.base import Environment, Outcome
from pixelplay.games import Boxes, FlappyBird
from pixelplay.games._base import BuiltInGame

BUILT_IN_GAMES: dict[str, type[Boxes | FlappyBird]] = {"flappy": FlappyBird, "boxes": Boxes}


class BuiltInEnvironment(Environment):
    def __init__(self, game: BuiltInGame, seed: int) -> None:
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
