"""What the training scripts stand on. These names are public; the modules behind them are not."""

from pixelplay._compute.device_array import DeviceArray, has_room
from pixelplay._compute.devices import to_device
from pixelplay._compute.layers import Conv2d, Linear, recording_outputs
from pixelplay._compute.machine import require_memory
from pixelplay._compute.optimizers import Optimizer
from pixelplay._compute.schedules import TargetClock, exploration, linear
from pixelplay._errors import RunError, UsageError
from pixelplay._games.base import (
    Environment,
    Episode,
    GameInfo,
    GameSpec,
    Observation,
    Outcome,
    Step,
)
from pixelplay._launch import launch
from pixelplay._play.evaluation import Decision
from pixelplay._play.exploring import Explorer
from pixelplay._run.console import warn
from pixelplay._run.learner import Learner
from pixelplay._run.logs import Columns
from pixelplay._run.metrics import EpisodeValues
from pixelplay._run.option_use import CollapseWatch, OptionUse
from pixelplay._run.run import Run
from pixelplay._settings.common import (
    PIXEL_FAMILIES,
    ActorCriticSettings,
    GameSettings,
    MemorySettings,
    NetworkSettings,
    QLearningSettings,
    RepeatSettings,
    TrainingSettings,
    WorkerSettings,
)
from pixelplay._settings.fields import Resolution, setting
from pixelplay._version import __version__
from pixelplay._workers.pool import run_workers
from pixelplay._workers.rollout import Rollout
from pixelplay._workers.worker import Worker

__all__ = [
    "PIXEL_FAMILIES",
    "ActorCriticSettings",
    "CollapseWatch",
    "Columns",
    "Conv2d",
    "Decision",
    "DeviceArray",
    "Environment",
    "Episode",
    "EpisodeValues",
    "Explorer",
    "GameInfo",
    "GameSettings",
    "GameSpec",
    "Learner",
    "Linear",
    "MemorySettings",
    "NetworkSettings",
    "Observation",
    "Optimizer",
    "OptionUse",
    "Outcome",
    "QLearningSettings",
    "RepeatSettings",
    "Resolution",
    "Rollout",
    "Run",
    "RunError",
    "Step",
    "TargetClock",
    "TrainingSettings",
    "UsageError",
    "Worker",
    "WorkerSettings",
    "__version__",
    "exploration",
    "has_room",
    "launch",
    "linear",
    "recording_outputs",
    "require_memory",
    "run_workers",
    "setting",
    "to_device",
    "warn",
]
