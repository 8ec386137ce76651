"""Child processes that leave stopping to their parent, and never outlive it."""

import contextlib
import io
import multiprocessing
import multiprocessing.resource_tracker
import os
import pickle
import signal
import sys
import threading
import time
import traceback
import weakref
from collections.abc import Callable, Iterable, Iterator
from multiprocessing.connection import Connection
from types import FunctionType
from typing import Any, NamedTuple

import cloudpickle
import torch.multiprocessing
from torch.nn.utils import parametrize

from pixelplay._errors import STOP_SIGNALS, RunError, UsageError
from pixelplay._system import console, user_code

PATIENCE_SECONDS = 4  # for children to end by themselves
_POLL_SECONDS = 0.5
_ORPHAN_GRACE_SECONDS = 3  # to notice the closed pipe and close its games
_by_value: list[bool] = []
_relays: weakref.WeakKeyDictionary[Any, threading.Thread] = weakref.WeakKeyDictionary()


@contextlib.contextmanager
def without_main_script() -> Iterator[None]:
    """Children get the main script's functions by value, so it needs no `__main__` guard."""
    _by_value.append(True)
    try:
        yield
    finally:
        _by_value.pop()


@contextlib.contextmanager
def _main_script_as_asked() -> Iterator[None]:
    main = vars(sys.modules["__main__"])
    before: dict[str, Any] = {name: main[name] for name in ("__file__", "__spec__") if name in main}
    if _by_value:
        main.pop("__file__", None)
        main["__spec__"] = None
    try:
        yield
    finally:
        main.update(before)


class Failed(NamedTuple):
    """A child's last message, if it raised."""

    description: str


def describe_error(error: BaseException) -> str:
    if isinstance(error, UsageError | RunError):
        return str(error)
    return "\n" + "".join(traceback.format_exception(error))


def serve(function: Callable[[Any, Connection], None], argument: Any, pipe: Connection) -> None:
    with pipe:
        try:
            function(argument, pipe)
        except BaseException as error:
            with contextlib.suppress(OSError):  # the parent may be what has gone
                pipe.send(Failed(describe_error(error)))


class _Parcel:
    """An argument for a child process, which may hold classes and lambdas of the user's files.

    Its tensors travel beside it, by PyTorch's own way, so that shared memory stays shared.
    """

    def __init__(self, argument: Any) -> None:
        self.files = dict(user_code.imported)
        self._tensors: dict[int, torch.Tensor] = {}
        content, tensors = io.BytesIO(), self._tensors

        class Packer(cloudpickle.Pickler):
            def persistent_id(self, value: Any) -> int | None:
                if not isinstance(value, torch.Tensor):
                    return None
                tensors[id(value)] = value
                return id(value)

            def reducer_override(self, value: Any) -> Any:
                # The child imports the main script too, and must not get a second copy of a class.
                main = vars(sys.modules["__main__"])
                named = isinstance(value, type | FunctionType) and main.get(value.__name__) is value
                if named and value.__module__ == "__main__" and "__file__" in main:
                    return NotImplemented
                if isinstance(value, torch.nn.Module) and parametrize.is_parametrized(value):
                    return object.__new__, (type(value),), vars(value)  # it refuses to give this
                return super().reducer_override(value)

        Packer(content).dump(argument)
        self._content = content.getvalue()

    def open(self) -> Any:
        for path in self.files:
            with contextlib.suppress(OSError, UsageError):  # one that is needed fails below
                user_code.import_file(path)
        tensors = self._tensors

        class Unpacker(pickle.Unpickler):
            def persistent_load(self, key: int) -> torch.Tensor:
                return tensors[key]

        return Unpacker(io.BytesIO(self._content)).load()


