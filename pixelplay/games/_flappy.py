"""Flappy Bird: the rules, and the plain screen that the agent sees."""

from typing import NamedTuple

import numpy as np

from pixelplay.games import _flappy_art as art
from pixelplay.games._base import LUMA, BuiltInGame
from pixelplay.games._flappy_art import (
    BIRD_HEIGHT,
    BIRD_WIDTH,
    BIRD_X,
    GAP,
    GROUND,
    HEIGHT,
    PIPE_WIDTH,
    WIDTH,
)

_FLAP_SPEED, _TOP_SPEED = -7, 10
_PIPE_SPEED, _PIPE_SPACING = 4, 144


class Pipe(NamedTuple):
    x: int
    gap_top: int


class FlappyBird(BuiltInGame):
    """Action 1 flaps. The reward is 0.1 a frame, 1 for a pipe or -1 for a crash.

    The score, in `info["score"]`, is the number of pipes passed.
    """

    metadata = {"render_modes": ["rgb_array"], "render_fps": 30}  # noqa: RUF012
    frame_limit = 20_000
    action_names = "glide", "flap"

    def __init__(
        self,
        resolution: tuple[int, int] = (84, 84),
        color: bool = False,
        render_mode: str | None = None,
    ) -> None:
        super().__init__(2, resolution, color, render_mode)
        height, width = resolution
        self._rows, self._columns = _coverage(HEIGHT, height), _coverage(WIDTH, width)
        colours = np.array([art.SKY, art.BIRD, art.SAND, *[art.PIPE] * 6], np.float32)
        shades = colours if color else (colours @ LUMA)[:, None]
        self._sky, self._contrasts = shades[0], shades[1:] - shades[0]
        self._color = color

    def begin(self) -> None:
        self.bird_y, self.speed = (GROUND - BIRD_HEIGHT) // 2, 0
        self.score, self.frame = 0, 0
        self.pipes = [self._new_pipe(WIDTH)]

    def _new_pipe(self, x: int) -> Pipe:
        return Pipe(x, 100 + 10 * int(self.np_random.integers(8)))

    def advance(self, action: int) -> tuple[float, bool]:
        self.frame += 1
        self.speed = _FLAP_SPEED if action else min(self.speed + 1, _TOP_SPEED)
        self.bird_y = min(max(self.bird_y + self.speed, 0), GROUND - BIRD_HEIGHT)
        self.pipes = [
            Pipe(x - _PIPE_SPEED, gap_top)
            for x, gap_top in self.pipes
            if x - _PIPE_SPEED + PIPE_WIDTH > 0
        ]
        if self.pipes[-1].x + _PIPE_SPACING <= WIDTH:
            self.pipes.append(self._new_pipe(self.pipes[-1].x + _PIPE_SPACING))

        top, bottom = self.bird_y, self.bird_y + BIRD_HEIGHT
        if bottom >= GROUND:
            return -1.0, True
        for x, gap_top in self.pipes:
            beside = x < BIRD_X + BIRD_WIDTH and x + PIPE_WIDTH > BIRD_X
            if beside and (top < gap_top or bottom > gap_top + GAP):
                return -1.0, True
            # A pipe is passed when its middle goes by the bird's.
            if 0 <= BIRD_X + BIRD_WIDTH // 2 - (x + PIPE_WIDTH // 2) < _PIPE_SPEED:
                self.score += 1
                return 1.0, False
        return 0.1, False

    def observe(self) -> np.ndarray:
        # top, bottom, left, right
        boxes = [
            (self.bird_y, self.bird_y + BIRD_HEIGHT, BIRD_X, BIRD_X + BIRD_WIDTH),
            (GROUND, HEIGHT, 0, WIDTH),
        ]
        for x, gap_top in self.pipes:
            left, right = max(x, 0), min(x + PIPE_WIDTH, WIDTH)
            boxes += [(0, gap_top, left, right), (gap_top + GAP, GROUND, left, right)]
        top, bottom, left, right = np.array(boxes).T
        rows = self._rows[bottom] - self._rows[top]  # [boxes, H]
        columns = self._columns[right] - self._columns[left]  # [boxes, W]
        # A box covers a pixel by the product of its shares of that row and that column, so one
        # matrix product gives what drawing in full and shrinking would.
        tinted = columns[:, :, None] * self._contrasts[: len(boxes), None]
        image = (rows.T @ tinted.reshape(len(boxes), -1)).reshape(rows.shape[1], *tinted.shape[1:])
        image += self._sky + 0.5
        pixels = image.astype(np.uint8)
        return pixels if self._color else pixels[..., 0]

    def picture(self) -> np.ndarray:
        scroll = self.frame * _PIPE_SPEED
        return art.draw(self.bird_y, self.speed, self.pipes, int(self.score), scroll)


def _coverage(length: int, pixels: int) -> np.ndarray:
    """[length + 1, pixels]: how much of each pixel lies before each full-size coordinate."""
    edges = np.arange(length + 1)[:, None] * pixels / length
    return np.clip(edges - np.arange(pixels), 0, 1).astype(np.float32)
