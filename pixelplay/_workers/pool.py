"""The parent's side of the runtime: it starts the workers, and alone writes logs and checkpoints.

Workers run freely up to the next step at which something is due, and park there between
rollouts. A checkpoint or evaluation therefore sees weights, statistics and counts that agree.
"""

import contextlib
import multiprocessing
import multiprocessing.connection
import threading
import time
from collections.abc import Callable
from typing import Any

from pixelplay._compute.optimizers import Optimizer
from pixelplay._errors import Interrupted, RunError, UsageError
from pixelplay._play.evaluation import random_step
from pixelplay._run.learner import CALIBRATION_STATES, Learner
from pixelplay._run.run import Run
from pixelplay._settings.common import WorkerSettings
from pixelplay._system import processes, ranks
from pixelplay._system.console import warn
from pixelplay._system.devices import MOST_USEFUL_THREADS
from pixelplay._system.machine import allowed_cores
from pixelplay._tensors import Inputs, TensorStep
from pixelplay._types import Observation
from pixelplay._workers import pooled_worker
from pixelplay._workers.counters import Parked, Report, SharedCounters
from pixelplay._workers.pooled_worker import Place
from pixelplay._workers.worker import Assignment, SoleWorker, Worker

_POLL_SECONDS = 0.02


def run_workers(run: Run, learner: Learner, function: Callable[[Any, Worker], None]) -> None:
    """Train `learner.network` by running `function(settings, worker)` in every worker.

    The optimiser is made, and added to the checkpoint, here.
    """
    settings, network = run.settings, learner.network
    assert isinstance(settings, WorkerSettings)
    assert settings.workers is not None
    if settings.workers > 1 and run.device.type == "cuda":
        warn(f"{settings.workers} workers take turns on one GPU; --workers 1 is usually faster.")
    indices = range(settings.workers)
    optimizers = [
        Optimizer(network.parameters(), settings)
        for _ in (indices[:1] if settings.shared_statistics else indices)
    ]
    learner.state |= {f"optimizer-{index}": part for index, part in enumerate(optimizers)}
    logged = (*learner.columns.progress, "staleness", "grad_norm")
    learner.columns = learner.columns._replace(progress=logged)

    with run.start(learner):
        if learner.needs_calibration:
            _calibrate(run, learner)
        if not run.keeps_going():
            return
        in_processes = settings.uses_processes(run.device)
        assignments = [
            Assignment(
                index=index,
                function=function,
                settings=settings,
                network=network,
                optimizer=optimizers[index % len(optimizers)],
                target=learner.target,
                games_seed=[*run.seed("games"), index + 1],
                rng_seed=[*run.seed("draws"), index] if in_processes or not index else None,
            )
            for index in indices
        ]
        if settings.workers == 1 and not in_processes:
            _work_alone(run, assignments[0])
            return
        with contextlib.closing(_Pool(run, assignments)) as pool:
            pool.start(in_processes)
            pool.supervise()
            while run.keeps_going():
                pool.release()
                pool.supervise()


def _calibrate(run: Run, learner: Learner) -> None:
    """Measure the input on random play, which counts as steps of the run like any other."""
    seen = []
    with learner.make_games(1, run.seed("games")) as games:
        for _ in range(min(CALIBRATION_STATES, 1 + run.calibration_steps)):
            step = TensorStep.of(random_step(games), run.device)
            seen.append(step.inputs)
            run.played(step)
    learner.calibrate(Inputs.cat(seen))


def _work_alone(run: Run, assignment: Assignment) -> None:
    try:
        assignment.function(assignment.settings, SoleWorker(assignment, run))
    except (UsageError, RunError, Interrupted, OSError):
        raise
    except Exception as error:
        description = processes.describe_error(error)
        raise RunError(f"worker {ranks.index()} failed: {description}") from None


class _Pool:
    def __init__(self, run: Run, assignments: list[Assignment]) -> None:
        self._run, self._assignments = run, assignments
        self._counters = SharedCounters(len(assignments), run.step, run.episodes)
        self._workers: list[Any] = []
        self._pipes: list[Any] = []
        self._failure: str | None = None
        self._deadline = float("inf")

    def start(self, in_processes: bool) -> None:
        settings = self._run.settings
        self._counters.set_limits(*self._run.next_due)
        if in_processes:
            self._share_memory()
        cores = min(MOST_USEFUL_THREADS, max(1, allowed_cores() // len(self._assignments)))
        threads = settings.threads or (1 if in_processes else cores)
        lock = contextlib.nullcontext() if in_processes else threading.Lock()
        for assignment in self._assignments:
            place, name = (
                Place(assignment, self._counters, threads, lock),
                f"worker-{assignment.index}",
            )
            if in_processes:
                worker, pipe = processes.spawn(pooled_worker.work, place, name)
            else:
                pipe, theirs = multiprocessing.Pipe()
                arguments = pooled_worker.work, place, theirs
                worker = threading.Thread(None, processes.serve, name, arguments, daemon=True)
                worker.start()
            self._workers.append(worker)
            self._pipes.append(pipe)

    def _share_memory(self) -> None:
        with processes.sharing_memory("the weights", "--parallel threads"):
            self._counters.cells.share_memory_()
            for assignment in self._assignments:
                for part in (assignment.network, assignment.target, assignment.optimizer):
                    if part is not None:
                        part.share_memory()

    def release(self) -> None:
        self._counters.set_limits(*self._run.next_due)
        for pipe in self._pipes:
            with contextlib.suppress(OSError):  # `supervise` finds and names a dead worker
                pipe.send(True)

    def supervise(self) -> None:
        """Log what the workers report until all have parked, or one has failed."""
        running = dict(enumerate(self._pipes))
        while running and time.monotonic() < self._deadline:
            if self._run.stop_requested:
                self._counters.set_limits(0)
            ready = multiprocessing.connection.wait(list(running.values()), _POLL_SECONDS)
            for index, pipe in list(running.items()):
                if (pipe in ready or self._has_ended(index)) and not self._receive(index):
                    del running[index]
        if self._failure:
            self._run.metrics.check()  # divergence, if that was the cause, is the better message
            raise RunError(self._failure)

    def _has_ended(self, index: int) -> bool:
        """A child of a dead worker may hold its pipe open."""
        return not self._workers[index].is_alive()

    def _receive(self, index: int) -> bool:
        """Handle one message. False once this worker will send no more."""
        pipe = self._pipes[index]
        try:
            message = pipe.recv() if pipe.poll() else None
        except (EOFError, OSError):
            message = None
        if isinstance(message, Observation):
            self._run.recent_states.states.append(Inputs.of(message, self._run.device))
            return True
        if isinstance(message, Report):
            self._run.step += message.steps
            for episode, columns in message.episodes:
                self._run.log_episode(episode, columns, index)
            self._run.metrics.add(message.weight, **message.metrics)
            self._run.log_if_due()
            return True
        if not isinstance(message, Parked) and self._failure is None:
            if isinstance(message, processes.Failed):
                self._failure = f"worker {index} failed: {message.description}"
            else:
                self._failure = f"worker {index} {processes.describe_death(self._workers[index])}"
            self._deadline = time.monotonic() + processes.PATIENCE_SECONDS
            self._counters.set_limits(0)
        return False

    def close(self) -> None:
        self._counters.set_limits(0)
        for pipe in self._pipes:
            with contextlib.suppress(OSError), pipe:
                pipe.send(False)
        processes.end(self._workers)
