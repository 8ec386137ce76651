"""The suite's root files, under names that no `models.py` or `envs.py` of the user's can shadow.

A wheel carries them in this folder. In a checkout they lie beside the package.
"""

import importlib
from pathlib import Path
from typing import TYPE_CHECKING

_FOLDER = Path(__file__).resolve().parent
if not (_FOLDER / "envs.py").exists():
    _FOLDER = _FOLDER.parents[1]
__path__ = [str(_FOLDER)]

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
