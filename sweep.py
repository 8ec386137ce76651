"""Run training scripts over games, seeds and values of any flag. It is safe to repeat.

Flags after -- go to every run. See docs/sweeps.md.
"""

import argparse
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from pixelplay._errors import UsageError, exit_status
from pixelplay._settings.flags import PlainParser, whole_number
from pixelplay._settings.presets import TRAINING_SCRIPTS
from pixelplay._sweep import slurm
from pixelplay._sweep.running import run_search, run_sweep


def sweep(arguments: argparse.Namespace, shared_flags: list[str]) -> None:
    _refuse_idle_flags(arguments)
    common = {
        "games": arguments.env,
        "seeds": arguments.seeds,
        "shared_flags": shared_flags,
        "at_once": arguments.jobs,
        "cores_per_run": arguments.cores_per_run,
        "dry_run": arguments.dry_run,
    }
    if arguments.search:
        counts: dict[str, Any] = {
            "trials": arguments.trials or 20,
            "fresh_seeds": arguments.fresh_seeds or 3,
        }
        run_search(
            arguments.scripts[0], arguments.out, searched=arguments.search, **counts, **common
        )
    else:
        cluster = _cluster(arguments) if arguments.slurm else None
        run_sweep(
            arguments.scripts,
            arguments.out,
            varied=arguments.vary,
            cluster=cluster,
            wait=not arguments.no_wait,
            **common,
        )


def _cluster(arguments: argparse.Namespace) -> slurm.Request:
    return slurm.Request(
        cores=arguments.cores_per_run or 1,
        gpus=arguments.gpus_per_run or 0,
        minutes=arguments.minutes or 24 * 60,
        memory_gb=arguments.memory_gb,
        partition=arguments.partition,
        at_once=arguments.jobs,
        options=slurm.sbatch_options(arguments.slurm_option),
    )


def _refuse_idle_flags(arguments: argparse.Namespace) -> None:
    for name in ("partition", "minutes", "memory_gb", "gpus_per_run", "slurm_option", "no_wait"):
        if getattr(arguments, name) and not arguments.slurm:
            raise UsageError(f"--{name.replace('_', '-')} is for a cluster: add --slurm.")
    if (arguments.trials or arguments.fresh_seeds) and not arguments.search:
        raise UsageError("--trials and --fresh-seeds are for a --search.")
    if arguments.search and len(arguments.scripts) > 1:
        raise UsageError("--search tunes one script at a time.")
    if arguments.search and arguments.vary:
        raise UsageError("--search takes lists too. Move the values of --vary there.")
    if arguments.search and arguments.slurm:
        raise UsageError("--search runs on one machine. Leave out --slurm, and submit it as a job.")


def _parser() -> PlainParser:
    parser = PlainParser("sweep", "SCRIPT... --out DIR [flags] -- [the script's flags]", __doc__)
    add, count = parser.add_argument, whole_number(at_least=1)
    add("scripts", nargs="+", metavar="SCRIPT",
        help=f"{', '.join(TRAINING_SCRIPTS)}, or the path of yours")  # fmt: skip
    add("--out", type=Path, required=True, metavar="DIR", help="holds the run folders and logs")
    add("--env", nargs="+", action="extend", default=[], metavar="GAME",
        help="the games; atari5, atari26 and atari57 are the usual sets")  # fmt: skip
    add("--seeds", nargs="+", action="extend", default=[], type=whole_number(at_least=0),
        metavar="N", help="the seeds (default: 1)")  # fmt: skip
    add("--vary", nargs="+", action="extend", default=[], metavar="FLAG=A,B",
        help="values to try, in every combination with the other flags' values")  # fmt: skip
    add("--jobs", type=count, metavar="N", help="runs at once (default: as many as fit)")
    add("--cores-per-run", type=count, metavar="N", help="(default: an equal share; 1 on Slurm)")
    add("--dry-run", action="store_true", help="check every run, print its command and stop")

    add = parser.add_argument_group("Searching").add_argument
    add("--search", nargs="+", action="extend", default=[], metavar="FLAG=LOW:HIGH[:log]|A,B",
        help="tune these settings with Optuna, for the best last evaluation")  # fmt: skip
    add("--trials", type=count, metavar="N", help="settings to try (default: 20)")
    add("--fresh-seeds", type=count, metavar="N",
        help="on which the best settings and the start are then compared (default: 3)")  # fmt: skip

    add = parser.add_argument_group("Slurm").add_argument
    add("--slurm", action="store_true", help="submit the runs as a job array")
    add("--partition", metavar="NAME", help="(default: the cluster's)")
    add("--minutes", type=count, metavar="N",
        help="a job's time limit, near which it saves and is requeued (default: 1440)")  # fmt: skip
    add("--memory-gb", type=count, metavar="N", help="for each run (default: the cluster's)")
    add("--gpus-per-run", type=count, metavar="N", help="(default: none)")
    add("--slurm-option", nargs="+", action="extend", default=[], metavar="NAME=VALUE",
        help="any other option of sbatch, such as account=lab")  # fmt: skip
    add("--no-wait", action="store_true", help="submit and exit, without following the jobs")
    return parser


def main(argv: Sequence[str] | None = None) -> int:
    words = list(sys.argv[1:] if argv is None else argv)
    split = words.index("--") if "--" in words else len(words)
    advice = "The script's own flags go after --."
    return exit_status(lambda: sweep(_parser().parse(words[:split], advice), words[split + 1 :]))


if __name__ == "__main__":
    sys.exit(main())
