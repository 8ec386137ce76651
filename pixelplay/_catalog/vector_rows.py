"""The copies of a game inside a Gymnasium vector environment, each as an ordinary environment."""

from typing import Any

import ale_py
import gymnasium
import numpy as np
from gymnasium import spaces
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, SyncVectorEnv, VectorEnv, utils
from gymnasium.wrappers import vector as vector_wrappers

from pixelplay._catalog.gym_wrappers import layers
from pixelplay._errors import UsageError
from pixelplay._system.console import warn_once

_OF_GYMNASIUM = (SyncVectorEnv, AsyncVectorEnv)


class Copies:
    """Steps all the copies at once, and keeps the results until each `Copy` asks for its own."""

    def __init__(self, vector: VectorEnv, name: str) -> None:
        self.vector = vector
        mode = (vector.metadata or {}).get("autoreset_mode")
        # Gymnasium keeps it in a dictionary that every vector of one game shares.
        mode = getattr(vector.unwrapped, "autoreset_mode", mode)
        if mode not in [*AutoresetMode, *(each.value for each in AutoresetMode)]:
            raise UsageError(
                f"the vector environment of {name} needs a metadata['autoreset_mode'], one of "
                "gymnasium.vector.AutoresetMode, which says what a step after an episode's end is."
            )
        self.mode = AutoresetMode(mode)
        _refuse_normalizers(vector, name)
        _check_rewards(vector, name)
        # Others, such as Gymnasium's native CartPole, ignore a mask and reset every copy.
        obeys_masks = isinstance(vector.unwrapped, (*_OF_GYMNASIUM, ale_py.AtariVectorEnv))
        if isinstance(core := vector.unwrapped, AsyncVectorEnv) and not core.shared_memory:
            obeys_masks = self.mode is not AutoresetMode.NEXT_STEP  # it would reset a second time
        self.resets_by_copy = obeys_masks or self.mode is AutoresetMode.DISABLED
        recorder = vector_wrappers.RecordEpisodeStatistics
        self._has_recorder = any(isinstance(layer, recorder) for layer in layers(vector))
        self._starts: dict[int, tuple[Any, dict[str, Any]]] = {}  # of episodes not yet begun
        self._results: dict[int, tuple[Any, ...]] = {}
        self._latest: list[tuple[Any, dict[str, Any]]] = []
        self._reset_comes_with: Any = None  # under NEXT_STEP, any actions, after an episode's end
        self._closed = False

    def _rows(self, observations: Any, infos: Any) -> list[tuple[Any, dict[str, Any]]]:
        space, indices = self.vector.single_observation_space, range(self.vector.num_envs)
        own = [dict(infos[i]) if isinstance(infos, list) else _info_of(infos, i) for i in indices]
        for info in own if self._has_recorder else ():
            info.pop("episode", None)  # a reset of one copy may clear its sums for all
        return [(_row(space, observations, index), own[index]) for index in indices]

    def reset(self, index: int, seed: int | None) -> tuple[Any, dict[str, Any]]:
        """The first call starts every copy, from its seed."""
        count, actions, self._reset_comes_with = self.vector.num_envs, self._reset_comes_with, None
        if count == 1 and seed is None and actions is not None:
            observations, *_, infos = self.vector.step(actions)
            self._latest = self._rows(observations, infos)
            self._starts = dict(enumerate(self._latest))
        elif not self._latest or (count == 1 and (seed is not None or index not in self._starts)):
            self._latest = self._rows(*self.vector.reset(seed=seed))
            self._starts = dict(enumerate(self._latest))
        elif index not in self._starts and self.resets_by_copy:
            options = {"reset_mask": np.arange(count) == index}
            return self._rows(*self.vector.reset(options=options))[index]
        # A copy that cannot be reset alone plays on from where its episode was cut.
        return self._starts.pop(index, self._latest[index])

    def step(self, actions: list[Any]) -> None:
        space = self.vector.single_action_space
        room: Any = utils.create_empty_array(space, len(actions))
        batch = utils.concatenate(space, actions, room)
        observations, rewards, terminated, truncated, infos = self.vector.step(batch)
        self._latest, self._starts = self._rows(observations, infos), {}
        resets_next = self.mode is AutoresetMode.NEXT_STEP and (terminated[0] or truncated[0])
        self._reset_comes_with = batch if resets_next else None
        for index, (observation, info) in enumerate(self._latest):
            ends = bool(terminated[index]), bool(truncated[index])
            if any(ends) and self.mode is AutoresetMode.SAME_STEP:
                if "final_obs" not in info:
                    raise UsageError("a SAME_STEP vector environment must give info['final_obs'].")
                self._starts[index] = observation, info
                observation, info = info.pop("final_obs"), info.pop("final_info", None) or {}
            self._results[index] = observation, rewards[index], *ends, info

    def result(self, index: int, action: Any) -> Any:
        if self.vector.num_envs == 1 and not self._results:
            self.step([action])
        return self._results.pop(index)

    def close(self) -> None:
        if not self._closed:
            self._closed = True
            self.vector.close()


