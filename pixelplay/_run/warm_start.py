"""Starting a run from another's weights, and keeping a part of them still."""

from pathlib import Path
from typing import Any

from torch import nn

from pixelplay._errors import UsageError
from pixelplay._run import folder
from pixelplay._run.checkpoints import read_weights
from pixelplay._run.weights import shapes_of, unpack_weights
from pixelplay._settings.common import TrainingSettings
from pixelplay._settings.files import read_mapping
from pixelplay._system.console import say, warn

# What an encoder has measured of its game, and not learned.
_STATISTICS = [
    f"encoder.{name}" for name in ("input_mean", "input_gain", "input_mix", "calibrated")
]


def warm_start(network: Any, settings: TrainingSettings) -> dict[str, Any] | None:
    """Load the weights that the settings name, if any. Returns whose they were, for meta.json."""
    whole = bool(settings.resume and settings.checkpoint)
    named = settings.resume if whole else settings.init_from
    if not named:
        if settings.freeze == "encoder" and ".py:" not in settings.network:
            warn("without --init-from, --freeze encoder keeps the encoder random.")
        return None
    parent = Path(named).expanduser().resolve()
    folder.read_meta(parent)
    weights = read_weights(parent, settings.checkpoint or settings.init_checkpoint, warn)
    config, fresh = read_mapping(parent / folder.CONFIG), network.state_dict()
    statistics = {name: fresh[name].clone() for name in _STATISTICS if name in fresh}
    if whole:
        unpack_weights(network, weights)
    else:
        _load_what_fits(network, weights["network"], parent, settings)

    same_scale = str(config.get("center_input")).lower() == str(settings.center_input).lower()
    if not same_scale:
        warn(f"{parent} has another --center-input, so its weights expect other inputs.")
    same_game = settings.describe_game(settings.env).answers_to(str(config.get("env")))
    same_shapes = all(
        getattr(weights["network"].get(name), "shape", None) == tensor.shape
        for name, tensor in statistics.items()
    )
    kept = weights["network"] if same_game and same_scale and same_shapes else statistics
    network.load_state_dict({name: kept[name] for name in statistics}, strict=False)
    return {"run": str(parent), "step": weights["step"]}


def _load_what_fits(
    network: Any, saved: dict[str, Any], parent: Path, settings: TrainingSettings
) -> None:
    """A layer is taken whole or not at all."""

    def layer(name: str) -> str:
        return name.rpartition(".")[0] or name

    ours, theirs = (
        {name: shape for name, shape in shapes_of(tensors).items() if name not in _STATISTICS}
        for tensors in (network.state_dict(), saved)
    )
    misfits = dict.fromkeys(layer(name) for name in ours if ours[name] != theirs.get(name))
    taken = {name: saved[name] for name in ours if layer(name) not in misfits}
    if not taken:
        raise UsageError(
            f"none of the weights of {parent} fit. Give the flags that it was run with."
        )
    unused = dict.fromkeys(layer(name) for name in theirs if name not in ours)
    differing = [name for name in misfits | unused if name.startswith("encoder")]
    if settings.freeze == "encoder" and differing:
        raise UsageError(
            f"--freeze encoder needs the whole encoder of {parent}, but {', '.join(differing)} "
            "would differ. Give the network and the screen that it was run with."
        )
    network.load_state_dict(taken, strict=False)
    say(f"Starting from the weights of {parent} for {', '.join(dict.fromkeys(map(layer, taken)))}.")
    if misfits:
        say(f"These did not fit, and start afresh: {', '.join(misfits)}.")
    if unused:
        say(f"These of its layers have no place here: {', '.join(unused)}.")


def freeze_encoder(network: Any) -> None:
    if not isinstance(getattr(network, "encoder", None), nn.Module):
        raise UsageError("--freeze encoder needs a network with a module named `encoder`.")
    network.encoder.requires_grad_(False)
    network.encoder.register_forward_pre_hook(_in_eval_mode)


def _in_eval_mode(encoder: nn.Module, _: Any) -> None:
    """Or BatchNorm's statistics would still move."""
    if encoder.training:
        encoder.eval()
