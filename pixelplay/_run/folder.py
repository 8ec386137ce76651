"""The run folder's file names, its meta.json and its lock."""

import contextlib
import itertools
import json
import os
import platform
import re
import subprocess
from collections.abc import Iterator
from datetime import datetime
from importlib import metadata
from pathlib import Path
from typing import Any

import filelock
import torch

from pixelplay._errors import UsageError
from pixelplay._paths import refuse_a_runs_own
from pixelplay._settings.files import anchored
from pixelplay._system import machine, ranks
from pixelplay._version import __version__

FORMAT = 2
CONFIG = "config.yaml"
META = "meta.json"
CHECKPOINTS = "checkpoints"
PARTIAL = ".partial"  # ends the name of anything still being written
_LOCK = ".lock"
_LIBRARIES = ("torch", "numpy", "gymnasium", "ale-py", "vizdoom", "opencv-python-headless")


def sync_folder(path: Path) -> None:
    """Make a rename inside `path` survive a power cut, where the file system can."""
    with contextlib.suppress(OSError):
        descriptor = os.open(path, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)


def write_atomically(path: Path, content: bytes, sync: bool = True) -> None:
    """`sync` waits until it would survive a power cut."""
    partial = path.with_name(path.name + PARTIAL)
    try:
        partial.unlink(missing_ok=True)  # in someone else's folder it may be a link
        with partial.open("wb") as file:
            file.write(content)
            if sync:
                file.flush()
                os.fsync(file.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)
    if sync:
        sync_folder(path.parent)


def write_json(path: Path, value: Any) -> None:
    write_atomically(path, json.dumps(value, indent=2).encode() + b"\n")


def holds_run(path: Path) -> bool:
    # config.yaml is written last, so a start that was killed half way is not a run.
    return os.path.isfile(path / CONFIG) and os.path.isfile(path / META)


def read_meta(path: Path) -> dict[str, Any]:
    if not os.path.isdir(path):
        raise UsageError(f"there is no run folder {path}. Check the path.")
    if not holds_run(path):
        raise UsageError(f"{path} is not a run folder: it needs a {META} and a {CONFIG}.")
    try:
        meta = json.loads((path / META).read_bytes())
        version = int(meta["format"])
        if version > FORMAT:
            raise UsageError(
                f"{path} has format {version}, and this pixelplay reads up to format {FORMAT}. "
                "Upgrade pixelplay."
            )
        for entry in meta.get("source", {}).values() if meta.get("pack") else ():
            entry["file"] = anchored(entry["file"], path)
        return (
            {"episodes": 0, "resumes": []}
            | meta
            | {
                "script": str(meta["script"]),
                "step": int(meta["step"]),
                "finished": bool(meta["finished"]),
            }
        )
    except (OSError, ValueError, KeyError, TypeError, AttributeError) as error:
        raise UsageError(f"{path / META} cannot be read ({error!r}). Restore it.") from None


def recorded_warnings(meta: dict[str, Any]) -> list[str]:
    """Older runs have none."""
    warnings = meta.get("warnings")
    return [str(sentence) for sentence in warnings] if isinstance(warnings, list) else []


def require_vacant(path: Path, log_file: str | None = None) -> None:
    """Refuse a folder that holds anything but `log_file` and the remains of a killed start."""
    if holds_run(path):
        raise UsageError(
            f"{path} already holds a run. Add --resume-if-exists to carry it on, "
            "or choose another --run-dir."
        )
    refuse_a_runs_own(path)
    if os.path.exists(path) and not os.path.isdir(path):
        raise UsageError(f"--run-dir {path} is a file. Name a folder.")
    names = set(os.listdir(path)) if os.path.isdir(path) else set()
    ours = {_LOCK, META, META + PARTIAL, CONFIG + PARTIAL} if _LOCK in names else set()
    log = Path(log_file or path).expanduser().resolve()
    ours |= {name for name in names if log.is_relative_to((path / name).resolve())}
    if names - ours:
        raise UsageError(f"{path} is not empty. Choose a new or empty --run-dir.")


def make_default_folder(script: str, env: str) -> Path:
    game = re.sub(r"[^\w-]+", "-", re.split(r"[/\\]", env)[-1]).strip("-")
    stem = f"{game}-{script.removeprefix('train_')}-{datetime.now():%Y%m%d-%H%M%S}"
    Path("runs").mkdir(exist_ok=True)
    for attempt in itertools.count(1):
        path = Path("runs", stem if attempt == 1 else f"{stem}-{attempt}")
        with contextlib.suppress(FileExistsError):
            path.mkdir()
            break
    return path


@contextlib.contextmanager
def locked(path: Path) -> Iterator[None]:
    """Where the file system has `flock`, this lock dies with its process."""
    lock = filelock.FileLock(path / _LOCK, blocking=False)
    try:
        lock.acquire()
    except filelock.Timeout:
        raise UsageError(
            f"{path} is in use by a running job. Stop that job, or choose another --run-dir. "
            f"If no machine runs one, its lock outlived it: delete {path / _LOCK}."
        ) from None
    try:
        yield
    finally:
        lock.release()


def is_locked(path: Path) -> bool:
    if not (path / _LOCK).exists():
        return False
    try:
        with locked(path):
            return False
    except UsageError:
        return True
    except OSError:
        return False  # the run itself will say what is wrong with its folder


def provenance(device: torch.device) -> dict[str, Any]:
    """When, with what and on what a launch ran."""
    versions = {"pixelplay": __version__, "python": platform.python_version()}
    for library in _LIBRARIES:
        with contextlib.suppress(metadata.PackageNotFoundError):
            versions[library] = metadata.version(library)
    return {
        "started": datetime.now().astimezone().isoformat(timespec="seconds"),
        "versions": versions,
        "commit": _commit(),
        "hardware": {
            "processor": machine.processor_name(),
            "cores": machine.allowed_cores(),
            "memory_gb": round(machine.memory_limit() / 1e9, 1),
            "ranks": ranks.count(),
            "device": torch.cuda.get_device_name(device) if device.type == "cuda" else device.type,
        },
    }


def _commit() -> str | None:
    checkout = Path(__file__).parents[2]
    if not (checkout / ".git").exists():
        return None
    command = ["git", "describe", "--always", "--dirty", "--abbrev=40", "--exclude=*"]
    try:
        result = subprocess.run(command, cwd=checkout, capture_output=True, text=True, timeout=10)
    except (OSError, subprocess.TimeoutExpired):
        return None
    return result.stdout.strip() or None
