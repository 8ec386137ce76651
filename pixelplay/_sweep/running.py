"""A whole sweep or search: finding its script, checking its runs, and starting them."""

from pathlib import Path

from pixelplay._errors import UsageError
from pixelplay._run import disk
from pixelplay._run.source import find_script, import_script
from pixelplay._sweep import local, plan, slurm
from pixelplay._sweep.search import Search
from pixelplay._system.console import plural, say


def run_sweep(
    scripts: list[str],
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
    files, out = dict.fromkeys(map(find_script, scripts)), out.expanduser().absolute()
    if len({file.stem for file in files}) < len(files):
        raise UsageError("two of the scripts have one name, by which a report tells them apart.")
    by_script = {}
    for file in files:
        module, within = import_script(file), f"{file.stem}/" if len(files) > 1 else ""
        by_script[module] = plan.make_jobs(module, out, games, seeds, varied, shared_flags, within)
    jobs = [job for alike in zip(*by_script.values(), strict=True) for job in alike]
    if cluster:
        slurm.require_one_line_each(out, cluster)
        slurm.require_slurm()
    else:
        local.slots_for(len(jobs), out, at_once, cores_per_run)  # which refuses too many cores
    say(f"Checking {plural(len(jobs), 'run')}.")
    for module, own in by_script.items():
        plan.check(module, own, here=not cluster, code=True)
    if problem := disk.shortage("this sweep", sum(job.disk for job in jobs), out):
        raise UsageError(f"{problem} Nothing was started.")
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
