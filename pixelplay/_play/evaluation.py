"""Playing whole episodes with a policy."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, Protocol

import numpy as np

from pixelplay._games.base import Episode, Observation, Step


class Decision(NamedTuple):
    """What a policy chose for B environments."""

    actions: np.ndarray  # [B]
    values: np.ndarray  # [B] max Q, or V
    state: Any  # to pass to the next `act`
    repeats: np.ndarray | None = None  # [B] frames to hold each action, if the policy picks that
    options: np.ndarray | None = None  # [B] the option that acts, for option-critic
    switched: np.ndarray | None = None  # [B] the option before it has just ended
    layer_outputs: Sequence[Any] = ()  # of the encoder, for a backward pass to start from


class Policy(Protocol):
    def initial_state(self, count: int) -> Any: ...

    def restart(self, state: Any, ended: np.ndarray) -> Any: ...

    def act(
        self,
        observation: Observation,
        state: Any,
        rng: np.random.Generator,
        epsilon: float | np.ndarray = 0.0,
        greedy: bool = False,
    ) -> Decision: ...


class Games(Protocol):
    observation: Observation

    def __len__(self) -> int: ...

    def step(
        self, actions: np.ndarray, repeats: np.ndarray | None, *, episodes_left: np.ndarray | None
    ) -> Step: ...


def play(
    policy: Policy,
    games: Games,
    episodes: int,
    rng: np.random.Generator,
    epsilon: float = 0.0,
    greedy: bool = False,
    on_step: Callable[[Observation, Decision, Step, np.ndarray], None] | None = None,
) -> list[Episode]:
    """Each environment plays a fixed share: taking the first to finish would favour short ones.

    `on_step` gets each observation, decision and result, and which environments [B] played.
    """
    count = len(games)
    quotas = episodes // count + (np.arange(count) < episodes % count)
    state = policy.initial_state(count)
    finished: list[Episode] = []
    while (active := quotas > 0).any():
        observation = games.observation
        decision = policy.act(observation, state, rng, epsilon, greedy)
        step = games.step(decision.actions, decision.repeats, episodes_left=quotas)
        if on_step:
            on_step(observation, decision, step, active)
        state = policy.restart(decision.state, step.ended)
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
