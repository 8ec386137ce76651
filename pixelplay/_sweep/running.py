"""A whole sweep or search: finding its script, checking its runs, and starting them."""

from pathlib import Path

from pixelplay._run.source import find_script, import_script
from pixelplay._sweep import local, plan, slurm
from pixelplay._sweep.search import Search
from pixelplay._system.console import plural, say


def run_sweep(
    script: str,
    out: Path,
    *,
    games: list[str],
    seeds: list[int],
    varied: list[str],
    shared_flags: list[str],
    at_once: int | None = None,
    cores_per_run: int | None = None,
    cluster: slurm.Request | None = None,
    wait: bool = True,
    dry_run: bool = False,
) -> None:
    module, out = import_script(find_script(script)), out.expanduser().absolute()
    jobs = plan.make_jobs(module, out, games, seeds, varied, shared_flags)
    if cluster:
        slurm.require_one_line_each(out, cluster)
        slurm.require_slurm()
    else:
        local.slots_for(len(jobs), out, at_once, cores_per_run)  # which refuses too many cores
    say(f"Checking {plural(len(jobs), 'run')}.")
    plan.check(module, jobs, here=not cluster, code=True)
    if dry_run:
        say("\n".join(job.shown_command for job in jobs))
    elif cluster:
        slurm.run_jobs(jobs, out, cluster, wait)
    else:
        memory = max(job.memory for job in jobs)
        slots = local.slots_for(len(jobs), out, at_once, cores_per_run, memory)
        local.run_jobs(jobs, out, slots).conclude(out)


def run_search(
    script: str,
    out: Path,
    *,
    games: list[str],
    seeds: list[int],
    searched: list[str],
    shared_flags: list[str],
    trials: int,
    fresh_seeds: int,
    at_once: int | None = None,
    cores_per_run: int | None = None,
    dry_run: bool = False,
) -> None:
    module, out = import_script(find_script(script)), out.expanduser().absolute()
    search = Search(module, out, games, seeds or [1], shared_flags, searched, trials, fresh_seeds)
    search.run(
        lambda runs, memory: local.slots_for(runs, out, at_once, cores_per_run, memory), dry_run
    )
