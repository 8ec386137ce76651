"""train_dqn.py with two ideas of BBF (Schwarzer et al. 2023): resets, and self-prediction (SPR).

It claims no published score, and is not BBF, whose target is also a moving average and whose
latents pass through a projection head. Here the loss acts on the features that Q is read from.
`pixelplay.load(run).network.transition` is the extra head.
"""

import copy
import functools
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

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
    crossed,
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

_LOGGED = ("epsilon", "loss", "mean_q", "td_error", "spr_loss", "grad_norm")
_SHIFTS_START = (
    "a --shift-starts below --steps",
    lambda settings: settings.shift_starts < settings.steps or not settings.shift,
)

# fmt: off


@dataclass(kw_only=True)
class Settings(shared_settings.RepeatSettings, shared_settings.HeadSettings,
               shared_settings.ReplaySettings, shared_settings.ActorSettings):
    """Replay DQN with resets and self-prediction."""

    presets: ClassVar[str] = "train_dqn"

    reset_every: int = setting(160_000, "steps between resets; 0 is never", at_least=0)
    spr_steps: int = setting(5, "latent states that are predicted", at_least=1, at_most=100)
    spr_weight: float = setting(5.0, "weight of their loss", at_least=0)
    shift: int = setting(0, "most pixels that a screen is moved sideways, at random, to learn from",
                         at_least=0, at_most=100, families=PIXEL_FAMILIES, needs=_SHIFTS_START)
    shift_starts: int = setting(0, "steps played before the first shift", at_least=0,
                                families=PIXEL_FAMILIES,
                                needs=("--shift", lambda settings: settings.shift > 0))
    dueling_size: int = setting(0, "width of a hidden layer in each dueling head; 0 is none",
                                at_least=0, at_most=16_384, fixed=True,
                                needs=("--dueling", lambda settings: settings.dueling))
    shared_bias: bool = setting(False, "the output layer has one bias for all actions", fixed=True,
                                needs=("--no-dueling", lambda settings: not settings.dueling))
    hold_despite_penalties: bool = setting(
        False, "a negative reward counts as none for --hold-after",
        needs=("--hold-after", lambda settings: settings.hold_after))

    gamma: float = 0.99
    batch_size: int = 32
    train_every: int = 4
    replay_size: int = 1_000_000
    learning_starts: int = 50_000
    target_every: int = 10_000
    epsilon_end: float = 0.1
    epsilon_steps: int = 1_000_000
    loss: str = "huber"
    optimizer: str = "rmsprop"
    lr: float = 2.5e-4
    rmsprop_decay: float = 0.95
    rmsprop_centered: bool = True

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.resolution and 2 * self.shift >= self.resolution.width:
            raise UsageError(f"--shift must be under half of the screen's width, which is "
                             f"{self.resolution.width} pixels.")

    @property
    def longest_n(self) -> int:
        return max(self.n_step, self.spr_steps)


# fmt: on


class Transition(nn.Module):
    """Latent states [B, size] and actions [B] -> the next latent states."""

    def __init__(self, size: int, num_actions: int) -> None:
        super().__init__()
        self.of_state, self.of_action = nn.Linear(size, size), nn.Embedding(num_actions, size)
        self.output = nn.Sequential(nn.LayerNorm(size), nn.ReLU(), nn.Linear(size, size))

    def forward(self, latents: Tensor, actions: Tensor) -> Tensor:
        return self.output(self.of_state(latents) + self.of_action(actions))


def spr_loss(network: Any, target_network: Any, batch: replay.Sequences) -> Tensor:
    """The mean, over the steps played, of 1 - the cosine of prediction and target's latent."""
    frames, extras = batch.inputs
    with torch.no_grad():
        later = Inputs(frames[1:], extras[1:]).flattened()
        targets = target_network.features(later).unflatten(0, batch.mask.shape)
    latents = [network.features(Inputs(frames[0], extras[0]))]
    for actions in batch.actions:
        latents.append(network.transition(latents[-1], actions))
    distances = 1 - functional.cosine_similarity(torch.stack(latents[1:]), targets, dim=2)
    return (distances * batch.mask).sum() / batch.mask.sum()


