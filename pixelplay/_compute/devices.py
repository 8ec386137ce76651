"""Choosing a device, tuning the process for it, and moving arrays to it."""

import contextlib
import ctypes
import re
import sys

import cv2
import numpy as np
import torch

from pixelplay._compute.machine import allowed_cores
from pixelplay._errors import UsageError

_MOST_USEFUL_THREADS = 8  # batches this small gain nothing from more
_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3  # from glibc's malloc.h


def choose_device(name: str) -> torch.device:
    name = name.lower()
    if name == "auto":
        return torch.device("cuda" if torch.cuda.is_available() else "cpu")
    match = re.fullmatch(r"cpu|mps|cuda(?::(\d+))?", name)
    if match is None:
        raise UsageError(f"--device must be auto, cpu, cuda, cuda:N or mps, not {name!r}.")
    if name.startswith("cuda") and int(match[1] or 0) >= torch.cuda.device_count():
        found = torch.cuda.device_count()
        raise UsageError(f"--device {name}: PyTorch sees {found} CUDA devices. Use --device auto.")
    if name == "mps" and not torch.backends.mps.is_available():
        raise UsageError("--device mps: PyTorch sees no Apple GPU. Use --device auto.")
    return torch.device(name)


def tune_process(threads: int | None) -> None:
    """Call this before any arithmetic: threads inherit the denormal setting when they start."""
    # The optimiser's averages for dead units decay into denormals, which are very slow.
    torch.set_flush_denormal(True)
    torch.set_num_threads(threads or min(allowed_cores(), _MOST_USEFUL_THREADS))
    torch.backends.cudnn.benchmark = True
    cv2.setNumThreads(0)
    if sys.platform == "linux":
        # By default glibc hands every large tensor back to the kernel, and faults it in again.
        with contextlib.suppress(AttributeError):
            libc = ctypes.CDLL(None)
            libc.mallopt(_M_MMAP_THRESHOLD, 32 << 20)
            libc.mallopt(_M_TRIM_THRESHOLD, 256 << 20)


def to_device(array: np.ndarray, device: torch.device) -> torch.Tensor:
    """A tensor of the same type and shape. Pixels [B, C, H, W] come out channels-last."""
    if array.ndim != 4:
        return torch.from_numpy(array).to(device)
    if device.type != "cpu" or array.shape[1] == 1:
        return torch.from_numpy(array).to(device).contiguous(memory_format=torch.channels_last)
    # OpenCV interleaves planes over ten times faster than PyTorch does on a CPU.
    batch, channels, height, width = array.shape
    planes = array.reshape(batch, channels, height * width)
    merged = cv2.merge([planes[:, channel] for channel in range(channels)])
    return torch.from_numpy(merged).view(batch, height, width, channels).permute(0, 3, 1, 2)
