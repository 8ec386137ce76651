"""Gymnasium's wrappers around an Atari, Doom or built-in game, which keeps its protocol."""

from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces

from pixelplay._catalog import gym_spaces, gym_wrappers, wrapper_calls
from pixelplay._errors import UsageError
from pixelplay._games.gym_adapter import Gymnasium
from pixelplay._settings.common import GameSettings
from pixelplay._types import Environment, Outcome


class _Engine(gymnasium.Env):
    """A step is the agent's. It shows the screen before any crop, resizing or stack."""

    def __init__(self, engine: Environment, settings: GameSettings) -> None:
        self.engine, self.repeat, self.life_lost = engine, settings.frame_skip, False
        self._cap = settings.max_episode_frames
        self.ale = getattr(engine, "ale", None)  # wrappers for Atari read its memory and lives
        engine.reset()  # a screen shows its shape
        self._is_fresh = True
        self.observation_space = spaces.Box(0, 255, engine.screen().shape, np.uint8)
        self.action_space = spaces.Discrete(engine.num_actions)
        self.metadata = {"render_modes": ["rgb_array"], "render_fps": engine.frames_per_second}
        self.render_mode = "rgb_array"

    def get_action_meanings(self) -> list[str]:
        return [self.engine.action_name(each).upper() for each in range(self.engine.num_actions)]

    def _info(self) -> dict[str, Any]:
        return {"lives": self.ale.lives()} if self.ale else {}

    def reset(self, *, seed: int | None = None, options: Any = None) -> Any:
        super().reset(seed=seed)
        if not self._is_fresh:
            self.engine.reset()
        self._is_fresh = False
        return self.engine.screen().copy(), self._info()

    def step(self, action: Any) -> Any:
        engine = self.engine
        outcome = engine.hold(int(action), max(1, min(self.repeat, self._cap - engine.frames)))
        self.life_lost |= outcome.life_lost
        ends = outcome.terminated, outcome.truncated or engine.frames >= self._cap
        return engine.screen().copy(), outcome.reward, *ends, self._info()

    def render(self) -> Any:
        return self.engine.picture()

    def close(self) -> None:
        self.engine.close()


class WrappedEngine(Gymnasium):
    """The wrappers give the screens, the actions and the learning reward; the engine, the rest."""

    def __init__(
        self, engine: Environment, settings: GameSettings, seed: int, row: int | None
    ) -> None:
        self._engine, self._core = engine, _Engine(engine, settings)
        env = wrapper_calls.wrap(gym_wrappers.OwnScore(self._core), settings.wrapper)
        try:
            super().__init__(settings, seed, row=row, env=env)
        except UsageError:
            env.close()
            raise
        self.endless, self.variable_names = False, engine.variable_names

    def _read_protocol(self) -> None:
        """A wrapper's own TimeLimit counts steps, and stands beside the protocol's cap."""
        try:
            if gym_spaces.is_stacked(self._env):
                raise UsageError
            self._reader = gym_spaces.Reader(self._env, "picture")
            if self._reader.numbers or self._reader.left_out:
                raise UsageError
        except UsageError:
            raise UsageError(
                f"a --wrapper around {self._settings.env} must leave one picture, from 0 to 255 or "
                f"to 1, and not {self._env.observation_space}. --frame-stack, --center-input and "
                "--last-actions give the network more."
            ) from None

    def reset(self) -> None:
        super().reset()
        self._follow_engine()

    def hold(self, action: int, frames: int) -> Outcome:
        self._core.repeat, self._core.life_lost = frames, False
        self._engine.viewer = self.viewer
        outcome = super().hold(action, 1)
        return outcome._replace(life_lost=outcome.life_lost or self._core.life_lost)

    def _count_score(self, reward: float, over: bool) -> None:
        self._follow_engine()  # now, since a wrapper that ends a life is about to be reset

    def _follow_engine(self) -> None:
        engine = self._engine
        self.score, self.frames, self.variables = engine.score, engine.frames, engine.variables

    def show_frame(self) -> None:
        """The engine shows each of its own."""

    def action_name(self, action: int) -> str:
        same = self._env.action_space is self._core.action_space
        return self._engine.action_name(action) if same else super().action_name(action)
