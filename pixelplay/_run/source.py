"""Which code trained a run: its script, its --network file and all that they and its game import.

The folder keeps copies. `edits.py` compares two such records.
"""

import hashlib
import importlib
import inspect
import itertools
import os
import re
import sys
from collections.abc import Iterator, Mapping
from pathlib import Path
from types import ModuleType
from typing import Any

import gymnasium

from pixelplay._catalog.wrapper_calls import WrapperCall
from pixelplay._errors import UsageError, suggestion
from pixelplay._paths import PACKAGE, SUITE
from pixelplay._run import folder
from pixelplay._run.imports import Imports, package_files
from pixelplay._run.syntax import read_syntax
from pixelplay._settings.presets import TRAINING_SCRIPTS
from pixelplay._system.user_code import import_file, split_reference

Record = dict[str, dict[str, str]]  # by role: `script`, `network` or `import:MODULE`
_LARGEST_COPY = 10**6  # of an imported file; a larger one is data, or compiled
_BETWEEN = ("pixelplay._", "contextlib")  # the modules between a loop and its folder
_first_seen: dict[Path, tuple[object, str]] = {}  # a module's spec, and its file's digest then


def is_ours(script: Path) -> bool:
    return script.parent == SUITE and script.stem in TRAINING_SCRIPTS


def is_our_command() -> bool:
    """Whether this process runs one of the suite's commands, and not a program that imports it."""
    main = Path(getattr(sys.modules["__main__"], "__file__", "")).resolve()
    is_entry_point = main.is_file() and main.name == "pixelplay"
    return is_ours(main) or main == PACKAGE / "__main__.py" or is_entry_point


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
    """The one place where the package runs a script, the suite's or the user's."""
    name = f"pixelplay.scripts.{file.stem}"
    module = importlib.import_module(name) if is_ours(file) else import_file(file)
    for name in (name for name in ("Settings", "train", "main") if not hasattr(module, name)):
        raise UsageError(f"{file} has no `{name}`. A training script keeps that name.")
    return module


