"""Named recipes: one YAML file each, under `pixelplay/_presets/SCRIPT/`.

A preset is a settings file that may also have a `pixels` section and one for each game family,
and may name another preset that it `extends`.
"""

from pathlib import Path
from typing import Any

from pixelplay._errors import UsageError, suggestion
from pixelplay._settings.fields import FAMILIES, PIXEL_FAMILIES, declared
from pixelplay._settings.files import parse_mapping, read_mapping
from pixelplay._system.console import warn

_FOLDER = Path(__file__).parent.parent / "_presets"
TRAINING_SCRIPTS = tuple(sorted({path.parent.name for path in _FOLDER.glob("*/*.yaml")}))


def presets_of(script: str, settings_class: type) -> str:
    """A copy of a script keeps its origin's presets, whatever it calls itself."""
    return getattr(settings_class, "presets", None) or script


def preset_names(script: str) -> list[str]:
    return sorted(path.stem for path in (_FOLDER / script).glob("*.yaml"))


def canonical_preset(script: str, name: str) -> str:
    names = preset_names(script)
    canonical = name.lower().replace("_", "-")
    if canonical not in names:
        known = ", ".join(names) or "none"
        raise UsageError(
            f"{script} has no preset {name!r}; it has {known}.{suggestion(name, names)}"
        )
    return canonical


def read_preset(script: str, name: str, settings_class: type, family: str) -> dict[str, Any]:
    """The values that a preset gives for a game of this family."""
    path = _FOLDER / script / f"{name}.yaml"
    texts = read_mapping(path)
    parent = texts.pop("extends", None)
    inherited = read_preset(script, parent, settings_class, family) if parent else {}
    sections = {section: texts.pop(section, {}) for section in ("pixels", *FAMILIES)}
    if family in PIXEL_FAMILIES:
        texts |= sections["pixels"]
    texts |= sections[family]
    known = declared(settings_class)
    if lacking := sorted(texts.keys() - known.keys()):  # a copied script may have dropped some
        warn(f"preset {name} also sets {', '.join(lacking)}, which this script does not have.")
    texts = {key: text for key, text in texts.items() if key in known}
    return inherited | {
        key: value
        for key, value in parse_mapping(texts, settings_class, path).items()
        if family in (known[key].rules.families or FAMILIES)
    }