@torch.no_grad()
def reset(network: models.DeepQNetwork, settings: Settings, step: int) -> None:
    """Draw the heads afresh, and move the encoder halfway to a fresh draw."""
    with torch.random.fork_rng([]):
        torch.default_generator.manual_seed((settings.seed or 0) + step)  # alike on every rank
        fresh = dict(build_network(network.spec, settings).named_parameters())
    for name, weights in network.named_parameters():
        if weights.requires_grad:
            weights.lerp_(fresh[name].to(weights), 0.5 if name.startswith("encoder.") else 1.0)


def build_network(spec: GameSpec, settings: Settings) -> models.DeepQNetwork:
    network = models.DeepQNetwork(
        encoders.Encoder(spec, settings),
        dueling=settings.dueling,
        dueling_size=settings.dueling_size,
        repeats=settings.repeats,
        shared_bias=settings.shared_bias,
        zero_head=settings.zero_head,
    )
    network.transition = Transition(network.size, network.num_outputs)  # so it is saved with it
    return network


def td_loss(
    network: models.DeepQNetwork,
    target_network: models.DeepQNetwork,
    batch: replay.Batch,
    settings: Settings,
) -> tuple[Tensor, Tensor, dict[str, Tensor]]:
    """The loss [], the TD errors [B] that become priorities, and more to log."""
    with torch.no_grad():
        target_q = target_network.values(batch.next_inputs)
        selector = network.values(batch.next_inputs) if settings.double else None
    # The n-step return + gamma^n * target_q at the best action: the selector's, or else its own.
    targets = losses.q_learning_targets(batch.returns, batch.discounts, target_q, selector)
    network.train()  # for this pass alone, which matters to BatchNorm and Dropout
    q = network.values(batch.inputs)
    network.eval()
    loss, td_errors = losses.q_learning_loss(
        q, batch.actions, targets, settings.loss, settings.loss_reduction, batch.weights
    )
    return loss, td_errors, {"mean_q": q.amax(1).mean()}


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
        longest_n=settings.longest_n,
        priority_exponent=settings.priority_exponent if settings.prioritized else None,
    )
    # Epsilon-greedy. With --exploration-hold a random action may last, where rewards are rare.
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
        sequences = buffer.sample_sequences(settings.batch_size, settings.spr_steps)
        metrics["spr_loss"] = spr_loss(network.train(), target_network, sequences)
        network.eval()
        count = settings.batch_size if settings.loss_reduction == "sum" else 1
        loss = loss + settings.spr_weight * count * metrics["spr_loss"]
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
        probe=lambda: monitors.held_out_value(network, buffer, device),  # max Q of fixed states
    )
    with (
        run.start(learner),
        Actor(envs.make_groups(settings, run.seed("games")), device, network) as games,
    ):
        act, update = run.captured(act, explorer), run.captured(update, optimizer, buffer)
        buffer.begin(games.inputs)
        episode_values = monitors.EpisodeValues(len(games), device)
        target_clock = monitors.TargetClock(settings, *run.seen)  # every --target-every steps
        update_clock = monitors.UpdateClock(settings, run, learner, buffer)
        last_step = run.seen[0]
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

            # Record what the actions led to. Rewards arrive scaled, clipped or normalised.
            step = games.receive()
            buffer.add(network.outputs_for(choice), step)
            explorer.saw(step.rewards.relu() if settings.hold_despite_penalties else step.rewards)
            episode_values.add(choice.values)
            run.played(step, episode_values.pop)

            if target_clock.is_due(run.step, run.episodes):
                learner.copy_to_target()

            # None comes so late that the agent could not recover.
            has_time = run.step + settings.reset_every // 2 < settings.steps
            if has_time and crossed(last_step, run.step, settings.reset_every):
                reset(network, settings, run.step)
                optimizer.reset()
                learner.copy_to_target()
            last_step = run.step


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
    return launch("resets_and_spr", Settings, argv, description=__doc__, train=train)


if __name__ == "__main__":
    sys.exit(main())
