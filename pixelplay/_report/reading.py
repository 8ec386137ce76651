"""Finding run folders, and reducing each to a record."""

import array
import math
import os
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from pixelplay._errors import UsageError, suggestion
from pixelplay._report import kernels, measures, records
from pixelplay._report.labels import INCIDENTAL, SCORED_BENEATH
from pixelplay._report.records import EVALUATION, STRETCHES, TRAINING, Record, text_of
from pixelplay._run import folder, source
from pixelplay._run.tables import each_row, read_rows
from pixelplay._settings.files import read_mapping

_LAST_EPISODES = 10, 100  # the last tenth of a run's, but at least and at most this many
_LOGS = ("progress", "episodes", "evaluations")  # in which a metric is looked for, in turn


def find(
    paths: list[Path], metrics: Sequence[str], windows: set[int]
) -> tuple[list[Record], list[str]]:
    """The runs at or under `paths`, and a sentence for each that is left out.

    Training episodes are averaged over each of the `windows`, which are in steps.
    """
    notes: list[str] = []
    found, seen = [], set()
    for path in paths:
        if path.is_file():
            found += records.read(path)
            continue
        if not path.is_dir():
            raise UsageError(f"there is no folder {path}. Check the path.")
        told = len(notes)
        folders = list(_run_folders(path, set(), notes))
        if _is_in_a_trial(path):
            notes.append(
                f"{path} is from a search's trial, which was picked or pruned by its score."
            )
        if not folders and len(notes) == told:
            raise UsageError(f"{path} holds no run folder, which has a {folder.META}.")
        for run in (run for run in folders if run.resolve() not in seen):
            seen.add(run.resolve())
            try:
                meta = folder.read_meta(run)
                settings = _settings(run, meta)
            except UsageError as problem:
                notes.append(f"{problem} It is left out.")
                continue
            name = str(run.relative_to(path.parent))
            if record := _read_run(run, name, meta, settings, metrics, windows):
                found.append(record)
            else:
                notes.append(f"{run} has no finished episode yet, and is left out.")
    if not found:
        raise UsageError(f"none of those runs has a score. {notes[0] if notes else ''}".strip())
    for name in (name for name in metrics if not any(name in run.metrics for run in found)):
        logged = {column for run in seen for log in _LOGS for column in _columns(run, log)}
        logged |= {column for run in found for column in run.metrics}
        raise UsageError(f"--metric: no run has logged {name}.{suggestion(name, logged)}")
    return found, notes


def _is_a_search(path: Path) -> bool:
    parts = ("fresh", "logs", "trial-1")
    return os.path.isfile(path / "trials.json") and any(os.path.isdir(path / p) for p in parts)


def _is_in_a_trial(path: Path) -> bool:
    above = (path.resolve(), *path.resolve().parents)
    return any(re.fullmatch(r"trial-\d+", p.name) and _is_a_search(p.parent) for p in above)


def _run_folders(path: Path, visited: set[Path], notes: list[str]) -> Iterator[Path]:
    # One that has lost a file is still named.
    if (
        sum(os.path.isfile(path / name) for name in (folder.CONFIG, folder.META, "episodes.csv"))
        > 1
    ):
        yield path
    elif _is_a_search(path):
        if fresh := list(_run_folders(path / "fresh", visited, notes)):
            notes.append(f"{path} is a search, whose winner is flattered. Only its fresh/ is read.")
        else:
            notes.append(
                f"{path} is a search with no fresh seeds yet, and its trials are not results. "
                "Repeat its sweep.py command to finish it."
            )
        yield from fresh
    elif path.resolve() not in visited and os.access(path, os.R_OK | os.X_OK):
        visited.add(path.resolve())  # links may form a loop
        for child in sorted(child for child in path.iterdir() if child.is_dir()):
            yield from _run_folders(child, visited, notes)


def _about(step: int) -> int:
    """To two digits, since seeds do not stop at exactly one step."""
    return round(float(f"{step:.2g}"))


