"""Run folders of format 1 must open for good. These were written once, and are never remade."""

import shutil

import pytest
from helpers import ROOT, SCRIPTS, meta, rows, same_tensors, scores, succeed, weights


@pytest.mark.parametrize("script", SCRIPTS)
def test_it_evaluates_and_resumes(script, run, tmp_path, capsys):
    shutil.copytree(ROOT / "tests/fixtures/format-1" / script, run)
    step, episodes, network = meta(run)["step"], rows(run, "episodes"), weights(run)
    assert len(scores(tmp_path, run, "--episodes 2 --checkpoint best")["episodes"]) == 2
    succeed(script, f"--steps {step + 64} --resume", run)
    assert "warning" not in capsys.readouterr().err
    assert meta(run)["resumes"][0]["step"] == step
    assert rows(run, "episodes")[: len(episodes)] == episodes
    assert not same_tensors(weights(run), network)
