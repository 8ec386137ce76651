"""What the scripts count beside their loops: values, options, and when updates fall due."""

from typing import Any, Protocol

import torch
from torch import Tensor
from torch.nn import functional

from pixelplay import Inputs, Learner, Observation, Run, crossed, warn
from pixelplay._run.learner import CALIBRATION_STATES
from pixelplay.scripts import shared_settings
from pixelplay.scripts.base_network import BaseNetwork

_ALMOST_NEVER, _ALMOST_ALWAYS, _DOMINANT = 0.002, 0.98, 0.9
_HELD_OUT_STATES = 3200


class Replay(Protocol):
    """What the two monitors below ask of a `replay.ReplayBuffer`."""

    transitions_added: int
    held_out: Observation | None

    def can_sample(self) -> bool: ...

    def sample_inputs(self, count: int) -> Inputs: ...


class UpdateClock:
    """Says how many updates a replay learner has earned. Before the first, it fits the input."""

    def __init__(
        self,
        settings: shared_settings.ReplaySettings,
        run: Run,
        learner: Learner,
        buffer: Replay,
    ) -> None:
        self._settings, self._run, self._learner, self._buffer = settings, run, learner, buffer
        self._warm_up, self._learning = settings.learning_starts / run.ranks, False
        if self._warm_up - buffer.transitions_added > (settings.steps - run.step) / run.ranks:
            warn(f"the run will end before --learning-starts {settings.learning_starts}.")

    def due(self) -> int:
        """For the next step of every environment."""
        run, buffer = self._run, self._buffer
        if not self._learning:
            ready = buffer.transitions_added >= self._warm_up and buffer.can_sample()
            if not run.on_every_rank(ready):
                return 0
            self._learning = True
            if self._learner.needs_calibration:
                self._learner.calibrate(buffer.sample_inputs(CALIBRATION_STATES))
        played, every = run.step // run.ranks, self._settings.train_every
        return (played + self._settings.num_envs) // every - played // every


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


@torch.no_grad()
def held_out_value(network: BaseNetwork, buffer: Replay, device: torch.device) -> dict[str, float]:
    """max Q over states that are sampled once and kept: a far smoother curve than the score."""
    if buffer.held_out is None:
        if not buffer.can_sample():
            return {}
        states = buffer.sample_inputs(_HELD_OUT_STATES)
        buffer.held_out = Observation(*(part.cpu().numpy() for part in states))
    parts = (buffer.held_out.take(slice(i, i + 100)) for i in range(0, _HELD_OUT_STATES, 100))
    values = [network.values(Inputs.of(part, device)).amax(1) for part in parts]
    return {"mean_q": float(torch.cat(values).mean())}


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