def _settings(run: Path, meta: dict[str, Any]) -> dict[str, str]:
    """With what else makes it another experiment: its game, its parent, and changes on the way."""
    settings = records.as_text(read_mapping(run / folder.CONFIG))
    if not {"env", "seed"} <= settings.keys():
        raise UsageError(f"{run / folder.CONFIG} lacks env or seed, so it is not a run's settings.")
    game = meta["game"] if isinstance(meta.get("game"), dict) else {}
    if game.get(SCORED_BENEATH) or any(name == SCORED_BENEATH for name, *_ in _changes(meta)):
        settings[SCORED_BENEATH] = text_of(game.get(SCORED_BENEATH))
    for name, change, step in reversed(list(_changes(meta))):
        before = f"{text_of(change['from'])} to step {_about(step)}"
        settings[name] = f"{before} then {settings.get(name, 'unrecorded')}"
    if game.get("files"):
        earlier = (resume.get("changed", {}).get("files") for resume in meta["resumes"])
        settings["game_files"] = " then ".join(
            "+".join(sorted(str(digest)[:8] for digest in version.values()))
            for version in [*(change["from"] for change in earlier if change), game["files"]]
        )
    if code := _code(meta):  # for a reader of runs.json; edits.py names it among the other runs
        settings["source"] = " then ".join(files.get("script", [""])[0] for files in code)
    if isinstance(parent := meta.get("parent"), dict):
        # A sweep's runs may each start from their own game's and seed's run of an earlier sweep.
        own = {f"seed-{settings['seed']}": "SEED", settings["env"].replace(":", "-"): "GAME"}
        place = Path(*(own.get(part, part) for part in Path(str(parent.get("run"))).parts))
        is_best = settings.get("init_checkpoint") == "best"
        settings["parent"] = f"{place}@{'best' if is_best else _about(parent.get('step', 0))}"
        settings["init_from"] = "null"  # which the parent says better
    return settings


def _code(meta: dict[str, Any]) -> list[dict[str, list[str]]]:
    latest = source.recorded_source(meta)
    return [
        {role: [entry["sha256"][:8], entry.get("code", "")[:8]] for role, entry in files.items()}
        for files in ([*source.earlier_sources(meta), latest] if latest else [])
    ]


def _changes(meta: dict[str, Any]) -> Iterator[tuple[str, dict[str, Any], int]]:
    """Of the settings that bear on learning, each with the step at which it was made."""
    for resume in (resume for resume in meta["resumes"] if resume.get("step")):
        for name, change in resume.get("changed", {}).items():
            if name not in (*INCIDENTAL, "steps", "episodes", "source", "files", "eval_epsilon"):
                yield name, change, resume["step"]


def _columns(run: Path, log: str) -> list[str]:
    return list(next(each_row(run / f"{log}.csv"), {}))


def _read_table(run: Path, log: str, columns: list[str]) -> np.ndarray:
    """[rows, step and columns] in the order of the steps, with NaN for an empty cell."""
    path, names, numbers = run / f"{log}.csv", ["step", *columns], array.array("d")
    for row in each_row(path):
        for name in names:
            try:
                numbers.append(float(row[name] or "nan"))
            except (KeyError, ValueError):
                found = repr(row[name]) if name in row else "no such column"
                raise UsageError(
                    f"{path}: expected a number in `{name}` at step {row['step']}, and found "
                    f"{found}. If a spreadsheet saved it, save it again with unformatted numbers."
                ) from None
    table = np.asarray(numbers).reshape(-1, len(names))
    is_sorted = (np.diff(table[:, 0]) >= 0).all()
    return table if is_sorted else table[table[:, 0].argsort(kind="stable")]


def _timed(run: Path, log: str, *columns: str) -> np.ndarray:
    """[rows, step, seconds and columns], of the rows that have a number in the first column."""
    table = _read_table(run, log, ["seconds", *columns])
    finite = np.isfinite(table[:, 2])
    return table if finite.all() else table[finite]


