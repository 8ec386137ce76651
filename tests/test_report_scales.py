"""--normalise: interval statistics for games that have no human scores."""

import pytest
from helpers import call, rows, succeed
from report_helpers import keep_figures, write_run

SCORES = {"CartPole-v1": (100, 200, 300, 500), "/games/maze.py:make": (-2000, -1500, -500, 0)}


@pytest.fixture(autouse=True)
def drawn(tmp_path, monkeypatch):
    for number, (game, scores) in enumerate(SCORES.items()):
        for index, score in enumerate(scores):
            script = ("train_dqn", "train_ppo")[index // 2]
            place = tmp_path / f"runs/{number}-{index}"
            write_run(place, score, script=script, env=game, seed=index % 2)
    return keep_figures(monkeypatch)


def _means(tmp_path):
    found = (row for row in rows(tmp_path / "report", "aggregates") if row["statistic"] == "mean")
    return [[float(row[name]) for name in ("low", "value", "high")] for row in found]


def test_minmax_spans_each_games_worst_and_best_run(tmp_path, drawn):
    succeed("report", "runs --out report --normalise minmax")
    assert _means(tmp_path) == [[0, 0.125, 0.25], [0.625, 0.8125, 1]]
    assert {"aggregates", "profiles", "iqm-steps"} <= drawn.keys()
    assert "uman" not in (tmp_path / "report/aggregates.md").read_text()


@pytest.mark.parametrize(
    "text",
    [
        "game,low,high\nCartPole-v1,0,500\nmaze.py:make,-2000,500\nOther,0,1\n",
        "\ufeffEnds;;\r\nHigh;Game; Low\r\n500,0;cartpole-v1;0\r\n500;maze.py:make;-2.000\r\n;;",
    ],
)
def test_a_file_gives_each_games_ends(text, tmp_path):
    (tmp_path / "ends.csv").write_bytes(text.encode())
    succeed("report", "runs --out report --normalise ends.csv")
    assert [mean for _, mean, _ in _means(tmp_path)] == pytest.approx([0.2, 0.75])


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("game,low\nCartPole-v1,0", "one column each of game, low and high"),
        ("game,low,high\nCartPole-v1,5,5", "line 2: the low of CartPole-v1 must be below"),
        ("game,low,high\nCartPole-v1,0,", "expected a number"),
        ("game,low,high\nCartPole-v1,0,1\nCartPole-v1,0,2", "given twice"),
        ("game,low,high\nPong,0,1", "none of the runs' games"),
    ],
)
def test_a_bad_file_is_named_and_nothing_is_written(text, cause, tmp_path, capsys):
    (tmp_path / "ends.csv").write_text(text)
    assert call("report", "runs --out report --normalise ends.csv") == 2
    assert cause in capsys.readouterr().err
    assert not (tmp_path / "report").exists()


def test_a_game_that_the_file_lacks_is_named(tmp_path, capsys):
    (tmp_path / "ends.csv").write_text("game,low,high\nCartPole-v1,0,500")
    succeed("report", "runs --out report --normalise ends.csv")
    assert "ends.csv lacks /games/maze.py:make" in capsys.readouterr().err
