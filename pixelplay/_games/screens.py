"""From a game's own screen to the one that the network sees."""

import cv2
import numpy as np

from pixelplay._errors import UsageError
from pixelplay._settings.common import GameSettings


def shrink(screen: np.ndarray, settings: GameSettings) -> np.ndarray:
    """Pixels [H, W] or [H, W, 3] -> [channels, height, width]. A vector is left as it is."""
    if screen.ndim == 1:
        return screen
    if settings.crop:
        screen = _crop(screen, settings.crop)
    if screen.ndim == 3 and not settings.color:
        screen = cv2.cvtColor(screen, cv2.COLOR_RGB2GRAY)
    size = settings.resolution
    if size and screen.shape[:2] != size:
        screen = cv2.resize(screen, (size[1], size[0]), interpolation=cv2.INTER_AREA)
    return screen[None] if screen.ndim == 2 else screen.transpose(2, 0, 1)


def _crop(screen: np.ndarray, crop: tuple[int, ...]) -> np.ndarray:
    height, width = screen.shape[:2]
    if not (len(crop) == 4 and crop[0] < crop[1] <= height and crop[2] < crop[3] <= width):
        raise UsageError(
            f"--crop must be top,bottom,left,right inside this game's {height}x{width} screen, "
            f"not {','.join(map(str, crop))}. --crop none keeps all of it."
        )
    return screen[crop[0] : crop[1], crop[2] : crop[3]]
