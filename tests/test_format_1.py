"""Run folders of format 1 must open for good. These were written once, and are never remade."""

import json
import shutil

import numpy as np
import pytest
from helpers import FIRST_SCRIPTS, ROOT, meta, rows, same_tensors, scores, succeed, weights


@pytest.mark.parametrize("script", FIRST_SCRIPTS)
def test_it_evaluates_and_resumes(script, run, tmp_path, capsys):
    shutil.copytree(ROOT / "tests/fixtures/format-1" / script, run)
    step, episodes, network = meta(run)["step"], rows(run, "episodes"), weights(run)
    assert len(scores(tmp_path, run, "--episodes 2 --checkpoint best")["episodes"]) == 2
    succeed(script, f"--steps {step + 64} --resume", run)
    assert "warning" not in capsys.readouterr().err
    assert meta(run)["resumes"][0]["step"] == step
    assert rows(run, "episodes")[: len(episodes)] == episodes
    assert not same_tensors(weights(run), network)


@pytest.mark.parametrize("script", FIRST_SCRIPTS)
def test_it_gives_the_values_that_the_first_release_did(script, run, tmp_path):
    """Also once it has been resumed, with a step too small to move a weight, and saved anew."""
    shutil.copytree(ROOT / "tests/fixtures/format-1" / script, run)
    expected = json.loads((ROOT / "tests/fixtures/release-1/traces.json").read_text())[script]
    for _ in range(2):
        succeed("test_agent", run, "--greedy --episodes 1 --trace trace.npz")
        for name, values in expected.items():
            assert np.load(tmp_path / "trace.npz")[name] == pytest.approx(values, abs=1e-6)
        succeed(script, f"--steps {meta(run)['step'] + 8} --lr 1e-30 --resume", run)


@pytest.mark.parametrize("script", FIRST_SCRIPTS)
def test_a_run_of_a_users_copy_opens_without_that_copy(script, run, tmp_path):
    shutil.copytree(ROOT / "tests/fixtures/format-1" / script, run)
    (run / "meta.json").write_text(json.dumps(meta(run) | {"script": "my_idea"}))
    with (run / "config.yaml").open("a") as config:
        config.write("my_weight: 0.5\n")
    expected = json.loads((ROOT / "tests/fixtures/release-1/traces.json").read_text())[script]
    succeed("test_agent", run, "--greedy --episodes 1 --trace trace.npz")
    assert np.load(tmp_path / "trace.npz")["values"] == pytest.approx(expected["values"], abs=1e-6)
