"""All the code that can change learning is recorded, and an edit of any of it is noticed."""

import json
import os
import runpy
import shlex
import shutil
import subprocess
import sys

import pytest
from helpers import ROOT, TINY_NETWORK, call, meta, succeed, tiny, toy, train

import pixelplay

FLAGS = TINY_NETWORK.replace("--hidden-size 16", "--workers 1 --num-envs 4 --eval-every 0")
FLAGS += " --steps 40 --lr-steps 1k"
OWN = "--env mine/game.py:make --network mine/net.py:make"
FILES = {
    "net.py": """
import sys, pathlib, importlib, json, torch
from blocks import layers
sys.path.insert(0, str(pathlib.Path(__file__).parent / "lib"))
import far

def make(shape, kind="flat"):
    import late
    importlib.import_module(f"kinds.{kind}")
    return torch.nn.Flatten()
""",
    "game.py": f"""
import runpy, rules

def make():
    return runpy.run_path({toy("Noise").rpartition(":")[0]!r})["Noise"]()
""",
    "blocks/__init__.py": "",
    "blocks/layers.py": "from . import deep\n",
    **dict.fromkeys(
        ("blocks/deep.py", "late.py", "lib/far.py", "kinds/flat.py", "rules.py", "unused.py"),
        "GAIN = 1\n",
    ),
}


@pytest.fixture
def mine(tmp_path, monkeypatch):
    for name, text in FILES.items():
        (tmp_path / "mine" / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / "mine" / name).write_text(text)
    monkeypatch.setattr(sys, "path", list(sys.path))
    yield tmp_path / "mine"
    for name in list(sys.modules):
        if name.partition(".")[0] in ("blocks", "late", "far", "kinds", "rules", "unused"):
            del sys.modules[name]


def rewrite_meta(run, **changes):
    (run / "meta.json").write_text(json.dumps(meta(run) | changes))


def test_an_edit_of_anything_that_the_users_files_import_ends_a_sweep(mine, tmp_path, capsys):
    run = tmp_path / "out/seed-1"
    succeed("train_a3c", FLAGS, OWN, "--seed 1 --run-dir", run)
    sweep = f"train_a3c --out out --seeds 2 --dry-run -- {FLAGS} {OWN}"
    for name in FILES.keys() - {"unused.py"}:
        (mine / name).write_text(FILES[name] + "GAIN = -1\n")
        assert call("sweep", sweep) == 2
        assert f"{mine / name} is not the" in capsys.readouterr().err
        (mine / name).write_text(f'"""Now documented."""\n{FILES[name]}\n# and explained\n')
    (mine / "unused.py").write_text("GAIN = -1")
    succeed("sweep", sweep)
    succeed("train_a3c", "--steps 80 --resume", run)
    pixelplay.load(run)
    assert not capsys.readouterr().err
    assert meta(run)["resumes"][0]["changed"].keys() == {"steps"}

    (mine / "late.py").write_text("GAIN = 2")
    assert call("sweep", sweep.replace("--seeds 2", "--vary gamma=0.5")) == 2
    capsys.readouterr()
    pixelplay.load(run)
    succeed("train_a3c", "--steps 120 --resume", run)
    printed = capsys.readouterr().err
    assert printed.count("late.py is not the module that trained this run") == 2
    assert "late.py was edited after this process imported it" in printed
    change = meta(run)["resumes"][1]["changed"]["source"]
    assert (run / change["to"]["import:late"]["copy"]).read_text() == "GAIN = 2"
    assert "GAIN = 1" in (run / change["from"]["import:late"]["copy"]).read_text()


def test_the_record_is_of_what_learns_however_the_run_is_started(run, tmp_path):
    train("train_dqn", run, "--steps 8")
    source = meta(run)["source"]
    files = {entry["file"] for entry in source.values()}
    assert {"losses.py", "replay.py", "envs.py", "pixelplay/_compute/optimizers.py"} <= files
    others = ("report", "sweep", "video", "site-packages", "helpers", "distributional")
    assert not [file for file in files if any(word in file for word in others)]
    assert sum((run / entry["copy"]).stat().st_size for entry in source.values()) < 500_000

    script = pixelplay.scripts.train_dqn
    settings = script.Settings(
        env=toy("Noise"), steps=8, replay_size=200, eval_every=0, seed=1, run_dir="direct"
    )
    script.train(settings, pixelplay.Run("train_dqn", settings))
    assert meta(tmp_path / "direct")["source"] == source


def test_what_a_copied_script_imports_is_recorded(mine, run):
    text = (ROOT / "train_dqn.py").read_text()
    (mine / "copy.py").write_text(f"{text}\n\ndef later():\n    import losses, rules\n")
    main = runpy.run_path(str(mine / "copy.py"))["main"]
    assert main(shlex.split(f"{tiny('train_dqn')} --steps 8 --run-dir run")) == 0
    assert {"import:rules", "import:pixelplay.scripts.losses"} <= meta(run)["source"].keys()
    assert "import:losses" not in meta(run)["source"]


