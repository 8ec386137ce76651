"""What a script hands to its `Run`, and evaluating it."""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from pixelplay._compute import ranks
from pixelplay._games.base import Episode, Observation, Step
from pixelplay._play.evaluation import Decision, play
from pixelplay._run.logs import Columns
from pixelplay._run.replay_chunks import SlotLog
from pixelplay._settings.common import TrainingSettings

_MOST_EVALUATION_ENVS = 10


@dataclass(kw_only=True)
class Learner:
    network: Any  # from `models.build`
    make_games: Callable[[int, list[int]], Any]  # (count, seed) -> a batch, for evaluation
    # The rest of a checkpoint: NumPy generators, and objects with `state_dict`.
    state: dict[str, Any] = field(default_factory=dict)
    target: Any = None  # a target network: saved too, and equal to the network at the start
    replay: SlotLog | None = None
    columns: Columns = field(default_factory=Columns)
    schedules: Callable[[], dict[str, float]] = dict  # more values for a row of progress.csv
    probe: Callable[[], dict[str, float]] = dict  # more values for a row of evaluations.csv
    watch: Callable[[dict[str, Any]], None] | None = None  # is shown each row of progress.csv

    def copy_to_target(self) -> None:
        if self.target is not None:
            self.target.load_state_dict(self.network.state_dict())

    def calibrate(self, observations: Observation) -> None:
        """Fit the encoder's input to these observations or, under torchrun, to rank 0's."""
        self.network.encoder.calibrate(observations)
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
    learner: Learner, settings: TrainingSettings, seed: list[int], stopping: Callable[[], bool]
) -> tuple[list[Episode], Counter[tuple[int, int]]] | None:
    """The episodes, and the steps taken with each (action, repeat). None if asked to stop."""
    taken: Counter[tuple[int, int]] = Counter()

    def on_step(_: Observation, decision: Decision, __: Step, active: np.ndarray) -> None:
        if stopping():
            raise _Stopped
        repeats = decision.repeats
        if repeats is None:
            repeats = np.full(len(active), settings.frame_skip)
        taken.update(zip(decision.actions[active].tolist(), repeats[active].tolist(), strict=True))

    count, epsilon = settings.eval_episodes, getattr(settings, "eval_epsilon", 0.0)
    try:
        with learner.make_games(evaluation_envs(settings), seed) as games:
            rng = np.random.default_rng(seed)
            return play(learner.network, games, count, rng, epsilon, on_step=on_step), taken
    except _Stopped:
        return None
