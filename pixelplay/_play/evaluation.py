"""Playing whole episodes with a policy."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch

from pixelplay._games.batch import Batch
from pixelplay._system.console import warn
from pixelplay._system.devices import seeded_rngs
from pixelplay._tensors import Choice, Inputs, Policy, random_actions, upload
from pixelplay._types import Episode, Step

OnStep = Callable[[Inputs, Any, Choice, Step, np.ndarray], None]
_PATIENCE = 5000  # steps with nothing new to see, in an episode that has gained nothing
_LONG_PATIENCE = 20_000  # steps since the last gain
_STEPS_TO_CHANGE = 200


class _Stalls:
    """Finds the agents that are stuck, in a game whose episodes need never end."""

    def __init__(self, count: int) -> None:
        self._seen: list[set[int]] = [set() for _ in range(count)]
        self._since_new, self._since_gain, self._gains = np.zeros((3, count), int)

    def stuck_after(self, step: Step, active: np.ndarray) -> list[int]:
        gained = step.raw_rewards > 0
        self._gains += gained
        self._since_gain = (self._since_gain + 1) * ~gained
        for env in np.flatnonzero(active).tolist():
            view = hash(tuple(part[env].tobytes() for part in step.arrived))
            self._since_new[env] = self._since_new[env] + 1 if view in self._seen[env] else 0
            self._seen[env].add(view)
        for episode in step.episodes:
            self._seen[episode.env].clear()
            for counts in (self._since_new, self._since_gain, self._gains):
                counts[episode.env] = 0
        circling = (self._gains == 0) & (self._since_new >= _PATIENCE)
        return np.flatnonzero(active & (circling | (self._since_gain >= _LONG_PATIENCE))).tolist()


def shares(total: int, count: int) -> list[int]:
    return [total // count + (index < total % count) for index in range(count)]


def play(
    policy: Policy,
    games: Batch,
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
    quotas = np.array(shares(episodes, count))
    state = policy.initial_state(count)
    finished: list[Episode] = []
    stalls = _Stalls(count) if games.endless else None
    cut: list[int] = []
    stuck = 0
    while (active := quotas > 0).any():
        inputs = Inputs.of(games.observation, device)
        with torch.no_grad():
            choice = policy.choose(inputs, state, epsilon, greedy)
        step = games.step(*choice.arrays(), episodes_left=quotas, cut=cut)
        stuck += sum(each.env in cut and each.end == "truncated" for each in step.episodes)
        cut = stalls.stuck_after(step, active) if stalls else []
        if on_step:
            on_step(inputs, state, choice, step, active)
        state = policy.restart(choice.state, upload(step.ended, device))
        quotas -= step.ended
        finished += step.episodes
    if stuck:
        warn(
            "the game has no TimeLimit, and episodes in which the agent was stuck were truncated: "
            f"{_PATIENCE:,} steps with no gain and nothing new to see, or {_LONG_PATIENCE:,} with "
            "no gain. --max-episode-frames sets a limit in place of that."
        )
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


def play_at_random(games: Batch, steps: int) -> list[Step]:
    """Legal actions, from a stream of their own."""
    with seeded_rngs(0, torch.device("cpu")):
        return [random_step(games) for _ in range(steps)]


def random_step(games: Batch) -> Step:
    return games.step(
        random_actions(games.spec, torch.from_numpy(games.observation.extras)).numpy()
    )


def warn_if_unchanging(games: Batch) -> None:
    """A renderer that is off gives a blank screen, on which training would run without a word."""
    first = games.observation.stack
    with seeded_rngs(0, torch.device("cpu")):
        steps = (random_step(games) for _ in range(_STEPS_TO_CHANGE))
        if any((seen.stack != first).any() for s in steps for seen in (s.arrived, s.observation)):
            return
    what, advice = "observation", ""
    if games.spec.pixels:
        what += "'s image" * bool(games.spec.num_extras)
        advice = " If the game draws it, its renderer may be off, or may need a display."
    warn(f"the {what} never changes, in {_STEPS_TO_CHANGE} steps of random play.{advice}")
