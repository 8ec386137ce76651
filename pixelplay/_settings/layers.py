"""From a command line to a training script's settings.

Later layers win: script, game family, preset, the saved run, each --config file, flags.
"""

import secrets
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any, TypeVar

from pixelplay._errors import UsageError
from pixelplay._games.base import GameInfo
from pixelplay._games.trust import require_trusted, trust
from pixelplay._run import folder
from pixelplay._run.console import warn
from pixelplay._settings.common import FAMILIES, TrainingSettings
from pixelplay._settings.fields import declared, plain
from pixelplay._settings.files import read_settings
from pixelplay._settings.presets import canonical_preset, read_preset

Values = dict[str, Any]
AnySettings = TypeVar("AnySettings")
Training = TypeVar("Training", bound=TrainingSettings)


def merge(settings_class: type, layers: Iterable[Values]) -> Values:
    known = declared(settings_class)
    merged: Values = {}
    for layer in layers:
        for name in layer:
            rules = known[name].rules
            if rules.replaces and layer[name] is not None:
                merged[rules.replaces] = None
            if rules.resets and layer[name] != merged.get(name, layer[name]):
                merged[rules.resets] = None
        merged |= layer
    return merged


def instantiate(
    settings_class: type[AnySettings], game: GameInfo, layers: Iterable[Values]
) -> AnySettings:
    """Settings for `game`: its family's defaults under the given layers."""
    known = declared(settings_class)
    family_defaults = {name: value for name, value in game.defaults.items() if name in known}
    defaults = {name: entry.default for name, entry in known.items()}
    values = merge(settings_class, [defaults | family_defaults, *layers, {"env": game.name}])
    for name, value in values.items():
        entry = known[name]
        if game.family not in (entry.rules.families or FAMILIES) and value != entry.default:
            raise UsageError(
                f"{entry.flag} does not apply to {game.name}, only to these game families: "
                f"{', '.join(entry.rules.families)}. Leave it out, of --config files too."
            )
    return settings_class(**values)


def read_config_files(settings_class: type, paths: list[str], flags: Values) -> Values:
    """What the user asked for: the --config files in turn, then the flags."""
    layers = []
    for path in map(Path, paths):
        layer = read_settings(path, settings_class)
        if _is_from_a_run(path, layer, settings_class):
            layer = _without_launch(layer, settings_class)
            if "env" not in flags:
                require_trusted(layer.get("env", ""), path)
            if flags.get("preset", layer.get("preset")) != layer.get("preset"):
                warn(f"the settings in {path} win over those of --preset. Use plain flags.")
        layers.append(layer)
    return merge(settings_class, [*layers, flags])


def _is_from_a_run(path: Path, layer: Values, settings_class: type) -> bool:
    """And so, perhaps, someone else's: it lies in a run folder, or is a copy of a config.yaml."""
    above = {*path.absolute().parents, *path.resolve().parents}
    return any(map(folder.holds_run, above)) or 2 * len(layer) > len(declared(settings_class))


def _without_launch(values: Values, settings_class: type) -> Values:
    """No run records these, and one that was added, such as `log_file`, could write anywhere."""
    known = declared(settings_class)
    return {name: value for name, value in values.items() if not known[name].rules.launch}


def idle_flags(settings: Any, flags: Values) -> list[str]:
    """A sentence for each of the flags that does nothing beside the other settings."""
    known, sentences = declared(type(settings)), []
    for entry in (entry for name, entry in known.items() if name in flags):
        needs, rival = entry.rules.needs, entry.rules.replaces
        if needs and not needs[1](settings):
            sentences.append(f"{entry.flag} does nothing without {needs[0]}.")
        if rival and rival.endswith("_episodes") and getattr(settings, rival):
            sentences.append(f"{entry.flag} does nothing beside {known[rival].flag}.")
    return sentences


