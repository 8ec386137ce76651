"""How a Gymnasium game's observations and actions are read. docs/games.md has the rules."""

import itertools
import math
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import gymnasium
import numpy as np
from gymnasium import spaces

from pixelplay._catalog.gym_loading import shows_images
from pixelplay._catalog.gym_wrappers import layers
from pixelplay._errors import UsageError
from pixelplay._system.console import warn_once

_LARGEST_GRID = 32  # on either side
_LARGEST_CODE = 31  # a byte above this is a brightness, not a symbol
_MOST_NUMBERS_BESIDE = 1024  # in one part; a larger one is a second image, or a sound
_MOST_COMBINATIONS = 1024
_LEAST_SIDE = 8  # of an array that looks like an image, and not like a table or a sound
_LARGEST_FLOAT = float(np.finfo(np.float32).max)
READINGS = ("picture", "planes", "planes-first", "planes-last", "vector")
_NUMERIC = (spaces.Box, spaces.Discrete, spaces.MultiDiscrete, spaces.MultiBinary)


class BadValueError(Exception):
    """The game gave something that its own spaces rule out."""


class _Part(NamedTuple):
    path: tuple[Any, ...]  # the keys that lead to it
    space: Any

    @property
    def name(self) -> str:
        return ".".join(map(str, self.path)) or "observation"

    def value(self, observation: Any) -> np.ndarray:
        try:
            for key in self.path:
                observation = observation[key]
            value = np.asarray(observation)
        except (LookupError, TypeError, ValueError):
            raise BadValueError(f"no readable {self.name}") from None
        shape = self.space.shape
        has_shape = value.shape == shape or value.size == math.prod(shape) == 1
        if not has_shape or value.dtype.kind not in "biuf":
            raise BadValueError(f"{self.name} as {value.dtype} {value.shape}, not numbers {shape}")
        if value.dtype.kind == "f":
            fits = np.abs(value) <= _LARGEST_FLOAT if value.itemsize > 4 else np.isfinite(value)
            if np.count_nonzero(fits) < fits.size:  # which is quicker than `all`
                raise BadValueError(f"{value[~fits][0]} in {self.name}")
        return value.reshape(shape)

    def flat(self, observation: Any) -> np.ndarray:
        """Floats [N]. A discrete choice is one-hot."""
        value = self.value(observation)
        if isinstance(self.space, (spaces.Box, spaces.MultiBinary)):
            return value.astype(np.float32).ravel()
        if not self.space.contains(codes := value.astype(self.space.dtype)):
            raise BadValueError(f"{self.name} {value}, which is outside {self.space}")
        return np.asarray(spaces.flatten(self.space, codes), np.float32)


def _parts(space: gymnasium.Space, path: tuple[Any, ...] = ()) -> Iterator[_Part]:
    if not isinstance(space, spaces.Dict | spaces.Tuple):
        yield _Part(path, space)
        return
    for key, inner in space.items() if isinstance(space, spaces.Dict) else enumerate(space):
        yield from _parts(inner, (*path, key))


def stack_size(env: gymnasium.Env) -> int:
    """Of Gymnasium's own frame stack, or 0."""
    kind = gymnasium.wrappers.FrameStackObservation
    return next((each.stack_size for each in layers(env) if isinstance(each, kind)), 0)


def is_stacked(env: gymnasium.Env) -> bool:
    return stack_size(env) > 0


def _largest_array(env: gymnasium.Env) -> _Part | None:
    """Of the parts with two dimensions beside any stack's, the largest that is like an image."""
    arrays = [
        part
        for part in _parts(env.observation_space)
        if isinstance(part.space, spaces.Box | spaces.MultiBinary)
        and len(part.space.shape) >= 2 + is_stacked(env)
    ]

    def rank(part: _Part) -> tuple[bool, int]:
        shape = part.space.shape[is_stacked(env) :]
        least_side = _LARGEST_GRID + 1 if part.space.dtype.kind == "f" else _LEAST_SIDE
        return len(shape) > 2 or min(shape) >= least_side, math.prod(shape)

    return max(arrays, key=rank, default=None)


