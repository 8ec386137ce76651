"""How today's code differs from that which trained a run. A comment or a docstring is no edit."""

import contextlib
import hashlib
from pathlib import Path
from typing import Any

from pixelplay._run.source import Record, recorded_source
from pixelplay._run.syntax import read_syntax
from pixelplay._version import __version__

_MOST_NAMED = 3


class Edits:
    """`users` and `suites` are the roles of the files that differ."""

    def __init__(self, run_dir: Path, meta: dict[str, Any], now: Record) -> None:
        self._run_dir, self._before = run_dir, recorded_source(meta)
        self._now = _unreached(self._before, now) | now
        self.users: list[str] = []
        self.suites: list[str] = []
        for role in (role for role in self._now if role in self._before):
            old, new = self._before[role], self._now[role]
            if old["sha256"] != new["sha256"] and _code(old, run_dir) != new["code"]:
                is_users = any(Path(entry["file"]).is_absolute() for entry in (old, new))
                (self.users if is_users else self.suites).append(role)
        self.knows_imports = any("code" in entry for entry in self._before.values())
        versions = [meta, *meta["resumes"]][-1].get("versions", {})
        self.upgraded = versions.get("pixelplay") != __version__ or not self.knows_imports

    def __bool__(self) -> bool:
        return bool(self.users or self.suites)

    def sentences(self, run: str = "this run") -> list[str]:
        """A few, however many files an upgrade or a refactoring has touched."""
        if self.upgraded and self.suites:
            upgrade = f"another version of pixelplay trained {run}: {self._listed(self.suites)}."
            return [*self._about(self.users, run), upgrade]
        return self._about(self.users + self.suites, run)

    def _about(self, roles: list[str], run: str) -> list[str]:
        if len(roles) > _MOST_NAMED:
            kept = self._run_dir / "source"
            return [f"other code trained {run}, and is kept in {kept}: {self._listed(roles)}."]
        sentences = []
        for role in roles:
            copy, noun = self._before[role]["copy"], "module" if ":" in role else role
            kept_as = f", which is kept as {self._run_dir / copy}" if copy else ""
            sentences.append(
                f"{self._now[role]['file']} is not the {noun} that trained {run}{kept_as}."
            )
        return sentences

    def _listed(self, roles: list[str]) -> str:
        files = [self._now[role]["file"] for role in roles]
        rest = f" and {len(files) - _MOST_NAMED} more" if len(files) > _MOST_NAMED else ""
        return f"{', '.join(files[:_MOST_NAMED])}{rest} differ{'s' if len(files) == 1 else ''}"


def same_code(before: Record, now: Record, sha256: str) -> bool:
    """Whether the file that now has this hash says what it did."""
    return any(
        entry["sha256"] == sha256 and before.get(role, {}).get("code") == entry["code"]
        for role, entry in now.items()
    )


def _code(entry: dict[str, str], run_dir: Path) -> str | None:
    """An older run has it only in its copy."""
    if "code" in entry:
        return entry["code"]
    content = _content(run_dir / "source" / Path(entry["copy"]).name)
    if content is not None and hashlib.sha256(content).hexdigest() == entry["sha256"]:
        return read_syntax(content).digest
    return None


def _unreached(before: Record, now: Record) -> Record:
    """The user's modules that are found only once a file has run, as they are in their old place.

    A sweep that checks a run on a login node runs none of its files.
    """
    entries = {}
    for role in (role for role in before if ":" in role and role not in now):
        path = Path(before[role]["file"])
        if path.is_absolute() and (content := _content(path)) is not None:
            digest, code = hashlib.sha256(content).hexdigest(), read_syntax(content).digest
            entries[role] = {"file": str(path), "sha256": digest, "code": code}
    return entries


def _content(path: Path) -> bytes | None:
    with contextlib.suppress(OSError, ValueError):
        if path.suffix == ".py" and path.is_file():
            return path.read_bytes()
    return None
