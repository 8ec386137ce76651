"""sweep.py --search. Its runs are played in this process, by a script whose scores are known."""

import json
import math

import optuna
import pytest
import yaml
from helpers import call, config, contents, meta, rows, succeed

import pixelplay
from pixelplay._sweep import local, plan
from pixelplay.scripts import train_dqn

START = "train_dqn --out out --env CartPole-v1 --jobs 1 --fresh-seeds 2"
SHARED = "-- --preset fast --steps 400 --eval-every 100 --lr 1e-6 --device cpu"


class Pretended:
    """A run that evaluates once each time it is polled. It is best at a rate of 1e-3."""

    def __init__(self, job, _slot):
        self.job, self.returncode, self.step = job, None, 0
        text = plan.settings_of(train_dqn, job)
        self.quality = -abs(math.log10(text["lr"]) + 3)
        job.run_dir.mkdir(parents=True, exist_ok=True)
        (job.run_dir / "config.yaml").write_text(yaml.safe_dump(text))
        (job.run_dir / "evaluations.csv").write_text("step,seconds,mean\n")

    def poll(self):
        if self.returncode is None:
            self.step += 100
            with (self.job.run_dir / "evaluations.csv").open("a") as file:
                file.write(f"{self.step},1,{self.quality + self.job.seed}\n")
            done = self.step == 400
            facts = {"format": 1, "script": "train_dqn", "step": self.step, "finished": done}
            (self.job.run_dir / "meta.json").write_text(json.dumps(facts))
            self.returncode = 0 if done else None
        return self.returncode

    def terminate(self):
        self.returncode = 143

    wait = poll


@pytest.fixture
def pretended(monkeypatch):
    monkeypatch.setattr(local, "_start", Pretended)
    monkeypatch.setattr(local, "_POLL_SECONDS", 0)


def trials(tmp_path):
    return json.loads((tmp_path / "out/trials.json").read_text())["trials"]


@pytest.mark.usefixtures("pretended")
def test_a_search_prunes_carries_on_and_reruns_its_winner(tmp_path, capsys):
    flags = f"{START} --search lr=1e-6:0.1:log dueling=true,false"
    succeed("sweep", flags, "--trials 6", SHARED)
    first, untouched = trials(tmp_path), contents(tmp_path / "out/trial-1")
    succeed("sweep", flags, "--trials 14", SHARED)
    found = trials(tmp_path)
    assert found[:6] == first
    assert contents(tmp_path / "out/trial-1") == untouched
    assert len({trial["values"]["lr"] for trial in found}) == 14
    pruned = [index + 1 for index, trial in enumerate(found) if trial["state"] == "pruned"]
    assert pruned
    assert all(meta(tmp_path / f"out/trial-{n}/CartPole-v1/seed-1")["step"] < 400 for n in pruned)

    best = max((t for t in found if t["score"] is not None), key=lambda trial: trial["score"])
    rerun = tmp_path / f"out/fresh/trial-{found.index(best) + 1}/CartPole-v1"
    assert sorted(path.name for path in rerun.iterdir()) == ["seed-2", "seed-3"]
    printed = capsys.readouterr().out
    assert "start     -0.5  (-1, 0)" in printed
    assert (tmp_path / "out/best.yaml").read_text() in printed
    succeed("train_dqn", "--config out/best.yaml --seed 2 --print-config")
    assert yaml.safe_load(capsys.readouterr().out) == config(rerun / "seed-2")
    assert config(rerun / "seed-2")["lr"] == best["values"]["lr"]

    for other in (f"{flags} {SHARED} --gamma 0.9", f"{START} --search lr=1e-5:0.1 {SHARED}"):
        assert call("sweep", other) == 2
        assert "holds a search with other" in capsys.readouterr().err


