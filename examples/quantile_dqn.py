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
    Choice,
    Columns,
    GameSpec,
    Inputs,
    Learner,
    Observation,
    Optimizer,
    Run,
    TensorGames,
    UsageError,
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
    monitors,
    replay,
    shared_settings,
)

_HELD_OUT_STATES = 3200
_CALIBRATION_STATES = 2000
_LOGGED = ("epsilon", "loss", "mean_q", "td_error", "grad_norm")
_PRIORITIZED = ("--prioritized", lambda settings: settings.prioritized)
_WEIGHTED = (
    "--prioritized and its --importance-weights",
    lambda settings: settings.prioritized and settings.importance_weights,
)
_HOLDS = ("--exploration-hold", lambda settings: settings.exploration_hold > 1)
_SHIFTS_START = (
    "a --shift-starts below --steps",
    lambda settings: settings.shift_starts < settings.steps or not settings.shift,
)

# fmt: off


@dataclass(kw_only=True)
class Settings(shared_settings.RepeatSettings, shared_settings.QLearningSettings):
    """Quantile DQN."""

    presets: ClassVar[str] = "train_dqn"

    replay_size: int = setting(1_000_000, "screens that the replay holds", at_least=1, fixed=True)
    learning_starts: int = setting(50_000, "steps played before the first update", at_least=0)
    train_every: int = setting(4, "steps for each update", at_least=1)
    exploration_hold: int = setting(1, "most steps that one random action may last", at_least=1,
                                    at_most=10_000)
    hold_after: int = setting(0, "steps with a reward of 0 before random actions are held",
                              at_least=0, needs=_HOLDS)
    n_step: int = setting(1, "rewards summed before bootstrapping", at_least=1, at_most=1000)
    shift: int = setting(0, "most pixels that a screen is moved sideways, at random, to learn from",
                         at_least=0, at_most=100, families=PIXEL_FAMILIES, needs=_SHIFTS_START)
    shift_starts: int = setting(0, "steps played before the first shift", at_least=0,
                                families=PIXEL_FAMILIES,
                                needs=("--shift", lambda settings: settings.shift > 0))
    double: bool = setting(False, "the online network picks the action to bootstrap from")
    num_quantiles: int = setting(16, "quantiles of the return that are learned for each action",
                                 at_least=2, fixed=True)
    loss: str = setting("huber", "not used: the penalty is the quantile Huber loss",
                        needs=("scalar values", lambda settings: False))
    prioritized: bool = setting(False, "replay transitions more often, the larger their error")
    priority_exponent: float = setting(0.6, "priority is (|error| + 0.01) to this power",
                                       at_least=0, at_most=2, needs=_PRIORITIZED)
    importance_weights: bool = setting(True, "correct the bias of prioritised sampling",
                                       needs=_PRIORITIZED)
    importance_exponent: float = setting(0.4, "strength of that correction at first; it rises to 1",
                                         at_least=0, at_most=1, needs=_WEIGHTED)
    importance_steps: int | None = setting(None, "steps until that strength is 1", at_least=1,
                                           horizon=True, needs=_WEIGHTED)

    num_envs: int = 16
    rmsprop_decay: float = 0.95
    rmsprop_centered: bool = True

    def __post_init__(self) -> None:
        super().__post_init__()
        # The newest n steps are still waiting for their returns, and cannot be drawn.
        least = 2 * self.num_envs * (self.n_step + 2)
        if self.replay_size < least:
            raise UsageError(f"--replay-size must be at least {least} for --num-envs "
                             f"{self.num_envs} and --n-step {self.n_step}.")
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
        following = target_network.quantiles(target_network.features(batch.next_inputs))
        selector = network(*batch.next_inputs) if settings.double else following.mean(1)
        if network.spec.masked:
            selector = network.mask(selector, network.spec.legal(batch.next_inputs.extras))
        best = losses.pick(following, selector.argmax(1, keepdim=True).expand(-1, count))
        targets = batch.returns[:, None] + batch.discounts[:, None] * best
    network.train()
    quantiles = network.quantiles(network.features(batch.inputs))
    network.eval()
    taken = losses.pick(quantiles, batch.actions[:, None].expand(-1, count))

    errors = targets[:, None, :] - taken[:, :, None]  # [B, predicted, target]
    fractions = (torch.arange(count, device=errors.device)[:, None] + 0.5) / count
    huber = functional.huber_loss(errors, torch.zeros_like(errors), reduction="none")
    penalties = ((fractions - (errors < 0).float()).abs() * huber).mean(2).sum(1) * batch.weights
    loss = penalties.sum() if settings.loss_reduction == "sum" else penalties.mean()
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
    def act(inputs: Inputs, epsilon: float) -> Choice:
        choose = functools.partial(network.choose, inputs, None)
        return explorer.choose(choose, epsilon, spec.legal(inputs.extras))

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
        probe=lambda: _held_out_value(network, buffer, device),
    )
    with (
        run.start(learner),
        TensorGames(envs.make_for_training(settings, run.seed("games")), device) as games,
    ):
        act, update = run.captured(act, explorer), run.captured(update, optimizer, buffer)
        warm_up = settings.learning_starts / run.ranks
        if warm_up - buffer.transitions_added > (settings.steps - run.step) / run.ranks:
            warn(f"the run will end before --learning-starts {settings.learning_starts}.")
        buffer.begin(games.inputs)
        episode_values = monitors.EpisodeValues(len(games), device)
        target_clock = monitors.TargetClock(settings, run.step, run.episodes)
        learning = False
        while run.keeps_going():
            if not learning and run.on_every_rank(
                buffer.transitions_added >= warm_up and buffer.can_sample()
            ):
                learning = True
                if network.encoder.needs_calibration:
                    learner.calibrate(buffer.sample_inputs(_CALIBRATION_STATES))

            # Choose an action in every environment.
            choice = act(games.inputs, epsilon())
            games.send(choice)

            # Learn from the replay, while the games play on other cores.
            for _ in range(_updates_due(settings, run) if learning else 0):
                metrics = update(run.lr, _beta(settings, run.step), _shifts(settings, run))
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


