"""Asynchronous advantage actor-critic (A3C), with an optional LSTM and learned repeats (FiGAR).

The defaults are those of Mnih et al. 2016. See docs/a3c.md.
"""

import functools
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar

import numpy as np
import torch
from torch import Tensor

import envs
import losses
import models
import test_agent
from pixelplay import (
    Columns,
    Learner,
    MemorySettings,
    RepeatSettings,
    Rollout,
    Run,
    UsageError,
    Worker,
    WorkerSettings,
    launch,
    linear,
    run_workers,
    setting,
    to_device,
)

_BINOMIAL = ("--binomial-repeats", lambda settings: settings.binomial_repeats)

# fmt: off


@dataclass(kw_only=True)
class Settings(RepeatSettings, MemorySettings, WorkerSettings):
    """A3C."""

    critic_coef: float = setting(1.0, "weight of the value loss, (G - V)^2 / 2", at_least=0)
    entropy_weight: float = setting(0.01, "weight of the entropy bonus", at_least=0)
    entropy_end_fraction: float = setting(1.0, "that weight falls linearly to this share of itself",
                                          at_least=0, at_most=1)
    entropy_steps: int | None = setting(None, "steps until it gets there", at_least=1, horizon=True)
    binomial_repeats: bool = setting(False, "hold each action for 1 + Binomial(n, p) frames, with "
                                     "n and p learned, in place of --frame-skip", fixed=True)
    binomial_bias: float = setting(8.0, "n starts at 1 + this", above=0, at_most=1000, fixed=True,
                                   needs=_BINOMIAL)
    binomial_per_action: bool = setting(False, "an n and a p for each action", fixed=True,
                                        needs=_BINOMIAL)
    binomial_entropy_weight: float = setting(1e-4, "weight of the binomial's entropy; it falls to "
                                             "0 over --entropy-steps", at_least=0, needs=_BINOMIAL)
    repeat_gradient: bool = setting(True, "the repeat head also trains the layers below it")

    lr: float = 7e-4
    lr_end_fraction: float = 0.0
    clip: float = 40.0
    classic_eps: ClassVar[dict[str, float]] = WorkerSettings.classic_eps | {"rmsprop": 0.1}

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.binomial_repeats and self.repeats:
            raise UsageError("--repeats and --binomial-repeats are two ways to pick the repeat. "
                             "Give --repeats none or --no-binomial-repeats.")


# fmt: on


def work(settings: Settings, worker: Worker) -> None:
    """One worker: copy the shared weights, play a rollout, send back its gradient."""
    network = worker.network
    with envs.make(settings, settings.num_envs, worker.games_seed) as games:
        state = network.initial_state(len(games))
        while worker.keeps_going():
            rollout = Rollout(state, worker.device)
            for _ in range(settings.rollout):
                observation = games.observation
                decision = network.act(observation, state, worker.rng)
                step = games.step(decision.actions, decision.repeats)
                rollout.add(observation, decision, step)
                worker.played(step)
                state = network.restart(decision.state, step.ended)
            loss, metrics = a3c_loss(network, rollout, settings, worker.step)
            worker.update(loss, **metrics)


def a3c_loss(
    network: models.ActorCritic, rollout: Rollout, settings: Settings, step: int
) -> tuple[Tensor, dict[str, Tensor]]:
    """The loss [], summed over time and averaged over environments, and its parts for the log."""
    learns_repeats = settings.binomial_repeats or bool(settings.repeats)
    gamma: float | np.ndarray = settings.gamma
    if settings.discount_by_repeat:
        gamma = gamma ** (rollout.array("repeats") if learns_repeats else settings.frame_skip)
    returns = losses.lambda_returns(
        rollout.tensor("rewards"),
        rollout.discounts(gamma),
        rollout.next_values(network.value),
        cut=rollout.tensor("ended"),
        lambda_=settings.return_lambda,
    )

    ended, actions = rollout.array("ended"), rollout.tensor("actions")
    features = network.unroll(rollout.observation_batch(), rollout.first_state, ended)
    values = network.value_head(features).squeeze(-1)
    log_probs, entropies = losses.categorical_terms(network.policy_head(features), actions)
    bonuses = _entropy_weight(settings, step) * entropies
    metrics = {"entropy": entropies.mean(), "mean_value": values.mean()}

    # FiGAR: the action and its repeat are one choice, so their log-probabilities add.
    if learns_repeats:
        repeats = rollout.tensor("repeats").float()
        if settings.binomial_repeats:
            terms = losses.binomial_terms(*network.binomial(features, actions), repeats)
            weight = linear(settings.binomial_entropy_weight, 0.0, step, settings.entropy_steps)
        else:
            chosen = to_device(network.repeat_index(rollout.array("repeats")), actions.device)
            terms = losses.categorical_terms(network.repeat_logits(features), chosen)
            weight = _entropy_weight(settings, step)
        log_probs, bonuses = log_probs + terms[0], bonuses + weight * terms[1]
        metrics |= {"mean_repeat": repeats.mean(), "repeat_entropy": terms[1].mean()}

    policy_losses, value_losses = losses.actor_critic_losses(log_probs, values, returns)
    loss = torch.sum(policy_losses + settings.critic_coef * value_losses - bonuses, dim=0).mean()
    return loss, metrics | {"policy_loss": policy_losses.mean(), "value_loss": value_losses.mean()}


def _entropy_weight(settings: Settings, step: int) -> float:
    share = linear(1.0, settings.entropy_end_fraction, step, settings.entropy_steps)
    return settings.entropy_weight * share


def train(settings: Settings, run: Run) -> None:
    architecture = models.architecture("actor-critic", settings)
    logged = ["entropy_weight", "loss", "policy_loss", "value_loss", "entropy", "mean_value"]
    if settings.binomial_repeats or settings.repeats:
        logged += ["mean_repeat", "repeat_entropy"]
    learner = Learner(
        network=models.build(envs.spec(settings), architecture).to(run.device),
        make_games=functools.partial(envs.make, settings),
        columns=Columns(progress=logged),
        schedules=lambda: {"entropy_weight": _entropy_weight(settings, run.step)},
    )
    run_workers(run, learner, work)


def main(argv: Sequence[str] | None = None) -> int:
    return launch(
        "train_a3c",
        Settings,
        argv,
        description=__doc__,
        train=train,
        describe_game=envs.describe,
        test=test_agent.test,
    )


if __name__ == "__main__":
    sys.exit(main())
