"""The first release's NumPy interface, as adapters over today's tensors. Nothing here is needed
to read the suite: it keeps older scripts and programs running, and opens their run folders.

`pixelplay`, `models`, `replay` and `train_dqn` look these names up here when asked for them.
"""

import contextlib
import threading
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from pixelplay import (
    Choice,
    Conv2d,
    Decision,
    Episode,
    GameSpec,
    Inputs,
    Linear,
    NetworkSettings,
    Observation,
    Step,
    TensorStep,
    to_device,
)
from pixelplay.scripts import (
    encoders,
    losses,
    models,
    monitors,
    replay,
    rollouts,
    shared_settings,
)
from pixelplay.scripts import exploration as exploring

ActorCriticSettings = shared_settings.ActorCriticSettings
MemorySettings = shared_settings.MemorySettings
QLearningSettings = shared_settings.QLearningSettings
RepeatSettings = shared_settings.RepeatSettings
CollapseWatch, TargetClock = monitors.CollapseWatch, monitors.TargetClock
exploration = exploring.epsilon_at

_CPU = torch.device("cpu")
_DRAWING = threading.RLock()


@contextlib.contextmanager
def _drawing_from(rng: np.random.Generator) -> Iterator[None]:
    """PyTorch's draws on the host follow `rng`, in whichever thread."""
    with _DRAWING, torch.random.fork_rng([]):
        torch.default_generator.manual_seed(int(rng.integers(2**62)))
        yield


def _tensor(array: Any) -> Any:
    return None if array is None else torch.as_tensor(array)


def _array(tensor: Tensor | None) -> Any:
    return None if tensor is None else tensor.numpy()


def _inputs(observation: Any, device: torch.device) -> Inputs:
    stack, extras = (to_device(part, device) for part in observation)
    return Inputs(stack, extras.float())


def _step(step: Step, device: torch.device) -> TensorStep:
    # Only who ended, and how, matters here. A step made by hand may list no episodes.
    ends = np.where(step.terminal, "terminated", "truncated")
    ended = [Episode(env, 0, 0, 0, ends[env]) for env in np.flatnonzero(step.ended).tolist()]
    return TensorStep.of(step._replace(episodes=ended), device)


# Networks


@dataclass(kw_only=True)
class Architecture:
    """All that is needed to build a network again. Its fields are named as the settings are."""

    kind: str = "q"
    network: str = "nature"
    hidden_size: int | None = None
    layer_norm: str = "off"
    center_input: bool = False
    widen_kernels: bool = False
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


def plain_network(spec: GameSpec, architecture: Architecture) -> nn.Module:
    """Today's network for the weights that were saved with this architecture."""
    kinds = {
        "q": models.DeepQNetwork,
        "actor-critic": models.ActorCriticNetwork,
        "option-critic": models.OptionCriticNetwork,
    }
    encoder = encoders.Encoder(spec, architecture)  # type: ignore[arg-type]
    return kinds[architecture.kind](encoder, **_keywords(architecture, architecture.kind))


def _keywords(shape: Architecture, kind: str) -> dict[str, Any]:
    common = {"lstm_size": shape.lstm_size if shape.lstm else 0, "repeats": shape.repeats}
    of_each: dict[str, dict[str, Any]] = {
        "": common,
        "q": common | {"dueling": shape.dueling, "dueling_size": shape.dueling_size},
        "actor-critic": {
            **common,
            "centered": shape.center_policy_gradient,
            "binomial_bias": shape.binomial_bias if shape.binomial_repeats else None,
            "binomial_per_action": shape.binomial_per_action,
            "repeat_gradient": shape.repeat_gradient,
        },
        "option-critic": {
            "num_options": shape.num_options,
            "option_epsilon": shape.option_epsilon,
            "centered": shape.center_policy_gradient,
            "shared_heads": shape.shared_heads,
            "own_head_scale": shape.own_head_scale,
        },
    }
    return of_each[kind]


class Encoder(encoders.Encoder):
    def __init__(self, spec: GameSpec, architecture: Any) -> None:
        super().__init__(spec, architecture)
        kinds: dict[type, Any] = {nn.Conv2d: Conv2d, nn.Linear: Linear}
        for layer in self.modules():  # as programs that look for these layers expect
            layer.__class__ = kinds.get(type(layer), type(layer))

    def forward(self, observation: Any, shifts: Any = None) -> Tensor:
        frames, extras = _inputs(observation, self.input_mean.device)
        if shifts is not None:
            frames = replay.roll(frames, to_device(shifts, frames.device), self.input_mean)
        return super().forward(frames, extras)

    def calibrate(self, observations: Any) -> None:
        super().calibrate(_inputs(observations, self.input_mean.device))


