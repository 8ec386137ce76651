"""What a report says of its runs is true of each, and is what it did."""

import json
import tracemalloc

import numpy as np
import pytest
from helpers import ROOT, call, rows, succeed, tiny, train
from report_helpers import add_to_meta, keep_figures, summary, write_long_run, write_run
from safetensors.numpy import save_file

from pixelplay._report import figures, statistics
from pixelplay._sweep.plan import Job
from pixelplay._sweep.warned import repeat_warnings

DRAW = figures.draw
ENCODER = """
from torch import nn
from widths import WIDTH

def make(shape):
    return nn.Sequential(nn.Flatten(), nn.Linear(shape[0] * shape[1] * shape[2], WIDTH))
"""


@pytest.fixture(autouse=True)
def _no_figures(monkeypatch):
    monkeypatch.setattr(figures, "draw", lambda *_: [])


def test_a_heading_is_true_of_every_cell(tmp_path, capsys):
    write_long_run(tmp_path / "runs/a", 1, steps=100_000)
    write_long_run(tmp_path / "runs/b", 1, steps=120_000, env="Boxing")
    write_long_run(tmp_path / "runs/c", 9, steps=200_000, lr=0.1)
    (tmp_path / "b.csv").write_text("game,step,score\nPong,0,5\nPong,1M,5\nBoxing,120k,0\n")
    succeed("report", "runs --out report --baseline b.csv")
    heading, _, _, pong, *_ = (tmp_path / "report/games.md").read_text().splitlines()
    assert heading.split(" | ")[1:] == [
        "lr=0.001 at 100,000 to 120,000",
        "lr=0.1 at 200,000",
        "b at 100,000 to 120,000",
        "b at 200,000 |",
    ]
    assert pong == "| Pong | 1.00 | **9.00** | **5.00** | 5.00 |"  # ranked at the same steps
    assert "lr=0.001 has games of 100,000 to 120,000 steps" in capsys.readouterr().err


def test_a_summary_row_spans_its_seeds_steps(tmp_path):
    write_long_run(tmp_path / "runs/a", 1, steps=100_000)
    write_long_run(tmp_path / "runs/b", 1, steps=120_000, seed=2)
    assert summary(tmp_path, "steps", "max_steps") == [("100000", "120000")]


