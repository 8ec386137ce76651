"""From a command line to a training script's settings.

Later layers win: script, game family, preset, the saved run, each --config file, flags.
"""

import contextlib
import functools
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, TypeVar

from pixelplay._catalog.arguments import Arguments
from pixelplay._errors import UsageError
from pixelplay._paths import run_around
from pixelplay._run import folder
from pixelplay._run.named_code import require_named_code, trust_named_code
from pixelplay._run.places import is_published, lasting_name, locate
from pixelplay._run.source import own_script
from pixelplay._settings.common import GameSettings, TrainingSettings
from pixelplay._settings.fields import FAMILIES, declared, plain
from pixelplay._settings.files import read_settings
from pixelplay._settings.layers import Values, describe_chosen, make_settings, merge, over
from pixelplay._settings.migration import is_as_saved, migrated, read_saved, saved_texts
from pixelplay._settings.presets import (
    OPTIMIZER_BOUND,
    canonical_preset,
    default_preset,
    presets_of,
    value_for_optimizer,
)
from pixelplay._system.console import warn
from pixelplay._system.user_code import names_code
from pixelplay._types import GameInfo, same_game

Training = TypeVar("Training", bound=TrainingSettings)
_STRONG_L2 = 0.01


def read_config_files(settings_class: type, paths: list[str], flags: Values) -> list[Values]:
    """A layer for each --config file."""
    layers = []
    for path in map(Path, paths):
        layer = read_settings(path, settings_class)
        in_a_run = run_around(path)
        if in_a_run or is_complete(layer, settings_class):  # so, perhaps, someone else's
            require_named_code(layer, flags, path)
            if is_as_saved(layer, declared(settings_class)):
                layer = migrated(layer, declared(settings_class))
            if flags.get("preset", layer.get("preset")) != layer.get("preset"):
                warn(f"the settings in {path} win over those of --preset. Use plain flags.")
        layers.append(_without_launch(layer, settings_class, path) if in_a_run else layer)
    return layers


def is_complete(layer: Values, settings_class: type) -> bool:
    """As a config.yaml or the output of --print-config is, which name what nobody chose."""
    return 2 * len(layer) > len(declared(settings_class))


def _without_launch(values: Values, settings_class: type, source: Path) -> Values:
    """No run records these, and one that was added, such as `log_file`, could write anywhere."""
    known = declared(settings_class)
    if dropped := [name for name in values if known[name].rules.launch]:
        warn(f"a run folder cannot set {', '.join(dropped)}, as {source} does. Give flags instead.")
    return {name: value for name, value in values.items() if name not in dropped}


def flag_warnings(
    settings: Any, flags: Values, files: list[Values], presets: str, game: GameInfo
) -> list[str]:
    """A sentence for each setting that was chosen, and does nothing or harm beside the others."""
    kind = type(settings)
    known, chosen, sentences = declared(kind), set(flags), []
    for layer in files:
        if is_complete(layer, kind):
            basis = {k: layer[k] for k in ("steps", "optimizer", "lstm") if k in layer}
            usual = make_settings(kind, game, basis | {"preset": settings.preset}, presets=presets)
            layer = {name: value for name, value in layer.items() if value != getattr(usual, name)}
        chosen |= layer.keys()
    for entry in (entry for name, entry in known.items() if name in chosen):
        needs, rival = entry.rules.needs, entry.rules.replaces
        if needs and not needs[1](settings):
            but = f", but for turning {known[rival].flag} off" if rival in known else ""
            sentences.append(f"{entry.flag} does nothing without {needs[0]}{but}.")
        if rival and rival.endswith("_episodes") and getattr(settings, rival):
            sentences.append(f"{entry.flag} does nothing beside {known[rival].flag}.")
    if "optimizer" in chosen and settings.optimizer == "adamw" and not settings.weight_decay:
        sentences.append("--optimizer adamw is plain Adam without a --weight-decay.")
    is_penalty = "weight_decay" in chosen and settings.optimizer not in ("adamw", "soap")
    if is_penalty and settings.weight_decay > _STRONG_L2:
        sentences.append(
            f"--weight-decay {settings.weight_decay:g} is an L2 penalty under --optimizer "
            f"{settings.optimizer}, and can drown the loss. adamw and soap decouple it."
        )
    return sentences


