"""report.py, on run folders whose scores are known."""

import html
import json
import re

import numpy as np
import pytest
import yaml
from helpers import call, contents, rows, succeed, tiny

from pixelplay._report import figures, statistics


@pytest.fixture
def no_figures(monkeypatch):
    monkeypatch.setattr(figures, "draw", lambda *_: [])


def write_run(path, score, evaluated=True, finished=True, script="train_dqn", **settings):
    """Its training scores rise to `score` - 1, and its last evaluation is `score`."""
    path.mkdir(parents=True)
    meta = {"format": 1, "script": script, "step": 1000, "finished": finished}
    (path / "meta.json").write_text(json.dumps(meta))
    defaults = {"env": "Pong", "seed": 1, "steps": 1000, "lr": 0.001, "sticky": 0.0}
    (path / "config.yaml").write_text(yaml.safe_dump(defaults | settings))
    episodes = [f"{10 * i},{i},0,{score - 1 - (i <= 90)},10,40,terminated\n" for i in range(1, 101)]
    (path / "episodes.csv").write_text(
        "step,seconds,worker,score,steps,frames,end\n" + "".join(episodes)
    )
    evaluations = f"500,50,10,99,0,0,0\n1000,100,10,{score},0,0,0\n" * evaluated
    (path / "evaluations.csv").write_text("step,seconds,episodes,mean,std,min,max\n" + evaluations)


def summary(tmp_path, *columns):
    succeed("report", "runs --out report")
    found = rows(tmp_path / "report", "summary")
    return [tuple(row[name] for name in columns) for row in found]


@pytest.mark.usefixtures("no_figures")
def test_seeds_are_pooled_and_other_settings_are_not(tmp_path, capsys):
    write_run(tmp_path / "runs/a", 10, seed=1, log_every=5)
    write_run(tmp_path / "runs/deep/b", 14.6, seed=2, env="pong", log_every=7)
    write_run(tmp_path / "runs/c", -20.7, seed=1, lr=0.01)
    write_run(tmp_path / "runs/d", 3, seed=1, env="ALE/Pong-v5", sticky=0.25)
    before = contents(tmp_path / "runs")
    assert summary(tmp_path, "group", "env", "seeds", "mean") == [
        ("sticky=0 lr=0.001", "Pong", "2", "12.3"),
        ("sticky=0 lr=0.01", "Pong", "1", "-20.7"),
        ("sticky=0.25 lr=0.001", "Pong", "1", "3"),
    ]
    found = [float(row["normalised"]) for row in rows(tmp_path / "report", "summary")]
    assert found[:2] == pytest.approx([33 / 35.3, 0])
    warnings = capsys.readouterr().err
    assert "different protocols (sticky)" in warnings
    assert "has 1 of 2 seeds; missing: 2" in warnings
    assert contents(tmp_path / "runs") == before


@pytest.mark.usefixtures("no_figures")
def test_a_setting_that_one_run_did_not_record_is_a_difference(tmp_path):
    write_run(tmp_path / "runs/a", 1, seed=1)
    write_run(tmp_path / "runs/b", 2, seed=2, init="he")
    assert summary(tmp_path, "group") == [("init=he",), ("init=unrecorded",)]


@pytest.mark.usefixtures("no_figures")
def test_scores_normalised_under_another_frame_cap_are_flagged(tmp_path, capsys):
    write_run(tmp_path / "runs/a", -3, max_episode_frames=600)
    write_run(tmp_path / "runs/b", 9, env="Boxing", max_episode_frames=108_000)
    write_run(tmp_path / "runs/c", 9, env="boxes", max_episode_frames=300)
    succeed("report", "runs --out report")
    assert re.findall(r"of (\w+) were cut at (\d+)", capsys.readouterr().err) == [("Pong", "600")]


@pytest.mark.usefixtures("no_figures")
def test_a_file_of_the_users_is_not_overwritten(tmp_path, capsys):
    write_run(tmp_path / "runs/a", 1)
    (tmp_path / "summary.tex").write_text("mine")
    assert call("report", "runs --out .") == 2
    assert "summary.tex" in capsys.readouterr().err
    assert (tmp_path / "summary.tex").read_text() == "mine"


@pytest.mark.usefixtures("no_figures")
def test_a_familys_own_settings_make_no_groups(tmp_path):
    write_run(tmp_path / "runs/a", 1, frame_skip=4)
    write_run(tmp_path / "runs/b", 2, env="doom:health_gathering", frame_skip=10)
    assert summary(tmp_path, "group", "normalised")[1] == ("train_dqn", "")


@pytest.mark.usefixtures("no_figures")
def test_a_live_run_without_evaluations_is_scored_and_marked(tmp_path):
    write_run(tmp_path / "runs/a", 5, evaluated=False, finished=False)
    with (tmp_path / "runs/a/episodes.csv").open("a") as file:
        file.write("1010,101,0,7")
    assert summary(tmp_path, "mean", "scored_by", "unfinished") == [("4", "training", "1")]


