"""The user's Python files. A run folder may name one, but only the user may have it run.

Code that the user has named once is remembered, so their own runs need no flag again.
"""

import contextlib
import functools
import hashlib
import importlib.util
import os
import re
import shlex
import sys
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from types import ModuleType
from typing import Any

from pixelplay._errors import UsageError, suggestion
from pixelplay._paths import run_around
from pixelplay._system.global_streams import GlobalStreams

_PREFIX = "_pixelplay_user_"
# What training and testing write in a run folder. No import reaches its copies, for their hyphens.
_DATA = re.compile(
    r"(config\.yaml|meta\.json|[^/]+\.csv)(\.partial)?|\.lock|wandb/.*|source/.*-[0-9a-f]{8}\.\w+"
    r"|.*(\.(safetensors|partial|mp4|gif|png|npz|onnx|log)|/manifest\.json|/events\.out\.[^/]*)"
    r"|.*\.safetensors\.zst|(.*/)?__pycache__/.*|README\.md"
)
imported: dict[Path, bytes] = {}  # a child process must import these before it meets their classes
_holds = 0


def split_reference(name: str, flag: str) -> tuple[Path, str] | None:
    """The file and the function of `FILE.py:NAME`, or None for any other name."""
    path, colon, function = name.rpartition(":")
    if colon and path.endswith(".py"):
        return Path(path).expanduser().resolve(), function
    if colon and os.path.isfile(f"{path}.py") and function.isidentifier():
        raise UsageError(f"{flag} {name} is not known. Did you mean {path}.py:{function}?")
    if name.endswith(".py"):
        raise UsageError(f"{flag} {name} needs the name of a function or class in it: {name}:NAME.")
    return None


def import_file(path: Path) -> ModuleType:
    """The file as it is now: outside `held_still`, one that has been edited is run again."""
    source = imported[path] if _is_held(path) else path.read_bytes()
    module, imported[path] = _import(path, source), source
    return module


@contextlib.contextmanager
def held_still(sources: Mapping[Path, bytes] | None = None) -> Iterator[None]:
    """Files stay as they were imported, or as `sources` has them from a parent process.

    A run makes games for each evaluation, which must be the ones that it trains on.
    """
    global _holds
    imported.update(sources or {})
    _holds += 1
    try:
        yield
    finally:
        _holds -= 1


def _is_held(path: Path) -> bool:
    return _holds > 0 and path in imported


@functools.cache
def _import(path: Path, source: bytes) -> ModuleType:
    name = _PREFIX + hashlib.sha256(os.fsencode(path)).hexdigest()[:12]
    spec = importlib.util.spec_from_file_location(name, path)
    assert spec is not None
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    # As for any script, its neighbours come first.
    before, beside = list(sys.path), str(path.parent)
    sys.path[:] = [beside, *before]
    try:
        # Not through the loader, whose cache misses an edit within the same second.
        with GlobalStreams(0):  # so that a maze drawn at import is the same in every process
            exec(compile(source, path, "exec", dont_inherit=True), vars(module))
    except (Exception, SystemExit) as error:
        raise UsageError(f"{path} failed to load: {type(error).__name__}: {error}") from None
    finally:
        added = [place for place in sys.path if place not in (*before, beside)]
        sys.path[:] = dict.fromkeys([*before, *added, beside])
    return module


def find_function(path: Path, function: str, flag: str) -> Callable[..., Any]:
    if not (_is_held(path) or path.is_file()):
        raise UsageError(f"there is no file {path}. Give its path with {flag}.")
    module = import_file(path)
    found = getattr(module, function, None)
    if not callable(found):
        hint = suggestion(function, vars(module))
        raise UsageError(f"{path} has no function or class {function!r}.{hint}")
    return found


def user_function(name: str, flag: str) -> Callable[..., Any] | None:
    """What `FILE.py:NAME` names, or None for any other name. `flag` is for the messages."""
    reference = split_reference(name, flag)
    return reference and find_function(*reference, flag)


def names_code(name: str) -> bool:
    """True for a script, `file.py:NAME`, `module:Id-v0`, which Gymnasium would import, and a .cfg.

    Doom's engine obeys a .cfg's `game_args`, which can write any file.
    """
    if name.lower().startswith("doom:"):  # a bundled scenario, or nothing
        return ".py:" in name
    return name.endswith(".py") or ":" in name or name.lower().endswith(".cfg")


def _marker(name: str) -> Path:
    state = os.environ.get("XDG_STATE_HOME") or os.path.expanduser("~/.local/state")
    identity = os.fsencode(name) + _contents_in_a_run(name)
    return Path(state, "pixelplay", "trusted", hashlib.sha256(identity).hexdigest())


def _contents_in_a_run(name: str) -> bytes:
    """A digest of a file inside a run folder, and of all else there that it could load.

    Such a folder may be copied again from someone else, so a path there says nothing.
    """
    file = Path(name.partition(".py:")[0] + ".py" if ".py:" in name else name).expanduser()
    if not (os.path.isfile(file) and (run := run_around(file))):
        return b""
    others = (
        path for path in run.rglob("*") if not _DATA.fullmatch(path.relative_to(run).as_posix())
    )
    digest = hashlib.sha256()
    for path in (file, *sorted(filter(Path.is_file, others))):
        digest.update(os.fsencode(path) + hashlib.sha256(path.read_bytes()).digest())
    return digest.digest()


def trust(name: str) -> None:
    if names_code(name):
        remember(name)


def remember(name: str) -> None:
    # Without a writable home the user just has to name the code each time.
    with contextlib.suppress(OSError):
        marker = _marker(name)
        marker.parent.mkdir(parents=True, exist_ok=True)
        marker.write_bytes(os.fsencode(name))


def is_known(name: str) -> bool:
    return _marker(name).exists()


def require_trusted(name: str, source: Path, setting: str = "env") -> None:
    if names_code(name) and not is_known(name):
        is_cfg = name.lower().endswith(".cfg")
        kind = "a Doom .cfg, which can run commands," if is_cfg else "Python code"
        since = ", or that has changed since" if _contents_in_a_run(name) else ""
        raise UsageError(
            f"the {'game' if setting == 'env' else setting} of {source} is {kind} that you have "
            f"not named before{since}. If you trust it, add --{setting} {shlex.quote(name)}"
        )
