"""Acting in training's games, which may be in groups that take turns.

With one group, the games wait while the host records a step and chooses the next actions. With two,
each is sent its next actions as soon as its step arrives, while the other still plays:

    games    | first  t | second t | first t+1 | second t+1 |
    host                | act first| act second, update, record t |
"""

import contextlib
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, Self

import torch
from torch import Tensor

from pixelplay._games.batch import Batch
from pixelplay._games.tensor_games import TensorGames
from pixelplay._tensors import Choice, Inputs, Policy, TensorStep, map_trees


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
        self._steps: list[TensorStep] | None = None  # those that `send` has already waited for
        self._states = [turn.state for turn in self._turns]
        self.inputs: Inputs = _joined([turn.inputs for turn in self._turns])

    def __len__(self) -> int:
        return sum(map(len, self._groups))

    @property
    def state(self) -> Any:
        """The network's memory before it sees `inputs`."""
        return _joined(self._states)

    def send(self, act: Callable[..., Choice], *arguments: Any, acts_ahead: bool = True) -> Choice:
        """Play `act(turn, *arguments)`, unless the last call has acted ahead. Gives what is played.

        Groups go on to the next step as they end this one, unless the policy must change first.
        """

        def play(index: int) -> None:
            self._choices[index] = act(self._turns[index], *arguments)
            self._groups[index].send(self._choices[index])

        if self._steps is not None:
            raise ValueError("a second send must wait for `receive`")
        indices, self._steps = range(len(self._groups)), []
        for index in indices:
            if index not in self._choices:
                play(index)
        # Copied first, since acting again may change a choice's tensors in place.
        choice = _joined([self._choices[index] for index in indices])
        # Here rather than in `receive`, where acting would wait for a GPU's queued updates.
        for index in indices if acts_ahead and len(indices) > 1 else ():
            self._steps.append(self._receive(index))
            play(index)
        return choice

    def _receive(self, index: int) -> TensorStep:
        step = self._groups[index].receive()
        state = self._network.restart(self._choices.pop(index).state, step.ended)
        self._turns[index] = self._turns[index]._replace(inputs=step.inputs, state=state)
        return step

    def receive(self) -> TensorStep:
        """What the choice that `send` gave led to."""
        steps = self._steps or [self._receive(index) for index in range(len(self._groups))]
        self._steps, self._states = None, [turn.state for turn in self._turns]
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
    return map_trees(lambda *each: torch.cat(each), *parts)


def _joined_steps(steps: Sequence[TensorStep]) -> TensorStep:
    unit, episodes, first = steps[-1].reward_unit, [], 0
    for step in steps:
        episodes += [episode._replace(env=first + episode.env) for episode in step.episodes]
        first += len(step.rewards)
    arrived = Inputs.cat([step.arrived for step in steps])
    rewards = [
        step.rewards if step.reward_unit == unit else step.rewards * (step.reward_unit / unit)
        for step in steps
    ]
    return TensorStep(
        rewards=torch.cat(rewards),
        terminal=torch.cat([step.terminal for step in steps]),
        ended=torch.cat([step.ended for step in steps]),
        arrived=arrived,
        inputs=Inputs.cat([step.inputs for step in steps]) if episodes else arrived,
        episodes=episodes,
        reward_unit=unit,
    )
