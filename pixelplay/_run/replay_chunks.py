"""The replay on disk: files that never change, shared by the checkpoints that name them.

Each is a safetensors file, compressed whole by Zstandard, which finds most of a screen in the ones
before it. Those of format 1 are not compressed.
"""

import secrets
from pathlib import Path
from typing import Any, Protocol

import numpy as np
import safetensors.numpy
import zstandard

from pixelplay._run.tensor_files import DamagedError, Record, verify, write_recorded
from pixelplay._types import Observation

_CHUNK_BYTES = 32 * 10**6  # all the extra memory that saving or loading takes, a few times over
_LEVEL = 3  # level 6 saves a sixth more, and takes three times as long


def compress(content: bytes) -> bytes:
    return zstandard.compress(content, _LEVEL)


def read_chunk(path: Path) -> dict[str, np.ndarray]:
    try:
        content = path.read_bytes()
        is_compressed = path.suffix == ".zst"
        return safetensors.numpy.load(zstandard.decompress(content) if is_compressed else content)
    except (OSError, zstandard.ZstdError, safetensors.SafetensorError) as error:
        raise DamagedError(f"{path.name} cannot be read: {error}") from None


class SlotLog(Protocol):
    ring_size: int
    slots_written: int
    held_out: Observation | None

    @property
    def nbytes(self) -> int: ...

    def read_slots(self, first: int, end: int) -> dict[str, np.ndarray]: ...

    def write_slots(self, first: int, columns: dict[str, np.ndarray]) -> None: ...

    def state_dict(self) -> dict[str, Any]: ...

    def load_state_dict(self, state: dict[str, Any]) -> None: ...


class ReplayChunks:
    def __init__(self, folder: Path, replay: SlotLog) -> None:
        self.folder = folder
        self._replay = replay
        self._records: list[Record] = []

    def save(self) -> list[Record]:
        """Write what is new, and list every file that the replay now needs."""
        replay = self._replay
        self.folder.mkdir(exist_ok=True)
        oldest = max(0, replay.slots_written - replay.ring_size)
        self._forget_if_deleted()
        self._records = [r for r in self._records if "end" not in r or r["end"] > oldest]
        start = max([oldest, *(record.get("end", 0) for record in self._records)])
        length = max(1, _CHUNK_BYTES * replay.ring_size // replay.nbytes)
        for first in range(start, replay.slots_written, length):
            end = min(first + length, replay.slots_written)
            record = self._write(f"slots-{first:012d}", replay.read_slots(first, end))
            self._records.append(record | {"first": first, "end": end})
        if replay.held_out is not None and all("end" in record for record in self._records):
            self._records.append(self._write("held-out", replay.held_out._asdict()))
        return list(self._records)

    def _forget_if_deleted(self) -> None:
        """Someone short of disk may delete the chunks of a live run; then write them all again."""
        if not all((self.folder / record["name"]).exists() for record in self._records):
            self._records = []

    def _write(self, stem: str, columns: dict[str, np.ndarray]) -> Record:
        # A refilled replay numbers its slots from 0 again, so names need more than the number.
        path = self.folder / f"{stem}-{secrets.token_hex(4)}.safetensors.zst"
        columns = {name: np.ascontiguousarray(column) for name, column in columns.items()}
        return write_recorded(path, compress(safetensors.numpy.save(columns)))

    def verify(self, records: list[Record]) -> None:
        for record in records:
            verify(self.folder, record)

    def load(self, records: list[Record], state: dict[str, Any]) -> None:
        for record in records:
            columns = read_chunk(self.folder / Path(record["name"]).name)
            if "first" in record:
                self._replay.write_slots(record["first"], columns)
            else:
                self._replay.held_out = Observation(**columns)
        self._replay.load_state_dict(state)
        self._records = list(records)
