"""From run folders to a page, figures and tables. Runs are grouped by the settings that differ.

Nothing in a run folder is changed, and a run may still be going. See docs/reports.md.
"""

import argparse
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from pixelplay._errors import exit_status
from pixelplay._report.writing import write_report
from pixelplay._settings.flags import PlainParser, whole_number


def report(arguments: argparse.Namespace) -> None:
    write_report(
        arguments.runs,
        arguments.out,
        arguments.title,
        arguments.resamples,
        baselines=arguments.baseline,
        metrics=arguments.metric,
        renamings=arguments.rename,
        ignore_edits=arguments.ignore_edits,
        normalise=arguments.normalise,
    )


def main(argv: Sequence[str] | None = None) -> int:
    parser = PlainParser("report", "RUNS... --out DIR", __doc__)
    add = parser.add_argument
    add("runs", nargs="+", type=Path, metavar="RUNS",
        help="run folders, folders that hold them, or a report's runs.json")  # fmt: skip
    add("--out", type=Path, required=True, metavar="DIR", help="an earlier report here is replaced")
    several: dict[str, Any] = {"nargs": "+", "action": "extend", "default": []}
    add("--baseline", **several, metavar="AGENT|FILE.csv",
        help="published scores: dopamine-dqn, dopamine-rainbow, btr, bbf, all, or a file with the "
        "columns game, step and score")  # fmt: skip
    add("--metric", **several, metavar="COLUMN", help="also draw and tabulate this logged column")
    add("--rename", **several, metavar="OLD=NEW", help="another name for a group or a baseline")
    add("--ignore-edits", action="store_true", help="pool runs whose code differs, "
        "if you know that the edits did not change learning")  # fmt: skip
    add("--normalise", "--normalize", metavar="minmax|FILE.csv",
        help="one scale for any games: their worst and best runs, or a file with the columns game, "
        "low and high (default: random and human play, on Atari)")  # fmt: skip
    add("--title", default="pixelplay report", metavar="TEXT", help="the page's heading")
    add("--resamples", type=whole_number(at_least=100), default=2000, metavar="N",
        help="of the bootstrap (default: 2000)")  # fmt: skip
    return exit_status(lambda: report(parser.parse(argv)))


if __name__ == "__main__":
    sys.exit(main())
