"""Which of the user's files each of them has run, by whatever means, as Python itself tells it.

It is kept by file, so a run's record takes only what its own files ran, and not all that the
process has.
"""

import contextlib
import functools
import itertools
import os
import sys
import sysconfig
from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path
from types import FrameType, ModuleType
from typing import Any

from pixelplay._paths import PACKAGE, SUITE

_STANDARD_LIBRARY = Path(sysconfig.get_path("stdlib")).resolve()
_ran: dict[Path, set[Path]] = defaultdict(set)


@functools.cache
def is_library(file: str) -> bool:
    path = Path(file).resolve()
    installed = not {"site-packages", "dist-packages"}.isdisjoint(path.parts)
    return path.parent != SUITE and (installed or path.is_relative_to(_STANDARD_LIBRARY))


def run_by(path: Path, imports: Iterable[str]) -> list[Path]:
    """With the modules that it names or holds, since Python runs none that it has run before."""
    names = (itertools.accumulate(name.split("."), "{}.{}".format) for name in imports)
    modules: list[object] = [*map(sys.modules.get, itertools.chain(*names))]
    # A package also holds those of its modules that anyone else has imported.
    for module in list(sys.modules.values()) if path.stem != "__init__" else ():
        if (file := _file_of(module)).endswith(path.name) and _users_file(file) == path:
            modules += vars(module).values()
    files = map(_users_file, filter(None, map(_file_of, modules)))
    return sorted({*_ran.get(path, ()), *filter(None, files)})


def _file_of(module: object) -> str:
    # Asking a lazy module for an attribute would import it.
    return str(vars(module).get("__file__") or "") if type(module) is ModuleType else ""


def _users_file(file: str) -> Path | None:
    return None if file.startswith("<") else _if_users(os.path.abspath(file))


@functools.cache
def _if_users(file: str) -> Path | None:
    if not file.endswith(".py") or is_library(file):
        return None
    path = Path(file).resolve()
    return None if path.is_relative_to(PACKAGE) else path


def _asker(frame: FrameType | None, only_through: str) -> Path | None:
    """The file on whose behalf this frame runs, unless it is the package's or a library's."""
    while frame:
        code, module = frame.f_code, str(frame.f_globals.get("__name__"))
        if path := _users_file(code.co_filename):
            return path
        is_ours = module.startswith("pixelplay.") and not module.endswith(".user_code")
        # PyTorch's compiler writes files of its own, and runs them.
        if is_ours or module.startswith("torch._") or not module.startswith(only_through):
            break
        if code.co_name == "<module>" and not code.co_filename.startswith("<"):
            break
        frame = frame.f_back
    return None


def _hear(event: str, arguments: tuple[Any, ...]) -> None:
    if event == "exec":
        file, only_through = getattr(arguments[0], "co_filename", ""), ""
    elif event == "open":  # for `exec(open(file).read())`, whose code has no name
        file, only_through = str(arguments[0]), "pathlib"
    else:
        return
    with contextlib.suppress(OSError, ValueError, RuntimeError):  # or the event itself would fail
        path = _users_file(file) if file.endswith(".py") else None
        if path and (asker := _asker(sys._getframe(1), only_through)):
            _ran[asker].add(path)


sys.addaudithook(_hear)
