"""Settings that an earlier release saved, in today's terms."""

from collections.abc import Container
from typing import Any

# For each setting that shapes the network, what runs had before it existed.
_BEFORE_IT_EXISTED: dict[str, Any] = {
    "observation": "legacy",
    "action_mask": False,
    "widen_kernels": False,
}


def migrated(saved: dict[str, Any], known: Container[str]) -> dict[str, Any]:
    """A run's saved values, with those of the `known` settings that its release lacked."""
    return {name: value for name, value in _BEFORE_IT_EXISTED.items() if name in known} | saved