def guess_reading(env: gymnasium.Env, first: Any) -> str:
    """For `--observation auto`, from the spaces and the first observation. In doubt, planes."""
    if (part := _largest_array(env)) is None:
        return "vector"
    value, shape = part.value(first), part.space.shape
    small = max(shape) <= _LARGEST_GRID
    if len(shape) == 2 and part.space.dtype.kind == "f" and min(shape) <= _LARGEST_GRID:
        return "vector"  # a table of features
    if (
        is_stacked(env)
        or part.space.dtype != np.uint8
        or np.max(getattr(part.space, "high", 1)) < 255
    ):
        return "planes"
    if len(shape) == 2 or (len(shape) == 3 and 1 in (shape[0], shape[2])):
        has_codes = value.max() <= _LARGEST_CODE and (small or value.any())
        return "planes" if has_codes else "picture"
    has_tones = ((value > _LARGEST_CODE) & (value < 255)).any()
    return "picture" if shape[2:] == (3,) and has_tones else "planes"


class Reader:
    """From an observation to a screen, and the numbers that go beside it."""

    def __init__(self, env: gymnasium.Env, reading: str, faint: bool = False) -> None:
        """`faint` planes hold small values under bounds of 0 to 255, which bytes would lose."""
        self._reading, _, self._channels_at = reading.partition("-")
        self._stack_size, self._faint = stack_size(env), faint and self._reading == "planes"
        self.image = None if reading == "vector" else _largest_array(env)
        if reading != "vector" and self.image is None:
            raise UsageError(f"--observation {reading} needs an array of two or more dimensions.")
        self.numbers: list[_Part] = []
        self.left_out: list[_Part] = []
        for part in _parts(env.observation_space):
            if self.image is None or part.path != self.image.path:
                usable = isinstance(part.space, _NUMERIC) and (
                    self.image is None or spaces.flatdim(part.space) <= _MOST_NUMBERS_BESIDE
                )
                (self.numbers if usable else self.left_out).append(part)
        if self.image is None and not self.numbers:
            raise UsageError(f"the game observes {env.observation_space}, which holds no numbers.")
        self.is_grid = False
        if self.image:
            self._settle_image(self.image.space)

    def _settle_image(self, space: Any) -> None:
        self.shape = self._channels_last(np.empty(space.shape, bool)).shape  # [H, W, C]
        self.is_grid = self._reading == "planes" and max(self.shape[:2]) <= _LARGEST_GRID
        self._low = float(np.min(getattr(space, "low", 0)))
        self._high = float(np.max(getattr(space, "high", 1)))
        self._fits_bytes = space.dtype.kind != "f" and self._low >= 0 and self._high <= 255
        # Only bounds of these two sizes are surely a brightness's, and not just loose.
        is_brightness = (self._low, self._high) in ((0, 1), (-1, 1), (0, 255))
        self.keeps_floats = not self._fits_bytes and (self.is_grid or not is_brightness)
        self.keeps_floats |= self._faint and self._high == 255 and not self.is_grid
        if self._reading == "picture" and (self.keeps_floats or self.shape[2] not in (1, 3, 4)):
            raise UsageError(
                "--observation picture needs 1, 3 or 4 channels, from 0 to 1 or to 255, and this "
                f"game has {space}. Use --observation planes."
            )

    def _channels_last(self, array: np.ndarray) -> np.ndarray:
        """[H, W, C]. Any leading dimensions, such as a stack's, become channels too."""
        own = array.shape[array.shape[0] == self._stack_size :][-3:]  # a wrapper may have moved it
        is_last = len(own) == 3 and (own[0] == own[1] or (own[1] != own[2] and own[2] <= own[0]))
        if self._channels_at:
            is_last = self._channels_at == "last" and array.ndim > 2
        planes = np.moveaxis(array, -1, -3) if is_last else array
        return planes.reshape(-1, *planes.shape[-2:]).transpose(1, 2, 0)

    def screen(self, observation: Any) -> np.ndarray:
        """A vector [N], or [H, W, C] of bytes or floats. It is a copy."""
        if self.image is None:
            parts = [part.flat(observation) for part in self.numbers]
            return parts[0] if len(parts) == 1 else np.concatenate(parts)
        value = self._channels_last(self.image.value(observation))
        if self.keeps_floats:
            return np.array(value, np.float32, order="C")
        if self.is_grid:
            if value.dtype not in (np.uint8, bool) and (value != value.astype(np.uint8)).any():
                raise BadValueError(f"{self.image.name} with values outside {self.image.space}")
        elif value.dtype != np.uint8 or self._high < 255:
            scale = 255 / (self._high - self._low or 1)
            tones = (value.astype(np.float32) - self._low) * scale
            if tones.min() < -255 or tones.max() > 2 * 255:  # noise may pass the bounds a little
                found = f"values from {value.min():g} to {value.max():g}"
                raise BadValueError(f"{self.image.name} with {found}, outside {self.image.space}")
            value = tones.clip(0, 255).round()
        return np.array(
            value[..., :3] if self._reading == "picture" else value, np.uint8, order="C"
        )

    def beside(self, observation: Any) -> np.ndarray:
        """[N], squashed by sign(x) log2(1 + |x|), which keeps 0 and 1 and tames a health of 100."""
        if self.image is None or not self.numbers:
            return np.zeros(0)
        numbers = np.concatenate([part.flat(observation) for part in self.numbers])
        return np.sign(numbers) * np.log2(1 + np.abs(numbers))

    def is_faint(self, first: Any) -> bool:
        return self.image is not None and 0 < self.image.value(first).max() <= _LARGEST_CODE

    def input_scale(self, first: Any) -> float | None:
        """For what is not a brightness in bytes: 1, unless the first values are too large."""
        if self.image is None or not (self.is_grid or self.keeps_floats):
            return None
        largest = float(np.abs(self.screen(first)).max())
        return 1.0 if largest <= _LARGEST_CODE else 1 / largest

    def describe(self) -> str:
        count = sum(spaces.flatdim(part.space) for part in self.numbers)
        names = ", ".join(part.name for part in self.numbers)
        if self.image is None:
            return f"{names} as a vector of {count}"
        height, width, channels = self.shape
        kind = "a picture" if self._reading == "picture" else f"{channels} planes"
        seen = f"{self.image.name} as {kind} of {height}x{width}"
        seen += ", as they are" if self.is_grid else ""
        seen += ", less its alpha" if self._reading == "picture" and channels == 4 else ""
        return seen + (f", and {count} numbers beside it ({names})" if count else "")


