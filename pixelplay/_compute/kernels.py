"""Compiling and loading kernels.c. Everything works without it, only more slowly."""

import ctypes
import functools
import hashlib
import os
import platform
import shlex
import subprocess
import sys
import tempfile
from pathlib import Path

import torch

from pixelplay._errors import UsageError
from pixelplay._paths import cache_folder
from pixelplay._system.machine import processor_name

SWITCH = "PIXELPLAY_KERNELS"
_SOURCE = Path(__file__).with_suffix(".c")
_FLAGS = "-O3 -mfma -ffp-contract=fast -fno-math-errno -fopenmp -shared -fPIC"
_INSTRUCTIONS = {"AVX2": "-mavx2", "AVX512": "-mavx512f"}
_COUNT, _POINTER = ctypes.c_int64, ctypes.c_void_p


@functools.cache
def library() -> ctypes.CDLL | None:
    """The compiled kernels, or None where PyTorch's own are to be used."""
    if not _wanted():
        return None
    try:
        loaded = _load()
    except (OSError, subprocess.SubprocessError):
        return None
    sizes, pointers, pair = [_COUNT] * 3, [_POINTER] * 4, [_COUNT] * 2
    loaded.product.argtypes = [*sizes, *pointers, *pair, *pointers, *pair]
    return loaded


@functools.cache
def serve_dense_layers() -> bool:
    """PyTorch's plain product is Intel's, and beats ours on Intel's processors alone."""
    return "Intel" not in processor_name()


def describe() -> str:
    if library():
        return "compiled kernels"
    return "PyTorch's kernels" + (" (a C compiler would give faster ones)" if _wanted() else "")


def _wanted() -> bool:
    asked = os.environ.get(SWITCH, "").lower() or "auto"
    if asked not in ("auto", "on", "off"):
        raise UsageError(f"{SWITCH} must be auto, on or off, not {asked!r}.")
    suitable = sys.platform == "linux" and torch.backends.cpu.get_cpu_capability() in _INSTRUCTIONS
    return suitable and asked != "off"


def _flags() -> str:
    return f"{_FLAGS} {_INSTRUCTIONS[torch.backends.cpu.get_cpu_capability()]}"


def _load() -> ctypes.CDLL:
    identity = _SOURCE.read_bytes() + f"{_flags()}{platform.libc_ver()}".encode()
    cache = cache_folder()
    path = cache / f"kernels-{hashlib.sha256(identity).hexdigest()[:16]}.so"
    try:
        if not path.exists():
            cache.mkdir(parents=True, exist_ok=True)
            # Several jobs may start at once, so the file appears by one rename.
            with tempfile.TemporaryDirectory(dir=cache) as scratch:
                _compile(Path(scratch)).replace(path)
        return ctypes.CDLL(str(path))
    except OSError:  # a home that is full or read-only
        with tempfile.TemporaryDirectory() as scratch:
            return ctypes.CDLL(str(_compile(Path(scratch))))


def _compile(folder: Path) -> Path:
    compiler = shlex.split(os.environ.get("CC") or "cc")
    command = [*compiler, *_flags().split(), str(_SOURCE), "-o", str(folder / "kernels.so")]
    subprocess.run(command, check=True, capture_output=True, timeout=120)
    return folder / "kernels.so"
