"""Where a replay's sequences start, and the memory that the agent had a burn-in before each.

A memory can outweigh a screen, so it is kept for those slots alone. Shapes: B is the environments.
"""

from collections import deque

import numpy as np
import torch
from torch import Tensor

from pixelplay import upload


class StoredMemories:
    """A ring of memories, whose rows the replay's slots name. Row 0 is zeros, and stands for none.

    A sequence starts with each episode, and every `period` steps into it.
    """

    def __init__(self, ring_size: int, num_envs: int, period: int, burn_in: int) -> None:
        self._period, self._burn_in = period, burn_in
        self.size = 1 + ring_size // period + num_envs
        self._ages = np.zeros(num_envs, np.int64)  # of the episodes, in steps
        self._recent: deque[Tensor] = deque(maxlen=burn_in + 1)
        self.written = 0

    def allocate(self, shape: tuple[int, ...], device: torch.device) -> None:
        self.table = torch.zeros(self.size, *shape, device=device)

    def begin(self) -> None:
        self._ages[:] = 0

    def add(self, memory: Tensor | None, ended: list[int]) -> Tensor:
        """A step's rows [B], from the memory [B, ...] after it and those that `ended`."""
        self._ages += 1
        self._ages[ended] = 0
        starts = np.flatnonzero((self._ages % self._period == 0) & (self._ages > 0))
        rows = np.zeros_like(self._ages)
        rows[starts] = 1 + (self.written + np.arange(len(starts))) % (self.size - 1)
        self.written += len(starts)
        device = self.table.device
        if memory is not None:
            self._recent.append(memory)
            if len(starts):
                earlier = self._recent[0].to(device)[upload(starts, device)]
                # A burn-in that reaches the episode's start begins with no memory.
                earlier[upload(np.flatnonzero(self._ages[starts] <= self._burn_in), device)] = 0
                self.table[upload(rows[starts], device)] = earlier
        return upload(rows, device)

    def read(self, rows: np.ndarray) -> np.ndarray:
        """Those that these slots' rows name, for a checkpoint."""
        return self.table[torch.from_numpy(rows[rows > 0])].cpu().numpy()

    def write(self, rows: np.ndarray, memories: np.ndarray) -> None:
        self.table[torch.from_numpy(rows[rows > 0])] = torch.from_numpy(memories).to(self.table)
