"""Named recipes: one YAML file each, under `pixelplay/_presets/SCRIPT/`.

A preset is a settings file that may also have sections for `recurrent` networks, for `pixels` and
for each game family, and may name another preset that it `extends`.
"""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from pixelplay._errors import UsageError, suggestion
from pixelplay._settings.fields import FAMILIES, PIXEL_FAMILIES, declared
from pixelplay._settings.files import parse_mapping, read_mapping
from pixelplay._system.console import warn

_FOLDER = Path(__file__).parent.parent / "_presets"
TRAINING_SCRIPTS = tuple(sorted({path.parent.name for path in _FOLDER.glob("*/*.yaml")}))
# One optimiser's do not suit another: SOAP's decoupled decay would be a ruinous L2 penalty in Adam.
OPTIMIZER_BOUND = ("lr", "weight_decay")


def presets_of(script: str, settings_class: type) -> str:
    """A copy of a script keeps its origin's presets, whatever it calls itself."""
    return getattr(settings_class, "presets", None) or script


def preset_names(script: str) -> list[str]:
    return sorted(path.stem for path in (_FOLDER / script).glob("*.yaml"))


def default_preset(script: str, family: str) -> str | None:
    """The classic settings are Atari's, and hardly learn a game that has no pictures."""
    return "fast" if family not in PIXEL_FAMILIES and "fast" in preset_names(script) else None


def canonical_preset(script: str, name: str) -> str:
    names = preset_names(script)
    canonical = name.lower().replace("_", "-")
    if canonical not in names:
        known = ", ".join(names) or "none"
        raise UsageError(
            f"{script} has no preset {name!r}; it has {known}.{suggestion(name, names)}"
        )
    return canonical


def read_preset(
    script: str,
    name: str,
    settings_class: type,
    family: str,
    chosen: Mapping[str, Any] | None = None,
) -> dict[str, Any]:
    """The values that a preset gives for a game of this family, beside the user's `chosen` ones."""
    known = declared(settings_class)
    values: dict[str, Any] = {}
    chosen = chosen or {}
    sections = _sections(script, name, family, recurrent=bool(chosen.get("lstm")))
    if lacking := sorted({key for _, texts in sections for key in texts} - known.keys()):
        warn(f"preset {name} also sets {', '.join(lacking)}, which this script does not have.")
    for path, texts in sections:
        # A copied script may have dropped some.
        values |= parse_mapping({k: texts[k] for k in texts if k in known}, settings_class, path)
    if optimizer := chosen.get("optimizer"):
        for key in OPTIMIZER_BOUND:
            values[key] = value_for_optimizer(script, name, settings_class, family, key, optimizer)
    return {
        k: value for k, value in values.items() if family in (known[k].rules.families or FAMILIES)
    }


def value_for_optimizer(
    script: str, name: str, settings_class: type, family: str, key: str, optimizer: str
) -> float:
    """The last `key` that the script or the preset gave this optimiser; failing that, Adam."""
    known = declared(settings_class)
    rule, value = known["optimizer"].default, known[key].default
    by_rule = {rule: value}
    for _, texts in _sections(script, name, family):
        rule, value = texts.get("optimizer", rule), float(texts.get(key, value))
        by_rule[rule] = value
    return by_rule.get(optimizer, by_rule.get("adam", value))


def _sections(
    script: str, name: str, family: str, recurrent: bool = False
) -> list[tuple[Path, dict[str, Any]]]:
    """Those that apply, as text and with their files. Later ones win."""
    path = _FOLDER / script / f"{name}.yaml"
    texts = read_mapping(path)
    parent = texts.pop("extends", None)
    applies = {"recurrent": recurrent, "pixels": family in PIXEL_FAMILIES}
    applies |= {each: each == family for each in FAMILIES}
    sections = {section: texts.pop(section, {}) for section in applies}
    own = [texts, *(sections[section] for section in applies if applies[section])]
    inherited = _sections(script, parent, family, recurrent) if parent else []
    return [*inherited, *((path, each) for each in own)]
