"""Deep Q-learning from a replay: DQN, with Double, dueling, n-step and prioritised variants.

The defaults are those of Mnih et al. 2015. See docs/dqn.md.
"""

import copy
import functools
import sys
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import torch

import envs
import losses
import models
import test_agent
from pixelplay import (
    PIXEL_FAMILIES,
    Columns,
    EpisodeValues,
    Explorer,
    Learner,
    Observation,
    Optimizer,
    QLearningSettings,
    RepeatSettings,
    Run,
    TargetClock,
    UsageError,
    exploration,
    launch,
    linear,
    setting,
    to_device,
    warn,
)
from replay import PrioritizedReplay, Replay, Transitions

_TARGET_BATCH = 128  # states that the target network judges at once, for speed
_HELD_OUT_STATES = 3200
_CALIBRATION_STATES = 2000
_PRIORITIZED = ("--prioritized", lambda settings: settings.prioritized)
_HOLDS = ("--exploration-hold", lambda settings: settings.exploration_hold > 1)
_SHIFTS_START = (
    "a --shift-starts below --steps",
    lambda settings: settings.shift_starts < settings.steps or not settings.shift,
)

# fmt: off


@dataclass(kw_only=True)
class Settings(RepeatSettings, QLearningSettings):
    """Replay DQN."""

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
    dueling_size: int = setting(0, "width of a hidden layer in each of those heads; 0 is none",
                                at_least=0, at_most=16_384, fixed=True,
                                needs=("--dueling", lambda settings: settings.dueling))
    prioritized: bool = setting(False, "replay transitions more often, the larger their error")
    priority_exponent: float = setting(0.6, "priority is (|error| + 0.01) to this power",
                                       at_least=0, at_most=2, needs=_PRIORITIZED)
    importance_weights: bool = setting(True, "correct the bias of prioritised sampling",
                                       needs=_PRIORITIZED)
    importance_exponent: float = setting(0.4, "strength of that correction at first; it rises to 1",
                                         at_least=0, at_most=1, needs=_PRIORITIZED)
    importance_steps: int | None = setting(None, "steps until it is 1", at_least=1, horizon=True,
                                           needs=_PRIORITIZED)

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


def train(settings: Settings, run: Run) -> None:
    with envs.make_for_training(settings, run.seed("games")) as games:
        network = models.build(games.spec, models.architecture("q", settings)).to(run.device)
        assert isinstance(network, models.QNetwork)
        target = copy.deepcopy(network).requires_grad_(False)
        optimizer = Optimizer(network.parameters(), settings)
        replay = _make_replay(settings, network, run.device)
        rng = np.random.default_rng(run.seed("agent"))
        explorer = Explorer(len(games), settings.exploration_hold, rng, settings.hold_after)
        episode_values = EpisodeValues(len(games))
        judge = run.captured(target.forward)
        update = run.captured(functools.partial(_update, network, optimizer, settings), optimizer)

        def epsilon() -> float:
            return exploration(settings, run.step, run.episodes)

        learner = Learner(
            network=network,
            make_games=functools.partial(envs.make, settings),
            target=target,
            state={"optimizer": optimizer, "rng": rng},
            replay=replay,
            columns=Columns(("mean_q", "max_q"), ("epsilon", "loss", "mean_q"), ("mean_q",)),
            schedules=lambda: {"epsilon": epsilon()},
            probe=lambda: _held_out_value(network, replay, run),
        )
        with run.start(learner):
            warm_up = settings.learning_starts / run.ranks
            if warm_up - replay.transitions_added > (settings.steps - run.step) / run.ranks:
                warn(f"the run will end before --learning-starts {settings.learning_starts}.")
            replay.begin(games.observation)
            state = network.initial_state(len(games))
            target_clock = TargetClock(settings, run.step, run.episodes)
            learning = False
            while run.keeps_going():
                learning = learning or run.on_every_rank(
                    replay.transitions_added >= warm_up and replay.can_sample()
                )
                if learning and network.encoder.needs_calibration:
                    learner.calibrate(replay.sample_observations(_CALIBRATION_STATES, rng))

                # Choose an action in every environment.
                act = functools.partial(network.act, games.observation, state, rng)
                decision = explorer.act(act, epsilon())
                games.send(decision.actions, decision.repeats)

                # Learn from the replay. A GPU, or a helper process, lets the games run meanwhile.
                errors = []
                if learning:
                    for batch, next_q in _batches(replay, judge, settings, run, rng):
                        shifts = _shifts(settings, run.step, rng)
                        metrics, td_errors = update(batch, next_q, shifts, run.lr)
                        run.metrics.add(**metrics)
                        errors.append((batch.slots, td_errors))

                # Record what the actions led to.
                step = games.receive()
                if isinstance(replay, PrioritizedReplay):
                    for slots, td_errors in errors:
                        replay.update_priorities(slots, td_errors.cpu().numpy())
                replay.add(network.outputs_of(decision), step)
                explorer.saw(step.rewards)
                episode_values.add(decision.values)
                run.played(step, episode_values.pop)

                if target_clock.is_due(run.step, run.episodes):
                    learner.copy_to_target()


