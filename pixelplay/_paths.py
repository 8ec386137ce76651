"""Checks on files: that one can be written, before the work that needs it, and what one holds."""

import hashlib
import os
from collections.abc import Iterable
from pathlib import Path

from pixelplay._errors import UsageError


def nearest_existing(path: Path) -> Path:
    """`path`, or else the folder above it in which making it would begin."""
    return next(part for part in (path, *path.absolute().parents) if os.path.exists(part))


def writable_file(name: str) -> Path:
    path = Path(name).expanduser()
    nearest = nearest_existing(path)
    if nearest.is_dir() == (nearest == path) or not os.access(nearest, os.W_OK):
        raise UsageError(f"cannot write the file {path}. Name a file in a folder you can write to.")
    return path


def hashes(files: Iterable[Path | None]) -> dict[str, str]:
    """The SHA-256 of each, by its name."""
    return {f.name: hashlib.sha256(f.read_bytes()).hexdigest() for f in files if f is not None}
