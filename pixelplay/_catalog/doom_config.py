"""Finding and reading ViZDoom scenarios.

ViZDoom's own reader skips the lines it cannot read and never looks at the .wad, so the wrong
game would load. This one takes a .cfg as people save it, and names whatever is really wrong.
"""

import functools
import io
import itertools
import math
import re
import struct
import zipfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import yaml

from pixelplay._errors import UsageError, native_stderr_hidden, suggestion
from pixelplay._system.console import warn

_DATA = yaml.safe_load(Path(__file__).with_name("doom_scenarios.yaml").read_bytes())
_MAX_BYTES = 64 * 1024
_ENTRY = re.compile(r"([\w -]+?)[ \t]*(\+?=)(\s*\{[^}]*\}|[^\n]*)")
# A # or // starts a comment at the start of a line or after a space; paths may hold them.
_COMMENT = re.compile(r"""("[^"\n]*")|(?:^|(?<=\s)|(?<=\.wad))(?:#|//).*""", re.MULTILINE)
_FILE_OPTIONS = ("-deh", "-bex", "-file", "-iwad", "+exec")
_FRAMES_A_MINUTE = 35 * 60
_PATH_KEYS = ("doomscenariopath", "doomgamepath", "doomconfigpath", "vizdoompath")


class _Entry(NamedTuple):
    key: str  # lower case, without underscores, as ViZDoom also accepts
    operator: str
    value: str
    where: str


@dataclass(frozen=True)
class Scenario:
    path: Path
    lines: tuple[str, ...]  # clean settings, for `set_config`
    scenario_wad: Path | None
    game_wad: Path
    # Files that `game_args` names, by the names that they get in the engine's own folder.
    linked: tuple[tuple[str, Path], ...] = ()
    time_limit: float = math.inf  # in frames, from `+timelimit`

    @property
    def files(self) -> list[Path | None]:
        return [self.scenario_wad, self.game_wad, *(path for _, path in self.linked)]

    def configure(self, game: Any) -> None:
        game.set_config("\n".join(self.lines))
        game.set_doom_game_path(str(self.game_wad))
        if self.scenario_wad:
            game.set_doom_scenario_path(str(self.scenario_wad))


def is_doom(name: str) -> bool:
    return name.lower().startswith("doom:") or name.lower().endswith(".cfg")


def refuse_near_misses(name: str) -> None:
    """Names that were meant for Doom, where the nearest Atari game would be no help."""
    lower = name.lower()
    if lower in ("doom", "vizdoom") or lower in _DATA["scenarios"]:
        scenario = lower if lower in _DATA["scenarios"] else "basic"
        raise UsageError(f"there is no game {name!r}. Did you mean doom:{scenario}?")
    if lower.endswith((".wad", ".cfg.txt")):
        raise UsageError(f"a Doom scenario is named by a file that ends in .cfg, not {name}.")


def import_vizdoom() -> Any:
    try:
        import vizdoom
    except ImportError:
        raise UsageError("Doom needs the ViZDoom engine: pip install vizdoom") from None
    return vizdoom


def bundled_scenarios() -> list[str]:
    names = (path.stem for path in Path(import_vizdoom().scenarios_path).glob("*.cfg"))
    return sorted(name for name in names if name not in _DATA["unplayable"])


def canonical_name(name: str) -> str:
    """`doom:scenario` in lower case, or the absolute path of a .cfg."""
    if not name.lower().startswith("doom:"):
        return str(Path(name).expanduser().resolve())
    scenario = name[5:].lower().replace("-", "_").removesuffix(".cfg")
    if scenario in _DATA["unplayable"]:
        raise UsageError(f"doom:{scenario} {_DATA['unplayable'][scenario]}.")
    if scenario not in (known := bundled_scenarios()):
        hint = suggestion(scenario, known) or f" There are: {', '.join(known)}."
        raise UsageError(f"there is no Doom scenario {name[5:]!r}.{hint}")
    return f"doom:{scenario}"


