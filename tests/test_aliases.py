"""Command lines written for the programs that this suite re-implements."""

import math

import pytest
import yaml
from helpers import call, column, config, meta, rows, succeed, tiny

from pixelplay.scripts.exploration import epsilon_at
from pixelplay.scripts.shared_settings import QLearningSettings


def printed(capsys, script, flags):
    succeed(script, flags, "--print-config")
    return yaml.safe_load(capsys.readouterr().out)


@pytest.mark.parametrize(
    ("script", "flags", "expected"),
    [
        (
            "train_option_critic",
            "--sub-env Amidar --num-threads 2 --max-num-frames 2000 --update-freq 7 "
            "--death-ends-episode False --max-start-nullops 3 --concat-frames 2 --entropy-reg 0.2 "
            "--clip-type norm --color-averaging True --grayscale False --max-frames-ep 900 "
            "--init-lr 1e-3 --rms-shared=False --testing False --resume-if-exists False",
            "env=Amidar workers=2 steps=2000 rollout=7 life_loss_terminal=False noop_max=3 "
            "frame_stack=2 entropy_weight=0.2 clip_type=unit frame_pool=mean color=True "
            "max_episode_frames=900 lr=0.001 shared_statistics=False preset=None",
        ),
        (
            "train_async_dqn",
            "--game Breakout-v0 --num-threads 2 --t-max 9 --replay-memory-length 32 --wd 0.5 "
            "--epsilon 0.9 --anneal-epsilon-timesteps 1000 --target-network-update-frequency 77 "
            "--resized-width 60 --agent-history-length 3 --gpus 1 --kv-store local",
            "sticky=0.25 rollout=9 buffer_size=32 weight_decay=0.5 epsilon_start=0.9 "
            "epsilon_steps=16000 target_every=77 resolution=84x60 frame_stack=3 device=cuda:1",
        ),
        (
            "train_async_dqn",
            "--preset doom --num-threads 1 --num-envs 2 --anneal-epsilon-timesteps 100k",
            "epsilon_steps=200000",
        ),
        ("train_async_dqn", "--game Pong --game-source Flappy", "env=flappy"),
        (
            "train_dqn",
            "--episodes 5 Pong -exp --epsilon-end 0.2 --epsilon-episodes 7",
            "env=Pong epsilon_schedule=exponential epsilon_end=0.2 epsilon_episodes=7",
        ),
        (
            "train_dqn",
            "-e 2 KungFuMaster-v0 -g 0.9 -lr 0.1 -b 64 -mc 5000 -tf 5 -ar 2 --stack_frames 3 -rp 8 "
            "-rss 500 -mne 0.2 -dl -1e-3 -lf 3 -cf 4",
            "env=KungFuMaster-v0 episodes=2 gamma=0.9 lr=0.1 batch_size=64 replay_size=5000 "
            "target_every_episodes=5 frame_skip=8 frame_stack=3 train_every=8 learning_starts=500 "
            "epsilon_end=0.2 epsilon_episodes=800 log_every_episodes=3 save_every_episodes=4",
        ),
    ],
)
def test_each_alias_keeps_its_meaning_and_unit(script, flags, expected, capsys):
    found = {f"{name}={value}" for name, value in printed(capsys, script, flags).items()}
    assert set(expected.split()) <= found


@pytest.mark.parametrize(("flags", "rate"), [("-exp", -3.838e-4), ("-exp -de -2e-3", -2e-3)])
def test_exponential_epsilon_falls_at_the_given_rate(flags, rate, capsys):
    values = printed(capsys, "train_dqn", flags)
    settings = QLearningSettings(**{k: v for k, v in values.items() if k.startswith("epsilon")})
    assert epsilon_at(settings, 0, episodes=500) == pytest.approx(math.exp(500 * rate), rel=1e-3)


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ("-b 0", "-b must be at least 1"),
        ("-mc", "-mc needs a value"),
        ("-dl 0.1", "negative"),
        ("-b 8 --batch-size 16", "an alias"),
        ("--t-max 5", "unknown argument"),
        ("--mem_capp 5", "Did you mean --mem_cap?"),
        ("--double yes", "unknown argument yes"),
        ("-dl -0.1 --epsilon-episodes 5", "an alias"),
        ("--save-path runs --resume-if-exists", "--folder-name"),
    ],
)
def test_a_bad_alias_is_named(flags, cause, capsys):
    assert call("train_dqn", flags) == 2
    assert cause in capsys.readouterr().err


def test_folders_files_and_intervals_in_episodes(tmp_path):
    (tmp_path / "more.yaml").write_text("gamma: 0.5")
    flags = tiny("train_a3c").replace("--log-every 100", "-lf 10 -cf 15 -s more.yaml")
    flags += " --save-path runs --folder-name a --resume-if-exists True --log-file logs/a.txt"
    succeed("train_a3c", flags, "--episodes 40")
    run = tmp_path / "runs/a"
    assert config(run)["gamma"] == 0.5
    assert [count // 10 for count in column(run, "progress", "episodes")] == [1, 2, 3, 4]
    older = min(int(path.name[5:]) for path in (run / "checkpoints").glob("step-*"))
    assert 30 <= sum(int(row["step"]) <= older for row in rows(run, "episodes")) < 35
    assert f"Finished at step {meta(run)['step']:,}" in (tmp_path / "logs/a.txt").read_text()

    succeed("train_a3c", "--load-folder runs/a --save-path models --episodes 50")
    assert meta(run)["episodes"] >= 50
    assert not (tmp_path / "models").exists()
    succeed("train_a3c", "--model-prefix runs/a --load-epoch latest --episodes 1")
    assert meta(tmp_path / "runs/a-from-latest")["finished"]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("script", "flags"),
    [
        (
            "train_option_critic",
            "--sub-env Amidar --num-options 8 --delib-cost 0.02 --num-threads 2 "
            "--max-num-frames 2000",
        ),
        ("train_dqn", "KungFuMaster-v0 -e 2 -b 64 -mc 5000 -rss 500 -exp -md chkpt"),
        ("train_async_dqn", "--game Breakout-v0 --num-threads 2 --t-max 16 --steps 2000"),
    ],
)
def test_the_origins_commands_run_as_written(script, flags, tmp_path):
    succeed(script, flags)
    (path,) = tmp_path.rglob("meta.json")
    assert meta(path.parent)["finished"]
