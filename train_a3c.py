"""Asynchronous advantage actor-critic (A3C), with an optional LSTM and learned repeats (FiGAR).

The defaults are those of Mnih et al. 2016. See docs/a3c.md.
"""

import functools
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

import envs
import losses
import models
import test_agent
from pixelplay import (
    ActorCriticSettings,
    Columns,
    Learner,
    MemorySettings,
    Observation,
    RepeatSettings,
    Rollout,
    Run,
    UsageError,
    Worker,
    launch,
    linear,
    run_workers,
    setting,
    to_device,
)

_BINOMIAL = ("--binomial-repeats", lambda settings: settings.binomial_repeats)
_LEARNED_REPEATS = ("--repeats or --binomial-repeats", lambda settings: settings.learns_repeats)

# fmt: off


@dataclass(kw_only=True)
class Settings(RepeatSettings, MemorySettings, ActorCriticSettings):
    """A3C."""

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
    repeat_gradient: bool = setting(True, "the repeat head also trains the layers below it",
                                    needs=_LEARNED_REPEATS)

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.binomial_repeats and self.repeats:
            raise UsageError("--repeats and --binomial-repeats are two ways to pick the repeat. "
                             "Give --repeats none or --no-binomial-repeats.")

    @property
    def learns_repeats(self) -> bool:
        return self.binomial_repeats or bool(self.repeats)


# fmt: on


class _Batch(NamedTuple):
    """A rollout, ready for its loss. Arrays and tensors are [T, B]."""

    observations: Observation  # [T * B], time first
    first_state: Any
    ended: np.ndarray
    actions: Tensor
    repeats: Tensor | None
    repeat_indices: Tensor | None  # into the discrete head's list
    returns: Tensor
    entropy_weight: float
    repeat_entropy_weight: float


def work(settings: Settings, worker: Worker) -> None:
    """One worker: copy the shared weights, play a rollout, send back its gradient."""
    network = worker.network
    with envs.make_for_training(settings, worker.games_seed) as games:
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
            batch = _with_returns(rollout, network, settings, worker.step)
            worker.learn(_a3c_loss, batch, acted=rollout)


def _with_returns(
    rollout: Rollout, network: models.ActorCritic, settings: Settings, step: int
) -> _Batch:
    learns_repeats = settings.learns_repeats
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
    indices, repeat_weight = None, _entropy_weight(settings, step)
    if settings.binomial_repeats:
        repeat_weight = linear(settings.binomial_entropy_weight, 0.0, step, settings.entropy_steps)
    elif settings.repeats:
        indices = to_device(network.repeat_index(rollout.array("repeats")), returns.device)
    return _Batch(
        observations=rollout.observation_batch(),
        first_state=rollout.first_state,
        ended=rollout.array("ended"),
        actions=rollout.tensor("actions"),
        repeats=rollout.tensor("repeats").float() if learns_repeats else None,
        repeat_indices=indices,
        returns=returns,
        entropy_weight=_entropy_weight(settings, step),
        repeat_entropy_weight=repeat_weight,
    )


def _a3c_loss(
    network: models.ActorCritic, batch: _Batch, settings: Settings
) -> tuple[Tensor, dict[str, Tensor]]:
    """The loss [], summed over time and averaged over environments, and its parts for the log."""
    features = network.unroll(batch.observations, batch.first_state, batch.ended)
    values = network.value_head(features).squeeze(-1)
    log_probs, entropies = losses.categorical_terms(network.policy_head(features), batch.actions)
    bonuses = batch.entropy_weight * entropies
    metrics = {"entropy": entropies.mean(), "mean_value": values.mean()}

    # FiGAR: the action and its repeat are one choice, so their log-probabilities add.
    if batch.repeats is not None:
        if batch.repeat_indices is None:
            terms = losses.binomial_terms(*network.binomial(features, batch.actions), batch.repeats)
        else:
            terms = losses.categorical_terms(network.repeat_logits(features), batch.repeat_indices)
        log_probs, bonuses = log_probs + terms[0], bonuses + batch.repeat_entropy_weight * terms[1]
        metrics |= {"mean_repeat": batch.repeats.mean(), "repeat_entropy": terms[1].mean()}

    policy_losses, value_losses = losses.actor_critic_losses(log_probs, values, batch.returns)
    loss = torch.sum(policy_losses + settings.critic_coef * value_losses - bonuses, dim=0).mean()
    return loss, metrics | {"policy_loss": policy_losses.mean(), "value_loss": value_losses.mean()}


def _entropy_weight(settings: Settings, step: int) -> float:
    share = linear(1.0, settings.entropy_end_fraction, step, settings.entropy_steps)
    return settings.entropy_weight * share


def train(settings: Settings, run: Run) -> None:
    architecture = models.architecture("actor-critic", settings)
    logged = ["entropy_weight", "loss", "policy_loss", "value_loss", "entropy", "mean_value"]
    if settings.learns_repeats:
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
