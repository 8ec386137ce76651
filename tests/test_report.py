"""report.py, on run folders whose scores are known."""

import html
import itertools
import json
import re
import shutil
import subprocess

import numpy as np
import pytest
from helpers import call, contents, meta, rows, succeed, tiny
from report_helpers import summary, write_long_run, write_run

from pixelplay._report import figures, page, statistics


@pytest.fixture
def no_figures(monkeypatch):
    monkeypatch.setattr(figures, "draw", lambda *_: [])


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
def test_last_actions_split_groups_but_are_no_other_protocol(tmp_path, capsys):
    write_run(tmp_path / "runs/a", 1, last_actions=0)
    write_run(tmp_path / "runs/b", 2, last_actions=2)
    assert len(summary(tmp_path, "group")) == 2
    assert "protocol" not in capsys.readouterr().err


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
    names |= {"evaluations", "iqm-steps", "iqm-time"}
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


@pytest.mark.usefixtures("no_figures")
def test_a_warm_start_and_a_changed_discount_are_not_plain_seeds(tmp_path, capsys):
    flags = f"{tiny('train_dqn')} --steps 200 --run-dir"
    succeed("train_dqn", flags, "runs/plain")
    succeed("train_dqn", "--resume runs/plain --checkpoint latest --seed 2 --run-dir runs/warm")
    succeed("train_dqn", flags, "runs/changed --seed 3 --gamma 0.1 --steps 196")
    succeed("train_dqn", "--resume runs/changed --gamma 0.99 --steps 200")
    assert summary(tmp_path, "group") == [
        (f"parent={tmp_path / 'runs/plain'}@200 gamma=0.99",),
        ("parent=none gamma=0.1 to step 200 then 0.99",),
        ("parent=none gamma=0.99",),
    ]
    assert "gamma changed from 0.1 to 0.99 at step 196" in capsys.readouterr().err


@pytest.mark.usefixtures("no_figures")
def test_a_stale_evaluation_is_not_the_score(tmp_path, capsys):
    write_run(tmp_path / "runs/a", 5, evaluated=False)
    with (tmp_path / "runs/a/evaluations.csv").open("a") as file:
        file.write("200,20,10,-21,0,0,0\n")
    assert summary(tmp_path, "mean", "steps", "scored_by") == [("4", "1000", "training")]
    assert "last evaluated at step 200, of 1,000" in capsys.readouterr().err


def test_a_seed_with_a_long_last_episode_stays_in_the_curve(tmp_path, monkeypatch):
    write_run(tmp_path / "runs/a", 2, env="boxes")
    write_run(tmp_path / "runs/b", 102, env="boxes", seed=2)
    path = tmp_path / "runs/b/episodes.csv"
    path.write_text("".join(path.read_text().splitlines(keepends=True)[:60]))
    drawn = {}
    monkeypatch.setattr(figures, "write", lambda drawing, _: drawn.update({drawing.name: drawing}))
    monkeypatch.setattr(page, "write", lambda *_: None)
    succeed("report", "runs --out report")
    assert drawn["curves-steps"].figure.axes[0].lines[0].get_ydata()[-1] == (1 + 100) / 2


@pytest.mark.usefixtures("no_figures")
@pytest.mark.parametrize(
    ("other", "end_fraction", "groups"),
    [
        ({"seed": 2, "steps": 2000, "lr_steps": 2000}, 1.0, ["train_dqn"]),
        ({"seed": 2, "steps": 2000, "lr_steps": 1000}, 0.1, ["train_dqn"]),
        ({"seed": 2, "steps": 2000, "lr_steps": 2000}, 0.1, ["steps=1000", "steps=2000"]),
        ({"steps": 2000, "lr_steps": 2000, "target_every": 8}, 0.1, ["steps=1000", "steps=2000"]),
        ({"seed": 2, "lr_steps": 500}, 0.1, ["lr_steps=500", "lr_steps=1000"]),
        ({"seed": 1, "steps": 2000, "lr_steps": 2000}, 1.0, ["steps=1000", "steps=2000"]),
    ],
)
def test_lengths_split_groups_only_where_they_matter(other, end_fraction, groups, tmp_path):
    write_run(tmp_path / "runs/a", 1, lr_steps=1000, lr_end_fraction=end_fraction)
    write_run(tmp_path / "runs/b", 1, lr_end_fraction=end_fraction, **other)
    assert [label for (label,) in summary(tmp_path, "group")] == groups


