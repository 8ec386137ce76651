"""The wheel, installed and used away from the checkout."""

import os
import shutil
import subprocess
import sys

from hatchling.builders.wheel import WheelBuilder
from helpers import ROOT, TINY_NETWORK, column, meta


def test_the_wheel_runs_with_workers_and_presets_and_adds_one_name(tmp_path):
    (wheel,) = WheelBuilder(str(ROOT)).build(directory=str(tmp_path), versions=["standard"])
    site = tmp_path / "site"
    pip = [sys.executable, "-m", "pip", "install", "--no-index", "--no-deps", "--no-compile"]
    subprocess.run([*pip, "--quiet", "--target", site, wheel], check=True)
    assert {path.name.split("-")[0] for path in site.iterdir()} == {"bin", "pixelplay"}
    for path in (*ROOT.glob("*.py"), *ROOT.glob("pixelplay/**/*.*")):
        inside = path.relative_to(ROOT)
        installed = site / ("pixelplay/scripts" if path.parent == ROOT else "") / inside
        assert installed.exists() or path.suffix == ".pyc"

    (tmp_path / "envs.py").write_text("raise ImportError('the user has an envs.py too')")
    flags = f"train_a3c --env boxes --preset fast {TINY_NETWORK} --workers 2 --steps 400"
    command = [site / "bin/pixelplay", *flags.split(), "--eval-every", "0", "--run-dir", "run"]
    subprocess.run(command, env=os.environ | {"PYTHONPATH": str(site)}, check=True)
    assert meta(tmp_path / "run")["finished"]
    assert meta(tmp_path / "run")["commit"] is None  # so it was not the checkout that ran

    # "Your own idea", beside files of the user's that have the names of ours.
    def run(*words):
        done = subprocess.run(
            words, env=os.environ | {"PYTHONPATH": str(site)}, capture_output=True, text=True
        )
        assert done.returncode == 0, done.stderr
        return done.stdout

    shutil.copytree(ROOT / "examples", tmp_path, dirs_exist_ok=True)
    (tmp_path / "models.py").write_text("raise ImportError('and a models.py')")
    flags = "quantile_dqn.py --out sweep --env boxes --vary num-quantiles=4 -- --preset fast "
    flags += "--steps 400 --resolution 12x12 "
    flags += "--network batch_norm_encoder.py:make --learning-starts 99 --eval-episodes 1"
    run(command[0], "sweep", *flags.split())
    trained = tmp_path / "sweep/boxes/num-quantiles=4/seed-1"
    assert min(column(trained, "progress", "spread")) > 0
    assert "quantile_dqn" in run(command[0], "report", "sweep", "run", "--out", "report")
    assert "onnxruntime gives" in run(command[0], "test_agent", trained, "--export", "agent.onnx")
    assert "score:" in run(sys.executable, "play_an_episode.py", trained)

    program = (
        "import pixelplay, mine\n"
        "result = pixelplay.train('train_ppo', env=mine.Pays, steps=9, eval_episodes=1)\n"
        "print(result.evaluations[-1]['mean'], pixelplay.load('pretrained:flappy').settings.env)"
    )
    shutil.copy(ROOT / "tests/own_experiments.py", tmp_path / "mine.py")
    assert run(sys.executable, "-c", program).endswith("5 flappy\n")
