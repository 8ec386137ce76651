"""The suite's root files, under names that no `models.py` or `envs.py` of the user's can shadow.

A wheel carries them in this folder. In a checkout they lie beside the package.
"""

import importlib
import sys
from importlib.machinery import ModuleSpec, PathFinder
from pathlib import Path
from types import ModuleType
from typing import TYPE_CHECKING

_FOLDER = Path(__file__).resolve().parent
if not (_FOLDER / "envs.py").exists():
    _FOLDER = _FOLDER.parents[1]
__path__ = [str(_FOLDER)]


class _OneModuleForEachFile:
    """In a checkout `import models` finds the same file, and would make a second set of classes."""

    def find_spec(self, name: str, *_: object) -> ModuleSpec | None:
        stem = name.removeprefix(f"{__name__}.")
        if "." in stem or not (file := _FOLDER / f"{stem}.py").is_file():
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
    import adapters as adapters
    import distributional as distributional
    import encoders as encoders
    import envs as envs
    import exploration as exploration
    import gym_adapter as gym_adapter
    import gym_spaces as gym_spaces
    import losses as losses
    import models as models
    import monitors as monitors
    import released as released
    import replay as replay
    import rollouts as rollouts
    import shared_settings as shared_settings
    import test_agent as test_agent
else:

    def __getattr__(name: str) -> object:
        if not (_FOLDER / f"{name}.py").exists():
            raise AttributeError(f"pixelplay has no root file {name}.py")
        return importlib.import_module(f"{__name__}.{name}")
