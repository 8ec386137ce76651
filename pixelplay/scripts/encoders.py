"""Encoders: from a stack of screens, or a vector, to features. All are plain `torch.nn` layers."""

import math
from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor, nn

from pixelplay import GameSpec, Inputs, NetworkSettings, UsageError, user_function


class _Convolution(NamedTuple):
    channels: int
    kernel: int
    stride: int
    padding: int = 0
    same: bool = False  # padded as TensorFlow's and Flax's SAME, to side / stride outputs
    residual: bool = False  # followed by a max pool and two residual blocks, as in IMPALA
    spectral: bool = False  # those blocks' weights have a spectral norm of 1
    pooled_again: bool = False  # and a second max pool follows them


_NATURE = [_Convolution(32, 8, 4), _Convolution(64, 4, 2), _Convolution(64, 3, 1)]
_BTR = _Convolution(64, 3, 1, 1, residual=True, spectral=True)
# Each encoder's convolutions, and the width of the dense layer after them.
_ENCODERS: dict[str, tuple[list[_Convolution], int]] = {
    "nature": (_NATURE, 512),
    "dopamine": ([layer._replace(same=True) for layer in _NATURE], 512),
    "nips": ([_Convolution(16, 8, 4), _Convolution(32, 4, 2)], 256),
    "small": ([_Convolution(16, 4, 2), _Convolution(32, 4, 2)], 256),
    "compact": ([_Convolution(16, 4, 2), _Convolution(32, 4, 2), _Convolution(32, 3, 2)], 256),
    "lean": ([_Convolution(16, 4, 2), _Convolution(32, 3, 2), _Convolution(32, 3, 2)], 256),
    "kung-fu": ([_Convolution(8, 8, 4, 2), _Convolution(16, 4, 2), _Convolution(16, 4, 1)], 256),
    "der": ([_Convolution(32, 5, 5), _Convolution(64, 5, 5)], 256),
    "residual": ([_Convolution(width, 3, 1, 1, residual=True) for width in (16, 32, 32)], 256),
    "btr": ([_BTR._replace(channels=32), _BTR, _BTR._replace(pooled_again=True)], 512),
    "grid": ([_Convolution(16, 3, 1, 1)], 128),
    "mlp": ([], 128),
}
_HIDDEN_AFTER_OWN = 256
_STDS_PER_UNIT = 5  # centred input is divided by this many standard deviations
_JITTER = 1e-5  # of a number's size: a range below this is only rounding
_LEAST_VARIANCE = 0.02  # so that whitening does not blow up what hardly varies


