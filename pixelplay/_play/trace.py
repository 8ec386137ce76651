"""A row for each step that one environment played, for --trace."""

from collections import defaultdict
from pathlib import Path
from typing import Any

import numpy as np

from pixelplay._games.base import Observation, Step
from pixelplay._play.evaluation import Decision


class Trace:
    def __init__(self, frame_skip: int) -> None:
        self._frame_skip = frame_skip
        self._columns: dict[str, list[Any]] = defaultdict(list)
        self._episode = 0

    def add(self, observation: Observation, decision: Decision, step: Step) -> None:
        row = {
            "episode": self._episode,
            "observations": observation.stack[0],
            "actions": decision.actions[0],
            "repeats": self._frame_skip if decision.repeats is None else decision.repeats[0],
            "rewards": step.raw_rewards[0],
            "values": decision.values[0],
        }
        if decision.options is not None:
            row["options"] = decision.options[0]
        if observation.extras.size:
            row["extras"] = observation.extras[0]
        for name, value in row.items():
            self._columns[name].append(value)
        self._episode += int(step.ended[0])

    def save(self, path: Path) -> None:
        arrays: dict[str, Any] = {name: np.array(rows) for name, rows in self._columns.items()}
        with path.open("wb") as file:  # given a name, NumPy would add its own suffix
            np.savez_compressed(file, **arrays)