def folder_to_resume(asked: Values) -> Path | None:
    """The run folder that this launch reads, if any."""
    resume, run_dir = asked.get("resume"), asked.get("run_dir")
    # One that is only started from must be there, or a typing mistake would train from scratch.
    started_from = resume and (
        asked.get("checkpoint") or not _same_folder(Path(resume).expanduser(), asked)
    )
    if asked.get("resume_if_exists") and not started_from:
        if not (named := resume or run_dir):
            raise UsageError("--resume-if-exists needs a named folder: add --run-dir DIR.")
        path = Path(named).expanduser()
        return path if folder.holds_run(path) else None
    if resume is None and asked.get("checkpoint"):
        raise UsageError(
            "--checkpoint needs --resume DIR or --init-from DIR, the run that holds it."
        )
    return None if resume is None else locate(resume)


def _has_branched(asked: Values) -> bool:
    """Whether an earlier launch of this command began the new run that it asks for."""
    if not all(map(asked.get, ("resume_if_exists", "resume", "checkpoint", "run_dir"))):
        return False
    source, branch = locate(asked["resume"]), Path(asked["run_dir"]).expanduser()
    if _same_folder(source, asked) or not folder.holds_run(branch):
        return False
    parent = folder.read_meta(branch).get("parent", {}).get("run", str(source.resolve()))
    if parent != str(source.resolve()):
        raise UsageError(f"{branch} was started from {parent}, and not from {source}.")
    return True


def resolve(
    script: str,
    settings_class: type[Training],
    files: Sequence[Values],
    flags: Values,
) -> tuple[Training, GameInfo]:
    """The full settings of a launch. `resume` is set only if there is a run to read."""
    presets = presets_of(script, settings_class)
    asked = merge(settings_class, [*files, flags])
    if is_published(asked.get("run_dir") or ""):
        raise UsageError(
            "--run-dir names a folder to write. To start from an agent, use --init-from."
        )
    if asked.get("init_from"):
        asked["init_from"] = lasting_name(asked["init_from"])
        if "checkpoint" in asked and not asked.get("resume"):
            asked["init_checkpoint"] = asked.pop("checkpoint")
    if _has_branched(asked):
        del asked["resume"], asked["checkpoint"]
    source = folder_to_resume(asked)
    target = asked.get("run_dir") or asked.get("resume")
    saved = _read_saved(script, settings_class, source, asked) if source else {}
    if asked.get("preset"):
        asked["preset"] = canonical_preset(presets, asked["preset"])

    chosen = saved | over(saved, asked)
    if not chosen.get("env", "unset").strip():
        raise UsageError("env is empty. Name a game, such as Pong, doom:basic or flappy.")
    describe = settings_class.describe_game
    game = describe_chosen(settings_class, chosen)
    game = game.read_as(reading_for(saved, asked))
    trust_named_code(asked, game.name)
    if source and asked.get("checkpoint"):
        saved = _for_new_run(settings_class, saved, asked, source)
        saved = _for_game(saved, game, describe)
    elif source:
        _check_resumable(settings_class, saved, asked, source, game)

    if preset := chosen.get("preset", default_preset(presets, game.family)):
        preset = canonical_preset(presets, preset)
        usual = functools.partial(value_for_optimizer, presets, preset, settings_class, game.family)
        for key in OPTIMIZER_BOUND:
            last = next((each for each in (flags, *reversed(files), saved) if key in each), flags)
            # A value that was only written down with the rest was not the user's choice.
            if (
                last is not flags
                and "optimizer" in last
                and last[key] == usual(key, last["optimizer"])
            ):
                asked[key] = usual(key, chosen["optimizer"])
    asked |= {"resume": source and str(source), "run_dir": target}
    # A saved run is whole. What a preset has gained since it was made must not reach it.
    is_new = source is None or asked.get("checkpoint")
    settings = make_settings(
        settings_class, game, asked, saved, presets=presets if is_new else None
    )
    return settings, game


def reading_for(saved: Values, asked: Values) -> str | None:
    """A run keeps the way in which its game was read, unless another is named."""
    reading = asked.get("observation", "auto")
    return saved.get("observation") if reading == "auto" else reading


