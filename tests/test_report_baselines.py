"""A baseline is read rightly from its file, and compared only with its own kind of score."""

import pytest
from helpers import ROOT, call, rows, succeed
from report_helpers import keep_figures, write_long_run, write_run

from pixelplay._report import figures

DRAW = figures.draw
STICKY = {"env": "Breakout", "sticky": 0.25, "noop_max": 0}


@pytest.fixture(autouse=True)
def _no_figures(monkeypatch):
    monkeypatch.setattr(figures, "draw", lambda *_: [])


def write_learner(path, **settings):
    """Its training mean over the last 250k of 500k steps is 3, and its evaluation 30."""
    write_run(path, 1, **STICKY | settings)
    scores = {100_000: 0, 250_000: 0, 300_000: 1, 300_001: 1, 500_000: 7}
    episodes = "".join(f"{step},{step // 1000},{score}\n" for step, score in scores.items())
    (path / "episodes.csv").write_text("step,seconds,score\n" + episodes)
    (path / "evaluations.csv").write_text("step,seconds,mean\n500000,500,30\n")


def test_dopamine_is_ranked_against_our_training_mean_in_every_format(tmp_path, capsys):
    write_learner(tmp_path / "runs/a")
    succeed("report", "runs --out report --baseline dopamine-rainbow")
    out = tmp_path / "report"
    assert "| Breakout | 3.00 | **4.50** |" in (out / "games.md").read_text()
    assert [row["mean"] for row in rows(out, "summary")] == ["3", "4.5"]
    assert float(rows(out, "aggregates")[0]["value"]) == pytest.approx((3 - 1.7) / 28.8)
    assert [(row["group"], row["mean"]) for row in rows(out, "summary-runs")] == [
        ("train_dqn", "30")
    ]
    words = "training episodes in the 250k steps before"
    assert words in capsys.readouterr().out
    assert words in (out / "index.html").read_text()
    for name in ("games", "summary", "aggregates"):
        assert all("training over 250k steps" in row["scored_by"] for row in rows(out, name))
        assert all(row["scored_by"] == "evaluation" for row in rows(out, f"{name}-runs"))
        for suffix in ("md", "tex"):
            assert words in (out / f"{name}.{suffix}").read_text()
            assert "last evaluation" in (out / f"{name}-runs.{suffix}").read_text()


def test_a_runs_json_keeps_the_exact_training_mean(tmp_path, capsys):
    write_learner(tmp_path / "runs/a")
    succeed("report", "runs --out first")
    succeed("report", "first/runs.json --out report --baseline dopamine-dqn")
    assert rows(tmp_path / "report", "summary")[0]["mean"] == "3"
    assert "estimated" not in capsys.readouterr().err


def test_each_baseline_is_drawn_beside_its_own_kind_of_score(tmp_path, monkeypatch):
    monkeypatch.setattr(figures, "draw", DRAW)
    drawn = keep_figures(monkeypatch)
    write_learner(tmp_path / "runs/a")
    succeed("report", "runs --out report --baseline dopamine-rainbow btr --resamples 100")

    def ends(name):
        return [line.get_ydata()[-1] for line in drawn[name].axes[0].lines]

    assert ends("curves-steps") == [3, 4.5]
    assert "250k steps" in drawn["curves-steps"].axes[0].get_ylabel()
    assert ends("curves-steps-runs") == [7]
    assert ends("evaluations") == [30, 5]
    for name, scores in {"iqm-steps": (3, 4.5), "iqm-evaluations": (30, 5)}.items():
        assert ends(name) == pytest.approx([(score - 1.7) / 28.8 for score in scores])
    for name, agent in {
        "aggregates": "btr",
        "aggregates-training-250k": "dopamine-rainbow",
    }.items():
        axes = drawn[name].axes[0]
        assert [label.get_text() for label in axes.get_yticklabels()] == ["train_dqn", agent]
        assert ("evaluation" if agent == "btr" else "training") in axes.get_xlabel()


def test_a_run_with_no_evaluation_is_not_ranked_against_evaluations(tmp_path, capsys):
    write_learner(tmp_path / "runs/a")
    write_learner(tmp_path / "runs/b", lr=0.1)
    (tmp_path / "runs/b/evaluations.csv").unlink()
    succeed("report", "runs --out report --baseline btr")
    assert [row["group"] for row in rows(tmp_path / "report", "summary")] == ["lr=0.001", "btr"]
    assert "left out of that comparison: runs/b" in capsys.readouterr().err
    alone = (tmp_path / "report/games-runs.md").read_text()
    assert "| lr=0.001 (evaluation) | lr=0.1 (training) |" in alone
    assert "**" not in alone


