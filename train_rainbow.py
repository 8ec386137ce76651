"""Rainbow, and what came after it: quantile and IQN heads, Munchausen, annealing and shifts.

The defaults are those of Hessel et al. 2018. See docs/rainbow.md.
"""

import copy
import functools
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import torch
from torch import Tensor
from torch.nn import functional

from pixelplay import (
    PIXEL_FAMILIES,
    Actor,
    Choice,
    Columns,
    GameInfo,
    GameSpec,
    Inputs,
    Learner,
    Optimizer,
    Run,
    Turn,
    UsageError,
    exponential,
    launch,
    linear,
    setting,
    warn,
)
from pixelplay.scripts import (
    distributional,
    encoders,
    envs,
    exploration,
    losses,
    monitors,
    replay,
    shared_settings,
)

_LOGGED = ("epsilon", "n_step", "gamma", "loss", "mean_q", "td_error", "grad_norm")
_PRIORITY_OFFSET = 1e-6  # so that no transition's probability is zero
_TOO_MANY_CLIPPED = 0.001  # of the targets
_C51 = ("--head c51", lambda settings: settings.head == "c51")
_SCALAR = ("--head scalar", lambda settings: settings.head == "scalar")
_QUANTILES = ("--head quantile or iqn", lambda settings: settings.head in ("quantile", "iqn"))
_MUNCHAUSEN = ("--munchausen", lambda settings: settings.munchausen)
_ANNEALED = ("--anneal-steps", lambda settings: settings.anneal_steps)

# fmt: off


@dataclass(kw_only=True)
class Settings(shared_settings.HeadSettings, shared_settings.ReplaySettings,
               shared_settings.ActorSettings):
    """Rainbow."""

    presets: ClassVar[str] = "train_rainbow"

    head: str = setting("c51", "what is learned of the return: its mean, the probabilities of "
                        "fixed values, fixed quantiles, or any quantile", fixed=True,
                        choices=("scalar", "c51", "quantile", "iqn"))
    atoms: int = setting(51, "how many fixed values", at_least=2, at_most=10_000, fixed=True,
                         needs=_C51)
    value_min: float = setting(-10.0, "the lowest of them; giving it turns --normalize-rewards off",
                               fixed=True, needs=_C51, replaces="normalize_rewards")
    value_max: float = setting(10.0, "the highest of them, likewise", fixed=True, needs=_C51,
                               replaces="normalize_rewards")
    quantiles: int = setting(32, "how many quantiles are learned, or sampled for each state",
                             at_least=1, at_most=1000, fixed=True, needs=_QUANTILES)
    loss: str = setting("huber", "the scalar head's loss on a TD error", needs=_SCALAR,
                        choices=("huber", "squared", "half-squared"))
    hidden_size: int | None = setting(None, "width of the hidden layer in each stream", at_least=1,
                                      at_most=16_384, fixed=True, shown_default="the encoder's own")
    layer_norm: str = setting("off", "which layers get a LayerNorm before their ReLU; with your "
                              "own encoder, the streams' alone", choices=("off", "dense", "all"),
                              fixed=True)
    init: str = setting("torch", "the first weights of the encoder and the streams' hidden layers; "
                        "Dopamine's go to the outputs too",
                        choices=("torch", "he", "orthogonal", "dopamine"), fixed=True)
    factored_actions: bool = setting(False, "actions with the same stick direction or button "
                                     "share what is learned", fixed=True, families=("atari",))
    noisy: bool = setting(True, "explore by learned noise on the dense layers' weights", fixed=True)
    noisy_sigma: float = setting(0.5, "that noise starts at this over sqrt(inputs)", above=0,
                                 fixed=True, needs=("--noisy", lambda settings: settings.noisy))
    munchausen: bool = setting(False, "add the policy's log-probability to the reward, and "
                               "bootstrap from a softmax policy")
    munchausen_temperature: float = setting(0.03, "of that softmax", above=0, needs=_MUNCHAUSEN)
    munchausen_scale: float = setting(0.9, "weight of the log-probability", at_least=0, at_most=1,
                                      needs=_MUNCHAUSEN)
    anneal_steps: int = setting(0, "steps over which n and the discount move to --n-step and "
                                "--gamma; 0 starts there", at_least=0)
    n_step_start: int = setting(10, "n at first", at_least=1, at_most=1000, needs=_ANNEALED)
    gamma_start: float = setting(0.97, "the discount at first", at_least=0, at_most=1,
                                 needs=_ANNEALED)
    shift: int = setting(0, "most pixels that a screen is moved along each axis, at random, to "
                         "learn from", at_least=0, at_most=100, families=PIXEL_FAMILIES)
    shift_steps: int = setting(0, "steps over which the share of screens that are moved grows from "
                               "none to all", at_least=0, families=PIXEL_FAMILIES,
                               needs=("--shift", lambda settings: settings.shift))
    importance_end: float = setting(1.0, "--importance-exponent in the end", at_least=0, at_most=1,
                                    needs=shared_settings.WEIGHTED)
    gradient_steps: int = setting(1, "updates for each --train-every steps", at_least=1)

    dueling: bool = True
    double: bool = True
    prioritized: bool = True
    priority_exponent: float = 0.5
    n_step: int = 3
    learning_starts: int = 20_000
    target_every: int = 8000
    epsilon_start: float = 0.0
    epsilon_end: float = 0.0
    epsilon_steps: int = 250_000
    eval_epsilon: float = 0.001
    loss_reduction: str = "mean"
    optimizer: str = "adam"
    lr: float = 6.25e-5
    clip: float = 10.0
    classic_eps: ClassVar[dict[str, float]] = (
        shared_settings.ReplaySettings.classic_eps | {"adam": 1.5e-4, "adamw": 1.5e-4})

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.value_min >= self.value_max:
            raise UsageError("--value-min must be below --value-max.")
        if self.resolution and 2 * self.shift >= min(self.resolution):
            raise UsageError(f"--shift must be under half of the screen's {self.resolution}.")

    @staticmethod
    def describe_game(name: str) -> GameInfo:
        """C51's range fits the returns of rewards that are clipped, or else normalised."""
        game = envs.describe(name)
        return game if game.family == "atari" else game.with_defaults(normalize_rewards=True)

    @property
    def longest_n(self) -> int:
        return max(self.n_step, self.n_step_start if self.anneal_steps else 0)