class Encoder(nn.Module):
    """frames [B, *stack_shape] and extras [B, num_extras] -> features [B, size]."""

    input_mean: Tensor
    input_gain: Tensor
    input_mix: Tensor
    calibrated: Tensor

    def __init__(self, spec: GameSpec, settings: NetworkSettings, last_layer: bool = True) -> None:
        """Without its `last_layer`, it leaves a dense one of `hidden_size` units to the heads."""
        super().__init__()
        self.spec, self._normalizes = spec, settings.normalize_input
        self._centers = settings.center_input or settings.normalize_input
        self.own: nn.Module | None = None  # the user's, in place of the two below
        self.convolutions, self.dense = nn.Sequential(), nn.Sequential()
        if make := user_function(settings.network, "--network"):
            self.own, self.size = _tried_out(make, spec, settings.network)
            self.size += spec.num_extras
            self.hidden_size = settings.hidden_size or _HIDDEN_AFTER_OWN
        else:
            self._add_layers(settings, last_layer)

        # Buffers, so that the statistics are saved and copied with the weights.
        mixes = spec.pixels and settings.network != "mlp"
        self.register_buffer("input_mean", torch.zeros(1, *spec.stack_shape))
        gain = torch.tensor(spec.input_scale or (1 / 255 if spec.pixels else 1.0))
        self.register_buffer(
            "input_gain", gain.repeat(spec.stack_shape) if self._normalizes else gain
        )
        self.register_buffer("input_mix", torch.eye(spec.stack_shape[0] if mixes else 0))
        self.register_buffer("calibrated", torch.tensor(False))
        self._whitens = mixes and self._centers

    def _add_layers(self, settings: NetworkSettings, last_layer: bool) -> None:
        if settings.network not in _ENCODERS:
            raise UsageError(f"--network must be {', '.join(_ENCODERS)} or FILE.py:NAME.")
        convolutions, width = _ENCODERS[settings.network]
        if convolutions and not self.spec.pixels:
            raise UsageError(
                f"--network {settings.network} needs images, but this game shows vectors. "
                "Use --network mlp."
            )
        self.hidden_size = settings.hidden_size or width
        self.convolutions, flat_size = _convolutions(self.spec.stack_shape, convolutions, settings)
        self.size = flat_size + self.spec.num_extras
        for _ in range((0 if convolutions else 1) + last_layer):
            self.dense.append(nn.Linear(self.size, self.hidden_size))
            if settings.layer_norm != "off":
                self.dense.append(nn.LayerNorm(self.hidden_size))
            self.dense.append(nn.ReLU(inplace=True))
            self.size = self.hidden_size
        for layer in self.modules():
            initialize_for_relu(layer, settings.init)

    def forward(self, frames: Tensor, extras: Tensor | None = None) -> Tensor:
        features = self._normalize(frames)
        if self.own is not None:
            features = self.own(features)
        elif features.ndim == 4:
            # Channels last, which is memory's own order in training, so that nothing is copied.
            features = self.convolutions(features).permute(0, 2, 3, 1).flatten(1)
        if self.spec.num_extras:
            if extras is None:
                raise ValueError(f"this network also needs extras [B, {self.spec.num_extras}]")
            features = torch.cat([features, extras], dim=1)
        return self.dense(features)

    def _normalize(self, frames: Tensor) -> Tensor:
        inputs = frames.to(self.input_gain.dtype, copy=True)
        if self._centers:
            inputs -= self.input_mean
        if self._whitens:
            return ((self.input_mix * self.input_gain) @ inputs.flatten(2)).view_as(inputs)
        inputs.mul_(self.input_gain)
        # Symlog, because a number that leaves its early range must not drown the others.
        return inputs.sign() * inputs.abs().log1p() if self._normalizes else inputs

    @property
    def needs_calibration(self) -> bool:
        return self._centers and not bool(self.calibrated)

    def calibrate(self, inputs: Inputs) -> None:
        """Centre the input on the mean screen of these inputs, and scale it to them.

        What moves is often a few dim pixels on a bright, still background. Without the
        background, and at a fitting scale, it is learned several times sooner.
        """
        screens = inputs.frames[:, -self.spec.screen_shape[0] :].float()
        mean = screens.mean(0)
        std = float((screens - mean).square().mean().sqrt())
        self.input_mean.copy_(torch.cat([mean] * self.spec.frame_stack))
        if self._normalizes:
            # Not the standard deviation, which would blow up a flag that is seldom set.
            ranges = screens.amax(0) - screens.amin(0)
            gains = torch.where(ranges > _JITTER * mean.abs() + 1e-30, 2 / ranges, 1.0)
            self.input_gain.copy_(gains.repeat(self.spec.frame_stack))
        elif std > 0:
            # A nearly still warm-up says too little.
            least = 4.0 if self.spec.pixels and not self.spec.input_scale else 1e-3
            self.input_gain.fill_(1 / max(_STDS_PER_UNIT * std, least))
            if self._whitens:
                self.input_mix.copy_(_whitening(inputs.frames, self.input_mean))
        self.calibrated.fill_(True)


def _tried_out(make: Callable[..., object], spec: GameSpec, name: str) -> tuple[nn.Module, int]:
    """The user's module, and how many features it gives."""
    shape = spec.stack_shape
    try:
        module = make(shape)
        if not isinstance(module, nn.Module):
            raise TypeError(f"it must return a torch.nn.Module, not {type(module).__name__}")
        with torch.no_grad():
            features = module.eval()(torch.zeros(2, *shape))
    except Exception as error:
        raise UsageError(
            f"--network {name} failed for the shape {shape}: {type(error).__name__}: {error}"
        ) from None
    if not (isinstance(features, Tensor) and features.ndim == 2 and len(features) == 2):
        found = list(features.shape) if isinstance(features, Tensor) else type(features).__name__
        raise UsageError(
            f"--network {name} must give features [B, F], but for {[2, *shape]} it gives {found}."
        )
    return module.train(), features.shape[1]


