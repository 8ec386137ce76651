"""Which code trained a run: its script, and the file of its --network. The folder keeps copies."""

import hashlib
from pathlib import Path
from types import ModuleType
from typing import Any

from pixelplay import scripts
from pixelplay._errors import UsageError, suggestion
from pixelplay._run import folder
from pixelplay._settings.presets import TRAINING_SCRIPTS
from pixelplay._system.user_code import import_file, split_reference

SUITE = Path(scripts.__path__[0])


def is_ours(script: Path) -> bool:
    return script.parent == SUITE and script.stem in TRAINING_SCRIPTS


def find_script(name: str) -> Path:
    """The user's file of this name or, failing that, the suite's."""
    path = Path(name.removesuffix(".py") + ".py").expanduser()
    if path.is_file() and name not in TRAINING_SCRIPTS:
        return path.resolve()
    stem = name.removesuffix(".py").replace("-", "_")
    if stem not in TRAINING_SCRIPTS:
        raise UsageError(
            f"there is no training script {name}; name a file, or one of "
            f"{', '.join(TRAINING_SCRIPTS)}.{suggestion(path.stem, TRAINING_SCRIPTS)}"
        )
    return SUITE / f"{stem}.py"


def import_script(file: Path) -> ModuleType:
    module = getattr(scripts, file.stem) if is_ours(file) else import_file(file)
    for name in (name for name in ("Settings", "train", "main") if not hasattr(module, name)):
        raise UsageError(f"{file} has no `{name}`. A training script keeps that name.")
    return module


class Source:
    """The files as they were at the launch, which they may not be for long."""

    def __init__(self, script: Path | None, network: str) -> None:
        reference = split_reference(network, "--network")
        paths = {"script": script, "network": reference[0] if reference else None}
        self._files = {
            role: (path, path.read_bytes())
            for role, path in paths.items()
            if path and path.is_file()
        }

    def record(self) -> dict[str, Any]:
        """For meta.json. One of the suite's own scripts is named without its folder."""
        record = {}
        for role, (path, content) in self._files.items():
            digest = hashlib.sha256(content).hexdigest()
            record[role] = {
                "file": path.name if is_ours(path) else str(path),
                "sha256": digest,
                "copy": f"source/{path.stem}-{digest[:8]}.py",
            }
        return record

    def keep(self, run_dir: Path) -> None:
        for role, entry in self.record().items():
            (run_dir / "source").mkdir(exist_ok=True)
            folder.write_atomically(run_dir / entry["copy"], self._files[role][1])


def recorded_source(meta: dict[str, Any]) -> dict[str, dict[str, str]]:
    """By role. It is empty for a run of the first release."""
    source = meta.get("source")
    return {
        role: {key: str(entry.get(key, "")) for key in ("file", "sha256", "copy")}
        for role, entry in (source.items() if isinstance(source, dict) else ())
        if isinstance(entry, dict)
    }


def earlier_sources(meta: dict[str, Any]) -> list[dict[str, dict[str, str]]]:
    """Those that trained a part of the run, before a resume under other code."""
    changes = (resume.get("changed", {}).get("source") for resume in meta["resumes"])
    return [recorded_source({"source": change["from"]}) for change in changes if change]


def own_script(meta: dict[str, Any]) -> Path | None:
    """The user's script that trained a run, if it was not one of the suite's."""
    path = Path(recorded_source(meta).get("script", {}).get("file", ""))
    return path if path.is_absolute() and path.suffix == ".py" else None


def differences(before: dict[str, dict[str, str]], now: dict[str, Any], run_dir: Path) -> list[str]:
    return [
        f"{now[role]['file']} is not the {role} that trained this run, which is kept as "
        f"{run_dir / before[role]['copy']}."
        for role in sorted(before.keys() & now.keys())
        if before[role]["sha256"] != now[role]["sha256"]
    ]
