"""The warnings of a sweep's runs, which would otherwise be seen only in their logs."""

import contextlib

from pixelplay._errors import UsageError
from pixelplay._run import folder
from pixelplay._sweep.plan import Job
from pixelplay._sweep.same_code import files_that_differ, scored_differently
from pixelplay._system.console import warn

_MOST_NAMED = 3


def repeat_warnings(jobs: list[Job]) -> None:
    """Each once, with the runs that gave it."""
    metas = []
    runs: dict[str, list[str]] = {}
    for job in jobs:
        with contextlib.suppress(UsageError):  # it has not started
            metas.append(meta := folder.read_meta(job.run_dir))
            for sentence in folder.recorded_warnings(meta):
                alike = sentence.replace(str(job.run_dir), "RUN")
                runs.setdefault(alike, []).append(job.name)
    for sentence, names in runs.items():
        warn(f"{_listed(names)}: {sentence}")
    if files := files_that_differ(metas):
        warn(f"these runs were not all trained by the same code: {_listed(files)} changed.")
    for out in dict.fromkeys(job.out for job in jobs):
        if games := scored_differently(out):
            warn(
                f"the scores of {_listed(games)} in {out} are not comparable: the runs differ in "
                "scored_beneath, so some logged a wrapper's rewards and others the game's own. "
                "A report does not pool them."
            )


def _listed(names: list[str]) -> str:
    rest = f" and {len(names) - _MOST_NAMED:,} more" if len(names) > _MOST_NAMED else ""
    return ", ".join(names[:_MOST_NAMED]) + rest
