"""Writing frames to an MP4 or GIF file as they come, so a long episode needs no more memory."""

from fractions import Fraction
from pathlib import Path
from typing import Any

import cv2
import numpy as np
from PIL import Image

from pixelplay._errors import UsageError

_GIF_RATE = 25  # a GIF counts time in hundredths of a second, and players ignore short delays
_SMALLEST_SIDE = {".mp4": 320, ".gif": 160}


def check_video_name(path: Path) -> None:
    if path.suffix.lower() not in _SMALLEST_SIDE:
        raise UsageError(f"--video must end in .mp4 or .gif, not {path.name!r}.")


class Video:
    def __init__(self, path: Path, frames_per_second: float, compact: bool = False) -> None:
        """A `compact` MP4 is several times smaller, and less sharp."""
        import av  # late, so that training does without it

        self._av, self._crf = av, "32" if compact else "18"
        self._path, self._suffix = path, path.suffix.lower()
        self._game_rate = Fraction(frames_per_second).limit_denominator(1001)
        self._rate = self._game_rate if self._suffix == ".mp4" else Fraction(_GIF_RATE)
        self._container: Any = None
        self._seen = self._written = 0

    def _open(self, height: int, width: int) -> None:
        zoom = -(-_SMALLEST_SIDE[self._suffix] // min(height, width))
        is_mp4 = self._suffix == ".mp4"
        # An absolute path, or FFmpeg would read a name with a colon as a protocol.
        self._container = self._av.open(str(self._path.absolute()), "w", format=self._suffix[1:])
        self._stream = stream = self._container.add_stream(
            "libx264" if is_mp4 else "gif",
            rate=self._rate,
            options={"crf": self._crf, "preset": "veryfast"} if is_mp4 else {},
        )
        # H.264 needs even sides.
        stream.height, stream.width = (side * zoom + side * zoom % 2 for side in (height, width))
        stream.pix_fmt = "yuv420p" if is_mp4 else "pal8"

    def add(self, picture: np.ndarray) -> None:
        """Add the game's next frame, RGB [H, W, 3]. The file plays at the game's real speed."""
        if self._container is None:
            self._open(*picture.shape[:2])
        self._seen += 1
        while self._written / self._rate < self._seen / self._game_rate:
            size = self._stream.width, self._stream.height
            frame = self._encodable(cv2.resize(picture, size, interpolation=cv2.INTER_NEAREST))
            frame.pts = self._written
            self._container.mux(self._stream.encode(frame))
            self._written += 1

    def _encodable(self, picture: np.ndarray) -> Any:
        if self._suffix == ".mp4":
            return self._av.VideoFrame.from_ndarray(picture, format="rgb24")
        indexed = Image.fromarray(picture).quantize(255, Image.Quantize.FASTOCTREE)
        colours = np.reshape(indexed.getpalette() or [], (-1, 3))
        palette = np.full((256, 4), 255, np.uint8)  # alpha, red, green, blue
        palette[: len(colours), 1:] = colours
        pair: Any = np.asarray(indexed), palette
        return self._av.VideoFrame.from_ndarray(pair, format="pal8")

    def close(self) -> None:
        if self._container is not None:
            self._container.mux(self._stream.encode())
            self._container.close()