@pytest.mark.usefixtures("no_figures")
def test_logs_saved_by_a_spreadsheet(tmp_path, capsys):
    write_run(tmp_path / "runs/a", 5.5)
    path = tmp_path / "runs/a/evaluations.csv"
    text = path.read_text()
    path.write_bytes(text.strip().replace("\n", "\r\n").encode("utf-8-sig"))
    assert summary(tmp_path, "mean") == [("5.5",)]
    for spoilt in (text.replace(",", ";"), text.replace("5.5", '"5,5"')):
        path.write_text(spoilt)
        assert call("report", "runs --out other") == 2
        assert "spreadsheet" in capsys.readouterr().err
    assert not (tmp_path / "other").exists()


def test_names_stay_text_everywhere(tmp_path):
    name = "=1+<script>alert($a$)|a_b&50%"
    write_run(tmp_path / "runs/a", 1, env=name)
    assert summary(tmp_path, "env") == [("'" + name,)]
    page, markdown, latex = (
        (tmp_path / "report" / file).read_text()
        for file in ("index.html", "summary.md", "summary.tex")
    )
    assert html.escape(name) in page
    assert "<script" not in page
    assert r"=1+\<script\>alert(\$a\$)\|a_b\&50%" in markdown
    assert r"=1+\textless{}script\textgreater{}alert(\$a\$)\textbar{}a\_b\&50\%" in latex


def test_real_runs_give_every_figure_and_runs_json_repeats_the_report(tmp_path):
    flags = "--steps 400 --eval-every 400 --eval-episodes 2 --run-dir"
    succeed("train_option_critic", tiny("train_option_critic"), flags, "runs/options")
    succeed("train_a3c", tiny("train_a3c"), "--repeats 3", flags, "runs/figar")
    write_run(tmp_path / "runs/pong", 3)
    succeed("report", "runs --out report")
    out = tmp_path / "report"
    names = {"curves-steps", "curves-time", "termination", "aggregates", "profiles"}
    names |= {"option-use", "repeats"}
    assert {path.stem for path in out.glob("*.png")} == names
    assert {path.stem for path in out.glob("*.pdf")} == names
    sources = re.findall(r'(?:src|href)="(.{5})', (out / "index.html").read_text())
    assert sources == ["data:"] * len(names)

    tables = {path.name: path.read_text() for path in out.glob("*.csv")}
    (out / "notes.txt").write_text("mine")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(figures, "draw", lambda *_: [])
        succeed("report", "report/runs.json --out report")
    assert {path.name: path.read_text() for path in out.glob("*.csv")} == tables
    assert not list(out.glob("*.png"))
    assert (out / "notes.txt").exists()


@pytest.mark.parametrize(
    ("flags", "cause"),
    [("nowhere --out o", "no folder"), ("empty --out o", "no run"), ("a --out a", "a run folder")],
)
def test_bad_input(flags, cause, tmp_path, capsys):
    write_run(tmp_path / "a", 1)
    (tmp_path / "empty").mkdir()
    assert call("report", flags) == 2
    assert cause in capsys.readouterr().err


def test_the_statistics_are_rliables():
    """The expected figures are from rliable 1.2.0, with 2,000 to 5,000 resamples."""
    rng = np.random.default_rng(7)
    first, second = (rng.lognormal(shift, 1, (7, 5)).round(1) for shift in (0, -0.4))
    x, y = list(first.T), list(second.T / 2)
    found = [
        statistics.bootstrap(statistics.interquartile_mean, x, resamples=20_000),
        statistics.bootstrap(statistics.median, x, resamples=20_000),
        statistics.bootstrap(statistics.mean, x, resamples=20_000),
        statistics.bootstrap(statistics.probability_of_improvement, x, y, resamples=20_000),
    ]
    expected = np.array(
        [
            (0.7263158, 0.542, 0.937),
            (0.8857143, 0.600, 1.143),
            (0.8914286, 0.671, 1.157),
            (0.7061224, 0.571, 0.831),
        ]
    )
    assert np.array(found)[:, 0] == pytest.approx(expected[:, 0], abs=1e-6)
    assert np.array(found)[:, 1:] == pytest.approx(expected[:, 1:], abs=0.02)
    assert statistics.profile(x, np.array([0.5, 1, 2])) == pytest.approx(
        [22 / 35, 11 / 35, 2 / 35], abs=1e-6
    )


def test_a_game_with_more_seeds_has_no_more_weight():
    scores = [np.array([0.0]), np.array([1.0] * 7)]
    assert statistics.interquartile_mean(scores) == pytest.approx(0.5)
    assert statistics.profile(scores, np.array([0.5])) == pytest.approx([0.5])
