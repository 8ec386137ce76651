"""Random network distillation's two networks, and the running statistics that its bonus needs."""

import torch
from torch import Tensor, nn

from pixelplay import GameSpec
from pixelplay.scripts import encoders

_CLIP = 5  # standard deviations
# By the shortest side that they suit: each convolution's channels, kernel and stride, and the
# width of the dense layers. The first are the paper's.
_BY_SIDE = {
    64: ([(32, 8, 4), (64, 4, 2), (64, 3, 1)], 512),
    20: ([(16, 4, 2), (32, 3, 2), (32, 3, 2)], 128),
}
_WIDTH = 128  # for grids and vectors, which are read flat


class RunningMoments(nn.Module):
    """The mean and the variance of all the values that it has been shown."""

    count: Tensor
    mean: Tensor
    variance: Tensor

    def __init__(self, shape: tuple[int, ...] = ()) -> None:
        super().__init__()
        self.register_buffer("count", torch.tensor(0))
        self.register_buffer("mean", torch.zeros(shape))
        self.register_buffer("variance", torch.zeros(shape))

    def add(self, values: Tensor) -> None:
        """Values [N, *shape]."""
        self.count += len(values)
        share = len(values) / self.count
        mean = values.mean(0, dtype=self.mean.dtype)
        variance, offset = (values - mean).square_().mean(0), mean - self.mean
        self.variance.lerp_(variance + (1 - share) * offset.square(), share)
        self.mean.lerp_(mean, share)

    @property
    def std(self) -> Tensor:
        return self.variance.sqrt() + 1e-8


class Novelty(nn.Module):
    """A predictor learns a fixed random network's outputs, and errs most on unfamiliar screens."""

    def __init__(self, spec: GameSpec) -> None:
        super().__init__()
        self.spec, self.screens = spec, RunningMoments(spec.screen_shape)
        self.target = _network(spec.screen_shape, more_layers=0).requires_grad_(False)
        self.predictor = _network(spec.screen_shape, more_layers=2)

    def forward(self, frames: Tensor, _extras: Tensor | None = None) -> Tensor:
        """Stacks or screens [N, ...] -> the predictor's mean squared error [N] on the newest."""
        screens = frames[:, -self.spec.screen_shape[0] :] - self.screens.mean
        screens = screens.div_(self.screens.std).clamp_(-_CLIP, _CLIP)
        return (self.predictor(screens) - self.target(screens)).square().mean(1)


def _network(shape: tuple[int, ...], more_layers: int) -> nn.Sequential:
    side, layers = min(shape[1:], default=0), nn.Sequential()
    convolutions, width = next((v for least, v in _BY_SIDE.items() if side >= least), ([], _WIDTH))
    channels = shape[0]
    for outputs, kernel, stride in convolutions:
        layers.extend([nn.Conv2d(channels, outputs, kernel, stride), nn.LeakyReLU()])
        channels = outputs
    layers.append(nn.Flatten())
    size = layers(torch.zeros(1, *shape)).shape[1]
    if not convolutions:
        layers.extend([nn.Linear(size, width), nn.LeakyReLU()])
        size = width
    layers.append(nn.Linear(size, width))
    for _ in range(more_layers):
        layers.extend([nn.ReLU(), nn.Linear(width, width)])
    for layer in layers:
        encoders.initialize_for_relu(layer, "orthogonal")
    return layers
