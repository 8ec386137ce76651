"""From run folders to a page, figures and tables. Runs are grouped by the settings that differ.

Nothing in a run folder is changed, and a run may still be going. See docs/reports.md.
"""

import argparse
import os
import sys
from collections.abc import Sequence
from pathlib import Path

from pixelplay import RunError, UsageError
from pixelplay._errors import exit_status
from pixelplay._paths import nearest_existing
from pixelplay._report import figures, groups, page, records, tables
from pixelplay._run import folder
from pixelplay._run.console import plural, say, warn
from pixelplay._settings.flags import PlainParser, whole_number

_LIST_OF_FILES = ".report-files"


def report(arguments: argparse.Namespace) -> None:
    out = arguments.out.expanduser()
    _check_out(out)
    runs, left_out = records.find([path.expanduser() for path in arguments.runs])
    study = groups.Study(runs, left_out)
    intervals = groups.aggregate(study, arguments.resamples)
    all_tables = tables.build(study, intervals)
    all_figures = figures.draw(study, intervals)
    names = [page.INDEX, records.FILE]
    names += [name for table in all_tables for name in table.files]
    names += [name for figure in all_figures for name in figure.files]
    try:
        _make_room(out, names)
        records.write(runs, out)
        for table in all_tables:
            tables.write(table, out)
        for figure in all_figures:
            figures.write(figure, out)
        index = page.write(arguments.title, study, all_tables, all_figures, out)
    except OSError as error:
        raise RunError(f"cannot write the report to {out}: {error.strerror}.") from None
    for note in study.notes:
        warn(note)
    say(tables.as_text(all_tables[0]))
    say(f"{plural(len(study.runs), 'run')} in {plural(len(study.groups), 'group')}: {index}")


def _check_out(out: Path) -> None:
    if folder.holds_run(out):
        raise UsageError(f"--out {out} is a run folder. Name a folder for the report alone.")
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


def main(argv: Sequence[str] | None = None) -> int:
    parser = PlainParser("report", "RUNS... --out DIR", __doc__)
    add = parser.add_argument
    add("runs", nargs="+", type=Path, metavar="RUNS",
        help=f"run folders, folders that hold them, or a report's {records.FILE}")  # fmt: skip
    add("--out", type=Path, required=True, metavar="DIR", help="an earlier report here is replaced")
    add("--title", default="pixelplay report", metavar="TEXT", help="the page's heading")
    add("--resamples", type=whole_number(at_least=100), default=2000, metavar="N",
        help="of the bootstrap (default: 2000)")  # fmt: skip
    return exit_status(lambda: report(parser.parse(argv)))


if __name__ == "__main__":
    sys.exit(main())
