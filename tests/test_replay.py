"""The replay against a model that keeps every transition whole, in a list."""

from dataclasses import dataclass

import numpy as np
import pytest
import torch
from helpers import CPU, step_of
from hypothesis import given
from hypothesis import strategies as st
from pixelplay.scripts.replay import ReplayBuffer

from pixelplay import GameSpec, Inputs, UsageError
from pixelplay._run.replay_chunks import ReplayChunks
from pixelplay.scripts.sum_tree import SumTree

UNIFORM, PRIORITIZED = None, 0.6


@dataclass
class Entry:
    stack: list
    action: int
    reward: float
    terminal: bool
    next_stack: list
    added_at: int
    follower: "Entry | None" = None


class World:
    """Plays random events into a replay and into the list. Every screen is a new number."""

    def __init__(self, exponent, capacity, num_envs, depth, n_step, end_chance, seed):
        self.spec = GameSpec((1,), depth, 1, 4)
        self.new_replay = lambda: ReplayBuffer(
            self.spec, capacity, num_envs, CPU, longest_n=n_step, priority_exponent=exponent
        )
        self.replay = self.new_replay()
        self.capacity, self.num_envs, self.n_step = capacity, num_envs, n_step
        self.end_chance, self.rng = end_chance, np.random.default_rng(seed)
        self.screens = self.time = self.resumed_at = 0
        self.entries = {}  # by the newest screen of their stack
        self.begin()

    def new_screen(self):
        self.screens += 1
        return self.screens - 1

    def observation(self, stacks):
        array = torch.tensor(stacks).float()
        return Inputs(array, -array[:, -1:])

    def begin(self):
        self.stacks = [[self.new_screen()] * self.spec.frame_stack for _ in range(self.num_envs)]
        self.latest = [None] * self.num_envs
        self.resumed_at = self.time
        self.replay.begin(self.observation(self.stacks))

    def step(self):
        self.time += 1
        actions, rewards = self.rng.integers(4, size=(2, self.num_envs))
        # Terminal alone is a lost life; ended alone is a time limit.
        terminal, ended = self.rng.random((2, self.num_envs)) < self.end_chance
        arrived = [[*stack[1:], self.new_screen()] for stack in self.stacks]
        for env, stack in enumerate(self.stacks):
            entry = Entry(stack, actions[env], rewards[env], terminal[env], arrived[env], self.time)
            self.entries[stack[-1]] = entry
            if self.latest[env]:
                self.latest[env].follower = entry
            self.latest[env] = None if ended[env] else entry
            self.stacks[env] = [self.new_screen()] * len(stack) if ended[env] else arrived[env]
        observations = self.observation(arrived), self.observation(self.stacks)
        self.replay.add(torch.tensor(actions), step_of(rewards, terminal, ended, *observations))

    def drawable(self):
        settled = max(self.time - self.n_step + 1, self.resumed_at)
        return {
            screen
            for screen, entry in self.entries.items()
            if screen >= self.screens - self.capacity and entry.added_at <= settled
        }

    def expected(self, entry, n, gamma):
        total, discount = 0.0, 1.0
        for remaining in reversed(range(n)):
            total += discount * entry.reward
            discount *= 0 if entry.terminal else gamma
            if entry.terminal or entry.follower is None or not remaining:
                return total, discount, entry.next_stack
            entry = entry.follower

    def check(self):
        drawable = self.drawable()
        assert self.replay.can_sample() == bool(drawable)
        if not drawable:
            return
        # Each draw has its own n and discount, as when they are annealed.
        n, gamma = (
            int(self.rng.integers(self.n_step)) + 1,
            float(self.rng.choice([0, 0.25, 0.5, 1])),
        )
        batch = self.replay.sample(30 * len(drawable), n, gamma)
        screens, firsts = np.unique(batch.inputs.frames[:, -1].numpy(), return_index=True)
        assert set(screens) == drawable
        for screen, row in zip(screens, firsts, strict=True):
            entry = self.entries[screen]
            total, discount, next_stack = self.expected(entry, n, gamma)
            assert batch.inputs.frames[row].tolist() == entry.stack
            assert batch.inputs.extras[row] == -screen
            assert batch.actions[row] == entry.action
            assert (batch.returns[row], batch.discounts[row]) == (total, discount)
            assert batch.next_inputs.frames[row].tolist() == next_stack
            assert batch.next_inputs.extras[row] == -next_stack[-1]


@st.composite
def worlds(draw):
    num_envs, n_step = draw(st.integers(1, 4)), draw(st.integers(1, 4))
    return World(
        exponent=draw(st.sampled_from([UNIFORM, PRIORITIZED])),
        capacity=2 * num_envs * (n_step + 2) + draw(st.integers(0, 20)),
        num_envs=num_envs,
        depth=draw(st.integers(1, 4)),
        n_step=n_step,
        end_chance=draw(st.sampled_from([0, 0.1, 0.5, 1])),
        seed=draw(st.integers(0, 1000)),
    )


@given(worlds(), st.lists(st.integers(0, 25), min_size=1, max_size=4))
def test_agrees_with_the_list_through_wraps_lives_and_time_limits(world, stretches):
    for stretch in stretches:
        for _ in range(stretch):
            world.step()
        world.check()


