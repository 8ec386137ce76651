"""The types that games speak in. They hold NumPy arrays; `_tensors.py` has their counterparts."""

import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np

from pixelplay._atari_names import find_rom
from pixelplay._errors import UsageError

Viewer = Callable[[np.ndarray], None]  # is called with the picture of every frame


class Resolution(NamedTuple):
    height: int
    width: int

    def __str__(self) -> str:
        return f"{self.height}x{self.width}"


@dataclass(frozen=True)
class GameInfo:
    """What a game's name means."""

    name: str  # as a run records it, with any path made absolute
    family: str
    defaults: dict[str, Any]
    # To print and record: what the network `sees`, what is `left_out`, a Gymnasium game's
    # `own_protocol`, its `normalizers` and the wrapper that it is `scored_beneath`, and the hashes
    # of the game's `files`.
    facts: dict[str, Any] = field(default_factory=dict)
    # For each --observation, the game as it would be read, or why it cannot be.
    readings: Mapping[str, "GameInfo | str"] = field(default_factory=dict)

    def read_as(self, observation: str | None) -> "GameInfo":
        found = self.readings.get(observation or "auto", self)
        if isinstance(found, str):
            raise UsageError(found)
        if found.defaults.get("observation") == self.defaults.get("observation"):
            return self  # with whatever a script has changed in it
        return found

    def with_defaults(self, **defaults: Any) -> "GameInfo":
        """The game, however it is read, with a script's own defaults."""
        readings = {
            name: reading if isinstance(reading, str) else reading.with_defaults(**defaults)
            for name, reading in self.readings.items()
        }
        return replace(self, defaults=self.defaults | defaults, readings=readings)

    def answers_to(self, other_name: str) -> bool:
        """Whether this is the same game, allowing for other spellings and for moved files."""
        return same_game(self.name, other_name)


def same_game(first: str, second: str) -> bool:
    if rom := find_rom(first):
        return rom == find_rom(second)
    # A function that a program gave may since have been put in a file.
    marks = r"[/\\:]" if "python:" in (first[:7], second[:7]) else r"[/\\]"
    return len({re.split(marks, name)[-1].lower() for name in (first, second)}) == 1


@dataclass(frozen=True)
class GameSpec:
    """The shapes a network must fit."""

    screen_shape: tuple[int, ...]  # [channels, H, W] of uint8, or [size] of float32
    frame_stack: int
    num_extras: int
    num_actions: int
    masked: bool = False  # the last `num_actions` extras are 1 for each legal action
    floats: bool = False  # planes that bytes cannot hold
    input_scale: float | None = field(default=None, compare=False)  # in place of 1 / 255
    zero_padded: bool = False  # zeros, and not its copies, come before an episode's first screen

    @property
    def pixels(self) -> bool:
        return len(self.screen_shape) == 3

    @property
    def dtype(self) -> type:
        return np.uint8 if self.pixels and not self.floats else np.float32

    def legal(self, extras: Any) -> Any:
        """[..., num_actions] from extras [..., num_extras], or None if every action always is."""
        return extras[..., -self.num_actions :] > 0.5 if self.masked else None

    @property
    def stack_shape(self) -> tuple[int, ...]:
        return (self.frame_stack * self.screen_shape[0], *self.screen_shape[1:])


class Observation(NamedTuple):
    """What the network is given, for a batch of B environments."""

    stack: np.ndarray  # [B, *stack_shape], the oldest screen first
    extras: np.ndarray  # [B, num_extras] float32: game variables and last actions

    def take(self, rows: Any) -> "Observation":
        return Observation(self.stack[rows], self.extras[rows])


class Episode(NamedTuple):
    env: int
    score: float
    steps: int
    frames: int
    end: str  # "terminated" or "truncated"
    info: Mapping[str, float] = {}  # the numbers in its last `info`


class Step(NamedTuple):
    """The result of one action in each of B environments."""

    rewards: np.ndarray  # [B] the learning reward: scaled and clipped
    raw_rewards: np.ndarray  # [B] what the step added to the score
    terminal: np.ndarray  # [B] the return ends: game over or a lost life, never a time limit
    ended: np.ndarray  # [B] the episode is over, for any reason
    arrived: Observation  # where the action led, even if the episode ended there
    observation: Observation  # what to act on next: a new episode's start where one ended
    episodes: list[Episode]
    reward_unit: float = 1.0  # what `rewards` have been divided by, with --normalize-rewards


class Outcome(NamedTuple):
    """The result of holding one action in one environment."""

    reward: float
    terminated: bool
    truncated: bool = False
    life_lost: bool = False  # and that ends the return, though not the episode


class Environment(ABC):
    """One running copy of a game."""

    num_actions: int
    frames_per_second: float
    score: float = 0.0  # of the episode so far
    frames: int = 0
    variables: np.ndarray = np.zeros(0)  # numbers for the network, beside the screen
    variable_names: tuple[str, ...] = ()  # of Doom's
    legal: np.ndarray | None = None  # [num_actions], if the game masks its actions
    endless: bool = False  # neither the game nor the user has given its episodes a time limit
    viewer: Viewer | None = None

    def show_frame(self) -> None:
        if self.viewer:
            self.viewer(self.picture())

    def last_numbers(self) -> dict[str, float]:
        """What the game has to say of the episode that has just ended."""
        return {}

    def action_name(self, action: int) -> str:
        return f"action {action}"

    @abstractmethod
    def reset(self) -> None:
        """Start a new episode."""

    @abstractmethod
    def hold(self, action: int, frames: int) -> Outcome:
        """Hold an action for `frames` frames, or until the episode ends."""

    @abstractmethod
    def screen(self) -> np.ndarray:
        """Grey [H, W] or RGB [H, W, 3] pixels of uint8, planes [H, W, C], or a vector [size]."""

    @abstractmethod
    def picture(self) -> np.ndarray:
        """The current frame for people to see: RGB [H, W, 3] of uint8."""

    @abstractmethod
    def close(self) -> None:
        """Free whatever the game holds."""
