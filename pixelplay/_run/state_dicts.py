"""Any state of a learner's, as the tensors and JSON values that `tensor_files` holds, and back.

What those files would not give back as it was becomes a dictionary: a description in JSON, and the
tensors that it refers to. Unpacking imports nothing, and calls only the types that are named here.
"""

import enum
import functools
import io
import json
import random
import re
from collections import Counter, OrderedDict, defaultdict, deque, namedtuple
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.torch
import torch

from pixelplay._errors import UsageError

_PACKED = "__packed__"
_PLAIN = (type(None), bool, int, float, str)
_COLLECTIONS = {kind.__name__: kind for kind in (torch.Size, list, tuple, set, frozenset)}
_MAPPINGS = {kind.__name__: kind for kind in (Counter, OrderedDict, dict)}
_FACTORIES = {
    kind.__name__: kind for kind in (bool, int, float, str, list, set, dict, deque, Counter)
}
_BIT_GENERATORS = ("MT19937", "PCG64", "PCG64DXSM", "Philox", "SFC64")


class UnsavableError(Exception):
    """The message names the value."""


def pack(value: Any, where: str) -> Any:
    """`where` is how the user would write the value, for the message."""
    try:
        return _pack(value, where)
    except RecursionError:
        raise UnsavableError(f"{where} cannot be saved: something in it holds itself.") from None


def _pack(value: Any, where: str) -> Any:
    if type(value) in _PLAIN or _is_plain_tensor(value):
        return value
    if type(value) is dict and all(map(_is_plain_key, value)):
        return {key: _pack(each, f"{where}[{key!r}]") for key, each in value.items()}
    tensors: dict[str, torch.Tensor] = {}
    return {_PACKED: json.dumps(_describe(value, where, tensors))} | tensors


def unpack(value: Any) -> Any:
    """What was never packed, as in an older checkpoint, stays as it is."""
    if not isinstance(value, dict):
        return value
    if _PACKED in value:
        try:
            return _build(json.loads(value[_PACKED]), value)
        finally:
            _defined.cache_clear()
    return {key: unpack(each) for key, each in value.items()}


def _is_plain_key(key: Any) -> bool:
    if type(key) is str:
        return key.isprintable() and not re.search(rf"/|^#|^{_PACKED}$", key)
    return type(key) is int


def _is_plain_tensor(value: Any) -> bool:
    if not isinstance(value, torch.Tensor) or value.is_nested or value.is_meta:
        return False
    return value.layout == torch.strided and _has_format(value.dtype)


@functools.cache
def _has_format(dtype: torch.dtype) -> bool:
    try:
        safetensors.torch.load(safetensors.torch.save({"": torch.empty(1, dtype=dtype)}))
    except (KeyError, ValueError, RuntimeError, safetensors.SafetensorError):
        return False
    return True


def _describe(value: Any, where: str, tensors: dict[str, torch.Tensor]) -> Any:
    """A plain value, or a list of a kind and its parts."""

    def each(items: Any) -> list[Any]:
        return [_describe(item, f"{where}[{i}]", tensors) for i, item in enumerate(items)]

    def held(tensor: torch.Tensor) -> str:
        tensors[name := str(len(tensors))] = tensor
        return name

    def npy(array: np.ndarray) -> str:
        np.save(file := io.BytesIO(), array, allow_pickle=False)
        return held(torch.frombuffer(file.getbuffer(), dtype=torch.uint8).clone())

    kind = type(value)
    match value:
        case _ if kind in _PLAIN:
            return value
        case torch.Tensor() if _is_plain_tensor(value):
            return ["tensor", held(value)]
        case np.number() | np.bool_():  # there may be a great many, so not a tensor for each
            return ["number", value.dtype.str, value.tobytes().hex()]
        case np.generic() if not value.dtype.hasobject:
            return ["scalar", npy(np.asarray(value))]
        case np.ndarray() if kind in (np.ndarray, np.memmap) and not value.dtype.hasobject:
            return ["array", npy(value)]
        case np.ndarray() if kind is np.ndarray and value.dtype == object:
            return ["objects", value.shape, each(value.flat)]
        case np.dtype() if not value.hasobject:
            return ["dtype", npy(np.empty(0, value))]
        case np.random.Generator() if type(value.bit_generator).__name__ in _BIT_GENERATORS:
            return ["generator", _describe(value.bit_generator.state, where, tensors)]
        case np.random.RandomState() if (state := value.get_state(legacy=False))[
            "bit_generator"
        ] in _BIT_GENERATORS:
            return ["RandomState", _describe(state, where, tensors)]
        case random.Random() if not isinstance(value, random.SystemRandom):
            return ["Random", _describe(value.getstate(), where, tensors)]
        case enum.Enum():
            return ["enum", kind.__module__, kind.__qualname__, each([value.value])]
        case tuple() if hasattr(kind, "_fields"):
            return ["namedtuple", kind.__module__, kind.__qualname__, kind._fields, each(value)]
        case deque():
            return ["deque", value.maxlen, each(value)]
        case list() | tuple() | set() | frozenset():
            return [_name_among(_COLLECTIONS, value), each(value)]
        case dict():
            keys = [_describe(key, f"a key of {where}", tensors) for key in value]
            items = [_describe(item, f"{where}[{key!r}]", tensors) for key, item in value.items()]
            factory = getattr(value, "default_factory", None)
            if factory in _FACTORIES.values():
                return ["defaultdict", _name_among(_FACTORIES, factory and factory()), keys, items]
            return [_name_among(_MAPPINGS, value), keys, items]
        case bytes() | bytearray():
            return ["bytes", isinstance(value, bytearray), npy(np.frombuffer(value, np.uint8))]
        case complex():
            return ["complex", value.real, value.imag]
        case range():
            return ["range", value.start, value.stop, value.step]
        case Path():
            return ["path", str(value)]
        case torch.dtype() | torch.device():
            return [f"torch.{kind.__name__}", str(value).removeprefix("torch.")]
        case int() | float() | str():
            return value
    detail = f" ({value.dtype}, {value.layout})" if isinstance(value, torch.Tensor) else ""
    raise UnsavableError(
        f"{where} cannot be saved: its type is {kind.__name__}{detail}, and nothing is pickled. "
        "Have `state_dict` give tensors, arrays, numbers and text, in dicts, lists and the like."
    )


