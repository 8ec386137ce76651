"""Encoders and networks. A network's `act` is the one place where it chooses actions.

Shapes: T is time, B the batch, A the actions and O the options.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from losses import pick, state_values
from pixelplay import (
    Conv2d,
    Decision,
    GameSpec,
    Linear,
    NetworkSettings,
    Observation,
    UsageError,
    recording_outputs,
    to_device,
)


class _Convolution(NamedTuple):
    channels: int
    kernel: int
    stride: int
    padding: int = 0
    residual: bool = False  # followed by a max pool and two residual blocks, as in IMPALA


# Each encoder's convolutions, and the width of the dense layer after them.
_ENCODERS: dict[str, tuple[list[_Convolution], int]] = {
    "nature": ([_Convolution(32, 8, 4), _Convolution(64, 4, 2), _Convolution(64, 3, 1)], 512),
    "nips": ([_Convolution(16, 8, 4), _Convolution(32, 4, 2)], 256),
    "small": ([_Convolution(16, 4, 2), _Convolution(32, 4, 2)], 256),
    "kung-fu": ([_Convolution(8, 8, 4, 2), _Convolution(16, 4, 2), _Convolution(16, 4, 1)], 256),
    "residual": ([_Convolution(width, 3, 1, 1, residual=True) for width in (16, 32, 32)], 256),
    "mlp": ([], 128),
}
_SPREADS_PER_UNIT = 5  # centred input is divided by this many standard deviations
_LEAST_VARIANCE = 0.02  # so that whitening does not blow up what hardly varies
_MOST_REPEATS = 100_000

_Rng = np.random.Generator
_Epsilon = float | np.ndarray
_Readings = list[np.ndarray]


@dataclass(kw_only=True)
class Architecture:
    """All that is needed to build a network again. Its fields are named as the settings are."""

    kind: str = "q"
    network: str = "nature"
    hidden_size: int | None = None
    layer_norm: str = "off"
    center_input: bool = False
    dueling: bool = False
    dueling_size: int = 0
    lstm: bool = False
    lstm_size: int = 256
    repeats: Sequence[int] = ()
    binomial_repeats: bool = False
    binomial_per_action: bool = False
    num_options: int = 8
    shared_heads: bool = False
    own_head_scale: float = 1.0
    # These do not shape the weights, so saved ones fit whatever they are.
    init: str = field(default="torch", compare=False)
    binomial_bias: float = field(default=8.0, compare=False)
    repeat_gradient: bool = field(default=True, compare=False)
    center_policy_gradient: bool = field(default=False, compare=False)
    option_epsilon: float = field(default=0.1, compare=False)


def architecture(kind: str, settings: NetworkSettings) -> Architecture:
    """The architecture that a script's settings describe."""
    names = Architecture.__dataclass_fields__.keys() & vars(settings).keys()
    return Architecture(kind=kind, **{name: getattr(settings, name) for name in names})


def build(spec: GameSpec, architecture: Architecture) -> "Network":
    networks = {"q": QNetwork, "actor-critic": ActorCritic, "option-critic": OptionCritic}
    return networks[architecture.kind](spec, architecture)


