"""Proximal policy optimisation (PPO), with an optional LSTM.

The defaults are the usual ones for Atari, after Schulman et al. 2017. See docs/ppo.md.
"""

import functools
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar, NamedTuple

import torch
from torch import Tensor

from pixelplay import (
    Actor,
    Choice,
    Columns,
    GameSpec,
    Inputs,
    Learner,
    Optimizer,
    Run,
    Turn,
    launch,
)
from pixelplay.scripts import encoders, envs, losses, models, rollouts, shared_settings

_LOGGED = (
    "loss policy_loss value_loss entropy mean_value approx_kl clip_fraction explained_variance "
    "grad_norm"
)


@dataclass(kw_only=True)
class Settings(shared_settings.PPOSettings):
    """PPO."""

    presets: ClassVar[str] = "train_ppo"

    steps: int = 10_000_000
    num_envs: int = 8
    rollout: int = 128
    epochs: int = 4
    minibatches: int = 4
    clip_range: float = 0.1
    return_lambda: float = 0.95
    gamma: float = 0.99
    entropy_weight: float = 0.01
    optimizer: str = "adam"
    lr: float = 2.5e-4
    lr_end_fraction: float = 0.0
    clip: float = 0.5
    classic_eps: ClassVar[dict[str, float]] = shared_settings.PPOSettings.classic_eps | {
        "adam": 1e-5,
        "adamw": 1e-5,
    }


def build_network(spec: GameSpec, settings: Settings) -> models.PPONetwork:
    return models.PPONetwork(
        encoders.Encoder(spec, settings),
        lstm_size=settings.lstm_size if settings.lstm else 0,
        centered=settings.center_policy_gradient,
        orthogonal=settings.init == "orthogonal",
    )


class Batch(NamedTuple):
    """Tensors are [T, B, ...]."""

    frames: Tensor
    extras: Tensor
    ended: Tensor
    actions: Tensor
    log_probs: Tensor  # under the policy that acted
    advantages: Tensor
    returns: Tensor
    first_state: Tensor | None = None  # [B, 2, size]


def with_advantages(
    rollout: rollouts.Rollout, network: models.PPONetwork, settings: Settings
) -> Batch:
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
    return Batch(
        frames=torch.stack([inputs.frames for inputs in rollout.inputs]),
        extras=torch.stack([inputs.extras for inputs in rollout.inputs]),
        ended=ended,
        actions=rollout.stack("actions"),
        log_probs=rollout.stack("log_prob"),
        advantages=returns - rollout.stack("values"),
        returns=returns,
        first_state=rollout.first_state,
    )


def ppo_loss(
    network: models.PPONetwork, batch: Batch, settings: Settings
) -> tuple[Tensor, dict[str, Tensor]]:
    """The loss [], a mean over the steps, and its parts for the log."""
    inputs = Inputs(batch.frames, batch.extras).flattened()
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

    return loss, {
        "policy_loss": policy_loss,
        "value_loss": value_loss,
        "entropy": entropy,
        "mean_value": values.mean(),
        **losses.ratio_metrics(log_probs, batch.log_probs, settings.clip_range),
    }


def train(settings: Settings, run: Run) -> None:
    network = run.accelerate(build_network(envs.spec(settings), settings))
    optimizer = Optimizer(network.parameters(), settings)

    # A GPU replays these two as graphs, so whatever changes during the run is an argument.

    @torch.no_grad()
    def act(turn: Turn) -> Choice:
        return network.choose(turn.inputs, turn.state)

    def update(minibatch: Batch, lr: float) -> dict[str, Tensor]:
        network.train()  # for this pass alone, which matters to BatchNorm and Dropout
        loss, metrics = ppo_loss(network, minibatch, settings)
        network.eval()
        return {"loss": loss, "grad_norm": optimizer.minimize(loss, lr)} | metrics

    def play(games: Actor, length: int) -> rollouts.Rollout:
        rollout = rollouts.Rollout(games.state)
        for steps_left in reversed(range(length)):
            inputs, choice = games.inputs, games.send(act, acts_ahead=steps_left > 0)
            step = games.receive()
            rollout.add(inputs, choice, step)
            run.played(step)
        return rollout

    learner = Learner(
        network=network,
        make_games=functools.partial(envs.make, settings),
        state={"optimizer": optimizer},
        columns=Columns(progress=_LOGGED.split()),
    )
    with (
        run.start(learner),
        Actor(envs.make_groups(settings, run.seed("games")), run.device, network) as games,
    ):
        act, update = run.captured(act), run.captured(update, optimizer)
        if learner.needs_calibration:  # of --center-input or --normalize-input, on early play
            rollout = play(games, 1 + run.calibration_steps // len(games))
            learner.calibrate(Inputs.cat(rollout.inputs))

        while run.keeps_going():  # which logs, evaluates and saves when that is due
            lr = run.lr  # of the rollout's start, so that the last one still learns
            rollout = play(games, settings.rollout)
            batch = with_advantages(rollout, network, settings)
            for minibatch in rollouts.minibatches(batch, settings.epochs, settings.minibatches):
                run.metrics.add(**update(minibatch, lr))
            unexplained = batch.advantages.var() / batch.returns.var().clamp(min=1e-12)
            run.metrics.add(explained_variance=1 - unexplained)


def main(argv: Sequence[str] | None = None) -> int:
    return launch("train_ppo", Settings, argv, description=__doc__, train=train)


if __name__ == "__main__":
    sys.exit(main())
