"""On the same weights and batch, our losses and gradients are Stable-Baselines3's."""

import copy

import gymnasium
import numpy as np
import pytest
import torch
from helpers import a3c_loss, random_inputs, step_of
from stable_baselines3 import A2C, DQN, PPO
from stable_baselines3.common.logger import Logger
from stable_baselines3.common.type_aliases import ReplayBufferSamples
from stable_baselines3.common.vec_env import DummyVecEnv

from pixelplay import GameSpec
from pixelplay.scripts import replay, rollouts, train_a3c, train_dqn, train_ppo

SPEC = GameSpec((1, 84, 84), 4, 0, 6)


class Shapes(gymnasium.Env):
    observation_space = gymnasium.spaces.Box(0, 255, (4, 84, 84), np.uint8)
    action_space = gymnasium.spaces.Discrete(6)


def screens(rng, count):
    return random_inputs(SPEC, count, seed=int(rng.integers(2**31)))


def in_our_order(tensor):
    """Their dense layer reads features channels first, and ours channels last."""
    if tensor.shape != (512, 3136):
        return tensor
    return tensor.view(512, 64, 7, 7).permute(0, 2, 3, 1).flatten(1)


def with_weights_of(theirs, script):
    ours = script.build_network(SPEC, script.Settings(network="nature"))
    with torch.no_grad():
        for mine, other in zip(ours.parameters(), theirs.parameters(), strict=True):
            mine.copy_(in_our_order(other))
    return ours


def assert_same_gradients(ours, theirs):
    for mine, other in zip(ours.parameters(), theirs.parameters(), strict=True):
        assert other.grad.abs().max() > 0
        torch.testing.assert_close(mine.grad, in_our_order(other.grad), rtol=1e-3, atol=1e-6)


def test_dqn(monkeypatch):
    rng = np.random.default_rng(0)
    peer = DQN("CnnPolicy", Shapes(), buffer_size=1, max_grad_norm=1e9, device="cpu", seed=0)
    peer.set_logger(Logger(None, []))
    with torch.no_grad():
        for parameter in peer.q_net_target.parameters():
            parameter.add_(0.02 * torch.randn_like(parameter))
    network, target = (
        with_weights_of(peer.q_net, train_dqn),
        with_weights_of(peer.q_net_target, train_dqn),
    )

    before, after = screens(rng, 16), screens(rng, 16)
    actions, done = rng.integers(6, size=16), (rng.random(16) < 0.3).astype(np.float32)
    rewards = rng.normal(0, 1.5, 16).astype(np.float32)  # errors on both sides of Huber's bend
    arrays = before.frames, actions[:, None], after.frames, done[:, None], rewards[:, None]
    samples = ReplayBufferSamples(*map(torch.as_tensor, arrays))
    monkeypatch.setattr(peer.replay_buffer, "sample", lambda *_, **__: samples)
    peer.train(gradient_steps=1, batch_size=16)

    numbers = map(torch.as_tensor, (actions, rewards, 0.99 * (1 - done)))
    batch = replay.Batch(before, *numbers, after, torch.ones(16), torch.arange(16))
    loss, _, _ = train_dqn.td_loss(
        network, target, batch, train_dqn.Settings(loss_reduction="mean")
    )
    loss.backward()
    assert loss.item() == pytest.approx(peer.logger.name_to_value["train/loss"], rel=1e-5)
    assert_same_gradients(network, peer.q_net)


@pytest.mark.parametrize("lambda_", [1.0, 0.8])
def test_a3c(lambda_):
    length, count, rng = 5, 3, np.random.default_rng(0)
    peer = A2C(
        "CnnPolicy",
        DummyVecEnv([Shapes] * count),
        gae_lambda=lambda_,
        ent_coef=0.01,
        max_grad_norm=1e9,
        device="cpu",
        seed=0,
    )
    peer.set_logger(Logger(None, []))
    network = with_weights_of(peer.policy, train_a3c)
    value = copy.deepcopy(peer.policy).requires_grad_(False).predict_values

    rollout, observation = rollouts.Rollout(None), screens(rng, count)
    starts = np.zeros(count, bool)
    for _ in range(length):
        with torch.no_grad():
            choice = network.choose(observation, None)
        following = screens(rng, count)
        rewards, over = rng.normal(size=count).astype(np.float32), rng.random(count) < 0.3
        rollout.add(observation, choice, step_of(rewards, over, over, following))
        values = value(observation.frames)
        peer.rollout_buffer.add(
            observation.frames.numpy(),
            choice.actions.numpy(),
            rewards,
            starts,
            values,
            torch.zeros(count),
        )
        observation, starts = following, over
    last_values = value(observation.frames)
    peer.rollout_buffer.compute_returns_and_advantage(last_values, starts)
    peer.train()

    loss = a3c_loss(network, rollout, train_a3c.Settings(return_lambda=lambda_))
    loss = loss / length  # they average over time, and we sum
    loss.backward()
    logged = peer.logger.name_to_value
    parts = [logged[f"train/{part}_loss"] for part in ("policy", "value", "entropy")]
    assert loss.item() == pytest.approx(np.dot(parts, [1, 0.5, 0.01]), rel=1e-4)
    assert_same_gradients(network, peer.policy)


def test_ppo():
    length, count, rng = 6, 4, np.random.default_rng(0)
    peer = PPO("CnnPolicy", DummyVecEnv([Shapes] * count), n_steps=length, batch_size=24,
               n_epochs=1, clip_range=0.1, ent_coef=0.01, max_grad_norm=1e9, device="cpu",
               seed=0)  # fmt: skip
    peer.set_logger(Logger(None, []))
    network, settings = with_weights_of(peer.policy, train_ppo), train_ppo.Settings()
    acting = copy.deepcopy(peer.policy).requires_grad_(False)

    rollout, observation = rollouts.Rollout(None), screens(rng, count)
    starts = np.zeros(count, bool)
    for _ in range(length):
        with torch.no_grad():
            choice = network.choose(observation, None)
        following = screens(rng, count)
        rewards, over = rng.normal(size=count).astype(np.float32), rng.random(count) < 0.3
        rollout.add(observation, choice, step_of(rewards, over, over, following))
        values, log_probs, _ = acting.evaluate_actions(observation.frames, choice.actions)
        played = observation.frames.numpy(), choice.actions.numpy(), rewards, starts
        peer.rollout_buffer.add(*played, values, log_probs)
        observation, starts = following, over
    last_values = acting.predict_values(observation.frames)
    peer.rollout_buffer.compute_returns_and_advantage(last_values, starts)
    batch = train_ppo.with_advantages(rollout, network, settings)
    for name in ("advantages", "returns", "log_probs"):
        theirs = getattr(peer.rollout_buffer, name).flatten()
        assert getattr(batch, name).flatten().numpy() == pytest.approx(theirs, abs=1e-4)

    # The policy moves, so that some ratios are clipped, from above and from below.
    for head in (peer.policy.action_net, network.policy_head):
        head.bias.data += torch.tensor([0.3, -0.3, 0.05, -0.05, 0.2, -0.2])
    peer.train()
    loss, parts = train_ppo.ppo_loss(network, batch, settings)
    loss.backward()
    logged = peer.logger.name_to_value
    assert 0.2 < parts["clip_fraction"] < 0.9
    for name in ("loss", "clip_fraction", "approx_kl"):
        assert parts.get(name, loss).item() == pytest.approx(logged[f"train/{name}"], rel=1e-3)
    assert_same_gradients(network, peer.policy)