# fmt: on


def build_network(spec: GameSpec, settings: Settings) -> distributional.RainbowNetwork:
    return distributional.RainbowNetwork(
        encoders.Encoder(spec, settings, last_layer=False),
        head=settings.head,
        count={"scalar": 1, "c51": settings.atoms}.get(settings.head, settings.quantiles),
        value_range=(settings.value_min, settings.value_max),
        dueling=settings.dueling,
        noise=settings.noisy_sigma * settings.noisy,
        layer_norm=settings.layer_norm != "off",
        init=settings.init,
        zero_head=settings.zero_head,
        action_names=envs.action_names(settings) if settings.factored_actions else (),
    )


def rainbow_loss(
    network: distributional.RainbowNetwork,
    target_network: distributional.RainbowNetwork,
    batch: replay.Batch,
    settings: Settings,
) -> tuple[Tensor, Tensor, dict[str, Tensor]]:
    """The loss [], the errors [B] that become priorities, and more to log."""
    with torch.no_grad():
        next_target = target_network.predict(batch.next_inputs)
        next_q = network.predict(batch.next_inputs).q if settings.double else next_target.q
    network.train()  # for this pass alone, which matters to BatchNorm and spectral norm
    outputs, q, taus = network.predict(batch.inputs)
    network.eval()
    taken = outputs[torch.arange(len(q), device=q.device), batch.actions]  # [B, N]

    # The target is returns + discounts * the next return, which follows the next policy [B, A].
    returns, discounts = batch.returns, batch.discounts
    if settings.munchausen:
        bonus, policy, entropy_bonus = losses.munchausen_terms(
            q, batch.actions, next_q, settings.munchausen_temperature, settings.munchausen_scale
        )
        returns = returns + bonus + discounts * entropy_bonus
    else:
        policy = torch.zeros_like(q).scatter_(1, next_q.argmax(1, keepdim=True), 1)
    mean_targets = returns + discounts * (policy * next_target.q).sum(1)
    td_errors = mean_targets - losses.pick(q, batch.actions)
    metrics = {"mean_q": q.amax(1).mean(), "td_error": td_errors.abs().mean()}

    if settings.head == "c51":
        next_probs = (policy[:, :, None] * next_target.outputs.softmax(2)).sum(1)
        atoms = returns[:, None] + discounts[:, None] * network.support
        targets = losses.project(atoms, next_probs, network.support)
        sample_losses = errors = functional.cross_entropy(taken, targets, reduction="none")
        clipped = (mean_targets < settings.value_min) | (mean_targets > settings.value_max)
        metrics["clipped_targets"] = clipped.float().mean()
    elif settings.head == "scalar":
        sample_losses = losses.td_penalties(taken[:, 0], mean_targets, settings.loss, q.shape[1])
        errors = td_errors
    else:
        next_returns = (policy[:, :, None] * next_target.outputs).sum(1)
        targets = returns[:, None] + discounts[:, None] * next_returns
        sample_losses, errors = losses.quantile_losses(taken, taus, targets)
    total = (sample_losses * batch.weights).sum()
    return total if settings.loss_reduction == "sum" else total / len(q), errors.detach(), metrics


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
        priority_offset=_PRIORITY_OFFSET,
    )
    explorer = exploration.EzGreedy(
        settings.num_envs, settings.exploration_hold, settings.hold_after, device
    )

    # A GPU replays these two as graphs, so whatever changes during the run is an argument.

    @torch.no_grad()
    def act(turn: Turn, epsilon: float) -> Choice:
        q = network.predict(turn.inputs).q
        choose = functools.partial(network.choose_from, q, None, greedy=False)
        return explorer.choose(choose, epsilon, spec.legal(turn.inputs.extras), turn.envs)

    def update(
        lr: float, n: float, gamma: float, beta: float, share: float | None
    ) -> dict[str, Tensor]:
        batch = buffer.sample(settings.batch_size, n, gamma, beta)
        if settings.shift:
            batch = batch._replace(
                inputs=shifted(batch.inputs, share), next_inputs=shifted(batch.next_inputs, share)
            )
        loss, errors, metrics = rainbow_loss(network, target_network, batch, settings)
        grad_norm = optimizer.minimize(loss, lr)
        buffer.update_priorities(batch.rows, errors)
        return {"loss": loss, "grad_norm": grad_norm} | metrics

    def shifted(inputs: Inputs, share: float | None) -> Inputs:
        frames = replay.shift(inputs.frames, settings.shift, network.encoder.input_mean, share)
        return Inputs(frames, inputs.extras)

    learner = Learner(
        network=network,
        target=target_network,
        make_games=functools.partial(envs.make, settings),
        state={"optimizer": optimizer},
        replay=buffer,
        columns=Columns(("mean_q", "max_q"), _LOGGED, ("mean_q",)),
        schedules=lambda: _schedules(settings, run.step, run.episodes),
        probe=lambda: monitors.held_out_value(network, buffer, device),
        watch=_RangeWatch(settings),
    )
    with (
        run.start(learner),
        Actor(envs.make_groups(settings, run.seed("games")), device, network) as games,
    ):
        if not (settings.noisy or settings.epsilon_start or settings.epsilon_end):
            warn("without --noisy nothing explores. Add --epsilon-start 1 --epsilon-end 0.01.")
        if settings.n_step == 1 < settings.longest_n:
            warn(f"n starts at {settings.n_step_start}. For 1 throughout, add --anneal-steps 0.")
        act, update = run.captured(act, explorer), run.captured(update, optimizer, buffer)
        buffer.begin(games.inputs)
        episode_values = monitors.EpisodeValues(len(games), device)
        target_clock = monitors.TargetClock(settings, *run.seen)
        update_clock = monitors.UpdateClock(settings, run, learner, buffer)
        while run.keeps_going():  # which logs, evaluates and saves when that is due
            # No updates until the replay holds --learning-starts steps, on which the input's
            # statistics are measured. Then --gradient-steps for each --train-every steps.
            updates, now = update_clock.due() * settings.gradient_steps, learner.schedules()

            # Choose an action in every environment.
            choice = games.send(act, now["epsilon"])

            # Learn from the replay, while the games play on other cores.
            for _ in range(updates):
                beta = settings.beta_at(run.step, settings.importance_end)
                share = _shifted_share(settings, run.step)
                run.metrics.add(**update(run.lr, now["n_step"], now["gamma"], beta, share))

            # Record what the actions led to.
            step = games.receive()
            buffer.add(choice.actions, step)
            explorer.saw(step.rewards)
            episode_values.add(choice.values)
            run.played(step, episode_values.pop)

            if target_clock.is_due(run.step, run.episodes):
                learner.copy_to_target()


