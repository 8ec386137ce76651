"""Asynchronous option-critic with a deliberation cost (A2OC).

The defaults are those of Harb et al. 2018. See docs/option-critic.md.
"""

import functools
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar, NamedTuple

import torch
from torch import Tensor

from pixelplay import (
    Columns,
    GameInfo,
    GameSpec,
    Inputs,
    Learner,
    Run,
    TensorGames,
    UsageError,
    Worker,
    launch,
    run_workers,
    setting,
)
from pixelplay.scripts import encoders, envs, losses, models, monitors, rollouts, shared_settings

_LOSS_SCALE = 5  # makes a mean over time as large as A3C's sum over its five steps
_ATARI_EPISODE_FRAMES = 72_000
_SHARED_HEADS = ("--shared-heads", lambda settings: settings.shared_heads)

# fmt: off


@dataclass(kw_only=True)
class Settings(shared_settings.ActorCriticSettings, shared_settings.BarrierSettings):
    """Option-critic."""

    presets: ClassVar[str] = "train_option_critic"

    num_options: int = setting(8, "how many options", at_least=1, at_most=256, fixed=True)
    shared_heads: bool = setting(False, "each option's value and policy add to ones that all "
                                 "options share, so that every step teaches all", fixed=True)
    own_head_scale: float = setting(1.0, "multiplies each option's own part, which then learns "
                                    "more slowly than the shared one", above=0, at_most=1,
                                    fixed=True, needs=_SHARED_HEADS)
    option_epsilon: float = setting(0.1, "probability that a new option is random", at_least=0,
                                    at_most=1)
    delib_cost: float = setting(0.0, "taken from the learning reward when an option ends",
                                at_least=0)
    margin_cost: float = setting(0.0, "how much further an option must fall behind before it "
                                 "learns to end", at_least=0)
    rollout: int = setting(5, "steps of each environment between updates; with --num-envs 1, the "
                           "fewest before an option's end brings an update", at_least=1,
                           at_most=10_000)
    max_rollout: int = setting(30, "with --num-envs 1, the most steps between updates",
                               at_least=1, at_most=10_000,
                               needs=("--num-envs 1", lambda settings: settings.num_envs == 1))

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.num_envs == 1 and self.rollout > self.max_rollout:
            raise UsageError(f"--rollout {self.rollout} needs a --max-rollout at least as large.")

    @staticmethod
    def describe_game(name: str) -> GameInfo:
        game = envs.describe(name)
        if game.family != "atari":
            return game
        return game.with_defaults(max_episode_frames=_ATARI_EPISODE_FRAMES)


# fmt: on


def build_network(spec: GameSpec, settings: Settings) -> models.OptionCriticNetwork:
    return models.OptionCriticNetwork(
        encoders.Encoder(spec, settings),
        num_options=settings.num_options,
        option_epsilon=settings.option_epsilon,
        centered=settings.center_policy_gradient,
        shared_heads=settings.shared_heads,
        own_head_scale=settings.own_head_scale,
    )


class _Batch(NamedTuple):
    """A rollout, ready for its loss. Its tensors, but for `states`, are [T, B]."""

    states: Inputs  # the rollout's, time first, and then the next states not among them
    next_rows: Tensor  # where in `states` each step led; after a terminal, anywhere
    switched: Tensor  # the option ended there
    options: Tensor
    actions: Tensor
    rewards: Tensor
    terminal: Tensor
    ended: Tensor
    barrier_weight: float


def work(settings: Settings, worker: Worker) -> None:
    """One worker: copy the shared weights, follow options for a rollout, send back its gradient."""
    network = worker.network
    use = monitors.OptionUse(settings.num_envs, settings.num_options, worker.device)
    with TensorGames(envs.make_for_training(settings, worker.games_seed), worker.device) as games:
        state = network.initial_state(len(games))
        while worker.keeps_going():
            rollout = rollouts.Rollout(state)
            choice = worker.choose(games.inputs, state)
            switches: list[Tensor] = []
            while not _update_is_due(rollout, switches, settings):
                inputs = games.inputs
                step = games.step(choice)
                rollout.add(inputs, choice, step)
                use.add(**choice.details)
                worker.played(step, use.pop)
                # Choosing at the next state is what samples whether this step's option ends.
                choice = worker.choose(games.inputs, network.restart(choice.state, step.ended))
                switches.append(choice.details["switched"])
            # That last sample stands. Only its action is sampled again, from the updated policy.
            state = models.RunningOptions(**choice.details)

            batch = _batch(rollout, torch.stack(switches), settings.barrier_at(worker.step))
            worker.learn(_option_critic_loss, batch, **use.shares(batch.options))