class Encoder(nn.Module):
    """Observations -> features [B, size]."""

    input_mean: Tensor
    input_gain: Tensor
    input_mix: Tensor
    calibrated: Tensor

    def __init__(self, spec: GameSpec, architecture: Architecture) -> None:
        super().__init__()
        convolutions, width = _ENCODERS[architecture.network]
        if convolutions and not spec.pixels:
            raise UsageError(
                f"--network {architecture.network} needs images, but this game shows vectors. "
                "Use --network mlp."
            )
        self.size = architecture.hidden_size or width
        self._spec = spec
        self._centers = architecture.center_input
        self.convolutions, flat_size = _convolutions(spec.stack_shape, convolutions, architecture)

        self.dense = nn.Sequential()
        inputs = flat_size + spec.num_extras
        for _ in range(1 if convolutions else 2):
            self.dense.append(Linear(inputs, self.size))
            if architecture.layer_norm != "off":
                self.dense.append(nn.LayerNorm(self.size))
            self.dense.append(nn.ReLU(inplace=True))
            inputs = self.size
        if architecture.init == "he":
            self.apply(_initialize_for_relu)

        # Buffers, so that the statistics are saved and copied with the weights.
        blank = np.zeros((1, *spec.stack_shape), np.float32)
        self.register_buffer("input_mean", to_device(blank, torch.device("cpu")))
        self.register_buffer("input_gain", torch.tensor(1 / 255 if spec.pixels else 1.0))
        self.register_buffer("input_mix", torch.eye(spec.stack_shape[0] if convolutions else 0))
        self.register_buffer("calibrated", torch.tensor(False))
        self.convolutions.to(memory_format=torch.channels_last)  # type: ignore[call-overload]

    @property
    def needs_calibration(self) -> bool:
        return self._centers and not bool(self.calibrated)

    def calibrate(self, observations: Observation) -> None:
        """Centre the input on the mean screen of these observations, and scale it to them.

        What moves is often a few dim pixels on a bright, still background. Without the
        background, and at a fitting scale, it is learned several times sooner.
        """
        screens = torch.from_numpy(observations.stack[:, -self._spec.screen_shape[0] :]).float()
        mean = screens.mean(0)
        spread = float((screens - mean).square().mean().sqrt())
        self.input_mean.copy_(torch.cat([mean] * self._spec.frame_stack))
        if spread > 0:
            least = 4.0 if self._spec.pixels else 1e-3  # a nearly still warm-up says too little
            self.input_gain.fill_(1 / max(_SPREADS_PER_UNIT * spread, least))
            if self.convolutions:
                self.input_mix.copy_(_whitening(observations.stack, self.input_mean.cpu()))
        self.calibrated.fill_(True)

    def _convolve(self, inputs: Tensor) -> Tensor:
        # Scaling and mixing are linear, so they can act on the few weights, not the many pixels.
        first, *rest = self.convolutions
        assert isinstance(first, Conv2d)
        mixed = first.weight.permute(0, 2, 3, 1) @ (self.input_mix * self.input_gain)
        features = first(inputs, mixed.permute(0, 3, 1, 2))
        for layer in rest:
            features = layer(features)
        return features

    def forward(self, observation: Observation, shifts: np.ndarray | None = None) -> Tensor:
        """`shifts` [B] move each stack to the right by so many pixels, once it is centred."""
        device = self.input_gain.device
        inputs = to_device(observation.stack, device).to(self.input_gain.dtype, copy=True)
        if self._centers:
            inputs -= self.input_mean
        if shifts is not None:
            inputs = _shifted(inputs, to_device(shifts, device))
        features = self._convolve(inputs) if self.convolutions else inputs * self.input_gain
        if features.ndim == 4:
            features = features.permute(0, 2, 3, 1)  # memory's own order, so nothing is copied
        features = features.flatten(1)
        if self._spec.num_extras:
            features = torch.cat([features, to_device(observation.extras, device)], dim=1)
        return self.dense(features)


def _shifted(stacks: Tensor, shifts: Tensor) -> Tensor:
    """Each of stacks [B, C, H, W], rolled sideways by its own one of shifts [B]."""
    width = stacks.shape[3]
    columns = (torch.arange(width, device=shifts.device) - shifts[:, None]) % width
    return stacks.gather(3, columns[:, None, None].expand_as(stacks))


def _initialize_for_relu(layer: nn.Module) -> None:
    """PyTorch's own start shrinks the signal in each layer, so that all screens look alike."""
    if isinstance(layer, Conv2d | Linear):
        assert layer.bias is not None
        nn.init.kaiming_uniform_(layer.weight, nonlinearity="relu")
        nn.init.zeros_(layer.bias)


def _whitening(stacks: np.ndarray, mean: Tensor) -> Tensor:
    """A mix [C, C] that decorrelates the channels of stacks [N, C, H, W] and keeps their scale."""
    covariance = torch.zeros(stacks.shape[1], stacks.shape[1])
    for part in torch.from_numpy(stacks).split(100):  # all at once, as floats, could be gigabytes
        pixels = (part - mean).transpose(0, 1).flatten(1)
        covariance += pixels @ pixels.T
    variances, directions = torch.linalg.eigh(covariance / covariance.diagonal().mean())
    return directions * variances.clamp(min=_LEAST_VARIANCE).rsqrt() @ directions.T


