"""Many games draw from `random` or `np.random`, and not from the generator that `reset` seeds."""

import random
from collections.abc import Sequence

import numpy as np
from numpy.random import mtrand


class GlobalStreams:
    """In a `with` block, those two are seeded streams that nothing outside the block moves."""

    def __init__(self, seed: int | Sequence[int]) -> None:
        of_python, of_numpy = np.random.SeedSequence(seed).generate_state(2).tolist()
        self._python = random.Random(of_python).getstate()
        self._numpy: np.random.BitGenerator = np.random.MT19937(of_numpy)

    def _swap(self) -> None:
        python, numpy = random.getstate(), mtrand.get_bit_generator()
        random.setstate(self._python)
        mtrand.set_bit_generator(self._numpy)
        self._python, self._numpy = python, numpy

    def __enter__(self) -> None:
        self._swap()

    def __exit__(self, *_: object) -> None:
        self._swap()
