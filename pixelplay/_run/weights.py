"""A network as a checkpoint holds it: its tensors, and what is needed to build it again."""

import dataclasses
from typing import Any

from pixelplay._errors import UsageError
from pixelplay._settings.fields import plain


def pack_weights(network: Any, step: int) -> dict[str, Any]:
    return {
        "step": step,
        "architecture": dataclasses.asdict(network.architecture),
        "spec": dataclasses.asdict(network.spec),
        "network": dict(network.state_dict()),
    }


def unpack_weights(network: Any, weights: dict[str, Any]) -> None:
    """Load saved weights, or say how they differ from this network and game."""
    for section in ("spec", "architecture"):
        current = getattr(network, section)
        for field in dataclasses.fields(current):
            name, now = field.name, plain(getattr(current, field.name))
            saved = weights[section].get(name, now)
            if field.compare and now != saved:
                raise UsageError(
                    f"the saved network does not fit: its {name.replace('_', ' ')} is {saved}, "
                    f"and this game and these flags give {now}. "
                    "Use the game and the settings that it was trained with."
                )
    network.load_state_dict(weights["network"])
