"""Factored actions for Atari: what is learned of UPFIRE also says something of UP and of FIRE."""

from collections.abc import Sequence

import torch
from torch import Tensor

_OWN_WEIGHT = 0.3  # of what belongs to one action alone, where each shared factor has 1


def action_mix(names: Sequence[str]) -> Tensor:
    """[A, A], to multiply a head's outputs by, for actions with ALE's names in lower case.

    It keeps the outputs' mean and, roughly, their spread. It can be inverted, so the head can
    still learn any values, but soonest those that are a sum over the factors.
    """
    factors = torch.tensor([_factors(name) for name in names])
    identity, mean = torch.eye(len(names)), 1 / len(names)
    similarity = (factors[:, None] == factors).sum(2) + _OWN_WEIGHT * identity
    centered = (identity - mean) @ similarity @ (identity - mean)
    spread = centered.diagonal().mean() if len(names) > 1 else 1
    variances, directions = torch.linalg.eigh(centered / spread + mean)
    return directions * variances.sqrt() @ directions.T


def _factors(name: str) -> tuple[int, ...]:
    """The stick's two axes, its direction as a whole, and the button."""
    vertical, horizontal = ("up" in name) - ("down" in name), ("left" in name) - ("right" in name)
    return vertical, horizontal, 3 * vertical + horizontal, int("fire" in name)
