"""From a run folder to the network that was trained, running only code that the user has named."""

import contextlib
import os
from collections.abc import Iterator
from pathlib import Path
from types import ModuleType
from typing import Any

import torch

from pixelplay._agent.agent import Agent
from pixelplay._atari_names import find_rom
from pixelplay._compute.acceleration import plain_copy
from pixelplay._errors import UsageError, suggestion
from pixelplay._run import folder, source
from pixelplay._run.checkpoints import read_weights
from pixelplay._run.edits import Edits
from pixelplay._run.learner import Learner
from pixelplay._run.named_code import HELD_OUT, require_named_code, trust_named_code
from pixelplay._run.places import locate
from pixelplay._run.resolving import reading_for, without_other_games_arguments
from pixelplay._run.run import Run
from pixelplay._run.weights import OtherNetworkError, restore_statistics, unpack_weights
from pixelplay._settings.common import GameSettings, TrainingSettings, shapes_input
from pixelplay._settings.fields import FAMILIES, declared, recorded
from pixelplay._settings.files import parse_mapping, read_mapping
from pixelplay._settings.layers import Values, describe_chosen, from_python, make_settings, over
from pixelplay._settings.migration import from_architecture, migrated, saved_texts
from pixelplay._settings.presets import TRAINING_SCRIPTS
from pixelplay._system import user_code
from pixelplay._system.console import warn
from pixelplay._system.devices import choose_device, seeded_rngs

_CPU = torch.device("cpu")


def load(
    run: str | os.PathLike[str],
    checkpoint: str | int = "latest",
    device: str | torch.device = "cpu",
    *,
    script: str | os.PathLike[str] | None = None,
    **overrides: Any,
) -> Agent:
    """The agent of a run, a pack, `pretrained:NAME` or `hf://OWNER/NAME`.

    `checkpoint` is `latest`, `best` or a step.
    `script`, `network="FILE.py:NAME"` and `env` name the run's own code, if it has moved or has
    never been named on this machine. Other settings of the game override the run's protocol.
    """
    path, where = locate(run), choose_device(str(device))
    meta = folder.read_meta(path)
    allowed = [*declared(GameSettings), "network"]
    for name in (name for name in overrides if name not in allowed):
        raise UsageError(f"load() cannot change {name!r}.{suggestion(name, allowed)}")
    asked = from_python(TrainingSettings, overrides)
    weights = read_weights(path, str(checkpoint), warn)
    own = Path(script).expanduser().resolve() if script else source.own_script(meta)
    if script:
        user_code.trust(str(own))

    config = path / folder.CONFIG
    if "architecture" in weights and not script:
        name, texts = from_architecture(
            weights["architecture"], read_mapping(config), meta["script"]
        )
        module = source.import_script(source.find_script(name))
        texts = {key: texts[key] for key in texts.keys() & declared(module.Settings)}
    else:
        module = _import_script(path, meta, own)
        texts = saved_texts(config, declared(module.Settings))
    as_trained = parse_mapping(texts, module.Settings, config)
    settings = _settings(path, module.Settings, as_trained, asked)
    try:
        network = _rebuilt(path, meta, module, settings, weights)
    except OtherNetworkError as error:
        raise UsageError(
            f"{error} The code that trained it is kept in {path / 'source'}: name it with "
            "--script or --network."
        ) from None
    restore_statistics(settings, weights)
    return Agent(plain_copy(network, where), settings, weights["step"], as_trained)


def protocol_of(run: Path, **overrides: Any) -> GameSettings:
    """A run's game and protocol alone, for which none of its weights or scripts are needed."""
    folder.read_meta(run)
    texts = read_mapping(run / folder.CONFIG)
    texts = {key: texts[key] for key in texts.keys() & declared(GameSettings)}
    saved = parse_mapping(texts, GameSettings, run / folder.CONFIG)
    return _settings(run, GameSettings, saved, overrides)


def _import_script(path: Path, meta: dict[str, Any], own: Path | None) -> ModuleType:
    if own is None:
        name = Path(
            source.recorded_source(meta).get("script", {}).get("file") or meta["script"]
        ).stem
        if name not in TRAINING_SCRIPTS:
            raise UsageError(f"{path} is a run of {name}.py. Give that file's path with --script.")
        return source.import_script(source.find_script(name))
    if not own.is_file():
        raise UsageError(
            f"there is no script {own}. Give its path with --script; {path / 'source'} has a copy."
        )
    user_code.require_trusted(str(own), path, "script")
    return source.import_script(own)


def _rebuilt(
    path: Path, meta: dict[str, Any], module: ModuleType, settings: Any, weights: dict[str, Any]
) -> Any:
    file = Path(str(module.__file__))
    with seeded_rngs(0, _CPU):
        try:
            module.train(settings, _Rebuilding(meta["script"], settings))
        except _Built as built:
            network = built.learner.network
        else:
            raise UsageError(f"the `train` of {file} never called run.start.")
    edits = Edits(path, meta, source.Source(file, recorded(settings)).record())
    edited = edits.sentences() if edits.users or edits.knows_imports else []
    try:
        unpack_weights(network, weights)
    except OtherNetworkError as error:
        raise OtherNetworkError(" ".join([str(error), *edited])) from None
    for sentence in edited:
        warn(f"{sentence} Its test outputs are the same, but it may act differently.")
    return network


def _settings(path: Path, kind: type[GameSettings], saved: Values, asked: Values) -> Any:
    """What was asked for, over the run's own settings, over the defaults of the game's family."""
    known = declared(kind)
    saved = migrated(saved, known)
    saved = {name: value for name, value in saved.items() if not known[name].rules.launch}
    saved = without_other_games_arguments(saved, asked)
    require_named_code({k: v for k, v in saved.items() if k not in HELD_OUT}, asked, path)
    game = describe_chosen(kind, saved | over(saved, asked))
    game = game.read_as(reading_for(saved, asked))
    trust_named_code(asked, game.name)
    if not game.answers_to(saved.get("env", game.name)):
        # Another game keeps its own rules, and is shown to the network in the run's way.
        protocol = {name for name in declared(GameSettings) if not shapes_input(name, saved)}
        roms = find_rom(game.name), find_rom(saved["env"])
        if roms[0] and roms[1] and roms[0].id == roms[1].id:  # only its sticky actions differ
            protocol -= {"game_mode", "difficulty"}
        saved = {
            name: value
            for name, value in saved.items()
            if name not in protocol and game.family in (known[name].rules.families or FAMILIES)
        }
    for name in ("reward_scale", "reward_clip"):
        if saved.get("last_reward") and asked.get(name, saved[name]) != saved[name]:
            warn(f"{known[name].flag} changes the last reward, which is an input of this network.")
    here = {"device": "cpu", "game_processes": 0} if "device" in known else {}
    return make_settings(kind, game, asked | here, saved, presets=None)


class _Built(BaseException):
    def __init__(self, learner: Learner) -> None:
        self.learner = learner


class _Rebuilding(Run):
    """Lets a script build all that it would train, and stops it there."""

    def accelerate(self, network: Any) -> Any:
        return network

    @contextlib.contextmanager
    def start(self, learner: Learner) -> Iterator[None]:
        raise _Built(learner)
        yield
