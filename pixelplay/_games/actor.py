"""Acting in training's games, which may be in groups that take turns.

With one group, the games wait while the host records a step and chooses the next actions. With two,
each is sent its next actions as soon as its step arrives, while the other still plays:

    games    | first  t | second t | first t+1 | second t+1 |
    host                | act first| act second, record t, update |
"""

import contextlib
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, Self

import torch
from torch import Tensor
from torch.utils import _pytree as pytree

from pixelplay._games.batch import Batch
from pixelplay._games.tensor_games import TensorGames
from pixelplay._tensors import Choice, Inputs, Policy, TensorStep


class Turn(NamedTuple):
    """The B environments that are to act."""

    inputs: Inputs
    state: Any  # the network's memory of them
    envs: Tensor | None  # [B] their numbers, or None if they are all that there are


class Actor:
    """To its caller, the groups are one batch. It keeps the `network`'s memory of them."""

    def __init__(self, groups: Sequence[Batch], device: torch.device, network: Policy) -> None:
        self._groups = [TensorGames(group, device) for group in groups]
        self._network = network
        numbers = torch.arange(len(self), device=device).split([len(group) for group in groups])
        self._turns = [
            Turn(group.inputs, network.initial_state(len(group)), envs if groups[1:] else None)
            for group, envs in zip(self._groups, numbers, strict=True)
        ]
        self._choices: dict[int, Choice] = {}  # of the groups that are playing
        self.inputs: Inputs = _joined([turn.inputs for turn in self._turns])

    def __len__(self) -> int:
        return sum(map(len, self._groups))

    @property
    def state(self) -> Any:
        """The network's memory, before it sees `inputs`."""
        return _joined([turn.state for turn in self._turns])

    def send(self, act: Callable[..., Choice], *arguments: Any) -> Choice:
        """Play `act(turn, *arguments)`, unless `receive` has acted ahead. Gives what is played."""
        self._act = lambda turn: act(turn, *arguments)
        for index in range(len(self._groups)):
            if index not in self._choices:
                self._send(index)
        return _joined([self._choices[index] for index in range(len(self._groups))])

    def _send(self, index: int) -> None:
        self._choices[index] = self._act(self._turns[index])
        self._groups[index].send(self._choices[index])

    def receive(self, acts_ahead: bool = True) -> TensorStep:
        """What that choice led to. Groups go on at once, unless the policy must change first."""
        steps = []
        for index, group in enumerate(self._groups):
            steps.append(step := group.receive())
            state = self._network.restart(self._choices.pop(index).state, step.ended)
            self._turns[index] = self._turns[index]._replace(inputs=step.inputs, state=state)
            if acts_ahead and len(self._groups) > 1:
                self._send(index)
        step = _joined_steps(steps) if steps[1:] else steps[0]
        self.inputs = step.inputs
        return step

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        with contextlib.ExitStack() as stack:
            for group in self._groups:
                stack.enter_context(group)


def _joined(parts: Sequence[Any]) -> Any:
    """Of like trees of tensors [B, ...] and None."""
    if len(parts) == 1:
        return parts[0]
    return pytree.tree_map(lambda *each: None if each[0] is None else torch.cat(each), *parts)


def _joined_steps(steps: Sequence[TensorStep]) -> TensorStep:
    unit, episodes, first = steps[-1].reward_unit, [], 0
    for step in steps:
        episodes += [episode._replace(env=first + episode.env) for episode in step.episodes]
        first += len(step.rewards)
    arrived = Inputs.cat([step.arrived for step in steps])
    return TensorStep(
        rewards=torch.cat([step.rewards * (step.reward_unit / unit) for step in steps]),
        terminal=torch.cat([step.terminal for step in steps]),
        ended=torch.cat([step.ended for step in steps]),
        arrived=arrived,
        inputs=Inputs.cat([step.inputs for step in steps]) if episodes else arrived,
        episodes=episodes,
        reward_unit=unit,
    )
