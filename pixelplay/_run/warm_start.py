"""Starting a run from another's weights, and keeping a part of them still."""

import operator
from pathlib import Path
from typing import Any

from torch import Tensor, nn
from torch.nn import functional

from pixelplay._errors import UsageError
from pixelplay._run import folder
from pixelplay._run.checkpoints import read_weights
from pixelplay._run.places import lasting_name, locate
from pixelplay._run.weights import restore_statistics, shapes_of, unpack_weights
from pixelplay._settings.common import TrainingSettings
from pixelplay._settings.files import parse_mapping, read_mapping
from pixelplay._system.console import say, warn
from pixelplay._types import same_game

_REWARDS = ("env_kwargs", "wrapper")  # the settings that may change what a game pays
_INPUT_SWITCHES = ("center_input", "normalize_input")
_VALUE_SWITCHES = ("normalize_rewards", "rescale_values")
# What it does to weights that were learned with the switch the other way.
_CONSEQUENCES = {
    **dict.fromkeys(_INPUT_SWITCHES, "its weights expect other inputs"),
    **dict.fromkeys(_VALUE_SWITCHES, "its values are in another unit until they are learned again"),
    "factored_actions": "its advantages are distorted until they are learned again",
}
_REWARD_UNIT = "encoder.reward_unit"  # only R2D2's encoder has it
# What an encoder has measured of its game, and not learned.
_STATISTICS = [
    *(f"encoder.{name}" for name in ("input_mean", "input_gain", "input_mix", "calibrated")),
    _REWARD_UNIT,
]


def warm_start(network: Any, settings: TrainingSettings) -> dict[str, Any] | None:
    """Load the weights that the settings name, if any. Returns whose they were, for meta.json."""
    whole = bool(settings.resume and settings.checkpoint)
    named = settings.resume if whole else settings.init_from
    if not named:
        if settings.freeze == "encoder" and ".py:" not in settings.network:
            warn("without --init-from, --freeze encoder keeps the encoder random.")
        return None
    parent = locate(named).resolve()
    folder.read_meta(parent)
    weights = read_weights(parent, settings.checkpoint or settings.init_checkpoint, warn)
    config, fresh = read_mapping(parent / folder.CONFIG), network.state_dict()
    statistics = {name: fresh[name].clone() for name in _STATISTICS if name in fresh}
    if whole:
        unpack_weights(network, weights)
    else:
        _load_what_fits(network, weights, parent, settings, config)

    changed = [
        name
        for name in _CONSEQUENCES
        if str(config.get(name, False)).lower() != str(getattr(settings, name, False)).lower()
    ]
    for name in changed:
        warn(f"{parent} has another --{name.replace('_', '-')}, so {_CONSEQUENCES[name]}.")
    same_scale = set(changed).isdisjoint(_INPUT_SWITCHES)
    is_same_game = same_game(settings.env, str(config.get("env")))
    if is_same_game:
        restore_statistics(settings, weights)
        # A unit never forgets its largest reward, so one from other rewards could be far too large.
        texts = {name: config.get(name) or [] for name in _REWARDS}
        saved = parse_mapping(texts, type(settings), parent / folder.CONFIG)
        same_rewards = all(getattr(settings, name) == saved[name] for name in _REWARDS)
        settings.reward_unit.start_new_run(same_rewards)
    theirs = {_REWARD_UNIT: statistics.get(_REWARD_UNIT)} | weights["network"]
    same_shapes = all(
        getattr(theirs.get(name), "shape", None) == tensor.shape
        for name, tensor in statistics.items()
    )
    kept = theirs if is_same_game and same_scale and same_shapes else statistics
    network.load_state_dict({name: kept[name] for name in statistics}, strict=False)
    return {"run": lasting_name(named), "step": weights["step"]}


