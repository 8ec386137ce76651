"""The games that a script plays.

    a back end --newest frames--> Batch --stacks--> TensorGames --tensors--> the network

A back end only plays: in this process, in helper processes, on ale-py's threads, or in the user's
vector environment. Above it, one `Batch` stacks the frames, keeps the last actions and counts
episodes.

    describe(name)                       a game's family, and that family's default settings
    spec(settings)                       the shapes that a network must fit
    make(settings, count, seed)          a batch for evaluation, in this process
    make_for_training(settings, seed)    a batch for learning, below
    make_groups(settings, seed)          the same in parts, which take turns
"""

import contextlib
import functools
import itertools
from collections.abc import Callable, Sequence

import numpy as np

from pixelplay import Step, TrainingSettings, warn
from pixelplay._catalog.families import PROTOCOLS, describe
from pixelplay._games.atari_backend import AtariBackend
from pixelplay._games.backend import Backend
from pixelplay._games.batch import Batch
from pixelplay._games.process_backend import start_helpers
from pixelplay._games.starting import (
    action_names,
    game_seeds,
    local_backend,
    make,
    spec,
    training_backend,
)
from pixelplay.scripts.shared_settings import ActorSettings

__all__ = [
    "PROTOCOLS",
    "Batch",
    "action_names",
    "describe",
    "make",
    "make_for_training",
    "make_groups",
    "spec",
]


def make_for_training(settings: TrainingSettings, seed: Sequence[int]) -> Batch:
    """--num-envs environments with unrelated seeds, on the cores of --game-processes."""
    if getattr(settings, "game_groups", 1) > 1:
        warn("--game-groups does nothing in a script that plays without an `Actor`.")
    return _batches(settings, seed, 1)[0]


def make_groups(settings: ActorSettings, seed: Sequence[int]) -> list[Batch]:
    """The same environments in --game-groups batches, which share those cores, for an `Actor`."""
    return _batches(settings, seed, settings.game_groups)


def _batches(settings: TrainingSettings, seed: Sequence[int], count: int) -> list[Batch]:
    kind = _NormalizedBatch if settings.normalize_rewards else Batch
    groups = np.array_split(game_seeds(seed, settings.num_envs), min(count, settings.num_envs))
    return [kind(each, settings) for each in _backends(settings, [g.tolist() for g in groups])]


def _backends(settings: TrainingSettings, groups: list[list[int]]) -> Sequence[Backend]:
    statistics, seeds = settings.running_statistics, [*itertools.chain(*groups)]
    rows = dict(zip(seeds, statistics.claim_rows(len(seeds)), strict=True)) if statistics else None
    start: Callable[[Sequence[int]], Backend]
    start = functools.partial(training_backend, settings, rows=rows)
    if helpers := settings.game_processes:
        with contextlib.closing(local_backend(settings, game_seeds(0, 1))) as sample:
            if not AtariBackend.can_follow(settings, sample.environments[0]):
                return start_helpers(start, groups, sample, helpers)
        start = functools.partial(AtariBackend, settings, sample=sample, threads=helpers)
    with contextlib.ExitStack() as stack:  # if one fails to start, the others are closed
        backends = [stack.enter_context(contextlib.closing(start(group))) for group in groups]
        stack.pop_all()
    return backends


class _NormalizedBatch(Batch):
    """Its learning rewards are divided by the run's `reward_unit`, which it keeps up to date."""

    restackable = True

    def __init__(self, backend: Backend, settings: TrainingSettings) -> None:
        super().__init__(backend, settings)
        self._unit, self._gamma = settings.reward_unit, settings.gamma
        self._returns, self._bootstrapped = np.zeros((2, len(self)))

    def receive(self) -> Step:
        step = super().receive()
        self._returns = self._gamma * self._returns + step.rewards
        self._bootstrapped = self._gamma * self._bootstrapped + step.rewards
        self._unit.add(step.rewards, self._returns, self._bootstrapped)
        self._returns *= ~(step.terminal | step.ended)
        self._bootstrapped *= ~step.terminal
        unit = self._unit.value
        return step._replace(rewards=step.rewards / unit, reward_unit=unit)