def test_a_game_with_no_finished_episode_has_a_panel_that_says_so(tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(figures, "draw", DRAW)
    drawn = keep_figures(monkeypatch)
    write_run(tmp_path / "runs/a", 1, env="boxes", evaluated=False)
    write_run(tmp_path / "runs/b", 1, env="flappy")
    (tmp_path / "runs/b/episodes.csv").write_text("step,seconds,score\n")
    succeed("report", "runs --out report")

    def notes(name):
        return {axes.get_title(): [t.get_text() for t in axes.texts] for axes in drawn[name].axes}

    for name in ("curves-steps", "curves-time"):
        assert notes(name) == {"boxes": [], "flappy": ["no finished training episode"]}
    assert notes("evaluations") == {"boxes": ["no evaluation"], "flappy": []}
    assert "no training episode has finished in runs/b" in capsys.readouterr().err


def test_an_interrupted_search_has_no_results(tmp_path, capsys):
    write_run(tmp_path / "runs/search/trial-1/seed-1", 99)
    (tmp_path / "runs/search/trials.json").write_text("{}")
    assert call("report", "runs/search --out report") == 2
    assert "no fresh seeds yet" in capsys.readouterr().err

    write_run(tmp_path / "runs/plain", 1)
    (tmp_path / "runs/search/fresh").mkdir()
    assert summary(tmp_path, "mean") == [("1",)]
    assert "no fresh seeds yet" in capsys.readouterr().err

    succeed("report", "runs/search/trial-1 --out report")
    assert "is from a search's trial" in capsys.readouterr().err


def source(**files):
    """Each is two letters: for the file's hash, and for its syntax tree's if that was recorded."""
    return {
        role if role == "script" else f"import:{role}": {"file": f"{role}.py", "sha256": of[0] * 64}
        | ({"code": of[1] * 64} if of[1:] else {})
        for role, of in files.items()
    }


@pytest.mark.parametrize("games", [("boxes", "flappy"), ("boxes", "Pong")])
def test_other_code_on_other_games_is_kept_apart_as_is_said(games, tmp_path, capsys):
    for game, digest in zip(games, "ab", strict=True):
        write_run(tmp_path / "runs" / game, 1, env=game)
        add_to_meta(tmp_path / "runs" / game, source=source(script=digest))
    assert sorted(summary(tmp_path, "group")) == [("source=aaaaaaaa",), ("source=bbbbbbbb",)]
    assert "They are kept apart" in capsys.readouterr().err


def test_a_change_on_resume_is_kept_apart_on_other_games_as_is_said(tmp_path, capsys):
    for game in ("boxes", "flappy"):
        write_run(tmp_path / "runs" / game, 1, env=game)
    change = {"step": 500, "changed": {"lr": {"from": 0.1, "to": 0.001}}}
    add_to_meta(tmp_path / "runs/boxes", resumes=[change])
    assert summary(tmp_path, "group") == [("lr=0.1 to step 500 then 0.001",), ("lr=0.001",)]
    assert "is kept apart" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("sources", "groups"),
    [
        (
            [source(script="ax", losses="bx"), source(script="ax", losses="cy")],
            ["source=aaaaaaaa+losses@bbbbbbbb", "source=aaaaaaaa+losses@cccccccc"],
        ),
        ([source(script="ax", losses="bx"), source(script="dx", losses="cx")], ["train_dqn"]),
        ([source(script="ax", mine="bx"), source(script="ax", yours="cy")], ["train_dqn"]),
        (
            [source(script="a"), source(script="ax", losses="bx"), source(script="dx")],
            ["train_dqn"],
        ),
        ([source(script="a"), source(script="dx")], ["source=aaaaaaaa", "source=dddddddd"]),
        (
            [
                source(script="a"),
                source(script="ax", losses="bx"),
                source(script="ax", losses="cy"),
            ],
            [f"source=aaaaaaaa{more}" for more in ("", "+losses@bbbbbbbb", "+losses@cccccccc")],
        ),
    ],
    ids=["an import", "comments", "other imports", "an older run", "its edit", "which is unknown"],
)
def test_edits_of_imported_files_split_groups_and_comments_do_not(sources, groups, tmp_path):
    for seed, files in enumerate(sources):
        write_run(tmp_path / f"runs/{seed}", 1, seed=seed)
        add_to_meta(tmp_path / f"runs/{seed}", source=files)
    assert [label for (label,) in summary(tmp_path, "group")] == groups
    succeed("report", "report/runs.json --out again")
    assert [row["group"] for row in rows(tmp_path / "again", "summary")] == groups
    succeed("report", "runs --ignore-edits --out pooled")
    assert len(rows(tmp_path / "pooled", "summary")) == 1


def test_a_comment_in_a_games_file_is_no_edit(tmp_path):
    game = (ROOT / "tests/toy_games.py").read_text()
    for seed, more in enumerate(["", "# a note\n", "EDITED = True\n"]):
        (tmp_path / "game.py").write_text(game + more)
        train(
            "train_dqn", tmp_path / f"runs/{seed}", f"--env game.py:Noise --steps 60 --seed {seed}"
        )
    assert sorted(summary(tmp_path, "seeds")) == [("1",), ("2",)]


def test_a_runs_warnings_are_repeated(tmp_path, capsys):
    for seed in range(5):
        write_run(tmp_path / f"runs/{seed}", 1, seed=seed)
        add_to_meta(tmp_path / f"runs/{seed}", warnings=["the <b>screen never changes."][:seed])
    succeed("report", "runs --out first")
    succeed("report", "first/runs.json --out report")
    note = "runs/1, runs/2, runs/3 and 1 more warned: the <b>screen never changes."
    assert capsys.readouterr().err.count(note) == 2
    assert note.replace("<b>", "&lt;b&gt;") in (tmp_path / "report/index.html").read_text()


def test_memory_grows_with_the_seeds_and_not_with_their_square():
    """A table of all pairs, for these resamples, takes 800 MB."""
    first, second = np.random.default_rng(0).integers(20, size=(2, 1000)).astype(float)
    tracemalloc.start()
    try:
        chance = statistics.probability_of_improvement
        found = statistics.bootstrap(chance, [first + 1], [second], resamples=100)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < 30e6
    assert found.value == pytest.approx((np.sign(first[:, None] + 1 - second).mean() + 1) / 2)


