"""PPO with an exploration bonus, by random network distillation (RND), and a value head for it.

The defaults are those of Burda et al. 2019. See docs/rnd.md.
"""

import functools
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple

import torch
from torch import Tensor, nn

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
    linear,
    setting,
    warn,
)
from pixelplay.scripts import (
    encoders,
    envs,
    exploration,
    losses,
    models,
    novelty,
    rollouts,
    shared_settings,
)

_LOGGED = (
    "intrinsic_weight loss policy_loss value_loss intrinsic_value_loss predictor_loss entropy "
    "mean_value intrinsic_value bonus approx_kl clip_fraction explained_variance grad_norm"
)
_BONUS = ("an --intrinsic-weight", lambda settings: settings.intrinsic_weight)
_NORMALIZED = ("--normalize-advantages", lambda settings: settings.normalize_advantages)

# fmt: off


@dataclass(kw_only=True)
class Settings(shared_settings.PPOSettings):
    """The exploration bonus."""

    presets: ClassVar[str] = "train_rnd"

    intrinsic_weight: float = setting(1.0, "weight of the bonus's advantage; 0 is plain PPO",
                                      at_least=0)
    extrinsic_weight: float = setting(2.0, "weight of the reward's advantage", at_least=0,
                                      needs=_BONUS)
    intrinsic_end_fraction: float = setting(1.0, "the bonus's weight falls linearly to this share, "
                                            "over --lr-steps", at_least=0, at_most=1, needs=_BONUS)
    intrinsic_gamma: float = setting(0.99, "discount of the bonus, whose return no episode's end "
                                     "cuts", at_least=0, below=1, needs=_BONUS)
    predictor_lr_ratio: float = setting(1.0, "the predictor's learning rate, over --lr", above=0,
                                        needs=_BONUS)
    advantage_std_floor: float = setting(0.0, "the least that advantages are divided by, so that "
                                         "noise is not magnified", at_least=0, needs=_NORMALIZED)

    steps: int = 50_000_000
    num_envs: int = 32
    rollout: int = 128
    epochs: int = 4
    minibatches: int = 4
    clip_range: float = 0.1
    return_lambda: float = 0.95
    gamma: float = 0.999
    entropy_weight: float = 0.001
    optimizer: str = "adam"
    lr: float = 1e-4

    @property
    def uses_lr_steps(self) -> bool:
        return self.intrinsic_end_fraction < 1 or super().uses_lr_steps


# fmt: on


class RNDNetwork(models.PPONetwork):
    """A choice's details also hold the `intrinsic_value` [B]: that of the bonuses to come."""

    def __init__(self, encoder: encoders.Encoder, **others: Any) -> None:
        super().__init__(encoder, **others)
        self.intrinsic_value_head = nn.Linear(self.size, 1)
        self.output_names = [*self.output_names, "intrinsic_value"]

    def heads(self, features: Tensor) -> tuple[Tensor, ...]:
        return *super().heads(features), self.intrinsic_value_head(features).squeeze(-1)

    def choose_from(
        self, outputs: tuple[Tensor, ...], state: Any, epsilon: exploration.Epsilon, greedy: bool
    ) -> Choice:
        choice = super().choose_from(outputs, state, epsilon, greedy)
        return choice._replace(details=(choice.details or {}) | {"intrinsic_value": outputs[2]})


def build_network(spec: GameSpec, settings: Settings) -> RNDNetwork:
    return RNDNetwork(
        encoders.Encoder(spec, settings),
        lstm_size=settings.lstm_size if settings.lstm else 0,
        centered=settings.center_policy_gradient,
        orthogonal=settings.init == "orthogonal",
    )


