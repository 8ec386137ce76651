"""The settings that several algorithms share. A docstring's first line heads a group in --help."""

from dataclasses import dataclass
from typing import ClassVar

from pixelplay import TrainingSettings, UsageError, WorkerSettings, linear, setting

_ENCODERS = (
    "nature", "dopamine", "nips", "small", "compact", "lean", "kung-fu", "der", "residual", "btr",
    "grid", "mlp",
)  # fmt: skip
_PRIORITIZED = ("--prioritized", lambda settings: settings.prioritized)
WEIGHTED = (
    "--prioritized and its --importance-weights",
    lambda settings: settings.prioritized and settings.importance_weights,
)
_HOLDS = ("--exploration-hold", lambda settings: settings.exploration_hold > 1)
_OUR_ENCODER = ("one of the suite's own encoders", lambda settings: ".py:" not in settings.network)

# fmt: off


@dataclass(kw_only=True)
class EncoderSettings(TrainingSettings):
    """The network."""

    network: str = setting("nature", "the encoder, or a function of yours from the input's shape "
                           "to a module; grids take grid, and vectors mlp",
                           choices=_ENCODERS, fixed=True,
                           code=True, metavar="|".join([*_ENCODERS, "FILE.py:NAME"]))
    init: str = setting("torch", "the encoder's first weights: PyTorch's; He's, which are 2.4 "
                        "times as large and have no bias; orthogonal ones of He's size; or "
                        "Dopamine's", choices=("torch", "he", "orthogonal", "dopamine"), fixed=True,
                        needs=_OUR_ENCODER)


@dataclass(kw_only=True)
class ActorSettings(TrainingSettings):
    """Acting."""

    game_groups: int = setting(1, "with 2, half of the environments play on other cores while the "
                               "others' actions are chosen", at_least=1, at_most=2)


@dataclass(kw_only=True)
class QLearningSettings(EncoderSettings):
    """Q-learning."""

    epsilon_start: float = setting(1.0, "probability of a random action, at first", at_least=0,
                                   at_most=1)
    epsilon_end: float = setting(0.1, "probability of a random action in the end", at_least=0,
                                 at_most=1)
    epsilon_steps: int = setting(1_000_000, "steps over which that probability falls", at_least=0,
                                 replaces="epsilon_episodes")
    epsilon_episodes: int | None = setting(None, "episodes over which it falls, in place of steps",
                                           at_least=1)
    epsilon_schedule: str = setting("linear", "the shape of epsilon's fall; with decay, its gap to "
                                    "the end shrinks by e over each --epsilon-steps",
                                    choices=("linear", "exponential", "decay"))
    epsilon_off_after: int | None = setting(None, "steps after which epsilon is 0", at_least=0)
    eval_epsilon: float = setting(0.05, "probability of a random action in evaluation", at_least=0,
                                  at_most=1)
    target_every: int = setting(10_000, "steps between copies to the target network", at_least=0,
                                replaces="target_every_episodes")
    target_every_episodes: int | None = setting(None, "episodes between those copies, in place of "
                                                "steps", at_least=1)
    batch_size: int = setting(32, "transitions in an update", at_least=1, at_most=65_536)
    loss: str = setting("huber", "the loss on a TD error e: Huber with threshold 1, e^2, "
                        "e^2 / 2, or e^2 / actions",
                        choices=("huber", "squared", "half-squared", "squared-per-action"))
    loss_reduction: str = setting("sum", "how the losses of a batch combine",
                                  choices=("sum", "mean"))
    dueling: bool = setting(False, "separate heads for the value and the advantages", fixed=True)


@dataclass(kw_only=True)
class ReplaySettings(QLearningSettings):
    """The replay."""

    replay_size: int = setting(1_000_000, "screens that the replay holds", at_least=1, fixed=True)
    learning_starts: int = setting(50_000, "steps played before the first update", at_least=0)
    train_every: int = setting(4, "steps for each update", at_least=1)
    exploration_hold: int = setting(1, "most steps that one random action may last", at_least=1,
                                    at_most=10_000)
    hold_after: int = setting(0, "steps with a reward of 0 before random actions are held",
                              at_least=0, needs=_HOLDS)
    n_step: int = setting(1, "rewards summed before bootstrapping", at_least=1, at_most=1000)
    double: bool = setting(False, "the online network picks the action to bootstrap from")
    prioritized: bool = setting(False, "replay transitions more often, the larger their error")
    priority_exponent: float = setting(0.6, "a priority is the error to this power", at_least=0,
                                       at_most=2, needs=_PRIORITIZED)
    importance_weights: bool = setting(True, "correct the bias of prioritised sampling",
                                       needs=_PRIORITIZED)
    importance_exponent: float = setting(0.4, "strength of that correction at first", at_least=0,
                                         at_most=1, needs=WEIGHTED)
    importance_steps: int | None = setting(None, "steps until its last strength", at_least=1,
                                           horizon=True, needs=WEIGHTED)

    num_envs: int = 16

    def __post_init__(self) -> None:
        super().__post_init__()
        # The newest n steps are still waiting for their returns, and cannot be sampled.
        least = 2 * self.num_envs * (self.longest_n + 2)
        if self.replay_size < least:
            raise UsageError(f"--replay-size must be at least {least} for --num-envs "
                             f"{self.num_envs} and returns of {self.longest_n} steps.")

    @property
    def longest_n(self) -> int:
        return self.n_step

    def beta_at(self, step: int, end: float = 1.0) -> float:
        """The exponent of the importance weights."""
        if not self.importance_weights:
            return 0.0
        return linear(self.importance_exponent, end, step, self.importance_steps)


