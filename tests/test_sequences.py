"""The replay's sequences against a model that keeps every episode whole, in a list."""

from dataclasses import dataclass, field

import numpy as np
import pytest
import torch
from helpers import CPU, step_of
from hypothesis import given
from hypothesis import strategies as st

from pixelplay import GameSpec, Inputs
from pixelplay._run.replay_chunks import ReplayChunks
from pixelplay.scripts import replay


@dataclass
class Episode:
    screens: list
    steps: list = field(default_factory=list)  # each an action, a reward and whether it is terminal
    times: list = field(default_factory=list)


class World:
    """Every screen is a new number, and the agent's memory is the screen that it has reached."""

    def __init__(
        self, num_envs, depth, length, period, burn_in, spare, end_chance, remembers, seed
    ):
        vars(self).update(locals())
        self.capacity = 2 * num_envs * (length + 2) + spare
        self.rng, self.episodes = np.random.default_rng(seed), []
        self.screens = self.time = 0
        self.start_afresh()
        self.begin()

    def start_afresh(self):
        self.replay = replay.ReplayBuffer(
            GameSpec((1,), self.depth, 1, 4), self.capacity, self.num_envs, CPU,
            longest_n=self.length, period=self.period, burn_in=self.burn_in,
            memory_shape=(2,) if self.remembers else None,
        )  # fmt: skip

    def new_screen(self):
        self.screens += 1
        return self.screens - 1

    def new_episode(self):
        self.episodes.append(Episode([self.new_screen()]))
        return self.episodes[-1]

    def stack(self, episode, age):
        ages = np.arange(age - self.depth + 1, age + 1).clip(0, len(episode.steps))
        return [episode.screens[each] for each in ages]

    def inputs(self):
        frames = torch.tensor([self.stack(each, len(each.steps)) for each in self.playing]).float()
        return Inputs(frames, -frames[:, -1:])

    def begin(self):
        self.playing, self.resumed_at = (
            [self.new_episode() for _ in range(self.num_envs)],
            self.time,
        )
        self.replay.begin(self.inputs())

    def step(self):
        self.time += 1
        actions, rewards = self.rng.integers(1, 4, size=(2, self.num_envs))
        # Terminal alone is a lost life; ended alone is a time limit.
        terminal, ended = self.rng.random((2, self.num_envs)) < self.end_chance
        for episode, *step in zip(self.playing, actions, rewards, terminal, strict=True):
            episode.screens.append(self.new_screen())
            episode.steps.append(tuple(step))
            episode.times.append(self.time)
        arrived = self.inputs()
        self.playing = [self.new_episode() if ended[i] else e for i, e in enumerate(self.playing)]
        memory = (arrived.frames[:, -1:] * ~torch.tensor(ended)[:, None]).repeat(1, 2)
        step = step_of(rewards, terminal, ended, arrived, self.inputs())
        self.replay.add(torch.tensor(actions), step, memory if self.remembers else None)

    def check(self):
        settled = max(self.time - self.length + 1, self.resumed_at)
        starts = {
            episode.screens[age]: (episode, age)
            for episode in self.episodes
            for age in range(0, len(episode.steps), self.period)
            if episode.screens[age] >= self.screens - self.capacity
            and episode.times[age] <= settled
        }
        assert self.replay.can_sample() == bool(starts)
        if not starts:
            return
        batch = self.replay.sample_sequences(30 * len(starts), self.length)
        screens, firsts = np.unique(batch.inputs.frames[0, :, -1].numpy(), return_index=True)
        assert set(screens) == starts.keys()
        for screen, b in zip(screens, firsts, strict=True):
            episode, age = starts[screen]
            steps = episode.steps[age : age + self.length]
            missing = self.length - len(steps)
            assert batch.mask[:, b].tolist() == [True] * len(steps) + [False] * missing
            found = zip(batch.actions[:, b], batch.rewards[:, b], batch.terminal[:, b], strict=True)
            padding = [(steps[-1][0], 0, False)] * missing
            assert [tuple(part.item() for part in step) for step in found] == steps + padding
            ages = np.arange(age - self.burn_in, age + self.length + 1)
            frames, extras = Inputs.cat([batch.burn_in, batch.inputs])
            stacks = [self.stack(episode, each) for each in ages.clip(0, len(episode.steps))]
            assert frames[:, b].tolist() == stacks
            assert torch.equal(extras[:, b], -frames[:, b, -1:])
            assert batch.burn_in_mask[:, b].tolist() == (ages[: self.burn_in] >= 0).tolist()
            if self.remembers:
                memory = episode.screens[ages[0]] if ages[0] > 0 else 0
                assert batch.memory[b].tolist() == [memory] * 2
            else:
                assert batch.memory is None


worlds = st.builds(
    World,
    num_envs=st.integers(1, 3),
    depth=st.integers(1, 3),
    length=st.integers(1, 5),
    period=st.integers(1, 3),
    burn_in=st.integers(0, 4),
    spare=st.integers(0, 20),
    end_chance=st.sampled_from([0, 0.1, 0.4, 1]),
    remembers=st.booleans(),
    seed=st.integers(0, 1000),
)


@given(worlds, st.lists(st.tuples(st.integers(1, 25), st.booleans()), min_size=1, max_size=4))
def test_agrees_with_the_list_through_ends_wraps_and_resumes(tmp_path_factory, world, stretches):
    folder = tmp_path_factory.mktemp("chunks")
    chunks = ReplayChunks(folder, world.replay)
    for stretch, resume in stretches:
        for _ in range(stretch):
            world.step()
        records, state = chunks.save(), world.replay.state_dict()
        if resume:
            world.start_afresh()
            chunks = ReplayChunks(folder, world.replay)
            chunks.load(records, state)
            world.begin()
        world.check()


def test_memories_take_room_only_where_sequences_start():
    spec = GameSpec((1, 84, 84), 4, 0, 6)
    buffer = replay.ReplayBuffer(
        spec, 100_000, 16, CPU, longest_n=80, period=40, burn_in=40, memory_shape=(2, 512)
    )
    assert buffer.nbytes / 100_000 < 7400


def test_a_length_or_a_memory_that_the_replay_was_not_made_for_is_refused():
    world = World(1, 1, 3, 1, 0, 0, 0, remembers=True, seed=0)
    with pytest.raises(ValueError, match="longest_n"):
        world.replay.sample_sequences(1, 4)
    world.remembers = False
    with pytest.raises(ValueError, match="memory_shape"):
        world.step()
