"""Finding run folders, and reducing each to the little that a report needs."""

import json
import math
import os
from collections.abc import Iterator
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import numpy as np

from pixelplay._errors import UsageError
from pixelplay._run import folder, source
from pixelplay._run.tables import Row, read_rows
from pixelplay._settings.files import read_mapping

FILE = "runs.json"
STRETCHES = 25  # a curve's points: training episodes averaged over equal stretches of steps
EVALUATION, TRAINING = "evaluation", "training"
_LAST_EPISODES = 10, 100  # the last tenth of a run's, but at least and at most this many


@dataclass(kw_only=True)
class Record:
    name: str
    script: str
    settings: dict[str, str]
    finished: bool
    step: int  # at which it was scored
    seconds: float
    score: float
    scored_by: str
    curve: list[list[float]]  # of step, seconds, score and, for option-critic, termination rate
    options: list[list[int]]  # for each, in the last episodes: times chosen, and steps
    actions: list[list[int]]  # of the last evaluation: action, repeat, count


def find(paths: list[Path]) -> tuple[list[Record], list[str]]:
    """The runs at or under `paths`, and the names of those that have no score yet."""
    records, left_out, seen = [], [], set()
    for path in paths:
        if path.is_file():
            records += _read_file(path)
            continue
        if not path.is_dir():
            raise UsageError(f"there is no folder {path}. Check the path.")
        folders = list(_run_folders(path, set()))
        if not folders:
            raise UsageError(f"{path} holds no run folder, which has a {folder.META}.")
        for run in (run for run in folders if run.resolve() not in seen):
            seen.add(run.resolve())
            if record := _read_run(run, str(run.relative_to(path.parent))):
                records.append(record)
            else:
                left_out.append(str(run))
    if not records:
        raise UsageError("none of those runs has finished an episode yet, so there is no score.")
    return records, left_out


def _run_folders(path: Path, visited: set[Path]) -> Iterator[Path]:
    if folder.holds_run(path):
        yield path
    elif path.resolve() not in visited and os.access(path, os.R_OK | os.X_OK):
        visited.add(path.resolve())  # links may form a loop
        for child in sorted(child for child in path.iterdir() if child.is_dir()):
            yield from _run_folders(child, visited)


def _numbers(path: Path, rows: list[Row], names: list[str]) -> np.ndarray:
    """[rows, names], with NaN for an empty cell."""
    table = np.empty((len(rows), len(names)))
    for column, name in enumerate(names):
        for index, row in enumerate(rows):
            try:
                table[index, column] = float(row[name] or "nan")
            except (KeyError, ValueError):
                found = repr(row[name]) if name in row else "no such column"
                raise UsageError(
                    f"{path}: expected a number in `{name}` at step {row['step']}, and found "
                    f"{found}. If a spreadsheet saved it, save it again with unformatted numbers."
                ) from None
    return table


def _read_table(run: Path, name: str, columns: list[str]) -> np.ndarray:
    path = run / f"{name}.csv"
    return _numbers(path, read_rows(path), ["step", *columns])


def _read_run(run: Path, name: str) -> Record | None:
    meta = folder.read_meta(run)
    texts = read_mapping(run / folder.CONFIG)
    settings = {key: ",".join(v) if isinstance(v, list) else str(v) for key, v in texts.items()}
    if not {"env", "seed"} <= settings.keys():
        raise UsageError(f"{run / folder.CONFIG} lacks env or seed, so it is not a run's settings.")
    files, own_script = source.recorded_source(meta), source.own_script(meta)
    if files:  # so that runs of an edited script are not taken for seeds of the original
        settings["source"] = " then ".join(
            "+".join(entry["sha256"][:8] for entry in version.values())
            for version in [*source.earlier_sources(meta), files]
        )
    count = int(settings["num_options"]) if settings.get("num_options", "").isdigit() else 0
    uses = [f"option_{option}_{what}" for option in range(count) for what in ("chosen", "steps")]
    own = ["termination_rate", *uses] if count else []
    episodes = _read_table(run, "episodes", ["seconds", "score", *own])
    episodes = episodes[np.isfinite(episodes[:, 2])]
    evaluations = _read_table(run, "evaluations", ["seconds", "mean"])
    evaluations = evaluations[np.isfinite(evaluations[:, 2])]
    last = episodes[-int(np.clip(len(episodes) // 10, *_LAST_EPISODES)) :]
    if len(evaluations):
        step, seconds, score = evaluations[-1]
    elif len(last):
        (step, seconds), score = last[-1, :2], last[:, 2].mean()
    else:
        return None
    actions = _read_table(run, "actions", ["action", "repeat", "count"])
    return Record(
        name=name,
        script=own_script.stem if own_script else meta["script"],
        settings=settings,
        finished=meta["finished"],
        step=int(step),
        seconds=float(seconds),
        score=float(score),
        scored_by=EVALUATION if len(evaluations) else TRAINING,
        curve=_curve(episodes[:, :4]),
        options=np.nansum(last[:, 4:], axis=0).astype(int).reshape(-1, 2).tolist(),
        actions=np.nan_to_num(actions[actions[:, 0] == step, 1:]).astype(int).tolist(),
    )


def _curve(episodes: np.ndarray) -> list[list[float]]:
    if not len(episodes):
        return []
    stretches = np.ceil(episodes[:, 0] / max(1, episodes[-1, 0]) * STRETCHES)
    points = []
    for stretch in np.unique(stretches):
        values = np.ma.masked_invalid(episodes[stretches == stretch]).mean(0).filled(math.nan)
        points.append([float(f"{value:.5g}") for value in values])
    return points


def write(records: list[Record], out: Path) -> None:
    """A line for each run, which `report.py` reads in place of the folders."""
    lines = [json.dumps(asdict(record), separators=(",", ":")) for record in records]
    (out / FILE).write_text("[\n" + ",\n".join(lines) + "\n]\n", encoding="utf-8")


def _read_file(path: Path) -> list[Record]:
    try:
        return [_checked(Record(**entry)) for entry in json.loads(path.read_bytes())]
    except (OSError, ValueError, TypeError, KeyError, AttributeError, RecursionError):
        raise UsageError(f"{path} is neither a folder nor the {FILE} of a report.") from None


def _checked(record: Record) -> Record:
    settings: dict[str, Any] = {"env": record.settings["env"], "seed": record.settings["seed"]}
    record.settings = {key: str(value) for key, value in (settings | record.settings).items()}
    record.step, record.seconds, record.score = (
        int(record.step),
        float(record.seconds),
        float(record.score),
    )
    return record
