"""Experience replay: a ring that holds each screen once, n-step sampling, and priorities.

The ring is a log of slots, numbered from 0 for ever. A slot holds one screen, the action and
reward that led to it, and the number of the slot before it in its episode. Stacks follow those
links back and returns follow them forward, so environments interleave freely and nothing reads
across an episode's end. An episode's last screen has a slot like any other, which is what lets
a time limit be bootstrapped. A written slot never changes, so a checkpoint adds only new ones.
"""

from collections import deque
from typing import Any, NamedTuple

import numpy as np
import torch

from pixelplay import DeviceArray, GameSpec, Observation, Step, has_room, require_memory

_NO_SLOT = -1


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
    """Uniform sampling from the newest `capacity` slots."""

    def __init__(
        self,
        spec: GameSpec,
        capacity: int,
        num_envs: int,
        n_step: int = 1,
        gamma: float | np.ndarray = 0.99,
        *,
        device: torch.device | None = None,
    ) -> None:
        """`gamma` is one discount, or one for each action where actions differ in length.

        The screens live on `device` if it is a GPU with room for them, and are sampled there.
        """
        self._spec, self._capacity, self._n_step = spec, capacity, n_step
        self._gammas = np.atleast_1d(gamma).astype(np.float32)
        # A step writes at most two slots an environment. The margin holds the older screens
        # of the oldest stacks.
        self.ring_size = capacity + 2 * num_envs * spec.frame_stack
        layout = {
            "screens": (spec.screen_shape, spec.dtype),
            "extras": ((spec.num_extras,), np.float32),
            "previous": ((), np.int64),  # an episode's first slot points at itself
            "actions": ((), np.int32),
            "rewards": ((), np.float32),
            "terminal": ((), np.bool_),
        }
        self._ring: dict[str, Any] = {}
        if device and has_room(device, self.ring_size * np.empty(*layout["screens"]).nbytes):
            shape, dtype = layout.pop("screens")
            self._ring["screens"] = DeviceArray((self.ring_size, *shape), dtype, device)
        # 8 bytes for `_next`, and up to 32 for a priority tree.
        slot_bytes = 40 + sum(np.empty(*column).nbytes for column in layout.values())
        require_memory(slot_bytes * self.ring_size, f"--replay-size {capacity}")
        self._ring |= {
            name: np.zeros((self.ring_size, *shape), dtype)
            for name, (shape, dtype) in layout.items()
        }
        self._next = np.full(self.ring_size, _NO_SLOT)
        self._heads = np.full(num_envs, _NO_SLOT)  # each environment's newest slot
        self.slots_written = 0
        self.transitions_added = 0
        self.held_out: Observation | None = None  # states set aside, and saved with the replay
        # `slots_written` before each of the last n steps: older slots have their whole return.
        self._marks = deque([0], maxlen=n_step)

    @property
    def nbytes(self) -> int:
        return self._next.nbytes + sum(column.nbytes for column in self._ring.values())

    def begin(self, observation: Observation) -> None:
        """Start an episode in every environment. Those in progress end as if cut by time."""
        self._heads = self._append(observation)

    def add(self, actions: np.ndarray, step: Step) -> None:
        """Record one step of every environment."""
        self._marks.append(self.slots_written)
        slots = self._append(
            step.arrived,
            previous=self._heads,
            actions=actions,
            rewards=step.rewards,
            terminal=step.terminal,
        )
        self._next[self._heads % self.ring_size] = slots
        self._heads = slots
        if step.ended.any():
            self._heads[step.ended] = self._append(step.observation.take(step.ended))
        self.transitions_added += len(actions)

    def _append(self, observation: Observation, **arrival: np.ndarray) -> np.ndarray:
        slots = self.slots_written + np.arange(len(observation.stack))
        rows = slots % self.ring_size
        values = {
            "screens": observation.stack[:, -self._spec.screen_shape[0] :],
            "extras": observation.extras,
            "previous": slots,
            **arrival,
        }
        for name, column in self._ring.items():
            column[rows] = values.get(name, 0)
        self._next[rows] = _NO_SLOT
        self.slots_written += len(slots)
        return slots

    def _window(self) -> tuple[int, int]:
        """The slots that may be drawn are from the first number up to the second."""
        return max(0, self.slots_written - self._capacity), self._marks[0]

    def _has_action(self, slots: np.ndarray) -> np.ndarray:
        return self._next[slots % self.ring_size] != _NO_SLOT

    def can_sample(self) -> bool:
        first, end = self._window()
        # Last screens, which have no action, never fill three steps' worth of slots in a row.
        newest = np.arange(max(first, end - 6 * len(self._heads)), end)
        return bool(self._has_action(newest).any())

    def _draw_uniformly(self, count: int, rng: np.random.Generator) -> np.ndarray:
        if not self.can_sample():
            raise ValueError("the replay holds no finished transition yet")
        slots = rng.integers(*self._window(), size=count)
        while (redraw := ~self._has_action(slots)).any():
            slots[redraw] = rng.integers(*self._window(), size=redraw.sum())
        return slots

    def sample(self, count: int, rng: np.random.Generator) -> Transitions:
        return self._transitions(self._draw_uniformly(count, rng))

    def sample_observations(self, count: int, rng: np.random.Generator) -> Observation:
        """Uniformly drawn states, whatever the priorities, in the host's memory."""
        stack, extras = self._observations(self._draw_uniformly(count, rng))
        return Observation(torch.as_tensor(stack).cpu().numpy(), extras)

    def _transitions(self, slots: np.ndarray) -> Transitions:
        ring, size = self._ring, self.ring_size
        returns, discounts = np.zeros(len(slots), np.float32), np.ones(len(slots), np.float32)
        last, going = slots, np.ones(len(slots), bool)
        for _ in range(self._n_step):
            following = self._next[last % size]
            going &= following != _NO_SLOT
            last = np.where(going, following, last)
            rows = last % size
            returns += going * discounts * ring["rewards"][rows]
            discounts[going] *= self._gammas.take(ring["actions"][rows[going]], mode="clip")
            going &= ~ring["terminal"][rows]
        discounts[ring["terminal"][last % size]] = 0
        actions = ring["actions"][self._next[slots % size] % size].astype(np.int64)
        return Transitions(
            self._observations(slots), actions, returns, discounts, self._observations(last), slots
        )

    def _observations(self, slots: np.ndarray) -> Observation:
        rows = np.empty((len(slots), self._spec.frame_stack), np.int64)
        rows[:, -1] = slots % self.ring_size
        for age in range(self._spec.frame_stack - 1, 0, -1):
            rows[:, age - 1] = self._ring["previous"][rows[:, age]] % self.ring_size
        stack = self._ring["screens"].take(rows, axis=0).reshape(-1, *self._spec.stack_shape)
        return Observation(stack, self._ring["extras"][rows[:, -1]])

    def read_slots(self, first: int, end: int) -> dict[str, np.ndarray]:
        """A copy of the slots from `first` up to `end`, for a checkpoint."""
        rows = np.arange(first, end) % self.ring_size
        return {name: column.take(rows, axis=0) for name, column in self._ring.items()}

    def write_slots(self, first: int, columns: dict[str, np.ndarray]) -> None:
        """Put back what `read_slots` gave, oldest first, before `load_state_dict`."""
        rows = (first + np.arange(len(columns["previous"]))) % self.ring_size
        for name, column in self._ring.items():
            column[rows] = columns[name]

    def state_dict(self) -> dict[str, Any]:
        return {"slots_written": self.slots_written, "transitions_added": self.transitions_added}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """Episodes in progress end here, so `begin` must follow."""
        self.slots_written = state["slots_written"]
        self.transitions_added = state["transitions_added"]
        self._marks = deque([self.slots_written], maxlen=self._n_step)
        oldest = max(0, self.slots_written - self.ring_size)
        slots = np.arange(oldest, self.slots_written)
        previous = self._ring["previous"][slots % self.ring_size]
        linked = (previous != slots) & (previous >= oldest)
        self._next[:] = _NO_SLOT
        self._next[previous[linked] % self.ring_size] = slots[linked]


