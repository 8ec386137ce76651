"""Experience replay, as tensors: a ring that holds each screen once, n-step returns, priorities.

The ring is a log of slots, numbered from 0 for ever. A slot holds one screen, the action and
reward that led to it, and the number of the slot before it in its episode. Stacks follow those
links back, and returns and sequences follow them forward, so environments interleave freely and
nothing reads across an episode's end. An episode's last screen has a slot like any other, which
lets a time limit be bootstrapped. A written slot never changes, so a checkpoint adds only new ones.

Sampling a batch and updating its priorities have fixed shapes and read nothing back, so they can
be part of a CUDA graph. Shapes: T is time, and B the batch or the environments.
"""

import math
from collections import deque
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from pixelplay import (
    GameSpec,
    Inputs,
    Observation,
    TensorStep,
    has_room,
    require_memory,
    upload,
    warn,
)
from pixelplay.scripts.stored_memories import StoredMemories
from pixelplay.scripts.sum_tree import SumTree


class Batch(NamedTuple):
    inputs: Inputs
    actions: Tensor  # [B]
    returns: Tensor  # [B] the discounted rewards of up to n steps
    discounts: Tensor  # [B] gamma ** steps, or 0 if the return has ended
    next_inputs: Inputs  # the state to bootstrap from
    weights: Tensor  # [B] importance weights, at most 1
    rows: Tensor  # [B] for `update_priorities`


class Sequences(NamedTuple):
    """Past an episode's end, a sequence repeats its last state and action, with no reward."""

    inputs: Inputs  # [T + 1, B, ...]: step t leads from state t to state t + 1
    actions: Tensor  # [T, B]
    rewards: Tensor  # [T, B]
    terminal: Tensor  # [T, B] the return ends with this step
    mask: Tensor  # [T, B] the step was played
    weights: Tensor  # [B] importance weights, at most 1
    rows: Tensor  # [B] for `update_priorities`
    burn_in: Inputs  # [burn_in, B, ...]: the states before the first
    burn_in_mask: Tensor  # [burn_in, B] false before the episode's start
    memory: Tensor | None  # [B, *memory_shape] the agent's before the burn-in, if that is stored


