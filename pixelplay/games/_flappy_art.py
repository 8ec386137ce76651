"""Flappy Bird's sizes and colours, and the decorated picture for windows and videos."""

import functools
from collections.abc import Sequence

import cv2
import numpy as np

WIDTH, HEIGHT, GROUND = 288, 512, 404
BIRD_X, BIRD_WIDTH, BIRD_HEIGHT = 57, 34, 24
PIPE_WIDTH, GAP = 52, 100

SKY, BIRD, PIPE, SAND = (38, 58, 112), (255, 214, 72), (72, 176, 112), (150, 112, 84)
_HORIZON, _HILLS, _MOON = (196, 122, 132), (44, 52, 92), (244, 238, 214)
_PIPE_LIGHT, _PIPE_DARK, _GRASS = (132, 214, 150), (40, 120, 84), (96, 168, 88)
_WING, _BEAK, _INK, _WHITE = (236, 160, 48), (240, 96, 64), (28, 28, 44), (255, 255, 255)


@functools.cache
def _backdrop() -> np.ndarray:
    dusk = (np.arange(HEIGHT).clip(0, GROUND) / GROUND)[:, None, None] ** 2.5
    column = (1 - dusk) * np.array(SKY) + dusk * np.array(_HORIZON)
    image = np.repeat(column, WIDTH, axis=1).astype(np.uint8)
    stars = np.random.default_rng(0).integers((220, WIDTH), size=(40, 2))
    image[stars[:, 0], stars[:, 1]] = _MOON
    cv2.circle(image, (226, 84), 20, _MOON, -1, cv2.LINE_AA)
    return image


def draw(
    bird_y: int, speed: int, pipes: Sequence[tuple[int, int]], score: int, scroll: int
) -> np.ndarray:
    """RGB [512, 288, 3]. `scroll` is how far the world has moved."""
    image = _backdrop().copy()
    far = np.arange(WIDTH) + scroll / 4
    ridge = GROUND - 46 - 16 * np.sin(far / 43) - 9 * np.sin(far / 19)
    image[np.arange(HEIGHT)[:, None] > ridge] = _HILLS
    for x, gap_top in pipes:
        _draw_pipe(image, x, gap_top)
    image[GROUND:] = SAND
    image[GROUND : GROUND + 12] = _GRASS
    image[GROUND + 6 : GROUND + 12, (np.arange(WIDTH) + scroll) % 24 < 12] = _PIPE_DARK
    _draw_bird(image, bird_y, speed)
    font, text = cv2.FONT_HERSHEY_SIMPLEX, str(score)
    left = (WIDTH - cv2.getTextSize(text, font, 1.5, 3)[0][0]) // 2
    for offset, colour in ((2, _INK), (0, _WHITE)):
        cv2.putText(image, text, (left + offset, 476 + offset), font, 1.5, colour, 3, cv2.LINE_AA)
    return image


def _draw_pipe(image: np.ndarray, x: int, gap_top: int) -> None:
    def band(top: int, bottom: int, left: int, right: int, colour: tuple[int, ...]) -> None:
        image[top:bottom, max(x + left, 0) : max(x + right, 0)] = colour

    for top, bottom in ((0, gap_top), (gap_top + GAP, GROUND)):
        band(top, bottom, 0, PIPE_WIDTH, PIPE)
        band(top, bottom, 6, 13, _PIPE_LIGHT)
        band(top, bottom, PIPE_WIDTH - 9, PIPE_WIDTH, _PIPE_DARK)
    for rim in (gap_top - 18, gap_top + GAP + 15):
        band(rim, rim + 3, 0, PIPE_WIDTH, _PIPE_DARK)


def _draw_bird(image: np.ndarray, top: int, speed: int) -> None:
    x, y, smooth = BIRD_X + BIRD_WIDTH // 2, top + BIRD_HEIGHT // 2, cv2.LINE_AA
    tilt = speed // 3
    cv2.ellipse(image, (x - 1, y), (15, 12), 2 * speed, 0, 360, BIRD, -1, smooth)
    cv2.ellipse(image, (x - 7, y + 2 - tilt), (8, 4), 5 * speed, 0, 360, _WING, -1, smooth)
    beak = np.array([(x + 11, y - 2 + tilt), (x + 19, y + 2 + 2 * tilt), (x + 10, y + 6 + tilt)])
    cv2.fillConvexPoly(image, beak.astype(np.int32), _BEAK, smooth)
    cv2.circle(image, (x + 6, y - 4 + tilt), 4, _WHITE, -1, smooth)
    cv2.circle(image, (x + 7, y - 4 + tilt), 2, _INK, -1, smooth)