class LegacyReader:
    """As the first release read every game, for the runs that it trained."""

    def __init__(self, env: gymnasium.Env) -> None:
        self._space: Any = env.observation_space
        self.image = shows_images(self._space) or None

    def screen(self, observation: Any) -> np.ndarray:
        if self.image is None:
            return np.asarray(spaces.flatten(self._space, observation), np.float32)
        image = np.asarray(observation)
        if image.dtype != np.uint8:
            low, high = float(self._space.low.min()), float(self._space.high.max())
            if not np.isfinite(high - low):
                raise UsageError("an image that is not uint8 needs finite bounds in its Box.")
            image = np.clip((image - low) * (255 / (high - low)), 0, 255).round().astype(np.uint8)
        image = np.atleast_3d(image)
        if image.shape[2] not in (1, 3, 4):
            image = image.transpose(1, 2, 0)
        return np.array(image[..., :3], order="C")

    def beside(self, observation: Any) -> np.ndarray:
        return np.zeros(0)


class Actions:
    """A game's actions, numbered from 0. The last of several parts varies fastest."""

    def __init__(self, space: Any) -> None:
        if not isinstance(space, spaces.Discrete | spaces.MultiDiscrete | spaces.MultiBinary):
            raise UsageError(
                f"the game has the actions {space}; these agents need Discrete, MultiDiscrete or "
                f"MultiBinary ones.{_way_to_discretize(space)}"
            )
        self._space: Any = space
        if isinstance(space, spaces.MultiBinary):
            self._sizes = [2] * spaces.flatdim(space)
        else:
            self._sizes = np.ravel(getattr(space, "nvec" if space.shape else "n")).tolist()
        self.count = math.prod(self._sizes)
        if space.shape and self.count > _MOST_COMBINATIONS:
            raise UsageError(
                f"the actions {space} have {self.count:,} combinations, and the limit is "
                f"{_MOST_COMBINATIONS:,}. Wrap the game to offer the useful ones."
            )
        self._table = np.array(list(itertools.product(*map(range, self._sizes))))

    def of_game(self, action: int) -> Any:
        if not self._space.shape:
            return action + int(self._space.start)
        value = self._table[action].reshape(self._space.shape) + getattr(self._space, "start", 0)
        return value.astype(self._space.dtype)

    def legal(self, mask: Any) -> np.ndarray:
        """[count], from a mask over the actions, or over the values of each of their parts."""
        if mask is None:
            return np.ones(self.count, bool)
        by_part = isinstance(mask, tuple | list) and any(np.ndim(part) for part in mask)
        values = np.concatenate([np.ravel(part) for part in mask]) if by_part else np.ravel(mask)
        if isinstance(self._space, spaces.MultiBinary) and len(values) == len(self._sizes):
            return ((values == 2) | (values == self._table)).all(1)  # Gymnasium's: 2 is either
        flat = values == 1
        if values.dtype != bool and not (flat | (values == 0)).all():
            raise BadValueError(f"an action_mask of other values than 0 and 1, {values!s:.60}")
        if len(flat) == sum(self._sizes):  # which wins if the two counts are equal
            return flat[self._table + np.cumsum([0, *self._sizes[:-1]])].all(1)
        if len(flat) != self.count:
            raise BadValueError(f"an action_mask of {len(flat)} entries for {self.count} actions")
        return flat


