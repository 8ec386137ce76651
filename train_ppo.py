"""Proximal policy optimisation (PPO), with an optional LSTM.

The defaults are the usual ones for Atari, after Schulman et al. 2017. See docs/ppo.md.
"""

import functools
import sys
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple

import torch
from torch import Tensor, nn

from pixelplay import (
    Choice,
    Columns,
    GameSpec,
    Inputs,
    Learner,
    Optimizer,
    Run,
    TensorGames,
    UsageError,
    launch,
    setting,
)
from pixelplay.scripts import encoders, envs, exploration, losses, models, rollouts, shared_settings

_LOGGED = (
    "loss policy_loss value_loss entropy mean_value approx_kl clip_fraction explained_variance "
    "grad_norm"
)

# fmt: off


@dataclass(kw_only=True)
class Settings(shared_settings.MemorySettings, shared_settings.PolicySettings):
    """PPO."""

    presets: ClassVar[str] = "train_ppo"

    rollout: int = setting(128, "steps of each environment between rounds of learning", at_least=1,
                           at_most=10_000)
    epochs: int = setting(4, "passes over each rollout", at_least=1)
    minibatches: int = setting(4, "updates in each pass", at_least=1)
    clip_range: float = setting(0.1, "an action's probability gains nothing from changing by more "
                                "than this share", above=0)
    return_lambda: float = setting(0.95, "lambda of the advantages (GAE)", at_least=0, at_most=1)
    normalize_advantages: bool = setting(True, "give each minibatch's advantages a mean of 0 and a "
                                         "standard deviation of 1")
    init: str = setting("orthogonal", "the encoder's first weights; orthogonal ones go to the "
                        "heads too", choices=("torch", "he", "orthogonal"), fixed=True)

    steps: int = 10_000_000
    num_envs: int = 8
    gamma: float = 0.99
    entropy_weight: float = 0.01
    optimizer: str = "adam"
    lr: float = 2.5e-4
    lr_end_fraction: float = 0.0
    clip: float = 0.5
    classic_eps: ClassVar[dict[str, float]] = (
        shared_settings.PolicySettings.classic_eps | {"adam": 1e-5, "adamw": 1e-5})

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.lstm and self.minibatches > self.num_envs:
            raise UsageError(f"with --lstm a minibatch is whole rollouts, so --minibatches can be "
                             f"at most --num-envs, {self.num_envs}.")
        if self.rollout * self.num_envs < 2 * self.minibatches:
            raise UsageError("a minibatch needs at least two steps. Lower --minibatches, or raise "
                             "--rollout or --num-envs.")


# fmt: on


class PPONetwork(models.ActorCriticNetwork):
    """A choice's details hold the `log_prob` [B] of its actions."""

    def choose_from(
        self, outputs: tuple[Tensor, ...], state: Any, epsilon: exploration.Epsilon, greedy: bool
    ) -> Choice:
        choice = super().choose_from(outputs, state, epsilon, greedy)
        log_prob = losses.pick(outputs[0].log_softmax(1), choice.actions)
        return choice._replace(details={"log_prob": log_prob})


def build_network(spec: GameSpec, settings: Settings) -> PPONetwork:
    network = PPONetwork(
        encoders.Encoder(spec, settings),
        lstm_size=settings.lstm_size if settings.lstm else 0,
        centered=settings.center_policy_gradient,
    )
    if settings.init == "orthogonal":
        for head, gain in ((network.policy_head, 0.01), (network.value_head, 1.0)):
            nn.init.orthogonal_(head.weight, gain)
            nn.init.zeros_(head.bias)
    return network


class Batch(NamedTuple):
    """Tensors are [T, B, ...]. Without an LSTM steps need no order, so T is 1."""

    frames: Tensor
    extras: Tensor
    ended: Tensor
    actions: Tensor
    log_probs: Tensor  # under the policy that acted
    advantages: Tensor
    returns: Tensor
    first_state: Tensor | None = None  # [B, 2, size]

    def columns(self, chosen: Tensor) -> "Batch":
        steps = Batch(*(part.index_select(1, chosen) for part in self[:-1]))
        state = self.first_state
        return steps._replace(first_state=None if state is None else state[chosen])


def with_advantages(rollout: rollouts.Rollout, network: PPONetwork, settings: Settings) -> Batch:
    """GAE: an advantage is G_t - V_t, for G_t = r_t + gamma * lerp(V_(t+1), G_(t+1), lambda).

    The discount is 0 at a terminal state. Where a time limit or the rollout's end cuts a return,
    the value of the state that was reached stands in for G_(t+1).
    """
    ended = rollout.stack("ended")
    returns = losses.lambda_returns(
        rollout.stack("rewards"),
        rollout.discounts(settings.gamma),
        rollout.next_acting_values(network),
        cut=ended,
        lambda_=settings.return_lambda,
    )
    batch = Batch(
        frames=torch.stack([inputs.frames for inputs in rollout.inputs]),
        extras=torch.stack([inputs.extras for inputs in rollout.inputs]),
        ended=ended,
        actions=rollout.stack("actions"),
        log_probs=rollout.stack("log_prob"),
        advantages=returns - rollout.stack("values"),
        returns=returns,
        first_state=rollout.first_state,
    )
    return batch if settings.lstm else Batch(*(part.flatten(0, 1)[None] for part in batch[:-1]))


