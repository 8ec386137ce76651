"""One sweep, one code: its runs are compared, so none may be trained by an edit of another's."""

import contextlib
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from pixelplay._errors import UsageError
from pixelplay._run import folder, source
from pixelplay._run.edits import Edits
from pixelplay._settings.files import read_mapping
from pixelplay._system.console import warn

_UPGRADED = "another version of pixelplay trained some runs here. A report does not pool the two."


def require_same_code(out: Path, planned: dict[Path, source.Record]) -> None:
    """`planned` is the code of each run to come. The command need not name those that exist."""
    by_setting = {run_dir.parent: code for run_dir, code in planned.items()}
    by_file = {
        (role, entry["file"]): entry for code in planned.values() for role, entry in code.items()
    }
    upgraded = False
    for run_dir, meta in _runs_in(out):
        now = by_setting.get(run_dir.parent)
        if now is None:  # of another game or value, which may well have other files
            before = source.recorded_source(meta).items()
            shared = {role: each for role, each in before if (role, each["file"]) in by_file}
            now = {role: by_file[role, each["file"]] for role, each in shared.items()}
            if any(Path(each["file"]).is_absolute() for each in shared.values()):
                # A file of the user's may load others in ways that only running it shows.
                shared |= {
                    role: each
                    for role, each in before
                    if ":" in role and os.path.isabs(each["file"])
                }
            meta |= {"source": shared}
        edits = Edits(run_dir, meta, now)
        if edits.users or (edits.suites and not edits.upgraded):
            sentences = " ".join(edits.sentences(str(run_dir)))
            raise UsageError(f"{sentences} Choose another --out for other code.")
        upgraded |= bool(edits)  # which does not end a sweep
    if upgraded:
        warn(_UPGRADED)


def _runs_in(out: Path) -> Iterator[tuple[Path, dict[str, Any]]]:
    for place, folders, _ in os.walk(out):
        folders.sort()
        if folder.holds_run(Path(place)):
            folders.clear()
            with contextlib.suppress(UsageError):  # it is refused if it is one of this command's
                yield Path(place), folder.read_meta(Path(place))


def scored_differently(out: Path) -> list[str]:
    """The games on which only some runs, or parts of one, are scored beneath a wrapper."""
    wrappers: dict[str, set[str]] = {}
    for run_dir, meta in _runs_in(out):
        with contextlib.suppress(UsageError):
            game = str(read_mapping(run_dir / folder.CONFIG).get("env"))
            resumes = (resume for resume in meta["resumes"] if resume.get("step"))
            changes = (resume.get("changed", {}).get("scored_beneath") for resume in resumes)
            now = meta.get("game", {}).get("scored_beneath")
            names = [now, *(change["from"] for change in changes if change)]
            wrappers.setdefault(game, set()).update(map(str, names))
    return [game for game, names in wrappers.items() if len(names) > 1]


def files_that_differ(metas: list[dict[str, Any]]) -> list[str]:
    """Between runs, as when a file is edited while some of them are still waiting."""
    codes: dict[str, set[str]] = {}
    for meta in metas:
        for entry in source.recorded_source(meta).values():
            if "code" in entry:
                codes.setdefault(entry["file"], set()).add(entry["code"])
    return [file for file, versions in codes.items() if len(versions) > 1]
