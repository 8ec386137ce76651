"""The installed command: `pixelplay train_dqn --env Pong` runs that script."""

import sys

from pixelplay import scripts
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
    return getattr(scripts, name).main(sys.argv[2:])


if __name__ == "__main__":
    sys.exit(main())
