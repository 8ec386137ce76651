"""One game under a run's protocol, as a `gymnasium.Env`."""

from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces

from pixelplay._games import starting
from pixelplay._settings.common import GameSettings, learns_repeats
from pixelplay._types import Observation

_LONGEST_REPEAT = 1_000_000


class GameView(gymnasium.Env):
    """Rewards are raw, and an episode lasts all its lives, so they add up to the score."""

    def __init__(self, settings: GameSettings, render_mode: str | None) -> None:
        if render_mode not in (None, "rgb_array"):
            raise ValueError(f"render_mode must be None or 'rgb_array', not {render_mode!r}")
        self._settings, self.render_mode = settings, render_mode
        self._start(int(self.np_random.integers(2**31)))
        self._playing, spec = False, self._games.spec
        rate = self._games.environments[0].frames_per_second / settings.frame_skip
        self.metadata = {"render_modes": ["rgb_array"], "render_fps": rate}
        low, high = (0, 255) if spec.dtype is np.uint8 else (-np.inf, np.inf)
        frames = spaces.Box(low, high, spec.stack_shape, spec.dtype)
        extras = spaces.Box(-np.inf, np.inf, (spec.num_extras,), np.float32)
        self.observation_space = (
            spaces.Dict(frames=frames, extras=extras) if spec.num_extras else frames
        )
        self.action_space = spaces.Discrete(spec.num_actions)
        if learns_repeats(settings):
            self.action_space = spaces.MultiDiscrete(
                [spec.num_actions, _LONGEST_REPEAT], start=[0, 1]
            )

    def _start(self, seed: int) -> None:
        # A game is made able to render only if it has a viewer.
        viewer = (lambda _: None) if self.render_mode else None
        self._games = starting.make(self._settings, 1, seed, viewer)
        self._games.environments[0].viewer = None

    def _shown(self, observation: Observation) -> Any:
        frames, extras = (part[0].copy() for part in observation)
        return {"frames": frames, "extras": extras} if len(extras) else frames

    def _mask(self, observation: Observation) -> dict[str, Any]:
        legal = self._games.spec.legal(observation.extras[0])
        return {} if legal is None else {"action_mask": legal.astype(np.int8)}

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Any, dict[str, Any]]:
        super().reset(seed=seed)
        if seed is None:
            self._games.reset()
        else:
            self._games.close()
            self._start(seed)
        self._playing = True
        return self._shown(self._games.observation), self._mask(self._games.observation)

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        if not self._playing:
            raise gymnasium.error.ResetNeeded("no episode is under way: call reset first")
        parts = np.asarray(action, np.int64).reshape(-1, 1)
        repeats = parts[1] if len(parts) > 1 else None
        step = self._games.step(parts[0], repeats, episodes_left=np.ones(1, int))
        end = step.episodes[0].end if step.episodes else None
        self._playing, reward = end is None, float(step.raw_rewards[0])
        info = self._mask(step.arrived) | dict(step.episodes[0].info if end else {})
        return self._shown(step.arrived), reward, end == "terminated", end == "truncated", info

    def render(self) -> Any:
        return self._games.environments[0].picture() if self.render_mode else None

    def close(self) -> None:
        self._games.close()