class OptionState(NamedTuple):
    options: np.ndarray  # [B] each environment's option, or -1 before its first
    switched: np.ndarray | None = None


class Network(models.BaseNetwork):
    """The base class calls `encoder(*inputs)`, so it is given the one observation in a list."""

    _kind = ""

    def __init__(self, spec: GameSpec, architecture: Architecture) -> None:
        super().__init__(Encoder(spec, architecture), **_keywords(architecture, self._kind))
        self.architecture, self.repeat_choices = architecture, self.repeat_lengths.numpy().copy()

    def repeat_index(self, repeats: Any) -> np.ndarray:
        return np.searchsorted(self.repeat_choices, repeats)

    def restart(self, state: Any, ended: Any) -> Any:
        if isinstance(state, OptionState):
            return OptionState(np.where(ended, -1, state.options))
        return super().restart(state, to_device(ended, self.repeat_lengths.device))

    def features(self, observation: Any, state: Any = None) -> Tensor:
        return super().features([observation], state)  # type: ignore[arg-type]

    def unroll(self, observations: Any, state: Any, ended: Any) -> Tensor:
        return super().unroll([observations], state, ended)  # type: ignore[arg-type]

    def choose(self, inputs: Any, state: Any, epsilon: Any = 0.0, greedy: bool = False) -> Choice:
        if isinstance(state, OptionState):
            state = models.RunningOptions(*map(_tensor, state))
        features, state = self._remember(self.encoder(inputs), state)
        return self.choose_from(self._masked_heads(features, inputs), state, epsilon, greedy)

    def values(self, inputs: Any, state: Any = None) -> Tensor:
        return self.values_from(self._masked_heads(self.features(inputs, state), inputs))

    def _masked_heads(self, features: Tensor, observation: Any) -> Any:
        return self.outputs(features, to_device(observation[1], features.device))

    def perceive(self, observation: Any, memory: Any) -> tuple[tuple[Tensor, ...], Any]:
        features, memory = self._remember(self.encoder(observation), memory)
        outputs = self._masked_heads(features, observation)
        return outputs if isinstance(outputs, tuple) else (outputs,), memory

    @torch.no_grad()
    def act(
        self,
        observation: Observation,
        state: Any,
        rng: np.random.Generator,
        epsilon: float | np.ndarray = 0.0,
        greedy: bool = False,
    ) -> Decision:
        was_training = self.training
        outputs, memory = self.eval().perceive(observation, state if self.lstm else None)
        self.train(was_training)
        on_host = tuple(output.cpu() for output in outputs)
        if has_options := isinstance(state, OptionState):
            memory = models.RunningOptions(*map(_tensor, state))
        with _drawing_from(rng), self._repeats_on_host():
            heads = on_host[0] if len(on_host) == 1 else on_host
            choice = self.choose_from(heads, memory, _tensor(epsilon), greedy)
        details = {name: _array(value) for name, value in (choice.details or {}).items()}
        state = OptionState(details["options"].copy()) if has_options else memory
        actions, repeats = choice.arrays()
        return Decision(actions, _array(choice.values), state, repeats, **details)

    @contextlib.contextmanager
    def _repeats_on_host(self) -> Iterator[None]:
        lengths, self.repeat_lengths = self.repeat_lengths, torch.from_numpy(self.repeat_choices)
        try:
            yield
        finally:
            self.repeat_lengths = lengths


class QNetwork(Network, models.DeepQNetwork):
    _kind = "q"

    def __init__(self, spec: GameSpec, architecture: Architecture) -> None:
        super().__init__(spec, architecture)
        repeats = self.repeat_choices
        self.actions = np.arange(spec.num_actions).repeat(max(1, len(repeats)))
        self.repeats = np.tile(repeats, spec.num_actions) if len(repeats) else None

    def q(self, features: Tensor) -> Tensor:
        return super().heads(features)

    def heads(self, features: Tensor) -> Tensor:
        return self.q(features)  # which a subclass may have replaced

    def forward(self, observation: Any, state: Any = None, shifts: Any = None) -> Tensor:
        features, _ = self._remember(self.encoder(observation, shifts), state)
        return self._masked_heads(features, observation)

    def outputs_of(self, decision: Decision) -> np.ndarray:
        if self.repeats is None:
            return decision.actions
        return decision.actions * len(self.repeat_choices) + self.repeat_index(decision.repeats)


