"""A run's folder as a learner sees it: opened once, restored from, and saved to."""

import contextlib
import secrets
import threading
import time
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch

from pixelplay._errors import RunError, UsageError
from pixelplay._run import folder, logs, state_dicts
from pixelplay._run.checkpoints import Checkpoints
from pixelplay._run.edits import Edits, same_code
from pixelplay._run.learner import Learner
from pixelplay._run.source import Record, Source, recorded_source
from pixelplay._run.weights import OtherNetworkError, restore_statistics, unpack_weights
from pixelplay._settings.common import GameSettings, TrainingSettings
from pixelplay._settings.fields import declared, recorded
from pixelplay._settings.files import as_yaml
from pixelplay._settings.layers import as_given
from pixelplay._settings.migration import read_saved
from pixelplay._system import ranks
from pixelplay._system.console import Warnings, warn

_SHARED_FOLDER_SECONDS = 70  # NFS may take a minute to show another machine's new file


class Counts(NamedTuple):
    step: int = 0
    episodes: int = 0
    seconds: float = 0.0


class Store:
    """Rank 0 keeps the run's checkpoints. Another rank keeps only its replay and random streams."""

    def __init__(
        self, path: Path, learner: Learner, settings: TrainingSettings, warnings: Warnings
    ) -> None:
        self.path, self._learner, self._settings = path, learner, settings
        self.checkpoints = Checkpoints(path, learner.replay, ranks.index())
        self.saved_step: int | None = None
        self.seen = 0, 0  # `Run.seen`, of the checkpoint that was restored
        self._meta: dict[str, Any] = {}
        self._warnings, self._writing_meta = warnings, threading.RLock()
        self._edited: list[str] = []  # a sentence for each file that has changed since it trained

    def open(
        self,
        stack: contextlib.ExitStack,
        origin: dict[str, Any],
        source: Source,
        device: torch.device,
        resumed: bool,
    ) -> Counts:
        """Lock the folder until `stack` closes, and restore the learner if the run is `resumed`.

        `origin` begins a new run's meta.json.
        """
        if ranks.index():
            return self._follow(resumed)
        self.path.mkdir(parents=True, exist_ok=True)
        stack.enter_context(folder.locked(self.path))
        launch, counts, changed = folder.provenance(device), Counts(), {}
        source.look_again()
        code = source.record()
        for path in source.stale():
            warn(
                f"{path} was edited after this process imported it, so the code that runs is not "
                "the code that is recorded. Reload it, or restart Python."
            )
        if resumed:
            self._meta = folder.read_meta(self.path) | {"format": folder.FORMAT}
            self._edited = Edits(self.path, self._meta, code).sentences()
            logs.require_readable(self.path)
            changed = self._changed_settings()
            counts = self._restore(self.checkpoints, reseeded="seed" in changed)
            self._warn_of(changed)
            changed |= self._changed_files(origin["game"].get("files", {}), code)
            changed |= self._changed_scoring(origin["game"])
            self._meta["game"] = origin["game"] or self._meta.get("game", {})
            self._note_held_out(origin.get("held_out", {}))
            self._meta["resumes"].append({"step": counts.step, "changed": changed, **launch})
        else:
            # Again, now that no other job can be starting here.
            folder.require_vacant(self.path, self._settings.log_file)
            self._meta = {"format": folder.FORMAT, **origin, **launch, "resumes": []}
        self._meta["source"] = code
        if self._settings.wandb:
            self._meta.setdefault("wandb_id", secrets.token_hex(8))
        self.write_meta(counts, finished=False)
        folder.write_atomically(self.path / folder.CONFIG, as_yaml(self._settings).encode())
        source.keep(self.path)
        # At once, and not with the next save, which a run that diverges or is killed never makes.
        self._warnings.listen(self._record_warning)
        stack.callback(self._warnings.listen, None)
        ranks.gather([counts.step, "seed" in changed])
        return counts

    @property
    def wandb_id(self) -> str:
        return str(self._meta["wandb_id"])

    def _follow(self, resumed: bool) -> Counts:
        step, reseeded = ranks.gather(None)[0]  # which waits for rank 0 to open the folder
        deadline = time.monotonic() + _SHARED_FOLDER_SECONDS
        while not folder.holds_run(self.path):
            if time.monotonic() > deadline:
                raise UsageError(
                    f"rank {ranks.index()} cannot see rank 0's {self.path}. "
                    "Choose a --run-dir on a file system that all the machines share."
                )
            time.sleep(0.5)
        if not resumed:
            return Counts()
        counts = self._restore(Checkpoints(self.path), reseeded=True, step=step)
        if counts.step != step:
            raise UsageError(
                f"rank 0 resumes from step {step:,}, but rank {ranks.index()} cannot read that "
                "checkpoint. Check that the run folder is shared, and start them again."
            )
        if own := self.checkpoints.load(warn, up_to=step):
            self._load_parts(own[1], reseeded)
        elif self._learner.replay and step:
            warn(f"rank {ranks.index()} has no saved replay. It fills one before learning goes on.")
        return counts

    def _changed_settings(self) -> dict[str, Any]:
        kind = type(self._settings)
        saved = read_saved(self.path / folder.CONFIG, kind)
        before = recorded(as_given(kind, saved | {"observation": self._settings.observation}))
        return {
            name: {"from": before[name], "to": value}
            for name, value in recorded(self._settings).items()
            if value != before[name]
        }

    def _changed_files(self, game_files: dict[str, str], code: Record) -> dict[str, Any]:
        changed: dict[str, Any] = {}
        before, files = recorded_source(self._meta), self._meta.get("game", {}).get("files", {})
        new = [name for name, digest in game_files.items() if digest not in files.values()]
        other = [name for name in new if not same_code(before, code, game_files[name])]
        if files and (other or len(game_files) < len(files)):
            warn(
                f"this run was trained on another {', '.join(other or files)}: the contents differ."
            )
            changed["files"] = {"from": files, "to": game_files}
        for sentence in self._edited:
            warn(sentence)
            changed["source"] = {"from": before, "to": code}
        return changed

    def _changed_scoring(self, game: dict[str, Any]) -> dict[str, Any]:
        before, now = (each.get("scored_beneath") for each in (self._meta.get("game", {}), game))
        if before == now or not game:
            return {}
        self.checkpoints.retire_best()
        warn(
            f"scores are now of the rewards {f'beneath {now}' if now else 'of the outer wrapper'}, "
            "so those logged before may not compare, and `best` is chosen afresh."
        )
        return {"scored_beneath": {"from": before, "to": now}}

    def _note_held_out(self, versions: dict[str, str]) -> None:
        for name, version in versions.items():
            before = self._meta.setdefault("held_out", {}).get(name, version)
            if before != version:
                warn(
                    f"the held-out game {name} has changed, so its earlier scores may not compare."
                )
            self._meta["held_out"][name] = version

    def _warn_of(self, changed: dict[str, Any]) -> None:
        stale = sorted(changed.keys() & declared(GameSettings).keys() - {"env"})
        if self._learner.replay and stale:
            warn(f"the replay still holds steps played with the old {', '.join(stale)}.")
        if "env" in changed:
            warn(f"taking {self._settings.env} to be the run's game, {changed['env']['from']}.")

    def _restore(self, checkpoints: Checkpoints, reseeded: bool, step: int | None = None) -> Counts:
        saved = checkpoints.load(warn, up_to=step)
        if saved is None:
            if self._meta.get("step") or step:
                raise UsageError(f"{self.path} has lost its checkpoints, so it cannot resume.")
            return Counts()
        weights, state = saved
        try:
            unpack_weights(self._learner.network, weights)
        except OtherNetworkError as error:
            advice = (
                f"Resume with the code in {self.path / 'source'}, or start a new run with "
                "--init-from."
            )
            raise UsageError(" ".join([str(error), *self._edited, advice])) from None
        restore_statistics(self._settings, weights)
        self._learner.copy_to_target()  # for a run that had none until now
        self._load_parts(state, reseeded)
        self.saved_step = weights["step"]
        seen = {"seen_step": weights["step"], "seen_episodes": state["episodes"]} | state
        self.seen = seen["seen_step"], seen["seen_episodes"]
        return Counts(weights["step"], state["episodes"], state["seconds"])

    def _load_parts(self, state: dict[str, Any], reseeded: bool) -> None:
        saved = state_dicts.unpack(state["learner"])
        for name, part in self._learner.parts.items():
            if name not in saved:
                continue  # such as the stream of a worker that is new in this launch
            if not isinstance(part, np.random.Generator):
                part.load_state_dict(saved[name])
            elif not reseeded:
                part.bit_generator.state = saved[name]

    def save(self, weights: dict[str, Any], counts: Counts, seen: tuple[int, int] | None) -> None:
        try:
            parts = _packed_parts(self._learner)
        except state_dicts.UnsavableError as error:
            raise RunError(
                f"{error} The checkpoint of step {self.saved_step or 0:,} is whole."
            ) from None
        state = {"episodes": counts.episodes, "seconds": counts.seconds, "learner": parts}
        if seen:
            state["seen_step"], state["seen_episodes"] = seen
        self.checkpoints.save({"step": counts.step} if ranks.index() else weights, state)
        self.saved_step = counts.step
        self.write_meta(counts, finished=False)

    def write_meta(self, counts: Counts, finished: bool) -> None:
        if not ranks.index():
            self._update_meta(step=counts.step, episodes=counts.episodes, finished=finished)

    def _record_warning(self, _sentence: str) -> None:
        with contextlib.suppress(OSError):  # the next save says what is wrong with the disk
            self._update_meta()

    def _update_meta(self, **news: Any) -> None:
        with self._writing_meta:
            warnings = [*folder.recorded_warnings(self._meta), *self._warnings.sentences]
            self._meta |= news | {"warnings": list(dict.fromkeys(warnings))}
            folder.write_json(self.path / folder.META, self._meta)


def require_savable(learner: Learner) -> None:
    try:
        _packed_parts(learner)
    except state_dicts.UnsavableError as error:
        raise UsageError(str(error)) from None


def _packed_parts(learner: Learner) -> Any:
    parts: dict[str, Any] = {}
    for name, part in learner.parts.items():
        if isinstance(part, np.random.Generator):
            parts[name] = part.bit_generator.state
        elif not (hasattr(part, "state_dict") and hasattr(part, "load_state_dict")):
            raise state_dicts.UnsavableError(
                f"Learner.state[{name!r}] cannot be saved: its type is {type(part).__name__}. Give "
                "a NumPy Generator, or an object with `state_dict` and `load_state_dict`."
            )
        elif not ranks.index():
            state = part.state_dict()
            parts[name] = dict(state) if isinstance(part, torch.nn.Module) else state
    return state_dicts.pack(parts, "Learner.state")
