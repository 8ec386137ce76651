"""The networks: each is a `BaseNetwork` with `heads`, and a way to `choose_from` their outputs.

All are plain `nn.Module`s over tensors, called as `network(frames, extras)`.
Shapes: T is time, B the batch, A the actions and O the options.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from pixelplay import Choice
from pixelplay.scripts import encoders, exploration, losses
from pixelplay.scripts.base_network import BaseNetwork, as_tuple, zero_layer

_MOST_REPEATS = 100_000


class DeepQNetwork(BaseNetwork):
    """Action values [B, A], or [B, A * R] for each of R repeats of each action."""

    output_names = ("q",)

    def __init__(
        self,
        encoder: encoders.Encoder,
        *,
        dueling: bool = False,
        dueling_size: int = 0,
        lstm_size: int = 0,
        repeats: Sequence[int] = (),
        shared_bias: bool = False,
        zero_head: bool = False,
    ) -> None:
        super().__init__(encoder, lstm_size, repeats)
        self.num_outputs = self.spec.num_actions * max(1, len(self.repeat_lengths))
        hidden = dueling_size if dueling else 0
        self.action_head = _head(self.size, hidden, self.num_outputs)
        self.value_head = _head(self.size, hidden, 1) if dueling else None
        if shared_bias and not dueling:  # whose value is one already
            self.action_head = _SharedBias(self.size, self.num_outputs)
        for head in (self.action_head, self.value_head):
            if zero_head and head is not None:
                zero_layer(head[-1] if isinstance(head, nn.Sequential) else head)

    def heads(self, features: Tensor) -> Tensor:
        q = self.action_head(features)
        if self.value_head is None:
            return q
        return self.value_head(features) + q - q.mean(-1, keepdim=True)

    def mask(self, outputs: Any, legal: Tensor) -> Any:
        q, *others = as_tuple(outputs)
        by_action = q.unflatten(-1, (self.spec.num_actions, -1))
        q = losses.masked(by_action, legal[..., None]).flatten(-2)
        return (q, *others) if others else q

    def values_from(self, outputs: Any) -> Tensor:
        return as_tuple(outputs)[0]

    def choose_from(
        self, outputs: Any, state: Any, epsilon: exploration.Epsilon, greedy: bool
    ) -> Choice:
        q = as_tuple(outputs)[0]
        values, best = q.max(1)
        outputs = exploration.epsilon_greedy(best, self.num_outputs, epsilon, self._legal_in(q))
        if not (count := len(self.repeat_lengths)):
            return Choice(outputs, values, state)
        return Choice(outputs // count, values, state, self.repeat_lengths[outputs % count])

    def outputs_for(self, choice: Choice) -> Tensor:
        """Which output [B] stands for each action and repeat of a choice."""
        if choice.repeats is None:
            return choice.actions
        return choice.actions * len(self.repeat_lengths) + self.repeat_indices(choice.repeats)


class ActorCriticNetwork(BaseNetwork):
    """A policy and a value and, for FiGAR, a discrete or binomial policy over repeats."""

    def __init__(
        self,
        encoder: encoders.Encoder,
        *,
        lstm_size: int = 0,
        centered: bool = False,
        repeats: Sequence[int] = (),
        binomial_bias: float | None = None,
        binomial_per_action: bool = False,
        repeat_gradient: bool = True,
    ) -> None:
        """With a `binomial_bias`, repeats are binomial, and their n starts at 1 + that."""
        super().__init__(encoder, lstm_size, repeats)
        self._binomial, self._per_action = binomial_bias is not None, binomial_per_action
        self._repeat_gradient = repeat_gradient
        self.policy_head = _ChoiceHead(self.size, self.spec.num_actions, centered)
        self.value_head = nn.Linear(self.size, 1)
        self.output_names = ["logits", "value"]
        if binomial_bias is not None:
            pairs = self.spec.num_actions if binomial_per_action else 1
            self.n_head = _ChoiceHead(self.size, pairs, centered, bias=binomial_bias)
            self.p_head = _ChoiceHead(self.size, pairs, centered)
            self.output_names += ["repeat_n", "repeat_p"]
        elif repeats:
            self.repeat_head = _ChoiceHead(self.size, len(self.repeat_lengths), centered)
            self.output_names += ["repeat_logits"]

    def heads(self, features: Tensor) -> tuple[Tensor, ...]:
        """Logits [..., A] and V [...]; then the repeats' logits [..., R], or their n and p."""
        outputs = self.policy_head(features), self.value_head(features).squeeze(-1)
        if self._binomial:
            return *outputs, self._trials(features), self.p_head(features).sigmoid()
        return (*outputs, self.repeat_logits(features)) if len(self.repeat_lengths) else outputs

    def mask(self, outputs: tuple[Tensor, ...], legal: Tensor) -> tuple[Tensor, ...]:
        return losses.masked(outputs[0], legal), *outputs[1:]

    def values_from(self, outputs: tuple[Tensor, ...]) -> Tensor:
        return outputs[1]

    def _for_repeats(self, features: Tensor) -> Tensor:
        return features if self._repeat_gradient else features.detach()

    def _trials(self, features: Tensor) -> Tensor:
        return 1 + self.n_head(features).relu()

    def repeat_logits(self, features: Tensor) -> Tensor:
        return self.repeat_head(self._for_repeats(features))

    def binomial(self, features: Tensor, actions: Tensor) -> tuple[Tensor, Tensor]:
        """n and the logit of p, each [...], for features [..., size] and actions [...]."""
        features, pair = self._for_repeats(features), actions * self._per_action
        return losses.pick(self._trials(features), pair), losses.pick(self.p_head(features), pair)

    def choose_from(
        self, outputs: tuple[Tensor, ...], state: Any, epsilon: exploration.Epsilon, greedy: bool
    ) -> Choice:
        logits, values, *of_repeats = outputs
        actions = exploration.draw(logits, greedy)
        actions = exploration.epsilon_greedy(
            actions, logits.shape[1], epsilon, self._legal_in(logits)
        )
        repeats = None
        if self._binomial:
            n, p = (losses.pick(table, actions * self._per_action) for table in of_repeats[:2])
            repeats = _sample_binomial_repeats(n, p, greedy)
        elif len(self.repeat_lengths):
            repeats = self.repeat_lengths[exploration.draw(of_repeats[0], greedy)]
        return Choice(actions, values, state, repeats)


