"""A sweep as a Slurm job array, submitted through submitit."""

import importlib.util
import json
import re
import secrets
import shlex
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

from pixelplay._errors import RunError, UsageError
from pixelplay._run import folder
from pixelplay._sweep.plan import Job, holding
from pixelplay._sweep.status import FAILED, FINISHED, RUNNING, WAITING, Status
from pixelplay._sweep.warned import repeat_warnings
from pixelplay._system.console import plural, say

_POLL_SECONDS = 1, 30  # at first and at most, to spare the cluster's controller
_WARNING_SECONDS = 120  # before the time limit, to save in
_USUAL_ARRAY_SIZE = 1001
_TASK = Path(__file__).with_name("slurm_task.py")


class Request(NamedTuple):
    cores: int
    gpus: int
    minutes: int
    memory_gb: int | None
    partition: str | None
    at_once: int | None
    options: dict[str, str | bool]  # for sbatch


def require_slurm() -> None:
    if importlib.util.find_spec("submitit") is None:
        raise UsageError('--slurm needs submitit. In the checkout, run: pip install ".[slurm]"')
    if not all(map(shutil.which, ("sbatch", "squeue", "scontrol"))):
        raise UsageError("--slurm needs sbatch, squeue and scontrol. Run it on a login node.")


def require_one_line_each(out: Path, request: Request) -> None:
    """These go in the job's script, where no quoting holds across the end of a #SBATCH line."""
    texts = {
        "--out": str(out),
        "--partition": request.partition or "",
        **{f"--slurm-option {name}": str(value) for name, value in request.options.items()},
        "the path of Python": sys.executable,
        "the path of pixelplay": str(_TASK),
        "TMPDIR": tempfile.gettempdir(),
    }
    for name, text in texts.items():
        if re.search(r"[\x00-\x1f\x7f\x85\u2028\u2029]", text):
            raise UsageError(
                f"{name} has a line break or another control character, which a Slurm job's "
                f"script cannot hold: {text!r}."
            )
    if "\\" in str(out):
        raise UsageError(f"--out has a backslash, which Slurm drops from a file's name: {out}.")


def run_jobs(jobs: list[Job], out: Path, request: Request, wait: bool) -> None:
    record = out / "slurm" / "jobs.json"
    with holding(out):
        ids: dict[str, str] = json.loads(record.read_bytes()) if record.exists() else {}
        queue = _queue()
        if queue is None:
            raise RunError("squeue does not answer, so runs that are queued could start twice.")
        needed = [j for j in jobs if not j.is_finished() and ids.get(j.name) not in queue]
        size, before = _largest_array(), None
        for array in (needed[first : first + size] for first in range(0, len(needed), size)):
            submitted = _submit(array, out, request, after=before if request.at_once else None)
            ids |= {job.name: id_ for job, id_ in zip(array, submitted, strict=True)}
            folder.write_json(record, ids)
            before = submitted[0].split("_")[0]
            say(f"Submitted {plural(len(array), 'run')} as job {before}.")
    say("The jobs do not need this command to stay. Repeat it to follow them; scancel stops them.")
    if wait:
        _follow(jobs, ids).conclude(out)
    else:
        repeat_warnings(jobs)


def sbatch_options(texts: list[str]) -> dict[str, str | bool]:
    options: dict[str, str | bool] = {"requeue": True}
    for text in texts:
        if not (match := re.fullmatch(r"-*([a-z][\w-]*)(?:=(.+))?", text)):
            raise UsageError(f"--slurm-option takes NAME=VALUE, such as qos=low, not {text!r}.")
        options[match[1]] = match[2] or True
    return options


def _largest_array() -> int:
    config = subprocess.run(["scontrol", "show", "config"], capture_output=True, text=True).stdout
    size = re.search(r"^MaxArraySize\s*=\s*(\d+)", config, re.MULTILINE)
    return max(1, int(size[1])) if size else _USUAL_ARRAY_SIZE


def _submit(jobs: list[Job], out: Path, request: Request, after: str | None) -> list[str]:
    """One array. It waits for the array `after`, since --jobs limits each on its own."""
    import submitit  # an extra

    place = out / "slurm"
    place.mkdir(exist_ok=True)
    plan = place / f"plan-{secrets.token_hex(4)}.json"
    for job in jobs:
        job.log.parent.mkdir(parents=True, exist_ok=True)
    folder.write_json(
        plan,
        [
            {"command": job.command, "environment": job.environment, "log": str(job.log)}
            for job in jobs
        ],
    )
    # With our task in the place of its Python, submitit's pickles are written but never read.
    task = shlex.join([sys.executable, "-P", str(_TASK), str(plan)])
    output = str(place).replace("%", "%%") + ("/%A_%a.out" if len(jobs) > 1 else "/%j.out")
    optional = {
        "partition": request.partition,
        "gpus_per_node": request.gpus,
        "mem": request.memory_gb and f"{request.memory_gb}G",
        "dependency": after and f"afterany:{after}",
    }
    # submitit reads a % in its own folder's name as a pattern, and nothing of its is needed later.
    with tempfile.TemporaryDirectory() as scratch:
        executor = submitit.SlurmExecutor(scratch, python=task)
        executor.update_parameters(
            job_name="pixelplay",
            time=request.minutes,
            cpus_per_task=request.cores,
            array_parallelism=request.at_once or len(jobs),
            signal_delay_s=min(_WARNING_SECONDS, 15 * request.minutes),
            stderr_to_stdout=True,
            additional_parameters={"output": output} | request.options,
            # A job may get more cores than it asked for, and srun would start a task on each.
            setup=['export SRUN_CPUS_PER_TASK="$SLURM_CPUS_ON_NODE"'],
            srun_args=["--ntasks=1", "--output", output],
            **{name: value for name, value in optional.items() if value},
        )
        try:
            return [job.job_id for job in executor.map_array(int, range(len(jobs)))]
        except submitit.core.utils.FailedJobError as error:
            raise UsageError(f"Slurm refused the jobs: {str(error).strip()}") from None


def _queue() -> dict[str, str] | None:
    """The state of each of this user's jobs, or None while the controller does not answer."""
    command = ["squeue", "--me", "--all", "--array", "--noheader", "--format=%i %T"]
    result = subprocess.run(command, capture_output=True, text=True)
    if result.returncode:
        return None
    return dict(line.split()[:2] for line in result.stdout.splitlines())


def _follow(jobs: list[Job], ids: dict[str, str]) -> Status:
    pause: float = _POLL_SECONDS[0]
    with Status(jobs) as status:
        while {WAITING, RUNNING} & set(status.states.values()):
            time.sleep(pause)
            pause = min(1.1 * pause, _POLL_SECONDS[1])
            if (queue := _queue()) is None:
                continue
            for job in (job for job in jobs if status.states[job.name] != FINISHED):
                if state := queue.get(ids[job.name]):
                    status.set(job, WAITING if state == "PENDING" else RUNNING)
                else:
                    status.set(job, FINISHED if job.is_finished() else FAILED)
            status.refresh()
    return status