class Source:
    """The files as they were at the launch, which they may not be for long."""

    def __init__(
        self, script: Path | None, settings: Mapping[str, Any], kind: type | None = None
    ) -> None:
        """Without a `script`, the file of the settings' `kind` stands for it."""
        self._texts = {name: text for name, text in settings.items() if isinstance(text, str)}
        self._wrappers = [WrapperCall.parse(text) for text in settings.get("wrapper", ())]
        self._contents: dict[Path, bytes] = {}
        declared_in = getattr(sys.modules.get(getattr(kind, "__module__", "")), "__file__", None)
        self._start = script or (Path(declared_in).resolve() if declared_in else None)
        if not script and self._start and is_ours(self._start):
            script = self._start
        reference = split_reference(self._texts.get("network", ""), "--network")
        named = {"script": script, "network": reference[0] if reference else None}
        self._named = {role: path.resolve() for role, path in named.items() if path}
        self._files = self._find(loop=None)

    def look_again(self) -> None:
        """Once the network is built, since the user's files have now run, and may have run others.

        The caller's file has the training loop, and a program that makes a `Run` names none.
        """
        frame = inspect.currentframe()
        while frame and frame.f_globals.get("__name__", "").startswith(_BETWEEN):
            frame = frame.f_back
        file = frame.f_globals.get("__file__") if frame else None
        loop = Path(file).resolve() if file else self._start
        self._files = self._find(loop)

    def _read(self, path: Path) -> bytes:
        if path not in self._contents:
            self._contents[path] = path.read_bytes()
        return self._contents[path]

    def _find(self, loop: Path | None) -> dict[str, Path]:
        """By role."""
        imports = Imports(self._read, list(self._texts.values()))
        homes = (str(self._start.parent),) if self._start else ()
        is_stock = self._start is not None and is_ours(self._start)
        if self._start and (is_stock or not self._start.is_relative_to(PACKAGE)):
            imports.add_file(self._start)
        if loop:
            imports.add_file(loop, homes=homes)
        for text in self._texts.values():
            if match := re.fullmatch(r"(.+\.py):\w+", text):
                imports.add_file(Path(os.path.expanduser(match[1])).resolve(), homes=homes)
        for home, *_ in self._wrappers:
            if isinstance(home, Path):
                imports.add_file(home, homes=homes)
            else:
                imports.add_module(home, homes)
        for module in _modules_of_game(self._texts.get("env", "")):
            imports.add_module(module, homes)
        read = set(imports.files)  # these are named first, as a sweep that runs nothing names them
        imports.add_executed()
        files = {role: path for role, path in self._named.items() if path in imports.files}
        modules = imports.files | package_files()
        unnamed = modules.keys() - files.values()
        for path in sorted(unnamed, key=lambda path: (modules[path], path not in read, path)):
            role = f"import:{modules[path]}"  # two folders may each have a `utils`
            roles = itertools.chain([role], (f"{role}#{n}" for n in itertools.count(2)))
            files[next(role for role in roles if role not in files)] = path
            self._read(path)
        return files

    def record(self) -> Record:
        """For meta.json. A file of the suite's is named from the suite's own folder."""
        return {role: self._entry(role, path) for role, path in self._files.items()}

    def _entry(self, role: str, path: Path) -> dict[str, str]:
        content = self._contents[path]
        digest, module = hashlib.sha256(content).hexdigest(), role.partition(":")[2]
        # No `import` can reach a name with a hyphen, so a copy never runs unless it is named.
        copy = f"source/{path.stem}-{digest[:8]}.py"
        if module:
            copy = f"source/imports/{module.replace('.', '-')}-{digest[:8]}{path.suffix}"
        return {
            "file": _recorded_name(role, path),
            "sha256": digest,
            "code": read_syntax(content, path.suffix).digest,
            "copy": "" if module and len(content) > _LARGEST_COPY else copy,
        }

    def keep(self, run_dir: Path) -> None:
        for role, path in self._files.items():
            copy = run_dir / self._entry(role, path)["copy"]
            # One that is there may have been edited, and then it is the user's.
            if copy != run_dir and not (copy.exists() and copy.stat().st_size):
                copy.parent.mkdir(parents=True, exist_ok=True)
                folder.write_atomically(copy, self._contents[path], sync=role in self._named)

    def is_stock_and_unedited(self) -> bool:
        """Whether a process that starts now would run the very code that this one does."""
        try:
            return not any(
                Path(_recorded_name(role, path)).is_absolute()
                or path.read_bytes() != self._contents[path]
                for role, path in self._files.items()
            )
        except OSError:
            return False

    def stale(self) -> list[Path]:
        """Files that were edited after an earlier run of this process had imported them."""
        found = []
        for role, path in self._files.items():
            spec = getattr(sys.modules.get(role.partition(":")[2]), "__spec__", None)
            if spec and spec.origin and Path(spec.origin).resolve() == path:
                digest = read_syntax(self._contents[path], path.suffix).digest
                if _first_seen.get(path, (None,))[0] is not spec:  # a reload makes a new one
                    _first_seen[path] = spec, digest
                if _first_seen[path][1] != digest:
                    found.append(path)
        return found


def _recorded_name(role: str, path: Path) -> str:
    """It is absolute only for a file of the user's."""
    module = role.partition(":")[2]
    if is_ours(path) or module.startswith("pixelplay.scripts."):
        return path.name
    if module.startswith("pixelplay."):
        return path.relative_to(PACKAGE.parent).as_posix()
    return str(path)


def _modules_of_game(env: str) -> Iterator[str]:
    """Of `module:Id-v0`, and the one that Gymnasium makes the id from."""
    module, _, name = env.rpartition(":")
    if module.endswith(".py") or module.lower() in ("doom", "python"):
        return
    yield module
    maker = getattr(gymnasium.registry.get(name), "entry_point", None) or ""
    yield maker.partition(":")[0] if isinstance(maker, str) else getattr(maker, "__module__", "")


def recorded_source(meta: dict[str, Any]) -> Record:
    """It is empty for a run of the first release. The second has no imports, and no `code`."""
    source = meta.get("source")
    return {
        role: {key: str(entry.get(key, "")) for key in ("file", "sha256", "copy")}
        | ({"code": str(entry["code"])} if entry.get("code") else {})
        for role, entry in (source.items() if isinstance(source, dict) else ())
        if isinstance(entry, dict)
    }


def earlier_sources(meta: dict[str, Any]) -> list[Record]:
    """Those that trained a part of the run, before a resume under other code."""
    changes = (resume.get("changed", {}).get("source") for resume in meta["resumes"])
    return [recorded_source({"source": change["from"]}) for change in changes if change]


def own_script(meta: dict[str, Any]) -> Path | None:
    """The user's script that trained a run, if it was not one of the suite's."""
    path = Path(recorded_source(meta).get("script", {}).get("file", ""))
    return path if path.is_absolute() and path.suffix == ".py" else None
