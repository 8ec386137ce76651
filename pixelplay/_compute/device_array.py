"""A large array in a GPU's memory, indexed from the host."""

from typing import Any

import numpy as np
import torch

from pixelplay._compute.devices import to_device

_MOST_OF_FREE_MEMORY = 0.6  # the network, its graphs and perhaps other runs need the rest


def has_room(device: torch.device, nbytes: int) -> bool:
    if device.type != "cuda":
        return False
    return nbytes < _MOST_OF_FREE_MEMORY * torch.cuda.mem_get_info(device)[0]


class DeviceArray:
    """As much of a NumPy array's interface as a replay needs. What it gives stays on the device."""

    def __init__(self, shape: tuple[int, ...], dtype: Any, device: torch.device) -> None:
        kind = torch.from_numpy(np.zeros(0, dtype)).dtype
        self._tensor = torch.zeros(shape, dtype=kind, device=device)
        self.nbytes = self._tensor.nbytes

    def __setitem__(self, rows: np.ndarray, values: np.ndarray) -> None:
        device = self._tensor.device
        self._tensor[to_device(rows, device)] = to_device(np.ascontiguousarray(values), device)

    def take(self, rows: np.ndarray, axis: int = 0) -> torch.Tensor:
        taken = self._tensor.index_select(axis, to_device(rows.ravel(), self._tensor.device))
        return taken.unflatten(axis, rows.shape)
