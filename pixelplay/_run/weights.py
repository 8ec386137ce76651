"""A network as a checkpoint holds it: its tensors, its game's shapes, and some of its outputs.

Tensors of the right names and shapes also fit a network that computes something else, such as one
with other activations. The outputs show that up.
"""

import dataclasses
from typing import Any

import torch
from torch import Tensor
from torch.utils import _pytree as pytree

from pixelplay._compute.acceleration import plain_copy
from pixelplay._errors import UsageError
from pixelplay._settings.common import TrainingSettings
from pixelplay._settings.fields import plain
from pixelplay._system.console import warn
from pixelplay._system.devices import seeded_rngs
from pixelplay._tensors import made_up_inputs

_CPU = torch.device("cpu")
_TOLERANCE = 1e-3  # of an output's norm; processors differ by about 1e-6


class OtherNetworkError(UsageError):
    """The saved weights are of the right game, but of another network."""


def pack_weights(network: Any, step: int) -> dict[str, Any]:
    return {
        "step": step,
        "spec": dataclasses.asdict(network.spec),
        "network": dict(network.state_dict()),
        "outputs": _test_outputs(network),
    }


def unpack_weights(network: Any, weights: dict[str, Any]) -> None:
    """Load saved weights, or say how they differ from this network and game."""
    for field in dataclasses.fields(network.spec):
        name, now = field.name, plain(getattr(network.spec, field.name))
        saved = weights.get("spec", {}).get(name, now)
        if field.compare and now != saved:
            raise UsageError(
                f"the saved network does not fit: its {name.replace('_', ' ')} is {saved}, "
                f"and this game and these flags give {now}. "
                "Use the game and the settings that it was trained with."
            )
    ours, theirs = (shapes_of(each) for each in (network.state_dict(), weights["network"]))
    for name in (name for name in ours | theirs if ours.get(name) != theirs.get(name)):
        raise OtherNetworkError(
            f"the saved network does not fit: its {name} is {theirs.get(name, 'missing')}, and "
            f"this code's is {ours.get(name, 'missing')}."
        )
    network.load_state_dict(weights["network"])
    if "outputs" in weights and not _alike(_test_outputs(network), weights["outputs"]):
        raise OtherNetworkError(
            "the network that this code builds does not give the outputs that were saved with the "
            "checkpoint, so it is not the one that was trained."
        )


def pack_statistics(settings: TrainingSettings) -> dict[str, Any]:
    """What the weights' inputs and values are measured by."""
    packed: dict[str, Any] = {}
    if settings.running_statistics:
        packed["statistics"] = settings.running_statistics.pooled()
    if settings.normalize_rewards:
        packed["reward_unit"] = settings.reward_unit.statistics.clone()
    return packed


def restore_statistics(settings: TrainingSettings, weights: dict[str, Any]) -> None:
    """Put back what `pack_statistics` gave with these weights."""
    saved = weights.get("reward_unit", torch.zeros(0))
    settings.reward_unit.statistics.zero_()[: len(saved)] = saved
    if statistics := settings.running_statistics:
        lacking = statistics.restore(weights.get("statistics", {}))
        if "observation" in lacking and weights.get("step"):
            warn(
                "the checkpoint has no statistics for this game's NormalizeObservation, so each "
                "copy of the game starts them afresh. Training on saves them."
            )


def shapes_of(tensors: dict[str, Any]) -> dict[str, list[int]]:
    return {name: list(getattr(tensor, "shape", ())) for name, tensor in tensors.items()}


@torch.no_grad()
def _test_outputs(network: Any) -> dict[str, Tensor]:
    with seeded_rngs(0, _CPU):
        policy, inputs = plain_copy(network, _CPU), made_up_inputs(network.spec)
        outputs = policy(*inputs), policy.values(inputs, policy.initial_state(2))
    tensors = (leaf for leaf in pytree.tree_leaves(outputs) if isinstance(leaf, Tensor))
    return {str(index): tensor.float() for index, tensor in enumerate(tensors)}


def _alike(found: dict[str, Tensor], saved: dict[str, Tensor]) -> bool:
    def close(ours: Tensor, theirs: Tensor) -> bool:
        ours, theirs = ours.nan_to_num(0, 0, 0), theirs.nan_to_num(0, 0, 0)
        return bool((ours - theirs).norm() <= _TOLERANCE * theirs.norm() + 1e-6)

    return shapes_of(found) == shapes_of(saved) and all(close(found[k], saved[k]) for k in saved)
