"""Random choices, as tensors: epsilon-greedy, its schedule, softmax sampling and εz-greedy."""

import math
from collections.abc import Callable

import torch
from torch import Tensor

from pixelplay import Choice, exponential, linear
from pixelplay.scripts import shared_settings

Epsilon = float | Tensor  # [] or [B]


def epsilon_at(
    settings: shared_settings.QLearningSettings,
    step: int,
    episodes: int,
    end: float | None = None,
    delay: int = 0,
) -> float:
    """Epsilon after so many steps and episodes, on its way to `end` or else to --epsilon-end.

    A schedule in steps holds still for the first `delay` of them. With --normalize-rewards, a
    falling one also waits for the first reward.
    """
    if settings.epsilon_off_after is not None and step >= settings.epsilon_off_after:
        return 0.0
    shape = {"linear": linear, "exponential": exponential, "decay": _decay}[
        settings.epsilon_schedule
    ]
    ends = settings.epsilon_start, settings.epsilon_end if end is None else end
    if settings.epsilon_episodes:
        return shape(*ends, episodes, settings.epsilon_episodes)
    if settings.normalize_rewards and ends[0] > ends[1]:
        # Until then the greedy action is arbitrary, and repeating it would never find one.
        unrewarded = settings.reward_unit.steps_before_reward
        delay = step if unrewarded is None else max(delay, unrewarded)
    return shape(*ends, max(0, step - delay), settings.epsilon_steps)


def _decay(start: float, end: float, elapsed: int, horizon: int | None) -> float:
    return end + (start - end) * math.exp(-elapsed / horizon) if horizon else end


def epsilon_greedy(
    choices: Tensor, count: int, epsilon: Epsilon, legal: Tensor | None = None
) -> Tensor:
    """Each of choices [B] or, with probability epsilon, any that is `legal` [B, count]."""
    explores = torch.rand(choices.shape, device=choices.device) < epsilon
    if legal is None:
        return torch.where(
            explores, torch.randint(count, choices.shape, device=choices.device), choices
        )
    noise = 1 + torch.rand(legal.shape, device=legal.device)
    return torch.where(explores, (noise * legal).argmax(1), choices)


def draw(logits: Tensor, greedy: bool = False) -> Tensor:
    """A sample [B] from each softmax of logits [B, A], by the Gumbel-max trick, or its mode."""
    if greedy:
        return logits.argmax(1)
    return (logits - torch.rand(logits.shape, device=logits.device).log().neg().log()).argmax(1)


class EzGreedy:
    """εz-greedy (Dabney et al. 2021): a random choice lasts n steps, with p(n) like 1 / n^2.

    Choices that are sampled afresh at each step cancel out, and never reach a reward that is a long
    walk away. Epsilon is still the share of the steps that are random. An environment holds its
    choices only once it has gone `hold_after` steps without a reward.
    """

    def __init__(
        self, num_envs: int, longest_hold: int, hold_after: int, device: torch.device
    ) -> None:
        lengths = torch.arange(1, longest_hold + 1)
        probabilities = lengths**-2.0 / (lengths**-2.0).sum()
        self._mean_length = float(lengths.float() @ probabilities)
        self._thresholds = probabilities.cumsum(0)[:-1].to(device)
        self._hold_after = hold_after
        self._counts = torch.zeros(4, num_envs, dtype=torch.int64, device=device)

    def choose(
        self,
        choose: Callable[[Epsilon], Choice],
        epsilon: Epsilon,
        legal: Tensor | None = None,
        envs: Tensor | None = None,
    ) -> Choice:
        """The next choice. `choose` makes one from each environment's probability of a random one.

        A hold ends when its action is no longer `legal` [B, A]. `envs` [B] are those that choose,
        if not all do.
        """
        if len(self._thresholds) == 0:
            return choose(epsilon)
        counts = self._counts if envs is None else self._counts.index_select(1, envs)
        unrewarded_steps, steps_left, last_actions, last_repeats = counts
        may_hold = unrewarded_steps >= self._hold_after
        mean_length = torch.where(may_hold, self._mean_length, 1.0)
        start_probability = epsilon / (epsilon + (1 - epsilon) * mean_length)
        start_sample, length_sample = torch.rand(2, len(may_hold), device=may_hold.device)
        holding = steps_left > 0
        if legal is not None:
            holding = holding & legal.gather(1, last_actions[:, None])[:, 0]
        starting = ~holding & (start_sample < start_probability)
        further_steps = torch.searchsorted(self._thresholds, length_sample) * (starting & may_hold)
        steps_left.copy_(torch.where(holding, steps_left - 1, further_steps))

        def held(fresh: Tensor, last: Tensor) -> Tensor:
            chosen = torch.where(holding, last, fresh)
            last.copy_(chosen)
            return chosen

        choice = choose(starting.float())
        repeats = None if choice.repeats is None else held(choice.repeats, last_repeats)
        actions = held(choice.actions, last_actions)
        if envs is not None:
            self._counts.index_copy_(1, envs, counts)
        return choice._replace(actions=actions, repeats=repeats)

    def saw(self, rewards: Tensor) -> None:
        """Take note of the rewards [B] that the last choice led to."""
        self._counts[0].add_(1).mul_(rewards == 0)

    def tensors(self) -> list[Tensor]:
        """Everything that choosing changes."""
        return [self._counts]
