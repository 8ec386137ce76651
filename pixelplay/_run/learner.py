"""What a script hands to its `Run`."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from torch import nn

from pixelplay._games.batch import Batch
from pixelplay._play.evaluation import play_at_random
from pixelplay._run.logs import Columns
from pixelplay._run.replay_chunks import SlotLog
from pixelplay._system import ranks
from pixelplay._tensors import Inputs

CALIBRATION_STATES = 2000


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


def try_out(learner: Learner, steps: int) -> None:
    """Random play, so that the game's faults show now."""
    with learner.make_games(1, [0]) as games:
        play_at_random(games, steps)
