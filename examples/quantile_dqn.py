"""Quantile regression DQN (Dabney et al. 2018), as a copy of train_dqn.py.

The edits are the setting `num_quantiles`, the network and `td_loss`, which also logs `spread`.
"""

import copy
import functools
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar

import torch
from torch import Tensor, nn
from torch.nn import functional

from pixelplay import (
    PIXEL_FAMILIES,
    Actor,
    Choice,
    Columns,
    GameSpec,
    Inputs,
    Learner,
    Optimizer,
    Run,
    Turn,
    UsageError,
    launch,
    setting,
)
from pixelplay.scripts import (
    encoders,
    envs,
    exploration,
    losses,
    models,
    monitors,
    replay,
    shared_settings,
)

_LOGGED = ("epsilon", "loss", "mean_q", "td_error", "grad_norm")
_SHIFTS_START = (
    "a --shift-starts below --steps",
    lambda settings: settings.shift_starts < settings.steps or not settings.shift,
)

# fmt: off


@dataclass(kw_only=True)
class Settings(shared_settings.RepeatSettings, shared_settings.ReplaySettings,
               shared_settings.ActorSettings):
    """Quantile DQN."""

    presets: ClassVar[str] = "train_dqn"

    shift: int = setting(0, "most pixels that a screen is moved sideways, at random, to learn from",
                         at_least=0, at_most=100, families=PIXEL_FAMILIES, needs=_SHIFTS_START)
    shift_starts: int = setting(0, "steps played before the first shift", at_least=0,
                                families=PIXEL_FAMILIES,
                                needs=("--shift", lambda settings: settings.shift > 0))
    num_quantiles: int = setting(16, "quantiles of the return that are learned for each action",
                                 at_least=2, fixed=True)
    loss: str = setting("huber", "not used: the loss is the quantile Huber loss",
                        needs=("scalar values", lambda settings: False))

    rmsprop_decay: float = 0.95
    rmsprop_centered: bool = True

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.resolution and 2 * self.shift >= self.resolution.width:
            raise UsageError(f"--shift must be under half of the screen's width, which is "
                             f"{self.resolution.width} pixels.")


# fmt: on


class QuantileNetwork(models.DeepQNetwork):
    """N quantiles of each action's return. It acts on their mean."""

    def __init__(self, spec: GameSpec, settings: Settings) -> None:
        super().__init__(encoders.Encoder(spec, settings), repeats=settings.repeats)
        count = settings.num_quantiles
        self.action_head = nn.Linear(self.size, self.num_outputs * count)
        self.value_head = nn.Linear(self.size, count) if settings.dueling else None

    def quantiles(self, features: Tensor) -> Tensor:
        """[B, N, A]."""
        quantiles = self.action_head(features).unflatten(1, (-1, self.num_outputs))
        if self.value_head is None:
            return quantiles
        return self.value_head(features)[..., None] + quantiles - quantiles.mean(2, keepdim=True)

    def heads(self, features: Tensor) -> Tensor:
        return self.quantiles(features).mean(1)


def td_loss(
    network: QuantileNetwork,
    target_network: QuantileNetwork,
    batch: replay.Batch,
    settings: Settings,
) -> tuple[Tensor, Tensor, dict[str, Tensor]]:
    """The loss [], the TD errors [B] that become priorities, and more to log."""
    count = settings.num_quantiles
    with torch.no_grad():
        next_quantiles = target_network.quantiles(target_network.features(batch.next_inputs))
        selector = network(*batch.next_inputs) if settings.double else next_quantiles.mean(1)
        if network.spec.masked:
            selector = network.mask(selector, network.spec.legal(batch.next_inputs.extras))
        best = losses.pick(next_quantiles, selector.argmax(1, keepdim=True).expand(-1, count))
        targets = batch.returns[:, None] + batch.discounts[:, None] * best
    network.train()
    quantiles = network.quantiles(network.features(batch.inputs))
    network.eval()
    taken = losses.pick(quantiles, batch.actions[:, None].expand(-1, count))

    errors = targets[:, None, :] - taken[:, :, None]  # [B, predicted, target]
    taus = (torch.arange(count, device=errors.device)[:, None] + 0.5) / count
    huber = functional.huber_loss(errors, torch.zeros_like(errors), reduction="none")
    sample_losses = ((taus - (errors < 0).float()).abs() * huber).mean(2).sum(1) * batch.weights
    loss = sample_losses.sum() if settings.loss_reduction == "sum" else sample_losses.mean()
    metrics = {"mean_q": quantiles.mean(1).amax(1).mean(), "spread": taken.std(1).mean()}
    return loss, errors.detach().abs().mean((1, 2)), metrics


