"""A worker in a process or a thread of its own, which reports to the parent."""

import contextlib
from multiprocessing.connection import Connection
from typing import Any, NamedTuple

import torch

from pixelplay._compute.acceleration import copy_of
from pixelplay._run.plasticity import RecentStates
from pixelplay._system.devices import tune_process
from pixelplay._tensors import TensorStep
from pixelplay._types import Episode, Observation
from pixelplay._workers.counters import EPISODES, STEPS, UPDATES, Parked, Report, SharedCounters
from pixelplay._workers.worker import Assignment, EpisodeColumns, LossFunction, Scalars, Worker


class Place(NamedTuple):
    """A worker's place in the pool."""

    assignment: Assignment
    counters: SharedCounters
    threads: int
    update_lock: contextlib.AbstractContextManager[Any]


def work(place: Place, pipe: Connection) -> None:
    tune_process(place.threads)
    place.assignment.function(place.assignment.settings, _PooledWorker(place, pipe))


class _PooledWorker(Worker):
    def __init__(self, place: Place, pipe: Connection) -> None:
        super().__init__(place.assignment)
        self._counters, self._lock, self._pipe = place.counters, place.update_lock, pipe
        self._shared_weights = list(self.network.parameters())
        self._shared_buffers = list(self.network.buffers())
        # Its own copy, so that the weights hold still from acting to the backward pass.
        self.network = copy_of(self.network)
        self._own_weights = list(self.network.parameters())
        self._unreported_steps = self._updates_at_copy = 0
        self._recent = RecentStates()

    @property
    def step(self) -> int:
        return self._counters.total(STEPS)

    @property
    def episodes(self) -> int:
        return self._counters.total(EPISODES)

    def keeps_going(self) -> bool:
        while not self._counters.open:
            self._report([], {})
            self._pipe.send(Parked())
            if not self._pipe.recv():
                return False
        self._rollout_steps = 0
        self.copy_shared_weights()
        return True

    def copy_shared_weights(self) -> None:
        with self._lock, torch.no_grad():
            self._updates_at_copy = self._counters.total(UPDATES)
            torch._foreach_copy_(self._own_weights, self._shared_weights)
            for own, shared in zip(self.network.buffers(), self._shared_buffers, strict=True):
                own.copy_(shared)

    def copy_to_target(self) -> None:
        with self._lock:
            super().copy_to_target()

    def played(self, step: TensorStep, columns: EpisodeColumns | None = None) -> None:
        self._counters.add(self.index, STEPS, len(step.rewards))
        self._unreported_steps += len(step.rewards)
        self._rollout_steps += len(step.rewards)
        if not self.index and (state := self._recent.sample(step.inputs)):
            self._pipe.send(Observation(*(part.cpu().numpy() for part in state)))
        if step.episodes:
            self._counters.add(self.index, EPISODES, len(step.episodes))
            self._report([(e, columns(e.env) if columns else {}) for e in step.episodes], {})

    def _learn(self, loss_function: LossFunction, batch: Any, extra: Scalars) -> None:
        gradients, metrics = self._gradients(loss_function, batch)
        with self._lock:
            staleness = self._counters.total(UPDATES) - self._updates_at_copy
            metrics["grad_norm"] = self._assignment.optimizer.apply(gradients, self._lr)
            # BatchNorm's statistics, say. The last worker to write them wins.
            for own, shared in zip(self.network.buffers(), self._shared_buffers, strict=True):
                shared.copy_(own.detach())
            self._counters.add(self.index, UPDATES, 1)
        with torch.no_grad():
            numbers = {name: float(value) for name, value in (metrics | extra).items()}
        self._report([], numbers | {"staleness": staleness})

    def _report(
        self, episodes: list[tuple[Episode, dict[str, float]]], metrics: dict[str, float]
    ) -> None:
        self._pipe.send(
            Report(self._unreported_steps, episodes, metrics, max(1, self._rollout_steps))
        )
        self._unreported_steps = 0
