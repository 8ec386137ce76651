"""A whole report, from run folders to its files."""

import os
from collections.abc import Sequence
from pathlib import Path

from pixelplay._errors import RunError, UsageError
from pixelplay._paths import nearest_existing, refuse_a_runs_own
from pixelplay._report import (
    aggregates,
    comparisons,
    formats,
    gaps,
    groups,
    reading,
    records,
    tables,
)
from pixelplay._report.baselines import load as load_baselines
from pixelplay._report.measures import DOPAMINES
from pixelplay._run import folder
from pixelplay._run.places import locate
from pixelplay._system.console import plural, say, warn

_LIST_OF_FILES = ".report-files"


def write_report(
    paths: list[Path],
    out: Path,
    title: str,
    resamples: int,
    *,
    baselines: Sequence[str] = (),
    metrics: Sequence[str] = (),
    renamings: Sequence[str] = (),
    ignore_edits: bool = False,
    normalise: str | None = None,
) -> None:
    from pixelplay._report import figures, page  # late, because Matplotlib is slow to import

    out = out.expanduser()
    _check_out(out)
    published = load_baselines(baselines)
    metrics = list(dict.fromkeys(name.lower() for name in metrics))  # as the logs have them
    # Dopamine's always, so that this report's runs.json can be set beside it later.
    measures = {DOPAMINES}.union(*(baseline.measures for baseline in published.values()))
    windows = {measure.window for measure in measures if measure.window}
    runs, notes = reading.find([*map(locate, paths)], metrics, windows)
    study = groups.Study(runs, notes, published, renamings, ignore_edits, normalise)
    held_out = gaps.find(study)
    results = [aggregates.aggregate(each, resamples) for each in comparisons.compare(study)]
    study.notes += dict.fromkeys(note for each in results for note in each.notes)
    all_tables = tables.build(study, results, held_out, metrics, resamples)
    all_figures = figures.draw(study, results, held_out, metrics, resamples)
    names = [page.INDEX, records.FILE]
    names += [name for table in all_tables for name in table.files]
    names += [name for figure in all_figures for name in figure.files]
    try:
        _make_room(out, names)
        records.write(runs, out)
        for table in all_tables:
            formats.write(table, out)
        for figure in all_figures:
            figures.write(figure, out)
        index = page.write(title, study, all_tables, all_figures, out)
    except OSError as error:
        raise RunError(f"cannot write the report to {out}: {error.strerror}.") from None
    for note in study.notes:
        warn(formats.shown(note))
    summaries = (table for table in all_tables if table.name.startswith(("summary", "held-out")))
    say("\n\n".join(map(formats.as_text, summaries)))
    say(f"{plural(len(study.runs), 'run')} in {plural(len(study.groups), 'group')}: {index}")


def _check_out(out: Path) -> None:
    if folder.holds_run(out):
        raise UsageError(f"--out {out} is a run folder. Name a folder for the report alone.")
    refuse_a_runs_own(out)
    nearest = nearest_existing(out)
    if not (nearest.is_dir() and os.access(nearest, os.W_OK)):
        raise UsageError(f"cannot write to {out}. Choose another --out.")


def _make_room(out: Path, names: list[str]) -> None:
    """Remove an earlier report's files, and overwrite nothing else."""
    listing = out / _LIST_OF_FILES
    earlier = listing.read_text().split() if listing.exists() else []
    for name in (name for name in names if name not in earlier and (out / name).exists()):
        raise UsageError(f"{out / name} is not from an earlier report. Choose another --out.")
    out.mkdir(parents=True, exist_ok=True)
    for name in earlier:
        (out / Path(name).name).unlink(missing_ok=True)
    listing.write_text("".join(f"{name}\n" for name in names))
