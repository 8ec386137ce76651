"""Which runs are seeds of one experiment, and what to call it."""

import re
from collections import defaultdict
from collections.abc import Callable, Hashable, Sequence

from pixelplay._atari_names import find_rom, title
from pixelplay._errors import UsageError
from pixelplay._report.records import ARGUMENT, Record
from pixelplay._settings.common import GameSettings, LogSettings
from pixelplay._settings.fields import declared

# These say which run it is, where it ran and what it logged, and not what was learned.
INCIDENTAL = {
    "env",
    "seed",
    "device",
    "cuda_graphs",
    "parallel",
    "isolate_games",
    *declared(LogSettings),
}
PROTOCOL = [name for name in declared(GameSettings) if name not in INCIDENTAL] + ["eval_epsilon"]
# The lengths of schedules that span a run by default, and when each has nothing to move.
_IDLE: dict[str, Callable[[dict[str, str]], bool]] = {
    "lr_steps": lambda run: (
        run.get("lr_end_fraction") == run.get("intrinsic_end_fraction", "1.0") == "1.0"
        and run.get("log_barrier", "0.0") == "0.0"
    ),
    "entropy_steps": lambda run: (
        run.get("entropy_end_fraction") == "1.0" and run.get("binomial_repeats") != "true"
    ),
    "importance_steps": lambda run: (
        "false" in (run.get("prioritized"), run.get("importance_weights"))
        or run.get("importance_exponent", "?") == run.get("importance_end")
    ),
}
_LENGTHS, GAME_FILES, SOURCE = ("steps", "episodes"), "game_files", "source"
SCORED_BENEATH = "scored_beneath"  # a wrapper, whose rewards were the scores of version 0.1.0


def game_of(record: Record) -> str:
    """One name for a game, however it was spelt."""
    return game_named(record.settings["env"])


def game_named(name: str) -> str:
    if rom := find_rom(name):
        return title(rom.id)
    return "doom:" + name[5:].lower() if name.lower().startswith("doom:") else name


def labels_of(records: list[Record]) -> list[str]:
    """The script, if there are several, and the fewest settings that tell its runs apart."""
    by_script = defaultdict(list)
    for record in records:
        by_script[record.script].append(record)
    keys = {script: _telling_keys(runs) for script, runs in by_script.items()}
    labels = []
    for record in records:
        parts = [_part(record, key) for key in keys[record.script]]
        labels.append(" ".join([record.script] * (len(keys) > 1 or not parts) + parts))
    return labels


def _part(record: Record, key: str) -> str:
    value = _value(record, key)
    if key.startswith(ARGUMENT):  # whose 1 and 1.0, or none and null, may be different games
        short = key.removeprefix(ARGUMENT)
        return f"{key if short in record.settings else short}={value}"
    return f"{key}={_spelt(value).replace('gymnasium.wrappers.', '')}"


def new_names(names: Sequence[str], renamings: Sequence[str]) -> dict[str, str]:
    """From each OLD=NEW. A label has equals signs of its own, so OLD is the longest that fits."""
    new = {name: name for name in names}
    for text in renamings:
        spelt = text.replace("-", "_")  # as a flag or as a setting
        fitting = (name for name in names if spelt.startswith(name.replace("-", "_") + "="))
        old = max(fitting, key=len, default="")
        if not (old and text[len(old) + 1 :].strip()):
            listed = ", ".join(map(repr, new))
            raise UsageError(f"--rename takes OLD=NEW, not {text!r}. OLD is one of {listed}.")
        new[old] = text[len(old) + 1 :]
    if len(set(new.values())) < len(new):
        raise UsageError("--rename gives two groups one name, and they are not one experiment.")
    return new


def _spelt(value: str | None) -> str:
    if value is None:
        return "unrecorded"
    return "none" if value in ("null", "") else re.sub(r"(?<=\d)\.0(?=$|e| )", "", value)


