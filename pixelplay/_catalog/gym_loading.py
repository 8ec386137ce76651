"""Making a Gymnasium environment from an id or from a user's `file.py:factory`."""

import contextlib
import copy
import importlib
import importlib.metadata
import importlib.util
import inspect
import io
from collections.abc import Callable, Iterable
from typing import Any

import gymnasium
from gymnasium import spaces

from pixelplay._catalog.game_name import IN_MEMORY, GameName
from pixelplay._catalog.gym_wrappers import OwnScore, with_doom_timeout
from pixelplay._catalog.vector_rows import Copies, Copy
from pixelplay._catalog.wrapper_calls import wrap
from pixelplay._errors import RunError, UsageError, suggestion
from pixelplay._system.global_streams import GlobalStreams
from pixelplay._system.user_code import user_function

_PACKAGES = {"MiniGrid-": "minigrid", "BabyAI-": "minigrid", "Vizdoom": "vizdoom.gymnasium_wrapper"}


def _factory_of(name: GameName) -> Callable[..., Any] | None:
    if name.function:
        return name.function
    if name.startswith(IN_MEMORY):
        raise UsageError(
            f"the game {name} was a function in a Python program. Give that function again, "
            "or put it in a file and give FILE.py:NAME."
        )
    return user_function(name, "--env")


def _takes(factory: Callable[..., Any], keyword: str) -> bool:
    return keyword in inspect.signature(factory).parameters


def _from_factory(name: GameName, factory: Callable[..., Any], render: bool, count: int) -> Any:
    """A `gymnasium.Env` or, from a factory that takes `num_envs`, perhaps so many `Copies`."""
    ours: dict[str, Any] = {"num_envs": count} | ({"render_mode": "rgb_array"} if render else {})
    ours = {keyword: value for keyword, value in ours.items() if _takes(factory, keyword)}
    try:
        env = factory(**copy.deepcopy(name.arguments) | ours)
    except Exception as error:
        raise UsageError(f"{name} failed: {type(error).__name__}: {error}") from None
    if isinstance(env, gymnasium.Env):
        return env
    if isinstance(env, gymnasium.vector.VectorEnv):
        with contextlib.ExitStack() as on_failure:
            on_failure.callback(env.close)
            if "num_envs" not in ours or env.num_envs != count:
                raise UsageError(
                    f"{name} returns a vector environment, so it must take the argument num_envs, "
                    "and make that many copies."
                )
            copies = Copies(env, name)
            on_failure.pop_all()
        return copies
    if any(kind.__module__.partition(".")[0] == "gym" for kind in type(env).__mro__):
        raise _old_gym(f"what {name} returns", _old_api(env), "game")
    raise UsageError(f"{name} must return a gymnasium.Env, not {type(env).__name__}.")


def vector_factory(name: GameName) -> Callable[..., Any] | None:
    """The game's factory, if that takes `num_envs`."""
    factory = _factory_of(name)
    return factory if factory and _takes(factory, "num_envs") else None


def load_copies(name: GameName, count: int) -> Copies | None:
    """Of a factory that makes a vector environment."""
    if not (factory := vector_factory(name)):
        return None
    made = _from_factory(name, factory, False, count)
    if isinstance(made, Copies):
        return made
    made.close()
    return None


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


def _from_id(name: GameName, render: bool, other_games: Iterable[str]) -> gymnasium.Env:
    try:
        with GlobalStreams(0):  # as a user's file is imported
            _register(name)
        arguments: dict[str, Any] = {"disable_env_checker": True} | name.arguments
        env = gymnasium.make(str(name), **copy.deepcopy(arguments))
        if render and "rgb_array" in (env.metadata or {}).get("render_modes", ()):
            env.close()
            arguments["render_mode"] = "rgb_array"
            env = gymnasium.make(str(name), **copy.deepcopy(arguments))
    except (gymnasium.error.NameNotFound, gymnasium.error.NamespaceNotFound):
        _refuse_old_gym_id(name)
        hint = suggestion(name, [*other_games, *gymnasium.registry])
        raise UsageError(f"there is no game {name!r}.{hint}") from None
    except Exception as error:
        if name.arguments:
            given = " ".join(name.arguments.pairs)
            cause = str(error).partition(" was raised from the environment creator")[0]
            raise UsageError(
                f"cannot make {name} with {given}: {type(error).__name__}: {cause}"
            ) from None
        if not isinstance(error, gymnasium.error.Error | ImportError | ValueError | TypeError):
            raise
        hint = suggestion(name, other_games)
        raise UsageError(f"cannot make the game {name!r}: {error}{hint}") from None
    return env


def load_gym_env(name: str, render: bool = False, other_games: Iterable[str] = ()) -> gymnasium.Env:
    """`other_games` are the names beyond Gymnasium's that a misspelling may have meant."""
    name = GameName.of(name)
    if "num_envs" in name.arguments:
        raise UsageError("num_envs is not for --env-kwargs to give. Use --num-envs.")
    factory = _factory_of(name)
    env = (
        _from_factory(name, factory, render, 1) if factory else _from_id(name, render, other_games)
    )
    if isinstance(env, Copies):
        env = Copy(env, 0)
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
    env = with_doom_timeout(env)
    # So that runs under different wrappers have scores that compare.
    return wrap(OwnScore(env, heeds_records=True), name.wrappers) if name.wrappers else env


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
