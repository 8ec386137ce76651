"""The parent's side of the runtime: it starts the workers, and alone writes logs and checkpoints.

Workers run freely up to the next step at which something is due, and park there between
rollouts. A checkpoint or evaluation therefore sees weights, statistics and counts that agree.
"""

import contextlib
import multiprocessing
import multiprocessing.connection
import multiprocessing.resource_tracker
import signal
import threading
import time
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import torch.multiprocessing

from pixelplay._compute.machine import allowed_cores
from pixelplay._compute.optimizers import Optimizer
from pixelplay._errors import RunError
from pixelplay._games.base import Observation
from pixelplay._run.run import Learner, Run
from pixelplay._run.stopping import STOP_SIGNALS
from pixelplay._settings.common import WorkerSettings
from pixelplay._workers.board import Board, Failed, Parked, Report
from pixelplay._workers.worker import Assignment, Worker, run_in_process, run_in_thread

_POLL_SECONDS = 0.02
_PATIENCE_SECONDS = 4  # for the others to park after a failure, and again for all to end
_CALIBRATION_STEPS = 2000


def run_workers(run: Run, learner: Learner, function: Callable[[Any, Worker], None]) -> None:
    """Train `learner.network` by running `function(settings, worker)` in every worker.

    The optimiser and the workers' random streams are made, and added to the checkpoint, here.
    """
    settings, network = run.settings, learner.network
    assert isinstance(settings, WorkerSettings)
    assert settings.workers is not None
    indices = range(settings.workers)
    optimizers = [
        Optimizer(network.parameters(), settings)
        for _ in (indices[:1] if settings.shared_statistics else indices)
    ]
    rngs = [np.random.default_rng([*run.seed("agent"), index + 1]) for index in indices]
    learner.state |= {f"optimizer-{index}": part for index, part in enumerate(optimizers)}
    learner.state |= {f"rng-{index}": rng for index, rng in enumerate(rngs)}
    learner.columns = learner.columns._replace(progress=(*learner.columns.progress, "staleness"))

    with run.start(learner):
        if network.encoder.needs_calibration:
            _calibrate(run, learner, rngs[0])
        if not run.keeps_going():
            return
        board = Board(settings.workers, run.step, run.episodes)
        processes = settings.uses_processes(run.device)
        if processes:
            _share(board, [network, learner.target, *optimizers])
        threads = 1 if processes else min(8, max(1, allowed_cores() // settings.workers))
        lock = contextlib.nullcontext() if processes else threading.Lock()
        assignments = [
            Assignment(
                index=index,
                function=function,
                settings=settings,
                network=network,
                optimizer=optimizers[index % len(optimizers)],
                target=learner.target,
                board=board,
                rng=rngs[index],
                games_seed=[*run.seed("games"), index + 1],
                threads=settings.threads or threads,
                update_lock=lock,
            )
            for index in indices
        ]
        with contextlib.closing(_Pool(run, board, rngs)) as pool:
            pool.start(assignments, processes)
            pool.supervise()
            while run.keeps_going():
                pool.release()
                pool.supervise()


def _calibrate(run: Run, learner: Learner, rng: np.random.Generator) -> None:
    """Measure the input on random play, which counts as steps of the run like any other."""
    seen = []
    with learner.make_games(1, run.seed("games")) as games:
        for _ in range(min(_CALIBRATION_STEPS, 1 + run.settings.steps // 10)):
            step = games.step(rng.integers(games.spec.num_actions, size=1))
            seen.append(step.observation)
            run.step += 1
            for episode in step.episodes:
                run.log_episode(episode, {})
    learner.network.encoder.calibrate(Observation.concatenate(seen))
    learner.copy_to_target()


def _share(board: Board, parts: list[Any]) -> None:
    try:
        board.cells.share_memory_()
        for part in parts:
            if part is not None:
                part.share_memory()
    except RuntimeError as error:
        raise RunError(
            f"the weights do not fit in shared memory ({error}). Enlarge /dev/shm "
            "(Docker: --shm-size 1g), or use --parallel threads."
        ) from None


@contextlib.contextmanager
def _signals_held() -> Iterator[None]:
    """A child inherits the mask, and so survives a Ctrl-C that comes while it is importing."""
    if not hasattr(signal, "pthread_sigmask"):
        yield
        return
    multiprocessing.resource_tracker.ensure_running()  # starting it would undo the mask
    previous = signal.pthread_sigmask(signal.SIG_BLOCK, STOP_SIGNALS)
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, previous)


class _Pool:
    def __init__(self, run: Run, board: Board, rngs: list[np.random.Generator]) -> None:
        self._run, self._board, self._rngs = run, board, rngs
        self._workers: list[Any] = []
        self._pipes: list[Any] = []
        self._failure: str | None = None
        self._deadline = float("inf")

    def start(self, assignments: list[Assignment], processes: bool) -> None:
        self._board.set_limits(self._run.next_due_step, self._run.settings.episodes)
        context = torch.multiprocessing.get_context("spawn")
        for assignment in assignments:
            ours, theirs = multiprocessing.Pipe()
            name, arguments = f"worker-{assignment.index}", (assignment, theirs)
            worker: Any
            if processes:
                # Not a daemon, because a user's game may start processes of its own.
                worker = context.Process(target=run_in_process, args=arguments, name=name)
                with _signals_held():
                    worker.start()
                theirs.close()  # so that the worker's death closes the pipe
            else:
                worker = threading.Thread(None, run_in_thread, name, arguments, daemon=True)
                worker.start()
            self._workers.append(worker)
            self._pipes.append(ours)

    def release(self) -> None:
        self._board.set_limits(self._run.next_due_step, self._run.settings.episodes)
        for pipe in self._pipes:
            with contextlib.suppress(OSError):  # `supervise` finds and names a dead worker
                pipe.send(True)

    def supervise(self) -> None:
        """Log what the workers report until all have parked, or one has failed."""
        running = dict(enumerate(self._pipes))
        while running and time.monotonic() < self._deadline:
            if self._run.stop_requested:
                self._board.set_limits(0)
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
        if isinstance(message, Report):
            self._run.step += message.steps
            for episode, columns in message.episodes:
                self._run.log_episode(episode, columns, index)
            self._run.metrics.add(message.weight, **message.metrics)
            self._run.log_if_due()
            return True
        if isinstance(message, Parked):
            self._rngs[index].bit_generator.state = message.rng_state
        elif self._failure is None:
            why = f"failed: {message.description}" if isinstance(message, Failed) else None
            self._failure = f"worker {index} {why or self._describe_death(index)}"
            self._deadline = time.monotonic() + _PATIENCE_SECONDS
            self._board.set_limits(0)
        return False

    def _describe_death(self, index: int) -> str:
        worker = self._workers[index]
        worker.join(1)
        code = getattr(worker, "exitcode", None) or 0
        if code == -signal.SIGKILL:
            return "was killed (SIGKILL), as happens when memory runs out."
        return f"died of signal {-code}." if code < 0 else f"ended early, with status {code}."

    def close(self) -> None:
        self._board.set_limits(0)
        for pipe in self._pipes:
            with contextlib.suppress(OSError), pipe:
                pipe.send(False)
        deadline = time.monotonic() + _PATIENCE_SECONDS
        for worker in self._workers:
            worker.join(max(0, deadline - time.monotonic()))
            if worker.is_alive() and hasattr(worker, "kill"):
                worker.kill()
                worker.join()