def _way_to_discretize(space: Any) -> str:
    if not (isinstance(space, spaces.Box) and len(space.shape) == 1 and space.is_bounded()):
        return ""
    fitting = (bins for bins in (5, 3, 2) if bins ** space.shape[0] <= _MOST_COMBINATIONS)
    if (bins := next(fitting, None)) is None:
        return ""
    return f" To make them so, add --wrapper 'gymnasium.wrappers.DiscretizeAction(bins={bins})'"


def mask_in(observation: Any, info: Any) -> Any:
    """Gymnasium's games keep it in `info`, and PettingZoo's and RLlib's in the observation."""
    for place in (info, observation):
        if isinstance(place, dict) and "action_mask" in place:
            return place["action_mask"]
    return None


def mask_method(env: gymnasium.Env) -> Callable[[], Any]:
    """sb3-contrib's games give it by `action_masks()`, under any wrappers. Others give None."""
    above = []
    for layer in layers(env):
        if getattr(type(layer), "action_masks", None) or hasattr(layer, "action_masks"):
            break
        above.append(layer)
    else:
        return lambda: None
    if layer.action_space != env.action_space or any(
        isinstance(each, gymnasium.ActionWrapper) for each in above
    ):
        warn_once(
            "the game's action_masks() is not obeyed, because a wrapper above it changes the "
            "actions. Give that wrapper an action_masks() of its own."
        )
        return lambda: None

    def read() -> Any:
        found = layer.action_masks
        return found() if callable(found) else found

    return read