class Copy(gymnasium.Env):
    """The only one of a vector steps it. Several wait for `Copies.step`."""

    def __init__(self, copies: Copies, index: int) -> None:
        self.copies, self._index, vector = copies, index, copies.vector
        self.observation_space = vector.single_observation_space
        self.action_space = vector.single_action_space
        self.metadata, self.render_mode = dict(vector.metadata or {}), vector.render_mode

    def reset(self, *, seed: int | None = None, options: Any = None) -> Any:
        return self.copies.reset(self._index, seed)

    def step(self, action: Any) -> Any:
        return self.copies.result(self._index, action)

    def render(self) -> Any:
        pictures: Any = self.copies.vector.render()
        return pictures[self._index]

    def close(self) -> None:
        self.copies.close()


def _refuse_normalizers(vector: VectorEnv, name: str) -> None:
    """Their statistics are out of a checkpoint's reach, so an evaluation would see other inputs."""
    core: Any = vector.unwrapped
    for moments, wrapper in (
        ("obs_rms", "NormalizeObservation"),
        ("return_rms", "NormalizeReward"),
    ):
        inside = isinstance(core, _OF_GYMNASIUM) and any(core.call("has_wrapper_attr", moments))
        if inside or any(moments in vars(layer) for layer in layers(vector)):
            raise UsageError(
                f"the vector environment of {name} has {wrapper}, whose statistics cannot be saved "
                f"from there. Take it out, and add --wrapper gymnasium.wrappers.{wrapper}."
            )


def _check_rewards(vector: VectorEnv, name: str) -> None:
    """A score is the sum of a copy's rewards."""
    for layer in layers(vector):
        if isinstance(layer, gymnasium.vector.VectorRewardWrapper):
            raise UsageError(
                f"the vector environment of {name} is under {type(layer).__name__}, which hides "
                "its scores. Take it out, and give --reward-clip, --reward-scale or a --wrapper."
            )
    if isinstance(vector.unwrapped, ale_py.AtariVectorEnv):
        warn_once(
            "AtariVectorEnv clips its rewards, and so these scores, unless it has "
            "reward_clipping=False. An Atari game by its name has raw scores."
        )


def _row(space: gymnasium.Space, batch: Any, index: int) -> Any:
    """A copy, since the next step or reset may write to the batch."""
    if isinstance(space, spaces.Dict):
        return {key: _row(inner, batch[key], index) for key, inner in space.items()}
    if isinstance(space, spaces.Tuple):
        return tuple(_row(inner, part, index) for inner, part in zip(space, batch, strict=True))
    return np.array(batch[index])


def _info_of(infos: dict[str, Any], index: int) -> dict[str, Any]:
    """Beside each key, Gymnasium has `_key`, which says whose info it is in."""
    info = {}
    for key, values in infos.items():
        having = infos.get(f"_{key}")
        if str(key).startswith("_") or (having is not None and not having[index]):
            continue
        if isinstance(values, dict):
            info[key] = _info_of(values, index)
        elif isinstance(values, list | tuple) or (np.ndim(values) and len(values) > index):
            info[key] = values[index]
    return info
