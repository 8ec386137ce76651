"""Nested dictionaries of tensors and JSON values, as safetensors files. Nothing is pickled."""

import json
import re
import zlib
from pathlib import Path
from typing import Any

import numpy as np
import safetensors
import safetensors.torch
import torch

from pixelplay._run.folder import write_atomically

_INTEGER = "#"  # marks a key that JSON would turn into text, as those of torch.optim's state
Record = dict[str, Any]  # a file's name, size and checksum, as a manifest lists it


class DamagedError(Exception):
    """A saved file is not what was written."""


class MissingError(DamagedError):
    """A saved file is gone."""


def write_tensors(path: Path, state: dict[str, Any]) -> Record:
    """Arrays come back as tensors. JSON values go in the header, under `values`."""
    tensors: dict[str, torch.Tensor] = {}
    values = _lift_tensors(state, "", tensors)
    return write_recorded(path, safetensors.torch.save(tensors, {"values": json.dumps(values)}))


def write_recorded(path: Path, content: bytes) -> Record:
    write_atomically(path, content)
    return {"name": path.name, "bytes": len(content), "crc32": zlib.crc32(content)}


def _lift_tensors(state: dict[str, Any], prefix: str, tensors: dict[str, Any]) -> dict[str, Any]:
    values = {}
    for name, value in state.items():
        key = f"{_INTEGER}{name}" if isinstance(name, int) else name
        if isinstance(value, np.ndarray):
            tensors[prefix + key] = torch.as_tensor(value).contiguous()
        elif isinstance(value, torch.Tensor):  # a copy, because tied weights would be refused
            layout = torch.contiguous_format
            tensors[prefix + key] = value.detach().to("cpu", copy=True, memory_format=layout)
        elif isinstance(value, dict):
            values[key] = _lift_tensors(value, f"{prefix}{key}/", tensors)
        else:
            values[key] = value
    return values


def verify(folder: Path, record: Record) -> Path:
    """The path of the file that `record` describes, if it is whole."""
    path = folder / Path(record["name"]).name
    checksum = size = 0
    try:
        with path.open("rb") as file:
            while block := file.read(1 << 22):
                checksum, size = zlib.crc32(block, checksum), size + len(block)
    except FileNotFoundError:
        raise MissingError(f"{path.name} is missing") from None
    except OSError as error:
        raise DamagedError(f"{path.name} cannot be read: {error.strerror}") from None
    if (size, checksum) != (record["bytes"], record["crc32"]):
        raise DamagedError(f"{path.name} is cut short or altered")
    return path


def read_tensors(path: Path) -> dict[str, Any]:
    try:
        with safetensors.safe_open(path, framework="pt") as file:
            state = json.loads(file.metadata()["values"])
            for name in file.keys():  # noqa: SIM118 (not a dict)
                *parents, leaf = name.split("/")
                branch = state
                for parent in parents:
                    branch = branch[parent]
                branch[leaf] = file.get_tensor(name).clone()  # let go of the file's mapping
    except (OSError, ValueError, KeyError, TypeError, safetensors.SafetensorError) as error:
        raise DamagedError(f"{path.name} cannot be read: {error}") from None
    return _with_integer_keys(state)


def _with_integer_keys(state: Any) -> Any:
    if not isinstance(state, dict):
        return state
    return {
        int(key[1:]) if re.fullmatch(rf"{_INTEGER}-?\d+", key) else key: _with_integer_keys(value)
        for key, value in state.items()
    }