def _name_among(kinds: dict[str, Any], value: Any) -> str:
    return next(base.__name__ for base in type(value).__mro__ if base in kinds.values())


def _build(description: Any, tensors: dict[str, torch.Tensor]) -> Any:
    def each(items: list[Any]) -> list[Any]:
        return [_build(item, tensors) for item in items]

    def npy(name: str) -> np.ndarray:
        return np.load(io.BytesIO(tensors[name].numpy().tobytes()), allow_pickle=False)

    match description:
        case None | bool() | int() | float() | str():
            return description
        case ["tensor", name]:
            return tensors[name]
        case ["number", dtype, content]:
            return np.frombuffer(bytes.fromhex(content), dtype)[0]
        case ["scalar", name]:
            return npy(name)[()]
        case ["array", name]:
            return npy(name)
        case ["objects", shape, items]:
            return np.fromiter(each(items), object, len(items)).reshape(shape)
        case ["dtype", name]:
            return npy(name).dtype
        case ["generator", items] if (state := _build(items, tensors))["bit_generator"] in (
            _BIT_GENERATORS
        ):
            bits = getattr(np.random, state["bit_generator"])()
            bits.state = state
            return np.random.Generator(bits)
        case ["RandomState", items] if (state := _build(items, tensors))["bit_generator"] in (
            _BIT_GENERATORS
        ):
            legacy = np.random.RandomState(getattr(np.random, state["bit_generator"])())
            legacy.set_state(state)
            return legacy
        case ["Random", items]:
            stream = random.Random()
            stream.setstate(_build(items, tensors))
            return stream
        case ["enum", module, name, items] if kinds := _defined(enum.Enum, module, name):
            return kinds[0](*each(items))
        case ["namedtuple", module, name, fields, items]:
            kinds = [k for k in _defined(tuple, module, name) if list(k._fields) == fields]
            kind = kinds[0] if kinds else namedtuple(name.rpartition(".")[2], fields, rename=True)
            return tuple.__new__(kind, each(items))
        case ["deque", longest, items]:
            return deque(each(items), longest)
        case ["defaultdict", factory, keys, items]:
            return defaultdict(_FACTORIES[factory], zip(each(keys), each(items), strict=True))
        case [name, items] if name in _COLLECTIONS:
            return _COLLECTIONS[name](each(items))
        case [name, keys, items] if name in _MAPPINGS:
            return _MAPPINGS[name](dict(zip(each(keys), each(items), strict=True)))
        case ["bytes", mutable, name]:
            return (bytearray if mutable else bytes)(npy(name).tobytes())
        case ["complex", real, imaginary]:
            return complex(real, imaginary)
        case ["range", *bounds]:
            return range(*bounds)
        case ["path", text]:
            return Path(text)
        case ["torch.device", text]:
            return torch.device(text)
        case ["torch.dtype", name] if isinstance(vars(torch).get(name), torch.dtype):
            return vars(torch)[name]
    raise UsageError(
        f"the checkpoint holds a value that this code does not define: {str(description)[:80]}. "
        "Resume with the code that trained it."
    )


@functools.cache  # for a long list of one kind
def _defined(base: type, module: str, name: str) -> list[Any]:
    """Classes of this name that exist already, the likeliest first.

    A script's module is named after the way in which it was started, so that may differ.
    """

    def below(kind: type) -> Iterator[type]:
        children: list[type] = type.__subclasses__(kind)
        for child in children:
            yield child
            yield from below(child)

    found = [kind for kind in below(base) if kind.__qualname__ == name]
    usable = [kind for kind in reversed(found) if base is not tuple or hasattr(kind, "_fields")]
    return sorted(usable, key=lambda kind: kind.__module__ != module)