class ActorCritic(Network, models.ActorCriticNetwork):
    _kind = "actor-critic"

    def value(self, observation: Observation, state: Any = None) -> Tensor:
        return self.values(observation, state)


class OptionCritic(Network, models.OptionCriticNetwork):
    _kind = "option-critic"

    def initial_state(self, count: int) -> Any:
        return OptionState(np.full(count, -1))


# The replay


class Transitions(NamedTuple):
    observations: Observation
    actions: np.ndarray  # [B]
    returns: np.ndarray  # [B] the discounted rewards of up to n steps
    discounts: np.ndarray  # [B] gamma ** steps, or 0 if the return has ended
    next_observations: Observation  # the state to bootstrap from
    slots: np.ndarray  # [B] for `update_priorities`
    weights: np.ndarray | None = None  # [B] importance weights, at most 1

    def take(self, rows: slice) -> "Transitions":
        return Transitions(*(_take(field, rows) for field in self))


def _take(field: Any, rows: slice) -> Any:
    if isinstance(field, Observation):
        return field.take(rows)
    return None if field is None else field[rows]


class Replay:
    """It stays on the host, whatever `device` is."""

    def __init__(
        self,
        spec: GameSpec,
        capacity: int,
        num_envs: int,
        n_step: int = 1,
        gamma: float | np.ndarray = 0.99,
        *,
        device: torch.device | None = None,
        **priorities: float,
    ) -> None:
        self._buffer = replay.ReplayBuffer(
            spec, capacity, num_envs, _CPU, longest_n=n_step, **priorities
        )
        self._buffer.allocate()
        self._n_step, self._gamma = n_step, torch.as_tensor(gamma).squeeze()
        self.held_out: Observation | None = None

    ring_size = property(lambda self: self._buffer.ring_size)
    slots_written = property(lambda self: self._buffer.slots_written)
    transitions_added = property(lambda self: self._buffer.transitions_added)
    nbytes = property(lambda self: self._buffer.nbytes)

    def can_sample(self) -> bool:
        return self._buffer.can_sample()

    def read_slots(self, first: int, end: int) -> dict[str, np.ndarray]:
        return self._buffer.read_slots(first, end)

    def write_slots(self, first: int, columns: dict[str, np.ndarray]) -> None:
        self._buffer.write_slots(first, columns)

    def state_dict(self) -> dict[str, Any]:
        state = self._buffer.state_dict()
        return {name: _array(v) if isinstance(v, Tensor) else v for name, v in state.items()}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._buffer.load_state_dict(state)

    def begin(self, observation: Observation) -> None:
        self._buffer.begin(_inputs(observation, _CPU))

    def add(self, actions: np.ndarray, step: Step) -> None:
        self._buffer.add(_tensor(actions), _step(step, _CPU))

    def sample(self, count: int, rng: np.random.Generator) -> Transitions:
        return self._sample(count, rng, 0.0)._replace(weights=None)

    def sample_observations(self, count: int, rng: np.random.Generator) -> Observation:
        with self._drawing_from(rng):
            return Observation(*map(_array, self._buffer.sample_inputs(count)))

    def _drawing_from(self, rng: np.random.Generator) -> contextlib.AbstractContextManager[None]:
        if not self._buffer.can_sample():
            raise ValueError("the replay holds no finished transition yet")
        return _drawing_from(rng)

    def _sample(self, count: int, rng: np.random.Generator, beta: float) -> Transitions:
        with self._drawing_from(rng):
            batch = self._buffer.sample(count, self._n_step, self._gamma, beta)
        first = self._buffer.window[0]
        return Transitions(
            observations=Observation(*map(_array, batch.inputs)),
            actions=_array(batch.actions),
            returns=_array(batch.returns),
            discounts=_array(batch.discounts),
            next_observations=Observation(*map(_array, batch.next_inputs)),
            slots=first + (_array(batch.rows) - first) % self._buffer.ring_size,
            weights=_array(batch.weights),
        )


class PrioritizedReplay(Replay):
    def __init__(
        self,
        spec: GameSpec,
        capacity: int,
        num_envs: int,
        n_step: int = 1,
        gamma: float | np.ndarray = 0.99,
        exponent: float = 0.6,
        offset: float = 0.01,
        *,
        device: torch.device | None = None,
    ) -> None:
        priorities: Any = {"priority_exponent": exponent, "priority_offset": offset}
        super().__init__(spec, capacity, num_envs, n_step, gamma, **priorities)

    def sample(self, count: int, rng: np.random.Generator, beta: float = 0.0) -> Transitions:
        return self._sample(count, rng, beta)

    def update_priorities(self, slots: np.ndarray, td_errors: np.ndarray) -> None:
        if (kept := slots >= self._buffer.window[0]).any():
            rows = slots[kept] % self._buffer.ring_size
            self._buffer.update_priorities(_tensor(rows), _tensor(td_errors[kept]))


