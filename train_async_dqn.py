"""Asynchronous n-step Q-learning, with an optional LSTM; with lambda returns and no target, PQN.

The defaults follow Mnih et al. 2016. See docs/async-dqn.md.
"""

import copy
import functools
import sys
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import Any, ClassVar, NamedTuple

import numpy as np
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
    WorkerSettings,
    launch,
    run_workers,
    setting,
)
from pixelplay.scripts import (
    encoders,
    envs,
    exploration,
    losses,
    models,
    monitors,
    rollouts,
    shared_settings,
)

_FINAL_EPSILONS = {0.1: 0.4, 0.01: 0.3, 0.5: 0.3}  # each with its probability of being sampled

# fmt: off


@dataclass(kw_only=True)
class Settings(shared_settings.MemorySettings, shared_settings.HeadSettings, WorkerSettings,
               shared_settings.QLearningSettings):
    """Asynchronous Q-learning."""

    presets: ClassVar[str] = "train_async_dqn"

    epsilon_end: float | None = setting(  # type: ignore[assignment]
        None, "probability of a random action in the end", at_least=0, at_most=1,
        shown_default="each environment samples its own from 0.1, 0.01 and 0.5")
    epsilon_steps: int | None = setting(  # type: ignore[assignment]
        None, "steps over which that probability falls", at_least=0, replaces="epsilon_episodes",
        shown_default="--epsilon-steps-per-env, times the environments")
    epsilon_steps_per_env: int | None = setting(
        None, "the same, counted in each environment's own steps", at_least=0,
        replaces="epsilon_fraction", resets="epsilon_steps", shown_default="100000")
    epsilon_fraction: float | None = setting(
        None, "unless --epsilon-steps is given, it is this share of --steps at the first start",
        at_least=0, at_most=1, resets="epsilon_steps")
    target_every: int = setting(40_000, "steps between copies to the target network; 0 is to have "
                                "none", at_least=0, replaces="target_every_episodes")
    batch_size: int | None = setting(  # type: ignore[assignment]
        None, "transitions in an update", at_least=1, at_most=65_536,
        shown_default="the whole rollout; with a buffer, 16 for each environment")
    passes: int = setting(1, "times that each rollout is learned from", at_least=1, at_most=1000)
    buffer_size: int = setting(0, "learn from a sample of each environment's last N transitions; "
                               "0 is no buffer", at_least=0, at_most=10_000)

    rollout: int = 16
    loss: str = "squared"
    optimizer: str = "adam"
    lr: float = 1e-4
    clip: float = 10.0
    clip_type: str = "value"
    classic_eps: ClassVar[dict[str, float]] = WorkerSettings.classic_eps | {
        "adam": 1e-3, "rmsprop": 0.1}

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.lstm and self.buffer_size:
            raise UsageError("--buffer-size samples single steps, which an LSTM cannot learn "
                             "from. Give --buffer-size 0 or --no-lstm.")
        if self.epsilon_steps is None and self.epsilon_fraction is not None:
            self.epsilon_steps = round(self.epsilon_fraction * self.steps)
        elif self.epsilon_steps is None:
            own = 100_000 if self.epsilon_steps_per_env is None else self.epsilon_steps_per_env
            self.epsilon_steps = own * self.num_envs * self.all_workers


# fmt: on


def build_network(spec: GameSpec, settings: Settings) -> models.DeepQNetwork:
    return models.DeepQNetwork(
        encoders.Encoder(spec, settings),
        dueling=settings.dueling,
        lstm_size=settings.lstm_size if settings.lstm else 0,
        zero_head=settings.zero_head,
    )


class _Batch(NamedTuple):
    """T steps of B environments. Shuffled transitions are one step of many."""

    inputs: Inputs  # [T * B], time first
    actions: Tensor  # [T, B]
    returns: Tensor  # [T, B]
    ended: Tensor  # [T, B]
    first_state: Any

    def environments(self, chosen: Tensor) -> "_Batch":
        rows = torch.arange(self.ended.numel(), device=chosen.device).view_as(self.ended)
        return _Batch(
            self.inputs.take(rows[:, chosen].flatten()),
            self.actions[:, chosen],
            self.returns[:, chosen],
            self.ended[:, chosen],
            None if self.first_state is None else self.first_state[chosen],
        )

    def as_single_steps(self, after: "_Batch | None" = None) -> "_Batch":
        """[1, T * B], appended to the single steps of `after`."""
        parts = [after, self] if after else [self]
        return _Batch(
            Inputs.cat([part.inputs for part in parts]) if after else self.inputs,
            torch.cat([part.actions.flatten() for part in parts])[None],
            torch.cat([part.returns.flatten() for part in parts])[None],
            torch.cat([part.ended.flatten() for part in parts])[None],
            None,
        )