def test_an_upgrade_is_one_warning_and_an_edit_of_the_suite_ends_a_sweep(tmp_path, capsys):
    run, flags = tmp_path / "out/seed-1", f"{FLAGS} --env '{toy('Noise')}'"
    succeed("train_a3c", flags, "--seed 1 --run-dir", run)
    other = {"sha256": "0", "code": "0"}
    source = {
        role: entry if role == "import:toy_games" else entry | other
        for role, entry in meta(run)["source"].items()
    }
    rewrite_meta(run, source=source)
    sweep = f"train_a3c --out out --seeds 1 2 --dry-run -- {flags}"
    assert call("sweep", sweep) == 2
    rewrite_meta(run, versions={"pixelplay": "0.0.1"})
    capsys.readouterr()
    succeed("sweep", sweep)
    succeed("train_a3c", "--steps 80 --resume", run)
    printed = capsys.readouterr().err
    assert printed.count("warning") == printed.count("another version of pixelplay") == 2


def test_an_older_run_is_compared_by_its_kept_copy(run, tmp_path, capsys):
    shutil.copytree(ROOT / "tests/fixtures/5ab5b9a/blind-edges", run)
    text = (run / meta(run)["source"]["script"]["copy"]).read_text()
    (tmp_path / "mine.py").write_text(f"{text}# a note\n")
    pixelplay.load(run, script="mine.py")
    assert not capsys.readouterr().err
    (tmp_path / "mine.py").write_text(f"{text}GAIN = 2\n")
    pixelplay.load(run, script="mine.py")
    assert "is not the script" in capsys.readouterr().err


def test_the_digest_of_code_never_changes():
    from pixelplay._run.syntax import read_syntax

    code = b"class A:\n    def f(self, *, x=None):\n        return {**x, 1: f'{x!r:>{x}}'}[1:]\n"
    assert read_syntax(code).digest[:16] == "47284d2777e93ae8"
    variants = ("x = 1", "x = 1.0", "x = True", "x = '1'", "x = -1", "y = 1", "x = [1]", "x = (")
    assert len({read_syntax(text.encode()).digest for text in variants}) == len(variants)


@pytest.mark.slow
def test_a_negated_loss_in_the_checkout_ends_a_sweep(tmp_path):
    shutil.copytree(ROOT / "pixelplay", tmp_path / "pixelplay")
    for file in ROOT.glob("*.py"):
        shutil.copy(file, tmp_path)

    def sweep(seeds):
        words = shlex.split(f"sweep.py train_a3c --out out --env boxes --seeds {seeds} -- {FLAGS}")
        environment = {name: text for name, text in os.environ.items() if name != "PYTHONPATH"}
        command = [sys.executable, *words]
        return subprocess.run(command, capture_output=True, text=True, env=environment)

    assert sweep("1").returncode == 0
    losses = tmp_path / "losses.py"
    losses.write_text(losses.read_text() + "# a note\n")
    assert sweep("1 2").returncode == 0
    losses.write_text(losses.read_text().replace("    return ", "    return -", 1))
    refused = sweep("1 2 3")
    assert (refused.returncode, "losses.py is not the module" in refused.stderr) == (2, True)


LOADERS = {
    "popped": "sys.path.insert(0, LIB); from popped import GAIN; sys.path.pop(0)",
    "by_spec": "s = util.spec_from_file_location('h', at('by_spec'))\n"
    "s.loader.exec_module(util.module_from_spec(s))",
    "by_loader": "s = machinery.SourceFileLoader('h', at('by_loader'))\n"
    "s.exec_module(types.ModuleType('h'))",
    "by_text": "exec(pathlib.Path(at('by_text')).read_text())",
    "aliased": "sys.path.insert(0, LIB); held = imp('ali' + 'ased'); sys.path.pop(0)",
    "located": "sys.path.insert(0, LIB); found = pydoc.locate('loc' + 'ated'); sys.path.pop(0)",
}
HIDING = """
import os, pathlib, pydoc, sys, types, torch
from importlib import import_module as imp, machinery, util
LIB = os.path.join(os.path.dirname(__file__), "hidden")
at = lambda name: os.path.join(LIB, name + os.extsep + "py")
make = lambda shape: torch.nn.Flatten()
"""


def test_a_file_that_only_running_shows_is_recorded_in_any_process(mine, tmp_path, capsys, request):
    (mine / "hidden").mkdir()
    for name in LOADERS:
        (mine / f"hidden/{name}.py").write_text("GAIN = 1")
        request.addfinalizer(lambda name=name: sys.modules.pop(name, None))
    for file in ("first", "second"):  # which finds the modules imported already
        (mine / f"{file}.py").write_text(HIDING + "\n".join(LOADERS.values()))
    (mine / "plain.py").write_text(HIDING)
    for file in ("first", "second", "plain"):
        flags = f"{FLAGS} --env boxes --network mine/{file}.py:make"
        succeed("train_a3c", flags, f"--seed 1 --run-dir {file}/seed-1")
        roles = meta(tmp_path / file / "seed-1")["source"]
        users = {role[7:] for role in roles if ":" in role and "pixelplay" not in role}
        assert users == (set() if file == "plain" else LOADERS.keys())
    (mine / "hidden/by_spec.py").write_text("GAIN = -1")
    for more in ("--seeds 2", "--vary gamma=0.5"):
        sweep = f"train_a3c --out first {more} --dry-run -- {flags.replace('plain', 'first')}"
        assert call("sweep", sweep) == 2
        assert "by_spec.py is not the module" in capsys.readouterr().err
