"""Playing whole episodes with a policy."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch

from pixelplay._system.devices import own_draws
from pixelplay._tensors import Choice, Inputs, Policy, random_actions, upload
from pixelplay._types import Episode, Step

OnStep = Callable[[Inputs, Any, Choice, Step, np.ndarray], None]


def play(
    policy: Policy,
    games: Any,
    episodes: int,
    device: torch.device,
    epsilon: float = 0.0,
    greedy: bool = False,
    on_step: OnStep | None = None,
) -> list[Episode]:
    """Each environment plays a fixed share: taking the first to finish would favour short ones.

    `on_step` gets the policy's inputs and state, its choice, the result, and who [B] played.
    """
    count = len(games)
    quotas = episodes // count + (np.arange(count) < episodes % count)
    state = policy.initial_state(count)
    finished: list[Episode] = []
    while (active := quotas > 0).any():
        inputs = Inputs.of(games.observation, device)
        with torch.no_grad():
            choice = policy.choose(inputs, state, epsilon, greedy)
        step = games.step(*choice.arrays(), episodes_left=quotas)
        if on_step:
            on_step(inputs, state, choice, step, active)
        state = policy.restart(choice.state, upload(step.ended, device))
        quotas -= step.ended
        finished += step.episodes
    return finished


def score_summary(episodes: list[Episode]) -> dict[str, float]:
    scores = np.array([episode.score for episode in episodes])
    return {
        "episodes": len(scores),
        "mean": float(scores.mean()),
        "std": float(scores.std()),
        "min": float(scores.min()),
        "max": float(scores.max()),
    }


def play_at_random(games: Any, steps: int) -> list[Step]:
    """Legal actions, from a stream of their own."""
    with own_draws(0, torch.device("cpu")):
        return [
            games.step(
                random_actions(games.spec, torch.from_numpy(games.observation.extras)).numpy()
            )
            for _ in range(steps)
        ]