class PrioritizedReplay(Replay):
    """Draws in proportion to (|TD error| + offset) ** exponent; new slots get the highest yet."""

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
        super().__init__(spec, capacity, num_envs, n_step, gamma, device=device)
        self._exponent, self._offset = exponent, offset
        self._tree = _SumTree(self.ring_size)
        self._highest = 1.0
        self._in_tree = (0, 0)  # the window that the tree's priorities cover

    @property
    def nbytes(self) -> int:
        return super().nbytes + self._tree.nbytes

    def _follow_window(self) -> None:
        (old_first, old_end), (first, end) = self._in_tree, self._window()
        end = max(first, end)
        self._in_tree = first, end
        self._tree.set(np.arange(old_first, min(first, old_end)) % self.ring_size, 0.0)
        entering = np.arange(max(first, old_end), end)
        self._tree.set(entering % self.ring_size, self._highest * self._has_action(entering))

    def sample(self, count: int, rng: np.random.Generator, beta: float = 0.0) -> Transitions:
        """One draw from each of `count` equal slices of the total priority.

        The weights are probability ** -beta, over the batch's largest.
        """
        self._follow_window()
        if self._tree.total == 0:
            raise ValueError("the replay holds no finished transition yet")
        rows = self._tree.find((np.arange(count) + rng.random(count)) / count * self._tree.total)
        first = self._in_tree[0]
        priorities = self._tree.leaves[rows]
        weights = ((priorities.min() / priorities) ** beta).astype(np.float32)
        return self._transitions(first + (rows - first) % self.ring_size)._replace(weights=weights)

    def update_priorities(self, slots: np.ndarray, td_errors: np.ndarray) -> None:
        priorities = (np.abs(td_errors, dtype=np.float64) + self._offset) ** self._exponent
        keep = np.isfinite(priorities) & (slots >= self._in_tree[0])
        self._tree.set(slots[keep] % self.ring_size, priorities[keep])
        self._highest = float(priorities[keep].max(initial=self._highest))

    def state_dict(self) -> dict[str, Any]:
        self._follow_window()
        priorities = self._tree.leaves[np.arange(*self._in_tree) % self.ring_size]
        return super().state_dict() | {"priorities": priorities, "highest": self._highest}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        super().load_state_dict(state)
        priorities = np.asarray(state.get("priorities", []))  # none, if the run was uniform
        first = self._window()[0]
        self._in_tree = first, first + len(priorities)
        self._highest = state.get("highest", 1.0)
        self._tree = _SumTree(self.ring_size)
        self._tree.set(np.arange(*self._in_tree) % self.ring_size, priorities)


