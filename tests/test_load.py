"""pixelplay.load, and what test_agent.py makes of it."""

import os
import shlex
import subprocess
import sys

import av
import numpy as np
import onnxruntime
import pytest
import torch
from gymnasium.utils.env_checker import check_env
from helpers import (
    ROOT,
    call,
    contents,
    first_in_ci,
    meta,
    rows,
    scores,
    succeed,
    tiny,
    train,
)
from torch import nn

import pixelplay
from pixelplay._play.saliency import highlight, saliency

VARIANTS = [
    ("train_a3c", "--lstm --lstm-size 8 --repeats 3 --last-actions 1"),
    ("train_dqn", "--dueling --center-input"),
    ("train_option_critic", "--num-options 2"),
    ("train_async_dqn", "--lstm --lstm-size 8"),
    ("train_rainbow", ""),
    ("train_rainbow", "--head iqn --quantiles 3 --network btr"),
    ("train_ppo", "--lstm --lstm-size 8"),
]


@pytest.mark.parametrize(("script", "flags"), VARIANTS)
def test_the_agent_plays_the_episode_that_test_agent_does(script, flags, run, tmp_path):
    train(script, run, f"{flags} --steps 200 --reward-scale 0.5 --eval-every 200 --eval-episodes 1")
    report = scores(tmp_path, run, "--greedy --seed 3 --episodes 2 --num-envs 1 --trace trace.npz")
    trace, untouched, draws = np.load(tmp_path / "trace.npz"), contents(run), torch.get_rng_state()
    agent = pixelplay.load(run, checkpoint="best", device="cpu")
    assert torch.equal(torch.get_rng_state(), draws)
    assert (agent.settings.reward_scale, agent.network.training) == (0.5, False)
    env, values = agent.make_env(), []
    for seed, episode in zip((3, None), report["episodes"], strict=True):
        (observation, _), score, over = env.reset(seed=seed), 0, False
        agent.reset()
        while not over:
            values.append(agent.values(observation))
            action = agent.act(observation, greedy=True)
            assert observation in env.observation_space
            assert action in env.action_space
            observation, reward, over, _, _ = env.step(action)
            score += reward
        assert score == episode["score"]
    assert [each.max() for each in values] == pytest.approx(trace["values"], abs=1e-6)
    shapes = {"train_a3c": (), "train_ppo": (), "train_option_critic": (2,)}
    assert values[0].shape == shapes.get(script, (3,))
    assert contents(run) == untouched


def test_its_game_is_a_gymnasium_env_with_a_true_last_screen(run):
    train("train_dqn", run, "--env boxes --steps 8 --max-episode-frames 3")
    agent = pixelplay.load(run)
    env = agent.make_env(render_mode="rgb_array")
    check_env(env, skip_render_check=True)
    env.reset(seed=0)
    steps = [env.step(0) for _ in range(3)]
    assert [step[2:4] for step in steps] == [(False, False), (False, False), (False, True)]
    assert np.array_equal(steps[2][0][:-1], steps[1][0][1:])
    assert env.render().shape[2] == 3
    with pytest.raises(ValueError, match="one observation"):
        agent.act(steps[0][0][None])


def test_the_loaded_network_is_plain_pytorch(run):
    train("train_dqn", run, "--steps 100 --center-input --dueling --layer-norm dense")
    network = pixelplay.load(run).network
    frames = torch.randint(256, (2, 4, 12, 12), dtype=torch.uint8)
    expected = network(frames)
    leaves = [layer for layer in network.modules() if not list(layer.children())]
    assert all(type(layer).__module__.startswith("torch.nn") for layer in leaves)
    torch.testing.assert_close(torch.export.export(network, (frames,)).module()(frames), expected)
    torch.testing.assert_close(torch.jit.trace(network, frames)(frames), expected)
    weights = dict(network.named_parameters())
    slopes = torch.func.grad(lambda w: torch.func.functional_call(network, w, frames).sum())(
        weights
    )
    torch.testing.assert_close(
        [*slopes.values()], [*torch.autograd.grad(expected.sum(), [*weights.values()])]
    )
    assert len(nn.utils.parameters_to_vector(network.parameters())) == sum(
        map(torch.numel, weights.values())
    )