@pytest.mark.parametrize(
    ("scored_by", "ours"),
    [("evaluation", "30"), ("Training over 400k steps", "2.25"), ("training", "7"), ("", "30")],
)
def test_a_file_says_which_score_it_has(scored_by, ours, tmp_path, capsys):
    write_learner(tmp_path / "runs/a")
    (tmp_path / "b.csv").write_text(f"game,step,score,scored_by\nBreakout,500k,9,{scored_by}\n")
    succeed("report", "runs --out report --baseline b.csv")
    assert [row["mean"] for row in rows(tmp_path / "report", "summary")] == [ours, "9"]
    assert ("taken to be evaluations" in capsys.readouterr().err) == (not scored_by)


def test_the_readmes_figures_are_like_for_like(tmp_path):
    data = ROOT / "docs/data/rainbow-atari.json"
    succeed("report", data, "--baseline dopamine-rainbow --ignore-edits --resamples 100 --out o")
    ours, theirs = (r["value"] for r in rows(tmp_path / "o", "aggregates") if "IQM" in r.values())
    readme = " ".join((ROOT / "README.md").read_text().split())
    assert f"{float(ours):.2f}" == "0.48"
    assert "of the training scores | Rainbow: **0.48**" in readme
    assert f"Dopamine's Rainbow: {float(theirs):.2f}" in readme
    assert "estimated" in (tmp_path / "o/games.tex").read_text()


def test_the_true_agents_and_their_protocols_are_named(tmp_path, capsys):
    write_learner(tmp_path / "runs/a", eval_epsilon=0.001, life_loss_terminal=False)
    succeed("report", "runs --out report --baseline all")
    page, warnings = (tmp_path / "report/index.html").read_text(), capsys.readouterr().err
    assert "JAX DQN, with Adam and squared error" in page
    assert "Castro" not in page
    assert "btr has noop_max=30 and eval_epsilon=0.01" in warnings
    assert "bbf has noop_max=30 and life_loss_terminal=true" in warnings
    assert "dopamine" not in warnings
    assert "JAX" in (ROOT / "NOTICE.md").read_text()


def published(tmp_path, text, game="Pong"):
    """A file's score at 500k steps."""
    write_long_run(tmp_path / "runs/a", 1, env=game)
    (tmp_path / "b.csv").write_text(text.replace("|", "\n"), encoding="utf-8")
    succeed("report", "runs --out report --baseline b.csv --resamples 100")
    _, theirs = rows(tmp_path / "report", "summary")
    return float(theirs["mean"])


@pytest.mark.parametrize(
    "text",
    [
        "game,seed,step,score|Pong,1,500224,10|Pong,2,500620,50|Pong,3,500040,300",
        "game,run,step,score|Pong,seed-1,500224,10|Pong,seed-2,500620,50|Pong,seed-3,500040,300",
        "game,step,score|Pong,500224,10|Pong,500620,50|Pong,500040,300",
        "game,seed,step,score|Pong,1,400k,0|Pong,1,600k,80|Pong,2,0,0|Pong,2,500k,200",
        "game,seed,step,score|Pong,1,500k,40|Pong,2,500k,200|Pong,3,300k,9|Pong,mean,500k,83",
    ],
)
def test_a_baselines_seeds_are_read_at_the_step_and_then_averaged(text, tmp_path, capsys):
    assert published(tmp_path, text) == 120
    assert ("only 2 of b's 3 seeds" in capsys.readouterr().err) == ("300k" in text)


def test_a_dense_curve_is_not_taken_for_seeds(tmp_path):
    points = "|".join(f"Pong,{step}k,{step}" for step in range(1, 501))
    assert published(tmp_path, f"game,step,score|{points}") == 500


