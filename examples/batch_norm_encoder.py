"""An encoder of your own: --network examples/batch_norm_encoder.py:make"""

import torch
from torch import nn


def make(shape: tuple[int, int, int]) -> nn.Module:
    """A module from floats [B, C, H, W] to features [B, 256]."""
    convolutions = nn.Sequential(
        nn.Conv2d(shape[0], 16, 4, stride=2),
        nn.BatchNorm2d(16),
        nn.ReLU(),
        nn.Conv2d(16, 32, 4, stride=2),
        nn.BatchNorm2d(32),
        nn.ReLU(),
        nn.Flatten(),
    )
    size = convolutions.eval()(torch.zeros(1, *shape)).shape[1]
    return nn.Sequential(convolutions, nn.Linear(size, 256), nn.LayerNorm(256), nn.ReLU())
