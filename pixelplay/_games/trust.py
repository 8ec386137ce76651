"""A run folder may name Python code as its game, but only the user may have that code run.

Code that the user has named once is remembered, so their own runs need no --env again.
"""

import contextlib
import hashlib
import os
import shlex
from pathlib import Path

from pixelplay._errors import UsageError


def names_code(env: str) -> bool:
    """True for `file.py:factory`, and for `module:Id-v0`, which Gymnasium would import."""
    return ":" in env and not env.lower().startswith("doom:") and not env.lower().endswith(".cfg")


def _marker(env: str) -> Path:
    state = os.environ.get("XDG_STATE_HOME") or os.path.expanduser("~/.local/state")
    return Path(state, "pixelplay", "trusted", hashlib.sha256(os.fsencode(env)).hexdigest())


def trust(env: str) -> None:
    if names_code(env):
        # Without a writable home the user just has to name the code each time.
        with contextlib.suppress(OSError):
            _marker(env).parent.mkdir(parents=True, exist_ok=True)
            _marker(env).write_bytes(os.fsencode(env))


def require_trusted(env: str, source: Path) -> None:
    if names_code(env) and not _marker(env).exists():
        raise UsageError(
            f"the game of {source} is Python code that you have not named before. "
            f"If you trust it, add --env {shlex.quote(env)}"
        )
