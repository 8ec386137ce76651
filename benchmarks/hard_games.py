"""Small games that hide their state, or that pay only at the end of a narrow path."""

from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces

_DELAY, _CODE_LENGTH = 12, 16
_ROOM_ADDRESS = 3  # in the console's memory


class Recall(gymnasium.Env):
    """A cue shows in the first step, and is asked for 12 steps later. 1 is perfect, 0 chance."""

    action_space = spaces.Discrete(2)
    observation_space = spaces.Box(-1, 1, (2,), np.float32)

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[np.ndarray, dict]:
        super().reset(seed=seed)
        self.time, self.side = 0, int(self.np_random.integers(2))
        return np.array([2 * self.side - 1, 0], np.float32), {}

    def step(self, action: int) -> tuple[np.ndarray, float, bool, bool, dict]:
        self.time += 1
        asked = self.time > _DELAY
        reward = (1.0 if action == self.side else -1.0) * asked
        return np.array([0, self.time == _DELAY], np.float32), reward, asked, False, {}


class Lock(gymnasium.Env):
    """Only one sequence of 16 choices among three pays 1, and a wrong choice ends the episode."""

    action_space = spaces.Discrete(3)
    observation_space = spaces.Discrete(_CODE_LENGTH + 1)
    code = np.random.default_rng(0).integers(3, size=_CODE_LENGTH)

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[int, dict]:
        super().reset(seed=seed)
        self.place = 0
        return self.place, {}

    def step(self, action: int) -> tuple[int, float, bool, bool, dict]:
        right = bool(action == self.code[self.place])
        self.place += right
        opened = self.place == _CODE_LENGTH
        return self.place, float(opened), opened or not right, False, {}


def cartpole_without_velocities() -> gymnasium.Env:
    game = gymnasium.make("CartPole-v1")
    positions = spaces.Box(-np.inf, np.inf, (2,), np.float32)
    return gymnasium.wrappers.TransformObservation(game, lambda state: state[::2], positions)


class Rooms(gymnasium.Wrapper):
    """Ends an episode of Montezuma's Revenge with the rooms that it visited, a bit for each."""

    def reset(self, **options: Any) -> tuple[Any, dict]:
        self._visited = 0
        return super().reset(**options)

    def step(self, action: int) -> tuple[Any, Any, bool, bool, dict]:
        screen, reward, terminated, truncated, info = super().step(action)
        self._visited |= 1 << int(self.get_wrapper_attr("ale").getRAM()[_ROOM_ADDRESS])
        return screen, reward, terminated, truncated, info | {"rooms": self._visited}
