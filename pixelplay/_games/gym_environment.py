"""Any Gymnasium environment with discrete actions, as one of ours."""

import inspect
from typing import Any

import cv2
import gymnasium
import numpy as np
from gymnasium import spaces

from pixelplay._errors import UsageError
from pixelplay._games.base import Environment, Outcome
from pixelplay._games.gym_loading import own_time_limit, shows_images


class GymEnvironment(Environment):
    def __init__(self, env: gymnasium.Env, seed: int) -> None:
        assert isinstance(env.action_space, spaces.Discrete)
        self.num_actions = int(env.action_space.n)
        self.frames_per_second = env.metadata.get("render_fps") or 30
        # --max-episode-frames takes the place of a time limit that `describe` could read.
        limited = isinstance(env, gymnasium.wrappers.TimeLimit) and own_time_limit(env)
        self._env: gymnasium.Env = env.env if limited else env  # type: ignore[attr-defined]
        self._first_action = int(env.action_space.start)
        self._space = env.observation_space
        self._images = shows_images(self._space)
        self._seed: int | None = seed
        self._observation: Any = None
        if "seed" not in (takes := inspect.signature(env.reset).parameters) and not any(
            parameter.kind is parameter.VAR_KEYWORD for parameter in takes.values()
        ):
            raise UsageError("the game needs Gymnasium's reset(self, *, seed=None, options=None).")

    def reset(self) -> None:
        result = self._env.reset(seed=self._seed)
        if not (isinstance(result, tuple) and len(result) == 2 and isinstance(result[1], dict)):
            raise UsageError("the game's reset must return (observation, info), as in Gymnasium.")
        self._observation = result[0]
        self._seed = None  # later episodes carry on the same stream
        self.score, self.frames = 0.0, 0

    def hold(self, action: int, frames: int) -> Outcome:
        total, terminated, truncated = 0.0, False, False
        for _ in range(frames):
            result = self._env.step(self._first_action + action)
            if len(result) != 5:
                raise UsageError(
                    "the game's step must return (observation, reward, terminated, truncated, "
                    "info), as in Gymnasium."
                )
            self._observation, reward, terminated, truncated, _ = result
            total += float(reward)
            self.frames += 1
            self.show_frame()
            if terminated or truncated:
                break
        self.score += total
        return Outcome(total, bool(terminated), bool(truncated))

    def screen(self) -> np.ndarray:
        if not self._images:
            return np.asarray(spaces.flatten(self._space, self._observation), np.float32)
        image = np.asarray(self._observation)
        if image.dtype != np.uint8:
            image = self._as_bytes(image)
        if image.ndim == 2:
            return image
        if image.shape[2] not in (1, 3, 4):
            image = image.transpose(1, 2, 0)
        return np.ascontiguousarray(image[..., 0] if image.shape[2] == 1 else image[..., :3])

    def _as_bytes(self, image: np.ndarray) -> np.ndarray:
        assert isinstance(self._space, spaces.Box)
        low, high = float(self._space.low.min()), float(self._space.high.max())
        if not np.isfinite(high - low):
            raise UsageError("an image that is not uint8 needs finite bounds in its Box.")
        return np.clip((image - low) * (255 / (high - low)), 0, 255).round().astype(np.uint8)

    def picture(self) -> np.ndarray:
        if self._env.render_mode == "rgb_array":
            return np.array(self._env.render())
        if not self._images:
            raise UsageError(
                "this game has no pictures to show: it must observe images or render with "
                "render_mode='rgb_array'."
            )
        screen = self.screen()
        return screen.copy() if screen.ndim == 3 else cv2.cvtColor(screen, cv2.COLOR_GRAY2RGB)

    def close(self) -> None:
        self._env.close()
