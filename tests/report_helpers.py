"""Run folders whose scores are known, and reading their report."""

import json

import yaml
from helpers import meta, rows, succeed

from pixelplay._report import figures, page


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


def write_long_run(path, score, steps=500_000, **settings):
    write_run(path, score, **settings)
    with (path / "evaluations.csv").open("a") as file:
        file.write(f"{steps},900,10,{score},0,0,0\n")
    with (path / "episodes.csv").open("a") as file:
        file.write(f"{steps},900,0,{score - 1},10,40,terminated\n")


def add_to_meta(run, **more):
    (run / "meta.json").write_text(json.dumps(meta(run) | more))


def summary(tmp_path, *columns):
    succeed("report", "runs --out report")
    found = rows(tmp_path / "report", "summary")
    return [tuple(row[name] for name in columns) for row in found]


def keep_figures(monkeypatch):
    """By name, as a report draws them. Saving them is most of its time."""
    drawn = {}
    monkeypatch.setattr(figures, "write", lambda d, _: drawn.update({d.name: d.figure}))
    monkeypatch.setattr(page, "write", lambda *_: None)
    return drawn