@pytest.mark.usefixtures("no_figures")
@pytest.mark.parametrize(
    "fading",
    [
        {"script": "train_rnd", "intrinsic_end_fraction": 0.0},
        {"script": "train_a3c", "log_barrier": 0.01},
    ],
)
def test_the_length_of_a_fading_term_splits_groups(fading, tmp_path):
    for seed, length in enumerate((500, 1000)):
        settings = {"lr_end_fraction": 1.0, "lr_steps": length} | fading
        write_run(tmp_path / f"runs/{seed}", 1, seed=seed, **settings)
    assert [label for (label,) in summary(tmp_path, "group")] == ["lr_steps=500", "lr_steps=1000"]


@pytest.mark.usefixtures("no_figures")
def test_a_group_is_named_for_a_setting_and_not_for_the_schedule_that_it_wakes(tmp_path):
    for on in (False, True):
        write_run(tmp_path / f"runs/{on}", 1, importance_steps=1000, prioritized=on)
    assert summary(tmp_path, "group") == [("prioritized=false",), ("prioritized=true",)]


@pytest.mark.usefixtures("no_figures")
def test_a_run_without_its_meta_is_named_and_the_rest_reported(tmp_path, capsys):
    for seed in (1, 2, 3):
        write_run(tmp_path / f"runs/{seed}", seed, seed=seed)
    (tmp_path / "runs/2/meta.json").unlink()
    (tmp_path / "runs/3/meta.json").write_text("{")
    assert summary(tmp_path, "seeds", "mean") == [("1", "1")]
    assert re.findall(r"runs/(\d).*left out", capsys.readouterr().err) == ["2", "3"]


@pytest.mark.usefixtures("no_figures")
def test_a_baseline_is_read_at_the_runs_step_and_under_their_protocol(tmp_path, capsys):
    sticky = {"env": "Breakout", "sticky": 0.25, "noop_max": 0}
    write_long_run(tmp_path / "runs/a", 30, steps=750_000, **sticky)
    succeed("report", "runs --out report --baseline dopamine-rainbow")
    found = rows(tmp_path / "report", "summary")[1]
    assert [found[key] for key in ("group", "mean", "steps")] == [
        "dopamine-rainbow",
        "10.35",
        "750000",
    ]
    assert "protocol" not in capsys.readouterr().err
    assert "Apache-2.0" in (tmp_path / "report/index.html").read_text()

    write_long_run(tmp_path / "short/a", 30, steps=100_016, env="Breakout")
    succeed("report", "short --out report --baseline all")
    assert [row["mean"] for row in rows(tmp_path / "report", "summary")] == ["30", "331.1"]
    warnings = capsys.readouterr().err
    assert "btr has the protocol sticky, from which runs here differ (sticky)" in warnings
    assert "btr's curve does not cover Breakout at step 100,016" in warnings


@pytest.mark.usefixtures("no_figures")
@pytest.mark.parametrize(
    "text",
    [
        "game,step,score\nPong,1000,1234.5\n",
        '\ufeff Game , Steps ,Score,\r\nALE/Pong-v5,"1,000","1,234.50",\r\n,,,\r\nBoxing,1k,,',
        "sep=;\r\ngame;step;score\r\npong;1.000;1.234,5\r\n",
        "env\tstep\tscore\rPong\t1,00E+03\t1\u202f234,5\r",
        "game,step,score\nPong,2000,1469\nPong,0,1100\nPong,0,900\n",
    ],
)
def test_a_baseline_as_spreadsheets_save_it(text, tmp_path):
    write_run(tmp_path / "runs/a", 1)
    (tmp_path / "theirs.csv").write_bytes(text.encode())
    succeed("report", "runs --out report --baseline theirs.csv")
    found = rows(tmp_path / "report", "summary")[1]
    assert (found["group"], found["mean"]) == ("theirs", "1234.5")


@pytest.mark.parametrize(
    ("flags", "text", "cause"),
    [
        ("--baseline dopamine-rainbo", "", "Did you mean dopamine-rainbow"),
        ("--baseline b.csv", "game,score\nPong,1", "no column step"),
        ("--baseline b.csv", "game;step;score\nPong;5;1.234", "line 2: 1.234 has two readings"),
        ("--baseline b.csv", "game,step,score\nPong,1,000,3", "more cells"),
        ("--baseline b.csv", "game,step,score\nPong,5,inf", "found 'inf'"),
        ("--baseline b.csv", "lr,game,step,score\n1,Pong,5,3\n2,Pong,5,4", "of another lr"),
        ("--metric frams", "", "Did you mean frames"),
        ("--rename lr=3=Slow", "", "OLD is one of 'lr=0.001', 'lr=0.01'"),
        ("--rename lr=0.01=lr=0.001", "", "two groups one name"),
    ],
)
def test_bad_baselines_metrics_and_names(flags, text, cause, tmp_path, capsys):
    write_run(tmp_path / "runs/a", 1)
    write_run(tmp_path / "runs/b", 1, lr=0.01)
    (tmp_path / "b.csv").write_text(text)
    assert call("report", "runs --out report", flags) == 2
    assert cause in capsys.readouterr().err
    assert not (tmp_path / "report").exists()