def initialize_for_relu(layer: nn.Module, init: str) -> None:
    """PyTorch's own start shrinks the signal in each layer, so that all screens look alike."""
    if init != "torch" and isinstance(layer, nn.Conv2d | nn.Linear):
        assert layer.bias is not None
        if init == "he":
            nn.init.kaiming_uniform_(layer.weight, nonlinearity="relu")
        elif init == "dopamine":
            bound = math.sqrt(math.sqrt(3) / layer.weight[0].numel())
            nn.init.uniform_(layer.weight, -bound, bound)  # of variance 1 / (sqrt(3) fan_in)
        else:
            nn.init.orthogonal_(layer.weight, gain=math.sqrt(2))
        nn.init.zeros_(layer.bias)


def _whitening(stacks: Tensor, mean: Tensor) -> Tensor:
    """A mix [C, C] that decorrelates the channels of stacks [N, C, H, W] and keeps their scale."""
    covariance = torch.zeros(stacks.shape[1], stacks.shape[1])
    for part in stacks.split(100):  # all at once, as floats, could be gigabytes
        pixels = (part - mean).transpose(0, 1).flatten(1)
        covariance += (pixels @ pixels.T).cpu()
    variances, directions = torch.linalg.eigh(covariance / covariance.diagonal().mean())
    return directions * variances.clamp(min=_LEAST_VARIANCE).rsqrt() @ directions.T


def _convolutions(
    shape: tuple[int, ...], layers: list[_Convolution], settings: NetworkSettings
) -> tuple[nn.Sequential, int]:
    """The convolutional layers for an input of `shape`, and the size of their output."""
    modules = nn.Sequential()
    channels, *sides = shape
    for layer in layers:
        if layer.same:
            rows, columns = (layer.kernel - 1 - (side - 1) % layer.stride for side in sides)
            top, left = rows // 2, columns // 2
            modules.append(nn.ZeroPad2d((left, columns - left, top, rows - top)))
            sides = [sides[0] + rows, sides[1] + columns]
        spans = [side + 2 * layer.padding - layer.kernel for side in sides]
        if min(spans) < 0:
            raise UsageError(
                f"a {shape[1]}x{shape[2]} screen is too small for --network "
                f"{settings.network}. Raise --resolution, or use --network small, grid or mlp."
            )
        # Rows and columns past the last whole stride would reach no output. A kernel that is
        # wider by as many takes them in, and has the same outputs.
        unseen = [max(0, span % layer.stride - layer.padding) for span in spans]
        height, width = (layer.kernel + each * settings.widen_kernels for each in unseen)
        modules.append(
            nn.Conv2d(channels, layer.channels, (height, width), layer.stride, layer.padding)
        )
        sides = [span // layer.stride + 1 for span in spans]
        channels = layer.channels
        if layer.residual:
            blocks = [_Residual(channels, layer.spectral) for _ in range(2)]
            modules.extend([nn.MaxPool2d(3, 2, 1), *blocks])
            sides = [(side + 1) // 2 for side in sides]
        if layer.pooled_again:
            modules.append(nn.MaxPool2d(3, 2, 1))
            sides = [(side + 1) // 2 for side in sides]
        if settings.layer_norm == "all":
            modules.append(nn.GroupNorm(1, channels))  # LayerNorm over a whole feature map
        modules.append(nn.ReLU(inplace=True))
    return modules, channels * math.prod(sides)


class _Residual(nn.Module):
    def __init__(self, channels: int, spectral: bool) -> None:
        super().__init__()
        self.first, self.second = (nn.Conv2d(channels, channels, 3, padding=1) for _ in range(2))
        for layer in (self.first, self.second) if spectral else ():
            nn.utils.parametrizations.spectral_norm(layer)

    def forward(self, features: Tensor) -> Tensor:
        return features + self.second(self.first(features.relu()).relu_())
