"""Prints Stable-Baselines3's steps per second on Pong.

Usage: peer.py dqn|a2c|ppo WARM_UP STEPS DEVICE
It runs in a process of its own, so that none of our tuning of the process reaches it.
"""

import sys
import time
from typing import Any

import ale_py
import gymnasium
from stable_baselines3 import A2C, DQN, PPO
from stable_baselines3.common.env_util import make_atari_env
from stable_baselines3.common.vec_env import VecFrameStack


def build(algorithm: str, device: str) -> A2C | DQN | PPO:
    count = {"a2c": 16, "ppo": 8, "dqn": 1}[algorithm]
    games = VecFrameStack(make_atari_env("PongNoFrameskip-v4", n_envs=count, seed=1), 4)
    if algorithm == "a2c":
        return A2C("CnnPolicy", games, n_steps=5, ent_coef=0.01, device=device, seed=1)
    if algorithm == "ppo":
        usual: dict[str, Any] = {
            "n_steps": 128,
            "batch_size": 256,
            "n_epochs": 4,
            "clip_range": 0.1,
        }
        return PPO("CnnPolicy", games, ent_coef=0.01, device=device, seed=1, **usual)
    return DQN(
        "CnnPolicy",
        games,
        buffer_size=20_000,  # never filled here; it would ask for 56 GB at 1M
        learning_starts=400,
        batch_size=32,
        train_freq=4,
        target_update_interval=10_000,
        # It skips the network when it explores. Nearly all of a real run is at this epsilon.
        exploration_initial_eps=0.1,
        exploration_final_eps=0.1,
        device=device,
        seed=1,
    )


def main(algorithm: str, warm_up: int, steps: int, device: str) -> None:
    gymnasium.register_envs(ale_py)
    ale_py.ALEInterface.setLoggerMode(ale_py.LoggerMode.Error)
    model = build(algorithm, device)
    model.learn(warm_up)
    before, started = model.num_timesteps, time.perf_counter()
    model.learn(steps, reset_num_timesteps=False)
    print((model.num_timesteps - before) / (time.perf_counter() - started))


if __name__ == "__main__":
    main(sys.argv[1], int(sys.argv[2]), int(sys.argv[3]), sys.argv[4])
