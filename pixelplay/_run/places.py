"""Where a run is read from: a folder, an agent that pixelplay ships, or the Hugging Face Hub."""

import importlib.util
import os
import re
import shutil
import tempfile
from pathlib import Path

from pixelplay._errors import UsageError, suggestion
from pixelplay._paths import PACKAGE, cache_folder

_SHIPPED = PACKAGE / "_pretrained"
# A Path has made one slash of the two.
_ON_THE_HUB = re.compile(r"hf:/+(\w[\w.-]*/\w[\w.-]*)(?:@([\w./-]+))?/?")


def is_published(run: str | os.PathLike[str]) -> bool:
    return os.fspath(run).startswith(("pretrained:", "hf:"))


def lasting_name(run: str) -> str:
    """For a record, which may be read from another folder."""
    return run if is_published(run) else str(Path(run).expanduser().resolve())


def locate(run: str | os.PathLike[str]) -> Path:
    name = os.fspath(run)
    if not is_published(name):
        return Path(name).expanduser()
    return _download(name) if name.startswith("hf:") else _shipped(name.partition(":")[2])


def _shipped(name: str) -> Path:
    names = sorted(path.parent.name for path in _SHIPPED.glob("*/meta.json"))
    if (spelt := name.lower().replace("-", "_")) not in names:
        raise UsageError(
            f"there is no pretrained:{name}; there are {', '.join(names)}.{suggestion(name, names)}"
        )
    return _SHIPPED / spelt


def _download(name: str) -> Path:
    if not (found := _ON_THE_HUB.fullmatch(name)):
        raise UsageError(
            f"a pack on the Hub is hf://OWNER/NAME or hf://OWNER/NAME@REVISION: {name}"
        )
    if importlib.util.find_spec("huggingface_hub") is None:
        raise UsageError('hf:// needs huggingface_hub. In the checkout, run: pip install ".[hub]"')
    import huggingface_hub  # an extra

    repository, revision = found.groups()
    wanted = ["config.yaml", "meta.json", "evaluations.csv", "checkpoints/packed.*", "code/*"]
    try:
        snapshot = Path(
            huggingface_hub.snapshot_download(repository, revision=revision, allow_patterns=wanted)
        )
    except Exception as error:  # its own, its HTTP client's and the system's
        cause = " ".join(str(error).split()[:40])
        raise UsageError(
            f"cannot fetch hf://{repository}: {type(error).__name__}: {cause}"
        ) from None
    if not (snapshot / "checkpoints/packed.safetensors").exists():
        raise UsageError(f"hf://{repository} is not a pack that test_agent.py --pack wrote.")
    # The library's files are links to nameless ones, and code must lie beside what it imports.
    place = cache_folder() / "hub" / repository / snapshot.name
    if not place.exists():
        place.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=place.parent) as partial:
            copy = shutil.copytree(snapshot, Path(partial, "pack"))
            if not place.exists():  # another run of a sweep may have been quicker
                copy.rename(place)
    return place
