"""`widen_kernels` tells runs apart only where it gave them different networks."""

from dataclasses import replace
from pathlib import Path

import safetensors

from pixelplay._report.records import Record

_SETTING = "widen_kernels"


def of_run(run: Path) -> str:
    """The sizes of its screen and kernels, from a checkpoint's header. Empty if it has none."""
    for path in sorted(run.glob("checkpoints/step-*/weights.safetensors"), reverse=True):
        try:
            with safetensors.safe_open(path, framework="np") as file:
                shapes = [file.get_slice(name).get_shape() for name in file.keys()]  # noqa: SIM118
        except (OSError, safetensors.SafetensorError):
            continue
        sizes = sorted(f"{shape[2]}x{shape[3]}" for shape in shapes if len(shape) == 4)
        return " ".join(sizes) or "none"
    return ""


def without_idle_widening(records: list[Record]) -> list[Record]:
    """A run that did not widen its kernels counts as one that did, if it has the same."""

    def network(run: Record) -> tuple[str, str]:
        name = run.settings.get("network", "")
        return name, "none" if name == "mlp" or ".py:" in name else run.kernels

    widened = {network(run) for run in records if run.settings.get(_SETTING) == "true"}
    known = {(name, kernels) for name, kernels in widened if kernels}
    return [
        replace(run, settings=run.settings | {_SETTING: "true"}) if network(run) in known else run
        for run in records
    ]
