"""Looking into a Gymnasium game's wrappers, and the two that are put among them."""

from collections.abc import Iterator
from typing import Any

import gymnasium
import numpy as np
from gymnasium import wrappers

from pixelplay._running_statistics import moments_of


def layers(env: gymnasium.Env | gymnasium.vector.VectorEnv) -> Iterator[Any]:
    """Its wrappers, from the outermost, and then the game itself."""
    yield env
    if isinstance(env, gymnasium.Wrapper | gymnasium.vector.VectorWrapper):
        yield from layers(env.env)


def time_limits(env: gymnasium.Env) -> list[Any]:
    return [each for each in layers(env) if isinstance(each, wrappers.TimeLimit)]


def normalizers(env: gymnasium.Env) -> dict[str, Any]:
    """The wrappers that keep running statistics, from the innermost, by names that a run saves."""
    found: dict[str, Any] = {}
    for wrapper in filter(moments_of, reversed(list(layers(env)))):
        name = "reward" if isinstance(wrapper, wrappers.NormalizeReward) else "observation"
        found[f"{name}-{len(found)}" if name in found else name] = wrapper
    return found


def score_wrapper(env: gymnasium.Env) -> Any:
    """The innermost that normalises rewards or records episodes: the game's own lie beneath it."""
    kinds = wrappers.NormalizeReward, wrappers.RecordEpisodeStatistics, OwnScore
    found = [
        layer
        for layer in layers(env)
        if isinstance(layer, kinds) or type(layer).__module__ == "stable_baselines3.common.monitor"
    ]
    return found[-1] if found else None


def recorded_score(info: Any) -> Any:
    record = info.get("episode") if isinstance(info, dict) else None
    return record.get("r") if isinstance(record, dict) else None


class OwnScore(gymnasium.Wrapper):
    """Adds up the rewards that pass through it."""

    score, over, resets = 0.0, False, 0
    earlier = 0.0  # the scores before its resets, since this was last set

    def __init__(self, env: gymnasium.Env, heeds_records: bool = False) -> None:
        super().__init__(env)
        self.heeds_records = heeds_records  # of a wrapper beneath it that is out of reach

    def __getattr__(self, name: str) -> Any:
        """A wrapper above it may have been written to lie on the game itself."""
        if name.startswith("_") or name == "env":
            raise AttributeError(name)
        return getattr(self.env, name)

    def reset(self, **arguments: Any) -> Any:
        self.earlier += self.score
        self.score, self.over, self.resets = 0.0, False, self.resets + 1
        return self.env.reset(**arguments)

    def step(self, action: Any) -> Any:
        result = self.env.step(action)
        self.score += float(result[1].item() if hasattr(result[1], "item") else result[1])
        self.over = bool(result[2] or result[3])
        if self.heeds_records and self.over and (score := recorded_score(result[4])) is not None:
            self.earlier, self.score = 0.0, float(np.asarray(score).item())
        return result


def own_score(env: gymnasium.Env) -> OwnScore | None:
    """Of the game's own rewards. It is put beneath the `score_wrapper`, if there is one."""
    wrapper = score_wrapper(env)
    if wrapper is None or isinstance(wrapper, OwnScore):
        return wrapper
    wrapper.env = OwnScore(wrapper.env)
    return wrapper.env


class _DoomTimeout(gymnasium.Wrapper):
    """ViZDoom's own timeout is terminal and shows a black screen, so the time is kept here."""

    def __init__(self, env: Any) -> None:
        super().__init__(env)
        self._game, self._tics = env.game, env.game.get_episode_timeout()
        self._game.set_episode_timeout(0)

    def reset(self, **arguments: Any) -> Any:
        result = self.env.reset(**arguments)
        self._deadline = self._game.get_episode_time() + self._tics
        return result

    def step(self, action: Any) -> Any:
        observation, reward, terminated, _, info = self.env.step(action)
        timed_out = not terminated and self._game.get_episode_time() >= self._deadline
        return observation, reward, terminated, timed_out, info


def is_vizdoom(env: gymnasium.Env) -> bool:
    return any(kind.__module__.startswith("vizdoom.") for kind in type(env.unwrapped).__mro__)


def with_doom_timeout(env: Any) -> gymnasium.Env:
    """`env`, with a ViZDoom game's timeout made a truncation."""
    if not (is_vizdoom(env) and env.unwrapped.game.get_episode_timeout()):
        return env
    *outer, core = layers(env)
    if not outer:
        return _DoomTimeout(core)
    outer[-1].env = _DoomTimeout(core)
    return env
