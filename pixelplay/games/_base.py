"""What the built-in games share."""

from abc import ABC, abstractmethod
from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces

LUMA = np.array([0.299, 0.587, 0.114], np.float32)


class BuiltInGame(gymnasium.Env, ABC):
    """A game that draws its observation at the size asked for, which beats shrinking one.

    The rules (`advance`) are apart from the drawing (`observe`), so skipped frames cost little.
    It has no time limit of its own; `frame_limit` is the one it is meant to be played with.
    """

    action_names: tuple[str, ...]
    frame_limit: int
    score: float

    def __init__(
        self, num_actions: int, resolution: tuple[int, int], color: bool, render_mode: str | None
    ) -> None:
        if render_mode not in (None, "rgb_array"):
            raise ValueError(f"render_mode must be None or 'rgb_array', not {render_mode!r}")
        self.num_actions, self.render_mode = num_actions, render_mode
        self.action_space = spaces.Discrete(num_actions)
        shape = (*resolution, 3) if color else tuple(resolution)
        self.observation_space = spaces.Box(0, 255, shape, np.uint8)

    @abstractmethod
    def begin(self) -> None:
        """Lay out a new episode from `np_random`."""

    @abstractmethod
    def advance(self, action: int) -> tuple[float, bool]:
        """Play one frame. Returns the reward, and whether the game is over."""

    @abstractmethod
    def observe(self) -> np.ndarray:
        """Grey [H, W] or RGB [H, W, 3]."""

    @abstractmethod
    def picture(self) -> np.ndarray:
        """RGB [H, W, 3], for people."""

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[np.ndarray, dict[str, Any]]:
        super().reset(seed=seed)
        self.begin()
        return self.observe(), {"score": self.score}

    def step(self, action: Any) -> tuple[np.ndarray, float, bool, bool, dict[str, Any]]:
        if not 0 <= action < self.num_actions:
            raise ValueError(f"the action must be from 0 to {self.num_actions - 1}, not {action}")
        reward, terminated = self.advance(int(action))
        return self.observe(), reward, terminated, False, {"score": self.score}

    def render(self) -> Any:
        return self.picture() if self.render_mode else None
