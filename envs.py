"""The games that a script plays.

    a back end --newest frames--> Batch --stacks--> TensorGames --tensors--> the network

A back end only plays: in this process, in helper processes, on ale-py's threads, or in the user's
vector environment. Above it, one `Batch` stacks the frames, keeps the last actions and counts
episodes.

    describe(name)                       a game's family, and that family's default settings
    spec(settings)                       the shapes that a network must fit
    make(settings, count, seed)          a batch for evaluation, in this process
    make_for_training(settings, seed)    a batch for learning, below
"""

import contextlib
import functools
from collections.abc import Sequence

import numpy as np

from pixelplay import Step, TrainingSettings
from pixelplay._catalog.families import PROTOCOLS, describe
from pixelplay._games.atari_backend import AtariBackend
from pixelplay._games.backend import Backend
from pixelplay._games.batch import Batch
from pixelplay._games.process_backend import ProcessBackend
from pixelplay._games.starting import game_seeds, local_backend, make, spec, training_backend

__all__ = ["PROTOCOLS", "Batch", "describe", "make", "make_for_training", "spec"]


def make_for_training(settings: TrainingSettings, seed: Sequence[int]) -> Batch:
    """--num-envs environments with unrelated seeds, on the cores of --game-processes."""
    kind = _NormalizedBatch if settings.normalize_rewards else Batch
    return kind(_backend(settings, game_seeds(seed, settings.num_envs)), settings)


def _backend(settings: TrainingSettings, seeds: list[int]) -> Backend:
    statistics = settings.running_statistics
    rows = dict(zip(seeds, statistics.claim_rows(len(seeds)), strict=True)) if statistics else None
    start = functools.partial(training_backend, settings, rows=rows)
    if not (helpers := settings.game_processes):
        return start(seeds)
    with contextlib.closing(local_backend(settings, game_seeds(0, 1))) as sample:
        if AtariBackend.can_follow(settings, sample.environments[0]):
            return AtariBackend(settings, seeds, sample, helpers)
        return ProcessBackend(start, seeds, sample, helpers)


class _NormalizedBatch(Batch):
    """Its learning rewards are divided by the run's `reward_unit`, which it keeps up to date."""

    def __init__(self, backend: Backend, settings: TrainingSettings) -> None:
        super().__init__(backend, settings)
        self._unit, self._gamma = settings.reward_unit, settings.gamma
        self._returns = np.zeros(len(self))

    def receive(self) -> Step:
        step = super().receive()
        self._returns = self._gamma * self._returns + step.rewards
        self._unit.add(step.rewards, self._returns)
        self._returns *= ~(step.terminal | step.ended)
        unit = self._unit.value
        return step._replace(rewards=step.rewards / unit, reward_unit=unit)
