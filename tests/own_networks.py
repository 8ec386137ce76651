"""Encoders as users write them, used as `--network own_networks.py:NAME`."""

import math

from torch import nn


def noisy(shape):
    class Local(nn.Module):  # which plain pickling could not send to a worker
        def __init__(self):
            super().__init__()
            self.linear, self.norm = nn.Linear(math.prod(shape), 16), nn.BatchNorm1d(16)
            self.dropout, self.activation = nn.Dropout(0.5), lambda x: x.tanh()

        def forward(self, inputs):
            return self.activation(self.dropout(self.norm(self.linear(inputs.flatten(1)))))

    return Local()


class Telling(nn.Module):
    """Adds a line to the file `modes` at each pass: its batch, and whether it is in training."""

    def __init__(self, shape):
        super().__init__()
        self.linear = nn.Linear(math.prod(shape), 16)

    def forward(self, inputs):
        with open("modes", "a") as file:
            print(len(inputs), self.training, file=file)
        return self.linear(inputs.flatten(1))


def not_flat(shape):
    return nn.Identity()


def not_a_module(shape):
    return 42


def wrong_size(shape):
    return nn.Linear(5, 5)


class Viewed(nn.Module):
    """As tutorials have it, and with a layer that PyTorch refuses to pickle."""

    def __init__(self, shape):
        super().__init__()
        self.convolution = nn.Conv2d(shape[0], 16, 4, 2)
        self.linear = nn.utils.parametrizations.spectral_norm(nn.Linear(400, 16))

    def forward(self, inputs):
        return self.linear(self.convolution(inputs).view(len(inputs), -1))
