"""Choosing a device, tuning the process for it, and moving arrays to it."""

import contextlib
import ctypes
import re
import sys

import cv2
import numpy as np
import torch

from pixelplay._compute import kernels, ranks
from pixelplay._compute.machine import own_cores
from pixelplay._errors import UsageError

MOST_USEFUL_THREADS = 8  # batches this small gain nothing from more
_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3  # from glibc's malloc.h


def choose_device(name: str) -> torch.device:
    name = name.lower()
    if name == "auto":
        name = "cuda" if torch.cuda.is_available() else "cpu"
    if name == "cuda" and ranks.count() > 1:
        name = f"cuda:{ranks.local_index()}"
    match = re.fullmatch(r"cpu|mps|cuda(?::(\d+))?", name)
    if match is None:
        raise UsageError(f"--device must be auto, cpu, cuda, cuda:N or mps, not {name!r}.")
    if name.startswith("cuda") and int(match[1] or 0) >= torch.cuda.device_count():
        found = torch.cuda.device_count()
        raise UsageError(f"--device {name}: PyTorch sees {found} CUDA devices. Use --device auto.")
    if name == "mps" and not torch.backends.mps.is_available():
        raise UsageError("--device mps: PyTorch sees no Apple GPU. Use --device auto.")
    if match[1]:
        torch.cuda.set_device(int(match[1]))  # streams, graphs and NCCL use the current one
    return torch.device(name)


def tune_process(threads: int | None) -> None:
    """Call this before any arithmetic: threads inherit the denormal setting when they start."""
    # The optimiser's averages for dead units decay into denormals, which are very slow.
    torch.set_flush_denormal(True)
    kernels.library()  # so that a bad setting of its switch is refused before a folder is made
    torch.set_num_threads(threads or min(own_cores(), MOST_USEFUL_THREADS))
    torch.backends.cudnn.benchmark = True
    cv2.setNumThreads(0)
    if sys.platform == "linux":
        # By default glibc hands every large tensor back to the kernel, and faults it in again.
        with contextlib.suppress(AttributeError):
            libc = ctypes.CDLL(None)
            libc.mallopt(_M_MMAP_THRESHOLD, 32 << 20)
            libc.mallopt(_M_TRIM_THRESHOLD, 256 << 20)


def to_device(array: np.ndarray | torch.Tensor, device: torch.device) -> torch.Tensor:
    """A tensor of the same type and shape. Pixels [B, C, H, W] are laid out for convolving."""
    if isinstance(array, torch.Tensor):
        return array.to(device)
    if device.type == "cuda":
        # From pinned memory the copy is queued, and the host need not wait for the GPU.
        return torch.from_numpy(array).pin_memory().to(device, non_blocking=True)
    if device.type != "cpu" or array.ndim != 4 or array.shape[1] == 1 or kernels.library():
        return torch.from_numpy(array).to(device)
    # PyTorch's kernels want channels last, and OpenCV interleaves over ten times faster than it.
    batch, channels, height, width = array.shape
    planes = array.reshape(batch, channels, height * width)
    merged = cv2.merge([planes[:, channel] for channel in range(channels)])
    return torch.from_numpy(merged).view(batch, height, width, channels).permute(0, 3, 1, 2)