def _update(
    network: models.Network,
    optimizer: Optimizer,
    settings: Settings,
    batch: Transitions,
    next_q: torch.Tensor,
    shifts: np.ndarray | None,
    lr: float,
) -> tuple[dict[str, torch.Tensor], torch.Tensor]:
    """One gradient step. Returns its metrics and the TD errors [B]."""
    loss, td_errors, q = dqn_loss(network, batch, next_q, settings, shifts)
    optimizer.minimize(loss, lr)
    return {"loss": loss, "mean_q": q.amax(1).mean()}, td_errors


def dqn_loss(
    network: models.Network,
    batch: Transitions,
    next_q: torch.Tensor,
    settings: Settings,
    shifts: np.ndarray | None = None,
) -> tuple[torch.Tensor, torch.Tensor, torch.Tensor]:
    """The loss [], the TD errors [B] and the action values [B, A] of a batch.

    `next_q` [B, A] is the target network's view of the next states. `shifts` [B] move the first.
    """
    with torch.no_grad():
        selector = network(batch.next_observations) if settings.double else None
    actions, returns, discounts = (
        to_device(array, next_q.device) for array in (batch.actions, batch.returns, batch.discounts)
    )
    weights = None if batch.weights is None else to_device(batch.weights, next_q.device)
    targets = losses.q_learning_targets(returns, discounts, next_q, selector)
    q = network(batch.observations, shifts=shifts)
    loss, td_errors = losses.q_learning_loss(
        q, actions, targets, settings.loss, settings.loss_reduction, weights
    )
    return loss, td_errors, q.detach()


def _shifts(settings: Settings, step: int, rng: np.random.Generator) -> np.ndarray | None:
    """Random moves [B] of a batch's screens, so that what is learned holds a little way off."""
    if not settings.shift or step < settings.shift_starts:
        return None
    return rng.integers(-settings.shift, settings.shift + 1, settings.batch_size)


def _make_replay(settings: Settings, network: models.QNetwork, device: torch.device) -> Replay:
    gamma: float | np.ndarray = settings.gamma
    if settings.discount_by_repeat:
        gamma = gamma ** (settings.frame_skip if network.repeats is None else network.repeats)
    shape = network.spec, settings.replay_size, settings.num_envs, settings.n_step, gamma
    if settings.prioritized:
        return PrioritizedReplay(*shape, exponent=settings.priority_exponent, device=device)
    return Replay(*shape, device=device)


def _batches(
    replay: Replay,
    judge: Callable[[Observation], torch.Tensor],
    settings: Settings,
    run: Run,
    rng: np.random.Generator,
) -> Iterator[tuple[Transitions, torch.Tensor]]:
    """The batches that one step of every environment earns, each with the target's Q [B, A]."""
    played, every = run.step // run.ranks, settings.train_every
    count = (played + settings.num_envs) // every - played // every
    size = settings.batch_size
    if isinstance(replay, PrioritizedReplay):
        beta = linear(settings.importance_exponent, 1.0, run.step, settings.importance_steps)
        for _ in range(count):  # one by one, because each is spread over all the priorities
            batch = replay.sample(size, rng, beta if settings.importance_weights else 0.0)
            yield batch, judge(batch.next_observations)
        return
    at_once = max(1, _TARGET_BATCH // size)
    for done in range(0, count, at_once):
        drawn = replay.sample(min(at_once, count - done) * size, rng)
        next_q = judge(drawn.next_observations)
        for start in range(0, len(next_q), size):
            yield drawn.take(slice(start, start + size)), next_q[start : start + size]


@torch.no_grad()
def _held_out_value(network: models.Network, replay: Replay, run: Run) -> dict[str, float]:
    """max Q over states that are drawn once and kept: a far smoother curve than the score."""
    if replay.held_out is None:
        if not replay.can_sample():
            return {}
        # A stream of its own, so that evaluating does not change the training.
        rng = np.random.default_rng(run.seed("held-out"))
        replay.held_out = replay.sample_observations(_HELD_OUT_STATES, rng)
    parts = (replay.held_out.take(slice(i, i + 100)) for i in range(0, _HELD_OUT_STATES, 100))
    return {"mean_q": float(torch.cat([network(part).amax(1) for part in parts]).mean())}


def main(argv: Sequence[str] | None = None) -> int:
    return launch(
        "train_dqn",
        Settings,
        argv,
        description=__doc__,
        train=train,
        describe_game=envs.describe,
        test=test_agent.test,
    )


if __name__ == "__main__":
    sys.exit(main())
