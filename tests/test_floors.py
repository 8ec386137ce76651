"""The oldest libraries that pyproject.toml allows do what the manual says."""

import json
import os
import shlex
import subprocess
import sys
import tomllib

import pytest
from helpers import ROOT, TINY_NETWORK, meta, rows, tiny
from packaging.requirements import Requirement

PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
DECLARED = {
    requirement.name: requirement.specifier
    for group in (PROJECT["dependencies"], *PROJECT["optional-dependencies"].values())
    for requirement in map(Requirement, group)
}
FLOORS = {
    name: next(each.version for each in versions if each.operator == ">=")
    for name, versions in DECLARED.items()
    if name != "torch"  # gigabytes, so the running one is used
}


@pytest.mark.parametrize(
    ("name", "version"),
    [
        ("ale-py", "0.12.0"),  # its threads hang when only some games are reset
        ("onnxscript", "0.5.7"),  # PyTorch's exporter needs more
        ("wandb", "0.30.0"),  # offline, it ignores `resume`
    ],
)
def test_a_version_that_is_known_to_fail_is_not_allowed(name, version):
    assert version not in DECLARED[name]


@pytest.fixture(scope="module")
def python(tmp_path_factory):
    """Runs Python with the floors ahead of this environment's libraries, and gives its output."""
    home = tmp_path_factory.mktemp("floors")
    pins = [f"{name}=={version}" for name, version in FLOORS.items()]
    pip = [sys.executable, "-m", "pip", "install", "--quiet", "--only-binary", ":all:"]
    subprocess.run([*pip, "--no-compile", "--target", home / "site", *pins], check=True)
    variables = dict.fromkeys(("WANDB_CACHE_DIR", "WANDB_CONFIG_DIR", "WANDB_DATA_DIR"), str(home))
    variables |= {"WANDB_MODE": "offline", "WANDB_ERROR_REPORTING": "false"}
    variables |= {"PYTHONPATH": str(home / "site"), "SDL_VIDEODRIVER": "dummy"}

    def run(script, flags):
        command = [sys.executable, script if script == "-c" else ROOT / script, *shlex.split(flags)]
        done = subprocess.run(
            command, env=os.environ | variables, capture_output=True, text=True, timeout=300
        )
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout + done.stderr

    return run


@pytest.mark.slow
def test_the_floors_are_what_is_imported(python):
    program = f"import importlib.metadata as m; print(*map(m.version, {[*FLOORS]}))"
    for name, version in zip(FLOORS, python("-c", shlex.quote(program)).split(), strict=True):
        assert version in Requirement(f"{name}=={FLOORS[name]}").specifier


@pytest.mark.slow
def test_ale_pys_threads_play_past_an_episodes_end(python, run):
    flags = f"--env Breakout --preset dopamine --game-processes 1 --num-envs 4 {TINY_NETWORK}"
    python("train_rainbow.py", f"{flags} --steps 2k --replay-size 2k --eval-every 0 --run-dir run")
    assert len(rows(run, "episodes")) > 4


@pytest.mark.slow
@pytest.mark.parametrize("game", ["flappy", "doom:basic"])
def test_a_run_is_trained_shown_exported_and_reported(game, python, run, tmp_path):
    flags = f"--env {game} {TINY_NETWORK} --lstm --rollout 8 --eval-every 200 --eval-episodes 1"
    python("train_ppo.py", f"{flags} --steps 400 --lr-end-fraction 0.5 --run-dir run")
    python("train_ppo.py", "--steps 600 --resume run")
    assert meta(run)["finished"]
    assert "onnxruntime gives" in python("test_agent.py", "run --export a.onnx --video a.mp4")
    python("test_agent.py", "run --video a.gif --watch")
    python("report.py", "run --out report")
    for pattern in ("a.onnx", "a.mp4", "a.gif", "report/**/*.png", "report/*.html"):
        assert next(tmp_path.glob(pattern)).stat().st_size


@pytest.mark.slow
def test_a_search_carries_on_past_its_random_trials(python, tmp_path):
    flags = "train_dqn --out out --env CartPole-v1 --jobs 2 --fresh-seeds 1 "
    flags += "--search lr=1e-5:1e-2:log dueling=true,false"
    shared = "-- --preset fast --steps 1200 --eval-every 400 --eval-episodes 1 --device cpu"
    for trials in (5, 7):
        python("sweep.py", f"{flags} --trials {trials} {shared}")
    found = json.loads((tmp_path / "out/trials.json").read_text())["trials"]
    assert len({trial["values"]["lr"] for trial in found}) == 7
    assert {trial["state"] for trial in found} <= {"finished", "pruned"}
    assert (tmp_path / "out/best.yaml").exists()


@pytest.mark.slow
def test_an_offline_resume_carries_on_the_same_wandb_run(python, run):
    python("train_dqn.py", f"{tiny('train_dqn')} --steps 200 --wandb ideas --run-dir run")
    said = python("train_dqn.py", "--steps 400 --wandb ideas --resume run")
    assert "Starting a new run" not in said
    logs = [path.name for path in run.glob("wandb/offline-*/*.wandb")]
    assert logs == [f"run-{meta(run)['wandb_id']}.wandb"] * 2
