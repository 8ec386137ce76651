"""The `checkpoints/` folder.

step-N/                the last two, whole: weights, the rest of the state, and a manifest
replay/                the chunks that those manifests name
best.safetensors       weights of the best evaluation
kept-N.safetensors     weights kept for good
packed.safetensors     in a pack, its only weights
rank-N/                under torchrun, another rank's own step-N/ and replay/
"""

import contextlib
import json
import re
import shutil
from collections.abc import Callable
from pathlib import Path
from typing import Any

from pixelplay._errors import UsageError
from pixelplay._run import folder
from pixelplay._run.replay_chunks import ReplayChunks, SlotLog
from pixelplay._run.tensor_files import (
    DamagedError,
    MissingError,
    read_tensors,
    verify,
    write_tensors,
)
from pixelplay._settings.fields import parse_number

State = dict[str, Any]
_MANIFEST = "manifest.json"
PACKED = "packed.safetensors"
_BEST = "best.safetensors"


def _numbered(root: Path, pattern: str) -> dict[int, Path]:
    """Paths by step, the newest first."""
    matches = ((re.fullmatch(pattern, path.name), path) for path in root.glob("*"))
    return dict(sorted(((int(match[1]), path) for match, path in matches if match), reverse=True))


def _whole(root: Path) -> dict[int, Path]:
    return _numbered(root, r"step-(\d+)")


def _read_manifest(path: Path) -> State:
    try:
        manifest = json.loads((path / _MANIFEST).read_bytes())
        return {key: manifest[key] for key in ("step", "weights", "state", "replay")}
    except (OSError, ValueError, KeyError, TypeError):
        raise DamagedError(f"{_MANIFEST} is missing or cut short") from None


def _read_part(path: Path, part: str) -> State:
    return read_tensors(verify(path, _read_manifest(path)[part]))