def spawn(
    function: Callable[[Any, Connection], None], argument: Any, name: str
) -> tuple[Any, Connection]:
    """A process that runs `function(argument, pipe)`, and our end of that pipe."""
    ours, theirs = multiprocessing.Pipe()
    heard, told = multiprocessing.Pipe(duplex=False)  # for its warnings, which come at any time
    context = torch.multiprocessing.get_context("spawn")
    with _main_script_as_asked(), _signals_held():
        arguments = function, _Parcel(argument), theirs, told
        # Not a daemon, because a user's game may start processes of its own.
        process = context.Process(target=_child, args=arguments, name=name)
        process.start()
        _relays[process] = threading.Thread(target=_relay, args=(heard,), daemon=True)
        _relays[process].start()
    theirs.close()  # so that the child's death closes the pipe
    told.close()
    return process, ours


def _relay(heard: Connection) -> None:
    with heard, contextlib.suppress(EOFError, OSError):
        while True:
            warning = heard.recv()
            console.note(warning)
            console.copy_to_log(f"warning: {warning}")


def reply(process: Any, pipe: Connection, who: str, is_ready: bool = False) -> Any:
    """A child's next message. Its failure or its death is raised here."""
    try:
        while not (is_ready or pipe.poll(_POLL_SECONDS)):
            if not process.is_alive():  # a child of it may hold its pipe open
                raise EOFError
        message = pipe.recv()
    except (EOFError, OSError):
        raise RunError(f"{who} {describe_death(process)}") from None
    if isinstance(message, Failed):
        raise RunError(f"{who} failed: {message.description}")
    return message


def end(children: Iterable[Any]) -> None:
    """Wait a little for processes or threads that have been told to stop; kill what can be."""
    deadline = time.monotonic() + PATIENCE_SECONDS
    for child in children:
        child.join(max(0, deadline - time.monotonic()))
        if child.is_alive() and hasattr(child, "kill"):
            child.kill()
            child.join()
        if relay := _relays.pop(child, None):
            relay.join(_POLL_SECONDS)  # for its last warnings


def describe_death(child: Any) -> str:
    if child.is_alive():
        child.join(1)
    code = getattr(child, "exitcode", None) or 0
    if code == -signal.SIGKILL:
        return "was killed (SIGKILL), as happens when memory runs out."
    return f"died of signal {-code}." if code < 0 else f"ended early, with status {code}."


@contextlib.contextmanager
def sharing_memory(what: str, alternative: str) -> Iterator[None]:
    try:
        yield
    except RuntimeError as error:
        raise RunError(
            f"{what} do not fit in shared memory ({error}). Enlarge /dev/shm "
            f"(Docker: --shm-size 1g), or use {alternative}."
        ) from None


@contextlib.contextmanager
def _signals_held() -> Iterator[None]:
    """A child inherits the mask, and so survives a Ctrl-C that comes while it is importing."""
    if not hasattr(signal, "pthread_sigmask"):
        yield
        return
    multiprocessing.resource_tracker.ensure_running()  # starting it would undo the mask
    previous = signal.pthread_sigmask(signal.SIG_BLOCK, STOP_SIGNALS)
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, previous)


def _child(
    function: Callable[[Any, Connection], None], parcel: _Parcel, pipe: Connection, told: Connection
) -> None:
    def tell(warning: str) -> None:
        with contextlib.suppress(OSError):  # the parent may have gone
            told.send(warning)

    warnings = console.Warnings()
    warnings.listen(tell)
    # Terminals and schedulers signal the whole group, but the parent must save before we end.
    for number in STOP_SIGNALS:
        signal.signal(number, signal.SIG_IGN)
    threading.Thread(target=_end_with_parent, daemon=True).start()
    with user_code.held_still(parcel.files):
        serve(lambda parcel, pipe: function(parcel.open(), pipe), parcel, pipe)


def _end_with_parent() -> None:
    parent = multiprocessing.parent_process()
    assert parent is not None
    parent.join()
    time.sleep(_ORPHAN_GRACE_SECONDS)
    os._exit(1)
