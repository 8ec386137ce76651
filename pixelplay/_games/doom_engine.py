"""Starting a ViZDoom engine so that it cannot outlive us or leave anything behind.

Left alone, an engine writes into the current folder, hears the terminal's Ctrl-C, and survives
its parent along with 11 MB of shared memory.
"""

import contextlib
import functools
import os
import re
import shlex
import shutil
import subprocess
import tempfile
import threading
from pathlib import Path
from typing import Any

import psutil

from pixelplay._catalog.doom_config import Scenario, import_vizdoom
from pixelplay._errors import RunError, UsageError
from pixelplay._paths import cache_folder

_SHARED_MEMORY = Path("/dev/shm")
_ENGINE_BYTES = 12 * 10**6
_PREFIX = "pixelplay-doom-"
_LAUNCHER = "vizdoom"
_MOST_SECONDS_TO_LAUNCH = 60
# Launches from several threads can make one fail. For one, a fork holds any launcher that is being
# written open, and Linux will not run such a file.
_ONE_LAUNCH_AT_A_TIME = threading.Lock()


def engine_errors() -> tuple[type[Exception], ...]:
    vizdoom = import_vizdoom()
    return (
        vizdoom.ViZDoomUnexpectedExitException,
        vizdoom.ViZDoomErrorException,
        vizdoom.ViZDoomIsNotRunningException,
        vizdoom.MessageQueueException,
        vizdoom.SharedMemoryException,
    )


def _owner_prefix() -> str:
    """Process ids mean something only within one namespace, and containers may share /tmp."""
    try:
        return f"{_PREFIX}{os.stat('/proc/self/ns/pid').st_ino}-"
    except OSError:
        return _PREFIX


def _scratch_place() -> Path:
    """The temporary folder, unless it is mounted `noexec`, which would stop the launcher."""
    usual = Path(tempfile.gettempdir())
    if not (hasattr(os, "ST_NOEXEC") and os.statvfs(usual).f_flag & os.ST_NOEXEC):
        return usual
    cache_folder().mkdir(parents=True, exist_ok=True)
    return cache_folder()


@functools.cache
def _guards() -> list[str]:
    """setsid: out of reach of the terminal's Ctrl-C. setpriv: killed when its parent dies."""
    return [
        word
        for guard in (["setsid"], ["setpriv", "--pdeathsig", "KILL"])
        # RHEL 8's setpriv is too old for that option.
        if shutil.which(guard[0])
        and not subprocess.run([*guard, "true"], capture_output=True).returncode
        for word in guard
    ]


def prepare_for_engines(count: int) -> None:
    """Clear what killed runs left, and check that `count` more engines fit."""
    prefix = _owner_prefix()
    for scratch in _scratch_place().glob(f"{prefix}*"):
        owner = scratch.name.removeprefix(prefix).partition("-")[0]
        if owner.isdigit() and not _is_running(int(owner)):
            if not _instance(scratch):
                _unlink_abandoned_queues(scratch / _LAUNCHER)
            _remove(scratch)
    if _SHARED_MEMORY.is_dir():
        free = shutil.disk_usage(_SHARED_MEMORY).free
        if free < count * _ENGINE_BYTES:
            raise UsageError(
                f"{count} Doom engines need {count * _ENGINE_BYTES // 10**6} MB in /dev/shm, and "
                f"{free // 10**6} MB are free. Enlarge it (Docker: --shm-size 1g), or lower "
                "--num-envs, --workers and --eval-episodes."
            )


def _is_running(pid: int) -> bool:
    try:
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def _instance(scratch: Path) -> str | None:
    """The id that names an engine's shared memory, once its launcher has run."""
    with contextlib.suppress(OSError):
        arguments = (scratch / "arguments").read_text(errors="replace")
        if found := re.search(r"\+viz_instance_id (\w+)", arguments):
            return found[1]
    return None


def _unlink_shared_memory(scratch: Path) -> None:
    if instance := _instance(scratch):
        for path in _SHARED_MEMORY.glob(f"ViZDoom*{instance}"):
            path.unlink(missing_ok=True)


def _unlink_abandoned_queues(launcher: Path) -> None:
    """ViZDoom makes its queues before the launcher hears their id, and a kill can come between.

    They are this user's, were made just after the launcher, and no process maps them.
    """
    for queue in _SHARED_MEMORY.glob("ViZDoomMQ*"):
        with contextlib.suppress(OSError):
            found = queue.stat()
            is_of_then = -1 <= found.st_mtime - launcher.stat().st_mtime <= _MOST_SECONDS_TO_LAUNCH
            if is_of_then and found.st_uid == os.getuid() and not _is_mapped(queue):
                queue.unlink()


def _is_mapped(path: Path) -> bool:
    for process in psutil.pids():
        with contextlib.suppress(OSError):
            if path.name in Path(f"/proc/{process}/maps").read_text(errors="replace"):
                return True
    return False


def _remove(scratch: Path) -> None:
    _unlink_shared_memory(scratch)
    shutil.rmtree(scratch, ignore_errors=True)


def _write_launcher(scratch: Path, binary: Path) -> Path:
    launcher = scratch / _LAUNCHER
    guards = _guards()
    if "setpriv" in guards:  # a parent that died before it took effect sends no signal
        guards = [*guards, "/bin/sh", "-c", f'[ "$PPID" = {os.getpid()} ] && exec "$@"', "sh"]
    launcher.write_text(
        f"#!/bin/sh\ncd {shlex.quote(str(scratch))} || exit 1\n"
        'echo "$*" > arguments\n'
        f'exec {shlex.join([*guards, str(binary)])} "$@"\n'
    )
    launcher.chmod(0o700)
    return launcher


class Engine:
    """A running engine. `game` is its `vizdoom.DoomGame`."""

    def __init__(self, scenario: Scenario, seed: int) -> None:
        vizdoom = import_vizdoom()
        self.game = game = vizdoom.DoomGame()
        scenario.configure(game)
        game.set_mode(vizdoom.Mode.PLAYER)
        game.set_window_visible(False)
        game.set_sound_enabled(False)
        for buffer in ("audio", "automap", "depth", "labels", "notifications"):
            getattr(game, f"set_{buffer}_buffer_enabled")(False)
        # Always colour, so that the agent sees the same whether or not it is being recorded.
        game.set_screen_format(vizdoom.ScreenFormat.RGB24)
        game.set_screen_resolution(vizdoom.ScreenResolution.RES_160X120)
        # The engine shows nothing at its own timeout, and learning needs that last screen.
        game.set_episode_timeout(0)
        game.set_seed(seed)
        self._scratch = Path(
            tempfile.mkdtemp(prefix=f"{_owner_prefix()}{os.getpid()}-", dir=_scratch_place())
        )
        try:
            for name, file in scenario.linked:
                (self._scratch / name).symlink_to(file)
            with _ONE_LAUNCH_AT_A_TIME:
                self._start(game, Path(vizdoom.__file__).with_name("vizdoom"))
        except BaseException as error:
            self.close()
            if isinstance(error, engine_errors()):
                raise RunError(
                    f"the Doom engine could not start {scenario.path}: {error}"
                ) from None
            raise

    def _start(self, game: Any, binary: Path) -> None:
        if os.name == "posix":
            game.set_vizdoom_path(str(_write_launcher(self._scratch, binary)))
        game.init()
        # Both sides have mapped it now; without names, the kernel frees it when they end.
        _unlink_shared_memory(self._scratch)

    def close(self) -> None:
        with contextlib.suppress(*engine_errors()):
            self.game.close()
        _remove(self._scratch)
