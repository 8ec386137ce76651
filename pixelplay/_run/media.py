"""A run's pictures and videos: `images/NAME/step-N.png` and `videos/step-N.mp4`."""

import io
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image

from pixelplay._errors import UsageError
from pixelplay._run import folder

_STAMPED = re.compile(r"step-(\d{12})\.(png|mp4)")


def _stamped(run_dir: Path, pattern: str) -> Iterator[tuple[int, Path]]:
    for path in sorted(run_dir.glob(pattern)):
        # In someone else's folder, a link could lead to any file of ours.
        is_inside = path.resolve().is_relative_to(run_dir.resolve())
        if (found := _STAMPED.fullmatch(path.name)) and is_inside:
            yield int(found[1]), path


def drop_after(run_dir: Path, step: int) -> None:
    for pattern in ("images/*/*", "videos/*"):
        for made_at, path in _stamped(run_dir, pattern):
            if made_at > step:
                path.unlink()


def images(run_dir: Path) -> list[tuple[int, Path]]:
    return sorted(_stamped(run_dir, "images/*/*.png"))


def write_image(run_dir: Path, name: str, step: int, image: Any) -> Path:
    if not re.fullmatch(r"\w[\w .-]{0,99}", name):
        raise UsageError(
            f"an image's name may have letters, digits, _, - and spaces: not {name!r}."
        )
    content = io.BytesIO()
    Image.fromarray(_as_bytes(image)).save(content, "png")
    path = run_dir / "images" / name / f"step-{step:012d}.png"
    path.parent.mkdir(parents=True, exist_ok=True)
    folder.write_atomically(path, content.getvalue(), sync=False)
    return path


def _as_bytes(image: Any) -> np.ndarray:
    """[H, W] or [H, W, C] of uint8."""
    if isinstance(image, torch.Tensor):
        image = (image.float() if image.is_floating_point() else image).numpy(force=True)
    array = np.asarray(image)
    if array.ndim == 3 and array.shape[2] not in (1, 3, 4):
        array = array.transpose(1, 2, 0)
    if array.ndim < 2 or array.shape[2:] not in ((), (1,), (3,), (4,)) or not array.size:
        raise UsageError(
            f"an image is [H, W], or has 1, 3 or 4 channels first or last: not {np.shape(image)}."
        )
    if array.dtype != np.uint8:
        array = np.nan_to_num(array.astype(float), posinf=0, neginf=0)
        low, high = (0, 1) if 0 <= array.min() <= array.max() <= 1 else (array.min(), array.max())
        array = ((array - low) * (255 / (high - low or 1))).round().astype(np.uint8)
    return array[..., 0] if array.shape[2:] == (1,) else array


def video_path(run_dir: Path, step: int) -> Path:
    return run_dir / "videos" / f"step-{step:012d}.mp4"