class ReplayBuffer:
    """The newest `capacity` slots, sampled in proportion to (|TD error| + offset) ** exponent.

    New slots get the highest priority yet. With no `priority_exponent`, samples are uniform.
    """

    def __init__(
        self,
        spec: GameSpec,
        capacity: int,
        num_envs: int,
        device: torch.device,
        *,
        longest_n: int = 1,
        priority_exponent: float | None = None,
        priority_offset: float = 0.01,
        period: int = 1,
        burn_in: int = 0,
        memory_shape: tuple[int, ...] | None = None,
    ) -> None:
        """It takes and gives tensors on `device`, and lives there too if there is room.

        A sample looks up to `longest_n` steps ahead. It starts with an episode, or a multiple of
        `period` steps into one. A sequence comes with the `burn_in` states before it.
        """
        self._spec, self._capacity, self._device = spec, capacity, device
        self._exponent, self._offset = priority_exponent, priority_offset
        self._longest_n, self._burn_in, self._memory_shape = longest_n, burn_in, memory_shape
        # A step writes at most two slots an environment. The margin holds the older screens
        # of the oldest stacks and burn-ins.
        self.ring_size = capacity + 2 * num_envs * (spec.frame_stack + burn_in)
        self._layout = {
            "screens": (
                spec.screen_shape,
                torch.uint8 if spec.dtype is np.uint8 else torch.float32,
            ),
            "extras": ((spec.num_extras,), torch.float32),
            "previous": ((), torch.int64),  # an episode's first slot points at itself
            "actions": ((), torch.int32),
            "rewards": ((), torch.float32),
            "terminal": ((), torch.bool),
        }
        self._memories, self.nbytes = None, 0
        if period > 1 or memory_shape:
            self._memories = StoredMemories(self.ring_size, num_envs, period, burn_in)
            self._layout["memory_rows"] = ((), torch.int64)
            self.nbytes = 4 * self._memories.size * math.prod(memory_shape or (0,))
        slot_bytes = sum(math.prod(shape) * kind.itemsize for shape, kind in self._layout.values())
        self.nbytes += (slot_bytes + 16) * self.ring_size  # with a link forward and a priority
        self._ring: dict[str, Tensor] = {}
        self.slots_written = self.transitions_added = 0
        self.held_out: Observation | None = None  # states set aside, and saved with the replay
        # `slots_written` before each of the last n steps: older slots have their whole return.
        self._marks = deque([0], maxlen=longest_n)
        self.window = 0, 0  # the slots that may be sampled: from the first up to the second

    def allocate(self) -> None:
        """Put off until a run starts, so that loading an agent needs no room for its replay."""
        if self._ring:
            return
        self._home = home = self._device
        if home.type == "cuda" and not has_room(home, self.nbytes):
            warn(f"a replay of {self.nbytes / 1e9:.1f} GB stays on the host, which is slower.")
            self._home = home = torch.device("cpu")
        if home.type != "cuda":
            require_memory(self.nbytes, f"--replay-size {self._capacity}")
        self._ring = {
            # Left empty, the screens take the host's memory only as they are written.
            name: (torch.empty if name == "screens" else torch.zeros)(
                self.ring_size, *shape, dtype=kind, device=home
            )
            for name, (shape, kind) in self._layout.items()
        }
        self._next = torch.arange(self.ring_size, device=home)  # of rows; a last one is its own
        self._priorities = SumTree(self.ring_size, home)  # 0 where nothing may be sampled
        self._highest = self._priorities.values.new_ones(())
        self._reward_unit = torch.ones((), device=home)
        if self._memories:
            self._memories.allocate(self._memory_shape or (0,), home)

    def tensors(self) -> list[Tensor]:
        """Everything that an update changes."""
        self.allocate()
        return [self._priorities.values, self._priorities.block_sums, self._highest]

    # Writing

    def begin(self, inputs: Inputs) -> None:
        """Start an episode in every environment. Those in progress end as if cut by time."""
        self.allocate()
        self._heads = self._append(inputs)  # each environment's newest slot
        if self._memories:
            self._memories.begin()
        self._move_window()

    def add(self, actions: Tensor, step: TensorStep, memory: Tensor | None = None) -> None:
        """Record one step of every environment, and the agent's `memory` after it."""
        if (None if memory is None else memory.shape[1:]) != self._memory_shape:
            raise ValueError(f"the memory must fit the replay's memory_shape, {self._memory_shape}")
        ended = [episode.env for episode in step.episodes]
        self._marks.append(self.slots_written)
        # Rewards are kept as the game gave them, and are sampled in the newest unit.
        self._reward_unit.fill_(step.reward_unit)
        rewards = step.rewards * step.reward_unit
        arrival = {"actions": actions, "rewards": rewards, "terminal": step.terminal}
        if self._memories:
            arrival["memory_rows"] = self._memories.add(memory, ended)
        slots = self._append(step.arrived, previous=self._heads, **arrival)
        self._next.index_copy_(0, self._heads % self.ring_size, slots % self.ring_size)
        self._heads = slots
        if ended:
            where = upload(torch.tensor(ended), self._device)
            self._heads[where.to(self._home)] = self._append(step.inputs.take(where))
        self.transitions_added += len(actions)
        self._move_window()

    def _append(self, inputs: Inputs, **arrival: Tensor) -> Tensor:
        first, self.slots_written = self.slots_written, self.slots_written + len(inputs.frames)
        slots = torch.arange(first, self.slots_written, device=self._home)
        screens = inputs.frames[:, -self._spec.screen_shape[0] :]
        values = {"screens": screens, "extras": inputs.extras, "previous": slots} | arrival
        spans = self._spans(first, self.slots_written)
        for name, column in self._ring.items():
            if name not in values:
                for rows in spans:
                    column[rows] = 0
            elif len(spans) == 1:
                column[spans[0]] = values[name]
            else:
                column[spans[0]], column[spans[1]] = values[name].tensor_split([-spans[1].stop])
        for rows in spans:
            torch.arange(rows.start, rows.stop, out=self._next[rows])
        return slots

    def _rows(self, first: int, end: int) -> Tensor:
        return torch.arange(first, max(first, end), device=self._home) % self.ring_size

    def _spans(self, first: int, end: int) -> list[slice]:
        """`_rows` as at most two slices, which are many times faster to read and write."""
        row, size = first % self.ring_size, self.ring_size
        spans = slice(row, min(row + end - first, size)), slice(0, row + end - first - size)
        return [rows for rows in spans if rows.start < rows.stop]

    def _move_window(self) -> None:
        old_first, old_end = self.window
        first = max(0, self.slots_written - self._capacity)
        self.window = first, max(first, self._marks[0])
        for leaving in self._spans(old_first, min(first, old_end)):
            self._priorities.set_span(leaving, 0)
        for entering in self._spans(max(first, old_end), self.window[1]):
            rows = torch.arange(entering.start, entering.stop, device=self._home)
            is_start = self._next[entering] != rows  # a last screen has no action
            if self._memories:
                is_first = self._ring["previous"][entering] % self.ring_size == rows
                is_start &= is_first | (self._ring["memory_rows"][entering] > 0)
            self._priorities.set_span(entering, self._highest * is_start)

    # Sampling

    def can_sample(self) -> bool:
        """This reads a number back, so ask only until it is true."""
        return bool(self._ring) and bool(self._priorities.block_sums.sum() > 0)

    def sample(
        self,
        count: int,
        n: float | Tensor,
        gamma: float | Tensor,
        beta: float | Tensor = 0.0,
    ) -> Batch:
        """Transitions with returns of `n` steps, at most `longest_n`. Each call may have its own.

        `gamma` is one discount [], or one for each action [A] where actions differ in length.
        With priorities, one sample comes from each of `count` equal slices of their total, and the
        weights are probability ** -beta, over the batch's largest.
        """
        if not isinstance(n, Tensor) and not 1 <= n <= self._longest_n:
            raise ValueError(f"n must be from 1 to longest_n, {self._longest_n}, not {n}")
        n, gamma = self._at_home(n), self._at_home(gamma)
        rows, weights = self._sample_rows(count, beta)
        path = self._forward(rows, self._longest_n)
        starts, arrivals = path[:-1], path[1:]  # [longest_n, B]
        actions, terminal = self._ring["actions"][arrivals].long(), self._ring["terminal"][arrivals]
        within_n = torch.arange(1, self._longest_n + 1, device=self._home)[:, None] <= n
        # A lost life ends the return, though the episode's links go on.
        counted = within_n & (arrivals != starts) & (terminal.cumsum(0) == terminal)
        gammas = gamma[actions] if gamma.ndim else gamma
        discounts = torch.where(counted, gammas * ~terminal, 1).cumprod(0).float()
        rewards = self._ring["rewards"][arrivals] * counted / self._reward_unit
        returns = rewards[0] + (discounts[:-1] * rewards[1:]).sum(0)
        last = arrivals.gather(0, counted.sum(0, keepdim=True).clamp(min=1) - 1)[0]

        both = self._inputs(torch.cat([rows, last]))
        numbers = (part.to(self._device) for part in (actions[0], returns, discounts[-1], weights))
        taken, returns, discounts, weights = numbers
        inputs, next_inputs = both.take(slice(count)), both.take(slice(count, None))
        return Batch(inputs, taken, returns, discounts, next_inputs, weights, rows)

    def sample_sequences(self, count: int, length: int, beta: float | Tensor = 0.0) -> Sequences:
        """`length` consecutive steps of one episode each, at most `longest_n`, drawn as above.

        A sequence has one priority. It goes on through a lost life, which is `terminal`.
        """
        if not 1 <= length <= self._longest_n:
            raise ValueError(f"length must be from 1 to longest_n, {self._longest_n}, not {length}")
        rows, weights = self._sample_rows(count, beta)
        path, before = self._forward(rows, length), self._backward(rows, self._burn_in)
        arrivals, mask = path[1:], path[1:] != path[:-1]
        states = torch.cat([before[:-1], path])
        frames, extras = (p.unflatten(0, states.shape) for p in self._inputs(states.flatten()))
        memory = None
        if self._memories and self._memory_shape:
            memory = self._memories.table[self._ring["memory_rows"][rows]].to(self._device)
        return Sequences(
            inputs=Inputs(frames[self._burn_in :], extras[self._burn_in :]),
            actions=self._ring["actions"][arrivals].long().to(self._device),
            rewards=(self._ring["rewards"][arrivals] * mask / self._reward_unit).to(self._device),
            terminal=(self._ring["terminal"][arrivals] & mask).to(self._device),
            mask=mask.to(self._device),
            weights=weights.to(self._device),
            rows=rows,
            burn_in=Inputs(frames[: self._burn_in], extras[: self._burn_in]),
            burn_in_mask=(before[:-1] != before[1:]).to(self._device),
            memory=memory,
        )

    def sample_inputs(self, count: int) -> Inputs:
        """Uniformly sampled states, whatever the priorities."""
        rows = self._priorities.values.nonzero()[:, 0]
        return self._inputs(rows[torch.randint(len(rows), (count,), device=self._home)])

    def _at_home(self, number: float | Tensor) -> Tensor:
        if isinstance(number, Tensor):
            return number.to(self._home)
        return torch.full((), number, device=self._home)  # a graph cannot copy one from the host

    def _sample_rows(self, count: int, beta: float | Tensor) -> tuple[Tensor, Tensor]:
        """Rows [B] and their importance weights [B]."""
        fractions = torch.rand(count, dtype=self._highest.dtype, device=self._home)
        if self._exponent is not None:
            fractions = (fractions + torch.arange(count, device=self._home)) / count
        rows = self._priorities.find(fractions)
        priorities = self._priorities.values[rows]
        return rows, ((priorities.min() / priorities) ** self._at_home(beta)).float()

    def _forward(self, rows: Tensor, steps: int) -> Tensor:
        """[1 + steps, B]: these rows and those after them. An episode's last is repeated."""
        path = [rows]
        for _ in range(steps):
            path.append(self._next[path[-1]])
        return torch.stack(path)

    def _backward(self, rows: Tensor, steps: int) -> Tensor:
        """[steps + 1, B]: the rows before these, and these. An episode's first is repeated."""
        path = [rows]
        for _ in range(steps):
            path.append(self._ring["previous"][path[-1]] % self.ring_size)
        return torch.stack(path[::-1])

    def _inputs(self, rows: Tensor) -> Inputs:
        stacks = self._backward(rows, self._spec.frame_stack - 1).T.contiguous()
        screens = self._ring["screens"].index_select(0, stacks.flatten())
        if self._spec.zero_padded:  # an episode's first slot is its own previous one
            is_real = functional.pad(stacks[:, :-1] != stacks[:, 1:], (0, 1), value=True)
            screens *= is_real.view(-1, 1, 1, 1)
        frames = screens.view(-1, *self._spec.stack_shape)
        return Inputs(frames.to(self._device), self._ring["extras"][rows].to(self._device))

    def update_priorities(self, rows: Tensor, td_errors: Tensor) -> None:
        """For a batch that was sampled since the last `add`. Without priorities it does nothing."""
        if self._exponent is None:
            return
        priorities = (td_errors.detach().to(self._highest).abs() + self._offset) ** self._exponent
        priorities = torch.where(priorities.isfinite(), priorities, self._priorities.values[rows])
        self._priorities.set(rows, priorities)
        self._highest.copy_(torch.maximum(self._highest, priorities.max()))

    # Checkpoints

    def read_slots(self, first: int, end: int) -> dict[str, np.ndarray]:
        """A copy of the slots from `first` up to `end`."""
        rows = self._rows(first, end)
        saved = {
            name: each.index_select(0, rows).cpu().numpy() for name, each in self._ring.items()
        }
        if self._memories:
            saved["memories"] = self._memories.read(saved["memory_rows"])
        return saved

    def write_slots(self, first: int, columns: dict[str, np.ndarray]) -> None:
        """Put back what `read_slots` gave, oldest first, before `load_state_dict`."""
        self.allocate()
        rows = self._rows(first, first + len(columns["previous"]))
        for name, column in self._ring.items():
            column.index_copy_(0, rows, torch.from_numpy(columns[name]).to(column))
        if self._memories:
            self._memories.write(columns["memory_rows"], columns["memories"])

    def state_dict(self) -> dict[str, Any]:
        self.allocate()
        state = {
            "slots_written": self.slots_written,
            "transitions_added": self.transitions_added,
            "reward_unit": float(self._reward_unit),
        }
        if self._memories:
            state["memories_written"] = self._memories.written
        if self._exponent is None:
            return state
        priorities = self._priorities.values[self._rows(*self.window)]
        return state | {"priorities": priorities, "highest": float(self._highest)}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """Episodes in progress end here, so `begin` must follow."""
        self.allocate()
        self.slots_written = end = state["slots_written"]
        self.transitions_added = state["transitions_added"]
        self._reward_unit.fill_(state.get("reward_unit", 1.0))
        if self._memories:
            self._memories.written = state["memories_written"]
        self._marks = deque([end], maxlen=self._longest_n)
        oldest, first = max(0, end - self.ring_size), max(0, end - self._capacity)
        slots = torch.arange(oldest, end, device=self._home)
        previous = self._ring["previous"][slots % self.ring_size]
        linked = (previous != slots) & (previous >= oldest)
        self._next.copy_(torch.arange(self.ring_size))
        self._next[previous[linked] % self.ring_size] = slots[linked] % self.ring_size

        saved = {} if self._exponent is None else state  # which may be a uniform run's
        priorities = torch.as_tensor(saved.get("priorities", [])).to(self._highest)
        self.window = first, first + len(priorities)
        self._highest.fill_(saved.get("highest", 1.0))
        self._priorities.values.zero_()
        self._priorities.values[self._rows(*self.window)] = priorities
        self._priorities.sum_all()
        self._move_window()


