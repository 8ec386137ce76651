"""What a script's worker function is handed, and the kind that runs in the main thread."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from pixelplay._compute.optimizers import Optimizer
from pixelplay._compute.schedules import learning_rate
from pixelplay._run.run import Run
from pixelplay._settings.common import WorkerSettings
from pixelplay._system import ranks
from pixelplay._system.devices import seed_rngs
from pixelplay._tensors import Inputs, TensorStep

Scalars = dict[str, Any]
LossFunction = Callable[[Any, Any, Any], tuple[Tensor, dict[str, Tensor]]]
EpisodeColumns = Callable[[int], dict[str, float]]


@dataclass
class Assignment:
    """All that a worker starts from. For a process, the tensors in it are shared memory."""

    index: int
    function: Callable[[Any, "Worker"], None]
    settings: WorkerSettings
    network: Any
    optimizer: Optimizer
    target: Any
    games_seed: list[int]
    rng_seed: list[int] | None  # for the first worker of a process, whose threads share its RNGs


class Worker(ABC):
    """A worker function's loop is `while worker.keeps_going():`, then one rollout.

    It calls `played` after each step of its games, and `learn` for each update.
    """

    def __init__(self, assignment: Assignment) -> None:
        self.index = assignment.index
        self.rank = ranks.index()  # under torchrun, where every `index` is 0
        self.games_seed = assignment.games_seed
        self.network = assignment.network
        self.target = assignment.target  # the shared target network, if there is one
        self.device = next(self.network.parameters()).device
        self._assignment = assignment
        if assignment.rng_seed:
            seed_rngs(assignment.rng_seed, self.device)
        self._rollout_steps = 0

    @property
    @abstractmethod
    def step(self) -> int:
        """Of the whole run, over all workers."""

    @property
    @abstractmethod
    def episodes(self) -> int:
        """Of the whole run, over all workers."""

    @property
    def seen(self) -> tuple[int, int]:
        """As `Run.seen`."""
        return self.step, self.episodes

    @abstractmethod
    def keeps_going(self) -> bool:
        """Wait out any checkpoint or evaluation, then copy the shared weights."""

    @abstractmethod
    def copy_shared_weights(self) -> None:
        """Catch up with the updates made since the last copy."""

    @abstractmethod
    def played(self, step: TensorStep, columns: EpisodeColumns | None = None) -> None:
        """Count a step of every environment. `columns(env)` adds to a finished episode's row."""

    @abstractmethod
    def _learn(self, loss_function: LossFunction, batch: Any, extra: Scalars) -> None:
        """Update the shared weights, and log."""

    def copy_to_target(self) -> None:
        self.target.load_state_dict(self._assignment.network.state_dict())

    def choose(self, inputs: Inputs, state: Any, epsilon: float | Tensor = 0.0) -> Any:
        """The network's `Choice`, with no gradient. A GPU replays it as a graph."""
        with torch.no_grad():
            return self.network.choose(inputs, state, epsilon)

    def learn(self, loss_function: LossFunction, batch: Any, **metrics: Any) -> None:
        """Step the shared weights down `loss_function(network, batch, settings)`: (loss, metrics).

        `batch` is a named tuple of tensors and floats. It must hold all that varies, because a GPU
        replays the function as a graph. The network is in training mode for this alone.
        """
        self._learn(loss_function, batch, metrics)

    def _gradients(self, loss_function: LossFunction, batch: Any) -> tuple[Any, Scalars]:
        loss, metrics = loss_function(self.network.train(), batch, self._assignment.settings)
        self.network.eval()
        gradients = self._assignment.optimizer.gradients(loss, list(self.network.parameters()))
        return gradients, metrics | {"loss": loss}

    @property
    def _lr(self) -> float:
        return learning_rate(self._assignment.settings, self.step)


class SoleWorker(Worker):
    """The only worker of its process, which it does not share with a parent.

    Nothing is copied, and on a GPU nothing is read back but the actions.
    """

    def __init__(self, assignment: Assignment, run: Run) -> None:
        super().__init__(assignment)
        self._run = run
        self._updates: dict[LossFunction, Callable[[Any, float], Scalars]] = {}
        self._choose = run.captured(super().choose)

    def choose(self, inputs: Inputs, state: Any, epsilon: float | Tensor = 0.0) -> Any:
        return self._choose(inputs, state, epsilon)

    @property
    def step(self) -> int:
        return self._run.step

    @property
    def episodes(self) -> int:
        return self._run.episodes

    @property
    def seen(self) -> tuple[int, int]:
        return self._run.seen

    def keeps_going(self) -> bool:
        self._rollout_steps = 0
        return self._run.keeps_going()

    def copy_shared_weights(self) -> None:
        """Its weights are the shared ones."""

    def played(self, step: TensorStep, columns: EpisodeColumns | None = None) -> None:
        self._rollout_steps += len(step.rewards)
        self._run.played(step, columns)

    def _learn(self, loss_function: LossFunction, batch: Any, extra: Scalars) -> None:
        optimizer = self._assignment.optimizer

        def update(batch: Any, lr: float) -> Scalars:
            gradients, metrics = self._gradients(loss_function, batch)
            return metrics | {"grad_norm": optimizer.apply(gradients, lr)}

        if loss_function not in self._updates:
            self._updates[loss_function] = self._run.captured(update, optimizer)
        metrics = self._updates[loss_function](batch, self._lr)
        self._run.metrics.add(max(1, self._rollout_steps), **metrics, **extra, staleness=0)
