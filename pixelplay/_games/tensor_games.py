"""A batch of games, as a training loop sees it."""

from typing import Self

import torch

from pixelplay._games.batch import Batch, first_stacks
from pixelplay._tensors import Choice, Inputs, Staging, TensorStep, upload
from pixelplay._types import Observation, Step


def stacks_on(device: torch.device) -> bool:
    """On a CPU, the batch's own stacks are used as they lie."""
    return device.type == "cuda"


class TensorGames:
    """A batch of games that takes and gives tensors on `device`. Only the actions come back."""

    def __init__(self, games: Batch, device: torch.device) -> None:
        self._games, self._device = games, device
        self.spec = games.spec
        self.inputs = Inputs.of(games.observation, device)
        self._frames = self.inputs.frames
        self._staging = None
        # A user's wrapper or subclass of the batch may change its observations in any way.
        if stacks_on(device) and vars(type(games)).get("restackable"):
            self._staging = Staging(device)
            games.stop_stacking()

    def __len__(self) -> int:
        return len(self._games)

    def send(self, choice: Choice) -> None:
        """The first half of a `step`. Games on other cores play until `receive`."""
        self._games.send(*choice.arrays())

    def receive(self) -> TensorStep:
        played = self._games.receive()
        if self._staging:
            step = self._stacked_there(played, self._staging)
        else:
            step = TensorStep.of(played, self._device)
        self.inputs, self._frames = step.inputs, step.inputs.frames
        return step

    def _stacked_there(self, step: Step, staging: Staging) -> TensorStep:
        """Only the newest screens cross to the device, and the stacks of episodes that begin."""
        screens, *numbers = staging.upload(*step.arrived, step.rewards, step.terminal, step.ended)
        # As views of one block, they would keep its screens alive, and count as one for autograd.
        extras, rewards, terminal, ended = (part.clone() for part in numbers)
        frames = torch.cat([self._frames[:, screens.shape[1] :], screens], 1)
        arrived = inputs = Inputs(frames, extras)
        if step.observation is not step.arrived:
            (envs,) = step.ended.nonzero()
            rows = upload(envs, self._device)
            start = step.observation.take(envs)
            start = Observation(first_stacks(start.stack, self.spec), start.extras)
            first = Inputs.of(start, self._device)
            inputs = Inputs(
                *(a.index_copy(0, rows, b) for a, b in zip(arrived, first, strict=True))
            )
        return TensorStep(
            rewards, terminal, ended, arrived, inputs, step.episodes, step.reward_unit
        )

    def step(self, choice: Choice) -> TensorStep:
        self.send(choice)
        return self.receive()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._games.close()
