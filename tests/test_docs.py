"""The manual's commands parse against the real flags, its Python runs, and its links lead on."""

import dataclasses
import importlib
import re
import shlex

import pytest
from helpers import ROOT, SCRIPTS, succeed

import pixelplay
from pixelplay._settings.flags import PlainParser
from pixelplay._settings.presets import canonical_preset
from pixelplay._settings.training_flags import given_flags
from pixelplay._system.user_code import import_file

PYTHON_NAMES = ROOT / "docs/python.md"
PAGES = [*sorted(ROOT.glob("*.md")), *sorted((ROOT / "docs").glob("*.md"))]
_COMMAND = (
    r"(?:python|pixelplay|torchrun[^\n]*?) (train_\w+|test_agent|sweep|report)(?:\.py)? ([^`\n]*)"
)
COMMANDS = sorted({found for page in PAGES for found in re.findall(_COMMAND, page.read_text())})


class _Parsed(Exception):
    pass


def parse(script, words, monkeypatch):
    module = importlib.import_module(script)
    if words == ["--help"]:
        with pytest.raises(SystemExit, match="0"):
            module.main(words)
        return words
    if script in SCRIPTS:
        flags = given_flags(script, module.Settings, "-", words)
        if "preset" in flags:
            canonical_preset(script, flags["preset"])
        return flags

    def parse_and_stop(*arguments, real=PlainParser.parse):
        raise _Parsed(real(*arguments))

    with monkeypatch.context() as patch:
        patch.setattr(PlainParser, "parse", parse_and_stop)
        with pytest.raises(_Parsed) as parsed:
            module.main(words)
    if script == "sweep" and "--" in words:
        # An example is a copy of train_dqn.py.
        for name in parsed.value.args[0].scripts:
            swept = name.replace("examples/quantile_dqn.py", "train_dqn")
            parse(swept, words[words.index("--") + 1 :], monkeypatch)
    return vars(parsed.value.args[0])


def test_the_commands_parse(monkeypatch):
    assert len(COMMANDS) > 20
    for script, flags in COMMANDS:
        assert parse(script, shlex.split(flags, comments=True), monkeypatch), flags


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        path = page.parent / (target or page.name)
        assert path.exists(), target
        if anchor:
            headings = re.findall(r"(?m)^#+ (.*)", path.read_text())
            slugs = [re.sub(r"[^\w-]", "", text.lower().replace(" ", "-")) for text in headings]
            assert anchor in slugs


BLOCKS = [
    pytest.param(block, id=f"{page.stem}-{index}")
    for page in PAGES
    for index, block in enumerate(re.findall(r"(?s)```python\n(.*?)```", page.read_text()))
]


@pytest.mark.parametrize("block", BLOCKS)
def test_the_python_blocks_run(block, tmp_path, run, capsys):
    if "runs/pong" in block:
        flags = "--env Pong --preset fast --steps 32 --max-episode-frames 80 --eval-episodes 1"
        succeed("train_dqn", flags, "--replay-size 1k --run-dir runs/pong")
    (file := tmp_path / "block.py").write_text(block)
    module = import_file(file)
    if hasattr(module, "make"):
        succeed("train_dqn", f"--env {file}:make --dry-run")
    if hasattr(module, "main"):
        assert module.main(["--steps", "80", "--normalize-input", "--run-dir", str(run)]) == 0
        assert module.main(["--steps", "160", "--resume", str(run)]) == 0
        agent = pixelplay.load(run)
        assert (agent.step, agent.network.encoder.needs_calibration) == (160, False)
        file.write_text(block.replace("learner.needs_calibration", "False"))
        assert import_file(file).main(["--steps", "80", "--normalize-input"]) == 0
        assert capsys.readouterr().err.count("without calling `learner.calibrate`") == 1


def test_every_exported_name_and_field_of_a_learner_is_listed():
    listed = set(re.findall(r"\w+", " ".join(re.findall(r"`[^`\n]+`", PYTHON_NAMES.read_text()))))
    fields = {field.name for field in dataclasses.fields(pixelplay.Learner)}
    assert {*pixelplay.__all__, *fields} - listed == {"__version__"}
