"""Replaying a function as a CUDA graph. Launching its kernels one by one takes longer than they do.

A graph repeats kernels on fixed addresses and runs no Python. So the function must take all that
varies as arguments, never read a tensor back, and change only the tensors that it declares.
"""

import contextlib
import gc
from collections import Counter
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch import Tensor, nn

from pixelplay._tensors import map_trees

_WARM_UP_CALLS = 3  # in which cuDNN picks its kernels
_MOST_GRAPHS = 8  # one for each set of shapes; further ones run eagerly
_TOLERANCE = 0.05  # of a result's norm; a GPU's sums differ from run to run

Replay = Callable[[], Any]


def record(function: Callable[..., Any], inputs: tuple[Any, ...]) -> Replay:
    """What repeats `function` on whatever `inputs` then hold, and returns the same outputs."""
    graph = torch.cuda.CUDAGraph()
    # The outer block puts the stream back even if ending the capture fails.
    with _no_collection(), torch.cuda.stream(torch.cuda.current_stream()), torch.cuda.graph(graph):
        outputs = map_trees(Tensor.detach, function(*inputs))

    def replay() -> Any:
        graph.replay()
        return outputs

    return replay


@contextlib.contextmanager
def _no_collection() -> Iterator[None]:
    """Freeing an old graph during a capture ruins the capture."""
    was_enabled = gc.isenabled()
    gc.collect()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


class Captured:
    """`function`, whose arguments are tensors, numbers, None, and tuples and dicts of them.

    It is always given tensors on `device`, numbers included. `changes()` lists what it writes to.
    """

    def __init__(
        self,
        function: Callable[..., Any],
        device: torch.device,
        changes: Callable[[], list[Tensor]],
        warn: Callable[[str], None],
    ) -> None:
        self._function, self._device, self._changes, self._warn = function, device, changes, warn
        self._calls: Counter[Any] = Counter()
        self._inputs: dict[Any, tuple[Any, ...]] = {}
        self._replays: dict[Any, tuple[list[Any], Replay]] = {}  # each after its inputs' leaves
        self._layers: dict[int, nn.Module] = {}  # that the graphs run, by id
        self._addresses: list[int] = []  # of their tensors
        self._given_up = False

    def __call__(self, *arguments: Any) -> Any:
        if self._replays and _addresses(self._layers) != self._addresses:
            self._give_up("a layer's weights were replaced rather than changed in place")
        if self._given_up:
            return self._function(*arguments)
        shapes = _shapes(arguments)
        if shapes in self._replays:
            return self._replay(shapes, arguments)
        inputs = map_trees(self._as_tensor, arguments)
        if len(self._replays) >= _MOST_GRAPHS:
            return self._function(*inputs)
        self._calls[shapes] += 1
        try:
            if self._calls[shapes] > _WARM_UP_CALLS:
                return self._capture(shapes, inputs)
            self._inputs[shapes] = map_trees(_copy, inputs)
            with self._side_stream():
                outputs = self._function(*inputs)
            return map_trees(_copy, outputs)
        except _MismatchError as problem:
            self._give_up(str(problem))
            return self._function(*arguments)

    def _give_up(self, reason: str) -> None:
        self._given_up = True
        self._replays.clear()
        self._warn(f"not using a CUDA graph, because {reason}. The run is only slower.")

    def _note_layer(self, layer: nn.Module, _: Any) -> None:
        self._layers[id(layer)] = layer

    def _as_tensor(self, value: Any) -> Tensor:
        if isinstance(value, Tensor):
            return value.to(self._device)
        return torch.full((), value, dtype=torch.float32, device=self._device)

    @contextlib.contextmanager
    def _side_stream(self) -> Iterator[None]:
        """PyTorch asks for the warm-up to run off the default stream."""
        if self._device.type != "cuda":
            yield
            return
        torch.cuda.synchronize(self._device)
        with torch.cuda.stream(torch.cuda.Stream(self._device)):
            yield
        torch.cuda.synchronize(self._device)

    def _replay(self, shapes: Any, arguments: tuple[Any, ...]) -> Any:
        fixed_leaves, replay = self._replays[shapes]
        for fixed, given in zip(fixed_leaves, _leaves(arguments), strict=True):
            if isinstance(given, Tensor):
                fixed.copy_(given)
            else:
                fixed.fill_(given)
        return map_trees(Tensor.clone, replay())  # the next replay overwrites them

    def _capture(self, shapes: Any, inputs: tuple[Any, ...]) -> Any:
        """Record on the last call's inputs, and compare on these, so a frozen input shows."""
        state = [tensor.detach() for tensor in self._changes()]
        before = [tensor.clone() for tensor in state]
        generator = torch.get_device_module(self._device) if self._device.type == "cuda" else torch
        rng_state = generator.get_rng_state()

        def restore() -> None:
            generator.set_rng_state(rng_state)  # so the graph draws what the eager call drew
            for tensor, saved in zip(state, before, strict=True):
                tensor.copy_(saved)

        def effects(outputs: Any) -> list[Tensor]:
            changes = [
                now.double() - then.double() for now, then in zip(state, before, strict=True)
            ]
            # AdaGrad counts its steps on the host, and never uses the count.
            return [*_leaves(outputs), *(c for c in changes if c.device.type == self._device.type)]

        with nn.modules.module.register_module_forward_pre_hook(self._note_layer):
            expected = effects(map_trees(_copy, self._function(*inputs)))
        try:
            fixed = self._inputs[shapes]
            self._replays[shapes] = _leaves(fixed), record(self._function, fixed)
            restore()
            outputs = self._replay(shapes, inputs)
        except RuntimeError as error:
            restore()
            raise _MismatchError(f"capturing failed ({str(error).splitlines()[0]})") from None
        if not all(map(_close, effects(outputs), expected)):
            restore()
            raise _MismatchError("its result differs from the eager one")
        self._addresses = _addresses(self._layers)
        return outputs


class _MismatchError(Exception):
    pass


def _addresses(layers: dict[int, nn.Module]) -> list[int]:
    """`vector_to_parameters` and pruning change them, and a graph would go on with the old ones."""
    return [
        tensor.data_ptr()
        for layer in layers.values()
        for tensor in (*layer._parameters.values(), *layer._buffers.values())
        if tensor is not None
    ]


def _close(found: Tensor, expected: Tensor) -> bool:
    found, expected = (tensor.double().nan_to_num(0, 0, 0) for tensor in (found, expected))
    error, size = (found - expected).norm(), expected.norm()
    return bool(error <= _TOLERANCE * size + 1e-7)


def _copy(tensor: Tensor) -> Tensor:
    return tensor.detach().clone()


def _leaves(tree: Any) -> list[Any]:
    if isinstance(tree, dict):
        return _leaves([*tree.values()])
    if isinstance(tree, (tuple, list)):
        return [leaf for part in tree for leaf in _leaves(part)]
    return [] if tree is None else [tree]


def _shapes(tree: Any) -> Any:
    """All that a graph fixes of its arguments: their nesting, keys, Nones and shapes."""
    if isinstance(tree, dict):
        return tuple(tree), _shapes([*tree.values()])
    if isinstance(tree, (tuple, list)):
        return tuple([_shapes(part) for part in tree])
    return None if tree is None else (Tensor, getattr(tree, "shape", ()))
