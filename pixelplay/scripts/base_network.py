"""What every network has: an encoder, an optional LSTM, and the way from its heads to a choice.

Shapes: T is time, B the batch, A the actions and O the options.
"""

import itertools
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

from pixelplay import ILLEGAL, Choice, Inputs
from pixelplay._compute import lstm
from pixelplay.scripts import encoders, exploration

LONGEST_SPAN = 50  # steps, that an LSTM's units start by remembering for


class BaseNetwork(nn.Module):
    """An encoder and an optional LSTM. A subclass adds `heads`, and `choose_from` their outputs."""

    output_names: Sequence[str] = ()  # of what `heads` gives, for an ONNX file
    repeat_lengths: Tensor

    def __init__(
        self, encoder: encoders.Encoder, lstm_size: int = 0, repeats: Sequence[int] = ()
    ) -> None:
        """`repeats` are the frames that an action may be held for; a single N means 1 to N."""
        super().__init__()
        self.spec, self.encoder = encoder.spec, encoder
        self.size = lstm_size or encoder.size
        self.lstm = _lstm(encoder.size, lstm_size) if lstm_size else None
        lengths = range(1, repeats[0] + 1) if len(repeats) == 1 else sorted(set(repeats))
        self.register_buffer("repeat_lengths", torch.tensor(lengths).long(), persistent=False)

    def heads(self, features: Tensor) -> Any:
        """A tensor, or a tuple of them, for features [..., size]."""
        raise NotImplementedError

    def choose_from(
        self, outputs: Any, state: Any, epsilon: exploration.Epsilon, greedy: bool
    ) -> Choice:
        """From what `heads` gave. `state` is the one to pass on."""
        raise NotImplementedError

    def mask(self, outputs: Any, legal: Tensor) -> Any:
        """What `heads` gave, with ILLEGAL for the actions that are not `legal` [..., A]."""
        raise NotImplementedError

    def outputs(self, features: Tensor, extras: Tensor | None) -> Any:
        """`heads`, and the game's action mask if it has one. Extras are [..., num_extras]."""
        outputs = self.heads(features)
        return self.mask(outputs, self.spec.legal(extras)) if self.spec.masked else outputs

    def _legal_in(self, scores: Tensor) -> Tensor | None:
        return scores != ILLEGAL if self.spec.masked else None

    def values_from(self, outputs: Any) -> Tensor:
        """Q [B, A] or [B, O], or V [B], from what `heads` gave."""
        raise NotImplementedError

    def forward(
        self, frames: Tensor, extras: Tensor | None = None, memory: Tensor | None = None
    ) -> Any:
        """What `heads` gives and, with an LSTM, the next memory [B, 2, size] after it."""
        features, memory = self._remember(self.encoder(frames, extras), memory)
        outputs = self.outputs(features, extras)
        if memory is None:
            return outputs
        return *as_tuple(outputs), memory

    def choose(
        self, inputs: Inputs, state: Any, epsilon: exploration.Epsilon = 0.0, greedy: bool = False
    ) -> Choice:
        """Actions [B]. With probability `epsilon` ([] or [B]) one is uniformly random.

        `greedy` takes the most probable of whatever the network would otherwise sample.
        """
        features, state = self._remember(self.encoder(*inputs), state)
        return self.choose_from(self.outputs(features, inputs.extras), state, epsilon, greedy)

    def values(self, inputs: Inputs, state: Any = None) -> Tensor:
        return self.values_from(self.outputs(self.features(inputs, state), inputs.extras))

    def initial_state(self, count: int) -> Any:
        """What `choose` remembers at an episode's start: the LSTM's [B, 2, size], or None."""
        return None if self.lstm is None else self.lstm.bias_hh.new_zeros(count, 2, self.size)

    def restart(self, state: Any, ended: Tensor) -> Any:
        """`state`, forgotten for the environments whose episode has `ended` [B]."""
        return None if state is None else state * ~ended[:, None, None]

    def _remember(self, features: Tensor, state: Any) -> tuple[Tensor, Any]:
        if self.lstm is None:
            return features, state
        output, cell = self.lstm(features, None if state is None else state.unbind(1))
        return output, torch.stack([output, cell], dim=1)

    def features(self, inputs: Inputs, state: Any = None) -> Tensor:
        """[B, size], for one step from `state`."""
        return self._remember(self.encoder(*inputs), state)[0]

    def unroll(self, inputs: Inputs, state: Any, ended: Tensor) -> Tensor:
        """[T, B, size], from inputs [T * B], the first `state` and episode ends [T, B]."""
        encoded = self.encoder(*inputs).unflatten(0, ended.shape)
        return encoded if self.lstm is None else self._remember_episodes(encoded, state, ended)[0]

    def _remember_episodes(self, encoded: Tensor, state: Any, ended: Tensor) -> tuple[Tensor, Any]:
        """As `_remember_sequence`, with a restart after each step that has `ended` [T, B]."""
        lengths, outputs = [1] * len(ended), []
        # A subclass's `restart` may also change the memories that go on.
        if lstm.can_branch_on(ended) and type(self).restart is BaseNetwork.restart:
            lengths = _lengths_between_ends(ended)
        for features, ends in zip(encoded.split(lengths), ended.split(lengths), strict=True):
            output, state = self._remember_sequence(features, state)
            outputs.append(output)
            state = self.restart(state, ends[-1])
        return torch.cat(outputs), state

    def _remember_sequence(self, features: Tensor, state: Any) -> tuple[Tensor, Any]:
        """The outputs [T, B, size] and the last state, for features [T, B, ...] with no restart."""
        if (
            len(features) >= lstm.SHORTEST_FUSED
            and state is not None
            and type(self)._remember is BaseNetwork._remember
            and lstm.can_fuse(self.lstm)
        ):
            return lstm.fused(self.lstm, features, state)
        outputs = []
        for each in features:
            output, state = self._remember(each, state)
            outputs.append(output)
        return torch.stack(outputs), state

    def repeat_indices(self, repeats: Tensor) -> Tensor:
        """Where each of repeats [...] stands in `repeat_lengths`."""
        return torch.searchsorted(self.repeat_lengths, repeats)


def as_tuple(outputs: Any) -> tuple[Tensor, ...]:
    """What `heads` gave, of which a subclass may have added to the end."""
    return outputs if isinstance(outputs, tuple) else (outputs,)


def zero_layer(layer: nn.Module) -> None:
    for weights in layer.parameters():
        nn.init.zeros_(weights)


def _lengths_between_ends(ended: Tensor) -> list[int]:
    """Of the stretches that time falls into, if it is cut wherever any episode has ended [T, B]."""
    cuts = [step for step, any_ended in enumerate(ended[:-1].any(1).tolist(), 1) if any_ended]
    return [end - start for start, end in itertools.pairwise([0, *cuts, len(ended)])]


def _lstm(inputs: int, size: int) -> nn.LSTMCell:
    cell = nn.LSTMCell(inputs, size)
    chrono_start(cell, torch.empty(size).uniform_(1, LONGEST_SPAN).log())
    return cell


def chrono_start(cell: nn.LSTMCell, log_spans: Tensor) -> None:
    """Each unit remembers for its own span, of these logarithms [size] (Tallec and Ollivier 2018).

    PyTorch's forget gates start half shut, so a cue and its gradient would halve at every step.
    """
    size = cell.hidden_size
    cell.bias_ih.detach()[: 2 * size] = torch.cat([-log_spans, log_spans])  # input, forget
    cell.bias_hh.detach()[: 2 * size] = 0
