"""Asynchronous advantage actor-critic (A3C), with an optional LSTM and learned repeats (FiGAR).

The defaults are those of Mnih et al. 2016. See docs/a3c.md.
"""

import functools
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple

import torch
from torch import Tensor

from pixelplay import (
    Columns,
    GameSpec,
    Inputs,
    Learner,
    Run,
    TensorGames,
    UsageError,
    Worker,
    launch,
    linear,
    run_workers,
    setting,
)
from pixelplay.scripts import encoders, envs, losses, models, rollouts, shared_settings

_BINOMIAL = ("--binomial-repeats", lambda settings: settings.binomial_repeats)
_LEARNED_REPEATS = ("--repeats or --binomial-repeats", lambda settings: settings.learns_repeats)
_FALLING_ENTROPY = (
    "an --entropy-end-fraction below 1, or --binomial-repeats",
    lambda settings: settings.entropy_end_fraction < 1 or settings.binomial_repeats,
)

# fmt: off


@dataclass(kw_only=True)
class Settings(shared_settings.RepeatSettings, shared_settings.MemorySettings,
               shared_settings.ActorCriticSettings, shared_settings.BarrierSettings):
    """A3C."""

    presets: ClassVar[str] = "train_a3c"

    entropy_end_fraction: float = setting(1.0, "the entropy bonus falls linearly to this share of "
                                          "--entropy-weight", at_least=0, at_most=1)
    entropy_steps: int | None = setting(None, "steps over which it falls", at_least=1, horizon=True,
                                        needs=_FALLING_ENTROPY)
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


def build_network(spec: GameSpec, settings: Settings) -> models.ActorCriticNetwork:
    return models.ActorCriticNetwork(
        encoders.Encoder(spec, settings),
        lstm_size=settings.lstm_size if settings.lstm else 0,
        centered=settings.center_policy_gradient,
        repeats=settings.repeats,
        binomial_bias=settings.binomial_bias if settings.binomial_repeats else None,
        binomial_per_action=settings.binomial_per_action,
        repeat_gradient=settings.repeat_gradient,
    )


class _Batch(NamedTuple):
    """A rollout, ready for its loss. Tensors are [T, B]."""

    inputs: Inputs  # [T * B], time first
    first_state: Any
    ended: Tensor
    actions: Tensor
    repeats: Tensor | None
    returns: Tensor
    entropy_weight: float
    repeat_entropy_weight: float
    barrier_weight: float = 0.0


def work(settings: Settings, worker: Worker) -> None:
    """One worker: copy the shared weights, play a rollout, send back its gradient."""
    network = worker.network
    with TensorGames(envs.make_for_training(settings, worker.games_seed), worker.device) as games:
        state = network.initial_state(len(games))
        while worker.keeps_going():
            rollout = rollouts.Rollout(state)
            for _ in range(settings.rollout):
                inputs = games.inputs
                choice = worker.choose(inputs, state)
                step = games.step(choice)
                rollout.add(inputs, choice, step)
                worker.played(step)
                state = network.restart(choice.state, step.ended)
            worker.learn(_a3c_loss, _with_returns(rollout, network, settings, worker.step))


def _with_returns(
    rollout: rollouts.Rollout, network: models.ActorCriticNetwork, settings: Settings, step: int
) -> _Batch:
    repeats = rollout.stack("repeats") if settings.learns_repeats else None
    gamma: float | Tensor = settings.gamma
    if settings.discount_by_repeat:
        gamma = gamma ** (settings.frame_skip if repeats is None else repeats)
    returns = losses.lambda_returns(
        rollout.stack("rewards"),
        rollout.discounts(gamma),
        rollout.next_acting_values(network),
        cut=rollout.stack("ended"),
        lambda_=settings.return_lambda,
    )
    repeat_weight = _entropy_weight(settings, step)
    if settings.binomial_repeats:
        repeat_weight = linear(settings.binomial_entropy_weight, 0.0, step, settings.entropy_steps)
    return _Batch(
        inputs=Inputs.cat(rollout.inputs),
        first_state=rollout.first_state,
        ended=rollout.stack("ended"),
        actions=rollout.stack("actions"),
        repeats=repeats,
        returns=returns,
        entropy_weight=_entropy_weight(settings, step),
        repeat_entropy_weight=repeat_weight,
        barrier_weight=settings.barrier_at(step),
    )


def _a3c_loss(
    network: models.ActorCriticNetwork, batch: _Batch, settings: Settings
) -> tuple[Tensor, dict[str, Tensor]]:
    """The loss [], summed over time and averaged over environments, and its parts for the log."""
    features = network.unroll(batch.inputs, batch.first_state, batch.ended)
    extras = batch.inputs.extras.unflatten(0, batch.ended.shape)
    logits, values, *of_repeats = network.outputs(features, extras)
    log_probs, entropies = losses.categorical_terms(logits, batch.actions)
    bonuses = batch.entropy_weight * entropies
    if settings.log_barrier:
        bonuses = bonuses - batch.barrier_weight * losses.log_barriers(logits)
    metrics = {"entropy": entropies.mean(), "mean_value": values.mean()}

    # FiGAR: the action and its repeat are one choice, so their log-probabilities add.
    if batch.repeats is not None:
        repeats = batch.repeats.float()
        if settings.binomial_repeats:
            terms = losses.binomial_terms(*network.binomial(features, batch.actions), repeats)
        else:
            indices = network.repeat_indices(batch.repeats)
            terms = losses.categorical_terms(of_repeats[0], indices)
        log_probs, bonuses = log_probs + terms[0], bonuses + batch.repeat_entropy_weight * terms[1]
        metrics |= {"mean_repeat": repeats.mean(), "repeat_entropy": terms[1].mean()}

    policy_losses, value_losses = losses.actor_critic_losses(log_probs, values, batch.returns)
    loss = torch.sum(policy_losses + settings.critic_coef * value_losses - bonuses, dim=0).mean()
    return loss, metrics | {"policy_loss": policy_losses.mean(), "value_loss": value_losses.mean()}


def _entropy_weight(settings: Settings, step: int) -> float:
    share = linear(1.0, settings.entropy_end_fraction, step, settings.entropy_steps)
    return settings.entropy_weight * share


def train(settings: Settings, run: Run) -> None:
    logged = ["entropy_weight", "loss", "policy_loss", "value_loss", "entropy", "mean_value"]
    if settings.learns_repeats:
        logged += ["mean_repeat", "repeat_entropy"]
    learner = Learner(
        network=run.accelerate(build_network(envs.spec(settings), settings)),
        make_games=functools.partial(envs.make, settings),
        columns=Columns(progress=logged),
        schedules=lambda: {"entropy_weight": _entropy_weight(settings, run.step)},
    )
    run_workers(run, learner, work)


def main(argv: Sequence[str] | None = None) -> int:
    return launch("train_a3c", Settings, argv, description=__doc__, train=train)


if __name__ == "__main__":
    sys.exit(main())
