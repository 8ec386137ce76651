"""What a report needs of a run, and the file that keeps that in place of the run's folder."""

import json
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from pixelplay._catalog.arguments import parse_pairs, spelt
from pixelplay._errors import UsageError
from pixelplay._settings.migration import migrated

FILE = "runs.json"
STRETCHES = 25  # a curve's points: training episodes averaged over equal stretches of steps
EVALUATION, TRAINING = "evaluation", "training"
STEP, SECONDS, SCORE, TERMINATION = range(4)  # the columns of a curve
ARGUMENT = "env_kwargs."  # begins the name of each of a game's arguments
_ROLES = "script", "network"


@dataclass(kw_only=True)
class Record:
    name: str
    script: str
    settings: dict[str, str]  # one that a resume changed reads "OLD then NEW"
    finished: bool
    step: int  # at which it was scored
    seconds: float
    score: float
    scored_by: str
    curve: list[list[float]]  # of step, seconds, score and, for option-critic, termination rate
    options: list[list[int]]  # for each, in the last episodes: times chosen, and steps
    actions: list[list[int]]  # of the last evaluation: action, repeat, count
    evaluations: list[list[float]] = field(default_factory=list)  # step, seconds, score
    held_out: dict[str, list[list[float]]] = field(default_factory=dict)  # likewise, by game
    held_out_versions: dict[str, str] = field(default_factory=dict)  # hashes of their files
    metrics: dict[str, list[list[float]]] = field(default_factory=dict)  # step, seconds, value
    # By a number of steps: step, seconds, and the training episodes' mean over so many before it.
    means: dict[str, list[list[float]]] = field(default_factory=dict)
    # For each version that trained it, by role: the hashes of a file and of its syntax tree.
    code: list[dict[str, list[str]]] = field(default_factory=list)
    commit: str = ""
    kernels: str = ""  # their sizes and the screen's, if a checkpoint told them
    warnings: list[str] = field(default_factory=list)  # that the run itself gave
    notes: list[str] = field(default_factory=list)  # what follows the run's name in a warning


def as_text(settings: dict[str, Any]) -> dict[str, str]:
    """Each of the game's arguments is a setting. An old run has the kernels that it had."""
    settings = migrated(settings, ["widen_kernels", "wrapper"])
    arguments = parse_pairs(
        pairs if isinstance(pairs := settings.pop("env_kwargs", []), list) else []
    )
    settings |= {ARGUMENT + key: spelt(value) for key, value in arguments.items()}
    return {key: text_of(value) for key, value in settings.items()}


def text_of(value: Any) -> str:
    if isinstance(value, list | tuple):
        return ",".join(map(str, value))
    return (
        "null" if value is None else str(value).lower() if isinstance(value, bool) else str(value)
    )


def write(records: list[Record], out: Path) -> None:
    """A line for each run, which `report.py` reads in place of the folders."""
    lines = [json.dumps(asdict(record), separators=(",", ":")) for record in records]
    (out / FILE).write_text("[\n" + ",\n".join(lines) + "\n]\n", encoding="utf-8")


def read(path: Path) -> list[Record]:
    try:
        return [_checked(Record(**entry)) for entry in json.loads(path.read_bytes())]
    except (OSError, ValueError, TypeError, KeyError, AttributeError, RecursionError):
        raise UsageError(f"{path} is neither a folder nor the {FILE} of a report.") from None


def _checked(record: Record) -> Record:
    settings: dict[str, Any] = {"env": record.settings["env"], "seed": record.settings["seed"]}
    record.settings = as_text(settings | record.settings)
    record.step, record.seconds = int(record.step), float(record.seconds)
    record.score = float(record.score)
    if record.scored_by not in (EVALUATION, TRAINING):
        raise ValueError(record.scored_by)
    if not record.code and "source" in record.settings:  # as docs/data has it
        record.code = [
            {role: [digest, ""] for role, digest in zip(_ROLES, text.split("+"), strict=False)}
            for text in record.settings["source"].split(" then ")
        ]
    return record