def work(settings: Settings, worker: Worker) -> None:
    """One worker: copy the shared weights, play a rollout, regress Q on its returns."""
    network, device = worker.network, worker.device
    final_epsilons = _final_epsilons(settings, worker.index + worker.rank)
    episode_values = monitors.EpisodeValues(settings.num_envs, device)
    buffer = None
    keeps_target = worker.target is not None and worker.index == 0  # one does that for all
    target_clock = monitors.TargetClock(settings, *worker.seen)
    with TensorGames(envs.make_for_training(settings, worker.games_seed), device) as games:
        state = network.initial_state(len(games))
        while worker.keeps_going():
            rollout = rollouts.Rollout(state)
            epsilons = torch.tensor(
                _epsilons(settings, final_epsilons, worker.step, worker.episodes), device=device
            )
            for _ in range(settings.rollout):
                inputs = games.inputs
                choice = worker.choose(inputs, state, epsilons)
                step = games.step(choice)
                rollout.add(inputs, choice, step)
                episode_values.add(choice.values)
                worker.played(step, episode_values.pop)
                state = network.restart(choice.state, step.ended)

            batch = _with_returns(rollout, network, worker.target, settings)
            if settings.buffer_size:
                steps = batch.as_single_steps(after=buffer)
                all_rows = torch.arange(steps.ended.numel(), device=device)
                batch = buffer = steps.environments(all_rows[-settings.buffer_size * len(games) :])
            for index, minibatch in enumerate(_minibatches(batch, settings)):
                if index:
                    worker.copy_shared_weights()
                worker.learn(_q_loss, minibatch)

            if keeps_target and target_clock.is_due(worker.step, worker.episodes):
                worker.copy_to_target()


def _with_returns(
    rollout: rollouts.Rollout,
    network: models.DeepQNetwork,
    target_network: models.DeepQNetwork | None,
    settings: Settings,
) -> _Batch:
    next_values = rollout.next_values(
        lambda inputs, state: (target_network or network).values(inputs, state).amax(-1),
        # The values from acting are the online network's, and lambda 1 uses none of them.
        everywhere=target_network is not None and settings.return_lambda < 1,
    )
    actions, ended = rollout.stack("actions"), rollout.stack("ended")
    returns = losses.lambda_returns(
        rollout.stack("rewards"),
        rollout.discounts(settings.gamma),
        next_values,
        cut=ended,
        lambda_=settings.return_lambda,
    )
    return _Batch(Inputs.cat(rollout.inputs), actions, returns, ended, rollout.first_state)


def _minibatches(batch: _Batch, settings: Settings) -> Iterator[_Batch]:
    size = settings.batch_size or (
        16 * settings.num_envs if settings.buffer_size else batch.ended.numel()
    )
    if size >= batch.ended.numel():
        yield from [batch] * settings.passes
        return
    if not settings.lstm:  # which needs each environment's steps together, and in order
        batch = batch.as_single_steps()
    length, count = batch.ended.shape
    width = max(1, size // length)
    for _ in range(settings.passes):
        order = torch.randperm(count, device=batch.ended.device)
        for start in [0] if settings.buffer_size else range(0, count, width):
            yield batch.environments(order[start : start + width])


def _q_loss(
    network: models.DeepQNetwork, batch: _Batch, settings: Settings
) -> tuple[Tensor, dict[str, Tensor]]:
    """The loss [] and what to log. A sum is over time; environments are averaged."""
    features = network.unroll(batch.inputs, batch.first_state, batch.ended)
    extras = batch.inputs.extras.unflatten(0, batch.ended.shape)
    q = network.values_from(network.outputs(features, extras))
    loss, td_errors = losses.q_learning_loss(q, batch.actions, batch.returns, settings.loss, "mean")
    if settings.loss_reduction == "sum":
        steps = batch.actions.numel()
        loss = loss * (settings.rollout if settings.lstm else steps / settings.num_envs)
    return loss, {"mean_q": q.detach().amax(-1).mean(), "td_error": td_errors.abs().mean()}


def _final_epsilons(settings: Settings, worker: int) -> list[float]:
    """Sampled from the run's seed, so that a resume gives each environment the same again."""
    if settings.epsilon_end is not None:
        return [settings.epsilon_end] * settings.num_envs
    rng = np.random.default_rng([settings.seed or 0, 0, worker + 1])
    values, probabilities = zip(*_FINAL_EPSILONS.items(), strict=True)
    return rng.choice(values, settings.num_envs, p=probabilities).tolist()


def _epsilons(settings: Settings, finals: list[float], step: int, episodes: int) -> list[float]:
    return [exploration.epsilon_at(settings, step, episodes, final) for final in finals]


def train(settings: Settings, run: Run) -> None:
    network = run.accelerate(build_network(envs.spec(settings), settings))
    has_target = settings.target_every or settings.target_every_episodes
    workers = range(settings.all_workers)
    finals = [end for i in workers for end in _final_epsilons(settings, i)]
    learner = Learner(
        network=network,
        target=copy.deepcopy(network).requires_grad_(False) if has_target else None,
        make_games=functools.partial(envs.make, settings),
        columns=Columns(("mean_q", "max_q"), ("epsilon", "loss", "mean_q", "td_error")),
        schedules=lambda: {"epsilon": fmean(_epsilons(settings, finals, run.step, run.episodes))},
    )
    run_workers(run, learner, work)


def main(argv: Sequence[str] | None = None) -> int:
    return launch("train_async_dqn", Settings, argv, description=__doc__, train=train)


if __name__ == "__main__":
    sys.exit(main())