def _read_run(
    run: Path,
    name: str,
    meta: dict[str, Any],
    settings: dict[str, str],
    metrics: Sequence[str],
    windows: set[int],
) -> Record | None:
    count = int(settings["num_options"]) if settings.get("num_options", "").isdigit() else 0
    uses = [f"option_{option}_{what}" for option in range(count) for what in ("chosen", "steps")]
    episodes = _timed(run, "episodes", "score", *(["termination_rate", *uses] if count else []))
    evaluations = _timed(run, "evaluations", "mean")
    if not (len(episodes) or len(evaluations)):
        return None
    stamps = episodes[-1:, :2], evaluations[-1:, :2], _read_table(run, "progress", ["seconds"])
    end = np.concatenate(stamps).max(0)

    notes = [
        f"had its {key} changed from {text_of(change['from'])} to {text_of(change['to'])} at step "
        f"{step:,}, and is kept apart from the runs that did not."
        for key, change, step in _changes(meta)
    ]
    last = episodes[-int(np.clip(len(episodes) // 10, *_LAST_EPISODES)) :]
    # A run that went on without evaluations is no longer the agent that was evaluated.
    has_no_more = meta["finished"] or settings.get("eval_every") == "0"
    is_stale = len(evaluations) and has_no_more and evaluations[-1, 0] < end[0]
    is_evaluated = len(evaluations) and not (is_stale and len(last))
    if is_stale:
        notes.append(f"was last evaluated at step {evaluations[-1, 0]:,.0f}, of {end[0]:,.0f}.")
    step, seconds, score = evaluations[-1] if is_evaluated else (*end, last[:, 2].mean())
    actions = _read_table(run, "actions", ["action", "repeat", "count"])
    own_script, warnings = source.own_script(meta), meta.get("warnings")
    return Record(
        name=name,
        script=own_script.stem if own_script else meta["script"],
        settings=settings,
        finished=meta["finished"],
        step=int(step),
        seconds=float(seconds),
        score=float(score),
        scored_by=EVALUATION if is_evaluated else TRAINING,
        curve=_curve(episodes[:, :4], end),
        options=np.nansum(last[:, 4:], axis=0).astype(int).reshape(-1, 2).tolist(),
        actions=np.nan_to_num(actions[actions[:, 0] == step, 1:]).astype(int).tolist(),
        evaluations=evaluations.tolist(),
        held_out=_held_out(run),
        held_out_versions=meta.get("held_out", {}),
        metrics={key: curve for key in metrics if (curve := _metric(run, key, end))},
        means={
            str(window): measures.trailing_means(episodes, window, end, int(step))
            for window in sorted(windows)
        },
        code=_code(meta),
        commit=str(meta.get("commit") or ""),
        kernels=kernels.of_run(run),
        warnings=list(map(str, warnings)) if isinstance(warnings, list) else [],
        notes=notes,
    )


def _held_out(run: Path) -> dict[str, list[list[float]]]:
    names = [row.get("env", "") for row in read_rows(run / "held_out.csv")]
    found: dict[str, list[list[float]]] = {}
    for name, point in zip(names, _read_table(run, "held_out", ["seconds", "mean"]), strict=True):
        if np.isfinite(point).all():
            found.setdefault(name, []).append(point.tolist())
    return found


def _metric(run: Path, name: str, end: np.ndarray) -> list[list[float]]:
    """Of COLUMN or of LOG.COLUMN."""
    log, _, column = name.partition(".")
    logs, column = ([log], column) if log in _LOGS and column else (_LOGS, name)
    having = next((log for log in logs if column in _columns(run, log)), None)
    return _curve(_timed(run, having, column), end) if having else []


def _curve(rows: np.ndarray, end: np.ndarray) -> list[list[float]]:
    """The rows' means over equal stretches of the steps up to `end`, which is a step and a time."""
    stretches = np.ceil(rows[:, 0] / max(1, end[0]) * STRETCHES)
    points = [
        np.ma.masked_invalid(rows[stretches == stretch]).mean(0).filled(math.nan)
        for stretch in np.unique(stretches)
    ]
    if points and stretches[-1] < STRETCHES:
        points.append([*end, *points[-1][2:]])  # or a long last episode would drop its run
    return [[float(f"{value:.5g}") for value in point] for point in points]
