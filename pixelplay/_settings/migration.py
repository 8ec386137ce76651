"""Settings that an earlier release saved, in today's terms."""

from collections.abc import Container
from pathlib import Path
from typing import Any

from pixelplay._catalog.arguments import Arguments
from pixelplay._settings.common import TrainingSettings
from pixelplay._settings.fields import Declared, declared
from pixelplay._settings.files import parse_mapping, read_mapping
from pixelplay._settings.presets import TRAINING_SCRIPTS

# For each setting that a release lacked, what its runs had. Neither a new default nor a preset's
# new value may reach them.
_BEFORE_IT_EXISTED: dict[str, Any] = {
    # Since 5ab5b9a
    "env_kwargs": Arguments(),
    "wrapper": (),
    "eval_env": (),
    "eval_env_kwargs": Arguments(),
    "eval_video": False,
    "widen_kernels": False,
    "normalize_rewards": False,
    "normalize_input": False,
    "stack_padding": "repeat",
    "shared_bias": False,
    "log_barrier": 0.0,
    "advantage_std_floor": 0.0,
    "zero_head": False,
    "hold_despite_penalties": False,
    "epsilon_off_after": None,
    "game_groups": 1,
    "factored_actions": False,
    # Since 13e7199
    "observation": "legacy",
    "action_mask": False,
    "input_scale": None,
    "isolate_games": False,
    "full_action_space": False,
    "game_mode": None,
    "difficulty": None,
    "init": "torch",
    "init_from": None,
    "init_checkpoint": "latest",
    "freeze": "none",
    "precision": "auto",
    "cuda_graphs": True,
    "log_every_episodes": None,
    "save_every_episodes": None,
    "epsilon_steps_per_env": None,
    "exploration_hold": 1,
    "hold_after": 0,
    "shift": 0,
    "shift_starts": 0,
    "shift_steps": 0,
    "center_policy_gradient": False,
    "shared_heads": False,
    "own_head_scale": 1.0,
}


def migrated(saved: dict[str, Any], known: Container[str]) -> dict[str, Any]:
    """A run's saved values, with those of the `known` settings that its release lacked."""
    return {name: value for name, value in _BEFORE_IT_EXISTED.items() if name in known} | saved


def from_architecture(
    architecture: dict[str, Any], texts: dict[str, Any], script: str
) -> tuple[str, dict[str, Any]]:
    """The stock script, and its settings as text, that build a network of the first release.

    Its checkpoints describe their networks, so those of a user's copy open without that copy.
    """
    if script not in TRAINING_SCRIPTS:
        of_q = "train_async_dqn" if architecture.get("lstm") else "train_dqn"
        kinds = {"actor-critic": "train_a3c", "option-critic": "train_option_critic"}
        script = kinds.get(architecture["kind"], of_q)
        kept = declared(TrainingSettings).keys() - {"preset"} | {"eval_epsilon"}
        texts = {key: text for key, text in texts.items() if key in kept}
    # `network` may name code, so it is left to the settings, which are checked for that.
    shape = {
        key: [*map(str, value)] if isinstance(value, list) else str(value)
        for key, value in architecture.items()
        if key != "network"
    }
    return script, texts | shape


def saved_texts(config: Path, known: Container[str]) -> dict[str, Any]:
    """A run's config.yaml, less the newer settings that it does not use and a script lacks."""
    unused = {name: str(value).lower() for name, value in _BEFORE_IT_EXISTED.items()}
    texts = read_mapping(config)
    return {key: text for key, text in texts.items() if key in known or unused.get(key) != text}


def read_saved(config: Path, settings_class: type) -> dict[str, Any]:
    known = declared(settings_class)
    return migrated(parse_mapping(saved_texts(config, known), settings_class, config), known)


def is_as_saved(values: dict[str, Any], known: dict[str, Declared]) -> bool:
    """Whether they lack only what a release did, and so no lines were taken out of their file."""
    whole = migrated(values, known)
    return all(name in whole or entry.rules.launch for name, entry in known.items())
