"""Where our files are, whether one can be written, and what one holds."""

import hashlib
import os
import re
from collections.abc import Iterable
from pathlib import Path

from pixelplay._errors import UsageError

PACKAGE = Path(__file__).resolve().parent
# The folder of the root files: in a wheel, or else in a checkout.
SUITE = PACKAGE / "scripts" if (PACKAGE / "scripts/envs.py").exists() else PACKAGE.parent
_MARKS = ("config.yaml", "meta.json")
_OF_A_RUN = re.compile(
    r"(config\.yaml|meta\.json|(episodes|progress|evaluations|held_out|actions)\.csv)(\.partial)?"
    r"|checkpoints|tensorboard|source|\.lock",
    re.IGNORECASE,  # as macOS compares names
)


def cache_folder() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"), "pixelplay")


def nearest_existing(path: Path) -> Path:
    """`path`, or else the folder above it in which making it would begin."""
    return next(part for part in (path, *path.absolute().parents) if os.path.exists(part))


def _is_a_run(folder: Path) -> bool:
    return all(os.path.isfile(folder / name) for name in _MARKS)


def run_around(path: Path) -> Path | None:
    """The run folder that holds it, if any."""
    return next(filter(_is_a_run, (*path.resolve().parents, *path.absolute().parents)), None)


def refuse_a_runs_own(path: Path, run_dir: str | None = None) -> None:
    """Of any run that exists, or of one that is about to begin in `run_dir`."""
    real, coming = path.resolve(), run_dir and Path(run_dir).expanduser().resolve()
    for part in (part for part in (real, *real.parents) if _OF_A_RUN.fullmatch(part.name)):
        if part.parent == coming or _is_a_run(part.parent):
            raise UsageError(f"{path} belongs to the run in {part.parent}. Choose another name.")


def writable_file(name: str, run_dir: str | None = None) -> Path:
    path = Path(name).expanduser()
    refuse_a_runs_own(path, run_dir)
    nearest = nearest_existing(path)
    if nearest.is_dir() == (nearest == path) or not os.access(nearest, os.W_OK):
        raise UsageError(f"cannot write the file {path}. Name a file in a folder you can write to.")
    return path


def hashes(files: Iterable[Path | None]) -> dict[str, str]:
    """The SHA-256 of each, by its name."""
    return {f.name: hashlib.sha256(f.read_bytes()).hexdigest() for f in files if f is not None}