def scenario_defaults(name: str) -> dict[str, Any]:
    """The settings that a scenario, by its canonical name, changes from the family's."""
    game = import_vizdoom().DoomGame()
    scenario = load_scenario(name)
    scenario.configure(game)
    # By the map's name too, so that an edited copy of a bundled .cfg learns as the original does.
    wad = scenario.scenario_wad.stem if scenario.scenario_wad else None
    defaults = map_defaults(scenario.path.stem if name.startswith("doom:") else wad)
    return defaults | {"max_episode_frames": game.get_episode_timeout() or 21_000}


def map_defaults(name: str | None) -> dict[str, Any]:
    return _DATA["scenarios"].get(name, {})


def default_scale(variable: str) -> float:
    return next(s for start, s in _DATA["variable_scales"].items() if variable.startswith(start))


@functools.cache
def load_scenario(name: str) -> Scenario:
    vizdoom = import_vizdoom()
    bundled = Path(vizdoom.scenarios_path)
    path = bundled / f"{name[5:]}.cfg" if name.startswith("doom:") else Path(name)
    game, lines, wads = vizdoom.DoomGame(), [], {}
    linked: dict[str, Path] = {}
    for entry in _read_entries(path):
        if entry.key == "gameargs":
            entry = entry._replace(value=_with_links(entry, path.parent, linked))
        if entry.key in _PATH_KEYS[:2]:
            wads[entry.key] = _find_wad(entry, path.parent, bundled)
        elif entry.key not in _PATH_KEYS:  # the engine and its .ini are ours to choose
            lines.append(f"{entry.key} {entry.operator} {entry.value}")
            _apply(game, entry, lines[-1])
    if not game.get_available_buttons():
        raise UsageError(f"{path} has no available_buttons, so the agent could do nothing.")
    scenario_wad = wads.get("doomscenariopath")
    game_wad = wads.get("doomgamepath", bundled.parent / "freedoom2.wad")
    maps = _maps(scenario_wad or game_wad)
    if maps and game.get_doom_map().upper() not in maps:
        if any(line.startswith("doommap ") for line in lines):
            raise UsageError(
                f"{path}: doom_map is {game.get_doom_map()}, but {scenario_wad or game_wad} "
                f"holds only {', '.join(maps)}."
            )
        lines.append(f"doommap = {maps[0]}")
    if scenario_wad:
        _maps(game_wad)
    elif "doomgamepath" not in wads:
        warn(f"{path} has no doom_scenario_path, so it plays Freedoom's {game.get_doom_map()}.")
    minutes = re.findall(r"\+timelimit\s+(\d*\.?\d+)", game.get_game_args())
    time_limit = int(float((minutes or [0])[-1]) * _FRAMES_A_MINUTE) or math.inf
    return Scenario(path, tuple(lines), scenario_wad, game_wad, tuple(linked.items()), time_limit)


def _with_links(entry: _Entry, beside: Path, linked: dict[str, Path]) -> str:
    """The engine runs elsewhere and splits its arguments at spaces, so files get plain names."""
    words, option = [], ""
    for quoted in re.findall(r'"[^"]*"|\S+', entry.value):
        word = quoted.strip('"')
        file = beside / Path(word.replace("\\", "/")).expanduser()
        if word.startswith(("-", "+")):
            option = word.lower()
        elif option in _FILE_OPTIONS:
            if not file.is_file():
                raise UsageError(f"{entry.where}: there is no file {file}.")
            quoted = f"file-{len(linked)}{file.suffix}"
            linked[quoted] = file.resolve()
        words.append(quoted)
    return " ".join(words)


