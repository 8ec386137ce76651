"""Run folders of release 5ab5b9a must open for good. These were written once, and are never remade.

`values.json` has what that release's `load` gave along a fixed line of play.
"""

import json
import shutil

import numpy as np
import pytest
from helpers import ROOT, meta, rows, same_tensors, scores, weights

import pixelplay
from pixelplay._settings.fields import declared
from pixelplay._settings.files import read_mapping
from pixelplay._settings.migration import is_as_saved
from pixelplay._system.user_code import import_file

FIXTURES = ROOT / "tests/fixtures/5ab5b9a"
VALUES = json.loads((FIXTURES / "values.json").read_text())


def values_along_a_fixed_line(agent):
    found = []
    with agent.make_env() as env:
        observation, _ = env.reset(seed=3)
        for step in range(8):
            found.append(agent.values(observation))
            agent.act(observation, greedy=True)  # which advances a memory
            observation, _, terminated, truncated, _ = env.step(step % env.action_space.n)
            if terminated or truncated:
                break
    return np.array(found)


@pytest.mark.parametrize("config", sorted(ROOT.glob("tests/fixtures/*/*/config.yaml")))
def test_the_migration_has_every_setting_that_a_release_lacked(config):
    script = getattr(pixelplay.scripts, meta(config.parent)["script"].replace("my_", "train_"))
    assert is_as_saved(read_mapping(config), declared(script.Settings))


def opened(name, run, tmp_path, as_copy):
    """The script's `main`, and the keywords that name it. A copy is the release's own file."""
    shutil.copytree(FIXTURES / name, run)
    script = meta(run)["script"]
    if not as_copy:
        return getattr(pixelplay.scripts, script).main, {}
    lines = (run / meta(run)["source"]["script"]["copy"]).read_text().splitlines(keepends=True)
    copy = tmp_path / "mine.py"
    # The changelog's step for a copy of train_dqn.py.
    copy.write_text("".join(line for line in lines if "released_names" not in line))
    return import_file(copy).main, {"script": copy}


@pytest.mark.parametrize(
    ("name", "as_copy"),
    [(name, name == "copied-script") for name in VALUES]
    + [(name, True) for name in VALUES if name != "copied-script"],
)
def test_it_gives_the_same_values_and_resumes(name, as_copy, run, tmp_path):
    main, named = opened(name, run, tmp_path, as_copy)
    step, episodes, network = meta(run)["step"], rows(run, "episodes"), weights(run)
    expected = pytest.approx(np.array(VALUES[name]), abs=1e-5)
    assert values_along_a_fixed_line(pixelplay.load(run, **named)) == expected

    def resume(*flags):
        steps = str(meta(run)["step"] + 40)
        assert main(["--resume", str(run), "--steps", steps, "--eval-every", "0", *flags]) == 0

    resume("--lr", "1e-30")  # saved anew, with a step too small to move a weight
    assert values_along_a_fixed_line(pixelplay.load(run)) == expected
    assert meta(run)["resumes"][0]["changed"].keys() <= {"steps", "lr", "eval_every", "source"}

    resume("--lr", "1e-3")
    assert meta(run)["resumes"][0]["step"] == step
    assert rows(run, "episodes")[: len(episodes)] == episodes
    assert not same_tensors(weights(run), network)
    assert len(scores(tmp_path, run, "--episodes 1")["episodes"]) == 1
