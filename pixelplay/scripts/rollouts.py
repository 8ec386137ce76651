"""T steps of B environments, as the on-policy learners need them. All is on the run's device."""

from collections.abc import Callable, Iterator
from typing import Any, TypeVar

import torch
from torch import Tensor

from pixelplay import Choice, Inputs, TensorStep, upload

_Batch = TypeVar("_Batch", bound=tuple[Any, ...])


class Rollout:
    def __init__(self, first_state: Any) -> None:
        self.first_state = first_state  # the network's memory before the first step
        self.inputs: list[Inputs] = []
        self.choices: list[Choice] = []
        self.steps: list[TensorStep] = []

    def __len__(self) -> int:
        return len(self.steps)

    def add(self, inputs: Inputs, choice: Choice, step: TensorStep) -> None:
        self.inputs.append(inputs)
        self.choices.append(choice)
        self.steps.append(step)

    def stack(self, name: str) -> Tensor:
        """A field of the steps, of the choices or of their details, as [T, B]."""
        if name in TensorStep._fields or name in Choice._fields:
            records = self.steps if name in TensorStep._fields else self.choices
            return torch.stack([getattr(record, name) for record in records])
        return torch.stack([(choice.details or {})[name] for choice in self.choices])

    def discounts(self, gamma: float | Tensor) -> Tensor:
        """[T, B]: gamma ([] or [T, B]), or 0 where the return ends."""
        return gamma * ~self.stack("terminal")

    def edges(self) -> Tensor:
        """[E]: the steps, numbered t * B + b, whose next state is not the rollout's next one.

        Those are the ones cut by a time limit, and the last. The host knows which, so their
        number is no read-back.
        """
        count, total = len(self.inputs[0].frames), len(self)
        cut = [
            t * count + episode.env
            for t, step in enumerate(self.steps[:-1])
            for episode in step.episodes
            if episode.end == "truncated"
        ]
        rows = torch.tensor([*cut, *range((total - 1) * count, total * count)])
        return upload(rows, self.inputs[0].frames.device)

    def arrivals(self, edges: Tensor) -> Inputs:
        """[E]: where the steps that `edges` gave led."""
        if len(edges) == len(self.inputs[0].frames):
            return self.steps[-1].arrived
        return Inputs.cat([step.arrived for step in self.steps]).take(edges)

    @torch.no_grad()
    def next_values(
        self, value: Callable[[Inputs, Any], Tensor], everywhere: bool = True
    ) -> Tensor:
        """[T, B]: `value(inputs, memory)` of the state that each step led to.

        At a terminal it means nothing. The memory is read, never advanced. Unless it is asked
        `everywhere`, it is asked only at the edges, and the rest are the values from acting.
        """
        memory = None if self.choices[0].state is None else self.stack("state").flatten(0, 1)
        if everywhere:
            found = value(Inputs.cat([step.arrived for step in self.steps]), memory)
            return found.unflatten(0, (len(self), -1))
        values, edges = self.stack("values").roll(-1, 0), self.edges()
        found = value(self.arrivals(edges), None if memory is None else memory[edges])
        values.view(-1)[edges] = found
        return values

    def next_acting_values(self, network: Any) -> Tensor:
        """[T, B]: `next_values` of the network that acted, most of which it has given already."""
        return self.next_values(network.values, everywhere=False)


def minibatches(batch: _Batch, epochs: int, count: int) -> Iterator[_Batch]:
    """`count` for each epoch, of a named tuple of tensors [T, B, ...] and a last, the first state.

    With a state [B, ...] they are whole rollouts. Without one steps need no order, so T is 1.
    """
    kind: Any = type(batch)
    *parts, state = batch
    if state is None:
        parts = [part.flatten(0, 1)[None] for part in parts]
    for _ in range(epochs):
        for chosen in torch.randperm(parts[0].shape[1], device=parts[0].device).tensor_split(count):
            steps = (part.index_select(1, chosen) for part in parts)
            yield kind(*steps, None if state is None else state[chosen])