class Bonus(novelty.Novelty):
    """The predictor's error, over the standard deviation of its discounted sum so far."""

    sums: Tensor

    def __init__(self, spec: GameSpec, settings: Settings) -> None:
        super().__init__(spec)
        self._gamma, self.sum_moments = settings.intrinsic_gamma, novelty.RunningMoments()
        self.register_buffer("sums", torch.zeros(settings.num_envs))

    @torch.no_grad()
    def for_screens(self, screens: Tensor) -> Tensor:
        """[T, B], for the screens [T, B, ...] that a rollout led to."""
        self.screens.add(screens.flatten(0, 1))  # so they start from the untrained policy's play
        errors = torch.stack([self(each) for each in screens])
        sums = [self.sums.mul_(self._gamma).add_(each).clone() for each in errors]
        self.sum_moments.add(torch.cat(sums))
        return errors / self.sum_moments.std


class Batch(NamedTuple):
    """Tensors are [T, B, ...]."""

    frames: Tensor
    extras: Tensor
    ended: Tensor
    actions: Tensor
    log_probs: Tensor  # under the policy that acted
    next_screens: Tensor
    advantages: Tensor
    returns: Tensor
    intrinsic_returns: Tensor
    first_state: Tensor | None = None  # [B, 2, size]


def with_advantages(
    rollout: rollouts.Rollout,
    network: RNDNetwork,
    bonuses: Tensor,
    weight: float,
    settings: Settings,
) -> Batch:
    """GAE for the rewards and for the bonuses [T, B], added with their weights."""
    ended = rollout.stack("ended")
    returns = losses.lambda_returns(
        rollout.stack("rewards"),
        rollout.discounts(settings.gamma),
        rollout.next_acting_values(network),
        cut=ended,
        lambda_=settings.return_lambda,
    )
    # The bonus's return runs on into the next episode, or a risk of dying would forbid exploring.
    last, values = rollout.steps[-1], rollout.stack("intrinsic_value")
    with torch.no_grad():
        state = network.restart(rollout.choices[-1].state, last.ended)
        last_values = network.heads(network.features(last.inputs, state))[2]
    intrinsic_returns = losses.lambda_returns(
        bonuses,
        torch.full_like(bonuses, settings.intrinsic_gamma),
        torch.cat([values[1:], last_values[None]]),
        cut=torch.zeros_like(ended),
        lambda_=settings.return_lambda,
    )
    advantages = returns - rollout.stack("values")
    if settings.intrinsic_weight:
        advantages = settings.extrinsic_weight * advantages + weight * (intrinsic_returns - values)
    return Batch(
        frames=torch.stack([inputs.frames for inputs in rollout.inputs]),
        extras=torch.stack([inputs.extras for inputs in rollout.inputs]),
        ended=ended,
        actions=rollout.stack("actions"),
        log_probs=rollout.stack("log_prob"),
        next_screens=_next_screens(rollout, network.spec),
        advantages=advantages,
        returns=returns,
        intrinsic_returns=intrinsic_returns,
        first_state=rollout.first_state,
    )


def ppo_loss(
    network: RNDNetwork, batch: Batch, settings: Settings
) -> tuple[Tensor, dict[str, Tensor]]:
    """The loss [], a mean over the steps, and its parts for the log."""
    inputs = Inputs(batch.frames, batch.extras).flattened()
    features = network.unroll(inputs, batch.first_state, batch.ended)
    logits, values, intrinsic_values, *_ = network.outputs(features, batch.extras)
    log_probs, entropies = losses.categorical_terms(logits, batch.actions)

    advantages = batch.advantages
    if settings.normalize_advantages:
        std = advantages.std().clamp(min=settings.advantage_std_floor)
        advantages = (advantages - advantages.mean()) / (std + 1e-8)
    parts = {
        "policy_loss": losses.clipped_policy_losses(
            log_probs, batch.log_probs, advantages, settings.clip_range
        ).mean(),
        "value_loss": 0.5 * (batch.returns - values).square().mean(),
        "intrinsic_value_loss": 0.5 * (batch.intrinsic_returns - intrinsic_values).square().mean(),
        "entropy": entropies.mean(),
    }
    critics = parts["value_loss"] + bool(settings.intrinsic_weight) * parts["intrinsic_value_loss"]
    loss = parts["policy_loss"] + settings.critic_coef * critics
    loss = loss - settings.entropy_weight * parts["entropy"]

    parts |= {"mean_value": values.mean(), "intrinsic_value": intrinsic_values.mean()}
    return loss, parts | losses.ratio_metrics(log_probs, batch.log_probs, settings.clip_range)


