"""A pack: a small folder with one checkpoint's weights, which tests and loads as its run does."""

import os
import re
import shutil
import tempfile
from pathlib import Path
from typing import Any

import yaml

from pixelplay._agent import model_card
from pixelplay._agent.agent import Agent
from pixelplay._catalog import doom_config
from pixelplay._catalog.game_name import IN_MEMORY
from pixelplay._errors import UsageError
from pixelplay._paths import nearest_existing, refuse_a_runs_own
from pixelplay._play.recording import record_episode
from pixelplay._run import folder, source
from pixelplay._run.checkpoints import PACKED, read_weights
from pixelplay._run.edits import Edits
from pixelplay._run.resolving import is_unchanged
from pixelplay._run.tables import Table, read_rows
from pixelplay._run.tensor_files import write_tensors
from pixelplay._settings.common import GameSettings
from pixelplay._settings.fields import declared, recorded
from pixelplay._settings.files import PACKED_CODE, parse_mapping, read_mapping
from pixelplay._system.console import say, warn

_OF_THIS_MACHINE: dict[str, Any] = {
    "init_from": None,
    "eval_env": [],
    "eval_env_kwargs": {},
    "device": "auto",
}


def require_room(target: Path) -> None:
    refuse_a_runs_own(target)
    if target.exists() and not (target.is_dir() and not any(target.iterdir())):
        raise UsageError(f"{target} is not empty. Choose a new or empty folder for --pack.")
    nearest = nearest_existing(target)
    if not (nearest.is_dir() and os.access(nearest, os.W_OK)):
        raise UsageError(f"cannot write to {target}. Choose another --pack.")


def require_packable(agent: Agent, run: Path) -> None:
    if agent.settings.env.startswith(IN_MEMORY):
        raise UsageError("a pack needs its game in a file: add --env FILE.py:NAME.")
    known, config = declared(GameSettings), run / folder.CONFIG
    texts = {name: text for name, text in read_mapping(config).items() if name in known}
    for name, trained in parse_mapping(texts, GameSettings, config).items():
        if not is_unchanged(name, getattr(agent.settings, name), trained):
            raise UsageError(
                f"a pack has the game that its agent trained on, and {known[name].flag} differs. "
                "Leave it out."
            )


def write_pack(
    target: Path,
    run: Path,
    checkpoint: str,
    agent: Agent,
    report: dict[str, Any],
    script: Path | None,
) -> None:
    """`agent` is the run's, as it was loaded, and `report` is of its play. `script` is the user's.

    The folder appears only once it is whole.
    """
    target.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=target.parent, prefix=".pack-") as scratch:
        pack, meta = Path(scratch, "pack"), folder.read_meta(run)
        (pack / folder.CHECKPOINTS).mkdir(parents=True)
        weights = read_weights(run, checkpoint, warn)
        if weights["step"] != agent.step:
            raise UsageError(f"{run} has trained on meanwhile. Give --checkpoint a kept step.")
        write_tensors(pack / folder.CHECKPOINTS / PACKED, weights)

        config = recorded(agent.settings) | _OF_THIS_MACHINE
        code, moved = _copy_code(
            pack, script or source.own_script(meta), config, type(agent.settings)
        )
        config |= {name: _moved(config[name], moved) for name in ("env", "network", "wrapper")}
        text = yaml.safe_dump(config, sort_keys=False, allow_unicode=True)
        (pack / folder.CONFIG).write_text(text, encoding="utf-8")
        kept = {
            name: meta[name] for name in ("format", "script", "game", "versions") if name in meta
        }
        counts = {"step": agent.step, "finished": True, "pack": True}
        folder.write_json(pack / folder.META, kept | counts | {"source": code})
        _copy_evaluations(run, pack, agent.step)

        has_video = _record(agent, pack / model_card.VIDEO, report)
        edited = [code[role]["file"] for role in Edits(run, meta, code).users if role in code]
        card = model_card.write(meta, agent, config, code, report, has_video, edited)
        (pack / "README.md").write_text(card, encoding="utf-8")
        pack.replace(target)
    size = sum(path.stat().st_size for path in target.rglob("*") if path.is_file())
    say(f"pack: {target}, {size / 1e6:.1f} MB")


def _copy_code(
    pack: Path, script: Path | None, config: dict[str, Any], kind: type
) -> tuple[source.Record, dict[str, str]]:
    """The user's files, under the names by which they import each other, and where each went."""
    found = source.Source(script, config, None if script else kind).record()
    code: source.Record = {}
    moved: dict[str, str] = {}

    def copy(file: Path, name: str) -> str:
        place = pack / PACKED_CODE / name
        if place.exists() and place.read_bytes() != file.read_bytes():
            raise UsageError(f"two of the run's files would both be {name} in a pack. Rename one.")
        place.parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(file, place)
        return moved.setdefault(str(file), f"{PACKED_CODE}/{name}")

    for role, entry in found.items():
        if (file := Path(entry["file"])).is_absolute():
            modules = re.sub(r"#\d+$", "", role.partition(":")[2]).split(".")
            packages = modules if file.stem == "__init__" else modules[:-1]
            place = copy(file, "/".join([*filter(None, packages), file.name]))
            code[role] = entry | {"file": place, "copy": ""}
    if config["env"].lower().endswith(".cfg"):
        home, scenario = Path(config["env"]).parent, doom_config.load_scenario(config["env"])
        for own in filter(None, (scenario.path, *scenario.files)):
            if own.is_relative_to(home):
                copy(own, own.relative_to(home).as_posix())
            elif own != scenario.game_wad:
                warn(f"{own} is outside the folder of the .cfg, and is not in the pack.")
    return code, moved


def _moved(value: Any, moved: dict[str, str]) -> Any:
    if isinstance(value, list):
        return [_moved(each, moved) for each in value]
    old = next((file for file in moved if value == file or value.startswith(f"{file}:")), None)
    return moved[old] + value.removeprefix(old) if old else value


def _copy_evaluations(run: Path, pack: Path, step: int) -> None:
    if read_rows(run / "evaluations.csv"):
        shutil.copyfile(run / "evaluations.csv", pack / "evaluations.csv")
        Table(pack / "evaluations.csv", [], step).close()


def _record(agent: Agent, path: Path, report: dict[str, Any]) -> bool:
    """The first of the episodes that were scored."""
    how = {name: report["protocol"][name] for name in ("seed", "epsilon", "greedy")}
    try:
        record_episode(path, agent.network, agent.settings, **how)
    except UsageError as problem:
        warn(f"the pack has no video: {problem}")
    return path.exists()
