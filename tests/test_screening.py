"""The design and the fit of benchmarks/screening.py."""

import importlib
import json
from pathlib import Path

import numpy as np
import pytest
from helpers import ROOT


@pytest.fixture
def screening(monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "benchmarks")
    return importlib.import_module("screening")


def test_twelve_games_balance_every_change_against_every_other(screening):
    signs = screening.design(12, 11)
    assert not signs.sum(0).any()
    assert np.array_equal(signs.T @ signs, 12 * np.eye(11))


def test_the_fit_finds_each_effect_and_takes_its_error_from_the_rest(screening):
    signs, true = screening.design(12, 3), np.array([0.3, 0, -0.1])
    unexplained = 0.2 * screening.design(12, 4)[:, 3]
    fitted, errors = screening.effects(signs, signs @ true + unexplained)
    assert fitted == pytest.approx(true)
    assert errors == pytest.approx([(12 * 0.2**2 / 9 / 12) ** 0.5] * 3)


def test_a_change_that_doubles_the_score_is_told_from_one_that_costs_time(screening, monkeypatch):
    def sweep(words, check):
        run = Path(words[words.index("--out") + 1], "game/seed-1")
        run.mkdir(parents=True)
        low, high = screening.anchors(words[words.index("--env") + 1])
        score = low + (high - low) * (0.7 if "--double" in words else 0.3)
        (run / "evaluations.csv").write_text(f"mean,seconds\n{score},{2 + ('--noisy' in words)}\n")

    monkeypatch.setattr(screening.subprocess, "run", sweep)
    flags = "--out screen --json found.json --change=--double --change=--noisy"
    monkeypatch.setattr("sys.argv", ["screening.py", *flags.split()])
    assert screening.main() == 0
    found = json.loads(Path("found.json").read_text())
    assert found["--double"] == pytest.approx({"score": 1, "error": 0, "time": 0})
    assert found["--noisy"] == pytest.approx({"score": 0, "error": 0, "time": 0.5})
