"""A batch of games, as a training loop sees it."""

from typing import Self

import torch

from pixelplay._games.batch import Batch
from pixelplay._tensors import Choice, Inputs, TensorStep


class TensorGames:
    """A batch of games that takes and gives tensors on `device`. Only the actions come back."""

    def __init__(self, games: Batch, device: torch.device) -> None:
        self._games, self._device = games, device
        self.spec = games.spec
        self.inputs = Inputs.of(games.observation, device)

    def __len__(self) -> int:
        return len(self._games)

    def send(self, choice: Choice) -> None:
        """The first half of a `step`. Games on other cores play until `receive`."""
        self._games.send(*choice.arrays())

    def receive(self) -> TensorStep:
        step = TensorStep.of(self._games.receive(), self._device)
        self.inputs = step.inputs
        return step

    def step(self, choice: Choice) -> TensorStep:
        self.send(choice)
        return self.receive()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._games.close()