@pytest.mark.parametrize(
    ("game", "text", "score"),
    [
        ("Pong", "game;step;score|Pong;500000;-17.125", -17.125),
        ("Skiing", "game;step;score|Skiing;500000;-17.125|Pong;5;0.5", -17.125),
        ("Skiing", "game;step;score|Skiing;500.000;-17.125|Pong;5;0,5", -17125),
        ("Skiing", 'game,step,score|Skiing,500000,"-17,125"|Pong,5,"0,5"', -17.125),
        ("Qbert", "game;step;score|Qbert;500000;4,321|Pong;5;1,234.5", 4321),
        ("Pong", "Table 2: scores, by game||game,step,score|Pong,500k,3", 3),
        ("Pong", "Game,Step (agent steps),Score|,steps,points|Pong,500k,3", 3),
        ("Pong", "agent,game,step,score|a,Pong,500k,3|Total,,500k,3|,Mean,,3", 3),
        ("Pong", "game,step,score|Pong,1,N/A|Pong,500k,3|Pong,500k,NaN|Pong,2,#N/A|Pong,3,-", 3),
        ("Pong", "# by hand, in May|game,step,score|game,step,score|Pong,500k,(3)", -3),
        ("MontezumaRevenge", "game,step,score|Montezuma's Revenge,500k,3", 3),
        ("MontezumaRevenge", "game,step,score|Montezuma’s Revenge,500k,3", 3),
        ("Pong", ",game,seed,step,score,std|0,Pong,1,500k,2,0.1|1,Pong,2,500k,4,0.2", 3),
        ("UpNDown", "game,step,score|Up and Down,500k,3", 3),
        ("Pitfall", "game,step,score|Pitfall!,500k,3", 3),
        ("CartPole-v1", "game,step,score|cartpole-v1,500k,3", 3),
    ],
)
def test_a_messy_file_is_read_as_the_clean_one(game, text, score, tmp_path):
    assert published(tmp_path, text, game) == score


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("run,game,step,score|DQN,Pong,5,1|Rainbow,Pong,5,9", "'DQN' and 'Rainbow' in its column"),
        ("run,game,step,score|lr0.1,Pong,5,1|lr0.01,Pong,5,9", "could be agents or seeds"),
        ("net,seed,game,step,score|big,1,Pong,5,1|small,2,Pong,5,9", "its column `net`"),
        ("lr,game,step,score|0.1,Pong,500224,1|0.2,Pong,500040,9", "of another lr"),
        ("game,run,seed,step,score|Pong,C51,1,5,1|Pong,Rainbow,2,5,9", "its column `run`"),
        ("game,lr,seed,step,score|Pong,0.1,1,500224,1|Pong,0.2,1,500620,9", "its column `lr`"),
        ("game,trial,step,score|Pong,1,10,1|Pong,1,30,1|Pong,2,20,9", "its column `trial`"),
        ("game,update_rule,step,score|Pong,a,5,1|Pong,b,5,9", "its column `update_rule`"),
        ("game,source,step,score|Pong,a,5,1|Pong,b,5,9", "its column `source`"),
        ("note,game,step,score|,Pong,5,1|,Pong,5,3|Total,Pong,5,4", "of another note"),
        ("game,seed,step,score|Pong,1,5,1|Pong,2,5,3|Pong,SD,5,1", "'1' and 'SD'"),
        ("game,step,score|Pong,10,1|Pong,30,1|Pong,20,9|Pong,40,9", "Add a column `seed`"),
        pytest.param(
            "game,step,score"
            + "".join(f"|Pong,{5000 * i + late},{late}" for i in range(99) for late in (40, 620)),
            "Add a column `seed`",
            id="unnamed seeds, sorted by step",
        ),
        ("game,step,score,score.1|Pong,5,1,9", "two columns could be the score"),
        ('game,step,score|Pong,5,"17,125"', "17,125 has two readings"),
        ("game,seed,step,score|Pong,1,5,1|Pong,1,5,9", "lines 2 and 3, of one seed"),
        ("game,step,score,Score|Pong,5,1,9", "two columns could be the score"),
        ("method,algorithm,game,step,score|a,b,Pong,5,1", "two columns could be the agent"),
        ("game,step,score|Qbert,500.000,4.321", "4.321 has two readings beside 500.000"),
        ("game,step,score|Qbert,500.000,4.5", "500.000 has two readings beside 4.5"),
        ('game,step,score|Qbert,5,"4,321"|Pong,5,"0,5"|Pong,6,0.5', "4,321 has two readings"),
        ("game,step,score|,frames,points|Pong,5,1", "`step` has the unit 'frames'"),
        ("game,step (millions),score|Pong,5,1", "`step` has the unit 'millions'"),
        ("agent,game,step,score|a,Pong,5,1|,Pong,6,9", "only some rows of Pong give the agent"),
        ("game,step,score,scored_by|Pong,5,1,best", "`scored_by` is evaluation"),
    ],
)
def test_a_file_with_two_readings_is_refused(text, cause, tmp_path, capsys):
    write_run(tmp_path / "runs/a", 1)
    (tmp_path / "b.csv").write_text(text.replace("|", "\n"))
    assert call("report", "runs --out report --baseline b.csv") == 2
    assert cause in capsys.readouterr().err
