"""A fault campaign against every script: signals at random moments, a full disk, a read-only
folder and a 64 MB /dev/shm. The exit status is 1 if anything was lost, doubled or left behind.

It needs Linux. The disks are small file systems in a mount namespace of the campaign's own.
"""

import argparse
import contextlib
import functools
import itertools
import os
import random
import signal
import subprocess
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Callable, Iterator
from pathlib import Path

from launches import Fault, Launch, check_logs, expect, meta, saved_step
from measuring import rows, save

from pixelplay._settings.presets import TRAINING_SCRIPTS

_GAMES = ("Pong", "doom:basic", "flappy", "boxes", "CartPole-v1")
_TABLES = ("episodes", "progress", "evaluations")
_SHARED_MEMORY = Path("/dev/shm")
_PATIENCE_SECONDS = 15  # for every process of a launch to end, once one is killed
_SIGNALS = {signal.SIGKILL: 6, signal.SIGHUP: 2, signal.SIGTERM: 1, signal.SIGINT: 1}  # how often
_IN_NAMESPACE = "PIXELPLAY_BENCHMARK_NAMESPACE"

Trial = Callable[[Path], Counter[str]]  # is given an empty folder, and counts what it did


def _own_flags(script: str, replay: str) -> str:
    own = dict.fromkeys(("train_dqn", "train_rainbow"), replay)
    own |= dict.fromkeys(("train_ppo", "train_rnd"), "--rollout 10")
    own["train_r2d2"] = f"{replay} --sequence 8 --burn-in 4 --batch-size 4"
    return own.get(script, "--workers 2")


def _flags(script: str, game: str) -> str:
    """Everything falls due often, so that faults land in saves and evaluations too."""
    own = _own_flags(script, "--replay-size 500 --learning-starts 100")
    if "--workers" not in own:
        own += f" --game-processes {int(game == 'Pong')}"
    return (
        f"--env {game} --preset fast --device cpu --threads 1 --num-envs 2 {own} --log-every 20 "
        "--save-every 50 --keep-every 500 --eval-every 300 --eval-episodes 1 "
        "--max-episode-frames 100 --resume-if-exists"
    )


def _saved_rows(run: Path) -> dict[str, list[dict[str, str]]]:
    """The whole rows that the newest checkpoint covers."""
    step = saved_step(run)
    return {
        table: [r for r in rows(run, table) if None not in r.values() and int(r["step"]) <= step]
        for table in _TABLES
    }


@contextlib.contextmanager
def _resuming(script: str, flags: str, run: Path) -> Iterator[Launch]:
    """A launch that must carry on from the newest checkpoint, and keep the rows before it."""
    step, kept, before = saved_step(run), _saved_rows(run), meta(run)
    with Launch(script, flags, "--run-dir", run) as launch:
        yield launch
        expect("falling back" not in launch.errors, launch.errors)
        expect("refills" not in launch.errors, launch.errors)
    for resume in meta(run)["resumes"][len(before["resumes"]) :] if before else ():
        expect(resume["step"] == step, f"it resumed from {resume['step']}, not from {step}")
    for table, old in kept.items():
        expect(rows(run, table)[: len(old)] == old, f"{table}.csv lost a row")


def _finish(script: str, flags: str, run: Path) -> None:
    with _resuming(script, f"{flags} --steps {saved_step(run) + 100}", run) as launch:
        launch.ends(0)
    expect(meta(run)["finished"], "the run did not finish")
    check_logs(run)


def _kill_once(script: str, flags: str, run: Path, rng: random.Random) -> list[str]:
    """Returns what was hit, and when."""
    before, step = meta(run), saved_step(run)
    moment = rng.choices(["while starting", "while training"], [1, 3])[0]
    victim = rng.choices(["the main process", "a child", "the whole group"], [2, 1, 1])[0]
    delay = rng.uniform(0, 0.7)
    number = rng.choices(list(_SIGNALS), list(_SIGNALS.values()))[0]
    with _resuming(script, flags, run) as launch:
        if moment == "while starting":
            launch.wait_until(lambda: meta(run) != before)
        else:
            launch.wait_until(lambda: saved_step(run) > step)
        time.sleep(delay)
        children = [each for each in launch.processes() if "spawn_main" in str(each.cmdline())]
        if victim == "a child" and children and number == signal.SIGKILL:
            children[0].kill()
            launch.ends(1, seconds=_PATIENCE_SECONDS)
            expect("was killed" in launch.errors, launch.errors)
        else:
            victim = "the main process" if victim == "a child" else victim
            kill = os.killpg if victim == "the whole group" else os.kill
            kill(launch.process.pid, number)
            status = -number if number == signal.SIGKILL else 128 + number
            launch.ends(status, seconds=_PATIENCE_SECONDS)
    if number != signal.SIGKILL:
        logged = [int(row["step"]) for table in _TABLES for row in rows(run, table)]
        expect(max(logged, default=0) <= saved_step(run), f"{number.name} lost steps")
    hit = ["kills", f"kills {moment}", f"{number.name} of {victim}"]
    return hit + ["kills in a save"] * any(run.rglob("*.partial"))


def kills(script: str, game: str, count: int, seed: int, folder: Path) -> Counter[str]:
    run, flags = folder / "run", _flags(script, game)
    rng, done = random.Random(f"{script} {game} {seed}"), Counter[str]()
    for _ in range(count):
        done.update(_kill_once(script, flags, run, rng))
    _finish(script, flags, run)
    expect(not any(run.rglob("*.partial")), f"half-written: {list(run.rglob('*.partial'))}")
    return done


