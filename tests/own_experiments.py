"""Games that take arguments, wrappers, and vector environments whose every step can be checked."""

import functools

import gymnasium
import numpy as np
from gymnasium import spaces
from gymnasium.vector import AutoresetMode


class Pays(gymnasium.Env):
    """Every step pays `pay`, whatever the action."""

    action_space = spaces.Discrete(2)

    def __init__(self, pay=1, length=5, size=2, **others):
        self.pay, self.length, self.others = pay, length, others
        self.observation_space = spaces.Box(0, 1, (size,))

    def _look(self):
        return self.np_random.random(self.observation_space.shape, np.float32)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.time = 0
        return self._look(), {}

    def step(self, action):
        self.time += 1
        return self._look(), self.pay, self.time == self.length, False, {}


def pays_seven():
    return Pays(pay=7)


class Affine(gymnasium.RewardWrapper):
    def __init__(self, env, times=1, plus=0):
        super().__init__(env)
        self.times, self.plus = times, plus

    def reward(self, reward):
        return reward * self.times + self.plus


class Negative(gymnasium.ObservationWrapper):
    def observation(self, observation):
        return 255 - observation


class Counter(gymnasium.Env):
    """It shows (time, length), pays 1 + action, and ends at its length: an odd one by time."""

    action_space = spaces.Discrete(2)
    observation_space = spaces.Box(0, 9, (2,))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.state = np.array([0, self.np_random.integers(2, 8)], np.float32)
        return self.state.copy(), {"action_mask": np.ones(2, np.int8)}

    def step(self, action):
        assert self.state[0] < self.state[1], "stepped after its end"
        self.state[0] += 1
        over, is_odd = self.state[0] == self.state[1], bool(self.state[1] % 2)
        info = {"action_mask": np.ones(2, np.int8), "time": float(self.state[0])}
        return self.state.copy(), 1.0 + action, over and not is_odd, over and is_odd, info


class Native(gymnasium.vector.VectorEnv):
    """Of `Counter`s. As is usual, it reuses its array, and obeys a mask only if it must."""

    single_action_space, single_observation_space = Counter.action_space, Counter.observation_space

    def __init__(self, num_envs, mode):
        self.num_envs, self.metadata = num_envs, {"autoreset_mode": AutoresetMode[mode]}
        self._inner = sync(num_envs, mode)

    def reset(self, *, seed=None, options=None):
        is_manual = self.metadata["autoreset_mode"] is AutoresetMode.DISABLED
        return self._inner.reset(seed=seed, options=options if is_manual else None)

    def step(self, actions):
        return self._inner.step(actions)


def sync(num_envs, mode):
    games = [Counter] * num_envs
    return gymnasium.vector.SyncVectorEnv(games, copy=False, autoreset_mode=AutoresetMode[mode])


def in_processes(num_envs, mode, shared_memory=True):
    return gymnasium.vector.AsyncVectorEnv(
        [Counter] * num_envs, shared_memory, autoreset_mode=AutoresetMode[mode]
    )


piped = functools.partial(in_processes, shared_memory=False)


def native_cartpole(num_envs):
    return gymnasium.make_vec("CartPole-v1", num_envs, "vector_entry_point")


def native_pong(num_envs):
    import ale_py

    return ale_py.AtariVectorEnv("pong", num_envs, max_num_frames_per_episode=200, num_threads=1)


def normalised(num_envs):
    return gymnasium.wrappers.vector.NormalizeObservation(sync(num_envs, "NEXT_STEP"))


three_always = functools.partial(sync, 3, "NEXT_STEP")


def clipped_inside(num_envs):
    def game():
        recorded = gymnasium.wrappers.RecordEpisodeStatistics(Pays(pay=10))
        return gymnasium.wrappers.ClipReward(recorded, 0, 1)

    return gymnasium.wrappers.vector.DictInfoToList(
        gymnasium.vector.SyncVectorEnv([game] * num_envs)
    )


def clipped_outside(num_envs):
    return gymnasium.wrappers.vector.ClipReward(sync(num_envs, "NEXT_STEP"), 0, 1)
