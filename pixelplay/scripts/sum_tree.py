"""The replay's priorities, and sampling in proportion to them."""

import torch
from torch import Tensor

_BLOCK = 256  # priorities are summed in blocks of so many rows


class SumTree:
    """It has two levels, and so takes a few operations at any size."""

    def __init__(self, size: int, device: torch.device) -> None:
        kind = torch.float32 if device.type == "mps" else torch.float64  # which has no float64
        self._blocks = torch.zeros(-(-size // _BLOCK), _BLOCK, dtype=kind, device=device)
        self.values, self.block_sums = self._blocks.view(-1), self._blocks.sum(1)

    def set(self, rows: Tensor, values: Tensor) -> None:
        self.values[rows] = values
        # Summing afresh, rather than adding differences, keeps rounding from piling up.
        blocks = rows // _BLOCK
        self.block_sums[blocks] = self._blocks.index_select(0, blocks).sum(1)

    def set_span(self, rows: slice, values: Tensor | float) -> None:
        """`set` for consecutive rows, in fewer operations."""
        self.values[rows] = values
        blocks = slice(rows.start // _BLOCK, -(-rows.stop // _BLOCK))
        torch.sum(self._blocks[blocks], 1, out=self.block_sums[blocks])

    def sum_all(self) -> None:
        self.block_sums.copy_(self._blocks.sum(1))

    def find(self, fractions: Tensor) -> Tensor:
        """The rows [B] in which these fractions [B] of the total fall; never a row of zero."""
        ends = _running_sums(self.block_sums)
        masses = fractions * ends[-1]
        blocks = _first_past(ends, masses)
        masses = masses - (ends[blocks] - self.block_sums[blocks])
        within = _first_past(_running_sums(self._blocks.index_select(0, blocks)), masses[:, None])
        return blocks * _BLOCK + within[:, 0]


def _running_sums(values: Tensor) -> Tensor:
    """They stay exactly level over a zero, which a GPU's parallel sum does not promise."""
    return (values.cumsum(-1) * (values > 0)).cummax(-1).values


def _first_past(ends: Tensor, masses: Tensor) -> Tensor:
    """Rounding may put a mass just outside the total; it is then moved in."""
    inside = torch.minimum(masses.clamp(min=0), ends[..., -1:] * (1 - torch.finfo(ends.dtype).eps))
    return torch.searchsorted(ends, inside, right=True)
