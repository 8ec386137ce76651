"""What the scripts count beside their loops: an episode's values and options, and target copies."""

from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from pixelplay import crossed, warn
from pixelplay.scripts import shared_settings

_ALMOST_NEVER, _ALMOST_ALWAYS, _DOMINANT = 0.002, 0.98, 0.9


class TargetClock:
    """Says when the target network is due a copy, by steps or by episodes."""

    def __init__(
        self, settings: shared_settings.QLearningSettings, step: int, episodes: int
    ) -> None:
        self._settings, self._step, self._episodes = settings, step, episodes

    def is_due(self, step: int, episodes: int) -> bool:
        """Whether a copy has fallen due since the last call."""
        if self._settings.target_every_episodes:
            due = crossed(self._episodes, episodes, self._settings.target_every_episodes)
        else:
            due = crossed(self._step, step, max(1, self._settings.target_every))
        self._step, self._episodes = step, episodes
        return due


class EpisodeValues:
    """The mean and the maximum of max Q over the episode in each of B environments."""

    def __init__(self, count: int, device: torch.device) -> None:
        self._start = torch.tensor([0, 0, -torch.inf], device=device)
        self._table = self._start.repeat(count, 1)
        self._steps, self._sums, self._maxima = self._table.T

    def add(self, values: Tensor) -> None:
        self._steps += 1
        self._sums += values
        self._maxima.clamp_(min=values)

    def pop(self, env: int) -> dict[str, float]:
        steps, total, maximum = self._table[env].tolist()
        self._table[env] = self._start
        return {"mean_q": total / steps, "max_q": maximum}


class OptionUse:
    """Counts over the episode in each of B environments."""

    def __init__(self, count: int, num_options: int, device: torch.device) -> None:
        self._counts = torch.zeros(2, count, num_options, dtype=torch.int64, device=device)
        self._chosen, self._steps = self._counts

    @staticmethod
    def columns(num_options: int) -> list[str]:
        uses = [f"option_{o}_{what}" for what in ("chosen", "steps") for o in range(num_options)]
        return ["termination_rate", *uses]

    def add(self, options: Tensor, switched: Tensor) -> None:
        """options [B] act in this step; `switched` [B] is where the one before has just ended."""
        acting = functional.one_hot(options, self._steps.shape[1])
        self._chosen += acting * (switched | (self._steps.sum(1) == 0))[:, None]
        self._steps += acting

    def pop(self, env: int) -> dict[str, float]:
        chosen, steps = self._counts[:, env].tolist()
        self._counts[:, env] = 0
        # An option can end only between two steps, and the first choice ends none.
        rate = (sum(chosen) - 1) / max(1, sum(steps) - 1)
        return dict(zip(self.columns(len(steps)), [rate, *chosen, *steps], strict=True))

    @staticmethod
    def share_columns(num_options: int) -> list[str]:
        return [f"option_{option}_share" for option in range(num_options)]

    def shares(self, options: Tensor) -> dict[str, Tensor]:
        """The share of these steps that each option took."""
        num_options = self._steps.shape[1]
        shares = functional.one_hot(options.flatten(), num_options).float().mean(0)
        return dict(zip(self.share_columns(num_options), shares, strict=True))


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
