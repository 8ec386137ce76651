"""What the network is given, as a picture for people."""

import math

import cv2
import numpy as np

_BACKGROUND, _POSITIVE, _NEGATIVE = (24, 26, 32), (86, 180, 233), (230, 159, 0)
_AXIS = 110, 110, 110
_BARS_SIZE = 96, 192
_LEAST_SIDE = 84  # of a tile; a smaller one is enlarged by a whole factor
_GAP = 2


def input_picture(stack: np.ndarray, color: bool) -> np.ndarray:
    """RGB [H, W, 3] of one stack: a tile for each screen or plane [C, h, w], or bars for [N]."""
    if stack.ndim == 1:
        return _bars(stack)
    if stack.dtype != np.uint8 or stack.max() < 32:  # codes, which would all look black
        low, high = min(0, float(stack.min())), float(stack.max())
        stack = ((stack.astype(np.float32) - low) * (255 / (high - low or 1))).astype(np.uint8)
    channels = 3 if color and len(stack) % 3 == 0 else 1
    tiles = stack.reshape(-1, channels, *stack.shape[1:]).transpose(0, 2, 3, 1)
    zoom = math.ceil(_LEAST_SIDE / max(stack.shape[1:]))
    tiles = tiles.repeat(zoom, 1).repeat(zoom, 2)
    columns = math.ceil(math.sqrt(len(tiles)))
    height, width = (side + _GAP for side in tiles.shape[1:3])
    size = math.ceil(len(tiles) / columns) * height + _GAP, columns * width + _GAP
    picture = np.full((*size, 3), _BACKGROUND, np.uint8)
    for index, tile in enumerate(tiles):
        top, left = index // columns * height + _GAP, index % columns * width + _GAP
        picture[top : top + height - _GAP, left : left + width - _GAP] = tile
    return picture


def _bars(vector: np.ndarray) -> np.ndarray:
    """Each is x / (1 + |x|) long, so that its scale holds still from step to step."""
    height, width = _BARS_SIZE
    bars = (vector / (1 + np.abs(vector)))[:, None].repeat(max(1, width // len(vector)), 1)
    bars[:, 1 + 3 * bars.shape[1] // 4 :] = 0  # a gap, where there is room
    lengths = bars.ravel()
    levels = np.linspace(1, -1, height)[:, None]
    picture = np.full((height, len(lengths), 3), _BACKGROUND, np.uint8)
    picture[height // 2] = _AXIS
    picture[(levels > 0) & (levels <= lengths)] = _POSITIVE
    picture[(levels < 0) & (levels >= lengths)] = _NEGATIVE
    return picture


def side_by_side(game: np.ndarray, seen: np.ndarray) -> np.ndarray:
    """Two RGB pictures. The game's is enlarged by a whole factor, and the other to its height."""
    zoom = math.ceil(seen.shape[0] / game.shape[0])
    game = game.repeat(zoom, 0).repeat(zoom, 1)
    scale = min(game.shape[0] / seen.shape[0], 2 * game.shape[1] / seen.shape[1])
    size = max(1, round(seen.shape[1] * scale)), max(1, round(seen.shape[0] * scale))
    panel = np.full((game.shape[0], size[0], 3), _BACKGROUND, np.uint8)
    panel[: size[1]] = cv2.resize(seen, size, interpolation=cv2.INTER_NEAREST)
    return np.concatenate([game, panel], axis=1)