class PPONetwork(ActorCriticNetwork):
    """A choice's details hold the `log_prob` [B] of its actions."""

    def __init__(
        self, encoder: encoders.Encoder, *, orthogonal: bool = False, **others: Any
    ) -> None:
        super().__init__(encoder, **others)
        for head, gain in ((self.policy_head, 0.01), (self.value_head, 1.0)) if orthogonal else ():
            nn.init.orthogonal_(head.weight, gain)
            nn.init.zeros_(head.bias)

    def choose_from(
        self, outputs: tuple[Tensor, ...], state: Any, epsilon: exploration.Epsilon, greedy: bool
    ) -> Choice:
        choice = super().choose_from(outputs, state, epsilon, greedy)
        log_prob = losses.pick(outputs[0].log_softmax(1), choice.actions)
        return choice._replace(details={"log_prob": log_prob})


class RunningOptions(NamedTuple):
    options: Tensor  # [B] each environment's option, or -1 before its first
    # [B] if given, whether they end here has been sampled already, with this result.
    switched: Tensor | None = None


class OptionCriticNetwork(BaseNetwork):
    """For each of O options: a value, a probability of ending, and a policy over the actions.

    A choice's details are the `options` [B] that act, and where they have just `switched` [B].
    """

    output_names = ("q", "termination", "logits")

    def __init__(
        self,
        encoder: encoders.Encoder,
        *,
        num_options: int = 8,
        option_epsilon: float = 0.1,
        centered: bool = False,
        shared_heads: bool = False,
        own_head_scale: float = 1.0,
    ) -> None:
        super().__init__(encoder)
        self._option_epsilon, self._shared, self._scale = (
            option_epsilon,
            shared_heads,
            own_head_scale,
        )
        # A value's level has to move quickly, so one of the heads that make it stays uncentred.
        self.q_head = _ChoiceHead(self.size, num_options, centered and shared_heads, scale=0)
        self.termination_head = _ChoiceHead(self.size, num_options, centered, scale=0)
        self.policy_head = _ChoiceHead(self.size, num_options * self.spec.num_actions, centered)
        if shared_heads:
            self.shared_q_head = nn.Linear(self.size, 1)
            self.shared_policy_head = _ChoiceHead(self.size, self.spec.num_actions, centered)

    def initial_state(self, count: int) -> RunningOptions:
        return RunningOptions(torch.full((count,), -1, device=self.q_head.weight.device))

    def restart(self, state: RunningOptions, ended: Tensor) -> RunningOptions:
        return RunningOptions(state.options.masked_fill(ended, -1))

    def heads(self, features: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Q [..., O], the probabilities of ending [..., O] and the policies' logits [..., O, A]."""
        q = self.q_head(features)
        logits = self.policy_head(features).unflatten(-1, (-1, self.spec.num_actions))
        if self._shared:
            q = self._scale * q + self.shared_q_head(features)
            logits = self._scale * logits + self.shared_policy_head(features).unsqueeze(-2)
        return q, self.termination_head(features).sigmoid(), logits

    def mask(self, outputs: tuple[Tensor, ...], legal: Tensor) -> tuple[Tensor, ...]:
        return *outputs[:2], losses.masked(outputs[2], legal[..., None, :]), *outputs[3:]

    def values_from(self, outputs: tuple[Tensor, ...]) -> Tensor:
        return outputs[0]

    def choose_from(
        self,
        outputs: tuple[Tensor, ...],
        state: RunningOptions,
        epsilon: exploration.Epsilon,
        greedy: bool,
    ) -> Choice:
        q, betas, logits, *_ = outputs
        option_epsilon = 0.0 if greedy else self._option_epsilon
        options, switched = state
        if switched is None:
            thresholds = 0.5 if greedy else torch.rand(len(q), device=q.device)
            first = options < 0
            switched = ~first & (losses.pick(betas, options.clamp(min=0)) > thresholds)
            fresh = exploration.epsilon_greedy(q.argmax(1), q.shape[1], option_epsilon)
            options = torch.where(switched | first, fresh, options)
        logits = logits[torch.arange(len(q), device=q.device), options]
        actions = exploration.draw(logits, greedy)
        return Choice(
            exploration.epsilon_greedy(actions, logits.shape[1], epsilon, self._legal_in(logits)),
            losses.state_values(q, option_epsilon),
            RunningOptions(options),
            details={"options": options, "switched": switched},
        )


def _head(inputs: int, hidden: int, outputs: int) -> nn.Module:
    if not hidden:
        return nn.Linear(inputs, outputs)
    return nn.Sequential(nn.Linear(inputs, hidden), nn.ReLU(), nn.Linear(hidden, outputs))


class _SharedBias(nn.Linear):
    """A layer with one bias for all its outputs."""

    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__(inputs, outputs)
        self.bias = nn.Parameter(self.bias.detach()[:1].clone())


class _ChoiceHead(nn.Linear):
    """A layer that starts near its bias in every state, so that a new policy tries everything.

    If `centered`, its weights learn only from how a state's features differ from the batch's mean.
    Most of the features are the same in every state, and through them Adam turns the policy
    gradient's noise into a random walk of the whole policy. The outputs are the same either way.
    """

    def __init__(
        self, inputs: int, outputs: int, centered: bool, scale: float = 0.1, bias: float = 0.0
    ) -> None:
        super().__init__(inputs, outputs)
        self._centered = centered
        self.weight.detach().mul_(scale)
        self.bias.detach().fill_(bias)

    def forward(self, features: Tensor) -> Tensor:
        if not (self._centered and self.training and torch.is_grad_enabled()):
            return super().forward(features)
        mean = features.detach().flatten(0, -2).mean(0)
        return super().forward(features - mean) + self.weight.detach() @ mean


def _sample_binomial_repeats(n: Tensor, p: Tensor, greedy: bool) -> Tensor:
    # A diverged network must still act until its loss gives it away.
    trials, p = n.nan_to_num(1).clamp(max=_MOST_REPEATS), p.nan_to_num(0)
    if greedy:
        return 1 + (trials * p).round().long()
    whole_trials = (trials + torch.rand(n.shape, device=n.device)).floor()
    return 1 + torch.binomial(whole_trials, p).long()