def folder_to_resume(asked: Values) -> Path | None:
    """The run folder that this launch reads, if any."""
    resume, run_dir = asked.get("resume"), asked.get("run_dir")
    if asked.get("resume_if_exists"):
        if not (named := resume or run_dir):
            raise UsageError("--resume-if-exists needs a named folder: add --run-dir DIR.")
        path = Path(named).expanduser()
        return path if folder.holds_run(path) else None
    if resume is None and asked.get("checkpoint"):
        raise UsageError("--checkpoint needs --resume DIR, the run that holds it.")
    return None if resume is None else Path(resume).expanduser()


def resolve(
    script: str,
    settings_class: type[Training],
    asked: Values,
    describe: Callable[[str], GameInfo],
) -> Training:
    """The full settings of a launch. `resume` is set only if there is a run to read."""
    known = declared(settings_class)
    source = folder_to_resume(asked)
    target = asked.get("run_dir") or asked.get("resume")
    saved = _read_saved(script, settings_class, source, asked) if source else {}
    if asked.get("preset"):
        asked = asked | {"preset": canonical_preset(script, asked["preset"])}

    chosen = saved | asked
    if not chosen.get("env", "unset").strip():
        raise UsageError("env is empty. Name a game, such as Pong, doom:basic or flappy.")
    game = describe(chosen.get("env", known["env"].default))
    if "env" in asked:
        trust(game.name)
    if source and asked.get("checkpoint"):
        saved = _for_new_run(settings_class, saved, asked, source)
    elif source:
        _check_resumable(settings_class, saved, asked, source, game)

    preset = chosen.get("preset") and canonical_preset(script, chosen["preset"])
    # A saved run is whole. What a preset has gained since it was made must not reach it.
    recipe = {}
    if preset and (source is None or asked.get("checkpoint")):
        recipe = read_preset(script, preset, settings_class, game.family)
    launch = {"resume": source and str(source), "run_dir": target}
    settings = instantiate(settings_class, game, [recipe, saved, asked, launch])
    if settings.seed is None:
        settings.seed = secrets.randbelow(2**31)
    for name, entry in known.items():
        if entry.rules.horizon and getattr(settings, name) is None:
            setattr(settings, name, settings.steps)
    return settings


def _read_saved(script: str, settings_class: type, source: Path, asked: Values) -> Values:
    written_by = folder.read_meta(source)["script"]
    if written_by != script:
        raise UsageError(f"{source} is a run of {written_by}.py; resume it with that script.")
    saved = read_settings(source / folder.CONFIG, settings_class)
    if "env" not in saved:
        raise UsageError(f"{source / folder.CONFIG} names no env, so it is not a run's settings.")
    if "env" not in asked:
        require_trusted(saved["env"], source)
    return _without_launch(saved, settings_class)


def _same_folder(source: Path, asked: Values) -> bool:
    return Path(asked.get("run_dir") or source).expanduser().resolve() == source.resolve()


def _for_new_run(settings_class: type, saved: Values, asked: Values, source: Path) -> Values:
    if _same_folder(source, asked):
        raise UsageError("--checkpoint starts a new run from those weights: add --run-dir NEW.")
    if asked.get("preset", saved.get("preset")) != saved.get("preset"):
        raise UsageError(f"--preset cannot apply over the settings of {source}; use plain flags.")
    # Schedules that spanned the old run span the new one.
    known = declared(settings_class)
    return {
        name: value
        for name, value in saved.items()
        if not (known[name].rules.horizon and value == saved.get("steps"))
    }


def _check_resumable(
    settings_class: type, saved: Values, asked: Values, source: Path, game: GameInfo
) -> None:
    if not _same_folder(source, asked):
        raise UsageError(
            "--resume carries on in its own folder. Leave out --run-dir, or add "
            "--checkpoint latest to start a new run there from the weights."
        )
    for name, entry in declared(settings_class).items():
        if not entry.rules.fixed or name not in asked or name not in saved:
            continue
        same = game.answers_to(saved[name]) if name == "env" else asked[name] == saved[name]
        if not same:
            raise UsageError(
                f"{entry.flag} cannot change on resume: {source} has {plain(saved[name])}, "
                f"not {plain(asked[name])}. Leave it out, or start a new run."
            )
