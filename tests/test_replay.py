"""The replay against a model that keeps every transition whole, in a list."""

from dataclasses import dataclass

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from pixelplay import GameSpec, Observation, Step, UsageError
from pixelplay._run.replay_chunks import ReplayChunks
from replay import PrioritizedReplay, Replay, _SumTree

GAMMA = 0.5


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

    def __init__(self, kind, capacity, num_envs, depth, n_step, end_chance, seed):
        self.spec = GameSpec((1,), depth, 1, 4)
        self.new_replay = lambda: kind(self.spec, capacity, num_envs, n_step, GAMMA)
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
        array = np.array(stacks, np.float32)
        return Observation(array, -array[:, -1:])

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
        self.replay.add(actions, Step(rewards, rewards, terminal, ended, *observations, []))

    def drawable(self):
        settled = max(self.time - self.n_step + 1, self.resumed_at)
        return {
            screen
            for screen, entry in self.entries.items()
            if screen >= self.screens - self.capacity and entry.added_at <= settled
        }

    def expected(self, entry):
        total, discount = 0.0, 1.0
        for remaining in reversed(range(self.n_step)):
            total += discount * entry.reward
            discount *= 0 if entry.terminal else GAMMA
            if entry.terminal or entry.follower is None or not remaining:
                return total, discount, entry.next_stack
            entry = entry.follower

    def check(self):
        drawable = self.drawable()
        assert self.replay.can_sample() == bool(drawable)
        if not drawable:
            return
        batch = self.replay.sample(30 * len(drawable), self.rng)
        screens, firsts = np.unique(batch.observations.stack[:, -1], return_index=True)
        assert set(screens) == drawable
        for screen, row in zip(screens, firsts, strict=True):
            entry = self.entries[screen]
            total, discount, next_stack = self.expected(entry)
            assert batch.observations.stack[row].tolist() == entry.stack
            assert batch.observations.extras[row] == -screen
            assert batch.actions[row] == entry.action
            assert (batch.returns[row], batch.discounts[row]) == (total, discount)
            assert batch.next_observations.stack[row].tolist() == next_stack
            assert batch.next_observations.extras[row] == -next_stack[-1]


@st.composite
def worlds(draw):
    num_envs, n_step = draw(st.integers(1, 4)), draw(st.integers(1, 4))
    return World(
        kind=draw(st.sampled_from([Replay, PrioritizedReplay])),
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


def filled(kind, steps, capacity=100):
    world = World(kind, capacity, num_envs=1, depth=1, n_step=1, end_chance=0, seed=0)
    for _ in range(steps):
        world.step()
    return world


def test_a_save_writes_only_new_slots(tmp_path):
    world = filled(Replay, 30)
    chunks = ReplayChunks(tmp_path, world.replay)
    first = chunks.save()
    for _ in range(7):
        world.step()
    second = chunks.save()
    assert second[:-1] == first
    assert (second[-1]["first"], second[-1]["end"]) == (31, 38)


@pytest.mark.parametrize("kind", [Replay, PrioritizedReplay])
def test_a_transition_takes_under_7300_bytes_at_84x84(kind):
    assert kind(GameSpec((1, 84, 84), 4, 0, 6), 20_000, 16).nbytes / 20_000 < 7300


def test_a_replay_that_cannot_fit_is_refused():
    with pytest.raises(UsageError, match=r"needs 7,\d\d\d.\d GB .* limit"):
        Replay(GameSpec((1, 84, 84), 4, 0, 6), 10**9, 1)


def test_priorities_set_the_draws_and_the_weights():
    world = filled(PrioritizedReplay, 3)
    replay = world.replay
    replay.sample(1, world.rng)
    errors = np.array([0.99, -3.99, 0.0])
    replay.update_priorities(np.arange(3), errors)
    priorities = (np.abs(errors) + 0.01) ** 0.6
    batch = replay.sample(1000, world.rng, beta=0.5)
    # One draw from each equal slice leaves each count within two of its expectation.
    assert np.bincount(batch.slots) == pytest.approx(1000 * priorities / priorities.sum(), abs=2)
    assert batch.weights == pytest.approx((priorities[2] / priorities[batch.slots]) ** 0.5)

    world.step()  # a new slot takes the highest priority so far
    counts = np.bincount(replay.sample(1000, world.rng).slots)
    assert counts[3] == pytest.approx(counts[1], abs=3)


def test_priorities_survive_a_load_after_wrapping():
    world = filled(PrioritizedReplay, 50, capacity=20)
    slots = np.unique(world.replay.sample(200, world.rng).slots)
    world.replay.update_priorities(slots, world.rng.random(len(slots)))
    loaded = world.new_replay()
    first = world.replay.slots_written - world.replay.ring_size
    loaded.write_slots(first, world.replay.read_slots(first, world.replay.slots_written))
    loaded.load_state_dict(world.replay.state_dict())
    before, after = (r.sample(64, np.random.default_rng(1), 1.0) for r in (world.replay, loaded))
    assert np.array_equal(before.slots, after.slots)
    assert np.array_equal(before.weights, after.weights)


def test_each_action_may_have_its_own_discount():
    world = filled(Replay, 0)
    gammas = np.array([0.9, 0.8, 0.7, 0.6])
    world.replay = Replay(world.spec, 100, 1, 1, gammas)
    world.begin()
    for _ in range(20):
        world.step()
    batch = world.replay.sample(50, world.rng)
    assert batch.discounts == pytest.approx(gammas[batch.actions])


@given(st.lists(st.integers(0, 5), min_size=1, max_size=40).filter(any))
def test_the_tree_finds_what_a_cumulative_sum_does(priorities):
    tree = _SumTree(len(priorities))
    tree.set(np.arange(len(priorities)), np.array(priorities, float))
    masses = np.arange(0, sum(priorities), 0.5)
    assert np.array_equal(tree.find(masses), np.cumsum(priorities).searchsorted(masses, "right"))
    assert priorities[tree.find(np.array([tree.total + 1e-9]))[0]] > 0