def _value(record: Record, key: str) -> str | None:
    if key in _IDLE and _IDLE[key](record.settings):
        return "null"
    if key.startswith(ARGUMENT):
        return record.settings.get(key, "(default)")
    return record.settings.get(key, "null" if key in ("parent", SCORED_BENEATH) else None)


def arguments_of(records: list[Record]) -> list[str]:
    return sorted({key for run in records for key in run.settings if key.startswith(ARGUMENT)})


def differ(records: list[Record], key: str) -> bool:
    return len({_value(record, key) for record in records}) > 1


def _telling_keys(records: list[Record]) -> list[str]:
    """Settings are compared within a game, and across Atari, whose games are aggregated.

    Between other games they differ by themselves, as a Doom scenario's frame skip does. The code
    and what a resume changed are no game's own, so they are compared across all.
    """
    circles = defaultdict(list)
    for record in records:
        game = game_of(record)
        circles["atari" if find_rom(game) else game].append(record)
    names = dict.fromkeys(key for record in records for key in record.settings)
    chosen: list[str] = []
    parts = list(circles.values())

    def choose(key: str) -> None:
        chosen.append(key)
        parts[:] = [
            piece for part in parts for piece in _grouped(part, lambda run: _value(run, key))
        ]

    # A schedule that some runs leave idle comes last, after the setting that wakes it.
    idle = {key for key, is_idle in _IDLE.items() if any(is_idle(run.settings) for run in records)}
    in_order = sorted(names, key=lambda name: name in idle)
    for key in dict.fromkeys(
        [
            *arguments_of(records),
            "wrapper",
            SCORED_BENEATH,
            "preset",
            "parent",
            *PROTOCOL,
            *in_order,
        ]
    ):
        if key not in (*INCIDENTAL, *_LENGTHS, GAME_FILES) and any(
            differ(part, key) for part in parts
        ):
            spans = all(_value(run, key) == _value(run, "steps") for run in records)
            choose("steps" if key.endswith("_steps") and spans else key)
    # Runs that learned alike for different lengths are seeds, unless the length is what was varied.
    for key in _LENGTHS:
        if any(differ(twins, key) for part in parts for twins in _grouped(part, _game_and_seed)):
            choose(key)
    hashed = ([run for run in part if GAME_FILES in run.settings] for part in parts)
    if any(differ(runs, GAME_FILES) for part in hashed for runs in _grouped(part, game_of)):
        choose(GAME_FILES)
    changed = (key for run in records for key, text in run.settings.items() if " to step " in text)
    for key in dict.fromkeys([SOURCE, *changed]):
        groups = _grouped(records, lambda run: tuple(_value(run, name) for name in chosen))
        if any(differ(group, key) for group in groups):
            chosen.append(key)
    return chosen


def unnamed_differences(records: list[Record]) -> list[str]:
    """Settings that change along with those in the labels. A preset is known to change many."""
    found: dict[str, None] = {}
    for runs in _grouped(records, lambda run: run.script):
        named = {*_telling_keys(runs), *INCIDENTAL, *_LENGTHS, *_IDLE, GAME_FILES}
        for alike in _grouped(runs, lambda run: (game_of(run), run.settings.get("preset"))):
            shared = (key for key in alike[0].settings if all(key in r.settings for r in alike))
            found |= dict.fromkeys(key for key in shared if key not in named and differ(alike, key))
    return list(found)


def _grouped(records: list[Record], key: Callable[[Record], Hashable]) -> list[list[Record]]:
    pieces = defaultdict(list)
    for record in records:
        pieces[key(record)].append(record)
    return list(pieces.values())


def _game_and_seed(record: Record) -> tuple[str, str]:
    return game_of(record), record.settings["seed"]


def natural(text: str) -> list[tuple[str, float]]:
    """An order in which 2 comes before 10, and 1e-4 before 0.01."""
    parts = re.findall(r"(\D*)(\d+\.?\d*(?:e-?\d+)?)?", text)
    return [(word, float(number or 0)) for word, number in parts]
