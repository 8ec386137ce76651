"""Tiny games with known answers, used as `--env toy_games.py:NAME`."""

import os
import signal
import subprocess
import uuid
from pathlib import Path

import gymnasium
import numpy as np
from gymnasium import spaces


class TimeLimit(gymnasium.Env):
    """Picture A (reward 0), then B for ever (reward 1), cut after two steps."""

    action_space = spaces.Discrete(2)
    observation_space = spaces.Box(0, 255, (12, 12), np.uint8)

    def _picture(self):
        picture = np.zeros((12, 12), np.uint8)
        picture[slice(6, 12) if self.time else slice(0, 6)] = 255
        return picture

    def reset(self, *, seed=None, options=None):
        self.time = 0
        return self._picture(), {}

    def step(self, action):
        reward = float(self.time > 0)
        self.time += 1
        return self._picture(), reward, False, self.time == 2, {}


class Noise(gymnasium.Env):
    """Random screens, rewards and lengths: any change in a random stream shows."""

    action_space = spaces.Discrete(3, start=-1)
    observation_space = spaces.Box(0, 255, (12, 12, 3), np.uint8)

    def _picture(self):
        return self.np_random.integers(256, size=(12, 12, 3), dtype=np.uint8)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return self._picture(), {}

    def step(self, action):
        assert action in (-1, 0, 1)
        reward = float(action + self.np_random.integers(3))
        return self._picture(), reward, self.np_random.random() < 0.05, False, {}


class Faulty(Noise):
    """Raises in its 100th step."""

    steps, fails_at = 0, 100

    def step(self, action):
        self.steps += 1
        if self.steps == self.fails_at:
            raise RuntimeError("the cartridge fell out")
        return super().step(action)


class LateFaulty(Faulty):
    """Outlasts a dry run."""

    fails_at = 250


class Killed(Noise):
    """Its process is killed in the 20th step, leaving a child whose id is in the file `child`."""

    steps = 0

    def step(self, action):
        self.steps += 1
        if self.steps == 20:
            Path("child").write_text(str(subprocess.Popen(["sleep", "60"], close_fds=False).pid))
            os.kill(os.getpid(), signal.SIGKILL)
        return super().step(action)


class OldStyle(Noise):
    def reset(self, **keywords):
        return super().reset(**keywords)[0]


class Counted(Noise):
    """Adds a byte to the file $STEP_COUNTER for each step."""

    def step(self, action):
        with open(os.environ["STEP_COUNTER"], "ab") as file:
            file.write(b".")
        return super().step(action)


class Uneven(Noise):
    """Each copy has an episode length of its own, and adds its name to `finished` at each end."""

    length = name = None

    def reset(self, *, seed=None, options=None):
        first = super().reset(seed=seed)
        self.name = self.name or uuid.uuid4()  # a later copy may get a closed one's `id`
        self.length, self.time = self.length or self.np_random.integers(20, 200), 0
        return first

    def step(self, action):
        self.time += 1
        if self.time == self.length:
            with open("finished", "a") as file:
                print(self.name, file=file)
        return self._picture(), 1.0, self.time == self.length, False, {}


class UnevenTimeLimit(TimeLimit):
    """It is cut at random, so that an agent with a memory has also played on from such a state."""

    def reset(self, *, seed=None, options=None):
        gymnasium.Env.reset(self, seed=seed)
        return super().reset()

    def step(self, action):
        *outcome, _, info = super().step(action)
        return *outcome, self.time >= 2 and bool(self.np_random.integers(2)), info


class Recall(gymnasium.Env):
    """Shows one of two cues, then nothing; the fourth action scores 1 if it names the cue."""

    action_space = spaces.Discrete(2)
    observation_space = spaces.Box(0, 1, (3,), np.float32)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.cue, self.time = int(self.np_random.integers(2)), 0
        return np.eye(3, dtype=np.float32)[self.cue], {}

    def step(self, action):
        self.time += 1
        over = self.time == 4
        screen = np.array([0, 0, self.time == 3], np.float32)
        return screen, float(over and action == self.cue), over, False, {}


class Match(gymnasium.Env):
    """Ten cues, one after another; naming the one shown scores 1."""

    action_space = spaces.Discrete(2)
    observation_space = spaces.Box(0, 1, (2,), np.float32)

    def _show(self):
        self.cue = int(self.np_random.integers(2))
        return np.eye(2, dtype=np.float32)[self.cue]

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.time = 0
        return self._show(), {}

    def step(self, action):
        self.time += 1
        reward = float(action == self.cue)
        return self._show(), reward, self.time == 10, False, {}


def not_a_game():
    return 42
