"""Recurrent replay (R2D2): Q-learning with an LSTM, from sequences and their stored memories.

The defaults are those of Kapturowski et al. 2019. See docs/r2d2.md.
"""

import copy
import functools
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar

import torch
from torch import Tensor

from pixelplay import (
    Choice,
    Columns,
    GameInfo,
    GameSpec,
    Inputs,
    Learner,
    Optimizer,
    Run,
    TensorGames,
    launch,
    setting,
)
from pixelplay.scripts import (
    envs,
    exploration,
    losses,
    monitors,
    recurrent,
    replay,
    shared_settings,
)
from pixelplay.scripts.base_network import as_tuple

_LOGGED = ("epsilon", "loss", "mean_q", "td_error", "grad_norm")
_PRIORITY_OFFSET = 1e-6  # so that no sequence's probability is zero

# fmt: off


@dataclass(kw_only=True)
class Settings(shared_settings.HeadSettings, shared_settings.ReplaySettings):
    """Recurrent replay."""

    presets: ClassVar[str] = "train_r2d2"

    sequence: int = setting(80, "steps of a sequence that are learned from; sequences overlap by "
                            "half", at_least=1, at_most=1000, fixed=True)
    burn_in: int = setting(40, "steps before them, which only warm the memory", at_least=0,
                           at_most=1000, fixed=True)
    stored_memory: bool = setting(True, "a burn-in starts from the memory that the agent had "
                                  "there, and not from zeros", fixed=True)
    lstm_size: int = setting(512, "width of the LSTM", at_least=1, at_most=16_384, fixed=True)
    last_reward: bool = setting(True, "give the network its last reward", fixed=True)
    rescale_values: bool = setting(True, "learn h(Q), which grows as a square root, so that "
                                   "rewards need no clipping", fixed=True)
    dueling_size: int = setting(512, "width of a hidden layer in each dueling head; 0 is none",
                                at_least=0, at_most=16_384, fixed=True,
                                needs=("--dueling", lambda settings: settings.dueling))
    priority_max_share: float = setting(
        0.9, "share of a sequence's largest error in its priority; the rest is its mean error",
        at_least=0, at_most=1, needs=("--prioritized", lambda settings: settings.prioritized))
    importance_end: float = setting(0.6, "--importance-exponent in the end", at_least=0, at_most=1,
                                    needs=shared_settings.WEIGHTED)
    epsilon_ladder: float = setting(7.0, "environment i of N explores at epsilon ** (1 + this * i "
                                    "/ (N - 1))", at_least=0)
    batch_size: int = setting(64, "sequences in an update", at_least=1, at_most=65_536)

    gamma: float = 0.997
    n_step: int = 5
    dueling: bool = True
    double: bool = True
    last_actions: int = 1
    replay_size: int = 4_000_000
    train_every: int = 640  # each sequence is replayed four times, on average
    target_every: int = 1_600_000  # 2,500 updates
    prioritized: bool = True
    priority_exponent: float = 0.9
    importance_exponent: float = 0.6
    epsilon_start: float = 0.4
    epsilon_end: float = 0.4
    eval_epsilon: float = 0.001
    loss: str = "half-squared"
    loss_reduction: str = "mean"
    optimizer: str = "adam"
    lr: float = 1e-4
    classic_eps: ClassVar[dict[str, float]] = (
        shared_settings.ReplaySettings.classic_eps | {"adam": 1e-3, "adamw": 1e-3})

    @staticmethod
    def describe_game(name: str) -> GameInfo:
        """On Atari, rewards are not clipped, and a lost life does not end the return."""
        game = envs.describe(name)
        if game.family != "atari":
            return game
        return game.with_defaults(reward_clip=False, life_loss_terminal=False)

    @property
    def longest_n(self) -> int:
        return self.sequence


# fmt: on


def build_network(spec: GameSpec, settings: Settings) -> recurrent.RecurrentQNetwork:
    return recurrent.RecurrentQNetwork(
        recurrent.RecurrentEncoder(spec, settings, settings.last_reward),
        rescaled=settings.rescale_values,
        lstm_size=settings.lstm_size,
        dueling=settings.dueling,
        dueling_size=settings.dueling_size,
        zero_head=settings.zero_head,
    )


