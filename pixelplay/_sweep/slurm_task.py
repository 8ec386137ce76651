"""One task of a sweep's job array: it runs a training command, and lets it save when told to stop.

Slurm sends SIGTERM when it preempts, requeues or cancels a job, and does any requeuing itself.
Near the time limit it sends SIGUSR2, and then we ask for it. This file imports no PyTorch, so
that it is listening at once.
"""

import json
import os
import signal
import subprocess
import sys
from pathlib import Path


def _own_id() -> str:
    """The last task's SLURM_JOB_ID is the whole array's, so requeuing that would restart all."""
    if "SLURM_ARRAY_JOB_ID" in os.environ:
        return "{SLURM_ARRAY_JOB_ID}_{SLURM_ARRAY_TASK_ID}".format_map(os.environ)
    return os.environ["SLURM_JOB_ID"]


def main(plan: Path) -> int:
    task = json.loads(plan.read_bytes())[int(os.environ.get("SLURM_ARRAY_TASK_ID", 0))]
    received: set[int] = set()
    with Path(task["log"]).open("ab") as log:
        run = subprocess.Popen(
            task["command"],
            env=os.environ | task.get("environment", {}),
            stdout=log,
            stderr=subprocess.STDOUT,
            # Slurm may signal every process of the job, and this signal would kill the run unsaved.
            preexec_fn=lambda: signal.signal(signal.SIGUSR2, signal.SIG_IGN),
        )

    def stop(number: int, _frame: object) -> None:
        received.add(number)
        run.terminate()

    for number in (signal.SIGTERM, signal.SIGUSR2):
        signal.signal(number, stop)
    status = run.wait()
    if received == {signal.SIGUSR2} and status in (128 + signal.SIGTERM, -signal.SIGTERM):
        return subprocess.run(["scontrol", "requeue", _own_id()]).returncode
    return status if status >= 0 else 128 - status


if __name__ == "__main__":
    sys.exit(main(Path(sys.argv[1])))
