"""Encoders and networks. A network's `act` is the one place where its actions are chosen.

Shapes: B is the batch and A the number of actions.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from pixelplay import Decision, GameSpec, NetworkSettings, Observation, UsageError, to_device


class _Convolution(NamedTuple):
    channels: int
    kernel: int
    stride: int
    padding: int = 0


# Each encoder's convolutions, and the width of the dense layer after them.
_ENCODERS: dict[str, tuple[list[_Convolution], int]] = {
    "nature": ([_Convolution(32, 8, 4), _Convolution(64, 4, 2), _Convolution(64, 3, 1)], 512),
    "nips": ([_Convolution(16, 8, 4), _Convolution(32, 4, 2)], 256),
    "small": ([_Convolution(16, 4, 2), _Convolution(32, 4, 2)], 256),
    "kung-fu": ([_Convolution(8, 8, 4, 2), _Convolution(16, 4, 2), _Convolution(16, 4, 1)], 256),
    "mlp": ([], 128),
}
_SPREADS_PER_UNIT = 5  # centred input is divided by this many standard deviations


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
    repeats: Sequence[int] = ()


def architecture(kind: str, settings: NetworkSettings) -> Architecture:
    """The architecture that a script's settings describe."""
    names = Architecture.__dataclass_fields__.keys() & vars(settings).keys()
    return Architecture(kind=kind, **{name: getattr(settings, name) for name in names})


def build(spec: GameSpec, architecture: Architecture) -> "Network":
    networks = {"q": QNetwork}
    return networks[architecture.kind](spec, architecture)


class Encoder(nn.Module):
    """Observations -> features [B, size]."""

    input_mean: Tensor
    input_gain: Tensor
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
            self.dense.append(nn.Linear(inputs, self.size))
            if architecture.layer_norm != "off":
                self.dense.append(nn.LayerNorm(self.size))
            self.dense.append(nn.ReLU(inplace=True))
            inputs = self.size

        # Buffers, so that the statistics are saved and copied with the weights.
        self.register_buffer("input_mean", torch.zeros(1, *spec.stack_shape))
        self.register_buffer("input_gain", torch.tensor(1 / 255 if spec.pixels else 1.0))
        self.register_buffer("calibrated", torch.tensor(False))
        if spec.pixels:
            self.to(memory_format=torch.channels_last)  # type: ignore[call-overload]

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
        self.calibrated.fill_(True)

    def forward(self, observation: Observation) -> Tensor:
        device = self.input_gain.device
        inputs = to_device(observation.stack, device).to(self.input_gain.dtype, copy=True)
        if self._centers:
            inputs -= self.input_mean
        features = self.convolutions(inputs.mul_(self.input_gain))
        if features.ndim == 4:
            features = features.permute(0, 2, 3, 1)  # memory's own order, so nothing is copied
        features = features.flatten(1)
        if self._spec.num_extras:
            features = torch.cat([features, to_device(observation.extras, device)], dim=1)
        return self.dense(features)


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
        modules.append(nn.Conv2d(channels, *layer))
        channels = layer.channels
        if architecture.layer_norm == "all":
            modules.append(nn.GroupNorm(1, channels))  # LayerNorm over a whole feature map
        modules.append(nn.ReLU(inplace=True))
    return modules, channels * int(np.prod(sides))


class Network(nn.Module):
    """What training, evaluation and test_agent.py expect of every network."""

    def __init__(self, spec: GameSpec, architecture: Architecture) -> None:
        super().__init__()
        self.spec = spec
        self.architecture = architecture
        self.encoder = Encoder(spec, architecture)
        # The repeats to pick from, in rising order; none if the frame skip is used.
        listed = architecture.repeats
        self.repeat_choices = np.arange(1, listed[0] + 1) if len(listed) == 1 else np.unique(listed)

    def repeat_index(self, repeats: Any) -> np.ndarray:
        return np.searchsorted(self.repeat_choices, repeats)

    def initial_state(self, count: int) -> Any:
        """What `act` remembers between steps, for `count` environments at an episode's start."""
        return None

    def restart(self, state: Any, ended: np.ndarray) -> Any:
        """`state`, forgotten for the environments whose episode has `ended` [B]."""
        return state

    def act(
        self,
        observation: Observation,
        state: Any,
        rng: np.random.Generator,
        epsilon: float | np.ndarray = 0.0,
        greedy: bool = False,
    ) -> Decision:
        """Choose actions [B]. With chance `epsilon` ([] or [B]) one is uniformly random."""
        raise NotImplementedError


def _explore(
    choices: np.ndarray, count: int, epsilon: float | np.ndarray, rng: np.random.Generator
) -> np.ndarray:
    """Each of choices [B], or with chance epsilon any of `count`."""
    explores = rng.random(len(choices)) < epsilon
    return np.where(explores, rng.integers(count, size=len(choices)), choices)


class QNetwork(Network):
    """Observations -> action values [B, A], or [B, A * R] for each of R repeats of each action."""

    def __init__(self, spec: GameSpec, architecture: Architecture) -> None:
        super().__init__(spec, architecture)
        size, branch = self.encoder.size, architecture.dueling_size if architecture.dueling else 0
        repeats = self.repeat_choices
        # The game's action, and the repeat, that each output stands for.
        self.actions = np.arange(spec.num_actions).repeat(max(1, len(repeats)))
        self.repeats = np.tile(repeats, spec.num_actions) if len(repeats) else None
        self.action_head = _head(size, branch, len(self.actions))
        self.value_head = _head(size, branch, 1) if architecture.dueling else None

    def forward(self, observation: Observation) -> Tensor:
        features = self.encoder(observation)
        q = self.action_head(features)
        if self.value_head is None:
            return q
        return self.value_head(features) + q - q.mean(-1, keepdim=True)

    @torch.no_grad()
    def act(
        self,
        observation: Observation,
        state: Any,
        rng: np.random.Generator,
        epsilon: float | np.ndarray = 0.0,
        greedy: bool = False,
    ) -> Decision:
        q = self(observation).cpu().numpy()
        choices = _explore(q.argmax(1), q.shape[1], epsilon, rng)
        repeats = None if self.repeats is None else self.repeats[choices]
        return Decision(self.actions[choices], q.max(1), state, repeats)

    def outputs_of(self, decision: Decision) -> np.ndarray:
        """Which output [B] each action and repeat of a decision came from."""
        if self.repeats is None:
            return decision.actions
        return decision.actions * len(self.repeat_choices) + self.repeat_index(decision.repeats)


def _head(inputs: int, hidden: int, outputs: int) -> nn.Module:
    if not hidden:
        return nn.Linear(inputs, outputs)
    return nn.Sequential(nn.Linear(inputs, hidden), nn.ReLU(), nn.Linear(hidden, outputs))