def _update_is_due(rollout: rollouts.Rollout, switches: list[Tensor], settings: Settings) -> bool:
    long_enough = len(rollout) >= settings.rollout
    if settings.num_envs > 1 or not switches:
        return long_enough
    option_ended, episode_ended = bool(switches[-1]), bool(rollout.steps[-1].episodes)
    return episode_ended or len(rollout) >= settings.max_rollout or (option_ended and long_enough)


def _batch(rollout: rollouts.Rollout, switches: Tensor, barrier_weight: float = 0.0) -> _Batch:
    """`switches` [T, B]: the option ended after the step."""
    edges, total = rollout.edges(), switches.numel()
    next_rows = torch.arange(total, device=edges.device) + switches.shape[1]
    next_rows[edges] = total + torch.arange(len(edges), device=edges.device)
    states = Inputs.cat([*rollout.inputs, rollout.arrivals(edges)])
    fields = ("options", "actions", "rewards", "terminal", "ended")
    steps = {name: rollout.stack(name) for name in fields}
    return _Batch(
        states, next_rows.view_as(switches), switches, **steps, barrier_weight=barrier_weight
    )


def _option_critic_loss(
    network: models.OptionCriticNetwork, batch: _Batch, settings: Settings
) -> tuple[Tensor, dict[str, Tensor]]:
    """The loss [] and its parts for the log."""
    options, terminal = batch.options, batch.terminal
    switched, next_rows = batch.switched, batch.next_rows
    here = torch.arange(options.numel(), device=options.device).view_as(options)
    all_q, all_betas, all_logits, *_ = network(*batch.states)

    q, next_q = losses.pick(all_q[here], options), losses.pick(all_q[next_rows], options)
    next_values = losses.state_values(all_q[next_rows], settings.option_epsilon)
    returns = losses.lambda_returns(
        batch.rewards - settings.delib_cost * (switched & ~terminal),
        settings.gamma * ~terminal,
        torch.where(switched, next_values, next_q),
        cut=batch.ended,
        lambda_=settings.return_lambda,
    )

    logits = all_logits[here, options]
    log_probs, entropies = losses.categorical_terms(logits, batch.actions)
    bonuses = settings.entropy_weight * entropies
    if settings.log_barrier:
        bonuses = bonuses - batch.barrier_weight * losses.log_barriers(logits)
    policy_losses, value_losses = losses.actor_critic_losses(log_probs, q, returns)
    next_betas = losses.pick(all_betas[next_rows], options)
    termination_losses = losses.termination_losses(
        next_betas, next_q, next_values, terminal, settings.delib_cost + settings.margin_cost
    )
    loss = _LOSS_SCALE * torch.mean(
        policy_losses - bonuses + settings.critic_coef * value_losses + termination_losses
    )
    return loss, {
        "policy_loss": policy_losses.mean(),
        "value_loss": value_losses.mean(),
        "termination_loss": termination_losses.mean(),
        "entropy": entropies.mean(),
        "mean_q": q.mean(),
        "termination_rate": switched.float().mean(),
    }


def train(settings: Settings, run: Run) -> None:
    logged = ["loss", "policy_loss", "value_loss", "termination_loss", "entropy", "mean_q"]
    learner = Learner(
        network=run.accelerate(build_network(envs.spec(settings), settings)),
        make_games=functools.partial(envs.make, settings),
        columns=Columns(
            episodes=monitors.OptionUse.columns(settings.num_options),
            progress=[
                *logged,
                "termination_rate",
                *monitors.OptionUse.share_columns(settings.num_options),
            ],
        ),
        watch=monitors.CollapseWatch(settings.num_options),
    )
    run_workers(run, learner, work)


def main(argv: Sequence[str] | None = None) -> int:
    return launch("train_option_critic", Settings, argv, description=__doc__, train=train)


if __name__ == "__main__":
    sys.exit(main())