@dataclass(kw_only=True)
class HeadSettings:
    """The first values."""

    zero_head: bool = setting(False, "Q starts at 0, because the max inflates random values until "
                              "they outweigh a rare reward", fixed=True)


@dataclass(kw_only=True)
class RepeatSettings:
    """Learned action repeats."""

    repeats: tuple[int, ...] = setting(
        (), "the agent also picks how many frames to hold its action, from this list, in place "
        "of --frame-skip; a single N means 1 to N", at_least=1, at_most=1000, fixed=True)
    discount_by_repeat: bool = setting(False, "discount by gamma ** repeat, not once a step")

    @property
    def learns_repeats(self) -> bool:
        return bool(self.repeats)


@dataclass(kw_only=True)
class PolicySettings(EncoderSettings):
    """Actor-critic."""

    critic_coef: float = setting(1.0, "weight of the value loss, (G - V)^2 / 2", at_least=0)
    entropy_weight: float = setting(0.01, "weight of the entropy bonus", at_least=0)
    center_policy_gradient: bool = setting(False, "the policy's weights learn only from how a "
                                           "state differs from the rest of its batch")


@dataclass(kw_only=True)
class ActorCriticSettings(WorkerSettings, PolicySettings):
    """Actor-critic, with workers."""

    lr: float = 7e-4
    lr_end_fraction: float = 0.0
    clip: float = 40.0
    classic_eps: ClassVar[dict[str, float]] = WorkerSettings.classic_eps | {"rmsprop": 0.1}

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.center_policy_gradient and self.rollout * self.num_envs == 1:
            raise UsageError("--center-policy-gradient compares the steps of a batch, and this one "
                             "has a single step. Raise --rollout or --num-envs, or turn it off.")


@dataclass(kw_only=True)
class BarrierSettings(TrainingSettings):
    """The log barrier."""

    log_barrier: float = setting(0.0, "weight of the actions' mean -log probability, which keeps "
                                 "all in use; it falls to 0 over --lr-steps", at_least=0)

    @property
    def uses_lr_steps(self) -> bool:
        return bool(self.log_barrier) or super().uses_lr_steps

    def barrier_at(self, step: int) -> float:
        return linear(self.log_barrier, 0.0, step, self.lr_steps)


@dataclass(kw_only=True)
class MemorySettings:
    """Memory."""

    lstm: bool = setting(False, "put an LSTM after the encoder", fixed=True)
    lstm_size: int = setting(256, "its width", at_least=1, at_most=16_384, fixed=True,
                             needs=("--lstm", lambda settings: settings.lstm))


@dataclass(kw_only=True)
class PPOSettings(MemorySettings, PolicySettings, ActorSettings):
    """PPO."""

    rollout: int = setting(128, "steps of each environment between rounds of learning", at_least=1,
                           at_most=10_000)
    epochs: int = setting(4, "passes over each rollout", at_least=1)
    minibatches: int = setting(4, "updates in each pass", at_least=1)
    clip_range: float = setting(0.1, "an action's probability gains nothing from changing by more "
                                "than this share", above=0)
    return_lambda: float = setting(0.95, "lambda of the advantages (GAE)", at_least=0, at_most=1)
    normalize_advantages: bool = setting(True, "give each minibatch's advantages a mean of 0 and a "
                                         "standard deviation of 1")
    init: str = setting("orthogonal", "the encoder's first weights; orthogonal ones go to the "
                        "heads too", choices=("torch", "he", "orthogonal"), fixed=True)

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.lstm and self.minibatches > self.num_envs:
            raise UsageError(f"with --lstm a minibatch is whole rollouts, so --minibatches can be "
                             f"at most --num-envs, {self.num_envs}.")
        if self.rollout * self.num_envs < 2 * self.minibatches:
            raise UsageError("a minibatch needs at least two steps. Lower --minibatches, or raise "
                             "--rollout or --num-envs.")
