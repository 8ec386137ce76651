"""A worker's side of the runtime: what a script's worker function is handed."""

import contextlib
import copy
import multiprocessing
import os
import signal
import threading
import time
import traceback
from collections.abc import Callable
from dataclasses import dataclass
from multiprocessing.connection import Connection
from typing import Any

import numpy as np
import torch

from pixelplay._compute.devices import tune_process
from pixelplay._compute.optimizers import Optimizer
from pixelplay._compute.schedules import learning_rate
from pixelplay._errors import RunError, UsageError
from pixelplay._games.base import Episode, Step
from pixelplay._run.stopping import STOP_SIGNALS
from pixelplay._settings.common import WorkerSettings
from pixelplay._workers.board import EPISODES, STEPS, UPDATES, Board, Failed, Parked, Report

_ORPHAN_GRACE_SECONDS = 3  # to notice the closed pipe and close its games


@dataclass
class Assignment:
    """All that a worker starts from. For a process, the tensors in it are shared memory."""

    index: int
    function: Callable[[Any, "Worker"], None]
    settings: WorkerSettings
    network: Any
    optimizer: Optimizer
    target: Any
    board: Board
    rng: np.random.Generator
    games_seed: list[int]
    threads: int
    update_lock: contextlib.AbstractContextManager[Any]


class Worker:
    """A worker function's loop is `while worker.keeps_going():`, then one rollout.

    It calls `played` after each step of its games, and `update` with each loss.
    """

    def __init__(self, assignment: Assignment, pipe: Connection) -> None:
        self.index, self.rng = assignment.index, assignment.rng
        self.games_seed = assignment.games_seed
        self.device = next(assignment.network.parameters()).device
        self.target = assignment.target  # the shared target network, if there is one
        self._shared_network = assignment.network
        alone = assignment.settings.workers == 1
        # Its own copy, so that the weights hold still from acting to the backward pass.
        self.network = self._shared_network if alone else copy.deepcopy(self._shared_network)
        self._own_weights = list(self.network.parameters())
        self._shared_weights = list(self._shared_network.parameters())
        self._assignment, self._board, self._pipe = assignment, assignment.board, pipe
        self._unreported_steps = self._rollout_steps = self._updates_at_copy = 0

    @property
    def step(self) -> int:
        """Of the whole run, over all workers."""
        return self._board.total(STEPS)

    @property
    def episodes(self) -> int:
        return self._board.total(EPISODES)

    def keeps_going(self) -> bool:
        """Wait out any checkpoint or evaluation, then copy the shared weights."""
        while not self._board.open:
            self._report([], {})
            self._pipe.send(Parked(dict(self.rng.bit_generator.state)))
            if not self._pipe.recv():
                return False
        self._rollout_steps = 0
        self.copy_shared_weights()
        return True

    def copy_shared_weights(self) -> None:
        with self._assignment.update_lock, torch.no_grad():
            self._updates_at_copy = self._board.total(UPDATES)
            if self.network is not self._shared_network:
                torch._foreach_copy_(self._own_weights, self._shared_weights)

    def copy_to_target(self) -> None:
        with self._assignment.update_lock:
            self.target.load_state_dict(self._shared_network.state_dict())

    def played(self, step: Step, columns: Callable[[int], dict[str, float]] | None = None) -> None:
        """Count a step of every environment. `columns(env)` adds to a finished episode's row."""
        self._board.add(self.index, STEPS, len(step.rewards))
        self._unreported_steps += len(step.rewards)
        self._rollout_steps += len(step.rewards)
        if step.episodes:
            self._board.add(self.index, EPISODES, len(step.episodes))
            self._report([(e, columns(e.env) if columns else {}) for e in step.episodes], {})

    def update(self, loss: torch.Tensor, **metrics: torch.Tensor | float) -> None:
        """Apply the gradient of `loss`, taken on this worker's copy, to the shared weights."""
        assignment = self._assignment
        gradients = torch.autograd.grad(loss, self._own_weights, materialize_grads=True)
        with assignment.update_lock:
            staleness = self._board.total(UPDATES) - self._updates_at_copy
            assignment.optimizer.apply(gradients, learning_rate(assignment.settings, self.step))
            self._board.add(self.index, UPDATES, 1)
        metrics |= {"loss": loss, "staleness": staleness}
        self._report([], {name: torch.as_tensor(v).item() for name, v in metrics.items()})

    def _report(
        self, episodes: list[tuple[Episode, dict[str, float]]], metrics: dict[str, float]
    ) -> None:
        self._pipe.send(
            Report(self._unreported_steps, episodes, metrics, max(1, self._rollout_steps))
        )
        self._unreported_steps = 0


def run_in_thread(assignment: Assignment, pipe: Connection) -> None:
    with pipe:
        try:
            tune_process(assignment.threads)
            assignment.function(assignment.settings, Worker(assignment, pipe))
        except BaseException as error:
            foreseen = isinstance(error, UsageError | RunError)
            with contextlib.suppress(OSError):  # the parent may be what has gone
                pipe.send(Failed(str(error) if foreseen else "\n" + traceback.format_exc()))


def run_in_process(assignment: Assignment, pipe: Connection) -> None:
    # Terminals and schedulers signal the whole group, but the parent must save before we end.
    for number in STOP_SIGNALS:
        signal.signal(number, signal.SIG_IGN)
    threading.Thread(target=_end_with_parent, daemon=True).start()
    run_in_thread(assignment, pipe)


def _end_with_parent() -> None:
    parent = multiprocessing.parent_process()
    assert parent is not None
    parent.join()
    time.sleep(_ORPHAN_GRACE_SECONDS)
    os._exit(1)
