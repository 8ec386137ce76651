"""The parts of algorithms, and the root files, under names that no file of the user's can shadow.

A wheel carries the root files in this folder too. In a checkout they lie beside the package.
"""

import importlib
import sys
from importlib.machinery import ModuleSpec, PathFinder
from pathlib import Path
from types import ModuleType
from typing import TYPE_CHECKING

from pixelplay._paths import SUITE

__path__ = list(dict.fromkeys([*__path__, str(SUITE)]))


class _OneModuleForEachFile:
    """In a checkout `import models` finds the same file, and would make a second set of classes."""

    def find_spec(self, name: str, *_: object) -> ModuleSpec | None:
        stem = name.removeprefix(f"{__name__}.")
        if "." in stem or not (file := SUITE / f"{stem}.py").is_file():
            return None
        if name == stem:
            other, origin = (
                f"{__name__}.{stem}",
                getattr(PathFinder.find_spec(stem), "origin", None),
            )
        else:  # it may have been imported by its bare name before this package was
            other, origin = stem, getattr(sys.modules.get(stem), "__file__", None)
        if origin is None or Path(origin).resolve() != file:
            return None
        return ModuleSpec(name, self, loader_state=other)  # type: ignore[arg-type]

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        assert module.__spec__ is not None
        sys.modules[module.__name__] = importlib.import_module(module.__spec__.loader_state)


sys.meta_path.insert(0, _OneModuleForEachFile())

if TYPE_CHECKING:  # which cannot follow `__path__`
    import envs as envs
    import models as models
    import replay as replay
else:

    def __getattr__(name: str) -> object:
        if not any(Path(folder, f"{name}.py").exists() for folder in __path__):
            raise AttributeError(f"pixelplay.scripts has no file {name}.py")
        return importlib.import_module(f"{__name__}.{name}")
