"""One run over two real torchrun nodes, on loopback."""

import contextlib
import json
import os
import shlex
import shutil
import signal
import subprocess
import sys

import pytest
from helpers import (
    ROOT,
    SCRIPTS,
    TINY_SEQUENCES,
    column,
    descendants,
    meta,
    rows,
    same_tensors,
    saved_state,
    scores,
    succeed,
    tiny,
    toy,
    wait_until,
    weights,
)

from pixelplay._run.tensor_files import read_tensors

pytestmark = pytest.mark.skipif(
    not all(map(shutil.which, ("unshare", "nsenter"))), reason="needs util-linux"
)
_HOLD_LOOPBACK_UP = """
import fcntl, socket, struct, sys
SIOCSIFFLAGS, IFF_UP = 0x8914, 1
fcntl.ioctl(socket.socket(), SIOCSIFFLAGS, struct.pack("16sH22x", b"lo", IFF_UP))
print()
sys.stdin.read()
"""


@contextlib.contextmanager
def only_loopback():
    """What to put before a command. torchrun's store listens on every interface that it can see."""
    start = ["unshare", "--map-root-user", "--net", sys.executable, "-uc", _HOLD_LOOPBACK_UP]
    with subprocess.Popen(start, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as holder:
        if not holder.stdout.readline():
            pytest.skip("needs network namespaces")
        yield ["nsenter", f"--target={holder.pid}", "--user", "--net", "--preserve-credentials"]


@contextlib.contextmanager
def two_nodes(*commands):
    """Each node runs the (script, flags) in turn, and keeps its final weights as RANK-INDEX."""
    launcher = [sys.executable, "-m", "torch.distributed.run", "--nnodes=2", "--nproc-per-node=1"]
    launcher += ["--master-addr=127.0.0.1", "--local-addr=127.0.0.1"]
    work = json.dumps([(script, shlex.split(flags)) for script, flags in commands])
    with contextlib.ExitStack() as stack:
        launcher = [*stack.enter_context(only_loopback()), *launcher]
        nodes = [
            stack.enter_context(
                subprocess.Popen(
                    [*launcher, f"--node-rank={rank}", ROOT / "tests/rank_probe.py", work],
                    env=os.environ | {"GLOO_SOCKET_IFNAME": "lo", "PYTHONPATH": str(ROOT)},
                    stdout=subprocess.DEVNULL,
                    stderr=subprocess.PIPE,
                    text=True,
                )
            )
            for rank in range(2)
        ]
        try:
            yield nodes
        finally:
            for node in nodes:
                node.terminate()


def finish(nodes):
    for node in nodes:
        errors = node.communicate(timeout=200)[1]
        assert node.returncode == 0, errors


@pytest.mark.slow
def test_every_script_keeps_its_weights_identical_and_learns(tmp_path):
    own = {
        "train_dqn": "--learning-starts 100 --replay-size 2k --target-every-episodes 20",
        "train_async_dqn": "--rollout 2 --epsilon-steps 1k --target-every 100",
        "train_a3c": "--entropy-weight 0.1",
        "train_rainbow": "--learning-starts 100 --replay-size 2k --target-every 100 --n-step 1",
        "train_ppo": "--rollout 10 --epochs 2 --minibatches 2",
        "train_r2d2": f"--learning-starts 100 --replay-size 2k --target-every 100 {TINY_SEQUENCES}",
        "train_rnd": "--rollout 10 --epochs 2 --minibatches 2 --intrinsic-end-fraction 0",
        # With one environment, the ranks' rollouts differ in length.
        "train_option_critic": "--num-envs 1 --entropy-weight 0.1",
    }
    flags = f"--env '{toy('Match')}' --hidden-size 32 --num-envs 4 --seed 1 --center-input"
    flags += " --optimizer adam --lr 0.01 --steps 3200 --eval-every 1600 --threads 1 --device cpu"
    flags += " --layer-norm dense"
    commands = [(script, f"{flags} {own[script]} --run-dir {script}") for script in SCRIPTS]
    with two_nodes(*commands) as nodes:
        finish(nodes)
    for index, script in enumerate(SCRIPTS):
        run = tmp_path / script
        first, second = (read_tensors(tmp_path / f"{rank}-{index}") for rank in range(2))
        assert same_tensors(first, weights(run))
        if script == "train_r2d2":  # each rank measures this of its own games
            units = [float(each.pop("encoder.reward_unit")) for each in (first, second)]
            assert units[0] == pytest.approx(units[1], rel=0.05)
        assert same_tensors(first, second)
        assert meta(run)["finished"]
        assert set(column(run, "episodes", "worker")) == {0, 1}
        assert len(rows(run, "episodes")) == meta(run)["episodes"]
        assert 0 <= meta(run)["step"] - sum(column(run, "episodes", "steps")) < 100
        assert scores(tmp_path, run, "--greedy")["mean"] == 10


@pytest.mark.slow
def test_a_killed_rank_resumes_and_so_does_another_number_of_ranks(run, tmp_path):
    flags = f"{tiny('train_dqn')} --save-every 400 --resume-if-exists --run-dir '{run}'"
    with two_nodes(("train_dqn", flags)) as nodes:
        wait_until(lambda: len(rows(run, "progress")) > 10)
        descendants(nodes[1])[0].send_signal(signal.SIGKILL)
        assert "lost contact" in nodes[0].communicate(timeout=30)[1]
    stopped = meta(run)["step"]
    assert stopped >= 1000

    with two_nodes(("train_dqn", f"{flags} --steps {stopped + 400}")) as nodes:
        for node in nodes:
            assert "warning" not in node.communicate(timeout=200)[1]  # no replay was lost
    assert (meta(run)["resumes"][0]["step"], meta(run)["step"]) == (stopped, stopped + 400)
    assert same_tensors(*(read_tensors(tmp_path / f"{rank}-0") for rank in range(2)))

    succeed("train_dqn", flags, f"--steps {stopped + 600}")
    steps = column(run, "progress", "step")
    assert steps == sorted(set(steps))
    assert (steps[-1], len(rows(run, "episodes"))) == (stopped + 600, meta(run)["episodes"])


@pytest.mark.slow
def test_a_target_copy_that_was_due_at_a_save_is_made_on_resume(tmp_path):
    # The first pass after each save is 8 steps of DQN, and a rollout of 8 x 5 of asynchronous Q.
    passes = {"train_dqn": 8, "train_async_dqn": 40}
    flags = "--target-every 400 --lr-steps 1M --resume-if-exists"
    commands = [
        (script, f"{tiny(script)} {flags} {own} --steps {steps} --run-dir {script}")
        for script, own in zip(passes, ("", "--rollout 5"), strict=True)
        for steps in (400, 400 + passes[script])
    ]
    with two_nodes(*commands) as nodes:
        finish(nodes)
    for run in (tmp_path / script for script in passes):
        assert same_tensors(saved_state(run)["learner"]["target"], weights(run))