def dqn_loss(
    network: Network,
    batch: Transitions,
    next_q: torch.Tensor,
    settings: Any,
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


# Rollouts, exploring and counting


class Rollout:
    def __init__(self, first_state: Any, device: torch.device) -> None:
        self.first_state, self._device = first_state, device
        self.observations: list[Observation] = []
        self.decisions: list[Decision] = []
        self.steps: list[Step] = []

    def __len__(self) -> int:
        return len(self.steps)

    def add(self, observation: Observation, decision: Decision, step: Step) -> None:
        self.observations.append(observation)
        self.decisions.append(decision)
        self.steps.append(step)

    def array(self, name: str) -> np.ndarray:
        """A field of the steps or of the decisions, as [T, B]."""
        records = self.steps if name in Step._fields else self.decisions
        return np.stack([getattr(record, name) for record in records])

    def tensor(self, name: str) -> Tensor:
        return to_device(self.array(name), self._device)

    def observation_batch(self) -> Observation:
        return Observation.concatenate(self.observations)

    def discounts(self, gamma: float | np.ndarray) -> Tensor:
        """[T, B]: gamma ([] or [T, B]), or 0 where the return ends."""
        return to_device((gamma * ~self.array("terminal")).astype(np.float32), self._device)

    def edges(self) -> np.ndarray:
        """[T, B]: the steps whose next state is not in the rollout, and is not terminal.

        Those are the last steps, and the ones cut by a time limit.
        """
        leaves = self.array("ended")
        leaves[-1] = True
        return leaves & ~self.array("terminal")

    def arrivals(self, mask: np.ndarray) -> Observation:
        """Where the steps in `mask` [T, B] led, time first."""
        taken = [step.arrived.take(row) for step, row in zip(self.steps, mask, strict=True)]
        return Observation.concatenate(taken)

    def next_values(
        self, value: Callable[[Observation, Any], Tensor], everywhere: bool = False
    ) -> Tensor:
        """Observations stay on the host, for `value` to move."""
        rollout = rollouts.Rollout(self.first_state)
        for observation, made, step in zip(
            self.observations, self.decisions, self.steps, strict=True
        ):
            memory = None if made.state is None else made.state.cpu()
            choice = Choice(_tensor(made.actions), _tensor(made.values), memory)
            rollout.add(_inputs(observation, _CPU), choice, _step(step, _CPU))

        def on_arrays(inputs: Inputs, memory: Any) -> Tensor:
            memory = None if memory is None else memory.to(self._device)
            return value(Observation(*map(_array, inputs)), memory).cpu()

        return rollout.next_values(on_arrays, everywhere).to(self._device)


class Explorer:
    def __init__(
        self, num_envs: int, longest_hold: int, rng: np.random.Generator, hold_after: int = 0
    ) -> None:
        self._explorer = exploring.EzGreedy(num_envs, longest_hold, hold_after, _CPU)
        self._rng = rng

    def act(self, act: Callable[[float | np.ndarray], Decision], epsilon: float) -> Decision:
        made: list[Decision] = []

        def choose(chances: Any) -> Choice:
            made.append(act(_array(chances) if isinstance(chances, Tensor) else chances))
            actions, values, _, repeats, *_ = made[0]
            return Choice(_tensor(actions), _tensor(values), None, _tensor(repeats))

        with _drawing_from(self._rng):
            actions, repeats = self._explorer.choose(choose, epsilon).arrays()
        return made[0]._replace(actions=actions, repeats=repeats)

    def saw(self, rewards: np.ndarray) -> None:
        self._explorer.saw(_tensor(rewards))


class EpisodeValues(monitors.EpisodeValues):
    def __init__(self, count: int) -> None:
        super().__init__(count, _CPU)

    def add(self, values: Any) -> None:
        super().add(_tensor(values).float())


class OptionUse(monitors.OptionUse):
    def __init__(self, count: int, num_options: int) -> None:
        super().__init__(count, num_options, _CPU)

    def add(self, options: Any, switched: Any) -> None:
        super().add(_tensor(options), _tensor(switched))

    def shares(self, options: Any) -> dict[str, Any]:
        return {name: float(share) for name, share in super().shares(_tensor(options)).items()}
