"""A network as an ONNX file, which is kept only if onnxruntime gives PyTorch's outputs."""

import contextlib
import importlib.util
import io
import logging
import warnings
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.utils import _pytree as pytree

from pixelplay._errors import RunError, UsageError
from pixelplay._tensors import ILLEGAL

_TOLERANCE = 1e-3  # of an output's largest value


def export_onnx(
    network: Any, examples: dict[str, Tensor], path: Path, metadata: dict[str, str]
) -> float:
    """`examples` are arguments of `forward`, of at least three rows. Returns the largest error."""
    if not all(map(importlib.util.find_spec, ("onnx", "onnxscript", "onnxruntime"))):
        raise UsageError("--export needs the onnx extra: pip install onnx onnxscript onnxruntime")
    import onnxruntime

    content = _convert(network, {name: tensor[:2] for name, tensor in examples.items()}, metadata)
    session = onnxruntime.InferenceSession(content, providers=["CPUExecutionProvider"])
    used, worst = [each.name for each in session.get_inputs()], 0.0
    for rows in (slice(1), slice(None)):  # neither is the size that was traced
        given = {name: tensor[rows] for name, tensor in examples.items()}
        with torch.no_grad():
            expected = [output.numpy() for output in pytree.tree_leaves(network(**given))]
        found = session.run(None, {name: given[name].numpy() for name in used})
        for ours, theirs in zip(expected, found, strict=True):
            error = float(np.abs(ours - theirs).max()) if ours.shape == theirs.shape else np.inf
            if not error <= _TOLERANCE * np.abs(ours[ours > ILLEGAL]).max(initial=0) + 1e-6:
                raise RunError(
                    f"the ONNX model differs from PyTorch's by {error:.3g}, so it was not written. "
                    "A network that draws random numbers in eval mode cannot be checked."
                )
            worst = max(worst, error)
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content)
    return worst


def _convert(network: Any, examples: dict[str, Tensor], metadata: dict[str, str]) -> bytes:
    names = list(getattr(network, "output_names", ()))
    if names:
        with torch.no_grad():
            count = len(pytree.tree_leaves(network(**examples))) - ("memory" in examples)
        names = names[:count] + [f"output_{index}" for index in range(len(names), count)]
        names += ["next_memory"] * ("memory" in examples)
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)  # it lists libraries that we lack
    try:
        with warnings.catch_warnings(action="ignore"), contextlib.redirect_stderr(io.StringIO()):
            program = torch.onnx.export(
                network,
                kwargs=examples,
                input_names=list(examples),
                output_names=names or None,
                dynamic_shapes={name: {0: "batch"} for name in examples},
                dynamo=True,
                verbose=False,
            )
    except torch.onnx.OnnxExporterError as error:
        cause = str(error.__cause__ or error).strip().splitlines()[0]
        raise RunError(f"PyTorch cannot export this network: {cause}") from None
    assert program is not None
    program.model.metadata_props.update(metadata)
    return program.model_proto.SerializeToString()
