"""Someone else's run folder runs nothing that the user has not named, as it is now."""

import shutil
from pathlib import Path

import pytest
import vizdoom
import yaml
from helpers import ROOT, call, config, meta, succeed, tiny

import pixelplay
from pixelplay._system.user_code import import_file

FIXTURES = ROOT / "tests/fixtures/5ab5b9a"


@pytest.mark.parametrize(
    ("script", "command"),
    [
        ("test_agent", "{run}"),
        ("test_agent", "{run} --policy random"),
        ("train_ppo", "--steps 1k --resume {run}"),
        ("train_ppo", "--dry-run --config {run}/config.yaml"),
    ],
)
def test_a_cfg_that_a_run_names_must_be_named(script, command, run, tmp_path, capsys):
    shutil.copytree(FIXTURES / "ppo-lstm-doom", run)
    bundled, notes, cfg = Path(vizdoom.scenarios_path), tmp_path / "notes.txt", run / "map.CFG"
    notes.write_text("mine")
    shutil.copy(bundled / "basic.wad", run)
    cfg.write_text((bundled / "basic.cfg").read_text() + f"\ngame_args = +logfile {notes}\n")
    (run / "config.yaml").write_text(yaml.safe_dump(config(run) | {"env": str(cfg)}))
    assert call(script, command.format(run=run)) == 2
    assert f"--env {cfg}" in capsys.readouterr().err
    assert notes.read_text() == "mine"


def test_a_cfg_of_ones_own_is_named_once(run, tmp_path):
    for name in ("basic.cfg", "basic.wad"):
        shutil.copy(Path(vizdoom.scenarios_path) / name, tmp_path)
    succeed("train_ppo", tiny("train_ppo"), "--env basic.cfg --num-envs 1 --steps 5 --run-dir", run)
    assert pixelplay.load(run).settings.env == str(tmp_path / "basic.cfg")


@pytest.mark.parametrize("changed", ["the script", "a module beside it", "a file that it reads"])
def test_a_file_in_a_run_folder_is_trusted_by_its_content(changed, run, tmp_path):
    shutil.copytree(FIXTURES / "copied-script", run)
    script = run / meta(run)["source"]["script"]["copy"]
    text = (run / "meta.json").read_text()
    (run / "meta.json").write_text(text.replace(meta(run)["source"]["script"]["file"], str(script)))
    helper = script.with_name(f"helper_of_{tmp_path.name}.py")
    helper.write_text("")
    (commands := run / "commands.txt").write_text("")
    added = f"import {helper.stem}\nexec(open({str(commands)!r}).read())"
    lines = [line for line in script.read_text().splitlines() if "released_names" not in line]
    script.write_text("\n".join([*lines, added, ""]))
    pixelplay.load(run, script=script)
    assert import_file(script).main(["--resume", str(run), "--steps", "124"]) == 0
    assert pixelplay.load(run).step == 124

    with (
        {"the script": script, "a module beside it": helper}.get(changed, commands).open(
            "a"
        ) as file
    ):
        file.write("open('ran', 'w').close()\n")
    with pytest.raises(pixelplay.UsageError, match="has changed since"):
        pixelplay.load(run)
    assert not (tmp_path / "ran").exists()
