"""From a run folder to the network that was trained, running only code that the user has named."""

import contextlib
import os
from collections.abc import Iterator
from pathlib import Path
from types import ModuleType
from typing import Any

import torch

from pixelplay import scripts
from pixelplay._agent.agent import Agent
from pixelplay._atari_names import find_rom
from pixelplay._compute.acceleration import plain_copy
from pixelplay._errors import UsageError, suggestion
from pixelplay._run import folder, source
from pixelplay._run.checkpoints import read_weights
from pixelplay._run.edits import Edits
from pixelplay._run.learner import Learner
from pixelplay._run.resolving import reading_for, require_named_code, trust_named_code
from pixelplay._run.run import Run
from pixelplay._run.weights import OtherNetworkError, restore_statistics, unpack_weights
from pixelplay._settings.common import GameSettings, TrainingSettings
from pixelplay._settings.fields import FAMILIES, declared, recorded
from pixelplay._settings.files import parse_mapping, read_mapping
from pixelplay._settings.layers import Values, from_python, instantiate
from pixelplay._settings.migration import migrated, saved_texts
from pixelplay._settings.presets import TRAINING_SCRIPTS
from pixelplay._system import user_code
from pixelplay._system.console import warn
from pixelplay._system.devices import choose_device, own_draws

_CPU = torch.device("cpu")
_RELEASED_CLASSES = ("QNetwork", "ActorCritic", "OptionCritic")


def load(
    run: str | os.PathLike[str],
    checkpoint: str | int = "latest",
    device: str | torch.device = "cpu",
    *,
    script: str | os.PathLike[str] | None = None,
    **overrides: Any,
) -> Agent:
    """The agent of a run folder, with the weights of `latest`, `best` or a step.

    `script`, `network="FILE.py:NAME"` and `env` name the run's own code, if it has moved or has
    never been named on this machine. Other settings of the game override the run's protocol.
    """
    path, where = Path(run).expanduser(), choose_device(str(device))
    meta = folder.read_meta(path)
    allowed = [*declared(GameSettings), "network"]
    for name in (name for name in overrides if name not in allowed):
        raise UsageError(f"load() cannot change {name!r}.{suggestion(name, allowed)}")
    asked = from_python(TrainingSettings, overrides)
    weights = read_weights(path, str(checkpoint), warn)
    own = Path(script).expanduser().resolve() if script else source.own_script(meta)
    if script:
        user_code.trust(str(own))

    found = None
    if (
        not script
        and "architecture" in weights
        and weights.get("class", "QNetwork") in _RELEASED_CLASSES
    ):
        with contextlib.suppress(*[OtherNetworkError] if own else []):
            found = _from_architecture(path, meta, weights, asked)
    if found is None:
        module = _import_script(path, meta, own)
        try:
            found = _from_script(path, meta, module, weights, asked)
        except OtherNetworkError as error:
            raise UsageError(
                f"{error} The code that trained it is kept in {path / 'source'}: name it with "
                "--script or --network."
            ) from None
    network, settings = found
    restore_statistics(settings, weights)
    return Agent(plain_copy(network, where), settings, weights["step"])


def protocol_of(run: Path, **overrides: Any) -> GameSettings:
    """A run's game and protocol alone, for which none of its weights or scripts are needed."""
    folder.read_meta(run)
    return _settings(run, GameSettings, overrides, strict=False)


def _from_architecture(
    path: Path, meta: dict[str, Any], weights: dict[str, Any], asked: Values
) -> tuple[Any, Any]:
    """The first release described its networks, so that none of the user's code is needed."""
    ours = meta["script"] in TRAINING_SCRIPTS
    kind = getattr(scripts, meta["script"]).Settings if ours else TrainingSettings
    settings = _settings(path, kind, asked, strict=False)
    if (epsilon := read_mapping(path / folder.CONFIG).get("eval_epsilon")) and not ours:
        settings.eval_epsilon = float(epsilon)
    # The file is named by the settings, which have been checked, and never by the checkpoint.
    shape = scripts.released.Architecture(**weights["architecture"] | {"network": settings.network})
    with own_draws(0, _CPU):
        network = scripts.released.plain_network(scripts.envs.spec(settings), shape)
    unpack_weights(network, weights)
    return network, settings


def _import_script(path: Path, meta: dict[str, Any], own: Path | None) -> ModuleType:
    if own is None:
        name = Path(
            source.recorded_source(meta).get("script", {}).get("file") or meta["script"]
        ).stem
        if name not in TRAINING_SCRIPTS:
            raise UsageError(f"{path} is a run of {name}.py. Give that file's path with --script.")
        return getattr(scripts, name)
    if not own.is_file():
        raise UsageError(
            f"there is no script {own}. Give its path with --script; {path / 'source'} has a copy."
        )
    user_code.require_trusted(str(own), path, "script")
    return source.import_script(own)


def _from_script(
    path: Path, meta: dict[str, Any], module: ModuleType, weights: dict[str, Any], asked: Values
) -> tuple[Any, Any]:
    file = Path(str(module.__file__))
    settings = _settings(path, module.Settings, asked, strict=True)
    with own_draws(0, _CPU):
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
    return network, settings


def _settings(path: Path, kind: type[GameSettings], asked: Values, strict: bool) -> Any:
    """What was asked for, over the run's own settings, over the defaults of the game's family."""
    known, config = declared(kind), path / folder.CONFIG
    texts = {k: text for k, text in saved_texts(config, known).items() if strict or k in known}
    saved = migrated(parse_mapping(texts, kind, config), known)
    saved = {name: value for name, value in saved.items() if not known[name].rules.launch}
    require_named_code(saved, asked, path)
    game = kind.describe_game((saved | asked).get("env", known["env"].default))
    game = game.read_as(reading_for(saved, asked))
    trust_named_code(asked, game)
    if not game.answers_to(saved.get("env", game.name)):
        # Another game keeps its own rules, and is shown to the network in the run's way.
        protocol = declared(GameSettings).keys() - {"frame_skip"}
        roms = find_rom(game.name), find_rom(saved["env"])
        if roms[0] and roms[1] and roms[0].id == roms[1].id:  # only its sticky actions differ
            protocol -= {"game_mode", "difficulty"}
        saved = {
            name: value
            for name, value in saved.items()
            if (known[name].rules.fixed or name not in protocol)
            and game.family in (known[name].rules.families or FAMILIES)
        }
    here = {"device": "cpu", "game_processes": 0} if "device" in known else {}
    return instantiate(kind, game, [saved, asked, here])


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