def _schedules(settings: Settings, step: int, episodes: int) -> dict[str, float]:
    """They begin to move when learning does, except for BTR's decay."""
    elapsed, length = max(0, step - settings.learning_starts), settings.anneal_steps
    delay = 0 if settings.epsilon_schedule == "decay" else settings.learning_starts
    return {
        "epsilon": exploration.epsilon_at(settings, step, episodes, delay=delay),
        "n_step": round(exponential(settings.n_step_start, settings.n_step, elapsed, length)),
        "gamma": 1 - exponential(1 - settings.gamma_start, 1 - settings.gamma, elapsed, length),
    }


def _shifted_share(settings: Settings, step: int) -> float | None:
    """Of the screens in a batch. None is all of them, with no sampling."""
    return linear(0, 1, step, settings.shift_steps) if settings.shift_steps else None


@dataclass
class _RangeWatch:
    """Reads the rows of progress.csv, and warns once if returns do not fit C51's values."""

    settings: Settings
    warned: bool = False

    def __call__(self, row: dict[str, Any]) -> None:
        if not self.warned and row.get("clipped_targets", 0) > _TOO_MANY_CLIPPED:
            self.warned = True
            warn(
                f"{row['clipped_targets']:.1%} of the targets lie outside --value-min "
                f"{self.settings.value_min:g} and --value-max {self.settings.value_max:g}, and are "
                "clipped. Start a run with a wider range"
                + ("." if self.settings.normalize_rewards else ", or with --normalize-rewards.")
            )


def main(argv: Sequence[str] | None = None) -> int:
    return launch("train_rainbow", Settings, argv, description=__doc__, train=train)


if __name__ == "__main__":
    sys.exit(main())
