"""Making a Gymnasium environment from an id or from a user's `file.py:factory`."""

import contextlib
import importlib
import importlib.metadata
import importlib.util
import inspect
import io
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

import gymnasium
from gymnasium import spaces

from pixelplay._catalog.gym_wrappers import with_doom_timeout
from pixelplay._errors import RunError, UsageError, suggestion
from pixelplay._system.global_streams import GlobalStreams
from pixelplay._system.user_code import find_function, split_reference

_PACKAGES = {"MiniGrid-": "minigrid", "BabyAI-": "minigrid", "Vizdoom": "vizdoom.gymnasium_wrapper"}


def _from_factory(path: Path, function: str, render: bool) -> gymnasium.Env:
    factory = find_function(path, function, "--env")
    can_render = render and "render_mode" in inspect.signature(factory).parameters
    try:
        env = factory(render_mode="rgb_array") if can_render else factory()
    except Exception as error:
        raise UsageError(f"{path}:{function} failed: {type(error).__name__}: {error}") from None
    if isinstance(env, gymnasium.Env):
        return env
    if any(kind.__module__.partition(".")[0] == "gym" for kind in type(env).__mro__):
        raise _old_gym(f"what {path}:{function} returns", _old_api(env), "game")
    raise UsageError(f"{path}:{function} must return a gymnasium.Env, not {type(env).__name__}.")


def _old_api(game: Any) -> int:
    """Since gym 0.26 `reset` takes a seed, and `step` gives five values."""
    reset = getattr(game, "unwrapped", game).reset
    return 26 if "seed" in inspect.signature(reset).parameters else 21


def _old_gym(what: str, api: int, game: str) -> UsageError:
    return UsageError(
        f"{what} is a game of the old `gym` package, and not of Gymnasium. Convert it: pip install "
        f"shimmy, and give --env FILE.py:NAME for a function that returns "
        f"shimmy.GymV{api}CompatibilityV0(env={game})."
    )


def _refuse_old_gym_id(name: str) -> None:
    if importlib.util.find_spec("gym") is None:
        return
    with contextlib.redirect_stderr(io.StringIO()):  # it prints that it is unmaintained
        gym = importlib.import_module("gym")
        try:
            spec = gym.spec(name.rpartition(":")[2])
        except gym.error.Error:
            return
    api, game = 21, f"gym.make({name!r})"
    if int(gym.__version__.split(".")[1]) >= 26:
        # Its checker fails under NumPy 2, and its wrappers fail on a game of the earlier kind.
        api, game = 26, f"gym.make({name!r}, disable_env_checker=True)"
        with contextlib.suppress(Exception), contextlib.closing(spec.make().unwrapped) as made:
            api = _old_api(made)
        game += ".unwrapped" * (api == 21)
    raise _old_gym(name, api, game)


def _register(name: str) -> None:
    """Have an installed package register its ids, which Gymnasium no longer does by itself."""
    named, _, game = name.rpartition(":")
    if named:
        importlib.import_module(named)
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
        with GlobalStreams(0):  # as a user's file is imported
            _register(name)
        env = gymnasium.make(name, disable_env_checker=True)
        if render and "rgb_array" in (env.metadata or {}).get("render_modes", ()):
            env.close()
            env = gymnasium.make(name, disable_env_checker=True, render_mode="rgb_array")
    except (gymnasium.error.NameNotFound, gymnasium.error.NamespaceNotFound):
        _refuse_old_gym_id(name)
        hint = suggestion(name, [*other_games, *gymnasium.registry])
        raise UsageError(f"there is no game {name!r}.{hint}") from None
    except (gymnasium.error.Error, ImportError, ValueError, TypeError) as error:
        hint = suggestion(name, other_games)
        raise UsageError(f"cannot make the game {name!r}: {error}{hint}") from None
    return env


def load_gym_env(name: str, render: bool = False, other_games: Iterable[str] = ()) -> gymnasium.Env:
    """`other_games` are the names beyond Gymnasium's that a misspelling may have meant."""
    factory = split_reference(name, "--env")
    env = _from_factory(*factory, render) if factory else _from_id(name, render, other_games)
    for name_of_space in ("observation_space", "action_space"):
        space = getattr(env, name_of_space, None)
        if type(space).__module__.partition(".")[0] == "gym":
            raise UsageError(
                f"the {name_of_space} of {name} is of the old `gym` package. Convert it: "
                "from gymnasium import spaces."
            )
        if not isinstance(space, gymnasium.Space):
            raise UsageError(f"{name} needs an {name_of_space}, as in Gymnasium.")
    converted = vars(env.unwrapped).get("gym_env")
    if converted is not None and not hasattr(converted, "seed"):
        # Shimmy calls it. Such a game, as Crafter is, seeds itself from NumPy's global stream.
        converted.seed = lambda seed=None: None
    return with_doom_timeout(env)


def checked_reset(env: gymnasium.Env, seed: int | None) -> tuple[Any, dict[str, Any]]:
    if seed is not None:
        takes = inspect.signature(env.reset).parameters
        if "seed" not in takes and not any(p.kind is p.VAR_KEYWORD for p in takes.values()):
            raise UsageError("the game needs Gymnasium's reset(self, *, seed=None, options=None).")
    result = without_exit(env.reset, seed=seed)
    if not (isinstance(result, tuple) and len(result) == 2 and isinstance(result[1], dict)):
        raise UsageError("the game's reset must return (observation, info), as in Gymnasium.")
    return result


def without_exit(function: Callable[..., Any], *arguments: Any, **keywords: Any) -> Any:
    try:
        return function(*arguments, **keywords)
    except SystemExit as stop:
        raise RunError(
            f"the game called sys.exit({stop.code!r}), so the run is unfinished."
        ) from None


def own_time_limit(env: gymnasium.Env) -> int | None:
    return env.spec.max_episode_steps if env.spec else None


def shows_images(space: gymnasium.Space) -> bool:
    """Bytes in two dimensions, or any numbers in three with 1, 3 or 4 channels at one end."""
    if not isinstance(space, spaces.Box):
        return False
    if len(space.shape) == 2:
        return space.dtype == "uint8"
    return len(space.shape) == 3 and bool({space.shape[0], space.shape[2]} & {1, 3, 4})
