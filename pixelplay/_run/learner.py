"""What a script hands to its `Run`, and evaluating it."""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch
from torch import nn

from pixelplay._compute.acceleration import plain_copy
from pixelplay._games.batch import Batch
from pixelplay._play.evaluation import play, play_at_random
from pixelplay._run.logs import Columns
from pixelplay._run.progress import EvaluationProgress
from pixelplay._run.replay_chunks import SlotLog
from pixelplay._settings.common import TrainingSettings
from pixelplay._system import ranks
from pixelplay._system.devices import seeded_rngs
from pixelplay._tensors import Choice, Inputs
from pixelplay._types import Episode, Step

CALIBRATION_STATES = 2000
_MOST_EVALUATION_ENVS = 10


@dataclass(kw_only=True)
class Learner:
    network: nn.Module  # such as one of `models.py`: it has a `spec`, and is a `Policy`
    make_games: Callable[[int, list[int]], Batch]  # (count, seed) -> a batch, for evaluation
    # The rest of a checkpoint: NumPy generators, and objects with `state_dict`.
    state: dict[str, Any] = field(default_factory=dict)
    target: nn.Module | None = (
        None  # a target network: saved too, and equal to the network at the start
    )
    replay: SlotLog | None = None
    columns: Columns = field(default_factory=Columns)
    schedules: Callable[[], dict[str, float]] = dict  # more values for a row of progress.csv
    probe: Callable[[], dict[str, float]] = dict  # more values for a row of evaluations.csv
    watch: Callable[[dict[str, Any]], None] | None = None  # is shown each row of progress.csv

    def copy_to_target(self) -> None:
        if self.target is not None:
            self.target.load_state_dict(self.network.state_dict())

    @property
    def _encoder(self) -> Any:
        return getattr(self.network, "encoder", None)

    @property
    def needs_calibration(self) -> bool:
        return getattr(self._encoder, "needs_calibration", False)

    def calibrate(self, observations: Inputs) -> None:
        """Fit the encoder's input to these observations or, under torchrun, to rank 0's."""
        self._encoder.calibrate(observations)
        ranks.copy_from_first(self.network.buffers())
        self.copy_to_target()

    @property
    def parts(self) -> dict[str, Any]:
        return self.state if self.target is None else self.state | {"target": self.target}


class _Stopped(Exception):
    pass


def evaluation_envs(settings: TrainingSettings) -> int:
    return min(settings.eval_episodes, _MOST_EVALUATION_ENVS)


def evaluate(
    learner: Learner,
    settings: TrainingSettings,
    seed: list[int],
    device: torch.device,
    stopping: Callable[[], bool],
) -> tuple[list[Episode], Counter[tuple[int, int]], dict[str, float]] | None:
    """The episodes, the steps taken with each (action, repeat), and the learner's own columns.

    None if asked to stop. The plain network plays, as it will when it is tested or loaded.
    """
    taken: Counter[tuple[int, int]] = Counter()
    progress = EvaluationProgress(settings.eval_episodes)

    def on_step(_: Inputs, __: Any, choice: Choice, step: Step, active: np.ndarray) -> None:
        if stopping():
            raise _Stopped
        actions, repeats = choice.arrays()
        if repeats is None:
            repeats = np.full(len(active), settings.frame_skip)
        taken.update(zip(actions[active].tolist(), repeats[active].tolist(), strict=True))
        progress.add(int(active.sum()), len(step.episodes))

    count, epsilon = settings.eval_episodes, getattr(settings, "eval_epsilon", 0.0)
    policy, was_training = plain_copy(learner.network, device), learner.network.training
    try:
        with (
            seeded_rngs(seed, device),
            learner.make_games(evaluation_envs(settings), seed) as games,
        ):
            learner.network.eval()
            episodes = play(policy, games, count, device, epsilon, False, on_step)
            return episodes, taken, learner.probe()
    except _Stopped:
        return None
    finally:
        learner.network.train(was_training)


def try_out(learner: Learner, steps: int) -> None:
    """Random play, so that the game's faults show now."""
    with learner.make_games(1, [0]) as games:
        play_at_random(games, steps)