def write_study(tmp_path):
    scores = {("Pong", 0.001): (10, 14.6), ("Pong", 0.01): (-20.7, -20.7)}
    scores |= {("Boxing", 0.001): (0.1, 0.1), ("Boxing", 0.01): (6.1, 12.1)}
    for (game, lr), pair in scores.items():
        for seed, score in enumerate(pair):
            write_run(tmp_path / f"runs/{game}-{lr}-{seed}", score, env=game, lr=lr, seed=seed)


@pytest.mark.usefixtures("no_figures")
def test_the_table_of_games_by_methods(tmp_path):
    write_study(tmp_path)
    succeed("report", "runs --out report --rename lr=0.001=Ours 'lr=0.01=50% <b>'")
    assert (tmp_path / "report/games.md").read_text().splitlines()[:4] == [
        r"| game | Ours | 50% \<b\> |",
        "| --- | --: | --: |",
        r"| Boxing | 0.10 | **9.10** \[6.10, 12.1\] |",
        r"| Pong | **12.3** \[10.0, 14.6\] | -20.7 |",
    ]
    latex = (tmp_path / "report/games.tex").read_text()
    assert "Pong & \\textbf{12.3} {[}10.0, 14.6] & $-$20.7 \\\\\n\\hline\nNormalised IQM" in latex
    mean = rows(tmp_path / "report", "games")[-1]
    assert float(mean["Ours"]) == pytest.approx(33 / 35.3 / 2)
    assert (mean["50% <b> low"], mean["50% <b> high"]) == ("0.25", "0.5")
    assert "50% <b>" not in (tmp_path / "report/index.html").read_text()


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("pdflatex"), reason="needs pdflatex")
@pytest.mark.usefixtures("no_figures")
def test_the_latex_compiles(tmp_path):
    write_study(tmp_path)
    succeed("report", r"runs --out report --metric score --rename 'lr=0.01=[*]_#$%&{}~^\x<|> -1'")
    tables = sorted(tmp_path.glob("report/*.tex"))
    inputs = "".join(rf"\input{{report/{path.name}}}\newpage" for path in tables)
    document = rf"\documentclass{{article}}\begin{{document}}{inputs}\end{{document}}"
    (tmp_path / "paper.tex").write_text(document)
    done = subprocess.run(["pdflatex", "-halt-on-error", "paper"], capture_output=True, text=True)
    assert f"({len(tables)} pages" in done.stdout


def test_a_metric_and_the_interquartile_mean_are_drawn(tmp_path, monkeypatch):
    write_study(tmp_path)
    (tmp_path / "runs/Pong-0.01-0/progress.csv").write_text(
        "step,seconds,mine\n500,1,7\n1000,2,9\n"
    )
    drawn = {}
    monkeypatch.setattr(figures, "write", lambda drawing, _: drawn.update({drawing.name: drawing}))
    monkeypatch.setattr(page, "write", lambda *_: None)
    succeed("report", "runs --out report --metric Mine episodes.steps")
    found = [
        (row["metric"], row["seeds"], row["mean"]) for row in rows(tmp_path / "report", "metrics")
    ]
    assert found == [("mine", "1", "9"), *[("episodes.steps", "2", "10")] * 4]
    assert drawn["metric-mine"].figure.axes[0].lines[0].get_ydata()[[0, -1]].tolist() == [7, 9]
    # The middle two of the first group's last training scores: -0.9 on Boxing, and 9 on Pong.
    last = drawn["iqm-steps"].figure.axes[0].lines[0].get_ydata()[-1]
    assert last == pytest.approx((-1 / 12 + 29.7 / 35.3) / 2)


@pytest.mark.usefixtures("no_figures")
def test_a_baseline_follows_each_seeds_length(tmp_path, capsys):
    write_long_run(tmp_path / "runs/a", 1, steps=500_000, env="Breakout", sticky=0.25)
    write_long_run(tmp_path / "runs/b", 9, steps=1_000_000, env="Breakout", sticky=0.25, seed=2)
    succeed("report", "runs --out report --baseline dopamine-rainbow bbf")
    means = [float(row["mean"]) for row in rows(tmp_path / "report", "summary")]
    assert means == pytest.approx([5, (368 + 426.6) / 2])
    means = [float(row["mean"]) for row in rows(tmp_path / "report", "summary-training-250k")]
    assert means == pytest.approx([4, (4.5 + 16.2) / 2])
    assert "seeds of 500,000 to 1,000,000 steps" in capsys.readouterr().err


