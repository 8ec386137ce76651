"""The installed command: `pixelplay train_dqn --env Pong` runs that script."""

import importlib
import sys
from pathlib import Path

from pixelplay._errors import suggestion
from pixelplay._settings.presets import TRAINING_SCRIPTS

_SCRIPTS = (*TRAINING_SCRIPTS, "test_agent", "sweep", "report")


def main() -> int:
    name = sys.argv[1].removesuffix(".py").replace("-", "_") if sys.argv[1:] else "__help"
    usage = f"usage: pixelplay {{{','.join(_SCRIPTS)}}} [flags]"
    if name in ("_h", "__help"):
        print(usage)
        return 0
    if name not in _SCRIPTS:
        print(f"error: no script {name}.{suggestion(name, _SCRIPTS)}\n{usage}", file=sys.stderr)
        return 2
    package = Path(__file__).parent
    # A wheel carries the scripts inside the package; in a checkout they lie beside it.
    installed = package / "scripts"
    sys.path.insert(0, str(installed if installed.is_dir() else package.parent))
    return importlib.import_module(name).main(sys.argv[2:])


if __name__ == "__main__":
    sys.exit(main())
