"""Making a Gymnasium environment from an id or from a user's `file.py:factory`."""

import importlib
import importlib.metadata
import inspect
from collections.abc import Iterable, Iterator
from pathlib import Path

import gymnasium
from gymnasium import spaces

from pixelplay._errors import UsageError, suggestion
from pixelplay._system.user_code import find_function, split_reference

_PACKAGES = {"MiniGrid-": "minigrid", "BabyAI-": "minigrid", "Vizdoom": "vizdoom.gymnasium_wrapper"}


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


def _register(name: str) -> None:
    """Have an installed package register its ids, which Gymnasium no longer does by itself."""
    game = name.rpartition(":")[2]
    if game in gymnasium.registry:
        return
    for plugin in importlib.metadata.entry_points(group="gymnasium.envs"):
        if plugin.name == game.partition("/")[0]:
            plugin.load()()
    for start, module in _PACKAGES.items():
        if game.startswith(start):
            importlib.import_module(module)


def _from_id(name: str, render: bool, other_games: Iterable[str]) -> gymnasium.Env:
    try:
        _register(name)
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
    for name_of_space in ("observation_space", "action_space"):
        if not isinstance(getattr(env, name_of_space, None), gymnasium.Space):
            raise UsageError(f"{name} needs an {name_of_space}, as in Gymnasium.")
    return env


def layers(env: gymnasium.Env) -> Iterator[gymnasium.Env]:
    """Its wrappers, from the outermost, and then the game itself."""
    yield env
    if isinstance(env, gymnasium.Wrapper):
        yield from layers(env.env)


def own_time_limit(env: gymnasium.Env) -> int | None:
    return env.spec.max_episode_steps if env.spec else None


def shows_images(space: gymnasium.Space) -> bool:
    """Bytes in two dimensions, or any numbers in three with 1, 3 or 4 channels at one end."""
    if not isinstance(space, spaces.Box):
        return False
    if len(space.shape) == 2:
        return space.dtype == "uint8"
    return len(space.shape) == 3 and bool({space.shape[0], space.shape[2]} & {1, 3, 4})
