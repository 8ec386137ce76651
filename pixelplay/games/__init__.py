"""Games written in NumPy, as Gymnasium environments."""

from pixelplay.games._boxes import Boxes
from pixelplay.games._flappy import FlappyBird

__all__ = ["Boxes", "FlappyBird"]
