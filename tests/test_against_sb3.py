"""On the same weights and batch, our losses and gradients are Stable-Baselines3's."""

import copy

import gymnasium
import numpy as np
import pytest
import torch
from helpers import a3c_loss
from stable_baselines3 import A2C, DQN
from stable_baselines3.common.logger import Logger
from stable_baselines3.common.type_aliases import ReplayBufferSamples
from stable_baselines3.common.vec_env import DummyVecEnv

import models
import train_a3c
import train_dqn
from pixelplay import GameSpec, Observation, Rollout, Step
from replay import Transitions

SPEC = GameSpec((1, 84, 84), 4, 0, 6)


class Shapes(gymnasium.Env):
    observation_space = gymnasium.spaces.Box(0, 255, (4, 84, 84), np.uint8)
    action_space = gymnasium.spaces.Discrete(6)


def screens(rng, count):
    stack = rng.integers(256, size=(count, 4, 84, 84), dtype=np.uint8)
    return Observation(stack, np.zeros((count, 0), np.float32))


def in_our_order(tensor):
    """Their dense layer reads features channels first, and ours channels last."""
    if tensor.shape != (512, 3136):
        return tensor
    return tensor.view(512, 64, 7, 7).permute(0, 2, 3, 1).flatten(1)


def with_weights_of(theirs, kind):
    ours = models.build(SPEC, models.Architecture(kind=kind))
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
    network, target = with_weights_of(peer.q_net, "q"), with_weights_of(peer.q_net_target, "q")

    before, after = screens(rng, 16), screens(rng, 16)
    actions, done = rng.integers(6, size=16), (rng.random(16) < 0.3).astype(np.float32)
    rewards = rng.normal(0, 1.5, 16).astype(np.float32)  # errors on both sides of Huber's bend
    arrays = before.stack, actions[:, None], after.stack, done[:, None], rewards[:, None]
    samples = ReplayBufferSamples(*map(torch.from_numpy, arrays))
    monkeypatch.setattr(peer.replay_buffer, "sample", lambda *_, **__: samples)
    peer.train(gradient_steps=1, batch_size=16)

    batch = Transitions(before, actions, rewards, 0.99 * (1 - done), after, np.arange(16))
    loss, _, _ = train_dqn.dqn_loss(
        network, batch, target(after).detach(), train_dqn.Settings(loss_reduction="mean")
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
    network = with_weights_of(peer.policy, "actor-critic")
    value = copy.deepcopy(peer.policy).requires_grad_(False).predict_values

    rollout, observation = Rollout(None, torch.device("cpu")), screens(rng, count)
    starts = np.zeros(count, bool)
    for _ in range(length):
        decision, following = network.act(observation, None, rng), screens(rng, count)
        rewards, over = rng.normal(size=count).astype(np.float32), rng.random(count) < 0.3
        rollout.add(observation, decision, Step(rewards, rewards, over, over, *[following] * 2, []))
        values = value(torch.from_numpy(observation.stack))
        peer.rollout_buffer.add(
            observation.stack, decision.actions, rewards, starts, values, torch.zeros(count)
        )
        observation, starts = following, over
    last_values = value(torch.from_numpy(observation.stack))
    peer.rollout_buffer.compute_returns_and_advantage(last_values, starts)
    peer.train()

    loss = a3c_loss(network, rollout, train_a3c.Settings(return_lambda=lambda_))
    loss = loss / length  # they average over time, and we sum
    loss.backward()
    logged = peer.logger.name_to_value
    parts = [logged[f"train/{part}_loss"] for part in ("policy", "value", "entropy")]
    assert loss.item() == pytest.approx(np.dot(parts, [1, 0.5, 0.01]), rel=1e-4)
    assert_same_gradients(network, peer.policy)