def test_loading_needs_no_room_for_the_replay(run):
    train("train_dqn", run, "--steps 8")
    text = (run / "config.yaml").read_text()
    (run / "config.yaml").write_text(text.replace("replay_size: 200", "replay_size: 1e12"))
    assert pixelplay.load(run, checkpoint=8).settings.replay_size == 10**12


@first_in_ci(VARIANTS, ("script", "flags"))
def test_onnx_gives_the_agents_values(script, flags, run, tmp_path):
    train(script, run, f"{flags} --steps 200")
    succeed("test_agent", run, "--export out/agent.onnx")
    session = onnxruntime.InferenceSession(tmp_path / "out/agent.onnx")
    agent = pixelplay.load(run)
    observation, _ = agent.make_env().reset(seed=5)
    given = observation if isinstance(observation, dict) else {"frames": observation}
    given = given | ({"memory": np.zeros((2, 8), np.float32)} if "--lstm" in flags else {})
    wanted = "value" if script in ("train_a3c", "train_ppo") else "q"
    (found,) = session.run([wanted], {name: part[None] for name, part in given.items()})
    assert found[0] == pytest.approx(agent.values(observation), abs=1e-5)


def test_an_export_that_differs_from_pytorch_is_not_written(run, tmp_path):
    train("train_dqn", run, "--steps 8")
    agent = pixelplay.load(run)
    agent.network.register_forward_hook(lambda _, __, q: q + torch.rand_like(q))
    with pytest.raises(pixelplay.RunError, match="differs"):
        agent.export("agent.onnx")
    assert not (tmp_path / "agent.onnx").exists()


def test_saliency_lights_the_pixels_that_the_value_reads(run):
    train("train_dqn", run, "--steps 8 --network mlp")
    network = pixelplay.load(run).network
    only = torch.zeros(12, 12, 4)
    only[2, 9] = 1
    network.encoder.dense[0].weight.data *= only.flatten()
    heat = saliency(network, pixelplay.Inputs(torch.ones(1, 4, 12, 12), torch.zeros(1, 0)), None)
    assert np.argwhere(heat).tolist() == [[2, 9]]
    lit = highlight(np.zeros((200, 120, 3), np.uint8), heat, crop=(80, 200, 0, 120)).sum(2)
    assert np.unravel_index(lit.argmax(), lit.shape) == pytest.approx((105, 95), abs=2)


def test_saliency_changes_the_video_and_not_the_episode(run, tmp_path, capsys):
    train("train_a3c", run, "--env boxes --steps 8 --max-episode-frames 9 --lstm --lstm-size 8")
    assert scores(tmp_path, run, "--video a.mp4") == scores(
        tmp_path, run, "--video b.mp4 --saliency"
    )
    plain, lit = (
        next(av.open(name).decode(video=0)).to_ndarray(format="rgb24")
        for name in ("a.mp4", "b.mp4")
    )
    assert np.abs(lit.astype(int) - plain).max() > 50
    assert call("test_agent", run, "--saliency") == 2
    assert "--video" in capsys.readouterr().err


def test_wandb_mirrors_the_settings_and_the_logs_offline(run, tmp_path):
    places = dict.fromkeys(("WANDB_CACHE_DIR", "WANDB_CONFIG_DIR", "WANDB_DATA_DIR"), str(tmp_path))
    offline = os.environ | places | {"WANDB_MODE": "offline", "WANDB_ERROR_REPORTING": "false"}
    flags = f"{tiny('train_dqn')} --steps 200 --eval-every 200 --wandb ideas --run-dir run"
    subprocess.run(
        [sys.executable, ROOT / "train_dqn.py", *shlex.split(flags)], env=offline, check=True
    )
    (log,) = run.glob(f"wandb/offline-*/run-{meta(run)['wandb_id']}.wandb")
    content = log.read_bytes()
    for word in (
        "ideas",
        "replay_size",
        "train/loss",
        "evaluation/mean",
        rows(run, "progress")[0]["epsilon"],
    ):
        assert word.encode() in content
    assert "wandb" not in (run / "config.yaml").read_text()  # so a run folder never uploads
