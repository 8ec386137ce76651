"""Making a Gymnasium environment from an id or from a user's `file.py:factory`."""

import inspect
from collections.abc import Iterable
from pathlib import Path

import gymnasium
from gymnasium import spaces

from pixelplay._errors import UsageError, suggestion
from pixelplay._system.user_code import find_function, split_reference


def _from_factory(path: Path, function: str, render: bool) -> gymnasium.Env:
    factory = find_function(path, function, "--env")
    can_render = render and "render_mode" in inspect.signature(factory).parameters
    try:
        env = factory(render_mode="rgb_array") if can_render else factory()
    except Exception as error:
        raise UsageError(f"{path}:{function} failed: {type(error).__name__}: {error}") from None
    if not isinstance(env, gymnasium.Env):
        kind = type(env).__name__
        raise UsageError(f"{path}:{function} must return a gymnasium.Env, not {kind}.")
    return env


def _from_id(name: str, render: bool, other_games: Iterable[str]) -> gymnasium.Env:
    try:
        env = gymnasium.make(name, disable_env_checker=True)
        if render and "rgb_array" in env.metadata.get("render_modes", ()):
            env.close()
            env = gymnasium.make(name, disable_env_checker=True, render_mode="rgb_array")
    except (gymnasium.error.NameNotFound, gymnasium.error.NamespaceNotFound):
        hint = suggestion(name, [*other_games, *gymnasium.registry])
        raise UsageError(f"there is no game {name!r}.{hint}") from None
    except (gymnasium.error.Error, ImportError, ValueError) as error:
        hint = suggestion(name, other_games)
        raise UsageError(f"cannot make the game {name!r}: {error}{hint}") from None
    return env


def load_gym_env(name: str, render: bool = False, other_games: Iterable[str] = ()) -> gymnasium.Env:
    """`other_games` are the names beyond Gymnasium's that a misspelling may have meant."""
    factory = split_reference(name, "--env")
    env = _from_factory(*factory, render) if factory else _from_id(name, render, other_games)
    if not isinstance(getattr(env, "action_space", None), spaces.Discrete):
        found = getattr(env, "action_space", None)
        raise UsageError(f"{name} has the actions {found}; these agents need Discrete ones.")
    space = getattr(env, "observation_space", None)
    if space is None or not space.is_np_flattenable:
        raise UsageError(f"{name} observes {space}; these agents need images or vectors.")
    return env


def own_time_limit(env: gymnasium.Env) -> int | None:
    return env.spec.max_episode_steps if env.spec else None


def shows_images(space: gymnasium.Space) -> bool:
    """Bytes in two dimensions, or any numbers in three with 1, 3 or 4 channels at one end."""
    if not isinstance(space, spaces.Box):
        return False
    if len(space.shape) == 2:
        return space.dtype == "uint8"
    return len(space.shape) == 3 and bool({space.shape[0], space.shape[2]} & {1, 3, 4})