def roll(frames: Tensor, shifts: Tensor, background: Tensor) -> Tensor:
    """Each of frames [B, C, H, W], moved right by its own of shifts [B] over a still background.

    What leaves on one side comes in on the other. `background` is [1, C, H, W]. Gives floats.
    """
    width = frames.shape[3]
    columns = (torch.arange(width, device=shifts.device) - shifts[:, None]) % width
    moving = frames.to(background.dtype) - background
    return moving.gather(3, columns[:, None, None].expand_as(moving)).add_(background)


def shift(
    frames: Tensor, most: int, background: Tensor, share: float | Tensor | None = None
) -> Tensor:
    """Each of frames [B, C, H, W], moved at random by up to `most` pixels along both axes (DrQ).

    The edges' values fill in, and `background` [1, C, H, W] stays where it is. With a `share`,
    each takes part only with that probability. Gives floats.
    """
    count, _, height, width = frames.shape
    moving = frames.to(background.dtype, copy=True).sub_(background)
    padded = functional.pad(moving, [most] * 4, mode="replicate")
    crops = padded.unfold(2, height, 1).unfold(3, width, 1)  # [B, C, top, left, H, W]
    corners = torch.randint(2 * most + 1, (2, count), device=frames.device)
    if share is not None:
        corners = torch.where(torch.rand(count, device=frames.device) < share, corners, most)
    tops, lefts = corners
    return crops[torch.arange(count, device=frames.device), :, tops, lefts].add_(background)