def train(settings: Settings, run: Run) -> None:
    device, spec = run.device, envs.spec(settings)
    network = run.accelerate(QuantileNetwork(spec, settings))
    target_network = copy.deepcopy(network).requires_grad_(False)
    optimizer = Optimizer(network.parameters(), settings)
    buffer = replay.ReplayBuffer(
        spec,
        settings.replay_size,
        settings.num_envs,
        device,
        longest_n=settings.n_step,
        priority_exponent=settings.priority_exponent if settings.prioritized else None,
    )
    explorer = exploration.EzGreedy(
        settings.num_envs, settings.exploration_hold, settings.hold_after, device
    )
    gamma = _discounts(settings, network).to(device)

    # A GPU replays these two as graphs, so whatever changes during the run is an argument.

    @torch.no_grad()
    def act(turn: Turn, epsilon: float) -> Choice:
        choose = functools.partial(network.choose, turn.inputs, turn.state)
        return explorer.choose(choose, epsilon, spec.legal(turn.inputs.extras), turn.envs)

    def update(lr: float, beta: float, shifts: Tensor | None) -> dict[str, Tensor]:
        batch = buffer.sample(settings.batch_size, settings.n_step, gamma, beta)
        if shifts is not None:
            frames = replay.roll(batch.inputs.frames, shifts, network.encoder.input_mean)
            batch = batch._replace(inputs=Inputs(frames, batch.inputs.extras))
        loss, td_errors, metrics = td_loss(network, target_network, batch, settings)
        grad_norm = optimizer.minimize(loss, lr)
        buffer.update_priorities(batch.rows, td_errors)
        return {"loss": loss, "td_error": td_errors.abs().mean(), "grad_norm": grad_norm} | metrics

    def epsilon() -> float:
        return exploration.epsilon_at(settings, run.step, run.episodes)

    learner = Learner(
        network=network,
        target=target_network,
        make_games=functools.partial(envs.make, settings),
        state={"optimizer": optimizer},
        replay=buffer,
        columns=Columns(("mean_q", "max_q"), _LOGGED, ("mean_q",)),
        schedules=lambda: {"epsilon": epsilon()},
        probe=lambda: monitors.held_out_value(network, buffer, device),
    )
    with (
        run.start(learner),
        Actor(envs.make_groups(settings, run.seed("games")), device, network) as games,
    ):
        act, update = run.captured(act, explorer), run.captured(update, optimizer, buffer)
        buffer.begin(games.inputs)
        episode_values = monitors.EpisodeValues(len(games), device)
        target_clock = monitors.TargetClock(settings, *run.seen)
        update_clock = monitors.UpdateClock(settings, run, learner, buffer)
        while run.keeps_going():  # which logs, evaluates and saves when that is due
            # No updates until the replay holds --learning-starts steps, on which the input's
            # statistics are measured. From then on, one for each --train-every steps.
            updates = update_clock.due()

            # Choose an action in every environment.
            choice = games.send(act, epsilon())

            # Learn from the replay, while the games play on other cores.
            for _ in range(updates):
                metrics = update(run.lr, settings.beta_at(run.step), _shifts(settings, run))
                run.metrics.add(**metrics)

            # Record what the actions led to.
            step = games.receive()
            buffer.add(network.outputs_for(choice), step)
            explorer.saw(step.rewards)
            episode_values.add(choice.values)
            run.played(step, episode_values.pop)

            if target_clock.is_due(run.step, run.episodes):
                learner.copy_to_target()


def _discounts(settings: Settings, network: models.DeepQNetwork) -> Tensor:
    """Gamma [], or one for each of the network's outputs [A * R]."""
    gamma = torch.tensor(settings.gamma)
    if not settings.discount_by_repeat:
        return gamma
    if not settings.repeats:
        return gamma**settings.frame_skip
    return gamma ** network.repeat_lengths.cpu().repeat(network.spec.num_actions)


def _shifts(settings: Settings, run: Run) -> Tensor | None:
    """Random moves [B] of a batch's screens, so that what is learned holds a little way off."""
    if not settings.shift or run.step < settings.shift_starts:
        return None
    most = settings.shift
    return torch.randint(-most, most + 1, (settings.batch_size,), device=run.device)


def main(argv: Sequence[str] | None = None) -> int:
    return launch("quantile_dqn", Settings, argv, description=__doc__, train=train)


if __name__ == "__main__":
    sys.exit(main())
