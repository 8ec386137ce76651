"""Choosing a device, tuning the process for it, and seeding its random numbers."""

import contextlib
import random
import re
from collections.abc import Iterator, Sequence

import cv2
import numpy as np
import torch

from pixelplay._errors import UsageError
from pixelplay._system import ranks
from pixelplay._system.machine import own_cores

MOST_USEFUL_THREADS = 8  # batches this small gain nothing from more
_MOST_OF_FREE_MEMORY = 0.6  # the network, its graphs and perhaps other runs need the rest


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
    torch.set_num_threads(threads or min(own_cores(), MOST_USEFUL_THREADS))
    torch.backends.cudnn.benchmark = True
    cv2.setNumThreads(0)


def has_room(device: torch.device, nbytes: int) -> bool:
    """Whether a GPU can spare this much. Any other device has nothing beside the host's memory."""
    if device.type != "cuda":
        return False
    return nbytes < _MOST_OF_FREE_MEMORY * torch.cuda.mem_get_info(device)[0]


@contextlib.contextmanager
def seeded_rngs(seed: int | Sequence[int], device: torch.device) -> Iterator[None]:
    """Seeded random numbers for a block, which leaves the streams outside it as they were."""
    others = [] if device.type == "cpu" else [device]
    of_python, of_numpy = random.getstate(), np.random.get_state(legacy=False)
    try:
        with torch.random.fork_rng(others, device_type=device.type if others else "cuda"):
            seed_rngs(seed, device)
            yield
    finally:
        random.setstate(of_python)
        np.random.set_state(of_numpy)


def seed_rngs(seed: int | Sequence[int], device: torch.device) -> None:
    """PyTorch's streams, and the global ones of `random` and NumPy."""
    number, of_python, of_numpy = np.random.SeedSequence(seed).generate_state(3).tolist()
    random.seed(of_python)
    np.random.seed(of_numpy)
    torch.default_generator.manual_seed(number)
    if device.type != "cpu":
        torch.get_device_module(device).manual_seed(number)