def train(settings: Settings, run: Run) -> None:
    spec = envs.spec(settings)
    network = run.accelerate(build_network(spec, settings))
    bonus = run.accelerate(Bonus(spec, settings))
    optimizer = Optimizer(network.parameters(), settings)
    predictor_optimizer = Optimizer(bonus.predictor.parameters(), settings)

    # A GPU replays these two as graphs, so whatever changes during the run is an argument.

    @torch.no_grad()
    def act(turn: Turn) -> Choice:
        return network.choose(turn.inputs, turn.state)

    def update(minibatch: Batch, lr: float) -> dict[str, Tensor]:
        network.train()  # for this pass alone, which matters to BatchNorm and Dropout
        loss, metrics = ppo_loss(network, minibatch, settings)
        network.eval()
        if settings.intrinsic_weight:
            error = metrics["predictor_loss"] = bonus(minibatch.next_screens.flatten(0, 1)).mean()
            predictor_optimizer.minimize(error, lr * settings.predictor_lr_ratio)
        return {"loss": loss, "grad_norm": optimizer.minimize(loss, lr)} | metrics

    def play(games: Actor, length: int) -> rollouts.Rollout:
        rollout = rollouts.Rollout(games.state)
        for steps_left in reversed(range(length)):
            inputs, choice = games.inputs, games.send(act, acts_ahead=steps_left > 0)
            step = games.receive()
            rollout.add(inputs, choice, step)
            run.played(step)
        return rollout

    def intrinsic_weight() -> float:
        fraction = linear(1, settings.intrinsic_end_fraction, run.step, settings.lr_steps)
        return settings.intrinsic_weight * fraction

    learner = Learner(
        network=network,
        make_games=functools.partial(envs.make, settings),
        state={"optimizer": optimizer, "bonus": bonus, "predictor_optimizer": predictor_optimizer},
        columns=Columns(progress=_LOGGED.split()),
        schedules=lambda: {"intrinsic_weight": intrinsic_weight()},
    )
    with (
        run.start(learner),
        Actor(envs.make_groups(settings, run.seed("games")), run.device, network) as games,
    ):
        if settings.intrinsic_weight and not intrinsic_weight():
            warn("the bonus has faded to 0. To explore again, raise --lr-steps to --steps.")
        act, update = run.captured(act), run.captured(update, optimizer, predictor_optimizer)
        if learner.needs_calibration:  # of --center-input or --normalize-input, on early play
            rollout = play(games, 1 + run.calibration_steps // len(games))
            learner.calibrate(Inputs.cat(rollout.inputs))

        while run.keeps_going():  # which logs, evaluates and saves when that is due
            lr, weight = run.lr, intrinsic_weight()
            rollout = play(games, settings.rollout)
            bonuses = torch.zeros_like(rollout.stack("rewards"))
            if settings.intrinsic_weight:
                bonuses = bonus.for_screens(_next_screens(rollout, spec))
            batch = with_advantages(rollout, network, bonuses, weight, settings)
            for minibatch in rollouts.minibatches(batch, settings.epochs, settings.minibatches):
                run.metrics.add(**update(minibatch, lr))
            errors = batch.returns - rollout.stack("values")
            unexplained = errors.var() / batch.returns.var().clamp(min=1e-12)
            run.metrics.add(bonus=bonuses.mean(), explained_variance=1 - unexplained)


def _next_screens(rollout: rollouts.Rollout, spec: GameSpec) -> Tensor:
    """[T, B, *screen_shape]: the newest screen of the state that each step led to."""
    return torch.stack([step.arrived.frames[:, -spec.screen_shape[0] :] for step in rollout.steps])


def main(argv: Sequence[str] | None = None) -> int:
    return launch("train_rnd", Settings, argv, description=__doc__, train=train)


if __name__ == "__main__":
    sys.exit(main())