def _read_entries(path: Path) -> list[_Entry]:
    try:
        with path.open("rb") as file:
            content = file.read(_MAX_BYTES + 1)
    except OSError as error:
        raise UsageError(
            f"cannot read the Doom scenario {path}: {error.strerror}. Give its path with --env."
        ) from None
    if len(content) > _MAX_BYTES:
        raise UsageError(f"{path} is over {_MAX_BYTES // 1024} KB, the limit for a .cfg.")
    encoding = "utf-16" if content[:2] in (b"\xff\xfe", b"\xfe\xff") else "utf-8-sig"
    # Bytes of another encoding are harmless in comments, and are named anywhere else.
    text = io.TextIOWrapper(io.BytesIO(content), encoding, errors="replace").read()
    text = _COMMENT.sub(lambda match: match[1] or "", text.replace("\xa0", " "))

    entries, position = [], 0
    while rest := text[position:].lstrip():
        position = len(text) - len(rest)
        line_number = text.count("\n", 0, position) + 1
        where = f"{path}, line {line_number}"
        match = _ENTRY.match(text, position)
        if match is None or match[3].count("{") != match[3].count("}"):
            found = rest.splitlines()[0][:60]
            raise UsageError(f"{where}: expected `name = value` or `name = {{ ... }}`: {found!r}")
        key, value = re.sub(r"[ _-]", "", match[1].lower()), match[3].strip()
        if key not in _PATH_KEYS and key != "gameargs":
            value = " ".join(re.sub(r"(#|//).*", "", value).split())
        if value.startswith("{"):
            value = "{ " + " ".join(re.findall(r"[^\s,;{}\"']+", value)) + " }"
        elif len(value) > 1 and value[0] == value[-1] and value[0] in "\"'":
            value = value[1:-1]
        entries.append(_Entry(key, match[2], value, f"{where} ({match[1]})"))
        position = match.end()
    return entries


def _apply(game: Any, entry: _Entry, line: str) -> None:
    vizdoom = import_vizdoom()
    enumerations = {
        "availablebuttons": vizdoom.Button,
        "availablegamevariables": vizdoom.GameVariable,
    }
    if entry.key in enumerations:
        known = enumerations[entry.key].__members__
        for word in entry.value.strip("{}").split():
            if word.upper() not in known:
                raise UsageError(f"{entry.where}: unknown name {word}.{suggestion(word, known)}")
    if entry.key == "doomskill" and entry.value not in list("12345"):  # ViZDoom takes any
        raise UsageError(f"{entry.where}: the skill must be from 1 to 5, not {entry.value!r}.")
    if entry.key.endswith(("reward", "penalty")) and re.match(r"(?i)[+-]?(nan|inf)", entry.value):
        raise UsageError(f"{entry.where}: expected a finite number, not {entry.value!r}.")
    with native_stderr_hidden():  # its own warning would name the wrong line
        accepted = game.set_config(line)
    if not accepted:
        keys = {n[4:].replace("_", ""): n[4:] for n in dir(game) if n.startswith("set_")}
        if entry.key in keys:
            raise UsageError(f"{entry.where}: ViZDoom cannot use the value {entry.value!r}.")
        raise UsageError(f"{entry.where}: unknown setting.{suggestion(entry.key, keys.values())}")


def _find_wad(entry: _Entry, beside: Path, bundled: Path) -> Path:
    written = Path(entry.value.replace("\\", "/")).expanduser()
    # The free base games ship with ViZDoom. A scenario's map is never taken from elsewhere.
    folders = [beside, bundled.parent] if entry.key == "doomgamepath" else [beside]
    for folder in folders:
        if (folder / written).is_file():
            return (folder / written).resolve()
    hint = suggestion(written.name, (path.name for path in beside.iterdir()))
    if not written.suffix:
        hint += " A name that holds a # needs double quotes."
    raise UsageError(f"{entry.where}: there is no file {beside / written}.{hint}")


def _maps(wad: Path) -> list[str]:
    """The names of the maps in a .wad, which is checked to be one."""
    try:
        with wad.open("rb") as file:
            kind, count, start = struct.unpack("<4sII", file.read(12).ljust(12))
            if kind[:2] == b"PK" and zipfile.is_zipfile(file):
                return []  # a .pk3, which only the engine can judge
            if kind not in (b"IWAD", b"PWAD"):
                looks = "a web page" if kind.lstrip().startswith(b"<") else "something else"
                raise UsageError(f"{wad} is not a Doom .wad but {looks}. Download it again.")
            if start + 16 * count > wad.stat().st_size:
                raise UsageError(f"{wad} is cut short. Download it again.")
            file.seek(start)
            lumps = [lump for (lump,) in struct.iter_unpack("8x8s", file.read(16 * count))]
    except OSError as error:
        raise UsageError(f"cannot read {wad}: {error.strerror}.") from None
    names = [lump.split(b"\0")[0].decode("ascii", "replace").upper() for lump in lumps]
    return [name for name, after in itertools.pairwise(names) if after in ("THINGS", "TEXTMAP")]
