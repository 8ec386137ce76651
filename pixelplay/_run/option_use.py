"""How option-critic uses its options: for each episode, for each update, and when to worry."""

from typing import Any

import numpy as np

from pixelplay._run.console import warn

_ALMOST_NEVER, _ALMOST_ALWAYS, _DOMINANT = 0.002, 0.98, 0.9


class OptionUse:
    """Counts over the episode in each of B environments."""

    def __init__(self, count: int, num_options: int) -> None:
        self._rows = np.arange(count)
        self._chosen, self._steps = np.zeros((2, count, num_options), np.int64)

    @staticmethod
    def columns(num_options: int) -> list[str]:
        uses = [f"option_{o}_{what}" for what in ("chosen", "steps") for o in range(num_options)]
        return ["termination_rate", *uses]

    def add(self, options: np.ndarray, switched: np.ndarray) -> None:
        """options [B] act in this step; `switched` [B] is where the one before has just ended."""
        self._chosen[self._rows, options] += switched | (self._steps.sum(1) == 0)
        self._steps[self._rows, options] += 1

    def pop(self, env: int) -> dict[str, float]:
        chosen, steps = self._chosen[env].tolist(), self._steps[env].tolist()
        self._chosen[env] = self._steps[env] = 0
        # An option can end only between two steps, and the first choice ends none.
        rate = (sum(chosen) - 1) / max(1, sum(steps) - 1)
        return dict(zip(self.columns(len(steps)), [rate, *chosen, *steps], strict=True))

    @staticmethod
    def share_columns(num_options: int) -> list[str]:
        return [f"option_{option}_share" for option in range(num_options)]

    def shares(self, options: np.ndarray) -> dict[str, float]:
        """The share of these steps that each option took."""
        num_options = self._steps.shape[1]
        shares = np.bincount(options.ravel(), minlength=num_options) / options.size
        return dict(zip(self.share_columns(num_options), shares.tolist(), strict=True))


class CollapseWatch:
    """Reads the rows of progress.csv, and warns once of each way in which options collapse."""

    def __init__(self, num_options: int) -> None:
        self._shares = OptionUse.share_columns(num_options)
        self._warned: set[str] = set()

    def __call__(self, row: dict[str, Any]) -> None:
        if "termination_rate" not in row or len(self._shares) == 1:
            return
        rate, top_share = row["termination_rate"], max(row[name] for name in self._shares)
        symptoms = {
            "they almost never end; try a lower --delib-cost": rate < _ALMOST_NEVER,
            "they end at almost every step; try a higher --delib-cost": rate > _ALMOST_ALWAYS,
            "one takes nearly all steps; try a higher --option-epsilon": top_share > _DOMINANT,
        }
        for symptom, present in symptoms.items():
            if present and symptom not in self._warned:
                self._warned.add(symptom)
                warn(f"options have collapsed by step {row['step']:,}: {symptom}.")
