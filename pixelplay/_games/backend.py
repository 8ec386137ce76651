"""What every back end does: actions in; the newest frames, the rewards and the ends out.

It neither stacks nor counts, which `Batch` does for all of them. Its arrays are valid only until
the next `send`. Shapes: B is the environments, A the actions and V the game's variables.
"""

from collections.abc import Mapping
from typing import NamedTuple, Protocol

import numpy as np


class Frames(NamedTuple):
    """What B environments show."""

    screens: np.ndarray  # [B, *screen_shape], cropped and resized
    variables: np.ndarray  # [B, V] float32
    legal: np.ndarray  # [B, A], or [B, 0] if the game has no action mask
    scores: np.ndarray  # [B] of the episode so far

    def zeros(self, count: int) -> "Frames":
        """Room for the frames of `count` environments of the same game."""
        return Frames(*(np.zeros((count, *part.shape[1:]), part.dtype) for part in self))


class Actions(NamedTuple):
    """What B environments are to do. All are [B]."""

    actions: np.ndarray
    repeats: np.ndarray  # frames to hold each action for; 0 rests that environment
    truncate: np.ndarray  # its episode is cut after this step
    restart: np.ndarray  # if its episode ends, the next one starts in the same step


class Outcomes(NamedTuple):
    """What one step did to B environments. All are [B]."""

    rewards: np.ndarray  # float32, neither scaled nor clipped
    terminated: np.ndarray
    truncated: np.ndarray  # by the game, by --max-episode-frames, or on request
    life_lost: np.ndarray  # and that ends the return
    episode_frames: np.ndarray

    @staticmethod
    def zeros(count: int) -> "Outcomes":
        kinds = np.float32, bool, bool, bool, np.int64
        return Outcomes(*(np.zeros(count, kind) for kind in kinds))


class Played(NamedTuple):
    outcomes: Outcomes
    frames: Frames  # where the actions led, even if an episode ended there
    infos: Mapping[int, Mapping[str, float]]  # the last numbers of ended episodes, by environment


class Backend(Protocol):
    num_actions: int
    first_frames: Frames  # of each environment's newest episode

    def send(self, actions: Actions) -> None:
        """Begin a step. A back end with other cores plays on them until `receive`."""

    def receive(self) -> Played: ...

    def close(self) -> None: ...