def _convolutions(
    shape: tuple[int, ...], layers: list[_Convolution], architecture: Architecture
) -> tuple[nn.Sequential, int]:
    """The convolutional layers for an input of `shape`, and the size of their output."""
    modules = nn.Sequential()
    channels, *sides = shape
    for layer in layers:
        sides = [(side + 2 * layer.padding - layer.kernel) // layer.stride + 1 for side in sides]
        if min(sides) < 1:
            raise UsageError(
                f"a {shape[1]}x{shape[2]} screen is too small for --network "
                f"{architecture.network}. Raise --resolution, or use --network small or mlp."
            )
        modules.append(Conv2d(channels, layer.channels, layer.kernel, layer.stride, layer.padding))
        channels = layer.channels
        if layer.residual:
            modules.extend([nn.MaxPool2d(3, 2, 1), _Residual(channels), _Residual(channels)])
            sides = [(side + 1) // 2 for side in sides]
        if architecture.layer_norm == "all":
            modules.append(nn.GroupNorm(1, channels))  # LayerNorm over a whole feature map
        modules.append(nn.ReLU(inplace=True))
    return modules, channels * int(np.prod(sides))


class _Residual(nn.Module):
    def __init__(self, channels: int) -> None:
        super().__init__()
        self.first, self.second = (Conv2d(channels, channels, 3, padding=1) for _ in range(2))

    def forward(self, features: Tensor) -> Tensor:
        return features + self.second(self.first(features.relu()).relu_())


class Network(nn.Module):
    """An encoder and an optional LSTM.

    Subclasses add heads, `_read` them on the device, and `_choose` from the readings on the host.
    """

    def __init__(self, spec: GameSpec, architecture: Architecture) -> None:
        super().__init__()
        self.spec = spec
        self.architecture = architecture
        self.encoder = Encoder(spec, architecture)
        self.size = architecture.lstm_size if architecture.lstm else self.encoder.size
        self.lstm = nn.LSTMCell(self.encoder.size, self.size) if architecture.lstm else None
        # The repeats to pick from, in rising order; none if the frame skip is used.
        listed = architecture.repeats
        self.repeat_choices = np.arange(1, listed[0] + 1) if len(listed) == 1 else np.unique(listed)

    def repeat_index(self, repeats: Any) -> np.ndarray:
        """Where each of repeats [...] stands in `repeat_choices`."""
        return np.searchsorted(self.repeat_choices, repeats)

    def initial_state(self, count: int) -> Any:
        """What `act` remembers at an episode's start: the LSTM's [B, 2, size], or None."""
        return None if self.lstm is None else self.lstm.bias_hh.new_zeros(count, 2, self.size)

    def restart(self, state: Any, ended: np.ndarray | Tensor) -> Any:
        """`state`, forgotten for the environments whose episode has `ended` [B]."""
        return None if state is None else state * to_device(~ended, state.device)[:, None, None]

    def _remember(self, features: Tensor, state: Any) -> tuple[Tensor, Any]:
        if self.lstm is None:
            return features, state
        output, cell = self.lstm(features, state.unbind(1))
        return output, torch.stack([output, cell], dim=1)

    def features(self, observation: Observation, state: Any = None) -> Tensor:
        """[B, size], for one step from `state`."""
        return self._remember(self.encoder(observation), state)[0]

    def unroll(self, observations: Observation, state: Any, ended: np.ndarray | Tensor) -> Tensor:
        """[T, B, size], from observations [T * B], the first `state` and episode ends [T, B]."""
        encoded = self.encoder(observations).unflatten(0, ended.shape)
        if self.lstm is None:
            return encoded
        outputs = []
        for features, ends in zip(encoded, ended, strict=True):
            output, state = self._remember(features, state)
            outputs.append(output)
            state = self.restart(state, ends)
        return torch.stack(outputs)

    @torch.no_grad()
    def act(
        self,
        observation: Observation,
        state: Any,
        rng: np.random.Generator,
        epsilon: float | np.ndarray = 0.0,
        greedy: bool = False,
    ) -> Decision:
        """Choose actions [B]. With chance `epsilon` ([] or [B]) one is uniformly random.

        `greedy` takes the likeliest of whatever the network would otherwise draw.
        """
        with recording_outputs() as layer_outputs:
            readings, memory = self.perceive(observation, state if self.lstm else None)
        on_host = [reading.cpu().numpy() for reading in readings]
        decision = self._choose(on_host, memory if self.lstm else state, rng, epsilon, greedy)
        return decision._replace(layer_outputs=layer_outputs)

    def perceive(self, observation: Observation, memory: Any) -> tuple[tuple[Tensor, ...], Any]:
        """The part of `act` that runs on the device, and that a GPU replays as one graph."""
        features, memory = self._remember(self.encoder(observation), memory)
        return self._read(features), memory

    def _read(self, features: Tensor) -> tuple[Tensor, ...]:
        raise NotImplementedError

    def _choose(
        self, readings: _Readings, state: Any, rng: _Rng, epsilon: _Epsilon, greedy: bool
    ) -> Decision:
        raise NotImplementedError


class QNetwork(Network):
    """Action values [B, A], or [B, A * R] for each of R repeats of each action."""

    def __init__(self, spec: GameSpec, architecture: Architecture) -> None:
        super().__init__(spec, architecture)
        branch = architecture.dueling_size if architecture.dueling else 0
        repeats = self.repeat_choices
        # The game's action, and the repeat, that each output stands for.
        self.actions = np.arange(spec.num_actions).repeat(max(1, len(repeats)))
        self.repeats = np.tile(repeats, spec.num_actions) if len(repeats) else None
        self.action_head = _head(self.size, branch, len(self.actions))
        self.value_head = _head(self.size, branch, 1) if architecture.dueling else None

    def q(self, features: Tensor) -> Tensor:
        q = self.action_head(features)
        if self.value_head is None:
            return q
        return self.value_head(features) + q - q.mean(-1, keepdim=True)

    def forward(
        self, observation: Observation, state: Any = None, shifts: np.ndarray | None = None
    ) -> Tensor:
        return self.q(self._remember(self.encoder(observation, shifts), state)[0])

    def _read(self, features: Tensor) -> tuple[Tensor, ...]:
        return (self.q(features),)

    def _choose(
        self, readings: _Readings, state: Any, rng: _Rng, epsilon: _Epsilon, greedy: bool
    ) -> Decision:
        (q,) = readings
        outputs = _explore(q.argmax(1), q.shape[1], epsilon, rng)
        repeats = None if self.repeats is None else self.repeats[outputs]
        return Decision(self.actions[outputs], q.max(1), state, repeats)

    def outputs_of(self, decision: Decision) -> np.ndarray:
        """Which output [B] each action and repeat of a decision came from."""
        if self.repeats is None:
            return decision.actions
        return decision.actions * len(self.repeat_choices) + self.repeat_index(decision.repeats)


class ActorCritic(Network):
    """A policy and a value and, for FiGAR, a discrete or binomial policy over repeats."""

    def __init__(self, spec: GameSpec, architecture: Architecture) -> None:
        super().__init__(spec, architecture)
        centered = architecture.center_policy_gradient
        self.policy_head = _ChoiceHead(self.size, spec.num_actions, centered)
        self.value_head = nn.Linear(self.size, 1)
        if architecture.binomial_repeats:
            pairs = spec.num_actions if architecture.binomial_per_action else 1
            self.n_head = _ChoiceHead(self.size, pairs, centered, bias=architecture.binomial_bias)
            self.p_head = _ChoiceHead(self.size, pairs, centered)
        elif architecture.repeats:
            self.repeat_head = _ChoiceHead(self.size, len(self.repeat_choices), centered)

    def value(self, observation: Observation, state: Any = None) -> Tensor:
        return self.value_head(self.features(observation, state)).squeeze(-1)

    def _for_repeats(self, features: Tensor) -> Tensor:
        return features if self.architecture.repeat_gradient else features.detach()

    def repeat_logits(self, features: Tensor) -> Tensor:
        return self.repeat_head(self._for_repeats(features))

    def binomial(self, features: Tensor, actions: Tensor) -> tuple[Tensor, Tensor]:
        """n and the logit of p, each [...], for features [..., size] and actions [...]."""
        features = self._for_repeats(features)
        pair = actions if self.architecture.binomial_per_action else torch.zeros_like(actions)
        return pick(self._trials(features), pair), pick(self.p_head(features), pair)

    def _trials(self, features: Tensor) -> Tensor:
        return 1 + self.n_head(features).relu()

    def _read(self, features: Tensor) -> tuple[Tensor, ...]:
        readings = self.policy_head(features), self.value_head(features)[:, 0]
        if self.architecture.binomial_repeats:
            return *readings, self._trials(features), self.p_head(features).sigmoid()
        return (*readings, self.repeat_head(features)) if self.architecture.repeats else readings

    def _choose(
        self, readings: _Readings, state: Any, rng: _Rng, epsilon: _Epsilon, greedy: bool
    ) -> Decision:
        logits, values, *of_repeats = readings
        actions = _explore(_draw(logits, rng, greedy), self.spec.num_actions, epsilon, rng)
        repeats = None
        if self.architecture.binomial_repeats:
            pairs = np.arange(len(actions)), actions * self.architecture.binomial_per_action
            n, p = (table[pairs] for table in of_repeats)
            repeats = _draw_binomial_repeats(n, p, rng, greedy)
        elif self.architecture.repeats:
            repeats = self.repeat_choices[_draw(of_repeats[0], rng, greedy)]
        return Decision(actions, values, state, repeats)


class OptionState(NamedTuple):
    options: np.ndarray  # [B] each environment's option, or -1 before its first
    # [B] if given, whether they end here has been drawn already, with this result.
    switched: np.ndarray | None = None


class OptionCritic(Network):
    """For each of O options: a value, a chance of ending, and a policy over the actions."""

    def __init__(self, spec: GameSpec, architecture: Architecture) -> None:
        super().__init__(spec, architecture)
        options, centered = architecture.num_options, architecture.center_policy_gradient
        shared = architecture.shared_heads
        # A value's level has to move quickly, so one of the heads that make it stays uncentred.
        self.q_head = _ChoiceHead(self.size, options, centered and shared, scale=0)
        self.termination_head = _ChoiceHead(self.size, options, centered, scale=0)
        self.policy_head = _ChoiceHead(self.size, options * spec.num_actions, centered)
        if shared:
            self.shared_q_head = nn.Linear(self.size, 1)
            self.shared_policy_head = _ChoiceHead(self.size, spec.num_actions, centered)

    def initial_state(self, count: int) -> OptionState:
        return OptionState(np.full(count, -1))

    def restart(self, state: OptionState, ended: np.ndarray | Tensor) -> OptionState:
        return OptionState(np.where(ended, -1, state.options))

    def heads(self, features: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Q [..., O], the chances of ending [..., O] and the policies' logits [..., O, A]."""
        q = self.q_head(features)
        logits = self.policy_head(features).unflatten(-1, (-1, self.spec.num_actions))
        if self.architecture.shared_heads:
            scale = self.architecture.own_head_scale
            q = scale * q + self.shared_q_head(features)
            logits = scale * logits + self.shared_policy_head(features).unsqueeze(-2)
        return q, self.termination_head(features).sigmoid(), logits

    def _read(self, features: Tensor) -> tuple[Tensor, ...]:
        return self.heads(features)

    def _choose(
        self, readings: _Readings, state: Any, rng: _Rng, epsilon: _Epsilon, greedy: bool
    ) -> Decision:
        q, betas, logits = readings
        option_epsilon = 0.0 if greedy else self.architecture.option_epsilon
        options, switched = state
        rows = np.arange(len(options))
        if switched is None:
            draws = 0.5 if greedy else rng.random(len(options))
            switched = (options >= 0) & (draws < betas[rows, options])
            fresh = _explore(q.argmax(1), q.shape[1], option_epsilon, rng)
            options = np.where(switched | (options < 0), fresh, options)
        actions = _draw(logits[rows, options], rng, greedy)
        actions = _explore(actions, self.spec.num_actions, epsilon, rng)
        values = state_values(torch.from_numpy(q), option_epsilon).numpy()
        return Decision(actions, values, OptionState(options), options=options, switched=switched)


def _head(inputs: int, hidden: int, outputs: int) -> nn.Module:
    if not hidden:
        return nn.Linear(inputs, outputs)
    return nn.Sequential(nn.Linear(inputs, hidden), nn.ReLU(), nn.Linear(hidden, outputs))


class _ChoiceHead(nn.Linear):
    """A layer that starts near its bias in every state, so that a new policy tries everything.

    If `centered`, its weights learn only from how a state's features differ from the batch's mean.
    Most of the features are the same in every state, and through them Adam turns the policy
    gradient's noise into a random walk of the whole policy. The outputs are the same either way.
    """

    def __init__(
        self, inputs: int, outputs: int, centered: bool, scale: float = 0.1, bias: float = 0.0
    ) -> None:
        super().__init__(inputs, outputs)
        self._centered = centered
        self.weight.detach().mul_(scale)
        self.bias.detach().fill_(bias)

    def forward(self, features: Tensor) -> Tensor:
        if not (self._centered and torch.is_grad_enabled()):
            return super().forward(features)
        mean = features.detach().flatten(0, -2).mean(0)
        return super().forward(features - mean) + self.weight.detach() @ mean


def _explore(choices: np.ndarray, count: int, epsilon: _Epsilon, rng: _Rng) -> np.ndarray:
    """Each of choices [B], or with chance epsilon any of `count`."""
    explores = rng.random(len(choices)) < epsilon
    return np.where(explores, rng.integers(count, size=len(choices)), choices)


def _draw(logits: np.ndarray, rng: _Rng, greedy: bool) -> np.ndarray:
    """One draw [B] from each softmax of logits [B, A], by the Gumbel-max trick."""
    return (logits if greedy else logits + rng.gumbel(size=logits.shape)).argmax(1)


def _draw_binomial_repeats(n: np.ndarray, p: np.ndarray, rng: _Rng, greedy: bool) -> np.ndarray:
    # A diverged network must still act until its loss gives it away.
    trials, chance = np.nan_to_num(n, nan=1).clip(max=_MOST_REPEATS), np.nan_to_num(p)
    if greedy:
        return 1 + np.rint(trials * chance).astype(np.int64)
    return 1 + rng.binomial((trials + rng.random(len(trials))).astype(np.int64), chance)