@pytest.mark.slow
def test_a_whole_report_of_two_groups_of_a_thousand_seeds(tmp_path, monkeypatch):
    write_run(tmp_path / "runs/a", 1)
    succeed("report", "runs --out one")
    (run,) = json.loads((tmp_path / "one/runs.json").read_text())
    runs = [
        run | {"score": seed % 7, "settings": run["settings"] | {"seed": seed, "lr": lr}}
        for lr in (0.1, 0.2)
        for seed in range(1000)
    ]
    (tmp_path / "runs.json").write_text(json.dumps(runs))
    monkeypatch.setattr(figures, "draw", DRAW)
    tracemalloc.start()
    try:
        succeed("report", "runs.json --out report --resamples 200")
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < 200e6
    assert rows(tmp_path / "report", "improvement")[0]["value"] == "0.5"


@pytest.mark.slow
def test_an_edit_of_an_imported_module_between_a_sweeps_seeds(tmp_path, capsys):
    (tmp_path / "widths.py").write_text("WIDTH = 8\n")
    (tmp_path / "mine.py").write_text(ENCODER)
    flags = tiny("train_dqn").replace("--seed 1", "") + " --network mine.py:make --steps 100"
    succeed("sweep", "train_dqn --out runs --seeds 1 --", flags)
    (tmp_path / "widths.py").write_text('"""A docstring."""\n\nWIDTH = 8  # and a comment\n')
    succeed("sweep", "train_dqn --out runs --seeds 1 2 --", flags)
    assert summary(tmp_path, "seeds") == [("2",)]

    (tmp_path / "widths.py").write_text("WIDTH = 16\n")
    assert call("sweep", "train_dqn --out runs --seeds 1 2 3 --", flags) == 2
    succeed("sweep", "train_dqn --out runs/edited --seeds 3 --", flags)
    capsys.readouterr()
    assert sorted(summary(tmp_path, "seeds")) == [("1",), ("2",)]
    warnings = capsys.readouterr().err
    assert "have versions of widths" in warnings
    assert "warned: --hidden-size does nothing" in warnings  # as each run did, in its log


def test_scores_from_beneath_a_wrapper_are_never_pooled_with_the_wrappers(tmp_path, capsys):
    for seed in (1, 2, 3):
        write_run(tmp_path / f"runs/seed-{seed}", seed, env="CartPole-v1", seed=seed)
    game = {"scored_beneath": "NormalizeReward"}
    add_to_meta(tmp_path / "runs/seed-2", game=game)
    changed = {"scored_beneath": {"from": None, "to": "NormalizeReward"}}
    add_to_meta(tmp_path / "runs/seed-3", game=game, resumes=[{"step": 500, "changed": changed}])
    succeed("report", "runs --out report --ignore-edits")
    assert {row["group"]: row["mean"] for row in rows(tmp_path / "report", "summary")} == {
        "scored_beneath=none": "1",
        "scored_beneath=NormalizeReward": "2",
        "scored_beneath=null to step 500 then NormalizeReward": "3",
    }
    assert "different protocols (scored_beneath)" in capsys.readouterr().err
    repeat_warnings([Job("seed-2", tmp_path / "runs", ROOT / "train_dqn.py", [], 2)])
    assert "the runs differ in scored_beneath" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("network", "kernels", "groups"),
    [("nature", (8, 8), 1), ("nature", (8, 9), 2), ("nature", (), 2), ("mlp", (), 1)],
)
def test_widened_kernels_split_runs_only_if_they_may_differ(network, kernels, groups, tmp_path):
    write_run(tmp_path / "runs/0", 1, network=network)
    write_run(tmp_path / "runs/1", 1, network=network, seed=2, widen_kernels=True)
    for run, side in enumerate(kernels):
        (place := tmp_path / f"runs/{run}/checkpoints/step-000000001000").mkdir(parents=True)
        save_file({"weight": np.zeros((1, 1, side, side))}, place / "weights.safetensors")
    labels = summary(tmp_path, "group")
    assert (len(labels), "widen_kernels" in str(labels)) == (groups, groups > 1)
    succeed("report", "report/runs.json --out again")
    assert len(rows(tmp_path / "again", "summary")) == groups
