"""Reading and writing settings files."""

import re
from pathlib import Path
from typing import Any

import yaml

from pixelplay._catalog.arguments import literal
from pixelplay._errors import UsageError, suggestion
from pixelplay._settings.fields import declared, recorded

PACKED_CODE = "code"
_MAY_BE_PACKED = {"env", "network", "wrapper"}
_YAML_WORDS = {
    "": None,
    "~": None,
    "null": None,
    "yes": True,
    "on": True,
    "no": False,
    "off": False,
}
MAX_BYTES = 64 * 1024
MAX_DEPTH = 5  # a game's argument may be a table
# Text from a web page or a word processor has non-breaking spaces, which YAML takes for letters.
# This finds them around a key, a list's dash and a comment; inside a value they are kept.
_SPACE = r"[^\S\r\n]"
_ODD_SPACES = re.compile(
    rf"^\ufeff?{_SPACE}*([\w-]+{_SPACE}*:|-)?{_SPACE}*|{_SPACE}+(?=#|\r?$)", re.MULTILINE
)


def read_mapping(path: Path) -> dict[str, Any]:
    """A file's keys, in lower case with underscores, and its values, as text.

    Values stay text because YAML's own guesses are wrong for us: 1e-4 is a string to it and
    `off` a boolean. The type of each setting decides instead.
    """
    try:
        with path.open("rb") as file:
            content = file.read(MAX_BYTES + 1)
    except OSError as error:
        raise UsageError(f"cannot read the settings file {path}: {error.strerror}.") from None
    if len(content) > MAX_BYTES:
        raise UsageError(f"{path} is over {MAX_BYTES // 1024} KB, the limit for a settings file.")
    try:
        text = yaml.reader.Reader(content).prefix(len(content)).removesuffix("\0")
        text = _ODD_SPACES.sub(lambda found: re.sub(r"\s", " ", found[0]), text)
        _check_shape(text, path)
        root = yaml.compose(text, Loader=yaml.BaseLoader)
    except yaml.YAMLError as error:
        raise UsageError(f"{path} is not valid YAML: {_describe(error)}.") from None
    if root is None or root.value == "":
        return {}
    if not isinstance(root, yaml.MappingNode):
        raise UsageError(f"{path} must hold lines of the form `name: value`.")
    texts = _mapping(root, path)
    if path.name == "config.yaml" and (path.parent / PACKED_CODE).is_dir():
        texts |= {key: anchored(texts[key], path.parent) for key in _MAY_BE_PACKED & texts.keys()}
    return texts


def anchored(name: Any, pack: Path) -> Any:
    """A pack names its own code from its own folder, wherever that now is."""
    if isinstance(name, list):
        return [anchored(each, pack) for each in name]
    is_packed = isinstance(name, str) and name.startswith(f"{PACKED_CODE}/")
    return f"{pack.resolve()}/{name}" if is_packed else name


def _check_shape(text: str, path: Path) -> None:
    depth = documents = 0
    for event in yaml.parse(text, Loader=yaml.BaseLoader):
        documents += isinstance(event, yaml.DocumentStartEvent)
        if documents > 1 and event.start_mark:
            line = event.start_mark.line + 1
            raise UsageError(f"{path}, line {line}: --- starts a second document; remove it.")
        depth += isinstance(event, yaml.CollectionStartEvent)
        depth -= isinstance(event, yaml.CollectionEndEvent)
        if depth > MAX_DEPTH:
            raise UsageError(f"{path} nests more than {MAX_DEPTH} levels deep; settings are flat.")
        if isinstance(event, yaml.AliasEvent):
            raise UsageError(f"{path} uses the alias *{event.anchor}; write the value out.")


def _describe(error: yaml.YAMLError) -> str:
    if isinstance(error, yaml.MarkedYAMLError) and error.problem_mark:
        return f"line {error.problem_mark.line + 1}: {error.problem}"
    return str(error).splitlines()[0] + " (save it as UTF-8)"


def _mapping(node: yaml.MappingNode, path: Path) -> dict[str, Any]:
    values: dict[str, Any] = {}
    for key_node, value_node in node.value:
        key = str(key_node.value).strip().lstrip("-").lower().replace("-", "_")
        if key in values:
            line = key_node.start_mark.line + 1
            raise UsageError(f"{path}, line {line}: {key} is given twice; remove one.")
        if isinstance(value_node, yaml.MappingNode) and key.endswith("env_kwargs"):
            pairs = [f"{name.value}={_argument(each)!r}" for name, each in value_node.value]
            if len({str(name.value) for name, _ in value_node.value}) < len(pairs):
                raise UsageError(f"{path}: {key} gives an argument twice; remove one.")
            values[key] = pairs
        elif isinstance(value_node, yaml.MappingNode):
            values[key] = _mapping(value_node, path)
        elif isinstance(value_node, yaml.SequenceNode):
            if not all(isinstance(item, yaml.ScalarNode) for item in value_node.value):
                raise UsageError(f"{path}: {key} has a nested list; write it as [1, 2, 3].")
            values[key] = [str(item.value) for item in value_node.value]
        else:
            values[key] = value_node.value
    return values


def _argument(node: yaml.Node) -> Any:
    """Text in quotes stays text, unless it is a literal that YAML cannot hold, such as a tuple."""
    if isinstance(node, yaml.SequenceNode):
        return [*map(_argument, node.value)]
    if isinstance(node, yaml.MappingNode):
        return {literal(str(key.value)): _argument(value) for key, value in node.value}
    if getattr(node, "style", None):
        return literal(node.value) if re.match(r"b?['\"]|[(\[{]", node.value) else node.value
    return _YAML_WORDS.get(node.value.lower(), literal(node.value))


def parse_mapping(texts: dict[str, Any], settings_class: type, path: Path) -> dict[str, Any]:
    """The typed values of a mapping that was read from `path`."""
    known = declared(settings_class)
    values = {}
    for key, text in texts.items():
        if key not in known:
            raise UsageError(f"{path}: unknown setting {key!r}.{suggestion(key, known)}")
        if isinstance(text, dict):
            raise UsageError(f"{path}: {key} takes a value, not a nested section.")
        values[key] = known[key].parse(text, f"{path}: {key}")
    return values


def read_settings(path: Path, settings_class: type) -> dict[str, Any]:
    return parse_mapping(read_mapping(path), settings_class, path)


def as_yaml(settings: Any) -> str:
    return yaml.safe_dump(recorded(settings), sort_keys=False, allow_unicode=True)
