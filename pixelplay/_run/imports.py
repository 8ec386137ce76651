"""The files that a run's code imports, of the suite's and of the user's, but not of libraries.

They are found by reading the code, and by what those files were seen to run. `sys.modules` would
not do: it holds whatever else the process has imported, and lacks what a function has yet to.
"""

import contextlib
import functools
import os
import pkgutil
import re
import sys
from collections.abc import Callable, Iterable, Sequence
from importlib.machinery import ModuleSpec, PathFinder
from pathlib import Path

from pixelplay._paths import PACKAGE, SUITE
from pixelplay._run.executed import is_library, run_by
from pixelplay._run.syntax import read_syntax
from pixelplay._settings.presets import TRAINING_SCRIPTS

_ROOT_FILES = "pixelplay.scripts"
_COMMANDS = {SUITE / f"{name}.py" for name in ("report", "sweep", "test_agent")}
_STOCK = {SUITE / f"{name}.py" for name in TRAINING_SCRIPTS}
# What cannot change learning, or only through settings, which config.yaml records.
_BYSTANDERS = re.compile(
    r"(_agent|_report|_sweep|scripts)/.*|_play/(?!evaluation).*|_settings/(?!common).*"
    r"|_run/(?!(run|learner|evaluating|warm_start)\.).*|_system/(?!(devices|ranks)\.).*"
    r"|(.*/)?__(init|main)__\.py|(_atari_names|_errors|_from_python|_paths|_version)\.py"
)


@functools.cache
def package_files() -> dict[Path, str]:
    """Those of `pixelplay` itself that can change learning, with their modules' names."""
    files = {}
    for path in sorted([*PACKAGE.rglob("[!.]*.py"), *PACKAGE.rglob("[!.]*.c")]):
        name = path.relative_to(PACKAGE).as_posix()
        if not _BYSTANDERS.fullmatch(name):
            files[path] = "pixelplay." + name.removesuffix(".py").replace("/", ".")
    return files


class Imports:
    """Gathers `files`: each that is reached, with the name of its module."""

    def __init__(self, read: Callable[[Path], bytes], settings: Sequence[str]) -> None:
        """`settings` are the run's texts, from which the code may compute a name to import."""
        self._read, self._settings = read, settings
        self.files: dict[Path, str] = {}
        self._asked: set[tuple[str, tuple[str, ...]]] = set()
        self._specs: dict[tuple[str, tuple[str, ...], bool], ModuleSpec | None] = {}

    def add_file(self, path: Path, name: str = "", homes: tuple[str, ...] = ()) -> None:
        """`homes` are searched before `sys.path`. A file that is run by its path adds its own."""
        if not os.path.isfile(path) or path.resolve() in _COMMANDS:
            return
        if not name:
            name, homes = path.stem, (str(path.parent), *homes)
        if (real := path.resolve()) in self.files:
            if name.startswith(_ROOT_FILES):  # one name for `models`, however it is imported
                self.files[real] = name
            return
        try:
            syntax = read_syntax(self._read(real), real.suffix)
        except OSError:
            return  # nor can Python import it
        self.files[real] = name
        package = name if path.stem == "__init__" else name.rpartition(".")[0]
        for imported in syntax.imports:
            self.add_module(_absolute(imported, package), homes)
        if syntax.computes_imports and not name.startswith(_ROOT_FILES):
            for text in (*syntax.texts, *self._settings):
                self._add_named(text, path.parent, package, homes)

    def add_executed(self) -> None:
        """What the user's files have run, by means that reading them does not show."""
        asked: set[Path] = set()
        while pending := [path for path in self.files if path not in asked]:
            asked.update(pending)
            for path in pending:
                if not (self.files[path].startswith(_ROOT_FILES) or path in _STOCK):
                    for file in run_by(path, read_syntax(self._read(path), path.suffix).imports):
                        self._add_by_place(file)

    def _add_by_place(self, path: Path) -> None:
        """It is named after its packages, whatever name it was run under."""
        home, parts = path.parent, [] if path.stem == "__init__" else [path.stem]
        while os.path.isfile(home / "__init__.py") and home != home.parent:
            home, parts = home.parent, [home.name, *parts]
        self.add_file(path, ".".join(parts), (str(home),))

    def _add_named(self, text: str, beside: Path, package: str, homes: tuple[str, ...]) -> None:
        if match := re.fullmatch(r"(.+\.py)(:\w+)?", text):
            for place in (beside, Path()):
                self.add_file((place / os.path.expanduser(match[1])).absolute(), homes=homes)
        elif re.fullmatch(r"\.*\w[\w.]*", text):
            self.add_module(_absolute(text, package), homes)

    def add_module(self, name: str, homes: tuple[str, ...] = ()) -> None:
        """And the packages above it, which importing it runs."""
        if (name, homes) in self._asked:
            return
        self._asked.add((name, homes))
        parts, done = name.split("."), []
        places: tuple[str, ...] = ()
        if parts[0] == "pixelplay":
            if not name.startswith(f"{_ROOT_FILES}."):
                return
            done, parts, places = parts[:2], parts[2:], (str(PACKAGE / "scripts"), str(SUITE))
        for part in parts:
            if part == "*":
                for module in pkgutil.iter_modules(places) if done[:1] != ["pixelplay"] else ():
                    self.add_module(".".join([*done, module.name]), homes)
                return
            spec = self._find(part, places if done else homes, is_top=not done)
            if spec is None:
                return
            done.append(part)
            places = tuple(spec.submodule_search_locations or ())
            if spec.has_location and spec.origin:
                if not name.startswith(_ROOT_FILES) and is_library(spec.origin):
                    return
                self.add_file(Path(spec.origin), ".".join(done), homes)

    def _find(self, name: str, places: tuple[str, ...], is_top: bool) -> ModuleSpec | None:
        key = name, places, is_top
        if key not in self._specs and name.isidentifier():
            find = _find_top if is_top else PathFinder.find_spec
            self._specs[key] = find(name, list(places))
        return self._specs.get(key)


def _find_top(name: str, homes: Iterable[str]) -> ModuleSpec | None:
    """As `import_file` would have it found, but with nothing imported."""
    if name in sys.builtin_module_names:
        return None
    spec = PathFinder.find_spec(name, [*homes, *sys.path])
    for finder in sys.meta_path if spec is None else ():  # `pip install -e` may add one
        with contextlib.suppress(AttributeError, ImportError):
            spec = spec or finder.find_spec(name, None)
    return spec


def _absolute(name: str, package: str) -> str:
    if not (level := len(name) - len(name.lstrip("."))):
        return name
    parents = package.split(".") if package else []
    return ".".join([*parents[: len(parents) - level + 1], name[level:]])