def r2d2_loss(
    network: recurrent.RecurrentQNetwork,
    target_network: recurrent.RecurrentQNetwork,
    batch: replay.Sequences,
    settings: Settings,
) -> tuple[Tensor, Tensor, dict[str, Tensor]]:
    """The loss [], the errors [B] that become priorities, and more to log."""
    # Stored memories are stale, so each network refreshes its own before anything is learned.
    memory, target_memory = (
        each.burn_in(batch.burn_in, batch.burn_in_mask, batch.memory)
        for each in (network, target_network)
    )
    network.train()  # for this pass alone, which matters to BatchNorm and Dropout
    q = as_tuple(network.sequence_outputs(batch.inputs, memory))[0]  # h(Q), [T + 1, B, A]
    network.eval()

    # The target is h(the n-step return + gamma^n * h^-1(target_q at the best action)).
    with torch.no_grad():
        target_q = as_tuple(target_network.sequence_outputs(batch.inputs, target_memory))[0]
        best = (q if settings.double else target_q)[1:].argmax(2)
        next_values = network.unscale(losses.pick(target_q[1:], best))
        discounts = settings.gamma * ~batch.terminal
        targets = network.rescale(
            losses.n_step_returns(
                batch.rewards, discounts, next_values, batch.mask, settings.n_step
            )
        )
    # Past an episode's end, the repeated action may even be an illegal one.
    taken = torch.where(batch.mask, losses.pick(q[:-1], batch.actions), targets)
    sequence_losses = losses.td_penalties(taken, targets, settings.loss, q.shape[2]).sum(0)
    total = (sequence_losses * batch.weights).sum()

    errors, lengths = (targets - taken.detach()).abs(), batch.mask.sum(0)
    mean_errors = errors.sum(0) / lengths
    values = network.unscale(q[:-1].detach().amax(2))
    return (
        total if settings.loss_reduction == "sum" else total / len(lengths),
        torch.lerp(mean_errors, errors.amax(0), settings.priority_max_share),
        {"mean_q": (values * batch.mask).sum() / lengths.sum(), "td_error": mean_errors.mean()},
    )


def train(settings: Settings, run: Run) -> None:
    device, spec = run.device, envs.spec(settings)
    network = run.accelerate(build_network(spec, settings))
    target_network = copy.deepcopy(network).requires_grad_(False)
    optimizer = Optimizer(network.parameters(), settings)
    buffer = replay.ReplayBuffer(
        spec,
        settings.replay_size,
        settings.num_envs,
        device,
        longest_n=settings.sequence,
        priority_exponent=settings.priority_exponent if settings.prioritized else None,
        priority_offset=_PRIORITY_OFFSET,
        period=max(1, settings.sequence // 2),
        burn_in=settings.burn_in,
        memory_shape=(2, settings.lstm_size) if settings.stored_memory else None,
    )
    explorer = exploration.EzGreedy(
        settings.num_envs, settings.exploration_hold, settings.hold_after, device
    )
    # Some environments explore much, and others hardly at all (Horgan et al. 2018).
    exponents = 1 + settings.epsilon_ladder * torch.linspace(0, 1, settings.num_envs, device=device)

    # A GPU replays these two as graphs, so whatever changes during the run is an argument.

    @torch.no_grad()
    def act(inputs: Inputs, memory: Tensor, epsilon: float) -> Choice:
        choose = functools.partial(network.choose, inputs, memory)
        return explorer.choose(choose, epsilon**exponents, spec.legal(inputs.extras))

    def update(lr: float, beta: float) -> dict[str, Tensor]:
        batch = buffer.sample_sequences(settings.batch_size, settings.sequence, beta)
        loss, errors, metrics = r2d2_loss(network, target_network, batch, settings)
        grad_norm = optimizer.minimize(loss, lr)
        buffer.update_priorities(batch.rows, errors)
        return {"loss": loss, "grad_norm": grad_norm} | metrics

    def epsilon() -> float:
        return exploration.epsilon_at(settings, run.step, run.episodes)

    learner = Learner(
        network=network,
        target=target_network,
        make_games=functools.partial(envs.make, settings),
        state={"optimizer": optimizer},
        replay=buffer,
        columns=Columns(("mean_q", "max_q"), _LOGGED),
        schedules=lambda: {"epsilon": epsilon()},
    )
    with (
        run.start(learner),
        TensorGames(envs.make_for_training(settings, run.seed("games")), device) as games,
    ):
        act, update = run.captured(act, explorer), run.captured(update, optimizer, buffer)
        buffer.begin(games.inputs)
        memory = network.initial_state(len(games))
        episode_values = monitors.EpisodeValues(len(games), device)
        target_clock = monitors.TargetClock(settings, *run.seen)
        update_clock = monitors.UpdateClock(settings, run, learner, buffer)
        while run.keeps_going():  # which logs, evaluates and saves when that is due
            # No updates until the replay holds --learning-starts steps, on which the input's
            # statistics are measured. From then on, one for each --train-every steps.
            updates = update_clock.due()

            # Choose an action in every environment.
            choice = act(games.inputs, memory, epsilon())
            games.send(choice)

            # Learn from the replay, while the games play on other cores.
            for _ in range(updates):
                beta = settings.beta_at(run.step, settings.importance_end)
                run.metrics.add(**update(run.lr, beta))

            # Record what the actions led to, and the memory to go on with.
            step = games.receive()
            memory = network.restart(choice.state, step.ended)
            buffer.add(choice.actions, step, memory if settings.stored_memory else None)
            for each in (network, target_network):
                each.encoder.get_buffer("reward_unit").fill_(step.reward_unit)
            explorer.saw(step.rewards)
            episode_values.add(choice.values)
            run.played(step, episode_values.pop)

            if target_clock.is_due(run.step, run.episodes):
                learner.copy_to_target()


def main(argv: Sequence[str] | None = None) -> int:
    return launch("train_r2d2", Settings, argv, description=__doc__, train=train)


if __name__ == "__main__":
    sys.exit(main())