@pytest.mark.usefixtures("no_figures")
def test_a_baseline_with_our_scores_has_our_aggregates(tmp_path):
    scores = {"Pong": 0, "Boxing": 90, "Breakout": 5}
    for (game, score), seed in itertools.product(scores.items(), range(5)):
        write_run(tmp_path / f"runs/{game}-{seed}", score, env=game, seed=seed)
    lines = [f"{game},1000,{score}\n" for game, score in scores.items()]
    (tmp_path / "theirs.csv").write_text("game,step,score\n" + "".join(lines))
    succeed("report", "runs --out report --baseline theirs.csv")
    assert all(row["train_dqn"] == row["theirs"] for row in rows(tmp_path / "report", "games"))


@pytest.mark.usefixtures("no_figures")
def test_an_edited_game_is_another_experiment_and_a_parent_for_each_seed_is_not(tmp_path, capsys):
    for seed, digest in enumerate("aab"):
        write_run(path := tmp_path / f"runs/{seed}", 1, seed=seed, env="g.py:make")
        more = {"game": {"files": {"g.py": digest}}, "commit": f"c{seed}"}
        more["parent"] = {"run": f"/first/seed-{seed}", "step": 5000 + seed}
        (path / "meta.json").write_text(json.dumps(meta(path) | more))
    assert summary(tmp_path, "group", "seeds") == [("game_files=a", "2"), ("game_files=b", "1")]
    assert "pools runs of the commits c0, c1" in capsys.readouterr().err


@pytest.mark.usefixtures("no_figures")
def test_a_search_is_reported_by_its_fresh_seeds_and_hidden_differences_are_named(tmp_path, capsys):
    write_run(tmp_path / "runs/trial-1/seed-1", 99, dueling=True)
    write_run(tmp_path / "runs/fresh/trial-1/seed-2", 5, seed=2, dueling=True)
    write_run(tmp_path / "runs/fresh/start/seed-2", 1, seed=2, dueling=False, lr=0.5)
    (tmp_path / "runs/trials.json").write_text("{}")
    assert summary(tmp_path, "group", "mean") == [("dueling=false", "1"), ("dueling=true", "5")]
    assert "also differ in lr" in capsys.readouterr().err


def record_script(run, digest):
    script = {"file": "train_dqn.py", "sha256": digest * 64, "copy": "source/copy.py"}
    (run / "meta.json").write_text(json.dumps(meta(run) | {"source": {"script": script}}))


@pytest.mark.usefixtures("no_figures")
def test_edits_of_the_script_are_pooled_only_on_request(tmp_path, capsys):
    for seed, digest, lr in ((1, "a", 0.1), (2, "b", 0.1), (3, "b", 0.2)):
        write_run(run := tmp_path / f"runs/{seed}", seed, seed=seed, lr=lr)
        record_script(run, digest)

    succeed("report", "runs --ignore-edits --rename lr=0.1=slow --out pooled")
    found = [(row["group"], row["mean"]) for row in rows(tmp_path / "pooled", "summary")]
    assert found == [("slow", "1.5"), ("lr=0.2", "3")]
    versions = "have versions of their script or --network file: aaaaaaaa, bbbbbbbb."
    note = f"the runs of slow {versions} They are pooled"
    assert note in capsys.readouterr().err
    assert note in (tmp_path / "pooled/index.html").read_text()

    succeed("report", "pooled/runs.json --out apart")
    assert [row["group"] for row in rows(tmp_path / "apart", "summary")] == [
        "lr=0.1 source=aaaaaaaa",
        "lr=0.1 source=bbbbbbbb",
        "lr=0.2 source=bbbbbbbb",
    ]
    assert (
        f"the runs of lr=0.1 source=aaaaaaaa and lr=0.1 source=bbbbbbbb {versions} They are kept "
        "apart. If they learn alike, give --ignore-edits"
    ) in capsys.readouterr().err


@pytest.mark.usefixtures("no_figures")
@pytest.mark.parametrize(("flag", "second_lr"), [("", 0.1), ("--ignore-edits", 0.2)])
def test_edits_that_are_compared_or_stay_apart_anyway_get_no_note(
    tmp_path, capsys, flag, second_lr
):
    for digest, lr in (("a", 0.1), ("b", second_lr)):
        write_run(run := tmp_path / f"runs/{digest}", 1, seed=1, lr=lr)
        record_script(run, digest)

    succeed("report", f"runs {flag} --out report")
    assert len(rows(tmp_path / "report", "summary")) == 2
    assert "have versions" not in capsys.readouterr().err