@contextlib.contextmanager
def _disk(folder: Path, megabytes: int) -> Iterator[None]:
    subprocess.run(["mount", "-t", "tmpfs", "-o", f"size={megabytes}m", "none", folder], check=True)
    try:
        yield
    finally:
        subprocess.run(["umount", "--lazy", folder], check=True)


def _fill(path: Path) -> None:
    with contextlib.suppress(OSError), path.open("ab", buffering=0) as file:
        while True:
            file.write(bytes(1 << 16))


def full_then_read_only(script: str, folder: Path) -> Counter[str]:
    run, flags = folder / "run", _flags(script, "boxes") + " --keep-every 0"

    def fill_until_it_ends(launch: Launch) -> bool:
        _fill(folder / "filler")  # again and again, because pruning a checkpoint makes room
        return launch.process.poll() is not None

    with _disk(folder, 100):
        with _resuming(script, flags, run) as launch:
            launch.wait_until(lambda: saved_step(run) > 2500)
            launch.wait_until(lambda: fill_until_it_ends(launch))
            launch.ends(1)
            expect("No space left" in launch.errors, launch.errors)
        with _resuming(script, flags, run) as launch:  # while it is still full
            _fill(folder / "filler")
            launch.ends(1, 2)
            expect("No space left" in launch.errors, launch.errors)
        (folder / "filler").unlink()
        _finish(script, flags, run)

        subprocess.run(["mount", "-o", "remount,ro,bind", folder], check=True)
        for target in (run, folder / "new"):
            with Launch(script, f"{flags} --steps 1M --run-dir", target) as launch:
                launch.ends(2)
                expect("Read-only" in launch.errors, launch.errors)
        with Launch("test_agent", "--episodes 1", run) as launch:
            launch.ends(0)
    return Counter(["full disks", "read-only folders"])


def small_shared_memory(script: str, folder: Path) -> Counter[str]:
    """Atari must run. Doom's engines do not fit: it must say so, and run with fewer."""
    common = "--device cpu --steps 400 --eval-episodes 1 --max-episode-frames 100"
    common += " " + _own_flags(script, "--replay-size 1k --learning-starts 200")
    with _disk(_SHARED_MEMORY, 64):
        for name, flags in {
            "atari": "--env Pong --network nature --num-envs 8",
            "doom": "--env doom:basic --num-envs 2",
        }.items():
            with Launch(script, f"{common} {flags} --run-dir", folder / name) as launch:
                launch.ends(0)
        with Launch(script, f"{common} --env doom:basic --run-dir", folder / "many") as launch:
            launch.ends(2)
            expect("/dev/shm" in launch.errors, launch.errors)
        expect(not any(_SHARED_MEMORY.iterdir()), "it left shared memory behind")
    return Counter(["small shared memories"])


def _trials(arguments: argparse.Namespace) -> Iterator[tuple[str, Trial]]:
    if "kills" in arguments.only:
        for script, game in itertools.product(arguments.scripts, arguments.games):
            trial = functools.partial(kills, script, game, arguments.kills, arguments.seed)
            yield f"{script}, kills on {game}", trial
    for script in arguments.scripts if "disks" in arguments.only else ():
        yield f"{script}, full and read-only disk", functools.partial(full_then_read_only, script)
        yield f"{script}, 64 MB /dev/shm", functools.partial(small_shared_memory, script)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=["kills", "disks"], default=["kills", "disks"])
    parser.add_argument("--scripts", nargs="+", choices=TRAINING_SCRIPTS, default=TRAINING_SCRIPTS)
    parser.add_argument("--games", nargs="+", default=_GAMES, help="those that are killed")
    parser.add_argument("--kills", type=int, default=7, help="for each script on each game")
    parser.add_argument("--seed", type=int, default=1, help="of the moments and the victims")
    parser.add_argument("--json", type=Path, metavar="FILE", help="also write the results here")
    arguments = parser.parse_args()
    if _IN_NAMESPACE not in os.environ:
        again = ["unshare", "--map-root-user", "--mount", sys.executable, *sys.argv]
        os.execvpe(again[0], again, os.environ | {_IN_NAMESPACE: "1"})

    # Under nohup these are ignored, which every run would inherit.
    signal.signal(signal.SIGHUP, signal.SIG_DFL)
    signal.signal(signal.SIGINT, signal.default_int_handler)

    done, faults = Counter[str](), {}
    for name, trial in _trials(arguments):
        # A /dev/shm of its own, so that whatever is in it afterwards was left by this trial.
        with tempfile.TemporaryDirectory() as folder, _disk(_SHARED_MEMORY, 1000):
            try:
                done += trial(Path(folder))
                expect(not (left := os.listdir(_SHARED_MEMORY)), f"left in /dev/shm: {left}")
            except Fault as fault:
                faults[name] = str(fault)
        print(f"{name:50}{faults.get(name, 'sound')}", flush=True)
    for name, count in sorted(done.items()):
        print(f"{count:4} {name}")
    print(f"{len(faults):4} faults")
    save({"done": done, "faults": faults}, arguments.json)
    return 1 if faults else 0


if __name__ == "__main__":
    sys.exit(main())
