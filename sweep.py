"""Run a training script over games, seeds and values of any flag. It is safe to repeat.

Flags after -- go to every run. See docs/sweeps.md.
"""

import argparse
import importlib
import sys
from collections.abc import Callable, Sequence
from pathlib import Path

from pixelplay import UsageError
from pixelplay._errors import exit_status, suggestion
from pixelplay._run.console import plural, say
from pixelplay._settings.flags import PlainParser, whole_number
from pixelplay._settings.presets import TRAINING_SCRIPTS
from pixelplay._sweep import local, plan, slurm


def sweep(arguments: argparse.Namespace, shared_flags: list[str]) -> None:
    name = Path(arguments.script).name.removesuffix(".py").replace("-", "_")
    if name not in TRAINING_SCRIPTS:
        raise UsageError(
            f"there is no training script {name}; there are {', '.join(TRAINING_SCRIPTS)}."
            + suggestion(name, TRAINING_SCRIPTS)
        )
    script, out = importlib.import_module(name), arguments.out.expanduser().absolute()
    _refuse_idle_flags(arguments)
    jobs = plan.make_jobs(script, out, arguments.env, arguments.seeds, arguments.vary, shared_flags)
    start = _launcher(arguments, jobs, out)
    say(f"Checking {plural(len(jobs), 'run')}.")
    plan.check(script, jobs, here=not arguments.slurm)
    if arguments.dry_run:
        say("\n".join(job.shown_command for job in jobs))
    else:
        start()


def _launcher(arguments: argparse.Namespace, jobs: list[plan.Job], out: Path) -> Callable[[], None]:
    if not arguments.slurm:
        slots = local.slots_for(len(jobs), out, arguments.jobs, arguments.cores_per_run)
        return lambda: local.run_jobs(jobs, out, slots)
    request = slurm.Request(
        cores=arguments.cores_per_run or 1,
        gpus=arguments.gpus_per_run or 0,
        minutes=arguments.minutes or 24 * 60,
        memory_gb=arguments.memory_gb,
        partition=arguments.partition,
        at_once=arguments.jobs,
        options=slurm.sbatch_options(arguments.slurm_option),
    )
    slurm.require_slurm()
    return lambda: slurm.run_jobs(jobs, out, request, wait=not arguments.no_wait)


def _refuse_idle_flags(arguments: argparse.Namespace) -> None:
    for name in ("partition", "minutes", "memory_gb", "gpus_per_run", "slurm_option", "no_wait"):
        if getattr(arguments, name) and not arguments.slurm:
            raise UsageError(f"--{name.replace('_', '-')} is for a cluster: add --slurm.")


def _parser() -> PlainParser:
    parser = PlainParser("sweep", "SCRIPT --out DIR [flags] -- [the script's flags]", __doc__)
    add, count = parser.add_argument, whole_number(at_least=1)
    add("script", metavar="SCRIPT", help=", ".join(TRAINING_SCRIPTS))
    add("--out", type=Path, required=True, metavar="DIR", help="holds the run folders and logs")
    add("--env", nargs="+", action="extend", default=[], metavar="GAME", help="the games")
    add("--seeds", nargs="+", action="extend", default=[], type=whole_number(at_least=0),
        metavar="N", help="the seeds (default: 1)")  # fmt: skip
    add("--vary", nargs="+", action="extend", default=[], metavar="FLAG=A,B",
        help="values to try, in every combination with the other flags' values")  # fmt: skip
    add("--jobs", type=count, metavar="N", help="runs at once (default: as many as fit)")
    add("--cores-per-run", type=count, metavar="N", help="(default: an equal share; 1 on Slurm)")
    add("--dry-run", action="store_true", help="check every run, print its command and stop")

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