def _load_what_fits(
    network: Any,
    weights: dict[str, Any],
    parent: Path,
    settings: TrainingSettings,
    config: dict[str, Any],
) -> None:
    """A layer is taken only if all its tensors fit, whole or in the part that means the same."""

    def layer(name: str) -> str:
        return name.rpartition(".")[0] or name

    ours, theirs = (
        {name: tensor for name, tensor in tensors.items() if name not in _STATISTICS}
        for tensors in (network.state_dict(), weights["network"])
    )
    extras = network.spec.num_extras, weights.get("spec", {}).get("num_extras", 0)
    same_strides = config.get("network") == settings.network and ".py:" not in settings.network
    our_shapes, their_shapes = shapes_of(ours), shapes_of(theirs)
    fitted = {name: theirs[name] for name in ours if our_shapes[name] == their_shapes.get(name)}
    partly: dict[str, Tensor] = {}
    for name in (name for name in ours if name in theirs and name not in fitted):
        if (kernel := _in_kernel(ours[name], theirs[name])) is not None and same_strides:
            # A kernel that only gains zeros computes what it did.
            is_whole = all(map(operator.ge, our_shapes[name], their_shapes[name]))
            (fitted if is_whole else partly)[name] = kernel
        elif (columns := _before_extras(ours[name], theirs[name], *extras)) is not None:
            partly[name] = columns
    misfits = dict.fromkeys(layer(name) for name in ours if name not in fitted | partly)
    taken = {name: each for name, each in (fitted | partly).items() if layer(name) not in misfits}
    if not taken:
        raise UsageError(
            f"none of the weights of {parent} fit. Give the flags that it was run with."
        )
    in_part = dict.fromkeys(layer(name) for name in partly if name in taken)
    unused = dict.fromkeys(layer(name) for name in theirs if name not in ours)
    differing = [name for name in misfits | in_part | unused if name.startswith("encoder")]
    if settings.freeze == "encoder" and differing:
        raise UsageError(
            f"--freeze encoder needs the whole encoder of {parent}, but {', '.join(differing)} "
            "would differ. Give the network and the screen that it was run with."
        )
    network.load_state_dict(taken, strict=False)
    layers = dict.fromkeys(layer(name) for name in ours if name in taken)
    say(f"Starting from the weights of {parent} for {', '.join(layers)}.")
    if in_part:
        say(f"Of these, only the columns that fit are taken: {', '.join(in_part)}.")
    if misfits:
        say(f"These did not fit, and start afresh: {', '.join(misfits)}.")
    if unused:
        say(f"These of its layers have no place here: {', '.join(unused)}.")


def _in_kernel(ours: Tensor, theirs: Tensor) -> Tensor | None:
    """A convolution's weights, in a kernel that another screen has widened otherwise."""
    if not (ours.ndim == theirs.ndim == 4 and ours.shape[:2] == theirs.shape[:2]):
        return None
    rows, columns = (ours.shape[axis] - theirs.shape[axis] for axis in (2, 3))
    return functional.pad(theirs, (0, columns, 0, rows))


def _before_extras(
    ours: Tensor, theirs: Tensor, our_extras: int, their_extras: int
) -> Tensor | None:
    """Their weights for the encoder's features, and ours for the extras that follow those."""
    if ours.ndim != theirs.ndim:
        return None
    axes = [axis for axis in range(ours.ndim) if ours.shape[axis] != theirs.shape[axis]]
    features = ours.shape[axes[0]] - our_extras
    if len(axes) > 1 or features < 1 or features != theirs.shape[axes[0]] - their_extras:
        return None
    mixed = ours.clone()
    mixed.narrow(axes[0], 0, features).copy_(theirs.narrow(axes[0], 0, features))
    return mixed


def freeze_encoder(network: Any) -> None:
    if not isinstance(getattr(network, "encoder", None), nn.Module):
        raise UsageError("--freeze encoder needs a network with a module named `encoder`.")
    network.encoder.requires_grad_(False)
    network.encoder.register_forward_pre_hook(_in_eval_mode)


def _in_eval_mode(encoder: nn.Module, _: Any) -> None:
    """Or BatchNorm's statistics would still move."""
    if encoder.training:
        encoder.eval()