def without_other_games_arguments(saved: Values, asked: Values) -> Values:
    """They are of the run's own game. Other ones may give that game another time limit."""
    if "env" in asked and not same_game(asked["env"], saved.get("env", "")):
        return saved | {"env_kwargs": Arguments()}
    if over(saved, asked).get("env_kwargs", saved.get("env_kwargs")) != saved.get("env_kwargs"):
        return {name: value for name, value in saved.items() if name != "max_episode_frames"}
    return saved


def _read_saved(script: str, settings_class: type, source: Path, asked: Values) -> Values:
    meta = folder.read_meta(source)
    written_by, file = meta["script"], own_script(meta)
    known = declared(settings_class)
    if file and saved_texts(source / folder.CONFIG, known).keys() - known.keys():
        raise UsageError(f"{source} has settings that this script lacks. It is a run of {file}.")
    if written_by != script:
        raise UsageError(f"{source} is a run of {written_by}.py; resume it with that script.")
    saved = read_saved(source / folder.CONFIG, settings_class)
    if "env" not in saved:
        raise UsageError(f"{source / folder.CONFIG} names no env, so it is not a run's settings.")
    if meta.get("pack") and not asked.get("checkpoint"):
        raise UsageError(
            f"{asked.get('resume', source)} is a pack, which has only weights. Start a new run "
            "from it with --init-from, or add --checkpoint latest --run-dir NEW."
        )
    if asked.get("checkpoint"):
        saved = without_other_games_arguments(saved, asked)
    require_named_code(saved, asked, source)
    return _without_launch(saved, settings_class, source / folder.CONFIG)


def _for_game(saved: Values, game: GameInfo, describe: Callable[[str], GameInfo]) -> Values:
    """Another game has its own protocol, except where the old run departed from its game's."""
    if game.answers_to(saved["env"]):
        return saved
    old = None
    if not names_code(saved["env"]):
        with contextlib.suppress(UsageError):
            old = describe(saved["env"])
    kept = dict(saved)
    for name, entry in declared(GameSettings).items():
        if game.family not in (entry.rules.families or FAMILIES):
            kept.pop(name, None)
        elif not entry.rules.fixed:  # the others shape the network
            alike = old is not None and old.family == game.family
            if not (old and alike) or saved.get(name) == old.defaults.get(name, entry.default):
                kept.pop(name, None)
    return kept


def _same_folder(source: Path, asked: Values) -> bool:
    return Path(asked.get("run_dir") or source).expanduser().resolve() == source.resolve()


def _for_new_run(settings_class: type, saved: Values, asked: Values, source: Path) -> Values:
    if asked.get("init_from"):
        raise UsageError("--init-from and --resume with --checkpoint both give the first weights.")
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
        and name not in ("init_from", "init_checkpoint")
    }


def is_unchanged(name: str, now: Any, saved: Any) -> bool:
    """Of a setting, whose files may have moved."""
    if name == "env":
        return same_game(now, saved)
    if name == "network" and names_code(saved):  # its outputs are checked
        return now.rpartition(":")[2] == saved.rpartition(":")[2]
    if name == "wrapper":
        now, saved = ([call.split(".py:", 1)[-1] for call in calls] for calls in (now, saved))
    return now == saved


def _check_resumable(
    settings_class: type, saved: Values, asked: Values, source: Path, game: GameInfo
) -> None:
    if not _same_folder(source, asked):
        raise UsageError(
            "--resume carries on in its own folder. Leave out --run-dir, or add "
            "--checkpoint latest to start a new run there from the weights."
        )
    if saved.get("normalize_rewards"):  # which other flags turn off too
        stays_on = merge(settings_class, [saved, asked])["normalize_rewards"]
        asked = asked | {"normalize_rewards": bool(stays_on)}
    for name, entry in declared(settings_class).items():
        if not entry.rules.fixed or name not in asked or name not in saved:
            continue
        same = is_unchanged(
            name, game.name if name == "env" else over(saved, asked)[name], saved[name]
        )
        if not same and (name, asked[name]) != ("observation", "auto"):
            raise UsageError(
                f"{entry.flag} cannot change on resume: {source} has {plain(saved[name])}, "
                f"not {plain(asked[name])}. Leave it out, or start a new run."
            )