@pytest.mark.usefixtures("pretended")
def test_lists_are_tried_once_each_and_a_refused_combination_is_passed_over(tmp_path, capsys):
    searched = "--search lr=1e-4,1e-3,1e-2 replay-size=100k,2"
    succeed("sweep", START, searched, SHARED)
    states = {tuple(trial["values"].values()): trial["state"] for trial in trials(tmp_path)}
    assert len(trials(tmp_path)) == len(states) == 6
    assert [size for (_, size), state in states.items() if state == "failed"] == ["2"] * 3
    assert yaml.safe_load((tmp_path / "out/best.yaml").read_text())["lr"] == 1e-3


def test_proposals_take_running_trials_into_account(monkeypatch):
    made, sampler = [], optuna.samplers.TPESampler
    monkeypatch.setattr(optuna.samplers, "TPESampler", lambda **k: made.append(k) or sampler(**k))
    succeed("sweep", START, "--search lr=1e-4,1e-3 --dry-run", SHARED)
    assert made[0]["constant_liar"] is True  # which older Optunas leave off


@pytest.mark.usefixtures("pretended")
def test_a_search_repeats_its_trials_warnings_and_refuses_other_code(tmp_path, capsys):
    flags = f"{START} --search lr=1e-4,1e-3 {SHARED}"
    succeed("sweep", flags)
    run = tmp_path / "out/trial-2/CartPole-v1/seed-1"
    (run / "meta.json").write_text(json.dumps(meta(run) | {"warnings": ["it is odd."]}))
    succeed("sweep", flags)
    assert "warning: trial-2/CartPole-v1/seed-1: it is odd." in capsys.readouterr().err
    source = {"import:pixelplay.scripts.losses": {"file": "losses.py", "sha256": "0", "code": "0"}}
    edited = {"source": source, "versions": {"pixelplay": pixelplay.__version__}}
    (run / "meta.json").write_text(json.dumps(meta(run) | edited))
    assert call("sweep", flags) == 2
    assert "losses.py is not the module" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ("--search lr=0.1:0.01", "LOW below its HIGH"),
        ("--search gamma=0:1:log", "above 0 for :log"),
        ("--search gamma=0.5:2", "gamma"),
        ("--search eval-every=100,0", "does not change what is learned"),
        ("--search lr=0.1", "takes A,B"),
        ("--search lrr=1:2", "Did you mean lr"),
        ("--search sticky=0:0.5", "does not apply"),
        ("--search lr=1,2 -- --eval-every 0", "--eval-every"),
        ("--search lr=1,2 --env boxes", "one scale"),
        ("--search lr=1,2 --vary gamma=0,1", "--vary"),
        ("--trials 3", "are for a --search"),
    ],
)
def test_a_bad_search_starts_nothing(flags, cause, tmp_path, capsys):
    assert call("sweep", START, flags) == 2
    assert cause in capsys.readouterr().err
    assert not (tmp_path / "out").exists()


@pytest.mark.slow
def test_a_search_beats_a_poor_start_on_fresh_seeds(tmp_path):
    searched = "--search lr=1e-6:0.1:log gamma=0.5,0.9,0.99 --trials 12"
    shared = "-- --preset fast --steps 15k --eval-every 5k --lr 1e-6 --gamma 0.5"
    succeed("sweep", "train_dqn --out out --env CartPole-v1", searched, shared)
    succeed("report", "out --out report")
    start, best = sorted(
        rows(tmp_path / "report", "summary"), key=lambda row: "=0.5" not in row["group"]
    )
    assert float(best["min"]) > 2 * float(start["max"])


@pytest.mark.usefixtures("pretended")
def test_a_trial_that_ran_to_its_end_is_not_left_as_pruned(tmp_path):
    command = START, "--search lr=1e-4,1e-3", SHARED
    succeed("sweep", *command)
    record = json.loads((tmp_path / "out/trials.json").read_text())
    best = max(record["trials"], key=lambda trial: trial["score"])
    best |= {"state": "pruned", "score": None}  # as if it had finished while being told to stop
    (tmp_path / "out/trials.json").write_text(json.dumps(record))
    succeed("sweep", *command)
    chosen = yaml.safe_load((tmp_path / "out/best.yaml").read_text())
    assert chosen["lr"] == float(best["values"]["lr"])
