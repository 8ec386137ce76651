"""A copy of a run's settings and logs on Weights & Biases. The run folder stays the record."""

import importlib.util
from pathlib import Path
from typing import Any

from pixelplay._errors import UsageError
from pixelplay._settings.common import TrainingSettings
from pixelplay._settings.fields import recorded


def require_wandb() -> None:
    if not importlib.util.find_spec("wandb"):
        raise UsageError("--wandb needs the wandb extra: pip install wandb")


class WandbLogger:
    def __init__(self, settings: TrainingSettings, run_dir: Path, run_id: str) -> None:
        import wandb  # an extra

        try:
            self._run = wandb.init(
                project=settings.wandb,
                id=run_id,
                resume="allow",
                name="/".join(run_dir.resolve().parts[-2:]),
                dir=run_dir,
                config=recorded(settings),
                allow_val_change=True,
                settings=wandb.Settings(console="off", quiet=True),
            )
        except wandb.Error as error:
            raise UsageError(
                f"--wandb could not start: {error} Mend that, or set WANDB_MODE=offline, and "
                "repeat the command with --resume-if-exists."
            ) from None
        # Its own count of rows cannot go back, as a resume's steps may.
        self._run.define_metric("*", step_metric="step")

    def write(self, step: int, numbers: dict[str, Any]) -> None:
        self._run.log({"step": step} | numbers)

    def close(self) -> None:
        self._run.finish()