class _SumTree:
    """A binary heap of sums, worked a level at a time for a whole batch."""

    def __init__(self, size: int) -> None:
        self._depth = max(1, (size - 1).bit_length())
        self._nodes = np.zeros(2 << self._depth)  # node i has the children 2i and 2i + 1
        self.leaves = self._nodes[1 << self._depth :]
        self.nbytes = self._nodes.nbytes

    @property
    def total(self) -> float:
        return float(self._nodes[1])

    def set(self, indices: np.ndarray, values: np.ndarray | float) -> None:
        if len(indices) == 0:
            return
        self.leaves[indices] = values
        nodes = indices + (1 << self._depth)
        for _ in range(self._depth):
            # Summing afresh, rather than adding differences, keeps rounding from piling up.
            nodes = nodes >> 1
            self._nodes[nodes] = self._nodes[2 * nodes] + self._nodes[2 * nodes + 1]

    def find(self, masses: np.ndarray) -> np.ndarray:
        """The leaves [B] in which running sums [B] fall; never a leaf of zero."""
        nodes = np.ones(len(masses), np.int64)
        for _ in range(self._depth):
            left, right = self._nodes[2 * nodes], self._nodes[2 * nodes + 1]
            go_right = (masses >= left) & (right > 0)
            masses = masses - left * go_right
            nodes = 2 * nodes + go_right
        return nodes - (1 << self._depth)
