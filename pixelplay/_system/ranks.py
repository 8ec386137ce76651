"""The processes of one run under torchrun. Without torchrun there is one rank, and nothing travels.

Every rank must make the same calls here in the same order.
"""

import contextlib
import json
import os
from collections.abc import Iterable, Iterator
from datetime import timedelta
from typing import Any

import torch
from torch import Tensor, distributed

from pixelplay._errors import RunError

_TIMEOUT = timedelta(hours=2)  # the others wait while rank 0 evaluates; a death is seen at once


def count() -> int:
    return int(os.environ.get("WORLD_SIZE", 1)) if "MASTER_ADDR" in os.environ else 1


def index() -> int:
    return int(os.environ.get("RANK", 0)) if count() > 1 else 0


def local_index() -> int:
    """This rank's number among those on its machine."""
    return int(os.environ.get("LOCAL_RANK", 0)) if count() > 1 else 0


def local_count() -> int:
    return int(os.environ.get("LOCAL_WORLD_SIZE", 1)) if count() > 1 else 1


@contextlib.contextmanager
def _in_contact() -> Iterator[None]:
    try:
        yield
    except RuntimeError as error:
        raise RunError(
            f"rank {index()} lost contact with another rank ({str(error).splitlines()[0][:200]}). "
            "That rank's own output says why. Start all of them again with --resume."
        ) from None


@contextlib.contextmanager
def connected() -> Iterator[None]:
    if count() == 1:
        yield
        return
    has_nccl = torch.cuda.is_available() and distributed.is_nccl_available()
    with _in_contact():
        backend = "cpu:gloo,cuda:nccl" if has_nccl else "gloo"
        distributed.init_process_group(backend, timeout=_TIMEOUT)
    try:
        yield
    finally:
        distributed.destroy_process_group()


def average(tensor: Tensor) -> Tensor:
    """The mean over the ranks, in place."""
    with _in_contact():
        distributed.all_reduce(tensor)
    return tensor.div_(count())


def copy_from_first(tensors: Iterable[Tensor]) -> None:
    """Give every rank the values that rank 0 has."""
    if count() == 1:
        return
    for tensor in tensors:
        travelling = tensor.detach().cpu().contiguous()
        with _in_contact():
            distributed.broadcast(travelling, 0)
        tensor.detach().copy_(travelling)


def gather(value: Any) -> list[Any]:
    """Every rank's value, which travels as JSON: PyTorch's own way with objects is pickle."""
    if count() == 1:
        return [value]
    text = json.dumps(value, default=lambda number: number.item()).encode()
    texts = _gather_bytes(len(text).to_bytes(8) + text, size=64)  # most messages fit
    if (longest := max(int.from_bytes(part[:8]) for part in texts)) > 64 - 8:
        return [json.loads(part) for part in _gather_bytes(text, longest)]
    return [json.loads(part[8:]) for part in texts]


def _gather_bytes(content: bytes, size: int) -> list[bytes]:
    mine = torch.frombuffer(bytearray(content[:size].ljust(size)), dtype=torch.uint8)
    parts = [torch.empty_like(mine) for _ in range(count())]
    with _in_contact():
        distributed.all_gather(parts, mine)
    return [part.numpy().tobytes() for part in parts]
