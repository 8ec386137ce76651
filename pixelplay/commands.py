"""What the commands beside the trainers stand on: their flags, their exit status, their work."""

from pixelplay._agent.loading import protocol_of
from pixelplay._errors import exit_status
from pixelplay._paths import writable_file
from pixelplay._report.writing import write_report
from pixelplay._settings.flags import Parser, PlainParser, whole_number
from pixelplay._settings.presets import TRAINING_SCRIPTS
from pixelplay._sweep.running import run_search, run_sweep
from pixelplay._sweep.slurm import Request as SlurmRequest
from pixelplay._sweep.slurm import sbatch_options
from pixelplay._system.devices import tune_process

__all__ = [
    "TRAINING_SCRIPTS",
    "Parser",
    "PlainParser",
    "SlurmRequest",
    "exit_status",
    "protocol_of",
    "run_search",
    "run_sweep",
    "sbatch_options",
    "tune_process",
    "whole_number",
    "writable_file",
    "write_report",
]
