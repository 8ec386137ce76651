"""A row for each step that one environment played, for --trace."""

from collections import defaultdict
from pathlib import Path
from typing import Any

import numpy as np

from pixelplay._tensors import Choice, Inputs
from pixelplay._types import Step


class Trace:
    def __init__(self, frame_skip: int) -> None:
        self._frame_skip = frame_skip
        self._columns: dict[str, list[Any]] = defaultdict(list)
        self._episode = 0

    def add(self, inputs: Inputs, choice: Choice, step: Step) -> None:
        tensors = {
            "observations": inputs.frames,
            "extras": inputs.extras if inputs.extras.numel() else None,
            "actions": choice.actions,
            "repeats": choice.repeats,
            "values": choice.values,
        } | (choice.details or {})
        row = {
            "episode": self._episode,
            "repeats": self._frame_skip,
            "rewards": step.raw_rewards[0],
        }
        row |= {name: t[0].cpu().numpy() for name, t in tensors.items() if t is not None}
        for name, value in row.items():
            self._columns[name].append(value)
        self._episode += int(step.ended[0])

    def save(self, path: Path) -> None:
        arrays: dict[str, Any] = {name: np.array(rows) for name, rows in self._columns.items()}
        with path.open("wb") as file:  # given a name, NumPy would add its own suffix
            np.savez_compressed(file, **arrays)
