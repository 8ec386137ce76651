"""The room that a run will take on the disk, estimated before it starts."""

import contextlib
import shutil
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch.utils import _pytree as pytree

from pixelplay._errors import UsageError
from pixelplay._play.evaluation import play_at_random
from pixelplay._run.learner import Learner
from pixelplay._run.replay_chunks import compress
from pixelplay._settings.common import TrainingSettings
from pixelplay._system import machine, ranks
from pixelplay._system.console import warn

_WHOLE_CHECKPOINTS = 3  # the last two, and one that is being written
_SAMPLE_STEPS = 200
_UNKNOWN = 2**62


def free_bytes(path: Path) -> int:
    """On the disk where `path` is, or will be."""
    path = path.absolute()
    try:
        usage = shutil.disk_usage(next(p for p in (path, *path.parents) if p.exists()))
    except OSError:
        return _UNKNOWN  # writing there will say what is wrong
    return usage.free if usage.total else _UNKNOWN  # some network mounts give no sizes


def bytes_in(path: Path) -> int:
    total = 0
    for file in path.glob("checkpoints/**/*.safetensors*"):
        with contextlib.suppress(OSError):
            total += file.stat().st_size
    return total


def shortage(what: str, needed: int, path: Path) -> str | None:
    if needed <= (free := free_bytes(path)):
        return None
    return (
        f"No space left for {what}: it needs about {needed / 1e9:,.3g} GB more, and the disk of "
        f"{path} has {free / 1e9:,.3g} GB. Make room, or raise --keep-every. A new run with "
        "a replay also takes less with a lower --replay-size or --save-every."
    )


def require_room(learner: Learner, settings: TrainingSettings, path: Path | None) -> None:
    """A run that may end before its --steps is only warned."""
    used, path = bytes_in(path) if path else 0, path or Path("runs")
    needed = _weights_bytes(learner, settings)
    if replay := learner.replay:
        # The checkpoint before the newest still needs its oldest slots.
        ring = ranks.count() * replay.ring_size
        slots = min(settings.steps, ring + min(settings.save_every, 2 * ring))
        slot_bytes = replay.nbytes / replay.ring_size
        if settings.dry_run or needed + slots * slot_bytes - used > free_bytes(path):
            slot_bytes -= _bytes_saved_by_compression(learner)
        needed += int(slots * slot_bytes)
    if not (settings.episodes or settings.max_minutes):
        machine.note_needs(disk=needed)
    if problem := shortage("this run", needed - used, path):
        if not (settings.episodes or settings.max_minutes):
            raise UsageError(problem)
        warn(problem)


def _weights_bytes(learner: Learner, settings: TrainingSettings) -> int:
    def size(parts: Any) -> int:
        states = [part.state_dict() for part in parts if hasattr(part, "state_dict")]
        leaves = pytree.tree_leaves(states)
        return sum(leaf.nbytes for leaf in leaves if isinstance(leaf, torch.Tensor | np.ndarray))

    weights = size([learner.network])
    kept = 1 + (settings.steps // settings.keep_every if settings.keep_every else 0)  # and the best
    return _WHOLE_CHECKPOINTS * (weights + size(learner.parts.values())) + kept * weights


def _bytes_saved_by_compression(learner: Learner) -> float:
    """Of each slot, in random play. An agent that gets further may see more variety."""
    with learner.make_games(1, [0]) as games:
        seen = [step.arrived for step in play_at_random(games, _SAMPLE_STEPS)]
        screens = [each.stack[:, -games.spec.screen_shape[0] :] for each in seen]
    content = b"".join(part.tobytes() for part in (*screens, *(each.extras for each in seen)))
    return (len(content) - len(compress(content))) / _SAMPLE_STEPS