@given(worlds(), st.lists(st.tuples(st.integers(1, 25), st.booleans()), min_size=1, max_size=4))
def test_agrees_with_the_list_through_saves_and_loads(tmp_path_factory, world, stretches):
    folder = tmp_path_factory.mktemp("chunks")
    chunks = ReplayChunks(folder, world.replay)
    for stretch, reload in stretches:
        for _ in range(stretch):
            world.step()
        records, state = chunks.save(), world.replay.state_dict()
        if reload:
            world.replay = world.new_replay()
            chunks = ReplayChunks(folder, world.replay)
            chunks.load(records, state)
            world.begin()
        world.check()


def filled(exponent, steps, capacity=100):
    world = World(exponent, capacity, num_envs=1, depth=1, n_step=1, end_chance=0, seed=0)
    for _ in range(steps):
        world.step()
    return world


def test_a_save_writes_only_new_slots(tmp_path):
    world = filled(UNIFORM, 30)
    chunks = ReplayChunks(tmp_path, world.replay)
    first = chunks.save()
    for _ in range(7):
        world.step()
    second = chunks.save()
    assert second[:-1] == first
    assert (second[-1]["first"], second[-1]["end"]) == (31, 38)


def test_a_transition_takes_under_7300_bytes_at_84x84():
    assert ReplayBuffer(GameSpec((1, 84, 84), 4, 0, 6), 20_000, 16, CPU).nbytes / 20_000 < 7300


def test_a_replay_that_cannot_fit_is_refused():
    with pytest.raises(UsageError, match=r"needs 7,\d\d\d.\d GB .* limit"):
        ReplayBuffer(GameSpec((1, 84, 84), 4, 0, 6), 10**9, 1, CPU).allocate()


def test_an_n_that_the_replay_does_not_wait_for_is_refused():
    with pytest.raises(ValueError, match="longest_n"):
        filled(UNIFORM, 5).replay.sample(1, 2, 0.5)


def test_uniform_draws_are_even_over_blocks_and_wraps():
    batch = filled(UNIFORM, 900, capacity=600).replay.sample(60_000, 1, 0.5, beta=1.0)
    counts = batch.inputs.frames[:, 0].unique(return_counts=True)[1].float()
    assert (len(counts), counts.std().item()) == (599, pytest.approx(10, rel=0.15))  # Poisson's
    assert (batch.weights == 1).all()


def test_priorities_set_the_draws_and_the_weights():
    world = filled(PRIORITIZED, 3)
    replay, errors = world.replay, np.array([0.99, -3.99, 0.0])
    replay.update_priorities(torch.arange(3), torch.tensor(errors))
    replay.update_priorities(torch.arange(2), torch.tensor([np.nan, np.inf]))  # changes nothing
    priorities = (np.abs(errors) + 0.01) ** 0.6
    batch = replay.sample(1000, 1, 0.5, beta=0.5)
    # One draw from each equal slice leaves each count within two of its expectation.
    assert np.bincount(batch.rows) == pytest.approx(1000 * priorities / priorities.sum(), abs=2)
    assert batch.weights.numpy() == pytest.approx((priorities[2] / priorities[batch.rows]) ** 0.5)

    world.step()  # a new slot takes the highest priority so far
    counts = np.bincount(replay.sample(1000, 1, 0.5).rows)
    assert counts[3] == pytest.approx(counts[1], abs=3)


def test_priorities_survive_a_load_after_wrapping():
    world = filled(PRIORITIZED, 50, capacity=20)
    rows = world.replay.sample(200, 1, 0.5).rows.unique()
    world.replay.update_priorities(rows, torch.rand(len(rows)))
    loaded = world.new_replay()
    first = world.replay.slots_written - world.replay.ring_size
    loaded.write_slots(first, world.replay.read_slots(first, world.replay.slots_written))
    loaded.load_state_dict(world.replay.state_dict())
    batches = []
    for replay in (world.replay, loaded):
        torch.manual_seed(1)
        batches.append(replay.sample(64, 1, 0.5, beta=1.0))
    torch.testing.assert_close(*batches, rtol=0, atol=0)


def test_each_action_may_have_its_own_discount():
    gammas = torch.tensor([0.9, 0.8, 0.7, 0.6])
    batch = filled(UNIFORM, 20).replay.sample(50, 1, gammas)
    assert torch.equal(batch.discounts, gammas[batch.actions])


@given(st.dictionaries(st.integers(0, 999), st.integers(1, 5), min_size=1, max_size=40))
def test_the_tree_finds_what_a_cumulative_sum_does(priorities):
    tree = SumTree(1000, CPU)
    tree.set(torch.tensor([*priorities]), torch.tensor([*priorities.values()]).double())
    ends = tree.values.cumsum(0)
    masses = torch.arange(0.25, ends[-1], 0.5).double()
    assert torch.equal(tree.find(masses / ends[-1]), torch.searchsorted(ends, masses))
    assert tree.find(torch.tensor([0, 1 + 1e-9]).double()).tolist() == [
        min(priorities),
        max(priorities),
    ]