class Checkpoints:
    def __init__(self, run_dir: Path, replay: SlotLog | None = None, rank: int = 0) -> None:
        self._root = run_dir / folder.CHECKPOINTS / (f"rank-{rank}" if rank else "")
        self._replay = replay
        self._chunks = ReplayChunks(self._root / "replay", replay) if replay else None
        self._newest: Path | None = None  # the newest that is known to be whole

    def save(self, weights: State, state: State) -> None:
        """A checkpoint appears, by one rename, only once all of it is on disk."""
        final = self._root / f"step-{weights['step']:012d}"
        partial = final.with_name(final.name + folder.PARTIAL)
        try:
            partial.mkdir(parents=True, exist_ok=True)
            if self._replay:
                state = state | {"replay": self._replay.state_dict()}
            manifest = {
                "step": weights["step"],
                "replay": self._chunks.save() if self._chunks else [],
                "weights": write_tensors(partial / "weights.safetensors", weights),
                "state": write_tensors(partial / "state.safetensors", state),
            }
            folder.write_json(partial / _MANIFEST, manifest)
            if final.exists():  # a damaged one that this run fell back from
                shutil.rmtree(final)
            partial.rename(final)
        finally:
            shutil.rmtree(partial, ignore_errors=True)
        folder.sync_folder(self._root)
        previous, self._newest = self._newest, final
        self._prune(keep=[final, previous] if previous else [final])

    def _prune(self, keep: list[Path]) -> None:
        for path in self._root.glob("step-*"):
            if path not in keep and re.fullmatch(rf"step-\d+({folder.PARTIAL})?", path.name):
                shutil.rmtree(path, ignore_errors=True)
        for path in self._root.glob(f"*.safetensors{folder.PARTIAL}"):  # best or kept weights
            path.unlink(missing_ok=True)
        needed = set()
        for path in keep:
            try:
                needed |= {record["name"] for record in _read_manifest(path)["replay"]}
            except DamagedError:
                continue
        for path in self._root.glob("replay/*.safetensors*"):
            if path.name not in needed:
                path.unlink()

    def load(
        self, warn: Callable[[str], None], up_to: int | None = None
    ) -> tuple[State, State] | None:
        """The weights and state of the newest whole checkpoint; its replay is loaded in place."""
        whole = _whole(self._root).items()
        paths = [path for step, path in whole if up_to is None or step <= up_to]
        without_replay = None
        for path in paths:
            try:
                saved = _read_part(path, "weights"), _read_part(path, "state")
            except DamagedError as problem:
                warn(f"checkpoint {path.name} is damaged ({problem}); falling back.")
                continue
            if without_replay and saved[0]["step"] == 0:
                break  # refilling the replay loses less than starting over
            try:
                self._load_replay(path, saved[1])
            except DamagedError as problem:
                without_replay = without_replay or (path, saved, problem)
                if isinstance(problem, MissingError):
                    break
                continue
            if without_replay:
                warn(f"the newest checkpoint is damaged ({without_replay[2]}); falling back.")
            self._newest = path
            return saved
        if without_replay:
            self._newest, saved, cause = without_replay
            warn(f"the saved replay is lost ({cause}). It refills before learning goes on.")
            return saved
        if paths:
            raise UsageError(
                f"every checkpoint in {self._root} is damaged. If it has best or kept weights, "
                "start from them with --checkpoint best --run-dir NEW."
            )
        return None

    def _load_replay(self, path: Path, state: State) -> None:
        if self._chunks:
            records = _read_manifest(path)["replay"]
            self._chunks.verify(records)
            self._chunks.load(records, state["replay"])

    def keep(self, weights: State) -> None:
        write_tensors(self._root / f"kept-{weights['step']:012d}.safetensors", weights)

    def retire_best(self) -> None:
        """The best weights become kept ones, since their score no longer compares."""
        with contextlib.suppress(DamagedError):
            self.keep(read_tensors(self._root / _BEST))
            (self._root / _BEST).unlink()

    def keep_if_best(self, weights: State, score: float) -> None:
        try:
            best = read_tensors(self._root / _BEST)["score"]
        except DamagedError:
            best = None
        if best is None or score >= best:
            write_tensors(self._root / _BEST, weights | {"score": score})


def read_weights(run_dir: Path, which: str, warn: Callable[[str], None]) -> State:
    """The weights, architecture and step of `latest`, `best` or a step. The replay is not read."""
    root, which = run_dir / folder.CHECKPOINTS, which.lower()
    if (root / PACKED).exists():
        return _read_packed(root / PACKED, which)
    whole, kept = _whole(root), _numbered(root, r"kept-(\d+)\.safetensors")
    if which == "latest":
        paths = list(whole.values())
    elif which == "best":
        paths = list(root.glob(_BEST))
    else:
        try:
            step = int(parse_number(which, whole=True))
        except ValueError:
            raise UsageError(f"--checkpoint must be latest, best or a step, not {which}.") from None
        paths = [group[step] for group in (kept, whole) if step in group]
    for path in paths:
        try:
            return _read_part(path, "weights") if path.is_dir() else read_tensors(path)
        except DamagedError as problem:
            warn(f"checkpoint {path.name} is damaged ({problem}); falling back.")
    others = [*map(str, sorted(whole | kept)), *(["best"] if (root / _BEST).exists() else [])]
    if which == "best" and not paths:
        raise UsageError(f"{run_dir} has no best checkpoint: it was never evaluated. Use latest.")
    raise UsageError(
        f"{run_dir} has no whole checkpoint {which}. It has: {', '.join(others) or 'none'}."
    )


def _read_packed(path: Path, which: str) -> State:
    try:
        weights = read_tensors(path)
    except DamagedError as problem:
        raise UsageError(f"{path} is damaged ({problem}). Fetch the pack again.") from None
    if which not in ("latest", str(weights["step"])):
        raise UsageError(f"a pack has one checkpoint, of step {weights['step']}, and no {which}.")
    return weights
