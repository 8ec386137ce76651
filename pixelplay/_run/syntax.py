"""What a file of code says, without running it: a digest of its syntax, and what it imports."""

import ast
import functools
import hashlib
import re
import warnings
from collections.abc import Iterator
from typing import Any, NamedTuple

_NO_MEANING = {"ctx", "kind", "type_comment", "type_ignores"}
_MAY_IMPORT = (ast.Import, ast.ImportFrom, ast.Attribute)
_IMPORTERS = {
    "__import__",
    "exec",
    "import_module",
    "run_module",
    "run_path",
    "spec_from_file_location",
    "user_function",
}
_MACHINERY = {"importlib", "pkgutil", "pydoc", "runpy"}  # whose functions may go by any name
_ENTRY_POINT = re.compile(r"([A-Za-z_][\w.]*):[A-Za-z_][\w./-]*")  # as Gymnasium imports them
_START_OF_A_NAME = re.compile(r"([\w.]*\.)(\w*(_|\{\w*\}|%s))?")


class Syntax(NamedTuple):
    digest: str  # the same whatever the comments, docstrings and layout
    imports: tuple[str, ...] = ()  # dotted names; `a.b` may be no module, and `a.*` is all in `a`
    computes_imports: bool = False  # so any of its `texts` may name a module or a file
    texts: tuple[str, ...] = ()


@functools.lru_cache(maxsize=1024)
def read_syntax(content: bytes, suffix: str = ".py") -> Syntax:
    if suffix == ".c":
        content = b" ".join(re.sub(rb"(?s)/\*.*?\*/|//[^\n]*", b" ", content).split())
    elif suffix == ".py":
        try:
            with warnings.catch_warnings(action="ignore"):  # importing it gives them
                return _of_tree(ast.parse(content))
        except (SyntaxError, ValueError, RecursionError):
            pass  # it may be for another Python, and never imported by this one
    return Syntax(hashlib.sha256(content).hexdigest())


def _of_tree(tree: ast.Module) -> Syntax:
    """Not by `ast.dump`, which changes with Python: a field that is empty counts for nothing."""
    words: list[str] = []
    imports: list[str] = []
    texts: list[str] = []
    computes_imports = False
    pending: list[Any] = [tree]
    while pending:
        node = pending.pop()
        if type(node) is str:
            words.append(node)
        elif type(node) is ast.Constant:
            words.append(f"={node.value!a}")
            if isinstance(node.value, str):
                texts.append(node.value)
        elif not isinstance(node, ast.AST):
            words.append(ascii(node))
        else:
            words.append(f"({type(node).__name__}")
            pending.append(")")
            for name in node._fields:
                value = None if name in _NO_MEANING else getattr(node, name, None)
                if type(value) is list:
                    if items := [item for item in value if not _says_nothing(item, node)]:
                        pending += ["]", *items, f"{name}["]
                elif value is not None:
                    pending += [value, f"{name}:"]
            if isinstance(node, _MAY_IMPORT):
                imports += _imported_by(node)
            elif type(node) is ast.Call and _last_name(node.func) in _IMPORTERS:
                computes_imports = True
                imports += _packages_in(node)
    computes_imports |= any(name.partition(".")[0] in _MACHINERY for name in imports)
    imports += [match[1] for match in map(_ENTRY_POINT.fullmatch, texts) if match]
    digest = hashlib.sha256(" ".join(words).encode()).hexdigest()
    return Syntax(digest, tuple(sorted(set(imports))), computes_imports, tuple(sorted(set(texts))))


def _says_nothing(node: Any, parent: ast.AST) -> bool:
    if type(node) is ast.Expr:
        return type(node.value) is ast.Constant
    if type(parent) is ast.JoinedStr:  # some versions pad an f-string with empty text
        return type(node) is ast.Constant and not node.value
    return type(node) is ast.Pass


def _last_name(node: ast.AST) -> str | None:
    return getattr(node, "attr", None) or getattr(node, "id", None)


def _imported_by(node: ast.Import | ast.ImportFrom | ast.Attribute) -> list[str]:
    if isinstance(node, ast.Import):
        return [alias.name for alias in node.names]
    if isinstance(node, ast.ImportFrom):
        stem = "." * node.level + (f"{node.module}." if node.module else "")
        return [stem + alias.name for alias in node.names]
    # `pixelplay.scripts` imports a root file when it is asked for the attribute.
    return [f"pixelplay.scripts.{node.attr}"] if _last_name(node.value) == "scripts" else []


def _packages_in(call: ast.Call) -> Iterator[str]:
    """`import_module(f"heads.{name}")` may import anything in `heads`."""
    for part in ast.walk(call):
        text = part.value if isinstance(part, ast.Constant) else None
        if isinstance(text, str) and (match := _START_OF_A_NAME.fullmatch(text)):
            yield f"{match[1]}*"
