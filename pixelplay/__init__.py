"""What the training scripts stand on. These names are public; the modules behind them are not."""

from pixelplay import scripts
from pixelplay._agent.agent import Agent
from pixelplay._agent.loading import load
from pixelplay._compute.optimizers import Optimizer
from pixelplay._compute.schedules import crossed, exponential, linear
from pixelplay._errors import RunError, UsageError
from pixelplay._from_python import Result, train
from pixelplay._games.actor import Actor, Turn
from pixelplay._games.tensor_games import TensorGames
from pixelplay._launch import launch
from pixelplay._run.learner import Learner
from pixelplay._run.logs import Columns
from pixelplay._run.run import Run
from pixelplay._settings.common import (
    GameSettings,
    NetworkSettings,
    TrainingSettings,
    WorkerSettings,
)
from pixelplay._settings.fields import PIXEL_FAMILIES, setting
from pixelplay._system.console import warn
from pixelplay._system.devices import has_room
from pixelplay._system.machine import require_memory
from pixelplay._system.user_code import user_function
from pixelplay._tensors import ILLEGAL, Choice, Inputs, TensorStep, upload
from pixelplay._types import (
    Environment,
    Episode,
    GameInfo,
    GameSpec,
    Observation,
    Outcome,
    Resolution,
    Step,
)
from pixelplay._version import __version__
from pixelplay._workers.pool import run_workers
from pixelplay._workers.worker import Worker

__all__ = [
    "ILLEGAL",
    "PIXEL_FAMILIES",
    "Actor",
    "Agent",
    "Choice",
    "Columns",
    "Environment",
    "Episode",
    "GameInfo",
    "GameSettings",
    "GameSpec",
    "Inputs",
    "Learner",
    "NetworkSettings",
    "Observation",
    "Optimizer",
    "Outcome",
    "Resolution",
    "Result",
    "Run",
    "RunError",
    "Step",
    "TensorGames",
    "TensorStep",
    "TrainingSettings",
    "Turn",
    "UsageError",
    "Worker",
    "WorkerSettings",
    "__version__",
    "crossed",
    "exponential",
    "has_room",
    "launch",
    "linear",
    "load",
    "require_memory",
    "run_workers",
    "scripts",
    "setting",
    "train",
    "upload",
    "user_function",
    "warn",
]
