"""Gymnasium's games with their rewards a thousand times smaller or larger, for learning.py."""

import functools

import gymnasium


def _scaled(name: str, factor: float) -> gymnasium.Env:
    return gymnasium.wrappers.TransformReward(
        gymnasium.make(name), lambda reward: factor * float(reward)
    )


small_cartpole = functools.partial(_scaled, "CartPole-v1", 0.001)
large_cartpole = functools.partial(_scaled, "CartPole-v1", 1000)
small_acrobot = functools.partial(_scaled, "Acrobot-v1", 0.001)
large_acrobot = functools.partial(_scaled, "Acrobot-v1", 1000)
small_frozenlake = functools.partial(_scaled, "FrozenLake-v1", 0.001)
large_frozenlake = functools.partial(_scaled, "FrozenLake-v1", 1000)
