"""What torchrun starts in test_ranks.py: real scripts, with each rank's last weights written out.

Several share one start, which is most of the time that these tests take.
"""

import contextlib
import importlib
import json
import sys
from pathlib import Path

from pixelplay import Run
from pixelplay._run.tensor_files import write_tensors
from pixelplay._system import ranks

if __name__ == "__main__":
    end, networks = Run._end, []
    Run._end = lambda run: (networks.append(run._learner.network), end(run))
    with ranks.connected():
        ranks.connected = contextlib.nullcontext
        for index, (script, flags) in enumerate(json.loads(sys.argv[1])):
            if status := importlib.import_module(script).main(flags):
                sys.exit(status)
            write_tensors(Path(f"{ranks.index()}-{index}"), dict(networks.pop().state_dict()))