def ppo_loss(
    network: PPONetwork, batch: Batch, settings: Settings
) -> tuple[Tensor, dict[str, Tensor]]:
    """The loss [], a mean over the steps, and its parts for the log."""
    inputs = Inputs(batch.frames.flatten(0, 1), batch.extras.flatten(0, 1))
    features = network.unroll(inputs, batch.first_state, batch.ended)
    logits, values, *_ = network.outputs(features, batch.extras)
    log_probs, entropies = losses.categorical_terms(logits, batch.actions)

    advantages = batch.advantages
    if settings.normalize_advantages:
        advantages = (advantages - advantages.mean()) / (advantages.std() + 1e-8)
    # -min(ratio * advantage, clip(ratio, 1 - clip_range, 1 + clip_range) * advantage)
    policy_loss = losses.clipped_policy_losses(
        log_probs, batch.log_probs, advantages, settings.clip_range
    ).mean()
    value_loss, entropy = 0.5 * (batch.returns - values).square().mean(), entropies.mean()
    loss = policy_loss + settings.critic_coef * value_loss - settings.entropy_weight * entropy

    log_ratios = log_probs.detach() - batch.log_probs
    return loss, {
        "policy_loss": policy_loss,
        "value_loss": value_loss,
        "entropy": entropy,
        "mean_value": values.mean(),
        "approx_kl": (log_ratios.expm1() - log_ratios).mean(),
        "clip_fraction": (log_ratios.expm1().abs() > settings.clip_range).float().mean(),
    }


def train(settings: Settings, run: Run) -> None:
    network = run.accelerate(build_network(envs.spec(settings), settings))
    optimizer = Optimizer(network.parameters(), settings)

    # A GPU replays these two as graphs, so whatever changes during the run is an argument.

    @torch.no_grad()
    def act(inputs: Inputs, state: Any) -> Choice:
        return network.choose(inputs, state)

    def update(minibatch: Batch, lr: float) -> dict[str, Tensor]:
        network.train()  # for this pass alone, which matters to BatchNorm and Dropout
        loss, metrics = ppo_loss(network, minibatch, settings)
        network.eval()
        return {"loss": loss, "grad_norm": optimizer.minimize(loss, lr)} | metrics

    def play(games: TensorGames, state: Any, length: int) -> tuple[rollouts.Rollout, Any]:
        rollout = rollouts.Rollout(state)
        for _ in range(length):
            inputs = games.inputs
            choice = act(inputs, state)
            step = games.step(choice)
            rollout.add(inputs, choice, step)
            run.played(step)
            state = network.restart(choice.state, step.ended)
        return rollout, state

    learner = Learner(
        network=network,
        make_games=functools.partial(envs.make, settings),
        state={"optimizer": optimizer},
        columns=Columns(progress=_LOGGED.split()),
    )
    with (
        run.start(learner),
        TensorGames(envs.make_for_training(settings, run.seed("games")), run.device) as games,
    ):
        act, update = run.captured(act), run.captured(update, optimizer)
        state = network.initial_state(len(games))
        if learner.needs_calibration:  # of --center-input or --normalize-input, on early play
            rollout, state = play(games, state, 1 + run.calibration_steps // len(games))
            learner.calibrate(Inputs.cat(rollout.inputs))

        while run.keeps_going():  # which logs, evaluates and saves when that is due
            lr = run.lr  # of the rollout's start, so that the last one still learns
            rollout, state = play(games, state, settings.rollout)
            batch = with_advantages(rollout, network, settings)
            for minibatch in _minibatches(batch, settings):
                run.metrics.add(**update(minibatch, lr))
            unexplained = batch.advantages.var() / batch.returns.var().clamp(min=1e-12)
            run.metrics.add(explained_variance=1 - unexplained)


def _minibatches(batch: Batch, settings: Settings) -> Iterator[Batch]:
    for _ in range(settings.epochs):
        order = torch.randperm(batch.ended.shape[1], device=batch.ended.device)
        yield from map(batch.columns, order.tensor_split(settings.minibatches))


def main(argv: Sequence[str] | None = None) -> int:
    return launch("train_ppo", Settings, argv, description=__doc__, train=train)


if __name__ == "__main__":
    sys.exit(main())