def _updates_due(settings: Settings, run: Run) -> int:
    """How many the next step of every environment earns."""
    played, every = run.step // run.ranks, settings.train_every
    return (played + settings.num_envs) // every - played // every


def _beta(settings: Settings, step: int) -> float:
    if not settings.importance_weights:
        return 0.0
    return linear(settings.importance_exponent, 1.0, step, settings.importance_steps)


def _shifts(settings: Settings, run: Run) -> Tensor | None:
    """Random moves [B] of a batch's screens, so that what is learned holds a little way off."""
    if not settings.shift or run.step < settings.shift_starts:
        return None
    most = settings.shift
    return torch.randint(-most, most + 1, (settings.batch_size,), device=run.device)


@torch.no_grad()
def _held_out_value(
    network: models.DeepQNetwork, buffer: replay.ReplayBuffer, device: torch.device
) -> dict[str, float]:
    """max Q over states that are drawn once and kept: a far smoother curve than the score."""
    if buffer.held_out is None:
        if not buffer.can_sample():
            return {}
        drawn = buffer.sample_inputs(_HELD_OUT_STATES)
        buffer.held_out = Observation(*(part.cpu().numpy() for part in drawn))
    parts = (buffer.held_out.take(slice(i, i + 100)) for i in range(0, _HELD_OUT_STATES, 100))
    values = [network.values(Inputs.of(part, device)).amax(1) for part in parts]
    return {"mean_q": float(torch.cat(values).mean())}


def main(argv: Sequence[str] | None = None) -> int:
    return launch("quantile_dqn", Settings, argv, description=__doc__, train=train)


if __name__ == "__main__":
    sys.exit(main())
